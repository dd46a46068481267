//! The operators' listener: connections, limits, and the headers that every answer carries.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use callgate_gateway::http::{Listener, Stream, read_small_body};
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};

use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::exchange::{Problem, Response};
use crate::{Console, route};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The agents' listener draws on the same pool of blocking threads, so the console may take only a few.
pub(crate) const MAX_AT_WORK: usize = 4;

const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const WORK_TIMEOUT: Duration = Duration::from_secs(30);

/// Bounds a client that stops reading. Others are asked to reconnect well before.
const CONNECTION_LIFE: Duration = Duration::from_mins(2);

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'self'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cache-control", "no-store"),
    // Under `no-referrer`, browsers send `Origin: null` with the console's own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

impl Console {
    /// Serves until the future is dropped.
    pub async fn serve(self: Arc<Self>, listener: Listener) {
        listener.accept(MAX_CONNECTIONS, &mut JoinSet::new(), move |stream| Arc::clone(&self).connection(stream)).await;
    }

    async fn connection(self: Arc<Self>, stream: Box<dyn Stream>) {
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| async {
            let for_program = route::is_api(request.uri().path());
            let mut response =
                self.answer(request).await.unwrap_or_else(|problem| route::failed(&problem, for_program));
            for (name, value) in HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if timeout(CONNECTION_LIFE, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            drop(timeout(CONNECTION_LIFE, connection).await);
        }
    }

    async fn answer(self: &Arc<Self>, request: http::Request<Incoming>) -> Result<Response, Problem> {
        self.guard.check(&request).map_err(|(code, message)| Problem::new(StatusCode::FORBIDDEN, code, message))?;
        let (head, body) = request.into_parts();
        let body = read_small_body(&head.headers, body).await;
        let body = body.map_err(|unread| Problem::new(unread.status, unread.cause, unread.message))?;
        let work = async {
            let (place, console) = (Arc::clone(&self.at_work).acquire_owned().await.ok()?, Arc::clone(self));
            let handle = move || (route::handle(&console, &http::Request::from_parts(head, body)), place).0;
            spawn_blocking(handle).await.ok()
        };
        let late =
            || Problem::unavailable("the log did not answer in time; a change that was asked for may yet be made");
        timeout(WORK_TIMEOUT, work).await.ok().flatten().ok_or_else(late)?
    }
}
