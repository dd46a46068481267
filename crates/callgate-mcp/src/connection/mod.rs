//! One connection to an upstream, in either era of the protocol. Its public methods only list: a caller's request is
//! sent through [`crate::Upstream::dispatch`], which takes a permit.

mod handshake;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use callgate_ledger::Store;
use callgate_policy::{Mirrored, Server};
use foldhash::HashSet;
use http::{HeaderName, HeaderValue};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use crate::endpoint::Way;
use crate::router::{Audience, Router, Waiting};
use crate::wire::{self, Object, Reply, Revision, RpcError, meta};
use crate::{Endpoint, Failure, Listener, MAX_RESULT_BYTES, http as web, stdio};

pub(crate) const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 10_000;

pub struct Connection {
    transport: Transport,
    pub(crate) router: Arc<Router>,
    next_id: AtomicU64,
    /// Each call that is under way holds a receiver.
    pub(crate) calls: watch::Sender<()>,
    pub(crate) revision: Revision,
    server: Server,
}

enum Transport {
    Stdio(stdio::Transport),
    Http(Arc<web::Transport>),
}

/// One request, and what goes with it.
pub(crate) struct Outgoing<'a> {
    pub method: &'a str,
    pub params: &'a mut Object,
    pub timeout: Duration,
    pub listener: Option<&'a Listener>,
    /// The client's relayed capabilities and log level, which the 2026-07-28 revision sends with each request.
    pub capabilities: Option<&'a Object>,
    pub log_level: Option<&'a str>,
    pub mirrored: &'a [Mirrored],
}

impl<'a> Outgoing<'a> {
    /// A request of the gateway's own.
    pub fn new(method: &'a str, params: &'a mut Object, timeout: Duration) -> Self {
        Self { method, params, timeout, listener: None, capabilities: None, log_level: None, mirrored: &[] }
    }
}

impl Connection {
    /// Connects as a client that has every relayed capability, to see all that the server offers.
    pub async fn survey(endpoint: &Endpoint, store: Option<Arc<Store>>) -> Result<Self, String> {
        Self::open(endpoint, store, &Audience { capabilities: endpoint.all_capabilities(), ..Audience::default() })
            .await
    }

