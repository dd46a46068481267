//! MCP's Streamable HTTP transport, with sessions before 2026-07-28 and without since.

use std::sync::Arc;

use bytes::Bytes;
use callgate_ledger::record::Door;
use callgate_mcp::wire::meta::SESSION_HEADER;
use callgate_mcp::wire::{Malformed, Message, Object, Reply, RpcError};
use http::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use tokio::sync::mpsc;

use super::detached::Detached;
use super::intake::{self, Unread};
use super::response::{Response, empty, event_stream, json_response};
use super::sessions::Session;
use super::{Request, Server, headers};
use crate::mcp::{self, Client, Sender};
use crate::{Identity, Rejected};

/// How many messages may wait for a client that reads its stream slowly.
const STREAM_QUEUE: usize = 16;

impl Server {
    pub(super) async fn mcp(&self, identity: Identity, request: Request) -> Result<Response, Rejected> {
        let (head, body) = request.into_parts();
        let only = head
            .uri
            .path()
            .strip_prefix("/mcp/")
            .map(|name| name.trim_end_matches('/'))
            .filter(|name| !name.is_empty());
        if only.is_some_and(|name| self.gate.live().upstream(name).is_none() && self.gate.live().source(name).is_none())
        {
            return Ok(failure(StatusCode::NOT_FOUND, "there is no such upstream"));
        }
        let id = head.headers.get(SESSION_HEADER).filter(|_| !headers::says_modern(&head.headers));
        let session = match id.map(|id| {
            self.sessions.get(id, &identity.caller, only).or_else(|| self.sessions.resume(id, &identity.caller, only))
        }) {
            Some(None) => return Ok(failure(StatusCode::NOT_FOUND, "the session is unknown; initialize again")),
            session => session.flatten(),
        };
        let client = session
            .as_ref()
            .map_or_else(|| Client::new(only.map(str::to_owned), None), |session| Arc::clone(&session.client));
        let from = Sender { gate: Arc::clone(&self.gate), identity, door: Door::McpHttp, client, presence: None };
        match (&head.method, id.zip(session.as_ref())) {
            (&Method::POST, _) => {
                let body = intake::read_message(&from.identity.caller, &head.headers, body).await;
                self.post(from, &head.headers, body).await
            }
            (&Method::GET, Some((_, session))) => {
                self.gate.current(&from.identity, Door::McpHttp).await.map(|_| self.notices(from, session))
            }
            (&Method::DELETE, Some((id, _))) => {
                self.sessions.close(id);
                Ok(empty(StatusCode::OK))
            }
            _ => Ok(failure(StatusCode::METHOD_NOT_ALLOWED, "GET and DELETE need the Mcp-Session-Id header")),
        }
    }

    async fn post(&self, from: Sender, headers: &HeaderMap, body: Result<Bytes, Unread>) -> Result<Response, Rejected> {
        let (status, cause, malformed) = match body.map(|body| (Message::parse(&body), body)) {
            Ok((Ok(Message::Request { id, method, params }), body)) => {
                match checked(&from, headers, id, method, params) {
                    Ok(request) => {
                        let opens =
                            request.method == "initialize" && !request.modern && !headers.contains_key(SESSION_HEADER);
                        let mut response = self.answer(request, body).await?;
                        let opened = opens.then(|| self.sessions.open(&from.identity.caller, from.client)).flatten();
                        response.headers_mut().extend(opened.map(|id| (SESSION_HEADER, id)));
                        return Ok(response);
                    }
                    Err(malformed) => (StatusCode::BAD_REQUEST, "malformed", malformed),
                }
            }
            Ok((Ok(Message::Notification { method, params }), _)) => {
                from.client.notify(&method, &params);
                return Ok(empty(StatusCode::ACCEPTED));
            }
            Ok((Ok(Message::Response { id, reply }), _)) => {
                from.client.respond(&id, reply);
                return Ok(empty(StatusCode::ACCEPTED));
            }
            Ok((Err(malformed), _)) => (StatusCode::BAD_REQUEST, "malformed", malformed),
            Err(Unread { status, cause, message }) => {
                (status, cause, Malformed::new(b"", RpcError::INVALID_REQUEST, message))
            }
        };
        Ok(json_response(status, Box::pin(from.refuse(cause, malformed)).await))
    }

    /// Plain JSON if the reply is the first thing to come, and a stream otherwise.
    async fn answer(&self, mut request: mcp::Request, body: Bytes) -> Result<Response, Rejected> {
        let (id, modern, presence) = (request.id.clone(), request.modern, request.attend());
        let (output, messages) = request.may_stream().then(|| mpsc::channel(STREAM_QUEUE)).unzip();
        // Since 2026-07-28, to hang up is to cancel. Before, it is not.
        let mut work = Detached::new(request.answer(output.clone()), (self.busy(), body), !modern);
        let Some((output, mut messages)) = output.zip(messages) else { return plain(work.await, &id, modern) };
        let (first, done) = tokio::select! {
            biased;
            done = &mut work => match messages.try_recv() {
                Ok(first) => (first, Some(done)),
                Err(_) => return plain(done, &id, modern),
            },
            Some(first) = messages.recv() => (first, None),
        };
        tokio::spawn(async move {
            let done = tokio::select! {
                biased;
                done = async { if let Some(done) = done { done } else { (&mut work).await } } => done,
                () = output.closed() => {
                    drop(presence);
                    None
                }
            };
            if let Some(reply) = done {
                drop(output.send(reply.unwrap_or_else(Reply::from).response(&id)).await);
            }
        });
        Ok(event_stream(Some(first), messages))
    }

    /// The stream on which a client of the handshake era hears of changes.
    fn notices(&self, from: Sender, session: &Session) -> Response {
        session.stream.send_replace(());
        let (mut replaced, mut draining) = (session.stream.subscribe(), self.gate.draining.subscribe());
        let (output, messages) = mpsc::channel(STREAM_QUEUE);
        tokio::spawn(async move {
            tokio::select! {
                () = mcp::serve_notices(&from, &output) => {}
                _ = replaced.changed() => {}
                _ = draining.wait_for(|draining| *draining) => {}
            }
        });
        event_stream(None, messages)
    }
}

fn checked(
    from: &Sender,
    headers: &HeaderMap,
    id: Value,
    method: String,
    params: Object,
) -> Result<mcp::Request, Malformed> {
    let modern = match headers::check_revision(headers, &method, &params) {
        Ok(modern) => modern,
        Err(error) => return Err(Malformed { id, error }),
    };
    let request = from.clone().request(id, method, params, modern)?;
    match headers::check_mirrors(headers, &request) {
        Ok(()) => Ok(request),
        Err(error) => Err(Malformed { id: request.id, error }),
    }
}

fn plain(done: Option<Result<Reply, Rejected>>, id: &Value, modern: bool) -> Result<Response, Rejected> {
    // A cancelled request has no reply, so its stream just ends.
    let Some(reply) = done.transpose()? else { return Ok(event_stream(None, mpsc::channel(1).1)) };
    let status = match modern.then(|| reply.error_code()).flatten() {
        Some(RpcError::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::UNSUPPORTED_REVISION) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    };
    Ok(json_response(status, reply.response(id)))
}

pub(super) fn failure(status: StatusCode, message: &str) -> Response {
    json_response(status, Reply::from(RpcError::new(RpcError::INVALID_REQUEST, message)).response(&Value::Null))
}
