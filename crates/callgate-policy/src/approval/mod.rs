//! The approval gate: gathers every reason why a person must agree to a call, and finds out whether one has.

mod binding;
mod request;

pub use self::binding::Binding;
use self::request::RequestStatus as Status;
pub use self::request::{Ask, Person, Request, RequestStatus, Vote};
use crate::text::{clipped, clock, quoted, visible};
use crate::{Bundle, Case, Decision, Reason, Refusal, State, Tool};

/// How many of one caller's requests may wait at a time.
pub const MAX_PENDING: usize = 100;

/// How long after a request was opened a repeat of its call is still told what became of it.
pub const REMEMBERED_MS: i64 = 48 * 60 * 60 * 1000;

/// What a decision does with a request, which the store carries out in the same transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Opens a request, in place of the recalled one if that is still live. The store gives it its id.
    Open(Box<Request>),
    /// Makes a withdrawn request wait again, under its old id and with no new announcement.
    Reopen(String),
    /// Spends an approval.
    Redeem(String),
    /// Closes a request that the call no longer needs, because nothing asks or because a pass covers it.
    Drop { request: String, pass: Option<String> },
    /// Joins a request, or rests on its answer, and leaves it as it is.
    Cite(String),
}

/// Begins with the reasons that earlier gates put into `decision`. `state` is kept if the call is refused, and `next` if
/// it is allowed.
pub(crate) fn judge(
    bundle: &Bundle,
    tool: &Tool,
    case: &Case<'_>,
    (state, next): (&mut State, &mut State),
    decision: &mut Decision,
) -> Result<(), Refusal> {
    let (claims, now) = (&case.call.claims, case.now.unix_ms);
    if claims.elevated && state.elevated_until_ms.is_none() {
        let message = "This call claims an elevated session, and the session is not. Repeat it without the claim.";
        return Err(Refusal::new(Reason::ApprovalClaim, message));
    }
    gather(bundle, tool, &mut decision.asks);
    let session_ms = state.session.map_or(now, |session| session.since_ms);
    let answered = |request: &Request| {
        request.session_ms == session_ms && request.answers(&decision.asks, bundle, &case.call.caller)
    };
    let request = case.recalled.request.as_deref();
    let pass = case.recalled.passes.iter().find(|pass| pass.is_pass(now) && answered(pass) && !tool.asks_every_time());
    let is_named = |request: &Request| claims.approval.as_ref().or(case.facts.awaited.as_ref()) == Some(&request.id);
    let waits_on = |request: &Request| {
        request.session_ms == session_ms && now < request.expires_ms && asks_for(request, &decision.asks)
    };
    let (step, verdict) = match (request.map(|request| (request, request.status_at(now))), pass) {
        (Some((request, Status::Rejected)), _) if request.rejects(session_ms, now) || is_named(request) => {
            state.conduct.note_answer(None);
            (Step::Cite(request.id.clone()), Err(closed(request, Status::Rejected)))
        }
        (Some((request, Status::Approved)), _) if answered(request) => {
            next.conduct.note_answer(request.votes.last().map(|vote| vote.at_ms - request.opened_ms));
            next.pace.chain = 0;
            (Step::Redeem(request.id.clone()), Ok(()))
        }
        // The later rounds of a request belong to the call that was approved.
        (Some((request, Status::Used)), _) if case.facts.continued && answered(request) => {
            (Step::Cite(request.id.clone()), Ok(()))
        }
        (None, _) if claims.approval.is_some() && !case.recalled.passes.iter().any(is_named) => {
            let message =
                "The approval that this call names does not exist, or is for another call. Repeat the call without it.";
            return Err(Refusal::new(Reason::ApprovalClaim, message));
        }
        (Some((request, Status::Pending | Status::Approved)), pass) if decision.asks.is_empty() || pass.is_some() => {
            (Step::Drop { request: request.id.clone(), pass: pass.map(|pass| pass.id.clone()) }, Ok(()))
        }
        (_, Some(pass)) if !decision.asks.is_empty() => (Step::Cite(pass.id.clone()), Ok(())),
        (Some((request, status @ (Status::Pending | Status::Withdrawn))), _)
            if !decision.asks.is_empty() && waits_on(request) =>
        {
            decision.already_ran = request.ran_before_ms.is_some();
            let step = if status == Status::Pending { Step::Cite } else { Step::Reopen };
            (step(request.id.clone()), Err(pending(request, None)))
        }
        (Some((request, status)), _) if is_named(request) && !matches!(status, Status::Pending | Status::Approved) => {
            (Step::Cite(request.id.clone()), Err(closed(request, status)))
        }
        _ if decision.asks.is_empty() => return Ok(()),
        _ if case.recalled.inbox_full => {
            let message = format!("You have {MAX_PENDING} calls waiting for approval. Wait for the answers first.");
            return Err(Refusal::new(Reason::ApprovalLimit, message));
        }
        (earlier, _) => {
            let opened = open(bundle, &decision.asks, earlier.map(|(request, _)| request), session_ms, now);
            state.asked_until_ms = Some(now + REMEMBERED_MS);
            decision.already_ran = opened.ran_before_ms.is_some();
            let refusal = pending(&opened, earlier.map(|(_, status)| status));
            (Step::Open(opened.into()), Err(refusal))
        }
    };
    decision.step = Some(step);
    verdict
}

