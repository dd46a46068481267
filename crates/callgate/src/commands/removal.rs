//! `callgate log erase`, `callgate log prune` and `callgate log retain`.

use std::io::IsTerminal;
use std::sync::Arc;

use callgate_evidence::{History, parse_time};
use callgate_ledger::{Erase, Erased, Keeper, Removed, Retained, Store};
use callgate_policy::manifest::Age;
use callgate_policy::text::quoted;
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{lines, log};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::place;

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["before", "user", "record"])))]
pub struct EraseFlags {
    /// All before this time: 2026-05-01T12:00:00Z, a date in UTC, or a length of time ago such as 30d
    #[arg(long, value_name = "TIME", value_parser = time)]
    before: Option<Timestamp>,
    /// All that is held of this user, whose tokens are revoked
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// One call, with its outcome, its votes and its repeats
    #[arg(long, value_name = "ID")]
    record: Option<String>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
pub struct PruneFlags {
    /// All before this time: 2026-05-01T12:00:00Z, a date in UTC, or a length of time ago such as 2y
    #[arg(long, value_name = "TIME", value_parser = time)]
    before: Timestamp,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
pub struct RetainFlags {
    /// The clock is right, however far it has moved
    #[arg(long)]
    trust_clock: bool,
}

pub fn erase(cli: &Cli, flags: &EraseFlags) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let operator = place::signed_in(&store)?;
    let (what, scope) = match (flags.before, &flags.user, flags.record.as_deref().unwrap_or_default()) {
        (Some(time), ..) => (Erase::Before(time), format!("from before {time:.0}")),
        (_, Some(name), _) => {
            (Erase::User(store.keeper(Some(&operator))?.user_named(name)?), format!("of the user {}", quoted(name)))
        }
        (.., id) => (Erase::Record(log::seq_of(&store, id)?), format!("of record {id}")),
    };
    let describe = |Erased { payloads, tokens, callers }| {
        let (tokens, callers) = (count(tokens, "token"), count(callers, "caller"));
        let held = flags
            .user
            .as_ref()
            .map(|_| format!(", with {tokens} and the labels, budgets and risk history of {callers}"));
        format!("{} {scope}{}", count(payloads, "payload"), held.unwrap_or_default())
    };
    // The right to remove is not held while a person thinks.
    let foreseen = store.keeper(Some(&operator))?.foresee_erasure(&what)?;
    if flags.user.is_some() && foreseen == Erased::default() {
        return Err(Failure::Usage(format!("this log holds nothing {scope}; check the spelling")));
    }
    if !flags.yes {
        confirm(&format!("This erases {}. Their requests for approval and placeholders go too.", describe(foreseen)))?;
    }
    let (keeper, bar) = (store.keeper(Some(&operator))?, lines::progress(foreseen.payloads));
    let erased = keeper.erase(&what, |payloads| bar.inc(payloads))?;
    drop(bar);
    conclude(cli, &store, &keeper, json!(erased), &format!("Erased {}.", describe(erased)))
}

pub fn prune(cli: &Cli, &PruneFlags { before, yes }: &PruneFlags) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let operator = place::signed_in(&store)?;
    let records = store.keeper(Some(&operator))?.foresee_pruning(before)?.records();
    let payloads = store.keeper(Some(&operator))?.foresee_erasure(&Erase::Before(before))?.payloads;
    if !yes {
        confirm(&format!("This removes {} from before {before:.0}.", describe(Removed { payloads, records })))?;
    }
    let (keeper, bar) = (store.keeper(Some(&operator))?, lines::progress(records + payloads));
    let removed = keeper.prune(before, |done| bar.inc(done))?;
    drop(bar);
    conclude(cli, &store, &keeper, json!(removed), &format!("Removed {} from before {before:.0}.", describe(removed)))
}

pub fn retain(cli: &Cli, flags: &RetainFlags) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let (operator, bundle, now) = (place::signed_in(&store)?, store.active_bundle()?, Timestamp::now());
    let keeper = store.keeper(Some(&operator))?;
    if flags.trust_clock {
        keeper.believe_clock(now)?;
    }
    let retained = keeper.retain(&bundle.manifest().log, now, false);
    let noted = store.conclude(callgate_ledger::Chore::Retention, retained.is_ok());
    let (removed, done) = match retained.and_then(|retained| noted.map(|()| retained))? {
        Retained::Done(removed) => (removed, format!("Removed {}.", describe(removed))),
        Retained::Off => (Removed::default(), "The active bundle sets no retention in [log], so all is kept.".into()),
        Retained::Paused(doubt) => {
            let report = json!({ "ok": false, "paused": doubt.to_string() });
            if cli.json { say!("{report}") } else { say!("Retention is paused: {doubt}.") }?;
            return Ok(Found::Something);
        }
    };
    conclude(cli, &store, &keeper, json!(removed), &done)
}

/// Wipes the search index of the records from one sequence number to another.
pub fn forgetting(store: &Arc<Store>) -> impl Fn(i64, i64) -> Result<(), String> + Send + use<> {
    let store = Arc::clone(store);
    move |first, last| {
        History::open(Arc::clone(&store))
            .and_then(|history| history.forget(first, last))
            .map_err(|error| error.to_string())
    }
}

fn conclude(
    cli: &Cli,
    store: &Arc<Store>,
    keeper: &Keeper<'_>,
    mut report: Value,
    done: &str,
) -> Result<Found, Failure> {
    let left = keeper.sweep(&forgetting(store)).unwrap_or_else(|error| Some(error.to_string()));
    if let Some(members) = report.as_object_mut() {
        members.extend([("ok".to_owned(), json!(left.is_none())), ("traces".to_owned(), json!(left))]);
    }
    match &left {
        _ if cli.json => say!("{report}"),
        None => say!("{done}"),
        Some(why) => say!("{done} Traces may stay in the files: {why}. `callgate log retain` wipes them."),
    }?;
    Ok(Found::when(left.is_some()))
}

fn describe(Removed { payloads, records }: Removed) -> String {
    format!("{} and {}", count(records, "record"), count(payloads, "payload"))
}

fn confirm(plan: &str) -> Result<(), Failure> {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::Usage(format!("nothing was done without --yes. {plan} It cannot be undone.")));
    }
    eprint!("{plan} It cannot be undone. Go on? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    agreed.then_some(()).ok_or_else(|| Failure::Usage("nothing was done".to_owned()))
}

fn time(text: &str) -> Result<Timestamp, String> {
    if text.contains('-') {
        return Ok(parse_time(text, 0)?);
    }
    Ok(text.parse::<Age>()?.before(Timestamp::now()))
}
