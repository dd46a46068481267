//! An upstream that is reached over Streamable HTTP.

mod client;
mod tls;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use callgate_policy::text::{clipped, visible};
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use url::{Position, Url};

use self::client::{Client, Response};
use crate::router::Router;
use crate::wire::sse::Events;
use crate::wire::{Frame, Reply, Revision};
use crate::{Failure, MAX_RESULT_BYTES};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const REVISION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Transport {
    client: Client,
    url: Url,
    /// The URL's path and query, or those that the server redirected to.
    target: Mutex<Uri>,
    router: Arc<Router>,
    session: OnceLock<HeaderValue>,
    revision: OnceLock<Revision>,
}

impl Transport {
    pub fn new(url: &Url, router: Arc<Router>) -> Result<Self, String> {
        let target = Mutex::new(target_of(url).ok_or("the URL's path is not valid")?);
        Ok(Self {
            client: Client::new(url)?,
            url: url.clone(),
            target,
            router,
            session: OnceLock::new(),
            revision: OnceLock::new(),
        })
    }

    pub fn set_revision(&self, revision: Revision) {
        self.revision.get_or_init(|| revision);
    }

    pub async fn exchange(self: &Arc<Self>, id: u64, message: Bytes) -> Result<Reply, Failure> {
        let mut response = self.post(message).await?;
        if response.head.status.is_success() && is_event_stream(&response) {
            return Box::pin(self.read_stream(id, response)).await;
        }
        let body = response.bytes(MAX_RESULT_BYTES).await?;
        match (response.head.status, Frame::parse(&body)) {
            (_, Some(Frame::Response { id: Some(answered), reply }))
                if answered == id && !self.forgot_session(response.head.status, &body) =>
            {
                Ok(reply)
            }
            (status, _) => Err(self.refusal(status, &body)),
        }
    }

