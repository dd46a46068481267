//! `callgate test`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use callgate_evidence::cases::{self, Captured, Verdict};
use callgate_evidence::draft::Patch;
use callgate_evidence::{Finder, Wanted, parse_time};
use callgate_gateway::files::read_text;
use callgate_policy::text::visible;
use callgate_policy::{Bundle, Problems};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::{check, drafts};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::place;
use crate::trace::{self, paint, row};

const CASES: &str = "callgate.test.toml";

#[derive(Args)]
pub struct Flags {
    /// Files of cases; callgate.test.toml and tests/*.toml beside the manifest if there are none
    #[arg(conflicts_with = "recorded")]
    files: Vec<PathBuf>,
    /// Print a case for this record, with personal data and secrets replaced
    #[arg(long, value_name = "RECORD", group = "recorded")]
    from: Option<String>,
    /// Likewise for a session, by its pseudonym or the id that the caller sent
    #[arg(long, value_name = "ID", group = "recorded")]
    from_session: Option<String>,
    /// Only the session's calls from this time on, such as 2026-05-01T12:00:00Z or 2h
    #[arg(long, value_name = "TIME", requires = "from_session", value_parser = |text: &str| parse_time(text, 0))]
    since: Option<Timestamp>,
    /// Find the record or session in this export, instead of the store
    #[arg(long, value_name = "FILE", requires = "recorded")]
    export: Option<PathBuf>,
    /// Add the case to this file, or to callgate.test.toml
    #[arg(long, value_name = "FILE", requires = "recorded")]
    append: Option<Option<PathBuf>>,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let location = cli.location()?;
    // With no link followed, a case gets the same decision on every machine.
    let (bundle, _) = check::validated(Bundle::restore(location.source()?, location.site())?)?;
    if let Some(wanted) = flags.from.clone().map(Wanted::Record).or(flags.from_session.clone().map(Wanted::Session)) {
        let file = flags.append.clone().map(|file| file.unwrap_or_else(|| location.dir.join(CASES)));
        return capture(cli, flags, &bundle, wanted, file.as_deref());
    }
    let files =
        if flags.files.is_empty() { default_files(&location.dir, &location.manifest)? } else { flags.files.clone() };
    let (mut verdicts, mut problems) = (Vec::new(), Vec::new());
    for file in &files {
        let text = read_text(file).map_err(|error| unreadable(file, &error))?;
        match cases::run(&bundle, &shown(file), &text) {
            Ok(more) => verdicts.extend(more),
            Err(Problems(more)) => problems.extend(more),
        }
    }
    if !problems.is_empty() {
        return Err(Problems(problems).into());
    }
    if verdicts.is_empty() {
        let help = format!("write one in {CASES}, or draft one with `callgate test --from RECORD --append`");
        return Err(Failure::Usage(format!("there is no case to run; {help}")));
    }
    let failed = verdicts.iter().filter(|verdict| verdict.failure.is_some()).count();
    if cli.json {
        let (ok, passed, version) = (failed == 0, verdicts.len() - failed, bundle.version());
        say!(
            "{}",
            json!({ "ok": ok, "policy_version": version, "passed": passed, "failed": failed, "cases": verdicts })
        )?;
    } else {
        verdicts.iter().try_for_each(print)?;
        let (cases, calls) =
            (count(verdicts.len(), "case"), count(verdicts.iter().map(|case| case.calls).sum::<u64>(), "call"));
        let result = if failed == 0 { paint("32", "all pass") } else { paint("1;31", &format!("{failed} failed")) };
        say!("\nPolicy {}: {cases} with {calls}, {result}.", bundle.version())?;
    }
    Ok(Found::when(failed > 0))
}

fn default_files(dir: &Path, manifest: &str) -> Result<Vec<PathBuf>, Failure> {
    let folder = dir.join("tests");
    let entries =
        folder.is_dir().then(|| folder.read_dir()).transpose().map_err(|error| unreadable(&folder, &error))?;
    let mut files =
        entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, Failure>>()?;
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".toml") && !name.starts_with('.')
    });
    files.sort();
    Ok(Some(dir.join(CASES)).filter(|own| own.exists() && manifest != CASES).into_iter().chain(files).collect())
}

