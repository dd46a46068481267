//! An agent's risk, which is that of its most exposed caller.

use callgate_ledger::CallerState;
use callgate_policy::{Bundle, Caller, Explained, explain_risk};
use jiff::Timestamp;

use crate::Console;
use crate::exchange::Problem;

/// Of those that were seen last.
pub const MOST_CALLERS: u32 = 200;

/// Nothing for a caller that the bundle no longer knows.
pub fn of_caller(bundle: &Bundle, kept: &CallerState) -> Option<Explained> {
    explain_risk(bundle, &kept.caller, &kept.state, bundle.moment(Timestamp::now())).ok()
}

impl Console {
    /// With the caller that it is of: the one in `session`, or else the one with the highest score.
    pub(crate) fn risk(
        &self,
        bundle: &Bundle,
        agent: &str,
        session: Option<&str>,
    ) -> Result<(Explained, CallerState), Problem> {
        let mut callers = match session {
            Some(session) => Vec::from_iter(self.store.caller_by_session(session)?),
            None => self.store.callers(Some(agent), MOST_CALLERS)?,
        };
        if session.is_none() {
            callers.push(self.store.caller(&Caller { agent: agent.to_owned(), user: None, task: None })?);
        }
        // Among equals the last one wins, which is then the latest caller.
        let own = callers.into_iter().rev().filter(|kept| kept.caller.agent == agent);
        let highest = own.filter_map(|kept| Some((of_caller(bundle, &kept)?, kept))).max_by_key(|(risk, _)| risk.score);
        highest.ok_or_else(|| Problem::missing(if session.is_some() { "session of this agent" } else { "agent" }))
    }
}
