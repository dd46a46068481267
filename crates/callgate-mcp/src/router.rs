//! Takes each message from an upstream to the one request, or the one client, that it belongs to.

use std::sync::Arc;

use bytes::Bytes;
use callgate_policy::Caller;
use callgate_policy::manifest::Relay;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use crate::endpoint::capability_for;
use crate::wire::{Frame, Object, Reply, RpcError, meta};
use crate::{Endpoint, Failure};

/// A server that has this many questions open is not answered any more of them.
const MAX_ASKS: usize = 256;

/// What an upstream has for one client besides replies.
#[derive(Debug)]
pub enum Event {
    Notification { method: String, params: Object },
    Ask(Ask),
}

/// A request from a server to a client.
#[derive(Debug)]
pub struct Ask {
    pub method: String,
    pub params: Object,
    /// The client's result or error. It is closed when the server withdraws the request.
    pub answer: oneshot::Sender<Result<Value, Value>>,
}

/// Where events go. When it is full they are dropped or refused: a slow client must not stall an upstream.
pub type Listener = mpsc::Sender<Event>;

/// A notification that belongs to no request. Each client's stream picks out the ones that concern it.
#[derive(Debug)]
pub struct Notice {
    pub upstream: String,
    /// The [`crate::Upstream`] whose connection it came over.
    pub source: u64,
    /// With none, it says nothing about any caller.
    pub only_for: Option<Arc<Caller>>,
    pub method: String,
    pub params: Object,
}

/// Whom a connection serves.
#[derive(Clone, Default)]
pub(crate) struct Audience {
    /// The one client that has this connection to itself, and its relayed capabilities.
    pub owner: Option<Listener>,
    pub capabilities: Object,
    pub notices: Option<(u64, broadcast::Sender<Arc<Notice>>)>,
}

pub(crate) struct Router {
    name: String,
    relays_logs: bool,
    pub audience: Audience,
    waiting: Mutex<HashMap<u64, Waiting>>,
    /// The server's open requests, by their id.
    asks: Mutex<HashMap<String, AbortHandle>>,
    callers: Mutex<Callers>,
    pub signals: watch::Sender<Signals>,
}

/// Who has used a connection. Nothing says which call a log line on stdio is about, so it is safe to pass on only while
/// there has been one caller.
enum Callers {
    None,
    One(Arc<Caller>),
    Many,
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
    /// For the gateway's own `subscriptions/listen`, which gets nothing else.
    pub acknowledged: Option<Listener>,
    /// The caller's own token. The upstream is given the request's id in its place, which no other caller has.
    pub progress_token: Option<Value>,
}

impl Router {
    pub fn new(endpoint: &Endpoint, audience: Audience) -> Self {
        Self {
            name: endpoint.name.clone(),
            relays_logs: endpoint.relays(Relay::Logging),
            audience,
            waiting: Mutex::default(),
            asks: Mutex::default(),
            callers: Mutex::new(Callers::None),
            signals: watch::Sender::default(),
        }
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

    pub fn note_caller(&self, caller: &Arc<Caller>) {
        if self.relays_logs {
            let mut callers = self.callers.lock();
            *callers = match &*callers {
                Callers::None => Callers::One(Arc::clone(caller)),
                Callers::One(known) if known == caller => return,
                _ => Callers::Many,
            };
        }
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
        self.asks.lock().drain().for_each(|(_, ask)| ask.abort());
    }

    pub fn finish(&self, id: u64, result: Result<Reply, Failure>) {
        if let Some(reply) = self.waiting.lock().remove(&id).and_then(|waiting| waiting.reply) {
            drop(reply.send(result));
        }
    }

    /// `stream` is the request on whose own stream the frame came. `respond` sends a response back to the server.
    pub fn route<R: FnOnce(Bytes) + Send + 'static>(
        self: &Arc<Self>,
        frame: Frame,
        stream: Option<u64>,
        respond: impl FnOnce() -> R,
    ) {
        match frame {
            Frame::Response { id: Some(id), reply } => self.finish(id, Ok(reply)),
            Frame::Response { id: None, reply } => {
                tracing::debug!("{} reports: {:?}", self.name, reply.error_message())
            }
            Frame::Notification { method, params } => self.notify(method, params, stream),
            Frame::Request { id, method, .. } if method == "ping" => {
                respond()(Reply::result(&Object::new()).response(&id))
            }
            Frame::Request { id, method, params } => match self.ask(method, params, stream) {
                Ok(answer) => self.await_answer(id, answer, respond()),
                Err(refusal) => respond()(Reply::from(refusal).response(&id)),
            },
        }
    }

