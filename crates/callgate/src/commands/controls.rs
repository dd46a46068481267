//! `callgate session`, `callgate freeze` and `callgate unfreeze`.

use callgate_ledger::{CallerState, Control, Store};
use callgate_policy::Frozen;
use callgate_policy::manifest::Span;
use callgate_policy::text::{clock, listed, quoted, same_name, visible};
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::json;

use crate::cli::{Cli, Who};
use crate::failure::{Failure, Found, count, say};
use crate::place;

#[derive(Subcommand)]
pub enum Session {
    /// List the sessions that have not ended
    List {
        /// Only this agent's
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
    /// Make `context.session.elevated` true for a limited time
    Elevate {
        #[command(flatten)]
        act: Act,
        /// For how long, 8h at most
        #[arg(long = "for", value_name = "TIME", default_value = "15m")]
        span: Span,
    },
    /// End an elevation early
    Lower(Act),
    /// End a session: its labels, placeholders, elevation and requests for approval
    Reset(Act),
}

#[derive(Args)]
pub struct Act {
    #[command(flatten)]
    who: Who,
    /// A note for the log
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(Args)]
pub struct Freeze {
    /// agent, user or tool; with none, list what is frozen
    #[arg(requires = "name")]
    kind: Option<Frozen>,
    /// Its name; a tool's id, or `upstream.*`
    name: Option<String>,
    /// A note for the log
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

pub fn session(cli: &Cli, command: &Session) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let (control, act, done) = match command {
        Session::List { agent } => return list_sessions(&store, agent.as_deref(), cli.json),
        Session::Elevate { act, span } => {
            if store.caller(&act.who.as_given())?.version == 0 {
                eprintln!("warning: this caller has made no call; `callgate session list` shows those that have");
            }
            let until = clock(Timestamp::now().as_millisecond().saturating_add(span.millis()));
            (Control::Elevate(act.who.as_given(), *span), act, format!("is elevated until {until}"))
        }
        Session::Lower(act) => (Control::Lower(act.who.as_given()), act, "is not elevated".to_owned()),
        Session::Reset(act) => (Control::ResetSession(act.who.as_given()), act, "has ended".to_owned()),
    };
    apply(cli, &store, &control, &act.reason, &format!("The session of {} {done}.", act.who.as_given()))
}

pub fn freeze(cli: &Cli, flags: &Freeze, frozen: bool) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let Some((kind, name)) = flags.kind.zip(flags.name.clone()) else {
        let usage = || Err(Failure::Usage("name what to unfreeze, as in `callgate unfreeze agent NAME`".to_owned()));
        return if frozen { list_freezes(&store, cli.json) } else { usage() };
    };
    let done =
        format!("The {kind} {} is {} from the next decision.", quoted(&name), if frozen { "frozen" } else { "free" });
    let is_them = |kept: &CallerState| kept.caller.user.as_ref().is_some_and(|user| same_name(user, &name));
    if frozen && kind == Frozen::User && !store.callers(None, u32::MAX)?.iter().any(is_them) {
        eprintln!("warning: no call was ever made for the user {}; check the spelling", quoted(&name));
    }
    let control = if frozen { Control::Freeze(kind, name) } else { Control::Unfreeze(kind, name) };
    apply(cli, &store, &control, &flags.reason, &done)
}

fn apply(cli: &Cli, store: &Store, control: &Control, reason: &str, done: &str) -> Result<Found, Failure> {
    match store.control(control, &place::signed_in(store)?, reason)? {
        cancelled if cli.json => say!("{}", json!({ "ok": true, "cancelled": cancelled })),
        0 => say!("{}", visible(done)),
        cancelled => say!("{} Cancelled: {} for approval.", visible(done), count(cancelled, "request")),
    }?;
    Ok(Found::Nothing)
}

fn list_sessions(store: &Store, agent: Option<&str>, json: bool) -> Result<Found, Failure> {
    let now = store.active_bundle()?.moment(Timestamp::now());
    let mut described = Vec::new();
    for CallerState { session: id, caller, state, .. } in store.callers(agent, u32::MAX)? {
        let state = state.at(now);
        let Some(session) = state.session else { continue };
        let (since, elevated) = (clock(session.since_ms), state.elevated_until_ms.map(clock));
        if !json {
            let elevated = elevated.as_ref().map(|until| format!("; elevated until {until}")).unwrap_or_default();
            say!("{id}  since {since}  {}; labels: {}{elevated}", visible(&caller.to_string()), listed(&state.labels))?;
        }
        described.push(json!({
            "session": id, "agent": caller.agent, "user": caller.user, "task": caller.task, "since": since,
            "labels": state.labels, "elevated_until": elevated,
        }));
    }
    match described.as_slice() {
        _ if json => say!("{}", json!({ "sessions": described }))?,
        [] => say!("There is no session.")?,
        _ => {}
    }
    Ok(Found::Nothing)
}

fn list_freezes(store: &Store, json: bool) -> Result<Found, Failure> {
    match store.freezes()?.as_slice() {
        freezes if json => say!("{}", json!({ "freezes": freezes })),
        [] => say!("Nothing is frozen."),
        freezes => freezes.iter().try_for_each(|callgate_ledger::Freeze { kind, name, operator, time, reason }| {
            say!("{}", visible(format!("{kind:5} {name}  by {operator} at {time}  {reason}").trim_end()))
        }),
    }?;
    Ok(Found::Nothing)
}
