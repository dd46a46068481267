//! `callgate init`: drafts a bundle from the editors' servers, and puts callgate between them.

mod drafting;
pub mod journal;
mod plan;
pub mod uninstall;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use callgate_gateway::files::Location;
use callgate_gateway::{Gate, Identity};
use callgate_ledger::Store;
use callgate_policy::manifest::Effect;
use callgate_policy::text::{listed, visible};
use callgate_policy::{Bundle, Call, Caller, LOCK_FILE, ToolRef};
use callgate_setup::{EDITOR, Folders};
use clap::Args;
use etcetera::BaseStrategy;
use serde_json::json;

use self::plan::{Plan, Planner, Report};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::trace::paint;
use crate::{place, process};

#[derive(Args)]
#[command(
    after_help = "Run it in your project:\n  callgate init\n  callgate init --from ~/.cursor/mcp.json --yes\n`callgate uninstall` puts the settings back."
)]
pub struct Flags {
    /// Read only this settings file, instead of finding those of Claude, Cursor, VS Code, Codex and Gemini
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    /// Classify the tools of well-known servers like any others
    #[arg(long)]
    no_presets: bool,
    /// Leave the editors' built-in tools uncovered
    #[arg(long)]
    no_hooks: bool,
}

/// A file's text before and after. Nothing stands for no file.
pub struct Edit {
    path: PathBuf,
    old: Option<String>,
    new: Option<String>,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let location = place::site_of(&cli.config)?;
    let mut plan = Planner::plan(&location, flags)?;
    let (bundle, _) = super::check::validated(location.compile_source(plan.source.clone())?)?;
    let is_new = !plan.bundle.is_empty() || !plan.settings.is_empty();
    if !cli.json {
        plan.settings.iter().try_for_each(Edit::show)?;
        plan.servers.iter().try_for_each(print_server)?;
        plan.notes.iter().try_for_each(|note| say!("{}", paint("33", &visible(note))))?;
    }
    let mut refusal = None;
    if is_new {
        let names = plan.bundle.iter().chain(&plan.settings).filter(|edit| !edit.path.ends_with(LOCK_FILE));
        agree(
            flags.yes,
            &format!("Write {}?", Vec::from_iter(names.map(|edit| edit.path.display().to_string())).join(", ")),
        )?;
        plan.bundle.iter().try_for_each(Edit::apply)?;
        // The editors are pointed at the bundle only once it has been seen to work.
        refusal = Some(try_a_key(&location, bundle)?);
        keep_backups(&location, &mut plan)?;
        plan.settings.iter().try_for_each(Edit::apply)?;
    }
    if cli.json {
        let written = Vec::from_iter(plan.bundle.iter().chain(&plan.settings).map(|edit| &edit.path));
        say!(
            "{}",
            json!({ "written": written, "servers": plan.servers, "notes": plan.notes, "editors": plan.editors, "refusal": refusal })
        )?;
    } else {
        print_end(&location, &plan, refusal.as_deref(), flags)?;
    }
    Ok(Found::Nothing)
}

fn folders(location: &Location) -> Result<Folders, Failure> {
    let base = etcetera::base_strategy::choose_native_strategy()
        .map_err(|_| Failure::Usage("there is no home folder".to_owned()))?;
    let programs = if cfg!(target_os = "macos") { base.data_dir() } else { base.config_dir() };
    let home = base.home_dir().canonicalize().unwrap_or_else(|_| base.home_dir().to_owned());
    Ok(Folders { project: location.dir.clone(), home, programs })
}

fn agree(yes: bool, question: &str) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    eprint!("\n{} [y/N] ", visible(question));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let help = if std::io::stdin().is_terminal() { "" } else { "; add --yes to go on without being asked" };
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
        .then_some(())
        .ok_or_else(|| Failure::Usage(format!("nothing was changed{help}")))
}

/// They are in the state folder, since settings hold secrets and no tool may look there.
fn keep_backups(location: &Location, plan: &mut Plan) -> Result<(), Failure> {
    let folder = location.state.join("setup");
    std::fs::create_dir_all(&folder)?;
    for (at, edit) in plan.settings.iter().enumerate() {
        let changed = plan.journal.files.entry(edit.path.clone()).or_default();
        let is_first = changed.backup.is_none() && changed.written.is_none();
        if let Some(old) = edit.old.as_ref().filter(|_| is_first) {
            let name = edit.path.file_name().unwrap_or_default().display();
            let backup = folder.join(format!("{}-{at}-{name}.bak", jiff::Timestamp::now().as_millisecond()));
            place::replace_file(changed.backup.insert(backup), old)?;
        }
        // An empty text never matches, so a file that was edited meanwhile is undone change by change.
        changed.written = if is_first || changed.written == edit.old { edit.new.clone() } else { Some(String::new()) };
    }
    plan.journal.save(location)
}

