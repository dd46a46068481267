//! An agent's risk, which is that of its most exposed caller.

use callgate_ledger::CallerState;
use callgate_policy::{Bundle, Caller, Explained, explain_risk};
use jiff::Timestamp;

use crate::Console;
use crate::exchange::Problem;

/// How many callers are held in memory at a time.
const PAGE: u32 = 200;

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
        let scored = |kept: CallerState| Some((of_caller(bundle, &kept)?, kept));
        if let Some(session) = session {
            let own = self.store.caller_by_session(session)?.filter(|kept| kept.caller.agent == agent);
            return own.and_then(scored).ok_or_else(|| Problem::missing("session of this agent"));
        }
        let mut highest = scored(self.store.caller(&Caller { agent: agent.to_owned(), user: None, task: None })?);
        let mut page = self.store.callers_after(agent, "", PAGE)?;
        while let Some(last) = page.last().map(|kept| kept.session.clone()) {
            let all = page.into_iter().filter_map(scored).chain(highest);
            highest = all.max_by_key(|(risk, kept)| (risk.score, kept.state.session.map(|session| session.seen_ms)));
            page = self.store.callers_after(agent, &last, PAGE)?;
        }
        highest.ok_or_else(|| Problem::missing("agent"))
    }
}
