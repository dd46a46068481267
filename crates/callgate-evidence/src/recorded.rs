//! Finds one decision in a log, or those of one session, to draft a case or an exception from.

use std::sync::Arc;

use callgate_ledger::record::{self, Outcome};
use callgate_ledger::{Line, Payload};
use callgate_policy::{Bundle, Reason, Site};
use foldhash::HashMap;
use jiff::Timestamp;

use crate::Selection;
use crate::traffic::{Event, Traffic};

/// One decision with all that was recorded of it.
pub struct Recorded {
    pub id: String,
    /// Absent where the caller asked for something that is no tool's name.
    pub(crate) tool: Option<String>,
    pub reason: Reason,
    pub(crate) rules: Vec<Arc<str>>,
    /// It was allowed because a person had agreed.
    pub(crate) approved: bool,
    pub(crate) payload: Payload<'static>,
    pub(crate) site: Site,
    pub(crate) outcome: Option<Outcome>,
}

/// Finds one decision, or those of one session.
pub struct Finder {
    traffic: Traffic,
    wanted: Wanted,
    /// For lines that start after the bundle's activation.
    site: Site,
    found: Vec<Recorded>,
    /// Where each is in `found`, by id.
    places: HashMap<String, usize>,
    gaps: Gaps,
}

#[derive(Clone)]
pub enum Wanted {
    /// By id or sequence number.
    Record(String),
    /// By its pseudonym, or the id that the caller sent.
    Session(String),
}

/// Why some of what was asked for is missing.
#[derive(Debug, Default, Clone, Copy)]
pub struct Gaps {
    pub without_payload: u64,
    pub beyond_limit: u64,
    pub other_kind: bool,
}

impl Finder {
    pub const MAX_CALLS: usize = 1_000;

    pub fn new(wanted: Wanted, since: Option<Timestamp>, site: Site) -> Self {
        let traffic = Traffic::new(Selection { since, ..Selection::default() });
        Self { traffic, wanted, site, found: Vec::new(), places: HashMap::default(), gaps: Gaps::default() }
    }

    pub fn feed(&mut self, lines: &[Line]) {
        for event in self.traffic.feed(lines) {
            let is_wanted = match (&self.wanted, &event.decision) {
                (Wanted::Record(id), _) => event.record.id == *id || id.parse() == Ok(event.record.seq),
                (Wanted::Session(id), Some(decision)) => decision.session == *id || event.claims_session(id),
                (Wanted::Session(_), None) => false,
            };
            match &event.decision {
                Some(decision) if is_wanted => self.keep(&event, decision),
                None if is_wanted => self.gaps.other_kind = true,
                _ => {}
            }
            let decision = event.record.links.decision.as_ref();
            if let Some(found) = decision.and_then(|id| self.found.get_mut(*self.places.get(id)?)) {
                found.outcome = event.body().or(found.outcome.take());
            }
        }
    }

    fn keep(&mut self, event: &Event<'_>, decision: &record::Decision<'_>) {
        match event.payload() {
            None => self.gaps.without_payload += 1,
            Some(_) if self.found.len() >= Self::MAX_CALLS => self.gaps.beyond_limit += 1,
            Some(payload) => {
                self.places.insert(event.record.id.to_string(), self.found.len());
                self.found.push(Recorded {
                    id: event.record.id.to_string(),
                    tool: decision.tool.as_deref().map(str::to_owned),
                    reason: decision.reason,
                    rules: decision.rules.to_vec(),
                    approved: decision.reason == Reason::Allowed && event.record.links.approval.is_some(),
                    payload,
                    site: event.bundle().map_or(&self.site, Bundle::site).clone(),
                    outcome: None,
                });
            }
        }
    }

    pub fn finish(self) -> (Vec<Recorded>, Gaps) {
        (self.found, self.gaps)
    }
}
