//! `callgate diff`.

use std::path::{Path, PathBuf};

use callgate_evidence::diff::{Change, Diff, Options, Report};
use callgate_policy::Bundle;
use callgate_policy::text::{quoted, suggestion, visible};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::json;

use super::{check, lines};
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::place;
use crate::trace::paint;

#[derive(Args)]
pub struct Flags {
    /// The folder of the bundle to measure, or its manifest
    #[arg(value_name = "CANDIDATE_DIR")]
    candidate: PathBuf,
    /// An export made with --payloads, or - for standard input; the store if left out
    file: Option<PathBuf>,
    /// Compare with what this bundle would decide, instead of with the record
    #[arg(long, value_name = "DIR")]
    base: Option<PathBuf>,
    /// From this time on: 2026-05-01T12:00:00Z, a date in UTC, or a length of time ago such as 7d
    #[arg(long, value_name = "TIME", value_parser = |text: &str| callgate_evidence::parse_time(text, 0))]
    since: Option<Timestamp>,
    /// Before this time; a date includes that day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| callgate_evidence::parse_time(text, 24))]
    until: Option<Timestamp>,
    /// Only this agent's calls
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[arg(long, default_value = "terminal")]
    format: Format,
    /// What makes the exit status 1
    #[arg(long, value_name = "WHAT", default_value = "any")]
    fail_on: FailOn,
    /// The most examples for each cause
    #[arg(long, value_name = "N", default_value = "3")]
    examples: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Terminal,
    Json,
    Markdown,
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    /// Any change
    Any,
    /// Only a call that is newly allowed, or a result that newly shows more
    Allowed,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let (candidate, base) = (load(&flags.candidate)?, flags.base.as_deref().map(load).transpose()?);
    let Flags { since, until, examples, .. } = *flags;
    let mut diff = Diff::new(&candidate, base.as_ref(), Options { since, until, examples, agent: flags.agent.clone() });
    let store = flags.file.is_none().then(|| cli.existing_store()).transpose()?;
    let batches = match (&store, &flags.file) {
        (Some(store), _) => lines::of_store(store)?,
        (None, file) => lines::of_export(file.as_deref().unwrap_or(Path::new("-")))?,
    };
    for batch in batches {
        diff.feed(&batch?);
    }
    let report = diff.finish();
    check_input(&report, flags, &candidate)?;
    let found = match flags.fail_on {
        FailOn::Any => report.found_any(),
        FailOn::Allowed => report.found_allowed(),
    };
    let unwritable = |error: &dyn std::fmt::Display| Failure::Usage(format!("the report cannot be written: {error}"));
    match if cli.json { Format::Json } else { flags.format } {
        Format::Terminal => print(&report)?,
        Format::Markdown => say!("{}", report.to_markdown().map_err(|error| unwritable(&error))?.trim_end())?,
        Format::Html => say!("{}", report.to_html().map_err(|error| unwritable(&error))?)?,
        Format::Json => {
            let mut report = json!(report);
            report.as_object_mut().map(|members| members.shift_insert(0, "ok".into(), (!found).into()));
            say!("{report}")?;
        }
    }
    Ok(Found::when(found))
}

fn load(path: &Path) -> Result<Bundle, Failure> {
    Ok(check::validated(place::locate(path)?.compile()?)?.0)
}

/// A history that cannot show a change must not pass for one that shows none.
fn check_input(report: &Report, flags: &Flags, candidate: &Bundle) -> Result<(), Failure> {
    let agents = || candidate.agents().map(|agent| agent.name.as_str());
    let fault = match (&report.unreadable, &flags.agent) {
        (Some(fault), _) => format!("the log cannot be read: {}", visible(fault)),
        _ if flags.file.is_some() && !report.closed => "this export is empty or was cut off".to_owned(),
        _ if flags.file.is_some() && report.decisions > 0 && report.payloads == 0 => {
            "this export has no payloads; make one with `callgate log export --payloads`".to_owned()
        }
        (_, Some(agent)) if report.decisions == 0 && candidate.agent(agent).is_none() => {
            format!("there is no agent {}; {}", quoted(agent), suggestion(agent, agents()))
        }
        _ if report.decisions == 0 => {
            eprintln!("warning: there is no decision to measure on");
            return Ok(());
        }
        _ => return Ok(()),
    };
    Err(Failure::Usage(fault))
}

pub fn print(report: &Report) -> std::io::Result<()> {
    say!("{}{}", report.scope(), if report.counts.is_empty() { " Nothing changes." } else { "" })?;
    for (change, count, groups) in report.sections() {
        let colour = match change {
            _ if change.loosens() => "1;31",
            Change::Approvers | Change::Pending => "1;33",
            Change::Unknown => "1",
            _ => "1;34",
        };
        say!("\n{}", paint(colour, &format!("{}: {count}", change.title())))?;
        for group in groups {
            say!("{:>7}  {}", group.count, paint("1", &visible(&group.cause)))?;
            say!("{:9}by {}", "", visible(&group.callers()))?;
            for example in &group.examples {
                let detail = format!("{}, record {}", example.shift(change), visible(&example.record));
                say!("{:9}- {}  {}", "", visible(example.call().trim_end()), paint("2", &format!("({detail})")))?;
            }
        }
    }
    Ok(())
}
