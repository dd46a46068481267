//! An HTTP/1.1 client for one origin. It follows no redirect, uses no proxy and never repeats a request that left.
//!
//! A connection is driven by the task that uses it, not by one of its own, which saves two hand-offs on every call.

use std::future::poll_fn;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http::response::Parts;
use http::{HeaderValue, Request};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use crate::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Node and uvicorn close an idle connection after five seconds. A call sent at that moment would have an unknown
/// outcome, so older connections are not used.
const MAX_IDLE: Duration = Duration::from_secs(4);

pub struct Client {
    host: String,
    port: u16,
    authority: HeaderValue,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    idle: Arc<Idle>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Connections that are free, each with the time since when.
type Idle = Mutex<Vec<(Box<Channel>, Instant)>>;

type Driver = http1::Connection<TokioIo<Box<dyn Stream>>, Full<Bytes>>;

struct Channel {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Gone once the connection has ended.
    driver: Option<Driver>,
}

impl Channel {
    fn drive(&mut self, context: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(context).is_ready()) {
            self.driver = None;
        }
    }
}

pub struct Response {
    pub head: Parts,
    body: Incoming,
    channel: Option<Box<Channel>>,
    idle: Arc<Idle>,
}

impl Client {
    pub fn new(url: &Url, ca: Option<&Path>, with_system: bool) -> Result<Self, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = || ServerName::try_from(host.clone()).map_err(|error| error.to_string());
        Ok(Self {
            tls: (url.scheme() == "https")
                .then(|| Ok::<_, String>((crate::tls::connector(ca, with_system)?, name()?)))
                .transpose()?,
            port: url.port_or_known_default().unwrap_or_default(),
            authority: url[Position::BeforeHost..Position::AfterPort]
                .parse()
                .map_err(|_| "the URL's host is not valid")?,
            host,
            idle: Arc::default(),
        })
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response, Failure> {
        request.headers_mut().insert(http::header::HOST, self.authority.clone());
        let mut channel = match self.reuse() {
            Some(channel) => channel,
            None => Box::pin(self.connect()).await.map_err(Failure::NotSent)?,
        };
        let mut sending = std::pin::pin!(channel.sender.try_send_request(request));
        let sent = poll_fn(|context| {
            channel.drive(context);
            sending.as_mut().poll(context)
        });
        match sent.await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                Ok(Response { head, body, channel: Some(channel), idle: Arc::clone(&self.idle) })
            }
            Err(error) if error.message().is_some() => Err(Failure::NotSent(describe(&error.into_error()))),
            Err(error) => Err(Failure::Lost(describe(&error.into_error()))),
        }
    }

    fn reuse(&self) -> Option<Box<Channel>> {
        loop {
            let mut idle = self.idle.lock();
            let (mut channel, since) = idle.pop()?;
            if since.elapsed() > MAX_IDLE {
                idle.clear();
                return None;
            }
            drop(idle);
            // Lets the connection notice that the server has closed it.
            channel.drive(&mut Context::from_waker(Waker::noop()));
            if channel.driver.is_some() && channel.sender.is_ready() {
                return Some(channel);
            }
        }
    }

    async fn connect(&self) -> Result<Box<Channel>, String> {
        let open = async {
            let tcp = TcpStream::connect((self.host.as_str(), self.port)).await?;
            tcp.set_nodelay(true)?;
            let stream: Box<dyn Stream> = match &self.tls {
                Some((connector, name)) => Box::new(connector.connect(name.clone(), tcp).await?),
                None => Box::new(tcp),
            };
            http1::Builder::new().writev(false).handshake(TokioIo::new(stream)).await.map_err(std::io::Error::other)
        };
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, open)
            .await
            .unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
        let (sender, driver) =
            opened.map_err(|error| format!("cannot connect to {}:{}: {error}", self.host, self.port))?;
        Ok(Box::new(Channel { sender, driver: Some(driver) }))
    }
}

impl Response {
    pub fn is_event_stream(&self) -> bool {
        let kind = self.head.headers.get(http::header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..17));
        kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
    }

    /// The next part of the body. At its end, the connection is kept for another request.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        poll_fn(|context| self.poll_chunk(context)).await
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while !self.body.is_end_stream() {
            let mut next = Pin::new(&mut self.body).poll_frame(context);
            if let (true, Some(channel)) = (next.is_pending(), &mut self.channel) {
                channel.drive(context);
                next = Pin::new(&mut self.body).poll_frame(context);
            }
            match ready!(next).map(|frame| frame.map(hyper::body::Frame::into_data)) {
                Some(Ok(Ok(data))) => return Poll::Ready(Ok(Some(data))),
                Some(Ok(Err(_trailers))) => {}
                Some(Err(error)) => return Poll::Ready(Err(Failure::Lost(describe(&error)))),
                None => break,
            }
        }
        if let Some(channel) = self.channel.take().filter(|channel| channel.driver.is_some()) {
            let (mut idle, now) = (self.idle.lock(), Instant::now());
            // Those that a burst has left at the bottom would never come up again.
            let aged = idle.iter().take_while(|(_, since)| now - *since > MAX_IDLE).count();
            idle.drain(..aged);
            idle.push((channel, now));
        }
        Poll::Ready(Ok(None))
    }

    pub async fn bytes(&mut self, limit: usize) -> Result<Bytes, Failure> {
        let announced = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit {
            return Err(Failure::TooLarge);
        }
        let first = self.chunk().await?.unwrap_or_default();
        let mut whole = BytesMut::new();
        while let Some(chunk) = self.chunk().await? {
            if whole.is_empty() {
                whole.reserve(announced);
                whole.extend_from_slice(&first);
            }
            if whole.len() + chunk.len() > limit {
                return Err(Failure::TooLarge);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(if whole.is_empty() { first } else { whole.freeze() })
    }

    /// Reads past what is left of the body in the background, so that the connection can be used again.
    pub fn discard(mut self) {
        let mut context = Context::from_waker(Waker::noop());
        if !matches!(self.poll_chunk(&mut context), Poll::Ready(Ok(None) | Err(_))) {
            tokio::spawn(tokio::time::timeout(Duration::from_secs(1), async move { self.bytes(1 << 16).await }));
        }
    }
}

fn describe(error: &hyper::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
