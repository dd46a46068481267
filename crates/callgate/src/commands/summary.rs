//! `callgate summary`: a week's calls, what was stopped, and the prompts that were always accepted.

use std::collections::BTreeMap;

use callgate_evidence::{History, Query, parse_time};
use callgate_ledger::{Approval, Payload, Store};
use callgate_policy::text::{clipped, listed, visible};
use callgate_policy::{Reason, RequestStatus};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::trace::paint;

/// How many lines each part of the text has.
const SHOWN: usize = 10;

#[derive(Args)]
pub struct Flags {
    /// From this time on: 2026-05-01T12:00:00Z, a date in UTC, or a length of time ago
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = |text: &str| parse_time(text, 0))]
    since: Timestamp,
}

#[derive(Default, Serialize)]
struct Summary {
    since: String,
    /// Allowed calls, by tool.
    allowed: BTreeMap<String, u64>,
    stopped: Vec<Stopped>,
    requests: usize,
    always_accepted: Vec<Prompt>,
}

#[derive(Serialize)]
struct Stopped {
    tool: String,
    reason: Reason,
    count: u64,
    /// The newest, and what it was told.
    record: String,
    message: String,
}

#[derive(Default, Serialize)]
struct Prompt {
    tool: String,
    accepted: u64,
    /// What would end the prompt.
    exception: String,
    #[serde(skip)]
    was_rejected: bool,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let history = History::open(cli.existing_store()?)?;
    history.catch_up(|_, _| {})?;
    let (mut summary, mut stopped) =
        (Summary { since: format!("{:.0}", flags.since), ..Summary::default() }, BTreeMap::new());
    let (store, mut requests) = (history.store(), std::collections::BTreeSet::new());
    for hit in history.stream(&Query { since: Some(flags.since), limit: 0, ..Query::default() })? {
        let hit = hit?;
        let Some(decision) = hit.decision() else { continue };
        let (tool, reason) = (decision.tool.as_deref().unwrap_or("an unknown tool").to_owned(), decision.reason);
        match reason {
            Reason::Allowed => *summary.allowed.entry(tool).or_default() += 1,
            Reason::ApprovalPending => requests.extend(hit.approval.clone()),
            _ => {
                let message = || {
                    hit.payload().and_then(|payload| payload.message.map(|text| text.into_owned())).unwrap_or_default()
                };
                let newest =
                    || Stopped { tool: tool.clone(), reason, count: 0, record: hit.id.clone(), message: message() };
                stopped.entry((tool.clone(), reason)).or_insert_with(newest).count += 1;
            }
        }
    }
    let mut prompts = BTreeMap::<_, Prompt>::new();
    for approval in requests.iter().filter_map(|id| store.approval(id).transpose()) {
        let approval = approval?;
        for exception in exceptions(store, &approval)? {
            let prompt = prompts.entry(exception.clone()).or_insert(Prompt {
                tool: approval.tool.clone(),
                exception,
                ..Prompt::default()
            });
            prompt.was_rejected |= approval.status() == RequestStatus::Rejected;
            prompt.accepted += u64::from(!approval.request.votes.is_empty());
        }
    }
    (summary.requests, summary.stopped) = (requests.len(), stopped.into_values().collect());
    summary.stopped.sort_by_key(|stopped| std::cmp::Reverse(stopped.count));
    summary.always_accepted =
        prompts.into_values().filter(|prompt| !prompt.was_rejected && prompt.accepted > 1).collect();
    summary.always_accepted.sort_by_key(|prompt| std::cmp::Reverse(prompt.accepted));
    if cli.json { say!("{}", serde_json::json!(summary)) } else { print(&summary) }?;
    Ok(Found::Nothing)
}

/// For each reason why a request asked, the change that would remove it. A doubt or a risk score has none.
fn exceptions(store: &Store, approval: &Approval) -> Result<Vec<String>, Failure> {
    let (tool, agent, text) = (&approval.tool, &approval.caller.agent, store.payload(approval.seq)?);
    let payload: Option<Payload<'_>> = text.as_deref().and_then(|text| serde_json::from_str(text).ok());
    let unlisted = payload.iter().flat_map(|payload| &payload.findings.shell).flat_map(|shell| &shell.unlisted);
    let of_commands = unlisted.map(|entry| format!("add {entry:?} to `commands` in [agent.{agent}]"));
    let of_asks = approval.request.asks.iter().filter_map(|ask| match ask.cause.as_str() {
        "tool" => Some(format!("set `approval = false` on {tool}")),
        "flow" => Some(format!("set `flow_approval = false` on {tool}")),
        rule => Some(format!("narrow the rule {}; `callgate allow RECORD` drafts how", rule.strip_prefix("rule:")?)),
    });
    Ok(of_commands.chain(of_asks).collect())
}

fn print(Summary { since, allowed, stopped, requests, always_accepted }: &Summary) -> std::io::Result<()> {
    let (ran, refused) = (allowed.values().sum::<u64>(), stopped.iter().map(|one| one.count).sum::<u64>());
    say!(
        "Since {since}: {} allowed, {refused} stopped, and {} to you.",
        count(ran, "call"),
        count(*requests, "question")
    )?;
    let mut busiest = Vec::from_iter(allowed);
    busiest.sort_by_key(|(_, calls)| std::cmp::Reverse(**calls));
    if ran > 0 {
        say!(
            "Most used: {}.",
            visible(&listed(busiest.iter().take(5).map(|(tool, calls)| format!("{tool} {calls}"))))
        )?;
    }
    if refused > 0 {
        say!("\n{}", paint("1", "Stopped (`callgate log show RECORD` explains one)"))?;
    }
    for Stopped { tool, reason, count, record, message } in stopped.iter().take(SHOWN) {
        say!("{count:>6}  {} {reason}, last in {record}\n        {}", visible(tool), visible(&clipped(message, 140)))?;
    }
    if !always_accepted.is_empty() {
        say!("\n{}", paint("1", "Always accepted (change the bundle, then `callgate reload`)"))?;
    }
    always_accepted
        .iter()
        .take(SHOWN)
        .try_for_each(|prompt| say!("{:>6}  {}", prompt.accepted, visible(&prompt.exception)))
}