    /// Only a connection that one client has to itself declares capabilities, so there is no doubt whom to ask.
    fn ask(
        &self,
        method: String,
        params: Object,
        stream: Option<u64>,
    ) -> Result<oneshot::Receiver<Result<Value, Value>>, RpcError> {
        let declared =
            capability_for(&method).is_some_and(|part| self.audience.capabilities.contains_key(part.as_str()));
        let unavailable = RpcError::new(
            RpcError::METHOD_NOT_FOUND,
            format!("{method} is not relayed, or the client does not offer it"),
        );
        let listener = self.owners_listener(stream).filter(|_| declared).ok_or(unavailable)?;
        let (answer, answered) = oneshot::channel();
        let sent =
            self.asks.lock().len() < MAX_ASKS && listener.try_send(Event::Ask(Ask { method, params, answer })).is_ok();
        sent.then_some(answered).ok_or_else(|| RpcError::new(RpcError::INTERNAL, "the client is not listening"))
    }

    fn await_answer(
        self: &Arc<Self>,
        id: Value,
        answer: oneshot::Receiver<Result<Value, Value>>,
        respond: impl FnOnce(Bytes) + Send + 'static,
    ) {
        let (router, key) = (Arc::clone(self), id.to_string());
        let mut asks = self.asks.lock();
        let task = tokio::spawn(async move {
            let reply = answer
                .await
                .map_or_else(|_| RpcError::new(RpcError::INTERNAL, "the client did not answer").into(), Reply::from);
            router.asks.lock().remove(&id.to_string());
            respond(reply.response(&id));
        });
        asks.insert(key, task.abort_handle());
    }

    fn listener_of(&self, id: u64) -> Option<Listener> {
        self.waiting.lock().get(&id)?.listener.clone()
    }

    /// Prefers a call that is under way, whose stream the client is certain to be reading.
    fn owners_listener(&self, stream: Option<u64>) -> Option<Listener> {
        let owner = self.audience.owner.as_ref()?;
        let newest =
            || self.waiting.lock().iter().filter(|(_, waiting)| waiting.listener.is_some()).map(|(id, _)| *id).max();
        stream.or_else(newest).and_then(|id| self.listener_of(id)).or_else(|| Some(owner.clone()))
    }

    fn notify(&self, method: String, mut params: Object, stream: Option<u64>) {
        let subscription = meta::take(&mut params, meta::SUBSCRIPTION).and_then(|id| id.as_u64());
        let listener = match method.strip_prefix("notifications/").unwrap_or_default() {
            "tools/list_changed" => return self.signals.send_modify(|signals| signals.list_changes += 1),
            "subscriptions/acknowledged" => {
                subscription.or(stream).and_then(|id| self.waiting.lock().get(&id)?.acknowledged.clone())
            }
            "resources/list_changed" | "prompts/list_changed" => return self.announce(None, method, Object::new()),
            "resources/updated" => return self.announce(None, method, params),
            "cancelled" => {
                let ask = params.get("requestId").and_then(|id| self.asks.lock().remove(&id.to_string()));
                return ask.iter().for_each(AbortHandle::abort);
            }
            "progress" => self.progress_listener(&mut params),
            "elicitation/complete" if self.audience.capabilities.contains_key("elicitation") => {
                self.owners_listener(stream)
            }
            "message" if self.relays_logs => {
                match stream.and_then(|id| self.listener_of(id)).or_else(|| self.owners_listener(None)) {
                    None => return self.log_of_shared_connection(method, params),
                    listener => listener,
                }
            }
            _ => None,
        };
        listener
            .iter()
            .zip([Event::Notification { method, params }])
            .for_each(|(listener, event)| drop(listener.try_send(event)));
    }

    fn progress_listener(&self, params: &mut Object) -> Option<Listener> {
        let all = self.waiting.lock();
        let waiting = all.get(&params.get("progressToken")?.as_u64()?)?;
        params.insert("progressToken".into(), waiting.progress_token.clone()?);
        waiting.listener.clone()
    }

    fn log_of_shared_connection(&self, method: String, params: Object) {
        let Callers::One(caller) = &*self.callers.lock() else { return };
        let listeners: Vec<_> =
            self.waiting.lock().values().filter_map(|waiting| waiting.listener.clone()).take(2).collect();
        match listeners.as_slice() {
            [only] => drop(only.try_send(Event::Notification { method, params })),
            _ => self.announce(Some(Arc::clone(caller)), method, params),
        }
    }

    pub fn announce(&self, only_for: Option<Arc<Caller>>, method: String, params: Object) {
        if let Some((source, notices)) = &self.audience.notices {
            drop(notices.send(Arc::new(Notice {
                upstream: self.name.clone(),
                source: *source,
                only_for,
                method,
                params,
            })));
        }
    }
}
