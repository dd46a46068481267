//! The agents' HTTP listener: its connections, and the way from a request to its handler.

mod api;
mod detached;
mod guard;
mod headers;
mod intake;
mod listener;
mod mcp;
pub mod openapi;
mod response;
mod room;
mod sessions;
mod stall;
mod status;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::record::Door;
use callgate_policy::Caller;
use http::header::{ALLOW, AUTHORIZATION, EXPECT, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::guard::Guard;
pub use self::intake::{Unread, parse as parse_body, read_message, read_small_body};
pub use self::listener::{Listener, Stream, Tls};
pub use self::response::{Response, data_stream, json_response, problem};
use self::sessions::Sessions;
pub use self::status::serve_metrics;
use crate::gate::Parent;
use crate::{Gate, Identity, Rejected};

/// Further connections wait in the system's backlog.
pub const MAX_CONNECTIONS: usize = 10_000;

/// Anybody can send a head, on every connection at once. This leaves room for a provider's largest token.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// How long a connection may stay silent before a request's head is complete.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// How long calls that are under way may still take after a signal.
const DRAIN: Duration = Duration::from_secs(25);

/// More paths on this listener, behind the same guard and the same credentials.
pub trait Routes: Send + Sync {
    /// What anyone may fetch.
    fn asset(&self, path: &str) -> Option<Response>;

    /// The methods that a path takes, if it is one of these.
    fn methods(&self, path: &str) -> Option<&'static str>;

    fn describe(&self) -> Vec<openapi::Operation>;

    /// How the clients of a path expect an error.
    fn refusal(&self, path: &str) -> Refuse;

    fn handle(self: Arc<Self>, identity: Identity, request: Request) -> Handling;
}

/// Makes an error of a status, a code and a message.
pub type Refuse = fn(StatusCode, &str, &str) -> Response;

pub type Handling = Pin<Box<dyn Future<Output = Result<Response, Rejected>> + Send>>;

pub struct Options {
    /// At most [`MAX_CONNECTIONS`].
    pub connections: usize,
    pub routes: Option<Arc<dyn Routes>>,
    /// Who a request without a token is taken to be.
    pub anonymous: Option<Caller>,
    /// Host names to answer to besides loopback ones.
    pub hosts: Vec<String>,
    /// Web origins that may call besides loopback ones.
    pub origins: Vec<String>,
}

struct Server {
    gate: Arc<Gate>,
    anonymous: Option<Identity>,
    guard: Guard,
    is_tls: bool,
    routes: Option<Arc<dyn Routes>>,
    sessions: Sessions,
    /// Everything that shutdown waits for holds a receiver.
    busy: watch::Sender<()>,
}

pub type Request = http::Request<Incoming>;

/// Serves until `stop` completes, then lets the calls that are under way finish.
pub async fn serve(gate: Arc<Gate>, listener: Listener, options: Options, stop: impl Future<Output = ()>) {
    let on_loopback = listener.socket.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let server = Arc::new(Server {
        sessions: Sessions::new(Arc::clone(gate.ledger().store())),
        is_tls: listener.tls.is_some(),
        gate,
        anonymous: options.anonymous.filter(|_| on_loopback).map(Identity::fixed),
        guard: Guard::new(on_loopback, options.hosts, options.origins),
        routes: options.routes,
        busy: watch::Sender::default(),
    });
    let mut connections = tokio::task::JoinSet::new();
    let serving = Arc::clone(&server);
    tokio::select! {
        () = listener.accept(options.connections, &mut connections, move |stream| Arc::clone(&serving).connection(stream)) => {}
        () = stop => {}
    }
    drop(listener);
    server.gate.draining.send_replace(true);
    drop(timeout(DRAIN, server.busy.closed()).await);
    connections.shutdown().await;
}

impl Server {
    async fn connection(self: Arc<Self>, stream: Box<dyn Stream>) {
        let (_busy, mut draining) = (self.busy(), self.gate.draining.subscribe());
        let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.route(request).await) });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_header_size(MAX_HEAD_BYTES);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = draining.wait_for(|draining| *draining) => {}
        }
        connection.as_mut().graceful_shutdown();
        drop(connection.await);
    }

    fn busy(&self) -> watch::Receiver<()> {
        self.busy.subscribe()
    }

    async fn route(&self, request: Request) -> Response {
        let (door, methods) = match request.uri().path() {
            path if path == "/mcp" || path.starts_with("/mcp/") => (Door::McpHttp, "GET, POST, DELETE"),
            "/v1/calls" => (Door::Api, "POST"),
            "/v1/decisions" => (Door::Decisions, "POST"),
            "/v1/tools" => (Door::Api, "GET"),
            "/healthz" => return status::health(&self.gate),
            "/readyz" => return status::readiness(&self.gate),
            "/openapi.json" => {
                return json_response(
                    StatusCode::OK,
                    openapi::of_agents(self.routes.as_ref().map(|routes| routes.describe()).unwrap_or_default())
                        .to_string()
                        .into(),
                );
            }
            path if path.starts_with(status::METADATA)
                && let Some(metadata) = status::resource_metadata(&self.gate, &request, self.is_tls) =>
            {
                return metadata;
            }
            path if let Some(methods) = self.routes.as_ref().and_then(|routes| routes.methods(path)) => {
                (Door::Assistant, methods)
            }
            path if let Some(asset) = self.routes.as_ref().and_then(|routes| routes.asset(path)) => return asset,
            _ => {
                return problem(
                    StatusCode::NOT_FOUND,
                    "not-found",
                    "the paths are /mcp, /v1/calls, /v1/decisions, /v1/tools, /v1/exchanges, /v1/ask, /v1/chat/completions, /v1/models, /chat, /openapi.json, /healthz and /readyz",
                );
            }
        };
        let refuse: Refuse = match (door, &self.routes) {
            // MCP clients show their user an error only if it has JSON-RPC's form.
            (Door::McpHttp, _) => |status, code, message| mcp::failure(status, &format!("{message} ({code})")),
            (Door::Assistant, Some(routes)) => routes.refusal(request.uri().path()),
            _ => problem,
        };
        if let Err((cause, message)) = self.guard.check(&request) {
            self.gate.record_stranger(cause, None, door);
            return refuse(StatusCode::FORBIDDEN, cause, &message);
        }
        let mut identity = match self.identify(request.headers(), door).await {
            Ok(identity) => identity,
            Err(rejected) => {
                let challenge = status::challenge(&self.gate, &request, self.is_tls);
                if !request.headers().contains_key(EXPECT) {
                    Box::pin(intake::skip(request.into_body())).await;
                }
                return turn_away(&rejected, refuse, challenge);
            }
        };
        identity.trace = request.headers().get("traceparent").and_then(|value| Parent::parse(value.to_str().ok()?));
        let answer = match (door, request.method()) {
            (_, method) if !methods.split(", ").any(|allowed| allowed == method) => {
                let mut response =
                    problem(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", &format!("use {methods}"));
                response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
                Ok(response)
            }
            (Door::McpHttp, _) => self.mcp(identity, request).await,
            (Door::Assistant, _) if let Some(routes) = &self.routes => {
                Arc::clone(routes).handle(identity, request).await
            }
            (_, &Method::GET) => Box::pin(self.list_tools(&identity)).await,
            _ => self.call(identity, door, request).await,
        };
        answer.unwrap_or_else(|rejected| turn_away(&rejected, refuse, None))
    }

    /// A token that is sent is always checked, even where none is needed.
    async fn identify(&self, headers: &HeaderMap, door: Door) -> Result<Identity, Rejected> {
        match (headers.get(AUTHORIZATION), &self.anonymous) {
            (None, Some(anonymous)) => Ok(anonymous.clone()),
            _ => self.gate.authenticate(bearer(headers), door).await,
        }
    }
}

/// The secret in `Authorization: Bearer SECRET`.
pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| secret.trim_ascii())
}

fn turn_away(rejected: &Rejected, refuse: Refuse, provider: Option<String>) -> Response {
    if matches!(rejected, Rejected::Unavailable(_) | Rejected::NoProvider) {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, rejected.code(), &rejected.to_string());
    }
    let error = (*rejected != Rejected::Missing).then(|| "error=\"invalid_token\"".to_owned());
    let challenge = format!("Bearer {}", Vec::from_iter(error.into_iter().chain(provider)).join(", "));
    let mut response = refuse(StatusCode::UNAUTHORIZED, rejected.code(), &rejected.to_string());
    response
        .headers_mut()
        .extend(HeaderValue::from_str(challenge.trim_end()).ok().map(|challenge| (WWW_AUTHENTICATE, challenge)));
    response
}
