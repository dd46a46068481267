//! Reads HTTP/1.1 messages from a kept-alive connection, reusing its buffers. The server and the client share it.

use std::ops::Range;

use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::error::{Error, Result};

const MAX_MESSAGE: usize = 16 << 20;

pub struct Message<'a> {
    head: &'a str,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn status(&self) -> Option<u16> {
        self.head.split(' ').nth(1)?.parse().ok()
    }

    /// The path, if this is a POST request.
    pub fn posted_to(&self) -> Option<&'a str> {
        self.head.strip_prefix("POST ")?.split(' ').next()
    }

    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.head.lines().skip(1).find_map(|line| {
            let (found, rest) = line.split_at_checked(name.len())?;
            Some(rest.strip_prefix(':').filter(|_| found.eq_ignore_ascii_case(name))?.trim())
        })
    }
}

#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
    /// How much of `buffer` the last message took.
    consumed: usize,
    dechunked: Vec<u8>,
}

impl Reader {
    pub async fn read(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<Message<'_>> {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let body_start = self.fill_past(stream, 0, b"\r\n\r\n").await?;
        let head = Message { head: self.head(body_start)?, body: &[] };

        let body = if head.header("transfer-encoding").is_some_and(|value| value.eq_ignore_ascii_case("chunked")) {
            self.consumed = self.read_chunks(stream, body_start).await?;
            self.dechunked.as_slice()
        } else {
            let length = head.header("content-length").map_or(Ok(0), str::parse);
            let end = body_start.saturating_add(length.map_err(|_| Error::Http("Content-Length is not a number"))?);
            self.fill_to(stream, end).await?;
            self.consumed = end;
            self.slice(body_start..end)
        };
        Ok(Message { head: self.head(body_start)?, body })
    }

    /// Returns where the message ends.
    async fn read_chunks(&mut self, stream: &mut (impl AsyncRead + Unpin), mut at: usize) -> Result<usize> {
        self.dechunked.clear();
        loop {
            let start = self.fill_past(stream, at, b"\r\n").await?;
            let size = self.slice(at..start).split(|byte| matches!(byte, b';' | b'\r')).next();
            let size = size.and_then(|digits| usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
            let size = size.ok_or(Error::Http("a chunk has no size"))?;
            if size == 0 {
                // Searching from this line's own end finds the blank line with or without trailers.
                return self.fill_past(stream, start - 2, b"\r\n\r\n").await;
            }
            at = start.saturating_add(size).saturating_add(2);
            self.fill_to(stream, at).await?;
            let chunk = self.buffer.get(start..at).and_then(|chunk| chunk.strip_suffix(b"\r\n"));
            self.dechunked.extend_from_slice(chunk.ok_or(Error::Http("a chunk overruns its size"))?);
        }
    }

    /// Returns the offset just past the first `marker` at or after `from`.
    async fn fill_past(&mut self, stream: &mut (impl AsyncRead + Unpin), from: usize, marker: &[u8]) -> Result<usize> {
        loop {
            if let Some(found) = memmem::find(self.slice(from..self.buffer.len()), marker) {
                return Ok(from + found + marker.len());
            }
            self.fill_to(stream, self.buffer.len() + 1).await?;
        }
    }

    async fn fill_to(&mut self, stream: &mut (impl AsyncRead + Unpin), length: usize) -> Result<()> {
        if length > MAX_MESSAGE {
            return Err(Error::Http("the message is too long"));
        }
        while self.buffer.len() < length {
            // Spare room makes the last read a short one, which saves asking a drained socket again.
            self.buffer.reserve(length - self.buffer.len() + 4096);
            if stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(Error::Http("the connection was closed"));
            }
        }
        Ok(())
    }

    fn head(&self, end: usize) -> Result<&str> {
        str::from_utf8(self.slice(0..end)).map_err(|_| Error::Http("the head is not text"))
    }

    fn slice(&self, range: Range<usize>) -> &[u8] {
        self.buffer.get(range).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    const THREE: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n\
        2;x=y\r\nab\r\nA\r\n0123\r\n6789\r\n0\r\nTrailer: t\r\n\r\n\
        HTTP/1.1 202 Accepted\r\nMCP-Session-ID:  s-1\r\n\r\n\
        HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";

    #[tokio::test]
    async fn messages_are_framed_alike_however_the_bytes_arrive() {
        for step in [1, 7, THREE.len()] {
            let (mut sender, mut stream) = tokio::io::duplex(step);
            tokio::spawn(async move { sender.write_all(THREE).await });
            let mut reader = Reader::default();
            assert_eq!(reader.read(&mut stream).await.unwrap().body, b"ab0123\r\n6789");
            let accepted = reader.read(&mut stream).await.unwrap();
            assert_eq!((accepted.status(), accepted.header("mcp-session-id")), (Some(202), Some("s-1")));
            assert_eq!(reader.read(&mut stream).await.unwrap().body, b"{}");
        }
    }

    #[tokio::test]
    async fn a_cut_or_misframed_message_is_an_error() {
        for rest in [
            "Content-Length: 5\r\n\r\nabc",
            "Content-Length: five\r\n\r\n",
            "Content-Length: 18446744073709551615\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nabcd\r\n0\r\n\r\n",
        ] {
            let message = format!("HTTP/1.1 200 OK\r\n{rest}");
            assert!(Reader::default().read(&mut message.as_bytes()).await.is_err(), "{rest}");
        }
    }
}
