//! Records and callers as one line each, for the lists on several pages.

use callgate_evidence::{Hit, Query};
use callgate_ledger::Payload;
use callgate_ledger::record::{self, Action, Body, Status};
use callgate_policy::text::clipped;
use callgate_policy::{Caller, Reason, RequestStatus};

use crate::Console;
use crate::exchange::Problem;
use crate::text::{Text, When};

const EXCERPT_CHARS: usize = 140;

pub struct Row {
    /// Lets the focus stay on it when a live list is replaced.
    pub id: String,
    pub link: Option<String>,
    pub badge: &'static str,
    pub title: Text,
    pub note: Text,
    pub excerpt: Option<Text>,
    pub when: Option<When>,
}

/// One page of a search.
#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// The `before` of the next page, if there is one.
    pub more: Option<String>,
}

impl Rows {
    /// Payloads can be large, so each is dropped before the next is read.
    pub fn find(console: &Console, query: &Query, payloads: bool) -> Result<Self, Problem> {
        let (mut rows, mut last) = (Vec::new(), None);
        for hit in console.index.ready()?.stream(&Query { limit: 0, ..query.clone() })? {
            let hit = hit?;
            if rows.len() == query.limit {
                return Ok(Self { rows, more: last });
            }
            last = Some(hit.seq.to_string());
            rows.extend(Row::of(&hit, payloads));
        }
        Ok(Self { rows, more: None })
    }
}

impl Row {
    pub fn of(hit: &Hit, payloads: bool) -> Option<Self> {
        let row = |badge, title: &str, note: String, link, excerpt: Option<String>| Self {
            id: format!("record-{}", hit.seq),
            link,
            badge,
            title: Text::of(clipped(title, EXCERPT_CHARS)),
            note: Text::of(note),
            excerpt: excerpt.map(Text::of),
            when: Some(When::at(hit.time)),
        };
        let by = |name: Option<String>| name.map(|name| format!("by {name}")).unwrap_or_default();
        let reason = || {
            let payload: serde_json::Value =
                serde_json::from_str(hit.entry.payload.as_deref().filter(|_| payloads)?).ok()?;
            payload.get("reason")?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
        };
        Some(match hit.kind.as_str() {
            record::Answer::KIND => {
                let answer: record::Answer = hit.body_as()?;
                let link = hit.approval.as_ref().map(|id| format!("approvals/{id}"));
                let badge = if answer.status == RequestStatus::Pending { "vote" } else { answer.action.as_str() };
                row(badge, &answer.tool, by(answer.operator), link, reason())
            }
            record::Control::KIND => {
                let control: record::Control = hit.body_as()?;
                row("operator", deed(control.action), by(Some(control.operator)), None, reason())
            }
            _ => {
                let (decision, payload) = (hit.decision()?, payloads.then(|| hit.payload()).flatten());
                let tool = decision.tool.as_deref().or(payload.as_ref().map(|payload| payload.call.tool.as_str()));
                let who =
                    payload.as_ref().map_or(decision.agent.to_string(), |payload| who(&payload.call.caller, true));
                let note = match (decision.reason, hit.outcome.as_ref().map(|outcome| outcome.status)) {
                    (Reason::Allowed, Some(status)) if status != Status::Ok => format!("{who} · {}", word(status)),
                    (Reason::Allowed | Reason::ApprovalPending, _) => who,
                    (reason, _) => format!("{who} · {reason}"),
                };
                let (link, excerpt) = (Some(format!("decisions/{}", hit.id)), payload.as_ref().and_then(excerpt));
                row(decision.reason.word(), tool.unwrap_or("Unknown tool"), note, link, excerpt)
            }
        })
    }
}

fn deed(action: Action) -> &'static str {
    match action {
        Action::Elevate => "Session elevated",
        Action::Lower => "Elevation ended",
        Action::ResetSession => "Session reset",
        Action::ResetHistory => "Risk history reset",
        Action::Freeze => "Frozen",
        Action::Unfreeze => "Unfrozen",
    }
}

/// The start of a call's arguments as the agent wrote them, with a mark where they were cut.
pub fn excerpt(payload: &Payload<'_>) -> Option<String> {
    let members = payload.call.arguments.as_object().filter(|members| !members.is_empty())?;
    let shown = members.iter().take(EXCERPT_CHARS).map(|(name, value)| format!("{name}: {value}"));
    Some(clipped(&shown.collect::<Vec<_>>().join(", "), EXCERPT_CHARS).into_owned())
}

/// `names` says whether the reader may know the user's.
pub fn who(caller: &Caller, names: bool) -> String {
    let user = caller.user.as_ref().map(|user| format!(" for {}", if names { user } else { "a user" }));
    let task = caller.task.as_ref().map(|task| format!(", task {task}"));
    format!("{}{}{}", caller.agent, user.unwrap_or_default(), task.unwrap_or_default())
}

/// As records spell it.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}
