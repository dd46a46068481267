//! What is remembered of a caller from one decision to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::data::Draw;
use crate::manifest::Label;

/// A session ends after this long without a call.
pub const SESSION_IDLE_MS: i64 = 8 * 60 * 60 * 1000;

/// The time of the last call is kept to this precision, so that most calls change no state.
const SEEN_PRECISION_MS: i64 = 60 * 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Present while the session holds a label or a placeholder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<Label>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub elevated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<Bucket>,
    /// By upstream. Budgets outlive sessions.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) draws: BTreeMap<String, Vec<Draw>>,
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

impl Session {
    pub fn ends_ms(self) -> i64 {
        self.seen_ms.saturating_add(SESSION_IDLE_MS + SEEN_PRECISION_MS)
    }
}

impl State {
    /// The state as a call at this time finds it, and leaves it even if it is refused.
    pub(crate) fn at(&self, now: Moment) -> Self {
        let mut state = self.clone();
        match &mut state.session {
            Some(session) if now.unix_ms > session.ends_ms() => {
                (state.session, state.labels, state.elevated) = (None, BTreeSet::new(), false)
            }
            Some(session) if now.unix_ms - session.seen_ms >= SEEN_PRECISION_MS => session.seen_ms = now.unix_ms,
            _ => {}
        }
        state
    }

    pub(crate) fn begin_session(&mut self, now: Moment) {
        self.session.get_or_insert(Session { since_ms: now.unix_ms, seen_ms: now.unix_ms });
    }

    pub(crate) fn label(&mut self, label: Label, now: Moment) {
        self.begin_session(now);
        self.labels.insert(label);
    }
}
