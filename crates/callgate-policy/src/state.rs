//! What is remembered of a caller from one decision to the next, and what the store knows about one call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::data::Draw;
use crate::manifest::Label;
use crate::risk::{Conduct, Pace};
use crate::words;
use crate::{Moment, Request};

/// A session ends after this long without a call.
pub(crate) const SESSION_IDLE: Duration = Duration::from_hours(8);

/// The time of the last call is kept to this precision, so that most calls change nothing but a count.
const SEEN_PRECISION_MS: i64 = 60 * 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elevated_until_ms: Option<i64>,
    /// The session asked for more sensitive rows than it may have.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overfetched: bool,
    /// Until then, the store may hold a request for approval of this caller's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) asked_until_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<Bucket>,
    /// By upstream. Budgets outlive sessions, as do the next two.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) draws: BTreeMap<String, Vec<Draw>>,
    #[serde(skip_serializing_if = "Conduct::is_clean")]
    pub(crate) conduct: Conduct,
    pub(crate) pace: Pace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub since_ms: i64,
    pub seen_ms: i64,
}

/// A rate limit, in microseconds: what one call takes, and when all has been given back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bucket {
    pub step_us: i64,
    pub full_at_us: i64,
}

words! {
    /// What an operator can freeze.
    Frozen { Agent = "agent", User = "user", Tool = "tool" }
}

/// What the store holds about one call besides its caller's state. It is read in the decision's transaction.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recalled {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen: Option<Frozen>,
    /// The agent has a profile, from which a call can depart.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub profiled: bool,
    /// The first tool or target of this call that the profile lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub novel: Option<String>,
    /// For this very call: a rejection that stands, the request that it names or waits for, or else the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<Request>>,
    /// The approvals for a limited time that cover this tool and these targets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Request>,
    /// The caller has as many requests waiting as it may.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inbox_full: bool,
}

impl Recalled {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Session {
    pub fn ends_ms(self) -> i64 {
        self.seen_ms.saturating_add(crate::manifest::Span(SESSION_IDLE).millis() + SEEN_PRECISION_MS)
    }
}

impl State {
    /// The state as it stands at this time, with what has run out removed.
    pub fn at(&self, now: Moment) -> Self {
        let mut state = self.clone();
        if state.session.is_some_and(|session| now.unix_ms > session.ends_ms()) {
            state.end_session();
        }
        state.elevated_until_ms.take_if(|until| now.unix_ms >= *until);
        state.asked_until_ms.take_if(|until| now.unix_ms >= *until);
        state.pace.advance(state.session.map(|session| session.seen_ms), now);
        state
    }

    /// The state as a call at this time finds it, and leaves it even if it is refused.
    pub(crate) fn entered(&self, now: Moment) -> Self {
        let mut state = self.at(now);
        let session = state.session.get_or_insert(Session { since_ms: now.unix_ms, seen_ms: now.unix_ms });
        if now.unix_ms - session.seen_ms >= SEEN_PRECISION_MS {
            session.seen_ms = now.unix_ms;
        }
        state
    }

    pub fn end_session(&mut self) {
        (self.session, self.labels, self.elevated_until_ms, self.overfetched) = (None, BTreeSet::new(), None, false);
        self.pace.chain = 0;
        self.conduct.note_answer(None);
    }

    /// Begins a session if there is none, and keeps it alive for as long as an elevation can last.
    pub fn elevate(&mut self, until_ms: i64, now: Moment) {
        *self = self.entered(now);
        self.elevated_until_ms = Some(until_ms).filter(|until| *until > now.unix_ms);
    }

    /// Forgets what the risk score holds against the caller. Labels and budgets stay.
    pub fn forgive(&mut self) {
        (self.conduct, self.overfetched, self.pace.chain) = (Conduct::default(), false, 0);
    }

    /// Whether the store must look for this caller's requests for approval.
    pub fn has_asked(&self, now_ms: i64) -> bool {
        self.asked_until_ms.is_some_and(|until| now_ms < until)
    }

    /// Whether `next` only counts one more call of a busy caller, which need not be written at once.
    pub fn only_counts_on_to(&self, next: &Self) -> bool {
        let Self { session, labels, elevated_until_ms, overfetched, asked_until_ms, rate, draws, conduct, pace } = next;
        (&self.session, &self.labels, &self.elevated_until_ms, &self.overfetched, &self.asked_until_ms)
            == (session, labels, elevated_until_ms, overfetched, asked_until_ms)
            && (&self.rate, &self.draws, &self.conduct) == (rate, draws, conduct)
            && self.pace.only_counts_on_to(pace)
    }
}
