//! Decisions, with filters, a search box and paging.

use askama::Template;

use super::rows::Rows;
use super::{Context, Page};
use crate::exchange::{Fields, Problem};
use crate::index::{BEHIND, FILTERS};
use crate::text::Prose;

const PAGE: usize = 50;

/// Each one's name, label and example, and whether it searches payloads.
const MORE: [(&str, &str, &str, bool); 12] = [
    ("agent", "Agent", "", false),
    ("tool", "Tool", "db.query or db.*", false),
    ("reason", "Reason", "scope-path or dlp", false),
    ("rule", "Rule", "", false),
    ("since", "Since", "7d or 2026-05-01", false),
    ("until", "Until", "1h or 2026-05-31", false),
    ("user", "User", "", true),
    ("target", "Target", "path, host, address", true),
    ("table", "Table", "", true),
    ("task", "Task", "", false),
    ("session", "Session", "", false),
    ("approval", "Request", "", false),
];

#[derive(Template)]
#[template(path = "decisions.html")]
struct Decisions<'a> {
    query: &'a Fields,
    payloads: bool,
    found: Result<Rows, Problem>,
}

impl Decisions<'_> {
    fn is_filtered(&self) -> bool {
        MORE.iter().any(|(name, ..)| self.query.get(name).is_some())
    }

    fn newest(&self) -> String {
        self.query.link("decisions", "before", None)
    }

    fn older(&self, before: &str) -> String {
        self.query.link("decisions", "before", Some(before))
    }
}

pub fn show(context: &Context<'_>) -> Result<Page, Problem> {
    let (console, payloads) = (context.console, context.role().reads_payloads());
    let query = context.query.clone().only(FILTERS).and_then(|fields| console.query(&fields, context.role(), PAGE));
    match query.and_then(|query| Rows::find(console, &query, payloads)) {
        Err(problem) if problem.code == BEHIND => Err(problem),
        found => Page::new("Decisions", &Decisions { query: &context.query, payloads, found }),
    }
}
