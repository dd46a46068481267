//! A caller's risk score in words: each axis with its evidence, and what would lower it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::conduct::{Cause, HASTY_MS, HASTY_RUN, LEVELS, POINT};
use super::{Lift, baseline, half_life, lifted, score};
use crate::manifest::{Axis, Effect};
use crate::scope::Standing;
use crate::text::listed;
use crate::{Bundle, Caller, Moment, Refusal, State};

#[derive(Debug, Clone, Serialize)]
pub struct Explained {
    pub score: u8,
    pub axes: Vec<ExplainedAxis>,
    pub thresholds: Vec<Threshold>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ExplainedAxis {
    pub axis: Axis,
    pub level: u8,
    pub weight: u8,
    pub evidence: String,
    /// Empty where nothing would lower it.
    pub advice: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Threshold {
    pub effect: Effect,
    pub ask: u8,
    pub deny: u8,
    /// `pass`, `ask` or `deny`, at the present score.
    pub verdict: crate::Verdict,
}

/// An agent that needs a user can be explained without one.
pub fn explain_risk(bundle: &Bundle, caller: &Caller, state: &State, now: Moment) -> Result<Explained, Refusal> {
    let anyone = Caller { user: Some(String::new()), ..caller.clone() };
    let (standing, state, settings) = (Standing::of(bundle, &anyone)?, state.at(now), &bundle.manifest().risk);
    let score = score(bundle, standing, &state, now).score;
    let axes = Axis::ALL.iter().zip(baseline(bundle, standing)).map(|(axis, basis)| {
        let (level, lift) = lifted(bundle, *axis, basis.level, &state, now);
        let (evidence, advice) = match lift {
            Some(lift) => describe(lift, bundle, &state, now),
            None => (basis.evidence.clone(), if level > 0 { basis.advice } else { "" }),
        };
        ExplainedAxis { axis: *axis, level, weight: settings.weight(*axis), evidence, advice: advice.to_owned() }
    });
    let thresholds = Effect::ALL.iter().map(|effect| {
        let (ask, deny) = settings.thresholds(*effect);
        let verdict = match score {
            _ if score > deny => crate::Verdict::Deny,
            _ if score > ask => crate::Verdict::Ask,
            _ => crate::Verdict::Pass,
        };
        Threshold { effect: *effect, ask, deny, verdict }
    });
    Ok(Explained { score, axes: axes.collect(), thresholds: thresholds.collect() })
}

fn describe(lift: Lift, bundle: &Bundle, state: &State, now: Moment) -> (String, &'static str) {
    const NEW_SESSION: &str = "a new session: 8 idle hours, or a session reset";
    match lift {
        Lift::ReadSensitive => ("this session has read sensitive data".to_owned(), NEW_SESSION),
        Lift::Overfetched => ("an over-fetch in this session adds 1".to_owned(), "a new session, or a risk reset"),
        Lift::FedUntrusted => ("this session was fed untrusted content".to_owned(), NEW_SESSION),
        Lift::Chain => {
            (format!("{} or more calls in a row with no person", state.pace.chain), "an approval, or a 10-minute pause")
        }
        Lift::Hasty => (
            format!("the last {HASTY_RUN} approvals each took under {} s", HASTY_MS / 1000),
            "reading requests before answering, or asking for fewer",
        ),
        Lift::Marks => {
            let (mut counts, mut total) = (BTreeMap::<_, usize>::new(), 0);
            for (cause, points) in state.conduct.marks(half_life(bundle), now) {
                *counts.entry(cause).or_default() += 1;
                total += points;
            }
            let counted = counts.into_iter().map(|(cause, count)| match cause {
                Cause::Denied(reason) => format!("{count} {reason}"),
                Cause::Novel => format!("{count} never-used tool or target"),
                Cause::Volume => format!("{count} jump in volume"),
            });
            let (steps, counted) = (listed(LEVELS.map(|points| points / POINT)), listed(counted));
            let evidence = format!("{counted}; {}.{:02} points (levels at {steps})", total / POINT, total % POINT);
            (evidence, "time, since each mark halves every `half_life`; or a risk reset")
        }
    }
}