    fn start(endpoint: &Endpoint, store: Option<Arc<Store>>, audience: &Audience) -> Result<Self, String> {
        let router = Arc::new(Router::new(endpoint, audience.clone()));
        let transport = match &endpoint.way {
            Way::Command { words, env } => {
                Transport::Stdio(stdio::Transport::start(endpoint, words, env, Arc::clone(&router))?)
            }
            Way::Url(remote) => {
                Transport::Http(Arc::new(web::Transport::new(&endpoint.name, remote, store, Arc::clone(&router))?))
            }
        };
        Ok(Self {
            transport,
            router,
            next_id: AtomicU64::new(1),
            calls: watch::Sender::default(),
            revision: Revision::HANDSHAKE,
            server: Server::default(),
        })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Whether the server has this flag, such as `listChanged`, set on this capability.
    pub(crate) fn offers(&self, capability: &str, flag: &str) -> bool {
        self.server.capabilities.get(capability).and_then(|value| value.get(flag)) == Some(&Value::Bool(true))
    }

    /// Whether requests carry their method, name and marked arguments as HTTP headers too.
    pub(crate) fn mirrors(&self) -> bool {
        self.revision.is_modern() && matches!(self.transport, Transport::Http(_))
    }

    pub(crate) fn has_session(&self) -> bool {
        matches!(&self.transport, Transport::Http(transport) if transport.has_session())
    }

    /// Everything that a list method gives under `key`, from all pages.
    pub async fn list(&self, method: &str, key: &str) -> Result<Vec<Value>, String> {
        let (mut items, mut cursors, mut bytes) = (Vec::new(), HashSet::default(), 0);
        let mut params = Object::new();
        while cursors.len() < MAX_PAGES && bytes <= MAX_RESULT_BYTES {
            let reply = self
                .request(Outgoing::new(method, &mut params, LIST_TIMEOUT))
                .await
                .map_err(|failure| failure.to_string())?;
            if reply.error_code() == Some(RpcError::METHOD_NOT_FOUND) {
                return Ok(items);
            }
            bytes += reply.bytes().len();
            let mut page = reply.into_object()?;
            if let Some(Value::Array(found)) = page.swap_remove(key) {
                items.extend(found);
            }
            match page.swap_remove("nextCursor") {
                Some(Value::String(cursor)) if cursors.insert(cursor.clone()) => {
                    params.insert("cursor".into(), cursor.into())
                }
                Some(Value::String(_)) => return Ok(without_repeats(items)),
                _ => return Ok(items),
            };
        }
        Err(format!("{method} does not end"))
    }

    /// Ends the session, or the child process and everything that it started.
    pub async fn close(&self) {
        self.router.close("the connection was closed");
        match &self.transport {
            Transport::Stdio(transport) => transport.close().await,
            Transport::Http(transport) => transport.close().await,
        }
    }

    /// Sends a notification, without waiting.
    pub(crate) fn tell(&self, method: &str, params: &impl serde::Serialize) {
        let message = wire::notification(method, params);
        match &self.transport {
            Transport::Stdio(transport) => transport.tell(message),
            Transport::Http(transport) => transport.tell_later(message),
        }
    }

    pub(crate) fn request<'a>(&'a self, outgoing: Outgoing<'a>) -> impl Future<Output = Result<Reply, Failure>> + 'a {
        self.request_as(self.revision, outgoing)
    }

    /// Sends a request once. Dropping the future cancels it at the server.
    async fn request_as(&self, revision: Revision, outgoing: Outgoing<'_>) -> Result<Reply, Failure> {
        let Outgoing { method, params, timeout, listener, capabilities, log_level, mirrored } = outgoing;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        // `params` goes back as it came, in case it must be sent on another connection.
        let own_meta = params.get("_meta").cloned();
        let progress_token = params
            .get_mut("_meta")
            .and_then(|meta| meta.get_mut("progressToken"))
            .map(|slot| std::mem::replace(slot, id.into()));
        if let Some(meta) = revision.is_modern().then(|| meta::of(params)).flatten() {
            meta.insert(meta::REVISION.into(), revision.as_str().into());
            meta.insert(meta::CLIENT.into(), wire::implementation());
            meta.insert(
                meta::CAPABILITIES.into(),
                capabilities.unwrap_or(&self.router.audience.capabilities).clone().into(),
            );
            meta.extend(log_level.map(|level| (meta::LOG_LEVEL.to_owned(), level.into())));
        }
        let message = wire::request(id, method, params);
        match own_meta {
            Some(meta) => params.insert("_meta".into(), meta),
            None => params.shift_remove("_meta"),
        };
        let by_hanging_up = revision.is_modern() && matches!(self.transport, Transport::Http(_));
        let headers = if by_hanging_up { headers(revision, method, params, mirrored) } else { Vec::new() };
        let mut flight = Flight {
            connection: self,
            id,
            cancellable: !by_hanging_up && !matches!(method, "initialize" | "server/discover"),
        };
        let (listener, acknowledged) =
            if method == "subscriptions/listen" { (None, listener.cloned()) } else { (listener.cloned(), None) };
        let waiting = Waiting { reply: None, listener, acknowledged, progress_token };
        let result = tokio::time::timeout(timeout, self.exchange(id, message, headers, waiting))
            .await
            .unwrap_or(Err(Failure::TimedOut(timeout)));
        flight.cancellable &= matches!(result, Err(Failure::TimedOut(_)));
        result
    }

    async fn exchange(
        &self,
        id: u64,
        message: Bytes,
        headers: Vec<(HeaderName, HeaderValue)>,
        waiting: Waiting,
    ) -> Result<Reply, Failure> {
        match &self.transport {
            Transport::Stdio(transport) => {
                let (sender, reply) = oneshot::channel();
                self.router.expect(id, Waiting { reply: Some(sender), ..waiting })?;
                transport.send(message).await?;
                reply.await.unwrap_or_else(|_| Err(Failure::Lost("the connection was closed".to_owned())))
            }
            Transport::Http(transport) => {
                if waiting.listener.is_some() || waiting.acknowledged.is_some() {
                    self.router.expect(id, waiting)?;
                }
                transport.exchange(id, message, &headers).await
            }
        }
    }
}

/// Made from the body as it is sent, never copied from the client's request.
fn headers(revision: Revision, method: &str, params: &Object, mirrored: &[Mirrored]) -> Vec<(HeaderName, HeaderValue)> {
    let encode = |value: &Value| meta::encode_header(&meta::header_text(value)?);
    let mut headers = vec![(meta::REVISION_HEADER, HeaderValue::from_static(revision.as_str()))];
    headers.extend(meta::encode_header(method).map(|value| (meta::METHOD_HEADER, value)));
    headers.extend(meta::name_of(method, params).and_then(encode).map(|value| (meta::NAME_HEADER, value)));
    headers.extend(
        mirrored
            .iter()
            .filter_map(|mark| Some((mark.header.parse().ok()?, encode(mark.value(params.get("arguments")?)?)?))),
    );
    headers
}

/// A server that repeats its cursor has also repeated a page.
fn without_repeats(mut items: Vec<Value>) -> Vec<Value> {
    let mut seen = HashSet::default();
    items.retain(|item| seen.insert(item.to_string()));
    items
}

/// A request that is under way.
struct Flight<'a> {
    connection: &'a Connection,
    id: u64,
    /// The server may still be working on it, and must be told to stop.
    cancellable: bool,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.connection.router.forget(self.id);
        if self.cancellable {
            self.connection.tell("notifications/cancelled", &json!({ "requestId": self.id }));
        }
    }
}
