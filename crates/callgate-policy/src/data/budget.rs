//! Bounds how much of an upstream's sensitive tables a caller reads over time, so that none can be paged out.

use serde::{Deserialize, Serialize};

use super::screen::ResultFindings;
use crate::{Moment, Reason, Refusal, State, Tool};

/// Draws this close together, as a part of the window, are kept as one that expires with the later.
const SLOTS: i64 = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draw {
    first_ms: i64,
    last_ms: i64,
    rows: u64,
    bytes: u64,
}

struct Left {
    rows: u64,
    bytes: u64,
    /// Until the oldest draw stops counting.
    wait_ms: i64,
}

fn left(tool: &Tool, state: &State, now: Moment) -> Left {
    let (budget, window) = (tool.data.budget, tool.data.budget.per.millis());
    let counting =
        || state.draws.get(&tool.upstream).into_iter().flatten().filter(|draw| now.unix_ms - draw.last_ms < window);
    Left {
        rows: budget.rows.saturating_sub(counting().map(|draw| draw.rows).sum()),
        bytes: budget.bytes.saturating_sub(counting().map(|draw| draw.bytes).sum()),
        wait_ms: counting().next().map_or(0, |draw| window.saturating_sub(now.unix_ms - draw.last_ms)),
    }
}

pub(super) fn check(tool: &Tool, state: &State, now: Moment) -> Result<(), Refusal> {
    match left(tool, state, now) {
        Left { rows: 0, wait_ms, .. } | Left { bytes: 0, wait_ms, .. } => {
            let minutes = wait_ms.unsigned_abs().div_ceil(60_000);
            let message = format!(
                "You have used up your budget for this upstream's sensitive tables. More is free in {minutes} min; until then, work with what you have."
            );
            Err(Refusal::new(Reason::DlpBudget, message))
        }
        _ => Ok(()),
    }
}

pub(super) fn draw(tool: &Tool, found: &ResultFindings, state: &mut State, now: Moment) -> Result<(), Refusal> {
    let Left { rows, bytes, .. } = left(tool, state, now);
    if found.rows > rows || found.bytes > bytes {
        let message = format!(
            "it is more than your budget for this upstream's sensitive tables has left, which is {rows} rows and {bytes} bytes"
        );
        return Err(Refusal::new(Reason::DlpBudget, message));
    }
    charge(tool, found, state, now);
    Ok(())
}

pub(crate) fn charge(tool: &Tool, found: &ResultFindings, state: &mut State, now: Moment) {
    let (draws, window) = (state.draws.entry(tool.upstream.clone()).or_default(), tool.data.budget.per.millis());
    draws.retain(|draw| now.unix_ms - draw.last_ms < window);
    match draws.last_mut().filter(|last| now.unix_ms - last.first_ms < window / SLOTS) {
        Some(last) => {
            (last.last_ms, last.rows, last.bytes) =
                (last.last_ms.max(now.unix_ms), last.rows + found.rows, last.bytes + found.bytes)
        }
        None => draws.push(Draw { first_ms: now.unix_ms, last_ms: now.unix_ms, rows: found.rows, bytes: found.bytes }),
    }
}
