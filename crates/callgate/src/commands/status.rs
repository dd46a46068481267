//! `callgate log status`.

use callgate_ledger::{Disk, Stamp, Status};
use callgate_policy::manifest::{Age, Log};
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::trace::row;

pub fn run(cli: &Cli) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let (status, unset) = (store.status()?, Log::default());
    let bundle = store.active()?.map(|_| store.active_bundle()).transpose()?;
    let settings = bundle.as_ref().map_or(&unset, |bundle| &bundle.manifest().log);
    let retains = settings.retains();
    let doubt = if retains { store.clock_doubt()? } else { None };
    let low = "the disk is nearly full, and calls are refused once it is; `log erase` and `log prune` free room";
    let failed = store.failing_under(settings)?.into_iter();
    let warnings = [
        status.disk.is_some_and(Disk::is_low).then(|| low.to_owned()),
        doubt.map(|doubt| format!("retention is paused: {doubt}")),
        status.unswept.then(|| "traces of a removal may be in the files; `callgate log retain` wipes them".to_owned()),
    ];
    let warnings: Vec<_> = warnings
        .into_iter()
        .flatten()
        .chain(
            failed
                .map(|chore| format!("the last {chore} failed; the diagnostics of the process that tried it say why")),
        )
        .collect();
    let retention = if doubt.is_some() {
        "paused"
    } else if retains {
        "on"
    } else {
        "off"
    };
    if cli.json {
        let text = |age: Option<Age>| age.map(|age| age.to_string());
        let (payloads, records) = (text(settings.keep_payloads), text(settings.keep_records));
        let retention = json!({ "state": retention, "keep_payloads": payloads, "keep_records": records });
        say!("{}", json!({ "ok": warnings.is_empty(), "log": status, "retention": retention, "warnings": warnings }))?;
    } else {
        let place = if store.home().is_shared() { "PostgreSQL".into() } else { store.folder().to_string_lossy() };
        say!("Log {} in {place}", status.node)?;
        describe(&status, settings, retention)?;
        warnings.iter().try_for_each(|warning| say!("warning: {warning}"))?;
    }
    Ok(Found::when(!warnings.is_empty()))
}

fn describe(status: &Status, settings: &Log, retention: &str) -> std::io::Result<()> {
    let stamp = |stamp: &Option<Stamp>| stamp.as_ref().map(|Stamp { seq, time }| format!("record {seq}, {time}"));
    let kept = |age: Option<Age>| age.map_or_else(|| "for ever".to_owned(), |age| age.to_string());
    let last = |time: &Option<String>| time.as_ref().map(|time| format!("; last at {time}")).unwrap_or_default();
    let [log, other, reserve] = [status.log_bytes, status.other_bytes, status.reserve_bytes].map(HumanBytes);
    let disk = status.disk.map(|disk| format!("{} free of {}", HumanBytes(disk.available), HumanBytes(disk.total)));
    let every = settings.checkpoints().map_or_else(|| "off".to_owned(), |set| format!("every {:?}", set.every.0));
    let (payloads, records) = (kept(settings.keep_payloads), kept(settings.keep_records));
    row("key", &status.key)?;
    row("holds", &format!("{} and {}", count(status.records, "record"), count(status.payloads, "payload")))?;
    row("pruned", &if status.pruned > 0 { format!("up to record {}", status.pruned) } else { String::new() })?;
    row("oldest", &stamp(&status.oldest).unwrap_or_default())?;
    row("oldest payload", &stamp(&status.oldest_payload).unwrap_or_default())?;
    row("newest", &stamp(&status.newest).unwrap_or_default())?;
    row("size", &format!("{log}; index and keys {other}; reserve {reserve}"))?;
    row("disk", &disk.unwrap_or_default())?;
    row("checkpoints", &format!("{every}{}", last(&status.last_checkpoint)))?;
    row("retention", &format!("{retention}: payloads {payloads}, records {records}{}", last(&status.last_retention)))
}
