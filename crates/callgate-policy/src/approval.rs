//! The approval gate: gathers every reason why a person must agree to a call.

use crate::{Call, Decision, Reason, Refusal, State, Tool};

pub(crate) fn judge(tool: &Tool, call: &Call, state: &State, decision: &Decision) -> Result<(), Refusal> {
    let mut reasons = decision.asks.clone();
    if tool.needs_approval {
        reasons.push(format!("Every call to {} needs one.", tool.name));
    }
    if !reasons.is_empty() {
        let reasons = reasons.join(" ");
        let message = format!("This call needs a person's approval. {reasons} Ask the user to do this step instead.");
        return Err(Refusal::new(Reason::ApprovalRequired, message));
    }
    if call.claims.approval.is_some() {
        let message = "The approval that this call names does not exist. Repeat the call without it.";
        return Err(Refusal::new(Reason::ApprovalClaim, message));
    }
    if call.claims.elevated && !state.elevated {
        let message = "This call claims an elevated session, and the session is not. Repeat it without the claim.";
        return Err(Refusal::new(Reason::ApprovalClaim, message));
    }
    Ok(())
}
