//! Counts how people answered each reason to ask.

use std::collections::BTreeMap;
use std::sync::Arc;

use callgate_policy::{REMEMBERED_MS, RequestStatus as Status};
use foldhash::HashMap;
use serde::Serialize;

use super::RuleKey;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Rule(RuleKey),
    Tool(Arc<str>),
    Shell,
    Flow,
    Risk,
}

/// Requests, not calls: a retry joins its request.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Answers {
    pub requests: u64,
    pub approved: u64,
    pub rejected: u64,
}

impl Answers {
    /// At least three were approved, and nine in ten of those that were answered.
    pub fn is_routine(self) -> bool {
        self.approved >= 3 && self.approved >= 9 * self.rejected
    }
}

struct Open {
    causes: Vec<Cause>,
    opened_ms: i64,
    approved: bool,
}

#[derive(Default)]
pub(super) struct Asks {
    open: HashMap<String, Open>,
    swept_ms: i64,
    pub answers: BTreeMap<Cause, Answers>,
}

impl Asks {
    pub fn open(&mut self, id: &str, causes: Vec<Cause>, now: i64) {
        // A request that expires leaves no record, and would be kept for ever.
        if now - self.swept_ms > REMEMBERED_MS {
            self.open.retain(|_, open| now - open.opened_ms < REMEMBERED_MS);
            self.swept_ms = now;
        }
        if !self.open.contains_key(id) {
            causes.iter().for_each(|cause| self.answers.entry(cause.clone()).or_default().requests += 1);
            self.open.insert(id.to_owned(), Open { causes, opened_ms: now, approved: false });
        }
    }

    pub fn answer(&mut self, id: &str, status: Status) {
        let Some(open) = self.open.get_mut(id).filter(|_| matches!(status, Status::Approved | Status::Rejected)) else {
            return;
        };
        let approved = status == Status::Approved;
        for cause in &open.causes {
            let answers = self.answers.entry(cause.clone()).or_default();
            // A rejection can take an approval back.
            answers.approved = answers.approved + u64::from(approved) - u64::from(open.approved);
            answers.rejected += u64::from(!approved);
        }
        open.approved = approved;
    }
}
