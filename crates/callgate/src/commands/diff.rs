//! `callgate diff`.

use std::path::{Path, PathBuf};

use callgate_evidence::diff::{Change, Diff, Report};
use callgate_policy::Bundle;
use callgate_policy::text::{quoted, suggestion, visible};
use clap::{Args, ValueEnum};
use serde_json::json;

use super::{check, drafts};
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::place;
use crate::trace::paint;

#[derive(Args)]
pub struct Flags {
    /// The folder of the bundle to measure, or its manifest
    #[arg(value_name = "CANDIDATE_DIR")]
    candidate: PathBuf,
    #[command(flatten)]
    period: drafts::Period,
    /// Compare with what this bundle would decide, instead of with the record
    #[arg(long, value_name = "DIR")]
    base: Option<PathBuf>,
    /// How to report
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
    let mut diff = Diff::new(&candidate, base.as_ref(), flags.period.selection(), flags.examples);
    drafts::read(cli, flags.period.file.as_deref(), |lines| diff.feed(lines))?;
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
    drafts::check_whole(&report.coverage, flags.period.file.as_deref())?;
    let fault = match &flags.period.agent {
        _ if report.unexported > 0 => {
            "this log has no payloads; make an export with `callgate log export --payloads`".to_owned()
        }
        Some(agent) if report.coverage.decisions == 0 && candidate.agent(agent).is_none() => {
            format!("there is no agent {}; {}", quoted(agent), suggestion(agent, agents()))
        }
        _ => return Ok(()),
    };
    Err(Failure::Usage(fault))
}

pub fn print(report: &Report) -> std::io::Result<()> {
    say!("{}", report.scope())?;
    report
        .caveat()
        .iter()
        .try_for_each(|keys| say!("Also changed, which history cannot show in full: {}", visible(keys)))?;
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
