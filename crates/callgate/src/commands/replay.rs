//! `callgate replay`.

use std::path::Path;

use callgate_evidence::{Replay, Report};
use callgate_policy::text::visible;
use serde::Serialize;

use super::lines::{self, Batches};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};

pub fn run(cli: &Cli, file: Option<&Path>) -> Result<Found, Failure> {
    let found = match file {
        Some(file) => replay(lines::of_export(file)?)?,
        None => replay(lines::of_store(&cli.existing_store()?)?)?,
    };
    if file.is_some() && found.without_payload > 0 && found.without_payload + found.erased == found.decisions {
        return Err(Failure::Usage(
            "this export has no payloads; make one with `callgate log export --payloads`".to_owned(),
        ));
    }
    if found.records == 0 {
        let cause = found.differences.first().map_or("it is empty", |difference| &difference.message);
        return Err(Failure::Usage(format!("this is no export: {}", visible(cause))));
    }
    if file.is_some() && !found.closed {
        report(&found, cli.json)?;
        eprintln!("This export was cut off: its closing checkpoint is missing.");
        return Ok(Found::Something);
    }
    report(&found, cli.json)
}

pub fn replay(batches: Batches) -> Result<Report, Failure> {
    let mut replay = Replay::default();
    for batch in batches {
        replay.feed(&batch?);
    }
    Ok(replay.finish())
}

pub fn report(report: &Report, json: bool) -> Result<Found, Failure> {
    #[derive(Serialize)]
    struct Json<'a> {
        ok: bool,
        #[serde(flatten)]
        report: &'a Report,
    }
    let ok = report.mismatched + report.drifted + report.without_payload + report.unreadable_lines == 0;
    if json {
        say!("{}", serde_json::json!(Json { ok, report }))?;
        return Ok(Found::when(!ok));
    }
    for difference in &report.differences {
        say!(
            "{} {}: {}",
            if difference.drift { "drift   " } else { "mismatch" },
            visible(&difference.record),
            visible(&difference.message)
        )?;
    }
    let Report { decisions, matched, mismatched, drifted, without_payload, erased, .. } = *report;
    let decisions = decisions - erased;
    if ok {
        say!("Replayed {}: all match the record.", count(decisions, "decision"))?;
    } else {
        let rest = format!(
            "{mismatched} do not, {drifted} differ under this newer evaluator, {without_payload} have no payload"
        );
        say!("Replayed {}: {matched} match, {rest}.", count(decisions, "decision"))?;
    }
    if erased > 0 {
        say!("Not replayed, because their payloads were erased: {}.", count(erased, "decision"))?;
    }
    Ok(Found::when(!ok))
}
