//! The requests that wait for an answer, and those that have had one.

use std::collections::HashMap;

use askama::Template;
use callgate_ledger::Approval;
use callgate_policy::RequestStatus;

use super::rows::{Row, excerpt, who};
use super::{Context, Page};
use crate::exchange::Problem;
use crate::reads_requests;
use crate::text::{Text, When};

const MOST_WAITING: u32 = 500;
const MOST_ANSWERED: usize = 25;

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    waiting: Vec<Row>,
    has_more: bool,
    answered: Vec<Row>,
}

pub fn show(context: &Context<'_>) -> Result<Page, Problem> {
    let (store, private) = (&context.console.store, reads_requests(context.role()));
    let pending = store.approvals(true, MOST_WAITING)?;
    let mut excerpts = if private { excerpts(context, &pending)? } else { HashMap::new() };
    let latest = store.approvals(false, (pending.len() + MOST_ANSWERED) as u32)?;
    let answered = latest.iter().filter(|approval| approval.status() != RequestStatus::Pending).take(MOST_ANSWERED);
    let inbox = Inbox {
        has_more: pending.len() == MOST_WAITING as usize,
        waiting: pending.iter().map(|one| row(one, private, excerpts.remove(&one.seq).flatten())).collect(),
        answered: answered.map(|approval| row(approval, private, None)).collect(),
    };
    Page::new("Approvals", &inbox)
}

fn excerpts(context: &Context<'_>, pending: &[Approval]) -> Result<HashMap<i64, Option<String>>, Problem> {
    let (mut known, mut current) = (context.console.excerpts.lock(), HashMap::new());
    for Approval { seq, .. } in pending {
        let text = match known.remove(seq) {
            Some(text) => text,
            None => context.console.record(*seq)?.and_then(|hit| excerpt(&hit.payload()?)),
        };
        current.insert(*seq, text);
    }
    known.clone_from(&current);
    Ok(current)
}

fn row(approval: &Approval, names: bool, excerpt: Option<String>) -> Row {
    let (request, status) = (&approval.request, approval.status());
    let voters = Vec::from_iter(request.votes.iter().map(|vote| vote.by.name.as_str())).join(", ");
    let notes = [
        Some(who(&approval.caller, names)),
        request
            .ran_before_ms
            .map(|_| "would run a second time".to_owned())
            .filter(|_| status == RequestStatus::Pending),
        (!voters.is_empty()).then(|| format!("approved by {voters}")),
        approval.rejected_by.as_ref().map(|person| format!("rejected by {}", person.name)),
        request.is_pass(jiff::Timestamp::now().as_millisecond()).then(|| "still in force".to_owned()),
    ];
    Row {
        id: format!("request-{}", request.id),
        link: Some(format!("approvals/{}", request.id)),
        badge: status.as_str(),
        title: Text::of(&approval.tool),
        note: Text::of(Vec::from_iter(notes.into_iter().flatten()).join(" · ")),
        excerpt: excerpt.map(Text::of),
        when: Some(When::at_ms(request.opened_ms).relative()),
    }
}
