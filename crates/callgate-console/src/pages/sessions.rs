//! Callers' sessions, and one session's timeline and controls.

use askama::Template;
use callgate_evidence::Query;
use callgate_evidence::history::ALL_KINDS;
use callgate_ledger::CallerState;
use callgate_policy::{Bundle, State};
use jiff::Timestamp;

use super::rows::{Row, Rows, who};
use super::{Context, Page};
use crate::exchange::{Problem, link};
use crate::risk;
use crate::text::{Prose, Text, When};

const PAGE: u32 = 50;

#[derive(Template)]
#[template(path = "sessions.html")]
struct List {
    listed: Listed,
}

pub(super) struct Listed {
    pub rows: Vec<Row>,
    /// The link to the next page, if there is one.
    pub older: Option<String>,
}

#[derive(Template)]
#[template(path = "session.html")]
struct Shown<'a> {
    kept: &'a CallerState,
    state: State,
    who: Text,
    risk: Option<u8>,
    frozen: bool,
    timeline: Result<Rows, Problem>,
    controls: bool,
    csrf: &'a str,
}

pub fn list(context: &Context<'_>) -> Result<Page, Problem> {
    let bundle = context.console.store.active_bundle()?;
    Page::new("Sessions", &List { listed: listed(context, &bundle, context.query.get("agent"))? })
}

pub(super) fn listed(context: &Context<'_>, bundle: &Bundle, agent: Option<&str>) -> Result<Listed, Problem> {
    let row = |kept: &CallerState| {
        let state = kept.state.at(bundle.moment(Timestamp::now()));
        let risk = risk::of_caller(bundle, kept).map(|risk| format!("risk {}", risk.score));
        let notes = Vec::from_iter(risk.into_iter().chain(state.labels.iter().map(ToString::to_string)));
        Row {
            id: format!("session-{}", kept.session),
            link: Some(format!("sessions/{}", kept.session)),
            badge: standing(&state),
            title: Text::of(who(&kept.caller, context.role().reads_payloads())),
            note: Text::of(notes.join(" · ")),
            excerpt: None,
            when: kept.state.session.map(|session| When::at_ms(session.seen_ms).relative()),
        }
    };
    let skip = context.query.parsed("skip")?.unwrap_or(0);
    let callers = context.console.store.callers_from(agent, skip, PAGE + 1)?;
    let older = || link("sessions", [("agent", agent), ("skip", Some(&*skip.saturating_add(PAGE).to_string()))]);
    let rows = Vec::from_iter(callers.iter().take(PAGE as usize).map(row));
    Ok(Listed { older: (callers.len() > rows.len()).then(older), rows })
}

fn standing(state: &State) -> &'static str {
    match (state.session, state.elevated_until_ms) {
        (None, _) => "ended",
        (_, Some(_)) => "elevated",
        _ => "active",
    }
}

pub fn show(context: &Context<'_>, session: &str) -> Result<Page, Problem> {
    let (store, private) = (&context.console.store, context.role().reads_payloads());
    let kept = store.caller_by_session(session)?.ok_or_else(|| Problem::missing("session"))?;
    let bundle = store.active_bundle()?;
    let query = Query {
        kind: Some(ALL_KINDS.to_owned()),
        session: Some(kept.session.clone()),
        before: context.query.parsed("before")?,
        limit: PAGE as usize,
        ..Query::default()
    };
    let shown = Shown {
        kept: &kept,
        state: kept.state.at(bundle.moment(Timestamp::now())),
        who: Text::of(who(&kept.caller, private)),
        risk: risk::of_caller(&bundle, &kept).map(|risk| risk.score),
        frozen: store.freezes()?.iter().any(|freeze| freeze.stops(&kept.caller, None)),
        timeline: Rows::find(context.console, &query, private),
        controls: context.controls(),
        csrf: context.csrf(),
    };
    Page::new(&format!("Session of {}", kept.caller.agent), &shown)
}
