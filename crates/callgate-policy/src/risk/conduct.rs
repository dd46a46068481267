//! A caller's record of denials and anomalies, which decays, and the pace of its calls.

use serde::{Deserialize, Serialize};

use crate::{Moment, Reason};

/// What one ordinary denial counts.
pub(super) const POINT: u32 = 100;

/// The points at which the history axis reaches 1, 2 and 3.
pub(super) const LEVELS: [u32; 3] = [POINT, 8 * POINT, 12 * POINT];

/// More than enough to reach the highest level.
const MAX_MARKS: usize = 16;

/// Anomalies alone never lift the axis above 1.
const MAX_ANOMALIES: usize = 3;

/// A mark is forgotten after this many half-lives.
const HALVINGS: i64 = 4;

/// Volume is counted in windows of this length, and a pause as long ends a chain of calls.
const WINDOW_MS: i64 = 10 * 60 * 1000;

/// Below this many calls in a window, nothing is a jump.
const BUSY: u32 = 100;
const JUMP: u32 = 5;

/// The lengths of an unattended chain at which the autonomy axis reaches 2 and 3.
pub(super) const CHAINS: [u32; 2] = [50, 500];

/// So many approvals in a row, each given within so long, are taken to be unread.
pub(super) const HASTY_RUN: u8 = 10;
pub(super) const HASTY_MS: i64 = 2000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Conduct {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    marks: Vec<Mark>,
    pub(super) hasty: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    at_ms: i64,
    /// The same for identical retries, which count once.
    key: u64,
    cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cause {
    Denied(Reason),
    /// A tool or target that the agent never used.
    Novel,
    Volume,
}

impl Cause {
    /// Nothing for what a model gets wrong in good faith, for waiting, and for what is no doing of the caller's.
    pub fn points(self) -> u32 {
        use Reason as R;
        match self {
            Self::Novel | Self::Volume => POINT,
            Self::Denied(R::ScopeProtected | R::DlpSecret) => 2 * POINT,
            Self::Denied(
                R::ScopeTool
                | R::ScopeCommand
                | R::ScopePath
                | R::ScopeHost
                | R::ScopeEmail
                | R::ScopeName
                | R::ScopeTable
                | R::ScopeSqlWrite
                | R::ScopeResource
                | R::ScopePrompt
                | R::PolicyForbid
                | R::PolicyNoPermit
                | R::DlpOverfetch
                | R::DlpColumn
                | R::DlpIdentity
                | R::ApprovalClaim,
            ) => POINT,
            Self::Denied(_) => 0,
        }
    }

    fn is_anomaly(self) -> bool {
        !matches!(self, Self::Denied(_))
    }
}

impl Mark {
    fn points(&self, half_life_ms: i64, now: Moment) -> u32 {
        let halvings = now.unix_ms.saturating_sub(self.at_ms).max(0) / half_life_ms.max(1);
        if halvings < HALVINGS { self.cause.points() >> halvings } else { 0 }
    }
}

impl Conduct {
    pub fn is_clean(&self) -> bool {
        self.marks.is_empty() && self.hasty == 0
    }

    /// Each mark that still counts, with its points.
    pub(super) fn marks(&self, half_life_ms: i64, now: Moment) -> impl Iterator<Item = (Cause, u32)> {
        self.marks.iter().map(move |mark| (mark.cause, mark.points(half_life_ms, now))).filter(|(_, left)| *left > 0)
    }

    pub(super) fn decay(&mut self, half_life_ms: i64, now: Moment) {
        self.marks.retain(|mark| mark.points(half_life_ms, now) > 0);
    }

    pub(super) fn mark(&mut self, cause: Cause, key: u64, half_life_ms: i64, now: Moment) {
        let anomalies = self.marks.iter().filter(|mark| mark.cause.is_anomaly()).count();
        if self.marks.iter().any(|mark| (mark.key, mark.cause) == (key, cause))
            || (cause.is_anomaly() && anomalies >= MAX_ANOMALIES)
        {
            return;
        }
        self.marks.push(Mark { at_ms: now.unix_ms, key, cause });
        let lightest = self.marks.iter().enumerate().min_by_key(|(_, mark)| mark.points(half_life_ms, now));
        if let Some((at, _)) = lightest.filter(|_| self.marks.len() > MAX_MARKS) {
            self.marks.remove(at);
        }
    }

    /// `waited_ms` is how long the approver took; a rejection has none.
    pub fn note_answer(&mut self, waited_ms: Option<i64>) {
        self.hasty = if waited_ms.is_some_and(|waited| waited < HASTY_MS) { HASTY_RUN.min(self.hasty + 1) } else { 0 };
    }
}

/// Written as a list, since every payload holds one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(i64, u32, u32, u32)", into = "(i64, u32, u32, u32)")]
pub(crate) struct Pace {
    window: i64,
    calls: u32,
    /// The most calls in any earlier window.
    peak: u32,
    /// Allowed calls since a person last approved one, or the caller paused.
    pub chain: u32,
}

impl Pace {
    pub fn advance(&mut self, seen_ms: Option<i64>, now: Moment) {
        let window = now.unix_ms.div_euclid(WINDOW_MS);
        if window != self.window {
            (self.window, self.peak, self.calls) = (window, self.peak.max(self.calls), 0);
        }
        if seen_ms.is_none_or(|seen| now.unix_ms - seen > WINDOW_MS) {
            self.chain = 0;
        }
    }

    pub(super) fn count(&mut self) {
        (self.calls, self.chain) = (self.calls.saturating_add(1), self.chain.saturating_add(1).min(CHAINS[1]));
    }

    /// Names the window, if its volume is a jump. A caller's first window has nothing to be held against.
    pub(super) fn jump(self) -> Option<u64> {
        (self.peak > 0 && self.calls > BUSY.max(self.peak.saturating_mul(JUMP))).then_some(self.window.unsigned_abs())
    }

    pub fn only_counts_on_to(self, next: &Self) -> bool {
        next.window == self.window && next.calls > CHAINS[0] && next.chain >= self.chain
    }
}

impl From<(i64, u32, u32, u32)> for Pace {
    fn from((window, calls, peak, chain): (i64, u32, u32, u32)) -> Self {
        Self { window, calls, peak, chain }
    }
}

impl From<Pace> for (i64, u32, u32, u32) {
    fn from(pace: Pace) -> Self {
        (pace.window, pace.calls, pace.peak, pace.chain)
    }
}
