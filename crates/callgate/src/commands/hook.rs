//! `callgate hook`. Editors let a call go on when a hook fails in most ways, so every failure here ends in status 2.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use callgate_gateway::{Gate, Identity, activate, desktop, screen_output};
use callgate_ledger::{Chore, Store};
use callgate_policy::json::MAX_MESSAGE_BYTES;
use callgate_policy::{Bundle, Call, ToolRef};
use callgate_setup::hook::Event;
use callgate_setup::{EDITOR, Editor};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::Value;

use crate::cli::{Cli, Who};
use crate::failure::{Failure, Found, say};
use crate::{place, process};

/// Shorter than what `init` tells the editors to wait.
const DEADLINE: Duration = Duration::from_secs(55);

#[derive(Args)]
#[command(
    after_help = "`callgate init` installs the hooks. To try one:\n  echo '{\"tool_name\": \"Bash\", \"tool_input\": {\"command\": \"cat .env\"}}' | callgate hook claude"
)]
pub struct Flags {
    /// The editor, which sends one JSON object on standard input
    #[arg(value_parser = PossibleValuesParser::new(["claude", "cursor", "codex", "gemini"]).try_map(|name| name.parse::<Editor>()))]
    client: Editor,
    /// The agent, as the manifest names it
    #[arg(long, value_name = "NAME", default_value = EDITOR)]
    agent: String,
    /// The person that the agent acts for
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// One of the agent's tasks, which narrows its scope
    #[arg(long)]
    task: Option<String>,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let client = flags.client;
    std::panic::set_hook(Box::new(move |_| give_up(client, "it failed")));
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(DEADLINE);
        give_up(client, "there was no decision in time; repeat the call")
    })?;
    std::thread::Builder::new().spawn(callgate_policy::warm_up)?;
    match answer(cli, flags) {
        Ok(answer) => {
            answer.iter().try_for_each(|answer| say!("{answer}")).map(|()| Found::Nothing).map_err(Failure::from)
        }
        Err(failure) => give_up(client, &failure.to_string()),
    }
}

fn give_up(client: Editor, cause: &str) -> ! {
    let reason = format!("Refused by callgate, which could not judge this call: {cause}");
    if client == Editor::Cursor {
        drop(say!("{}", client.refusal(&reason)));
    }
    drop(std::io::Write::write_all(&mut std::io::stderr(), reason.as_bytes()));
    std::process::exit(2)
}

fn answer(cli: &Cli, flags: &Flags) -> Result<Option<Value>, Failure> {
    let (client, mut input) = (flags.client, Vec::new());
    std::io::stdin().take(MAX_MESSAGE_BYTES as u64 + 4).read_to_end(&mut input)?;
    let unreadable = |fault: String| Failure::Usage(format!("the editor's message cannot be read: {fault}"));
    let message = callgate_policy::json::parse(input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&input));
    let message = message.map_err(|fault| unreadable(fault.to_string()))?;
    let Some(Event { calls, output }) = callgate_setup::hook::read(&message).map_err(unreadable)? else {
        return Ok(client.consent());
    };
    let location = cli.location()?;
    // Cursor runs Claude Code's hooks beside its own, and a call must not be counted or approved twice.
    let has_own_hook = |file| std::fs::read_to_string(file).is_ok_and(|text| text.contains("hook cursor"));
    if client == Editor::Claude
        && message.get("cursor_version").is_some()
        && Editor::Cursor.hook_file(&location.dir).is_some_and(has_own_hook)
    {
        return Ok(None);
    }
    let store = Store::open(location.home()?)?;
    if store.active()?.is_none() {
        activate(&location.compile()?, &store, &place::operator())?;
    }
    // The process ends sooner than it could free this.
    let bundle = std::mem::ManuallyDrop::new(Arc::new(store.bundle_for_hooks()?));
    let who = Who { agent: flags.agent.clone(), user: flags.user.clone(), task: flags.task.clone() };
    let (identity, upstream) = (Identity::fixed(who.caller(&bundle)?), upstream(&bundle)?);
    let mut calls = calls.into_iter().map(|(tool, arguments)| (format!("{upstream}.{tool}"), arguments));
    if let Some(output) = output {
        let tool = calls.next().map(|(tool, _)| tool).unwrap_or_default();
        let masked = screen_output((&bundle, &store), &identity.caller, &tool, &output);
        let masked = masked.unwrap_or_else(|refusal| {
            Some(format!("Withheld by callgate ({}): {}", refusal.reason, refusal.message).into())
        });
        return Ok(masked.map(|output| client.replacement(&output)));
    }
    keep_log(cli, &bundle, &store);
    // Waiting helps only if somebody can learn of the request meanwhile.
    let patient = (bundle.manifest().approvals.notify && desktop::is_present()) || super::watch::is_running(&store);
    let judged = process::run(1, async {
        let gate = Gate::join(Arc::clone(&bundle), store)?;
        for (tool, arguments) in calls {
            let call = Call::new(Arc::clone(&identity.caller), ToolRef::Id(tool), Some(arguments));
            let judged = gate
                .judge_for_hook(&identity, call, patient)
                .await
                .map_err(|fault| Failure::Usage(fault.to_string()))?;
            if judged.decision.refusal.is_some() {
                return Ok::<_, Failure>(Some(client.refusal(&judged.explanation())));
            }
        }
        Ok(client.consent())
    });
    judged?
}

fn upstream(bundle: &Bundle) -> Result<String, Failure> {
    let found = bundle.upstreams().find(|(_, upstream)| upstream.editor).map(|(name, _)| name.to_owned());
    found.ok_or_else(|| Failure::Usage("the active manifest has no upstream with `editor = true`".to_owned()))
}

/// With hooks alone, no process lives long enough to apply the retention.
fn keep_log(cli: &Cli, bundle: &Bundle, store: &Store) {
    if bundle.manifest().log.retains()
        && store.claim(Chore::Retention, Duration::from_hours(24)).unwrap_or(false)
        && let Ok(program) = std::env::current_exe()
    {
        let mut retain = Command::new(program);
        retain.args(["log", "retain", "--config"]).arg(&cli.config);
        drop(retain.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    }
}
