//! One initialised connection to an upstream. Its public methods only list: a tool is called through
//! [`crate::Upstream::dispatch`], which takes a permit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::endpoint::Way;
use crate::router::{Router, Waiting};
use crate::wire::{self, Object, Reply, Revision};
use crate::{Endpoint, Failure, Listener, MAX_RESULT_BYTES, http, stdio};

/// Launchers such as `npx` may first have to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 10_000;

pub struct Connection {
    transport: Transport,
    pub(crate) router: Arc<Router>,
    next_id: AtomicU64,
    capabilities: Object,
}

enum Transport {
    Stdio(stdio::Transport),
    Http(Arc<http::Transport>),
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, String> {
        let router = Arc::new(Router::new(&endpoint.name));
        let transport = match &endpoint.way {
            Way::Command(command) => Transport::Stdio(stdio::Transport::start(endpoint, command, Arc::clone(&router))?),
            Way::Url(url) => Transport::Http(Arc::new(http::Transport::new(url, Arc::clone(&router))?)),
        };
        let mut connection = Self { transport, router, next_id: AtomicU64::new(1), capabilities: Object::new() };
        match connection.initialize().await {
            Ok(()) => Ok(connection),
            Err(cause) => {
                connection.close().await;
                Err(cause)
            }
        }
    }

    async fn initialize(&mut self) -> Result<(), String> {
        let params = json!({ "protocolVersion": Revision::HANDSHAKE.as_str(), "capabilities": {}, "clientInfo": wire::implementation() });
        let mut result = self.ask("initialize", params, START_TIMEOUT).await?;
        let offered = result.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
        let revision = Revision::parse(offered)
            .ok_or_else(|| format!("the server speaks the unknown MCP revision {offered:?}"))?;
        if let Some(Value::Object(capabilities)) = result.swap_remove("capabilities") {
            self.capabilities = capabilities;
        }
        let initialized = wire::notification("notifications/initialized", &Object::new());
        match &self.transport {
            Transport::Stdio(transport) => transport.tell(initialized),
            Transport::Http(transport) => {
                transport.set_revision(revision);
                transport.tell(initialized).await.map_err(|failure| failure.to_string())?;
                if self.capabilities.get("tools").and_then(|tools| tools.get("listChanged")) == Some(&Value::Bool(true))
                {
                    transport.listen();
                }
            }
        }
        Ok(())
    }

    /// Every tool's definition, from all pages.
    pub async fn tools(&self) -> Result<Vec<Value>, String> {
        let (mut tools, mut cursors, mut bytes) = (Vec::new(), HashSet::default(), 0);
        let mut params = Object::new();
        while cursors.len() < MAX_PAGES && bytes <= MAX_RESULT_BYTES {
            let reply = self
                .request("tools/list", &mut params, None, LIST_TIMEOUT)
                .await
                .map_err(|failure| failure.to_string())?;
            if matches!(reply, Reply::Error(_)) && !self.capabilities.contains_key("tools") {
                return Ok(tools);
            }
            bytes += reply.bytes().len();
            let mut page = reply.into_object()?;
            if let Some(Value::Array(items)) = page.swap_remove("tools") {
                tools.extend(items);
            }
            match page.swap_remove("nextCursor") {
                Some(Value::String(cursor)) if cursors.insert(cursor.clone()) => {
                    params.insert("cursor".into(), cursor.into())
                }
                _ => return Ok(tools),
            };
        }
        Err("its list of tools does not end".to_owned())
    }

    /// Ends the session, or the child process and everything that it started.
    pub async fn close(&self) {
        self.router.close("the connection was closed");
        match &self.transport {
            Transport::Stdio(transport) => transport.close().await,
            Transport::Http(transport) => transport.close().await,
        }
    }

    async fn ask(&self, method: &str, params: Value, timeout: Duration) -> Result<Object, String> {
        let mut params = if let Value::Object(params) = params { params } else { Object::new() };
        let reply = self.request(method, &mut params, None, timeout).await.map_err(|failure| failure.to_string())?;
        reply.into_object().map_err(|error| format!("{method} failed: {error}"))
    }

    /// Sends a request once. Dropping the future cancels it at the server. `params` comes back as it was.
    pub(crate) async fn request(
        &self,
        method: &str,
        params: &mut Object,
        listener: Option<&Listener>,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let progress_token = swap_progress_token(params, id.into());
        let message = wire::request(id, method, params);
        if let Some(token) = &progress_token {
            swap_progress_token(params, token.clone());
        }
        let mut flight = Flight { connection: self, id, cancellable: method != "initialize" };
        let waiting = Waiting { reply: None, listener: listener.cloned(), progress_token };
        let result = tokio::time::timeout(timeout, self.exchange(id, message, waiting))
            .await
            .unwrap_or(Err(Failure::TimedOut(timeout)));
        flight.cancellable &= matches!(result, Err(Failure::TimedOut(_)));
        result
    }

    async fn exchange(&self, id: u64, message: Bytes, waiting: Waiting) -> Result<Reply, Failure> {
        match &self.transport {
            Transport::Stdio(transport) => {
                let (sender, reply) = oneshot::channel();
                self.router.expect(id, Waiting { reply: Some(sender), ..waiting })?;
                transport.send(message).await?;
                reply.await.unwrap_or_else(|_| Err(Failure::Lost("the connection was closed".to_owned())))
            }
            Transport::Http(transport) => {
                if waiting.listener.is_some() {
                    self.router.expect(id, waiting)?;
                }
                transport.exchange(id, message).await
            }
        }
    }
}

fn swap_progress_token(params: &mut Object, token: Value) -> Option<Value> {
    params.get_mut("_meta")?.get_mut("progressToken").map(|slot| std::mem::replace(slot, token))
}

/// A request that is under way.
struct Flight<'a> {
    connection: &'a Connection,
    id: u64,
    /// The server may still be working on it.
    cancellable: bool,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.connection.router.forget(self.id);
        if self.cancellable {
            let message = wire::notification("notifications/cancelled", &json!({ "requestId": self.id }));
            match &self.connection.transport {
                Transport::Stdio(transport) => transport.tell(message),
                Transport::Http(transport) => transport.tell_later(message),
            }
        }
    }
}
