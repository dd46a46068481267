//! Runs a permitted call, and words what became of it for the caller.

use std::sync::Arc;

use callgate_ledger::Permit;
use callgate_ledger::record::{RecordId, Status};
use callgate_mcp::wire::Reply;
use callgate_mcp::{Failure, Listener, Upstream};
use callgate_policy::text::quoted;
use callgate_policy::{Decision, Reason};
use serde::Serialize;
use serde_json::json;

/// The gate's answer to one call.
pub struct Judged {
    pub decision: Decision,
    /// Absent only where the log could not be written.
    pub record: Option<RecordId>,
    pub policy: Arc<str>,
    /// Absent for a refusal, and where the caller runs the tool itself.
    pub ran: Option<Ran>,
}

pub struct Ran {
    pub status: Status,
    /// The upstream's reply, or what the caller is told in its place.
    pub reply: Result<Reply, String>,
}

pub(super) enum Route<'a> {
    To(&'a Upstream),
    Down(&'a str),
    Nowhere,
}

pub(super) async fn run(route: Route<'_>, permit: Permit, listener: Option<&Listener>) -> Ran {
    let not_run = |what: &str| format!("This call was allowed but did not run: {what}.");
    let unknown = |what: &str| format!("Outcome unknown: {what}. The call may have run; check before you repeat it.");
    let (receipt, status, cause, message) = match route {
        Route::Nowhere => (
            permit.spend().2,
            Status::NotRun,
            "in-process",
            not_run("this tool runs in your own process. Ask /v1/decisions instead"),
        ),
        Route::Down(name) => (
            permit.spend().2,
            Status::NotRun,
            "unavailable",
            not_run(&format!("upstream {} is unavailable. Try again later", quoted(name))),
        ),
        Route::To(upstream) => {
            let (result, receipt) = upstream.dispatch(permit, listener).await;
            let failure = match result {
                Ok(reply) => {
                    let status = if reply.is_failure() { Status::Error } else { Status::Ok };
                    receipt.answered(status, reply.bytes());
                    return Ran { status, reply: Ok(reply) };
                }
                Err(failure) => failure,
            };
            // The details may quote the server's own output, so they are for the operator.
            let name = quoted(upstream.name());
            tracing::warn!("a call to upstream {name} failed: {failure}");
            match failure {
                Failure::NotSent(_) | Failure::Expired => (
                    receipt,
                    Status::NotRun,
                    "unavailable",
                    not_run(&format!("upstream {name} is unavailable. Try again later")),
                ),
                Failure::Refused(_) => (
                    receipt,
                    Status::NotRun,
                    "turned-away",
                    not_run(&format!("upstream {name} turned the request away. Tell the user")),
                ),
                Failure::Lost(_) => {
                    (receipt, Status::Unknown, "lost", unknown(&format!("upstream {name} failed before it answered")))
                }
                Failure::TimedOut(_) => {
                    (receipt, Status::Unknown, "deadline", unknown(&format!("upstream {name} gave {failure}")))
                }
                Failure::TooLarge => (
                    receipt,
                    Status::Withheld,
                    "too-large",
                    format!("The call ran, result withheld: {failure}. Ask for less."),
                ),
            }
        }
    };
    receipt.unanswered(status, cause);
    Ran { status, reply: Err(message) }
}

/// The fields that the JSON API answers with, and that MCP carries under `_meta`.
#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    gate: Option<callgate_policy::Gate>,
    reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    policy_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<&'a RecordId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Status>,
}

impl Judged {
    pub(crate) fn summary(&self) -> Summary<'_> {
        let failure = self.ran.as_ref().and_then(|ran| ran.reply.as_ref().err());
        Summary {
            decision: self.decision.word(),
            gate: self.decision.refusal.as_ref().and_then(|refusal| refusal.reason.gate()),
            reason: self.decision.reason(),
            message: self.decision.refusal.as_ref().map(|refusal| &refusal.message).or(failure).map(String::as_str),
            policy_version: &self.policy,
            record: self.record.as_ref(),
            outcome: self.ran.as_ref().map(|ran| if ran.status == Status::NotRun { Status::Error } else { ran.status }),
        }
    }

    /// The upstream's own reply, or else an ordinary tool result that says why there is none.
    pub(crate) fn tool_reply(&self) -> Reply {
        let text = match (&self.ran, &self.decision.refusal) {
            (Some(Ran { reply: Ok(reply), .. }), _) => return reply.clone(),
            (Some(Ran { reply: Err(message), .. }), _) => message.clone(),
            (None, Some(refusal)) => format!("Refused by callgate ({}): {}", refusal.reason, refusal.message),
            (None, None) => "This call was allowed and not run.".to_owned(),
        };
        let record = self.record.as_ref().map(|record| format!(", record {record}")).unwrap_or_default();
        let text = format!("{text} [policy {}{record}]", self.policy);
        // Some clients check `structuredContent` against the tool's output schema even in an error, so it stays out.
        Reply::result(
            &json!({ "content": [{ "type": "text", "text": text }], "isError": true, "_meta": { "dev.callgate/decision": self.summary() } }),
        )
    }
}
