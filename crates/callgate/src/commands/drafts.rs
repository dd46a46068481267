//! What the commands that draft from the log share: their flags, finding records, and showing or writing a change.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use callgate_evidence::draft::Patch;
use callgate_evidence::{Coverage, Finder, Gaps, Recorded, Selection, Wanted, parse_time};
use callgate_gateway::files::{Location, read_text};
use callgate_ledger::Line;
use callgate_policy::text::{quoted, visible};
use callgate_policy::{Site, Source};
use clap::Args;
use jiff::Timestamp;

use super::lines;
use crate::cli::Cli;
use crate::failure::{Failure, say};
use crate::place;
use crate::trace::paint;

#[derive(Args)]
pub struct Period {
    /// An export made with --payloads; the store if left out
    pub file: Option<PathBuf>,
    /// From this time on: 2026-05-01T12:00:00Z, a date in UTC, or a length of time ago such as 7d
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, 0))]
    since: Option<Timestamp>,
    /// Before this time; a date includes that day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, 24))]
    until: Option<Timestamp>,
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
}

impl Period {
    pub fn selection(&self) -> Selection {
        Selection { since: self.since, until: self.until, agent: self.agent.clone() }
    }
}

pub fn read(cli: &Cli, file: Option<&Path>, mut feed: impl FnMut(&[Line])) -> Result<(), Failure> {
    let batches = match file {
        Some(file) => lines::of_export(file)?,
        None => lines::of_store(&cli.existing_store()?)?,
    };
    for batch in batches {
        feed(&batch?);
    }
    Ok(())
}

/// What a damaged log leaves out would look unused.
pub fn check_whole(coverage: &Coverage, file: Option<&Path>) -> Result<(), Failure> {
    let fault = match coverage.unreadable_lines {
        _ if coverage.records == 0 => "this is no export; `callgate log export --payloads` makes one".to_owned(),
        0 if file.is_some() && !coverage.closed => "this export was cut off".to_owned(),
        0 if coverage.is_excerpt => "this export has one record, and the whole log is needed".to_owned(),
        0 => return Ok(()),
        _ => format!("{}; run `callgate log verify`", visible(coverage.fault.as_deref().unwrap_or_default())),
    };
    Err(Failure::Usage(fault))
}

/// At least one decision.
pub fn find(
    cli: &Cli,
    file: Option<&Path>,
    wanted: Wanted,
    since: Option<Timestamp>,
) -> Result<(Vec<Recorded>, Gaps), Failure> {
    let (found, gaps) = match (&wanted, file) {
        // The store gives one record without being read through.
        (Wanted::Record(id), None) => {
            let store = cli.existing_store()?;
            let mut finder = Finder::new(wanted.clone(), None, store.active_bundle()?.site().clone());
            for entry in store.seq_of(id).into_iter().flat_map(|seq| store.entries(seq, seq, true)) {
                finder.feed(&[Line::Entry(entry?)]);
            }
            finder.finish()
        }
        _ => {
            let mut finder = Finder::new(wanted.clone(), since, Site::default());
            read(cli, file, |lines| finder.feed(lines))?;
            finder.finish()
        }
    };
    let name = match &wanted {
        Wanted::Record(id) => format!("record {}", quoted(id)),
        Wanted::Session(id) => format!("session {}", quoted(id)),
    };
    Err(Failure::Usage(match gaps {
        _ if !found.is_empty() => return Ok((found, gaps)),
        Gaps { other_kind: true, .. } => format!("{name} is no decision; `callgate log search` lists those"),
        Gaps { without_payload: 0, .. } => format!("this log has no {name}; `callgate log search --json` lists ids"),
        _ => format!("{name} has no payload: it was erased, or the export was made without --payloads"),
    }))
}

/// The files that differ. `old` is what the draft was made from.
pub fn patches(location: &Location, old: &Source, new: &Source) -> Result<Vec<Patch>, Failure> {
    let rules = old.rules.iter().zip(new.rules.values()).map(|((name, old), new)| (name, old, new));
    let changed = rules.chain([(&location.manifest, &old.manifest, &new.manifest)]).filter(|(_, old, new)| old != new);
    let patch = |(name, old, new): (&String, &String, &String)| {
        let path = location.dir.join(name);
        let on_disk = std::fs::read_to_string(&path)?;
        if read_text(&path)? != *old {
            return Err(Failure::Usage(format!("{} was edited meanwhile; try again", visible(name))));
        }
        Ok(Patch::new(name, &on_disk, new))
    };
    changed.map(patch).collect()
}

/// Standard output holds the diff alone, byte for byte unless a person is looking at it.
pub fn show(patches: &[Patch]) -> std::io::Result<()> {
    for Patch { diff, .. } in patches {
        if !std::io::stdout().is_terminal() {
            std::io::stdout().write_all(diff.as_bytes())?;
            continue;
        }
        for line in diff.lines() {
            let colour = match line.chars().next() {
                Some('+') => "32",
                Some('-') => "31",
                Some('@') => "36",
                _ => "0",
            };
            say!("{}", paint(colour, &visible(&line.replace('\t', "    "))))?;
        }
    }
    Ok(())
}

pub fn write(location: &Location, patches: &[Patch]) -> Result<(), Failure> {
    patches.iter().try_for_each(|patch| place::replace_file(&location.dir.join(&patch.file), &patch.text))
}

pub fn tell_what_is_next(patches: &[Patch], written: bool) {
    let files = Vec::from_iter(patches.iter().map(|patch| visible(&patch.file))).join(" and ");
    match written {
        true => eprintln!("Wrote {files}. `callgate reload` makes the change active."),
        false => {
            eprintln!("Nothing was changed. Apply the diff with `patch -p1` in the bundle's folder, or add --write.")
        }
    }
}
