//! The risk gate: eight axes of exposure, weighed into one score that can only tighten a decision.

mod baseline;
mod conduct;
mod explain;
mod profile;

use serde::{Deserialize, Serialize};

pub(crate) use self::baseline::Baseline;
use self::conduct::{CHAINS, Cause, HASTY_RUN, LEVELS};
pub(crate) use self::conduct::{Conduct, Pace};
pub use self::explain::{Explained, ExplainedAxis, Threshold, explain_risk};
pub use self::profile::Profile;
use crate::manifest::{Axis, Label};
use crate::scope::Standing;
use crate::{Ask, Bundle, Case, Decision, Moment, Reason, Refusal, State, Tool, json};

/// The fields are in the order of the canonical form.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Risk {
    /// Each from 0 to 3, in the order of [`Axis::ALL`].
    pub axes: [u8; 8],
    /// From 0 to 100.
    pub score: u8,
}

impl std::fmt::Display for Risk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let axes = Axis::ALL.iter().zip(self.axes).map(|(axis, level)| format!("{axis} {level}"));
        write!(f, "{} ({})", self.score, crate::text::listed(axes))
    }
}

/// What a caller has done that lifts an axis above its baseline.
#[derive(Clone, Copy)]
enum Lift {
    ReadSensitive,
    Overfetched,
    Chain,
    FedUntrusted,
    Hasty,
    Marks,
}

fn baseline<'a>(bundle: &Bundle, standing: Standing<'a>) -> &'a Baseline {
    standing.narrowest().baseline.get_or_init(|| baseline::derive(bundle, standing))
}

fn lifted(bundle: &Bundle, axis: Axis, base: u8, state: &State, now: Moment) -> (u8, Option<Lift>) {
    let reached = |value: u32, steps: &[u32]| steps.iter().map(|step| u8::from(value >= *step)).sum::<u8>();
    let (sensitive, untrusted) = (state.labels.contains(&Label::Sensitive), state.labels.contains(&Label::Untrusted));
    let (level, lift) = match axis {
        Axis::Data if state.overfetched => (base.max(if sensitive { 2 } else { 0 }) + 1, Lift::Overfetched),
        Axis::Data if sensitive => (2, Lift::ReadSensitive),
        Axis::Autonomy if state.pace.chain >= CHAINS[0] => (1 + reached(state.pace.chain, &CHAINS), Lift::Chain),
        Axis::Memory if untrusted && base > 0 => (base + 1, Lift::FedUntrusted),
        Axis::Exposure if untrusted => (2, Lift::FedUntrusted),
        Axis::Approval if state.conduct.hasty >= HASTY_RUN => (3, Lift::Hasty),
        Axis::History => {
            let points = state.conduct.marks(half_life(bundle), now).map(|(_, points)| points).sum();
            return (base.max(reached(points, &LEVELS)), (points > 0).then_some(Lift::Marks));
        }
        _ => return (base, None),
    };
    if level > base { (level.min(3), Some(lift)) } else { (base, None) }
}

pub(crate) fn score(bundle: &Bundle, standing: Standing<'_>, state: &State, now: Moment) -> Risk {
    let (mut axes, mut sum, mut most) = ([0; 8], 0, 0);
    for ((axis, basis), level) in Axis::ALL.iter().zip(baseline(bundle, standing)).zip(&mut axes) {
        let weight = u32::from(bundle.manifest().risk.weight(*axis));
        *level = lifted(bundle, *axis, basis.level, state, now).0;
        (sum, most) = (sum + weight * u32::from(*level), most + weight * 3);
    }
    Risk { axes, score: (100 * sum).checked_div(most).and_then(|score| score.try_into().ok()).unwrap_or_default() }
}

/// Counts the call and its anomalies into `next`, which is kept only if the call is allowed.
pub(crate) fn observe(bundle: &Bundle, case: &Case<'_>, next: &mut State) {
    next.pace.count();
    if let Some(novel) = &case.recalled.novel {
        next.conduct.mark(Cause::Novel, fingerprint(novel), half_life(bundle), case.now);
    }
    if let Some(window) = next.pace.jump().filter(|_| case.recalled.profiled) {
        next.conduct.mark(Cause::Volume, window, half_life(bundle), case.now);
    }
}

pub(crate) fn judge(bundle: &Bundle, tool: &Tool, risk: Risk, decision: &mut Decision) -> Result<(), Refusal> {
    let (ask, deny) = bundle.manifest().risk.thresholds(tool.effect);
    if risk.score > deny {
        let message = format!(
            "Your risk score is too high for a call that would {}. It falls with time. Stop, and tell the user.",
            tool.effect
        );
        return Err(Refusal::new(Reason::RiskScore, message));
    }
    if risk.score > ask {
        let text = format!("The caller's risk score is above {ask}, the limit for a call that would {}.", tool.effect);
        decision.asks.push(Ask::by_default("risk", text));
    }
    Ok(())
}

pub(crate) fn decay(bundle: &Bundle, state: &mut State, now: Moment) {
    state.conduct.decay(half_life(bundle), now);
}

/// Holds a refusal against its caller, if it is of a kind that counts.
pub(crate) fn remember(bundle: &Bundle, case: &Case<'_>, reason: Reason, state: &mut State) {
    state.overfetched |= matches!(reason, Reason::DlpOverfetch | Reason::DlpBudget);
    if Cause::Denied(reason).points() > 0 {
        let key = fingerprint(&format!("{}\0{}", case.call.tool.as_str(), json::sorted(&case.call.arguments)));
        state.conduct.mark(Cause::Denied(reason), key, half_life(bundle), case.now);
    }
}

/// Counts a call that nothing is known of, as if it had been refused.
pub(crate) fn suspect(bundle: &Bundle, state: &mut State, now: Moment) {
    state.pace.count();
    state.conduct.mark(Cause::Denied(Reason::ScopeTool), now.unix_ms.unsigned_abs(), half_life(bundle), now);
}

fn half_life(bundle: &Bundle) -> i64 {
    bundle.manifest().risk.half_life.millis()
}

/// 48 bits, which every JSON reader keeps exactly.
fn fingerprint(text: &str) -> u64 {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(6).fold(0, |key, byte| key << 8 | u64::from(*byte))
}
