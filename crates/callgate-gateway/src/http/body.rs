//! Reads request bodies within their limits, and makes responses.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use callgate_policy::json::MAX_MESSAGE_BYTES;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, EXPECT};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::{Body, Frame, Incoming};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, Sleep, sleep, timeout};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Response = http::Response<Either<Full<Bytes>, EventStream>>;

pub struct Unread {
    pub status: StatusCode,
    pub cause: &'static str,
    pub message: String,
}

pub(super) async fn read(headers: &HeaderMap, body: Incoming) -> Result<Bytes, Unread> {
    read_body(headers, body, MAX_MESSAGE_BYTES).await
}

/// A whole body of at most `limit` bytes.
pub async fn read_body(headers: &HeaderMap, mut body: Incoming, limit: usize) -> Result<Bytes, Unread> {
    let unread = |status, cause, message| Err(Unread { status, cause, message });
    let mut invited = !headers.contains_key(EXPECT);
    if body.size_hint().lower() <= limit as u64 {
        match timeout(BODY_TIMEOUT, Limited::new(&mut body, limit).collect()).await {
            Ok(Ok(body)) => return Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => invited = true,
            Ok(Err(error)) => {
                return unread(StatusCode::BAD_REQUEST, "malformed", format!("the body cannot be read: {error}"));
            }
            Err(_) => {
                return unread(
                    StatusCode::REQUEST_TIMEOUT,
                    "malformed",
                    format!("the body did not arrive within {BODY_TIMEOUT:?}"),
                );
            }
        }
    }
    if invited {
        Box::pin(skip(body)).await;
    }
    let size = if limit < 1 << 20 { format!("{} KiB", limit >> 10) } else { format!("{} MiB", limit >> 20) };
    unread(StatusCode::PAYLOAD_TOO_LARGE, "too-large", format!("the message is larger than {size}"))
}

pub fn parse(body: &[u8]) -> Result<serde_json::Value, String> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    callgate_policy::json::parse(body).map_err(|error| format!("the body cannot be read: {error}"))
}

/// Many clients read no response until they have sent their whole body, and would see only a broken pipe.
pub(super) async fn skip(mut body: Incoming) {
    let discard = async { while let Ok(Some(Ok(_))) = timeout(Duration::from_millis(200), body.frame()).await {} };
    drop(timeout(Duration::from_secs(2), discard).await);
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json_response(status: StatusCode, body: Bytes) -> Response {
    let mut response = empty(status).map(|_| Either::Left(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    response
}

pub fn problem(status: StatusCode, code: &str, message: &str) -> Response {
    json_response(status, json!({ "error": code, "message": message }).to_string().into())
}

/// A response of server-sent events that ends when `messages` does.
pub(super) fn event_stream(first: Option<Bytes>, messages: mpsc::Receiver<Bytes>) -> Response {
    stream(b"event: message\ndata: ", first, messages)
}

/// The same with no name for its events, as OpenAI's clients expect.
pub fn data_stream(first: Bytes, messages: mpsc::Receiver<Bytes>) -> Response {
    stream(b"data: ", Some(first), messages)
}

fn stream(lead: &'static [u8], first: Option<Bytes>, messages: mpsc::Receiver<Bytes>) -> Response {
    let mut response = Response::new(Either::Right(EventStream {
        lead,
        first,
        messages,
        keep_alive: Box::pin(sleep(Duration::ZERO)),
    }));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub struct EventStream {
    /// What each message is put after.
    lead: &'static [u8],
    first: Option<Bytes>,
    messages: mpsc::Receiver<Bytes>,
    keep_alive: Pin<Box<Sleep>>,
}

impl Body for EventStream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let data = match self
            .first
            .take()
            .map_or_else(|| self.messages.poll_recv(context), |first| Poll::Ready(Some(first)))
        {
            Poll::Ready(Some(message)) => [self.lead, &*message, b"\n\n"].concat().into(),
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => {
                std::task::ready!(self.keep_alive.as_mut().poll(context).map(|()| Bytes::from_static(b":\n\n")))
            }
        };
        self.keep_alive.as_mut().reset(Instant::now() + KEEP_ALIVE);
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}

/// A request's work, which shutdown waits for. It can go on by itself if the client hangs up.
pub(super) struct Detached<T: Send + 'static> {
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
    busy: Option<watch::Receiver<()>>,
    outlives_client: bool,
}

impl<T: Send + 'static> Detached<T> {
    pub fn new(
        work: impl Future<Output = T> + Send + 'static,
        busy: watch::Receiver<()>,
        outlives_client: bool,
    ) -> Self {
        Self { work: Some(Box::pin(work)), busy: Some(busy), outlives_client }
    }
}

impl<T: Send + 'static> Future for Detached<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let done = std::task::ready!(work.as_mut().poll(context));
        self.work = None;
        Poll::Ready(done)
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| self.outlives_client && !std::thread::panicking())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(Self { work: Some(work), busy: self.busy.take(), outlives_client: false });
        }
    }
}