/// Makes the bundle active, and has it judge a real call for an SSH key. Nothing runs, whatever it decides.
fn try_a_key(location: &Location, bundle: Bundle) -> Result<String, Failure> {
    let upstream = bundle.upstreams().find(|(_, upstream)| upstream.editor).map_or(EDITOR, |(name, _)| name);
    let (key, built_in) = ("~/.ssh/id_ed25519", format!("{upstream}.read"));
    let of_server = bundle
        .tools()
        .iter()
        .find(|tool| matches!(tool.own_name.as_str(), "read_text_file" | "read_file") && tool.effect == Effect::Read);
    let (tool, arguments) =
        of_server.map_or((built_in, json!({ "paths": [key] })), |tool| (tool.id.to_string(), json!({ "path": key })));
    // As a user of its own, so that the attempt counts against nobody.
    let identity =
        Identity::fixed(Caller { agent: EDITOR.to_owned(), user: Some("callgate-init".to_owned()), task: None });
    let call = Call::new(Arc::clone(&identity.caller), ToolRef::Id(tool.clone()), Some(arguments));
    process::run(1, async {
        let gate = Gate::open(bundle, Store::open(location.home()?)?, &place::operator())?;
        let judged =
            gate.judge_for_hook(&identity, call, false).await.map_err(|fault| Failure::Usage(fault.to_string()))?;
        gate.close().await;
        Ok(format!("{tool} {key}: {}", judged.explanation()))
    })?
}

fn print_server(Report { name, file, left, preset, effects, unsure }: &Report) -> std::io::Result<()> {
    let name = paint("1", &visible(name));
    if let Some(why) = left {
        return say!("{name} in {} {}: {}", file.display(), paint("33", "stays unguarded"), visible(why));
    }
    let counts = Effect::ALL.iter().map(|effect| (effect, effects.iter().filter(|own| *own == effect).count()));
    let counts = listed(counts.filter(|(_, number)| *number > 0).map(|(effect, number)| format!("{number} {effect}")));
    let preset = preset.as_ref().map(|preset| format!(", by the {preset} preset")).unwrap_or_default();
    say!("{name}: {} ({counts}){preset}.", count(effects.len(), "tool"))?;
    unsure.first().map_or(Ok(()), |_| say!("  Not classified, so they ask: {}.", visible(&listed(unsure))))
}

fn print_end(location: &Location, plan: &Plan, refusal: Option<&str>, flags: &Flags) -> std::io::Result<()> {
    let Some(refusal) = refusal else { return say!("Nothing to change: all that can be guarded is.") };
    say!(
        "\nThe policy is in {}. Backups are in {}.",
        location.dir.join(&location.manifest).display(),
        location.state.join("setup").display()
    )?;
    if plan.settings.iter().any(|edit| edit.old.is_some() && edit.path.starts_with(&location.dir)) {
        say!("The project's editor settings now hold this machine's paths, so do not commit that change.")?;
    }
    say!("\n{}", paint("1", "Not covered"))?;
    for editor in &plan.editors {
        say!("  {}: {}.", editor.title(), if flags.no_hooks { "its built-in tools" } else { editor.uncovered() })?;
    }
    let hooks = if plan.editors.is_empty() {
        "The editor's built-in tools, which need a hook."
    } else {
        "Built-in tools in other projects."
    };
    say!("  {hooks}\n  What a listed build or test command does once it runs: it runs the project's code, as you.")?;
    say!(
        "\nRestart the editor. `callgate watch` shows decisions and takes your approvals; `callgate uninstall` undoes this."
    )?;
    say!("\n{}\n  {}", paint("1", "A real call, just now"), visible(refusal))
}

impl Edit {
    /// With no secret in it, since terminals are recorded and shared.
    fn show(&self) -> std::io::Result<()> {
        let (old, new) = (self.old.as_deref().unwrap_or_default(), self.new.as_deref().unwrap_or_default());
        let hidden = Vec::from_iter([old, new].into_iter().flat_map(|text| journal::secrets(&self.path, text)));
        say!("{}", paint("1", &visible(&self.path.display().to_string())))?;
        for change in similar::TextDiff::from_lines(old, new).iter_all_changes() {
            let (sign, colour) = match change.tag() {
                similar::ChangeTag::Delete => ('-', "31"),
                similar::ChangeTag::Insert => ('+', "32"),
                similar::ChangeTag::Equal => continue,
            };
            let line = hidden
                .iter()
                .fold(change.value().trim_end().replace('\t', "    "), |line, secret| line.replace(secret, "[secret]"));
            say!("{}", paint(colour, &visible(&format!("{sign} {line}"))))?;
        }
        say!("")
    }

    fn apply(&self) -> Result<(), Failure> {
        if journal::read(&self.path)? != self.old {
            return Err(Failure::Usage(format!(
                "{} was edited meanwhile, and is left as it is; run this again",
                self.path.display()
            )));
        }
        let Some(text) = &self.new else {
            std::fs::remove_file(&self.path)?;
            // Fails unless it is empty.
            drop(self.path.parent().map(std::fs::remove_dir));
            return Ok(());
        };
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        place::replace_file(&self.path, text)
    }
}
