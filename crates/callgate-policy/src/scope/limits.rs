//! How fast, and how many at once, one caller may call.

use super::Grant;
use crate::manifest::Rate;
use crate::state::Bucket;
use crate::{Facts, Moment, Reason, Refusal, State};

/// Charges the call to `state`, which the caller keeps only if the call is allowed.
pub(crate) fn judge(grant: &Grant<'_>, facts: &Facts, state: &mut State, now: Moment) -> Result<(), Refusal> {
    let agent = grant.standing.agent;
    if facts.crowded {
        let message =
            format!("You have {} calls under way, which is your limit. Wait for one to finish.", agent.concurrency);
        return Err(Refusal::new(Reason::ScopeConcurrency, message));
    }
    let Some(Rate { calls, per }) = agent.rate.filter(|_| !facts.continued) else { return Ok(()) };
    // A bucket that holds `calls` and refills evenly, kept as the time at which it is full again.
    let (now, window) = (now.unix_ms.saturating_mul(1000), i64::try_from(per.as_micros()).unwrap_or(i64::MAX / 4));
    let step_us = window / i64::from(calls.get());
    // A change of the rate starts with a full bucket.
    let known = state.rate.filter(|bucket| bucket.step_us == step_us).map_or(now, |bucket| bucket.full_at_us);
    let full_at = known.max(now).saturating_add(step_us);
    let wait = full_at - now - window;
    if wait > 0 {
        let seconds = wait.unsigned_abs().div_ceil(1_000_000);
        let message = format!("You may make {calls} calls in {} s. Try again in {seconds} s.", per.as_secs_f64());
        return Err(Refusal::new(Reason::ScopeRate, message));
    }
    state.rate = Some(Bucket { step_us, full_at_us: full_at });
    Ok(())
}
