//! Reads server-sent events as the HTML standard defines them.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use crate::{Failure, MAX_RESULT_BYTES};

const MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Default)]
pub struct Events {
    buffer: BytesMut,
    searched: usize,
    /// The last line ended with a carriage return, so a line feed that follows belongs to it.
    after_return: bool,
    /// A line has been read, so a byte order mark is no longer one.
    begun: bool,
    /// Each line of the event so far, with a line feed after it.
    data: Vec<u8>,
    other_kind: bool,
    id: Option<Bytes>,
    /// The id of the last whole event, from which the stream can be resumed.
    pub last_id: Option<Bytes>,
    pub retry: Option<Duration>,
}

impl Events {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// Forgets the event that was cut off, and keeps what is needed to resume.
    pub fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    /// The data of the next whole `message` event that has any.
    pub fn take(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(line) = self.line() {
            if !line.is_empty() {
                self.field(&line);
            } else if let Some(data) = self.dispatch() {
                return Ok(Some(data));
            }
            if self.data.len() > MAX_RESULT_BYTES + 1 {
                return Err(Failure::TooLarge);
            }
        }
        if self.data.len() + self.buffer.len() > MAX_RESULT_BYTES + 16 { Err(Failure::TooLarge) } else { Ok(None) }
    }

    fn line(&mut self) -> Option<Bytes> {
        if !self.buffer.is_empty() && std::mem::take(&mut self.after_return) && self.buffer.starts_with(b"\n") {
            self.buffer.advance(1);
        }
        let Some(at) = memchr::memchr2(b'\n', b'\r', self.buffer.get(self.searched..)?) else {
            self.searched = self.buffer.len();
            return None;
        };
        let line = self.buffer.split_to(std::mem::take(&mut self.searched) + at).freeze();
        self.after_return = self.buffer.get_u8() == b'\r';
        let marked = !std::mem::replace(&mut self.begun, true) && line.starts_with(MARK);
        Some(if marked { line.slice(MARK.len()..) } else { line })
    }

    fn field(&mut self, text: &[u8]) {
        let (name, value) = text.split_at(memchr::memchr(b':', text).unwrap_or(text.len()));
        let value = value.strip_prefix(b": ").or_else(|| value.strip_prefix(b":")).unwrap_or(value);
        match name {
            b"data" => {
                self.data.reserve(value.len() + 1);
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.other_kind = !matches!(value, b"" | b"message"),
            b"id" if !value.contains(&0) => self.id = Some(Bytes::copy_from_slice(value)),
            b"retry" if value.iter().all(u8::is_ascii_digit) => {
                self.retry =
                    str::from_utf8(value).ok().and_then(|ms| ms.parse().ok()).map(Duration::from_millis).or(self.retry)
            }
            _ => {}
        }
    }

    fn dispatch(&mut self) -> Option<Bytes> {
        if let Some(id) = self.id.take() {
            self.last_id = Some(id).filter(|id| !id.is_empty());
        }
        let mut data = std::mem::take(&mut self.data);
        data.pop();
        (!std::mem::take(&mut self.other_kind) && !data.is_empty()).then(|| data.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn events_survive_any_line_ending_and_any_chunking(
            messages in prop::collection::vec("[a-z{}\":é]{1,20}(\n[a-z:]{1,9})?", 0..6),
            ending in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            chunk in 1_usize..40,
        ) {
            let event = |message: &String| format!(": hello\nevent: ping\ndata: x\n\nid: 7\ndata: {}\n\n", message.replace('\n', "\ndata:"));
            let stream = messages.iter().map(event).collect::<String>().replace('\n', ending);
            let (mut events, mut found) = (Events::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(chunk) {
                events.push(chunk);
                found.extend(std::iter::from_fn(|| events.take().unwrap()));
            }
            prop_assert_eq!(events.last_id.is_some(), !messages.is_empty());
            prop_assert_eq!(found, messages);
        }
    }
}