fn gather(bundle: &Bundle, tool: &Tool, asks: &mut Vec<Ask>) {
    asks.extend(tool.approval.clone().map(|quorum| Ask {
        cause: "tool".to_owned(),
        text: format!("Every call to {} needs approval.", quoted(&tool.name)),
        quorum,
    }));
    for ask in asks.iter_mut().filter(|ask| ask.quorum.group.is_none()) {
        ask.quorum.group.clone_from(&bundle.manifest().approvals.group);
    }
}

/// Whether a waiting request shows the reasons that hold now. A risk score that has fallen since is no cause to ask anew.
fn asks_for(request: &Request, asks: &[Ask]) -> bool {
    asks.iter().all(|ask| ask.is_among(&request.asks))
        && request.asks.iter().all(|ask| ask.cause == "risk" || ask.is_among(asks))
}

fn open(bundle: &Bundle, asks: &[Ask], earlier: Option<&Request>, session_ms: i64, now: i64) -> Request {
    Request {
        id: String::new(),
        status: Status::Pending,
        session_ms,
        opened_ms: now,
        expires_ms: now + bundle.manifest().approvals.expires().millis(),
        asks: asks.to_vec(),
        votes: Vec::new(),
        pass_until_ms: None,
        note: None,
        used_ms: None,
        ran_before_ms: earlier.and_then(|earlier| earlier.used_ms.or(earlier.ran_before_ms)),
    }
}

fn pending(request: &Request, earlier: Option<Status>) -> Refusal {
    let before = match (request.ran_before_ms, earlier) {
        (Some(at), _) => {
            format!("An identical call already ran at {}; to run it again needs a new approval.", clock(at))
        }
        (None, Some(Status::Expired)) => "This attempt did not run, and an earlier request for it expired.".to_owned(),
        (None, Some(Status::Pending | Status::Approved)) => {
            "This attempt did not run, and the reasons have changed.".into()
        }
        (None, _) => "This attempt did not run.".to_owned(),
    };
    let reasons = request.asks.iter().map(|ask| ask.text.as_str()).collect::<Vec<_>>().join(" ");
    let advice = "It is pending: repeat the same call, unchanged, and it runs once a person has approved it.";
    Refusal::new(Reason::ApprovalPending, format!("{before} {reasons} {advice}"))
}

fn closed(request: &Request, status: Status) -> Refusal {
    const AGAIN: &str = "To ask again, repeat the call without naming the approval.";
    let note = request.note.as_deref().map(|note| format!(": {}", visible(&clipped(note.trim_end_matches('.'), 1000))));
    let note = note.unwrap_or_default();
    let (reason, message) = match status {
        Status::Rejected => {
            (Reason::ApprovalRejected, format!("A person rejected this call{note}. Do not repeat it; tell the user."))
        }
        Status::Used => {
            let at = clock(request.used_ms.unwrap_or_default());
            (Reason::ApprovalUsed, format!("This call already ran at {at}, which used its approval. {AGAIN}"))
        }
        Status::Expired => {
            (Reason::ApprovalExpired, format!("The request for this call expired, and it has not run. {AGAIN}"))
        }
        _ => (Reason::ApprovalCancelled, format!("The request for this call was {status}{note}. {AGAIN}")),
    };
    Refusal::new(reason, message)
}
