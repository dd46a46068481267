//! The way to the log's index, and the searches that each role may make.

use std::sync::Arc;
use std::thread::JoinHandle;

use callgate_evidence::{History, HistoryError, Hit, Query, parse_time};
use callgate_ledger::{Role, Store};
use http::StatusCode;
use parking_lot::Mutex;

use crate::Console;
use crate::exchange::{Fields, Problem};

/// A request indexes this many records itself before it answers.
const MOST_LAG: u64 = 20_000;

pub const BEHIND: &str = "indexing";

pub const FILTERS: &[&str] = &[
    "text", "decision", "agent", "tool", "reason", "rule", "task", "session", "approval", "policy", "user", "target",
    "table", "since", "until", "before",
];

pub struct Index {
    history: Arc<History>,
    catching_up: Mutex<Option<JoinHandle<()>>>,
}

impl Index {
    pub fn open(store: Arc<Store>) -> Result<Self, HistoryError> {
        Ok(Self { history: History::open(store)?.into(), catching_up: Mutex::default() })
    }

    /// Refuses while the index is far behind, and has it catch up meanwhile.
    pub fn ready(&self) -> Result<&History, Problem> {
        let lag = self.history.lag()?;
        if lag <= MOST_LAG {
            return Ok(&self.history);
        }
        let mut thread = self.catching_up.lock();
        if thread.as_ref().is_none_or(JoinHandle::is_finished) {
            let history = Arc::clone(&self.history);
            let work = move || {
                if let Err(error) = history.catch_up(|_, _| ()) {
                    tracing::warn!("the search index cannot catch up: {error}");
                }
            };
            *thread = Some(std::thread::Builder::new().name("index".into()).spawn(work).map_err(Problem::unavailable)?);
        }
        let message = format!("the search index has {lag} records left to read");
        Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, BEHIND, message))
    }

    /// How many records are indexed, and of how many.
    pub fn progress(&self) -> Result<(u64, u64), Problem> {
        let (first, last) = self.history.store().extent()?;
        let total = last.abs_diff(first) + 1;
        Ok((total.saturating_sub(self.history.lag()?), total))
    }
}

impl Console {
    /// Whether a search finds anything would tell what a payload holds, so only those who may read one can ask.
    pub(crate) fn query(&self, fields: &Fields, role: Role, limit: usize) -> Result<Query, Problem> {
        let time = |name, hour| {
            let time = fields.get(name).map(|text| parse_time(text.trim(), hour)).transpose();
            time.map_err(|form| Problem::malformed(format!("`{name}`: {form}")))
        };
        let get = |name| fields.get(name).map(|value| value.trim().to_owned());
        let mut query = Query {
            agent: get("agent"),
            user: get("user"),
            task: get("task"),
            session: get("session"),
            tool: get("tool"),
            target: get("target"),
            table: get("table"),
            decision: get("decision"),
            reason: get("reason"),
            rule: get("rule"),
            approval: get("approval"),
            policy: get("policy"),
            text: get("text"),
            since: time("since", 0)?,
            until: time("until", 24)?,
            before: fields.parsed("before")?,
            limit,
            ..Query::default()
        };
        if role.reads_payloads() {
            return Ok(query);
        }
        let text = query.text.take();
        if query.searches_payloads() {
            let message = format!("the role {role} cannot search by user, target, table or a caller's own session id");
            return Err(Problem::forbidden(message));
        }
        text.map_or(Ok(query.clone()), |text| self.as_public_filter(query, &text))
    }

    /// Takes free text for the first of the record's own fields under which it finds anything.
    fn as_public_filter(&self, query: Query, text: &str) -> Result<Query, Problem> {
        let filters: [fn(&mut Query) -> &mut Option<String>; 8] = [
            |query| &mut query.agent,
            |query| &mut query.tool,
            |query| &mut query.decision,
            |query| &mut query.reason,
            |query| &mut query.rule,
            |query| &mut query.task,
            |query| &mut query.approval,
            |query| &mut query.policy,
        ];
        for filter in filters {
            let mut narrowed = query.clone();
            if filter(&mut narrowed).get_or_insert_with(|| text.to_owned()) == text
                && self.index.ready()?.stream(&narrowed)?.next().transpose()?.is_some()
            {
                return Ok(narrowed);
            }
        }
        Ok(Query { before: Some(0), ..query })
    }

    /// One record with its payload, read without the index.
    pub(crate) fn record(&self, seq: i64) -> Result<Option<Hit>, Problem> {
        Ok(self.store.entries(seq, seq, true).next().transpose()?.and_then(Hit::new))
    }

    /// The same by its id, with the outcome if it is an allowed call's.
    pub(crate) fn settled_record(&self, id: &str) -> Result<Hit, Problem> {
        let hit = self.store.seq_of(id).map(|seq| self.record(seq)).transpose()?.flatten();
        let mut hit = hit.ok_or_else(|| Problem::missing("record"))?;
        if hit.decision().is_some_and(|decision| decision.decision == "allow" && decision.outcome.is_none()) {
            let outcome = self.index.ready()?.outcome_of(hit.seq)?;
            hit.outcome = outcome.and_then(Hit::new).and_then(|outcome| outcome.body_as());
        }
        Ok(hit)
    }
}
