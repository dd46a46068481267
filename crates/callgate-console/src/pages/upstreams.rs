//! Each upstream's connection, where this process has one, and what the log last saw of it.

use std::time::Duration;

use askama::Template;
use callgate_evidence::{History, Query};
use callgate_gateway::Health;
use callgate_ledger::record::Status;

use super::rows::word;
use super::{Context, Page};
use crate::exchange::{Problem, link};
use crate::text::{Text, When};

const LATEST_CALLS: usize = 20;

#[derive(Template)]
#[template(path = "upstreams.html")]
struct Upstreams<'a> {
    connected: bool,
    upstreams: Vec<Upstream<'a>>,
}

struct Upstream<'a> {
    name: &'a str,
    link: String,
    /// Never the command or the whole address, which may hold a credential.
    kind: String,
    tools: usize,
    /// A class and its words.
    standing: (&'static str, &'static str),
    detail: Option<Text>,
    seen: Option<Seen>,
}

/// The latest calls that were allowed.
#[derive(Default)]
struct Seen {
    last: Option<When>,
    status: Option<Status>,
    calls: usize,
    failed: usize,
    median: Option<String>,
}

pub fn show(context: &Context<'_>) -> Result<Page, Problem> {
    let console = context.console;
    let (bundle, healths) = (console.store.active_bundle()?, console.gate.as_ref().map(|gate| gate.health()));
    let mut upstreams = Vec::new();
    for (name, entry) in bundle.upstreams() {
        let tools = format!("{name}.*");
        let seen = console.index.ready().ok().map(|history| Seen::of(history, &tools)).transpose()?;
        let health = healths.iter().flatten().find(|(other, _)| other == name).map(|(_, health)| health);
        let (standing, detail) = match health {
            _ if entry.in_process => (("", "judged only"), None),
            Some(Health::Up { held }) if held.is_empty() => (("good", "connected"), None),
            Some(Health::Up { held }) => {
                let text = format!("Held until `callgate pin` accepts the new definition: {}", held.join(", "));
                (("warn", "tools changed"), Some(text))
            }
            // The cause may quote what the server wrote.
            Some(Health::Down { cause }) => (("bad", "down"), context.role().reads_payloads().then(|| cause.clone())),
            Some(Health::Connecting) => (("warn", "connecting"), None),
            Some(Health::Idle) => (("", "not started"), None),
            None => (as_logged(seen.as_ref().and_then(|seen| seen.status)), None),
        };
        let kind = match entry.address() {
            Some(url) => format!("HTTP, {}", url.host_str().unwrap_or_default()),
            None if let Some(kind) = entry.source_kind() => format!("Source, {kind}"),
            None if entry.in_process => "In the caller's own process".to_owned(),
            None => "A child process".to_owned(),
        };
        let (link, detail) = (link("decisions", [("tool", Some(&*tools))]), detail.map(Text::of));
        upstreams.push(Upstream { name, link, kind, tools: entry.tool.len(), standing, detail, seen });
    }
    Page::new("Upstreams", &Upstreams { connected: healths.is_some(), upstreams })
}

fn as_logged(status: Option<Status>) -> (&'static str, &'static str) {
    match status {
        None => ("", "not seen"),
        Some(Status::NotRun | Status::Unknown) => ("bad", "last call got no answer"),
        Some(_) => ("good", "last call answered"),
    }
}

impl Seen {
    fn of(history: &History, tools: &str) -> Result<Self, Problem> {
        let (tool, decision) = (Some(tools.to_owned()), Some("allow".to_owned()));
        let (mut seen, mut times) = (Self::default(), Vec::new());
        for hit in history.stream(&Query { tool, decision, limit: LATEST_CALLS, ..Query::default() })? {
            let hit = hit?;
            seen.last.get_or_insert(When::at(hit.time).relative());
            let Some(outcome) = hit.outcome else { continue };
            seen.status.get_or_insert(outcome.status);
            seen.calls += 1;
            seen.failed += usize::from(matches!(outcome.status, Status::Error | Status::NotRun | Status::Unknown));
            times.push(Duration::from_micros(outcome.micros));
        }
        times.sort();
        Ok(Self { median: times.get(times.len() / 2).map(|median| format!("{median:.1?}")), ..seen })
    }
}
