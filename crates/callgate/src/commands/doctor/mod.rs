//! `callgate doctor`: finds out by probing whether an agent can only read, and only its user's rows. It changes nothing in
//! any source.

mod calls;
mod sources;
mod tools;

use callgate_policy::text::visible;
use callgate_policy::{Caller, Method};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::check;
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::process;
use crate::trace::paint;

/// The user that probe calls are recorded for, so that they count against nobody.
const USER: &str = "callgate-doctor";

#[derive(Args)]
pub struct Flags {
    /// The agent to check; each one if left out
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Probe with this user's attributes; by default those of the first user that has any
    #[arg(long)]
    user: Option<String>,
    /// One of the agent's tasks
    #[arg(long, requires = "agent")]
    task: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Pass,
    Fail,
    CouldNotCheck,
}

#[derive(Serialize)]
struct Line {
    /// `reads`, `account`, `transport`, `mirror`, `arguments`, `scope` or `log`.
    check: &'static str,
    status: Verdict,
    message: String,
    fix: Option<String>,
}

impl Line {
    fn pass(check: &'static str, message: String) -> Self {
        Self { check, status: Verdict::Pass, message, fix: None }
    }

    fn fail(check: &'static str, message: String, fix: impl Into<String>) -> Self {
        Self { check, status: Verdict::Fail, message, fix: Some(fix.into()) }
    }

    fn unknown(check: &'static str, message: String) -> Self {
        Self { check, status: Verdict::CouldNotCheck, message, fix: None }
    }
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let location = cli.location()?;
    let (bundle, _) = check::validated(location.compile()?)?;
    let names = flags
        .agent
        .clone()
        .map_or_else(|| bundle.agents().map(|agent| agent.name.clone()).collect(), |name| vec![name]);
    if names.is_empty() {
        return Err(Failure::Usage("the manifest has no agent to check".to_owned()));
    }
    let mut reports = Vec::new();
    for agent in names {
        let caller = Caller { agent, user: Some(USER.to_owned()), task: flags.task.clone() };
        bundle.check_caller(&caller).map_err(Failure::Usage)?;
        let granted: Vec<_> =
            bundle.view(&caller, None).iter().flat_map(|view| view.granted(Method::CallTool)).collect();
        let stage = super::stage::Stage::set(&location, &bundle)?;
        let mut lines = tools::check_reads(&granted);
        lines.extend(sources::check_mirrors(&bundle, &granted, stage.is_live()));
        lines.extend(process::run(1, sources::check(&bundle, &granted))?);
        lines.extend(tools::check_arguments(&granted));
        lines.extend(process::run(1, calls::check(stage, &bundle, &caller, &granted, flags.user.as_deref()))??);
        reports.push((caller.agent, lines));
    }
    let count = |verdict| reports.iter().flat_map(|(_, lines)| lines).filter(|line| line.status == verdict).count();
    let [passed, failed, unknown] = [Verdict::Pass, Verdict::Fail, Verdict::CouldNotCheck].map(count);
    if cli.json {
        let agents: Vec<_> = reports.iter().map(|(agent, lines)| json!({ "agent": agent, "checks": lines })).collect();
        say!(
            "{}",
            json!({ "ok": failed == 0, "passed": passed, "failed": failed, "could_not_check": unknown, "agents": agents })
        )?;
    } else {
        reports.iter().try_for_each(|(agent, lines)| print(agent, lines))?;
        say!("Passed: {passed}. Failed: {failed}. Could not check: {unknown}.")?;
    }
    Ok(Found::when(failed > 0))
}

fn print(agent: &str, lines: &[Line]) -> std::io::Result<()> {
    say!("{}", paint("1", &format!("Agent {}", visible(agent))))?;
    for Line { check, status, message, fix } in lines {
        let (colour, word) = match status {
            Verdict::Pass => ("32", "pass"),
            Verdict::Fail => ("1;31", "FAIL"),
            Verdict::CouldNotCheck => ("33", "could not check"),
        };
        say!("  {} {check:10} {}", paint(colour, &format!("{word:15}")), visible(message))?;
        for (at, line) in fix.iter().flat_map(|fix| fix.split('\n')).enumerate() {
            say!("  {:15} {:10} {}", "", if at == 0 { "fix:" } else { "" }, visible(line))?;
        }
    }
    say!("")
}
