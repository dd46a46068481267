//! The same protocol for code that has no runtime: over a socket that blocks, so that no future is ever pending.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::login::{greet, secure};
use super::{Error, Wire};
use crate::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

struct Blocking<S>(S);

/// Runs the work of a wire from [`log_in_blocking`].
pub fn wait<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(done) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return done;
        }
    }
}

/// `patience` bounds each read and write.
pub fn log_in_blocking(address: &Address, patience: Duration) -> Result<Wire, Error> {
    #[cfg(unix)]
    if address.is_socket() {
        let stream = std::os::unix::net::UnixStream::connect(address.postgres_socket())?;
        stream.set_read_timeout(Some(patience)).and_then(|()| stream.set_write_timeout(Some(patience)))?;
        return Ok(wait(greet(Wire::new(Box::pin(Blocking(stream))), address))?.0);
    }
    let mut attempts = (address.host.as_str(), address.port)
        .to_socket_addrs()?
        .map(|at| TcpStream::connect_timeout(&at, CONNECT_TIMEOUT));
    let first = attempts.next().unwrap_or_else(|| Err(ErrorKind::NotFound.into()));
    let stream = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience)).and_then(|()| stream.set_write_timeout(Some(patience)))?;
    Ok(wait(async { greet(secure(Blocking(stream), address).await?, address).await })?.0)
}

fn settled<T>(mut step: impl FnMut() -> io::Result<T>) -> Poll<io::Result<T>> {
    loop {
        match step() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // This is how a socket's time-out shows, and TLS would take it for "try again".
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Ready(Err(ErrorKind::TimedOut.into())),
            done => return Poll::Ready(done),
        }
    }
}

impl<S: Read + Unpin> AsyncRead for Blocking<S> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buffer.remaining().min(16 << 10);
        settled(|| self.0.read(buffer.initialize_unfilled_to(room))).map_ok(|read| buffer.advance(read))
    }
}

impl<S: Write + Unpin> AsyncWrite for Blocking<S> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        settled(|| self.0.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
