//! The assistant's questions that need a look, and one exchange whole.

use askama::Template;
use callgate_evidence::exchange::{CASES_FILE, Trail, cell_text};
use callgate_evidence::{Hit, Query};
use callgate_ledger::record::{Body, Door, Exchange};
use callgate_ledger::{Operator, Role};
use callgate_policy::text::clipped;

use super::rows::{Row, who};
use super::sessions::Listed;
use super::{Context, Page};
use crate::Console;
use crate::exchange::{Problem, link};
use crate::text::{Text, When};

const PAGE: usize = 50;

/// Each one's name, label, and the reasons of the records that it lists.
const VIEWS: [(&str, &str, &[&str]); 5] = [
    ("", "To review", &["answer-no-tool", "answer-ungrounded", "answer-no-data", "answer-failed", "flag"]),
    ("no-tool", "No tool", &["answer-no-tool"]),
    ("ungrounded", "Failed grounding", &["answer-ungrounded"]),
    ("flagged", "Flagged", &["flag"]),
    ("all", "All", &["answer"]),
];

#[derive(Template)]
#[template(path = "questions.html")]
struct List<'a> {
    view: &'a str,
    listed: Listed,
}

#[derive(Template)]
#[template(path = "question.html")]
struct Shown<'a> {
    trail: Trail,
    who: Text,
    case: String,
    controls: bool,
    csrf: &'a str,
}

pub fn list(context: &Context<'_>) -> Result<Page, Problem> {
    let view = context.query.text("view");
    let (_, _, reasons) = VIEWS.iter().find(|(name, ..)| *name == view).ok_or_else(|| Problem::missing("view"))?;
    let (history, before, mut found) = (context.console.index.ready()?, context.query.parsed("before")?, Vec::new());
    for reason in *reasons {
        let query = Query {
            kind: Some(Exchange::KIND.into()),
            reason: Some((*reason).into()),
            before,
            limit: 0,
            ..Query::default()
        };
        let is_real = |hit: &Hit| hit.body_as::<Exchange>().is_some_and(|body| body.door != Door::Eval);
        let hits = history.stream(&query)?.filter(|hit| hit.as_ref().is_err() || hit.as_ref().is_ok_and(is_real));
        found.extend(hits.take(PAGE + 1).collect::<Result<Vec<_>, _>>()?);
    }
    found.sort_by_key(|hit| std::cmp::Reverse(hit.seq));
    let last = found.get(PAGE - 1).filter(|_| found.len() > PAGE).map(|hit| hit.seq.to_string());
    let older = last.map(|last| link("questions", [("view", context.query.get("view")), ("before", Some(&*last))]));
    let mut seen = std::collections::HashSet::new();
    let once =
        found.iter().take(PAGE).filter(|hit| hit.entry.parse().is_ok_and(|record| seen.insert(record.links.exchange)));
    let rows = once.filter_map(|hit| row(context, hit)).collect();
    Page::new("Questions", &List { view, listed: Listed { rows, older } })
}

fn row(context: &Context<'_>, hit: &Hit) -> Option<Row> {
    let (body, links) = (hit.body_as::<Exchange>()?, hit.entry.parse().ok()?.links);
    let private = context.role().reads_payloads();
    let payload = links.exchange_seq().filter(|_| private).and_then(|seq| context.console.store.payload(seq).ok()?);
    let asked = payload.and_then(|text| serde_json::from_str::<callgate_evidence::exchange::Question>(&text).ok());
    let reason = body.reason.as_deref()?.split_once('-')?.1;
    let badges =
        ["grounded", "ungrounded", "no-tool", "cannot-change", "no-data", "failed", "wrong-tool", "wrong-answer"];
    Some(Row {
        id: format!("record-{}", hit.seq),
        link: links.exchange.filter(|_| asked.is_some()).map(|id| format!("questions/{id}")),
        badge: badges.into_iter().find(|badge| *badge == reason)?,
        title: Text::of(
            asked.as_ref().map_or(if private { "An erased question" } else { "A question" }.into(), |asked| {
                clipped(&asked.question, 140)
            }),
        ),
        note: Text::of(asked.as_ref().map_or(body.agent.clone(), |asked| who(&asked.caller, true))),
        excerpt: None,
        when: Some(When::at(hit.time)),
    })
}

pub fn show(context: &Context<'_>, id: &str) -> Result<Page, Problem> {
    if !context.role().reads_payloads() {
        return Err(Problem::forbidden(format!("the role {} cannot read questions and results", context.role())));
    }
    let trail = context.console.trail(id)?;
    let (who, case) =
        (Text::of(who(&trail.question.caller, true)), trail.as_case(&*context.console.store.active_bundle()?));
    Page::new("Question", &Shown { trail, who, case, controls: context.controls(), csrf: context.csrf() })
}

impl Console {
    fn trail(&self, id: &str) -> Result<Trail, Problem> {
        let trail = self.store.seq_of(id).map(|seq| Trail::read(&self.store, seq)).transpose()?;
        trail.flatten().ok_or_else(|| Problem::missing("question"))
    }

    pub(crate) fn save_case(&self, by: &Operator, id: &str) -> Result<(), Problem> {
        if by.role != Role::Admin {
            return Err(Problem::forbidden(format!("this needs the role admin, and yours is {}", by.role)));
        }
        self.trail(id)?.save_case(&*self.store.active_bundle()?).map(drop).map_err(Problem::unavailable)
    }
}
