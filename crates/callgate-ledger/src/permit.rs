//! The proof that a call may run, and the duty to record what became of it.

use std::sync::Arc;
use std::time::Instant;

use callgate_policy::{Bundle, Call, Reason, Refusal, ResultFindings};
use tokio::sync::oneshot;

use crate::payload::Salt;
use crate::record::{Outcome, RecordId, Status};
use crate::sql::DEADLINE;
use crate::writer::{Ended, KeptResult, Queue, Settlement, Settling, Submission};

/// Proof that this call was allowed and that its record is on disk. Only the ledger makes one, and it cannot be cloned.
#[must_use]
pub struct Permit {
    /// Still boxed as it came, so that the thread which made it is the one to free it.
    submission: Box<Submission>,
    receipt: Receipt,
}

impl Permit {
    pub(crate) fn new(submission: Box<Submission>, decision: RecordId, salt: Salt, queue: Arc<Queue>) -> Self {
        let outcome = Some(Outcome::caller_left().into());
        Self { submission, receipt: Receipt { decision, salt, queue, started: Instant::now(), outcome, result: None } }
    }

    /// The call as it arrived, and what was found in it.
    pub fn submission(&self) -> &Submission {
        &self.submission
    }

    pub fn record(&self) -> &RecordId {
        &self.receipt.decision
    }

    /// Gives up the call for dispatch, with the arguments that were judged and the bundle that judged them.
    pub fn spend(mut self) -> (Arc<Bundle>, Call, Receipt) {
        self.receipt.assume(Status::Unknown);
        let Submission { bundle, mut call, findings, .. } = *self.submission;
        if let Some(effective) = findings.effective {
            call.arguments = effective;
        }
        (bundle, call, self.receipt)
    }
}

/// Records a call's outcome when it is dropped, so that no path can forget to.
#[must_use]
pub struct Receipt {
    decision: RecordId,
    salt: Salt,
    queue: Arc<Queue>,
    started: Instant,
    /// Gone once it has been handed to the writer. Boxed, since a receipt is moved at every step of a call.
    outcome: Option<Box<Outcome>>,
    result: Option<KeptResult>,
}

impl Receipt {
    /// What to record if the caller leaves now.
    pub fn assume(&mut self, status: Status) {
        self.change(|outcome| Outcome { status, ..outcome });
    }

    /// Notes the result as it came from the upstream.
    pub fn answered(&mut self, status: Status, result: &[u8]) {
        let digest = Some(const_hex::encode(blake3::keyed_hash(&self.salt.0, result).as_bytes()));
        self.change(|outcome| Outcome { status, cause: None, bytes: Some(result.len() as u64), digest, ..outcome });
    }

    /// Puts the result into the outcome's payload. Waits while too many bytes of results are waiting for the log.
    pub async fn keep(&mut self, result: &[u8]) {
        self.result = self.queue.make_room_for(result).await;
    }

    pub fn unanswered(mut self, status: Status, cause: &'static str) {
        self.change(|outcome| Outcome { status, cause: Some(cause.into()), ..outcome });
    }

    pub fn withhold(mut self, reason: Reason) {
        self.change(|outcome| outcome.withheld(reason));
    }

    /// For a result that changes no state. Its outcome rides on the next commit.
    pub fn release(mut self, status: Status, findings: ResultFindings) {
        self.change(|outcome| Outcome { status, findings, ..outcome });
    }

    /// For one that does. It may be released only if this succeeds, and its outcome is then on disk.
    pub async fn settle(
        mut self,
        status: Status,
        findings: ResultFindings,
        settlement: Box<Settlement>,
    ) -> Result<(), Refusal> {
        let (verdict, settled) = oneshot::channel();
        self.change(|outcome| Outcome { status, findings, ..outcome });
        if let Some(ended) = self.take() {
            self.queue.push_settling(Settling { ended, settlement, verdict });
        }
        let unrecorded = || Err(Refusal::new(Reason::RecordUnavailable, "its outcome could not be recorded"));
        tokio::time::timeout(DEADLINE, settled).await.ok().and_then(Result::ok).unwrap_or_else(unrecorded)
    }

    fn change(&mut self, change: impl FnOnce(Outcome) -> Outcome) {
        self.outcome = self.outcome.take().map(|mut boxed| {
            *boxed = change(*boxed);
            boxed
        });
    }

    fn take(&mut self) -> Option<Ended> {
        let micros = u64::try_from(self.started.elapsed().as_micros()).unwrap_or_default();
        let outcome = Outcome { micros, ..*self.outcome.take()? };
        Some(Ended { decision: self.decision.clone(), outcome, result: self.result.take() })
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if let Some(ended) = self.take() {
            self.queue.push_outcome(ended);
        }
    }
}
