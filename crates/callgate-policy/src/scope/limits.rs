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
    let Some((Rate { calls, per }, wait_us)) = charge(grant, facts, state, now).filter(|(_, wait)| *wait > 0) else {
        return Ok(());
    };
    let seconds = wait_us.unsigned_abs().div_ceil(1_000_000);
    let message = format!("You may make {calls} calls in {} s. Try again in {seconds} s.", per.as_secs_f64());
    Err(Refusal::new(Reason::ScopeRate, message))
}

/// Gives the rate that applies, and by how many microseconds the call came too early for it.
pub(crate) fn charge(grant: &Grant<'_>, facts: &Facts, state: &mut State, now: Moment) -> Option<(Rate, i64)> {
    let rate = grant.standing.agent.rate.filter(|_| !facts.continued)?;
    // A bucket that holds `calls` and refills evenly, kept as the time at which it is full again.
    let (now, window) = (now.unix_ms.saturating_mul(1000), i64::try_from(rate.per.as_micros()).unwrap_or(i64::MAX / 4));
    let step_us = window / i64::from(rate.calls.get());
    // A change of the rate starts with a full bucket.
    let known = state.rate.filter(|bucket| bucket.step_us == step_us).map_or(now, |bucket| bucket.full_at_us);
    let full_at = known.max(now).saturating_add(step_us);
    state.rate = Some(Bucket { step_us, full_at_us: full_at.min(now.saturating_add(window)) });
    Some((rate, full_at - now - window))
}
