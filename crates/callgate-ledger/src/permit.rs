//! The proof that a call may run, and the duty to record what became of it.

use std::sync::Arc;
use std::time::Instant;

use callgate_policy::{Bundle, Call};

use crate::payload::Salt;
use crate::record::{Outcome, RecordId, Status};
use crate::writer::{Queue, Submission};

/// Proof that this call was allowed and that its record is on disk. Only the ledger makes one, and it cannot be cloned.
#[must_use]
pub struct Permit {
    /// Still boxed as it came, so that the thread which made it is the one to free it.
    submission: Box<Submission>,
    receipt: Receipt,
}

impl Permit {
    pub(crate) fn new(submission: Box<Submission>, decision: RecordId, salt: Salt, queue: Arc<Queue>) -> Self {
        let outcome = Outcome::caller_left();
        Self { submission, receipt: Receipt { decision, salt, queue, started: Instant::now(), outcome } }
    }

    /// As it arrived.
    pub fn call(&self) -> &Call {
        &self.submission.call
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
    outcome: Outcome,
}

impl Receipt {
    /// What to record if the caller leaves now.
    pub fn assume(&mut self, status: Status) {
        self.outcome.status = status;
    }

    pub fn answered(mut self, status: Status, result: &[u8]) {
        self.outcome.status = status;
        self.outcome.cause = None;
        self.outcome.bytes = Some(result.len() as u64);
        self.outcome.digest = Some(const_hex::encode(blake3::keyed_hash(&self.salt.0, result).as_bytes()));
    }

    pub fn unanswered(mut self, status: Status, cause: &'static str) {
        self.outcome.status = status;
        self.outcome.cause = Some(cause.into());
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let micros = u64::try_from(self.started.elapsed().as_micros()).unwrap_or_default();
        let outcome =
            Outcome { micros, cause: self.outcome.cause.take(), digest: self.outcome.digest.take(), ..self.outcome };
        self.queue.push_outcome(self.decision.clone(), outcome);
    }
}
