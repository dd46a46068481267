//! Makes responses: whole, or as a stream of events.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Response = http::Response<Either<Full<Bytes>, EventStream>>;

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
