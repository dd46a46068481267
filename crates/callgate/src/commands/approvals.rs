//! `callgate approvals`.

use std::sync::Arc;

use callgate_evidence::{History, Query};
use callgate_ledger::{Approval, Choice, Payload, Store};
use callgate_policy::RequestStatus as Status;
use callgate_policy::manifest::Span;
use callgate_policy::text::{clipped, clock, quoted, visible};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::place;
use crate::trace::{paint, row};

/// How much of one request's arguments a list shows.
const LISTED_CHARS: usize = 2000;

#[derive(Subcommand)]
pub enum Command {
    /// List the calls that wait for a person
    List {
        /// Also the last 100 that were answered, used or have expired
        #[arg(long)]
        all: bool,
    },
    /// Show one request whole, with what its session did before
    Show { id: String },
    /// Let the call run, once unless --for is given
    Approve {
        id: String,
        /// Cover every call to this tool with these targets for so long, such as 1h
        #[arg(long = "for", value_name = "TIME")]
        span: Option<Span>,
        /// A note for the log
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Refuse the call, or take back an approval that still holds
    Reject {
        id: String,
        /// What the agent is told
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
}

pub fn run(cli: &Cli, command: &Command) -> Result<Found, Failure> {
    let store = match cli.existing_store() {
        Err(Failure::Ledger(callgate_ledger::Error::NoLog(_))) if matches!(command, Command::List { .. }) => {
            return list(None, &[], cli.json);
        }
        store => store?,
    };
    let (id, choice, reason) = match command {
        Command::List { all: true } => return list(Some(&store), &store.approvals(false, 100)?, cli.json),
        Command::List { all: false } => return list(Some(&store), &store.approvals(true, u32::MAX)?, cli.json),
        Command::Show { id } => return show(&store, id, cli.json),
        Command::Approve { id, span, reason } => (id, span.map_or(Choice::Once, Choice::For), reason),
        Command::Reject { id, reason } => (id, Choice::Reject, reason),
    };
    let operator = place::signed_in(&store)?;
    let approval = store.vote(id, &operator, choice, reason).map_err(|error| place::advise(error, &operator))?;
    let what = visible(&format!("{} for {}", approval.tool, approval.caller)).into_owned();
    match (approval.status(), approval.request.pass_until_ms) {
        _ if cli.json => say!("{}", approval.to_json()),
        (Status::Pending, _) => say!("Your approval of {what} is recorded. It needs another person's too."),
        (Status::Rejected, _) => say!("Rejected: {what}."),
        (_, Some(until)) => say!(
            "Approved until {}: {what}, with any arguments that name the same targets, if it has any.",
            clock(until)
        ),
        (_, None) => say!("Approved once: {what}. It runs when its caller repeats it, or is still waiting."),
    }?;
    Ok(Found::Nothing)
}

fn list(store: Option<&Store>, approvals: &[Approval], json: bool) -> Result<Found, Failure> {
    let mut described = Vec::new();
    for (approval, store) in approvals.iter().zip(store.into_iter().cycle()) {
        let text = store.payload(approval.seq)?;
        let payload = text.as_deref().and_then(|text| serde_json::from_str(text).ok());
        match json {
            true => described.push(approval.to_json_with(payload.as_ref())),
            false => print(approval, payload.as_ref(), LISTED_CHARS).and_then(|()| say!(""))?,
        }
    }
    match approvals.iter().filter(|approval| approval.status() == Status::Pending).count() {
        _ if json => say!("{}", json!({ "approvals": described })),
        0 => say!("No call waits for approval."),
        pending => {
            say!("{} waiting. Answer with `callgate approvals approve ID` or `reject ID`.", count(pending, "call"))
        }
    }?;
    Ok(Found::Nothing)
}

fn show(store: &Arc<Store>, id: &str, json: bool) -> Result<Found, Failure> {
    let missing = || Failure::Usage(format!("there is no request for approval {}", quoted(id)));
    let approval = store.approval(id)?.ok_or_else(missing)?;
    let text = store.payload(approval.seq)?;
    let payload = text.as_deref().and_then(|text| serde_json::from_str(text).ok());
    let hits = History::open(Arc::clone(store))?.search(&Query::preceding(&approval, 20))?;
    let earlier = hits.iter().rev().filter_map(|hit| {
        let (decision, payload) = (hit.decision()?, hit.payload());
        let arguments = payload.as_ref().map(|payload| clipped(&payload.call.arguments.to_string(), 100).into_owned());
        Some((hit, decision.tool.unwrap_or_default(), decision.reason, arguments))
    });
    if json {
        let earlier = earlier.map(|(hit, tool, reason, _)| {
            json!({ "record": hit.id, "time": format!("{:.3}", hit.time), "tool": tool, "reason": reason })
        });
        let mut described = approval.to_json_with(payload.as_ref());
        described.as_object_mut().map(|members| members.insert("earlier".into(), earlier.collect()));
        say!("{described}")?;
        return Ok(Found::Nothing);
    }
    print(&approval, payload.as_ref(), usize::MAX)?;
    say!("{}", if hits.is_empty() { "This was its session's first call." } else { "Before it, in the same session:" })?;
    for (hit, tool, reason, arguments) in earlier {
        say!("  {:.0}  {}", hit.time, visible(&format!("{reason:16} {tool} {}", arguments.unwrap_or_default())))?;
    }
    Ok(Found::Nothing)
}

pub(super) fn print(approval: &Approval, payload: Option<&Payload<'_>>, most_chars: usize) -> std::io::Result<()> {
    let request = &approval.request;
    say!("{}  {}  {}", paint("1", &request.id), approval.status(), paint("1", &visible(&approval.tool)))?;
    if let Some(at) = request.ran_before_ms {
        say!("  {}", paint("1;33", &format!("An identical call already ran at {}.", clock(at))))?;
    }
    row("caller", &approval.caller.to_string())?;
    request.asks.iter().try_for_each(|ask| row("why", &format!("{} It needs {}.", ask.text, ask.quorum)))?;
    request
        .votes
        .iter()
        .try_for_each(|vote| row("approved by", &format!("{} at {}", vote.by.name, clock(vote.at_ms))))?;
    approval.rejected_by.iter().try_for_each(|person| row("rejected by", &person.name))?;
    row("reason", request.note.as_deref().unwrap_or_default())?;
    match (approval.status(), request.pass_until_ms, request.used_ms) {
        (_, Some(until), _) => row("holds until", &clock(until)),
        (Status::Pending | Status::Approved | Status::Expired, ..) => row("expires", &clock(request.expires_ms)),
        (.., used) => row("ran", &used.map(clock).unwrap_or_default()),
    }?;
    let Some(payload) = payload else { return row("arguments", "erased") };
    row("agent says", payload.call.claims.justification.as_deref().unwrap_or_default())?;
    let extras = Some(payload.extras()).filter(|extras| !extras.is_empty()).map(Value::Object);
    for (label, value) in [("arguments", Some(payload.arguments())), ("also sent", extras.as_ref())] {
        let Some(text) = value.map(|value| format!("{value:#}")) else { continue };
        // JSON writes a line break inside a value as `\n`, so these are the layout's own.
        for (at, line) in clipped(&text, most_chars).split('\n').enumerate() {
            say!("  {:14} {}", if at == 0 { label } else { "" }, visible(line))?;
        }
        if text.chars().count() > most_chars {
            say!("  {}", paint("1;33", &format!("Shortened. `callgate approvals show {}` has it all.", request.id)))?;
        }
    }
    Ok(())
}