fn shown(file: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    file.strip_prefix(here).unwrap_or(file).display().to_string()
}

fn unreadable(file: &Path, error: &std::io::Error) -> Failure {
    Failure::Usage(format!("cannot read {}: {error}", visible(&shown(file))))
}

fn print(verdict: &Verdict) -> std::io::Result<()> {
    let Some(failure) = &verdict.failure else { return say!("{} {}", paint("32", "pass"), visible(&verdict.name)) };
    say!("{} {}", paint("1;31", "FAIL"), visible(&verdict.name))?;
    let nth = if verdict.calls > 1 { format!(", call {} of the case", verdict.calls) } else { String::new() };
    row("at", &format!("{}:{}{nth}", verdict.file, failure.line))?;
    row("caller", &failure.caller)?;
    row("call", &format!("{} {}", failure.tool, failure.arguments))?;
    row("expected", &failure.expected)?;
    row("got", &failure.got)?;
    let gates = trace::line(failure.gates, false);
    say!("  {:14} {}", "gates", gates.strip_suffix(" > record -").unwrap_or(&gates))?;
    row("rules", &failure.rules.join(", "))?;
    row("labels", &failure.labels.join(", "))?;
    row("risk", failure.risk.as_deref().unwrap_or_default())?;
    row("agent is told", failure.message.as_deref().unwrap_or_default())
}

fn capture(cli: &Cli, flags: &Flags, bundle: &Bundle, wanted: Wanted, file: Option<&Path>) -> Result<Found, Failure> {
    let (calls, gaps) = drafts::find(cli, flags.export.as_deref(), wanted, flags.since)?;
    let Captured { text, fault } = cases::capture(bundle, &calls);
    let file = file.filter(|_| fault.is_none());
    file.map(|file| append(bundle, file, &text)).transpose()?;
    if cli.json {
        let left_out = gaps.without_payload + gaps.beyond_limit;
        let appended = file.map(shown);
        say!(
            "{}",
            json!({ "ok": fault.is_none(), "case": text, "fault": fault, "left_out": left_out, "appended": appended })
        )?;
        return Ok(Found::when(fault.is_some()));
    }
    say!("{}", text.trim_end())?;
    if gaps.without_payload > 0 {
        eprintln!("Left out: {} with no payload.", count(gaps.without_payload, "call"));
    }
    if gaps.beyond_limit > 0 {
        eprintln!(
            "Left out: {} after the first {}; --since starts later.",
            count(gaps.beyond_limit, "call"),
            Finder::MAX_CALLS
        );
    }
    match (&fault, file) {
        (Some(fault), _) => eprintln!(
            "This case does not reproduce the log, and was added to no file: {}.\nThe bundle has changed since, or the \
             decision rested on what the case lacks: earlier calls (try --from-session), a value that was replaced, or \
             an operator's act.",
            visible(fault)
        ),
        (None, Some(file)) => eprintln!("The case passes, and was added to {}.", visible(&shown(file))),
        (None, None) => eprintln!("The case passes. --append adds it to {CASES}."),
    }
    eprintln!("Read it before you share it: what no detector finds, such as a name in free text, is still there.");
    Ok(Found::when(fault.is_some()))
}

fn append(bundle: &Bundle, file: &Path, case: &str) -> Result<(), Failure> {
    let (on_disk, old) = match std::fs::read_to_string(file).and_then(|on_disk| Ok((on_disk, read_text(file)?))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
        read => read.map_err(|error| unreadable(file, &error))?,
    };
    let gap = match old.chars().next_back() {
        None => "",
        Some('\n') => "\n",
        Some(_) => "\n\n",
    };
    let new = format!("{old}{gap}{case}");
    // So that a case never lands in a file of another kind.
    cases::run(bundle, &shown(file), &new)?;
    place::replace_file(file, &Patch::new("", &on_disk, &new).text)
}
