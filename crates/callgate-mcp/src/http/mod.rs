//! An upstream that is reached over Streamable HTTP.

mod streams;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use callgate_ledger::Store;
use callgate_net::{Client, Response, read_setting};
use callgate_policy::text::{clipped, visible};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::time::timeout;
use url::{Position, Url};

use crate::endpoint::Remote;
use crate::oauth::Credential;
use crate::router::Router;
use crate::wire::meta::{REVISION_HEADER, SESSION_HEADER};
use crate::wire::{Frame, Reply, Revision, RpcError};
use crate::{Failure, MAX_RESULT_BYTES};
use callgate_policy::manifest::PerUser;

const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);

type Headers = [(HeaderName, HeaderValue)];

pub(crate) struct Transport {
    name: String,
    client: Client,
    url: Url,
    /// The URL's path and query, or those that the server redirected to.
    target: Mutex<Uri>,
    /// The gateway's own. Nothing of a client's request is among them.
    headers: HeaderMap,
    credential: Option<Arc<Credential>>,
    router: Arc<Router>,
    session: OnceLock<HeaderValue>,
    /// Set once it is settled.
    revision: OnceLock<Revision>,
}

impl Transport {
    pub fn new(name: &str, remote: &Remote, store: Option<Arc<Store>>, router: Arc<Router>) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("callgate/", env!("CARGO_PKG_VERSION"))));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        for (key, setting) in &remote.headers {
            let invalid = || format!("the header {key} has a name or value that HTTP does not allow");
            let mut value = HeaderValue::try_from(read_setting(setting)?.trim()).map_err(|_| invalid())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(key).map_err(|_| invalid())?, value);
        }
        let signed_in =
            store.filter(|_| !headers.contains_key(AUTHORIZATION)).map(|store| Credential::load(store, name, remote));
        Ok(Self {
            name: name.to_owned(),
            client: Client::new(&remote.url, remote.ca.as_deref(), false)?,
            url: remote.url.clone(),
            target: Mutex::new(target_of(&remote.url).ok_or("the URL's path is not valid")?),
            headers,
            credential: signed_in.transpose()?.flatten(),
            router,
            session: OnceLock::new(),
            revision: OnceLock::new(),
        })
    }

    pub fn set_revision(&self, revision: Revision) {
        self.revision.get_or_init(|| revision);
    }

    pub fn has_session(&self) -> bool {
        self.session.get().is_some()
    }

    /// A request of the 2026-07-28 revision has `extra` headers; an older one has none.
    pub async fn exchange(self: &Arc<Self>, id: u64, message: Bytes, extra: &Headers) -> Result<Reply, Failure> {
        let mut response = self.send(Method::POST, message, extra).await?;
        let status = response.head.status;
        if let (true, None, Some(session)) =
            (extra.is_empty() && status.is_success(), self.revision.get(), response.head.headers.get(SESSION_HEADER))
        {
            self.session.get_or_init(|| session.clone());
        }
        if status.is_success() && response.is_event_stream() {
            return Box::pin(self.read_stream(id, response)).await;
        }
        let body = response.bytes(MAX_RESULT_BYTES).await?;
        let (answered, reply) = match Frame::parse(&body) {
            Some(Frame::Response { id: answered, reply }) if status != StatusCode::UNAUTHORIZED => {
                (answered == Some(id), reply)
            }
            _ => return Err(self.refusal(status, &body)),
        };
        let wrong_era = status == StatusCode::BAD_REQUEST && self.revision.get().is_some();
        match (wrong_era.then(|| reply.error_code()).flatten(), answered) {
            (Some(RpcError::HEADER_MISMATCH | RpcError::UNSUPPORTED_REVISION), _)
            | (Some(-32000 | RpcError::INVALID_REQUEST), false) => {
                self.router.close("the server no longer speaks the revision of MCP that it did");
                Err(Failure::Expired)
            }
            (_, true) if status == StatusCode::NOT_FOUND && self.has_session() && blames_session(&body) => {
                Err(self.refusal(status, &body))
            }
            // Otherwise a server that knows the request's id may have run it. If it sounds lost, only the next call starts anew.
            (code, true) => {
                if self.forgot_session(status, &body) || code == Some(-32000) {
                    self.router.close("the server may no longer know this connection");
                }
                Ok(reply)
            }
            (_, false) => Err(self.refusal(status, &body)),
        }
    }

    /// Sends a notification or a response.
    pub async fn tell(&self, message: Bytes) -> Result<(), Failure> {
        let sent = timeout(NOTICE_TIMEOUT, self.send(Method::POST, message, &[])).await;
        let mut response = sent.unwrap_or(Err(Failure::TimedOut(NOTICE_TIMEOUT)))?;
        if response.head.status.is_success() {
            response.discard();
            return Ok(());
        }
        let body = timeout(NOTICE_TIMEOUT, response.bytes(1 << 16)).await.ok().and_then(Result::ok).unwrap_or_default();
        Err(self.refusal(response.head.status, &body))
    }

    pub fn tell_later(self: &Arc<Self>, message: Bytes) {
        let transport = Arc::clone(self);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { transport.tell(message).await });
        }
    }

    pub async fn close(&self) {
        if self.has_session() {
            drop(timeout(Duration::from_secs(1), self.send(Method::DELETE, Bytes::new(), &[])).await);
        }
    }

    /// Sends again only where the server has said that it did not take the request: a redirect, or a stale token.
    async fn send(&self, method: Method, body: Bytes, extra: &Headers) -> Result<Response, Failure> {
        let (mut redirected, mut rejected) = (false, None);
        loop {
            let mut request = self.request(method.clone(), body.clone(), extra);
            let mut token = None;
            if let Some(credential) = &self.credential {
                let header = credential.header(rejected.as_ref()).await.map_err(|cause| self.unauthorized(&cause))?;
                request.headers_mut().insert(AUTHORIZATION, token.insert(header).clone());
            }
            let response = self.client.send(request).await.inspect_err(|failure| {
                // Whatever answers there next may be another server, whose tools must be checked first.
                if let Failure::NotSent(cause) = failure {
                    self.router.close(cause);
                }
            })?;
            match response.head.status {
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
                    if !std::mem::replace(&mut redirected, true) =>
                {
                    self.follow(&response)?
                }
                StatusCode::UNAUTHORIZED if token.is_some() && rejected.is_none() => rejected = token,
                _ => return Ok(response),
            }
        }
    }

    /// Frameworks send `/mcp` on to `/mcp/`. Another origin would get this upstream's calls and credentials.
    fn follow(&self, redirect: &Response) -> Result<(), Failure> {
        let location =
            redirect.head.headers.get(LOCATION).and_then(|location| self.url.join(location.to_str().ok()?).ok());
        let target = location.filter(|url| url.origin() == self.url.origin()).as_ref().and_then(target_of);
        *self.target.lock() =
            target.ok_or_else(|| Failure::Refused("the server redirects to another origin".to_owned()))?;
        Ok(())
    }

    fn request(&self, method: Method, body: Bytes, extra: &Headers) -> Request<http_body_util::Full<Bytes>> {
        let mut request = Request::new(body.into());
        *request.uri_mut() = self.target.lock().clone();
        let headers = request.headers_mut();
        headers.reserve(self.headers.len() + 4);
        let content =
            (method == Method::POST).then_some((CONTENT_TYPE, const { HeaderValue::from_static("application/json") }));
        let session = self.session.get().map(|session| (SESSION_HEADER, session.clone()));
        let revision =
            self.revision.get().map(|revision| (REVISION_HEADER, HeaderValue::from_static(revision.as_str())));
        let own = self.headers.iter().map(|(key, value)| (key.clone(), value.clone()));
        for (key, value) in own.chain(content).chain(session).chain(revision).chain(extra.iter().cloned()) {
            headers.insert(key, value);
        }
        *request.method_mut() = method;
        request
    }

    /// The specification says 404. Many servers answer 400, and say in words that the session is the cause.
    fn forgot_session(&self, status: StatusCode, body: &[u8]) -> bool {
        self.has_session()
            && (status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && blames_session(body)))
    }

    /// What an HTTP status without a reply says about the request.
    fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        if self.forgot_session(status, body) {
            self.router.close(&Failure::Expired.to_string());
            return Failure::Expired;
        }
        if status == StatusCode::UNAUTHORIZED {
            return self.unauthorized("the server answered HTTP 401");
        }
        // Only a JSON-RPC error's own words: other bodies may echo the request's credentials.
        let words = match Frame::parse(&Bytes::copy_from_slice(body.get(..4096).unwrap_or(body))) {
            Some(Frame::Response { reply: error @ Reply::Error(_), .. }) => {
                format!(": {}", visible(&clipped(&error.error_message(), 200)))
            }
            _ => String::new(),
        };
        let cause = format!("the server answered HTTP {status} and no MCP reply{words}");
        let turned_away = matches!(status.as_u16(), 403..=407 | 413 | 415 | 429 | 431);
        if turned_away { Failure::Refused(cause) } else { Failure::Lost(cause) }
    }

    /// Closes the connection, so that the next one reads its credentials anew.
    fn unauthorized(&self, cause: &str) -> Failure {
        let cause = match self.credential.as_ref().and_then(|credential| credential.per_user()) {
            Some(PerUser::Exchange) => format!("a user's token was not exchanged, or not taken: {cause}"),
            Some(PerUser::Grant) => format!("{cause}; run `callgate login {} --user NAME`", self.name),
            None => format!("{cause}; check its `headers`, or run `callgate login {}`", self.name),
        };
        self.router.close(&cause);
        Failure::NotSent(cause)
    }
}

fn blames_session(body: &[u8]) -> bool {
    let words = String::from_utf8_lossy(body).to_lowercase();
    words.contains("session") || words.contains("not initialized")
}

fn target_of(url: &Url) -> Option<Uri> {
    url[Position::BeforePath..Position::AfterQuery].parse().ok()
}
