//! MCP's Streamable HTTP transport.

use std::sync::Arc;

use bytes::Bytes;
use callgate_ledger::record::Door;
use callgate_mcp::wire::{Malformed, Message, Reply, Revision, RpcError};
use http::{HeaderName, Method, StatusCode};
use serde_json::Value;
use tokio::sync::mpsc;

use super::body::{self, Detached, Response, Unread, empty, event_stream, json_response};
use super::sessions::Session;
use super::{Request, Server};
use crate::mcp::{self, ListWatch};
use crate::{Identity, Rejected};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const REVISION: HeaderName = HeaderName::from_static("mcp-protocol-version");

impl Server {
    pub(super) async fn mcp(&self, identity: Identity, request: Request) -> Result<Response, Rejected> {
        let id = request.headers().get(SESSION);
        let session = match id.map(|id| self.sessions.get(id, &identity.caller)) {
            Some(None) => return Ok(failure(StatusCode::NOT_FOUND, "the session is unknown; initialize again")),
            session => session.flatten(),
        };
        match (request.method(), id.zip(session.as_ref())) {
            (&Method::POST, _) => self.post(identity, session, request).await,
            (&Method::GET, Some((_, session))) => {
                self.gate.current(&identity, Door::McpHttp).map(|_| self.notices(identity, session))
            }
            (&Method::DELETE, Some((id, _))) => {
                self.sessions.close(id);
                Ok(empty(StatusCode::OK))
            }
            _ => Ok(failure(StatusCode::METHOD_NOT_ALLOWED, "GET and DELETE need the Mcp-Session-Id header")),
        }
    }

    async fn post(
        &self,
        identity: Identity,
        session: Option<Arc<Session>>,
        request: Request,
    ) -> Result<Response, Rejected> {
        let unknown = |revision: &&http::HeaderValue| revision.to_str().ok().and_then(Revision::parse).is_none();
        let unknown_revision = request.headers().get(REVISION).filter(unknown).is_some();
        let message = match body::read(request).await {
            Ok(body) => Message::parse(&body).map_err(|malformed| (StatusCode::BAD_REQUEST, "malformed", malformed)),
            Err(Unread { status, cause, message }) => {
                Err((status, cause, Malformed::new(b"", RpcError::INVALID_REQUEST, message)))
            }
        };
        let (status, cause, malformed) = match message {
            Ok(Message::Request { id, method, .. }) if unknown_revision && method != "initialize" => {
                let error = RpcError::new(RpcError::INVALID_REQUEST, "the MCP-Protocol-Version is not supported");
                (StatusCode::BAD_REQUEST, "malformed", Malformed { id, error })
            }
            Ok(Message::Request { id, method, params }) => {
                let opened = (method == "initialize").then(|| self.sessions.open(&identity.caller)).flatten();
                let request =
                    mcp::Request { gate: Arc::clone(&self.gate), identity, door: Door::McpHttp, method, params };
                let mut response = self.answer(request, id, session).await?;
                response.headers_mut().extend(opened.map(|id| (SESSION, id)));
                return Ok(response);
            }
            Ok(Message::Notification { method, params }) => {
                session.iter().for_each(|session| session.flights.notify(&method, &params));
                return Ok(empty(StatusCode::ACCEPTED));
            }
            Ok(Message::Response { .. }) => return Ok(empty(StatusCode::ACCEPTED)),
            Err(refusal) => refusal,
        };
        Ok(json_response(status, Box::pin(mcp::refuse(&self.gate, &identity, Door::McpHttp, cause, malformed)).await))
    }

    /// Plain JSON if the reply is the first thing to come, and a stream otherwise.
    async fn answer(
        &self,
        request: mcp::Request,
        id: Value,
        session: Option<Arc<Session>>,
    ) -> Result<Response, Rejected> {
        let (listener, events) = request.has_events().then(|| mpsc::channel(mcp::EVENT_QUEUE)).unzip();
        let (flight, drain) = (session.map(|session| session.flights.begin(id.clone())), self.stopping.subscribe());
        let mut work = Detached::new(async move {
            let _drain = drain;
            match flight {
                Some(flight) => flight.run(request.answer(listener)).await,
                None => Some(request.answer(listener).await),
            }
        });
        let Some(mut events) = events else { return plain(work.await, &id) };
        let (first, done) = tokio::select! {
            biased;
            done = &mut work => match events.try_recv() {
                Ok(first) => (first, Some(done)),
                Err(_) => return plain(done, &id),
            },
            Some(first) = events.recv() => (first, None),
        };
        let (output, messages) = mpsc::channel(16);
        tokio::spawn(async move {
            let forward = async {
                let mut next = Some(first);
                while let Some(event) = next {
                    drop(output.send(mcp::encode_event(event)).await);
                    next = events.recv().await;
                }
            };
            let rest = async { if let Some(done) = done { done } else { work.await } };
            if let (Some(Ok(reply)), ()) = tokio::join!(rest, forward) {
                drop(output.send(reply.response(&id)).await);
            }
        });
        Ok(event_stream(messages))
    }

    /// The stream on which the client hears of changes.
    fn notices(&self, identity: Identity, session: &Session) -> Response {
        session.stream.send_replace(());
        let (mut replaced, mut stopping) = (session.stream.subscribe(), self.stopping.subscribe());
        let mut lists = ListWatch::new(&self.gate, &identity.caller);
        let (output, messages) = mpsc::channel(16);
        tokio::spawn(async move {
            tokio::select! {
                () = async { while output.send(lists.changed().await).await.is_ok() {} } => {}
                () = output.closed() => {}
                _ = replaced.changed() => {}
                _ = stopping.wait_for(|stopping| *stopping) => {}
            }
        });
        event_stream(messages)
    }
}

/// A cancelled request has no reply, so its stream just ends.
fn plain(done: Option<Result<Reply, Rejected>>, id: &Value) -> Result<Response, Rejected> {
    match done {
        Some(reply) => Ok(json_response(StatusCode::OK, reply?.response(id))),
        None => Ok(event_stream(mpsc::channel::<Bytes>(1).1)),
    }
}

pub(super) fn failure(status: StatusCode, message: &str) -> Response {
    json_response(status, Reply::from(RpcError::new(RpcError::INVALID_REQUEST, message)).response(&Value::Null))
}
