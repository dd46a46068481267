//! Takes each message from an upstream to the one request that it belongs to.

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};

use crate::Failure;
use crate::wire::{Frame, Object, Reply, RpcError};

/// What an upstream says about a request before it answers.
#[derive(Debug)]
pub enum Event {
    Notification { method: String, params: Object },
}

/// Where a request's events go. When it is full, notifications are dropped: a slow caller must not stall an upstream
/// that others share.
pub type Listener = mpsc::Sender<Event>;

pub(crate) struct Router {
    name: String,
    waiting: Mutex<HashMap<u64, Waiting>>,
    pub signals: watch::Sender<Signals>,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// Why the connection is of no more use.
    pub closed: Option<String>,
    /// Counts the reasons to read the list of tools again.
    pub list_changes: u64,
}

#[derive(Default)]
pub(crate) struct Waiting {
    /// Absent where the reply comes back on the request's own stream.
    pub reply: Option<oneshot::Sender<Result<Reply, Failure>>>,
    pub listener: Option<Listener>,
    /// The caller's own token. The upstream is given the request's id in its place, which no other caller has.
    pub progress_token: Option<Value>,
}

impl Router {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), waiting: Mutex::default(), signals: watch::Sender::default() }
    }

    pub fn expect(&self, id: u64, waiting: Waiting) -> Result<(), Failure> {
        let mut all = self.waiting.lock();
        if let Some(cause) = self.closed() {
            return Err(Failure::NotSent(cause));
        }
        all.insert(id, waiting);
        Ok(())
    }

    pub fn forget(&self, id: u64) {
        self.waiting.lock().remove(&id);
    }

    pub fn closed(&self) -> Option<String> {
        self.signals.borrow().closed.clone()
    }

    /// Every request that still waits may have run.
    pub fn close(&self, cause: &str) {
        self.signals
            .send_if_modified(|signals| signals.closed.is_none() && signals.closed.replace(cause.to_owned()).is_none());
        for reply in self.waiting.lock().values_mut().filter_map(|waiting| waiting.reply.take()) {
            drop(reply.send(Err(Failure::Lost(cause.to_owned()))));
        }
    }

    pub fn finish(&self, id: u64, result: Result<Reply, Failure>) {
        if let Some(reply) = self.waiting.lock().remove(&id).and_then(|waiting| waiting.reply) {
            drop(reply.send(result));
        }
    }

    /// Returns the response to send back, if the frame was a request.
    pub fn route(&self, frame: Frame) -> Option<Bytes> {
        match frame {
            Frame::Response { id: Some(id), reply } => self.finish(id, Ok(reply)),
            Frame::Response { id: None, reply } => tracing::warn!("{} reports: {}", self.name, reply.error_message()),
            Frame::Notification { method, params } => self.notify(method, params),
            Frame::Request { id, method, .. } if method == "ping" => {
                return Some(Reply::result(&Object::new()).response(&id));
            }
            Frame::Request { id, method, .. } => {
                let refusal =
                    RpcError::new(RpcError::METHOD_NOT_FOUND, format!("{method} is not relayed by this gateway"));
                return Some(Reply::from(refusal).response(&id));
            }
        }
        None
    }

    fn notify(&self, method: String, mut params: Object) {
        match method.as_str() {
            "notifications/tools/list_changed" => self.signals.send_modify(|signals| signals.list_changes += 1),
            "notifications/progress" => {
                let all = self.waiting.lock();
                let waiting = params.get("progressToken").and_then(Value::as_u64).and_then(|id| all.get(&id));
                if let Some(Waiting { listener: Some(listener), progress_token: Some(token), .. }) = waiting {
                    params.insert("progressToken".into(), token.clone());
                    drop(listener.try_send(Event::Notification { method, params }));
                }
            }
            _ => {}
        }
    }
}