    /// Sends a notification or a response.
    pub async fn tell(&self, message: Bytes) -> Result<(), Failure> {
        let mut response =
            timeout(NOTICE_TIMEOUT, self.post(message)).await.unwrap_or(Err(Failure::TimedOut(NOTICE_TIMEOUT)))?;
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

    /// Keeps the stream open on which the server speaks unasked, for as long as the connection lasts.
    pub fn listen(self: &Arc<Self>) {
        let transport = Arc::clone(self);
        let mut signals = self.router.signals.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = transport.keep_listening() => {}
                _ = signals.wait_for(|signals| signals.closed.is_some()) => {}
            }
        });
    }

    pub async fn close(&self) {
        if self.session.get().is_some() {
            drop(timeout(Duration::from_secs(1), self.client.send(self.request(Method::DELETE, Bytes::new()))).await);
        }
    }

    async fn keep_listening(self: &Arc<Self>) {
        let mut events = Events::default();
        while let Ok(mut response) = self.get(&mut events).await {
            // Whatever was announced while no stream was open is found by looking.
            self.router.signals.send_modify(|signals| signals.list_changes += 1);
            drop(self.pump(None, &mut response, &mut events).await);
            sleep(events.retry.unwrap_or(Duration::from_secs(1)).max(Duration::from_millis(100))).await;
        }
    }

    async fn read_stream(self: &Arc<Self>, id: u64, mut response: Response) -> Result<Reply, Failure> {
        let mut events = Events::default();
        loop {
            match self.pump(Some(id), &mut response, &mut events).await {
                Ok(reply) => {
                    response.discard();
                    return Ok(reply);
                }
                // A server that numbers its events may end the stream early, and goes on when asked from where.
                Err(Failure::Lost(cause)) if events.last_id.is_some() => {
                    sleep(events.retry.unwrap_or(Duration::from_millis(100)).max(Duration::from_millis(10))).await;
                    response = self.get(&mut events).await.map_err(|_| Failure::Lost(cause))?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Routes a stream's messages until the reply to `id` comes or the stream ends.
    async fn pump(
        self: &Arc<Self>,
        id: Option<u64>,
        response: &mut Response,
        events: &mut Events,
    ) -> Result<Reply, Failure> {
        while let Some(chunk) = response.chunk().await? {
            events.push(&chunk);
            while let Some(data) = events.next()? {
                match Frame::parse(&data) {
                    Some(Frame::Response { id: answered, reply }) if id.is_some() && answered == id => {
                        return Ok(reply);
                    }
                    Some(frame) => self.router.route(frame).into_iter().for_each(|response| self.tell_later(response)),
                    None => {}
                }
                tokio::task::consume_budget().await;
            }
        }
        Err(Failure::Lost("the server ended the stream without an answer".to_owned()))
    }

    async fn get(&self, events: &mut Events) -> Result<Response, Failure> {
        events.restart();
        let mut request = self.request(Method::GET, Bytes::new());
        if let Some(id) = events.last_id.clone().and_then(|id| HeaderValue::from_maybe_shared(id).ok()) {
            request.headers_mut().insert("last-event-id", id);
        }
        let response = self.send(request).await?;
        if response.head.status.is_success() && is_event_stream(&response) {
            return Ok(response);
        }
        Err(Failure::Lost(format!("HTTP {}", response.head.status)))
    }

    async fn post(&self, message: Bytes) -> Result<Response, Failure> {
        let mut response = self.send(self.request(Method::POST, message.clone())).await?;
        if matches!(response.head.status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
            // Frameworks send `/mcp` on to `/mcp/`. Another origin would get this upstream's calls and credentials.
            let location =
                response.head.headers.get(LOCATION).and_then(|location| self.url.join(location.to_str().ok()?).ok());
            let target = location.filter(|url| url.origin() == self.url.origin()).as_ref().and_then(target_of);
            *self.target.lock() =
                target.ok_or_else(|| Failure::NotSent("the server redirects to another origin".to_owned()))?;
            response = Box::pin(self.send(self.request(Method::POST, message))).await?;
        }
        if let (None, Some(session)) = (self.revision.get(), response.head.headers.get(SESSION)) {
            self.session.get_or_init(|| session.clone());
        }
        Ok(response)
    }

    async fn send(&self, request: Request<http_body_util::Full<Bytes>>) -> Result<Response, Failure> {
        let result = self.client.send(request).await;
        // Whatever answers there next may be another server, whose tools must be checked first.
        if let Err(Failure::NotSent(cause)) = &result {
            self.router.close(cause);
        }
        result
    }

    fn request(&self, method: Method, body: Bytes) -> Request<http_body_util::Full<Bytes>> {
        let mut request = Request::new(body.into());
        *request.uri_mut() = self.target.lock().clone();
        let headers = request.headers_mut();
        headers.reserve(6);
        headers.insert(USER_AGENT, const { HeaderValue::from_static(concat!("callgate/", env!("CARGO_PKG_VERSION"))) });
        headers.insert(ACCEPT, const { HeaderValue::from_static("application/json, text/event-stream") });
        if method == Method::POST {
            headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        }
        headers.extend(self.session.get().map(|session| (SESSION, session.clone())));
        headers.extend(self.revision.get().map(|revision| (REVISION, HeaderValue::from_static(revision.as_str()))));
        *request.method_mut() = method;
        request
    }

    /// The specification says 404. Many servers answer 400, and say in words that the session is the cause.
    fn forgot_session(&self, status: StatusCode, body: &[u8]) -> bool {
        let blames_session = || {
            ["session", "not initialized"]
                .iter()
                .any(|word| String::from_utf8_lossy(body).to_lowercase().contains(word))
        };
        self.session.get().is_some()
            && (status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && blames_session()))
    }

    /// What an HTTP status without a reply says about the request.
    fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        if self.forgot_session(status, body) {
            self.router.close(&Failure::Expired.to_string());
            return Failure::Expired;
        }
        let text = String::from_utf8_lossy(body.get(..1000).unwrap_or(body));
        let cause =
            format!("the server answered HTTP {status} and no MCP reply: {}", visible(&clipped(text.trim(), 200)));
        let turned_away = matches!(status.as_u16(), 401 | 403 | 404 | 405 | 406 | 407 | 413 | 415 | 429 | 431);
        if turned_away { Failure::Refused(cause) } else { Failure::Lost(cause) }
    }
}

fn target_of(url: &Url) -> Option<Uri> {
    url[Position::BeforePath..Position::AfterQuery].parse().ok()
}

fn is_event_stream(response: &Response) -> bool {
    let kind = response.head.headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..17));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
}
