//! PostgreSQL's messages on a byte stream.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Error;
use crate::MAX_RESULT_BYTES;

const READ_BYTES: usize = 64 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub struct Wire {
    /// The largest message that is read.
    pub most_bytes: usize,
    stream: Pin<Box<dyn Stream>>,
    input: BytesMut,
    output: Vec<u8>,
}

/// The fields of an error that the server sent.
pub struct Complaint {
    pub is_fatal: bool,
    pub state: String,
    pub message: String,
}

impl Wire {
    pub(super) fn new(stream: Pin<Box<dyn Stream>>) -> Self {
        Self { most_bytes: MAX_RESULT_BYTES, stream, input: BytesMut::new(), output: Vec::new() }
    }

    /// Queues a message. Those that open a connection have no tag.
    pub fn put(&mut self, tag: impl Into<Option<u8>>, parts: &[&[u8]]) {
        self.output.extend(tag.into());
        self.output.put_u32(length(4 + parts.iter().map(|part| part.len()).sum::<usize>()));
        parts.iter().for_each(|part| self.output.put_slice(part));
    }

    /// The server infers the parameters' types.
    pub fn parse(&mut self, name: &str, sql: &str) {
        self.put(b'P', &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0\0\0"]);
    }

    /// To the unnamed portal, with results as text. The server refuses a count that is not the statement's.
    pub fn bind(&mut self, name: &str, values: &[Option<impl AsRef<str>>]) {
        let mut encoded = Vec::new();
        for value in values.iter().map(|value| value.as_ref().map(AsRef::as_ref)) {
            encoded.put_u32(value.map_or(u32::MAX, |text| length(text.len())));
            encoded.put_slice(value.unwrap_or_default().as_bytes());
        }
        let count = u16::try_from(values.len()).unwrap_or(u16::MAX).to_be_bytes();
        self.put(b'B', &[b"\0", name.as_bytes(), b"\0\0\0", &count, &encoded, b"\0\0"]);
    }

    /// With no limit, or one beyond the protocol's, every row is sent.
    pub fn execute(&mut self, limit: Option<u64>) {
        let limit = limit.and_then(|rows| i32::try_from(rows).ok()).unwrap_or(0);
        self.put(b'E', &[b"\0", &limit.to_be_bytes()]);
    }

    /// Runs a prepared statement whole.
    pub fn call(&mut self, name: &str, values: &[Option<&str>]) {
        self.bind(name, values);
        self.execute(None);
    }

    /// This form can hold several statements, so it takes no text but callgate's own.
    pub fn script(&mut self, sql: &'static str) {
        self.put(b'Q', &[sql.as_bytes(), b"\0"]);
    }

    pub async fn send(&mut self) -> Result<(), Error> {
        self.stream.write_all(&self.output).await?;
        self.output.clear();
        self.output.shrink_to(READ_BYTES);
        Ok(self.stream.flush().await?)
    }

    /// The next message's tag and body. Notices are skipped.
    pub async fn receive(&mut self) -> Result<(u8, BytesMut), Error> {
        loop {
            let mut head = &*self.input;
            let missing = match (head.try_get_u8(), head.try_get_u32().map(|size| (size as usize).checked_sub(4))) {
                (_, Ok(None)) => return Err(Error::garbled()),
                (Ok(b'D'), Ok(Some(size))) if size > self.most_bytes => return Err(Error::TooLarge),
                (_, Ok(Some(size))) if size > self.most_bytes => return Err(Error::garbled()),
                (Ok(tag), Ok(Some(size))) if size <= head.len() => {
                    self.input.advance(5);
                    let body = self.input.split_to(size);
                    if size > READ_BYTES {
                        // Or the connection would keep the memory of its largest row.
                        self.input = BytesMut::from(&*self.input);
                    }
                    match tag {
                        b'N' | b'S' | b'A' => continue,
                        _ => return Ok((tag, body)),
                    }
                }
                (_, Ok(Some(size))) => size - head.len(),
                _ => 0,
            };
            self.input.reserve(missing.max(READ_BYTES));
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(Error::Lost("the server closed the connection".to_owned()));
            }
        }
    }

    /// Between transactions, a server speaks only to say that it is closing.
    pub fn is_quiet(&mut self) -> bool {
        pin!(self.receive()).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl Complaint {
    pub fn read(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let found = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        Self { is_fatal: field(b'V') != "ERROR", state: field(b'C'), message: field(b'M') }
    }
}

/// The server refuses a message long before its length could overflow.
fn length(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX - 1)
}
