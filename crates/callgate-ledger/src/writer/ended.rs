//! An outcome on its way to the log, with the result where its tool keeps that.

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Queue;
use crate::Error;
use crate::chain::{Extras, Transaction};
use crate::record::{Outcome, RecordId};
use crate::sql::DEADLINE;

/// The bytes of results that may wait for a commit.
const MAX_WAITING: u32 = 64 << 20;

pub(crate) struct Ended {
    pub decision: RecordId,
    pub outcome: Outcome,
    pub result: Option<KeptResult>,
}

pub(crate) struct KeptResult {
    text: String,
    _room: OwnedSemaphorePermit,
}

pub(super) struct Allowance(Arc<Semaphore>);

impl Default for Allowance {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_WAITING as usize)))
    }
}

impl Queue {
    /// Gives nothing if the log stalls: the outcome then has the digest and size alone.
    pub(crate) async fn make_room_for(&self, result: &[u8]) -> Option<KeptResult> {
        let bytes = u32::try_from(result.len()).unwrap_or(MAX_WAITING).min(MAX_WAITING);
        let room = tokio::time::timeout(DEADLINE, Arc::clone(&self.results.0).acquire_many_owned(bytes)).await;
        let room = room.inspect_err(|_| tracing::warn!("a result is not kept: too many are waiting for the log"));
        Some(KeptResult { _room: room.ok()?.ok()?, text: String::from_utf8_lossy(result).into_owned() })
    }
}

impl Ended {
    pub(super) fn append(&self, log: &mut Transaction<'_>, outcome: &Outcome, extras: Extras) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Payload<'a> {
            salt: &'a str,
            result: &'a str,
        }
        match &self.result {
            // A call that was erased while it ran leaves no result behind.
            Some(result) if log.has_payload(self.decision.seq)? => {
                let salt = log.salt()?;
                log.append_with_payload(outcome, extras, &Payload { salt: salt.as_str(), result: &result.text })
            }
            _ => log.append(outcome, extras),
        }
        .map(drop)
    }
}
