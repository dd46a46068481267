//! Group commit. One thread decides, signs and appends every call that arrived during the previous flush, then
//! flushes once for all of them.

mod batch;
mod ended;
mod queue;
mod states;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use callgate_policy::{Bundle, Call, Caller, Decision, Facts, Findings, Masked};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) use self::ended::{Ended, KeptResult};
pub(crate) use self::queue::{Queue, Settling};
use crate::record::{Door, RecordId, Rejection};
use crate::sql::DEADLINE;
use crate::{Error, Permit, Store, Utterance};

/// A call that has been inspected and awaits its decision.
pub struct Submission {
    pub bundle: Arc<Bundle>,
    /// The store's epoch when the bundle and the credential were read.
    pub epoch: i64,
    pub door: Door,
    pub token: Option<Arc<str>>,
    pub call: Call,
    pub facts: Facts,
    pub findings: Findings,
}

/// A screened result that changes its caller's state.
pub struct Settlement {
    pub bundle: Arc<Bundle>,
    pub caller: Arc<Caller>,
    pub tool: Arc<str>,
    /// The file that the masked values were read from, if there is just one.
    pub file: Option<String>,
    pub issued: BTreeMap<String, Masked>,
}

pub enum Answer {
    Decided(Box<Decided>),
    /// The bundle or the credential may have changed meanwhile. Nothing was recorded: look again and resubmit.
    Stale(Box<Submission>),
    /// The log could not be written, for this reason. The call must not run.
    Unavailable(String),
}

pub struct Decided {
    pub decision: Decision,
    pub record: RecordId,
    /// There is one for an allow, unless the caller runs the tool itself.
    pub permit: Option<Permit>,
    /// What was judged, where no permit holds it.
    pub submission: Option<Box<Submission>>,
}

pub struct Ledger {
    store: Arc<Store>,
    queue: Arc<Queue>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Ledger {
    pub fn start(store: Store) -> Result<Self, Error> {
        let (store, queue) = (Arc::new(store), Arc::new(Queue::default()));
        let writer = batch::Writer::new(Arc::clone(&store), Arc::clone(&queue));
        // Cedar evaluates by recursion.
        let thread = std::thread::Builder::new().name("ledger".into()).stack_size(16 << 20).spawn(|| writer.run())?;
        Ok(Self { store, queue, thread: Mutex::new(Some(thread)) })
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Decides inside the store's transaction, and answers once the record is on disk.
    pub async fn decide(&self, submission: Box<Submission>) -> Answer {
        let (sender, answer) = oneshot::channel();
        if let Err(cause) = self.queue.push_call(submission, sender) {
            return Answer::Unavailable(cause.to_owned());
        }
        match tokio::time::timeout(DEADLINE, answer).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Answer::Unavailable("the log's writer failed".to_owned()),
            Err(_) => Answer::Unavailable(format!("the log did not answer within {} s", DEADLINE.as_secs())),
        }
    }

    /// Records a request that never became a call. `detail` may quote the request, so it goes into the payload.
    /// Waiting for the returned future paces a sender by the log; the record is made either way.
    pub fn reject(&self, rejection: Rejection, detail: String) -> impl Future<Output = ()> + use<> {
        let (sender, recorded) = oneshot::channel();
        self.queue.push_rejection(rejection, detail, sender);
        async { drop(tokio::time::timeout(DEADLINE, recorded).await) }
    }

    /// Gives the record once it is on disk, or else why it is not.
    pub async fn say(&self, utterance: Utterance) -> Result<RecordId, String> {
        let (sender, recorded) = oneshot::channel();
        self.queue.push_utterance(utterance, sender);
        let answer = tokio::time::timeout(DEADLINE, recorded).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| Err("the log did not answer".to_owned()))
    }

    pub fn timings(&self) -> &crate::Timings {
        &self.queue.timings
    }

    /// Why the last attempt to write failed, if it did.
    pub fn fault(&self) -> Option<String> {
        self.queue.fault.lock().clone()
    }

    /// Writes what is queued, and refuses every later call.
    pub fn close(&self) {
        self.queue.close();
        if self.thread.lock().take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the log's writer failed");
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.close();
    }
}
