//! The stdio framing: one message a line, of bounded size.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

pub struct Lines<R> {
    input: R,
    limit: usize,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line break.
    searched: usize,
    /// Present while a line that is too long is being passed over.
    outline: Option<Outline>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Complete(Bytes),
    /// What is kept is the message's top level, which is enough to find its id.
    TooLong(Bytes),
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R, limit: usize) -> Self {
        Self { input, limit, buffer: BytesMut::new(), searched: 0, outline: None }
    }

    /// The next line that is not blank. Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            if let Some(at) = self.buffer.get(self.searched..).and_then(|fresh| memchr::memchr(b'\n', fresh)) {
                match self.cut(self.searched + at + 1) {
                    Some(line) => return Ok(Some(line)),
                    None => continue,
                }
            }
            if self.outline.is_some() || self.buffer.len() > self.limit + 2 {
                self.outline.get_or_insert_default().extend(&self.buffer);
                self.buffer.clear();
            }
            self.searched = self.buffer.len();
            if self.buffer.capacity() - self.buffer.len() < 4096 {
                self.buffer.reserve(64 << 10);
            }
            if self.input.read_buf(&mut self.buffer).await? == 0 {
                return Ok(self.cut(self.buffer.len()));
            }
        }
    }

    fn cut(&mut self, end: usize) -> Option<Line> {
        let line = self.buffer.split_to(end).freeze();
        self.searched = 0;
        if line.len() > 1 << 20 {
            // Lets go of the large allocation once the line is done with.
            self.buffer = BytesMut::from(&*self.buffer);
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        // Spaces count, as they do while the line is still arriving.
        let sent = line.strip_suffix(b"\n").unwrap_or(&line);
        if self.outline.is_some() || sent.strip_suffix(b"\r").unwrap_or(sent).len() > self.limit {
            let mut outline = self.outline.take().unwrap_or_default();
            outline.extend(&line);
            return Some(Line::TooLong(outline.kept.into()));
        }
        (!text.is_empty()).then(|| Line::Complete(line.slice_ref(text)))
    }
}

pub(crate) fn outline(message: &[u8]) -> Bytes {
    let mut outline = Outline::default();
    outline.extend(message);
    outline.kept.into()
}

/// JSON with everything below the top level left out: `{"result":{},"id":7}`.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    fn extend(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.kept.len() < 4096 {
                self.kept.push(byte);
            }
        }
    }
}
