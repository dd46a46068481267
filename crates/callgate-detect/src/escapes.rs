//! String literals: where one ends, what it says, and where a part of what it says is written.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use crate::bytes::{at, part, rest, run_start};

/// The closing quote of the literal that opens at `open`, if it is on the same line.
#[inline]
pub fn closing_quote(text: &str, open: usize) -> Option<usize> {
    let quote = at(text, open);
    let mut from = open + 1;
    loop {
        let tail = text.as_bytes().get(from..)?;
        // Most literals are short, and end before a vectorised search has been set up.
        let near = tail.iter().take(16).position(|byte| *byte == quote || *byte == b'\n');
        let end = from + near.or_else(|| memchr2(quote, b'\n', tail))?;
        if at(text, end) != quote {
            return None;
        } else if !is_escaped(text, end) {
            return Some(end);
        }
        from = end + 1;
    }
}

#[inline]
pub fn is_escaped(text: &str, index: usize) -> bool {
    at(text, index.wrapping_sub(1)) == b'\\' && (index - run_start(text, index, index, |byte| byte == b'\\')) % 2 == 1
}

pub fn decode(raw: &str) -> Cow<'_, str> {
    let mut out = String::new();
    let mut from = 0;
    while let Some(start) = next_escape(raw, from) {
        let (character, length) = escape(raw, start);
        out.reserve(raw.len() - from);
        out.push_str(part(raw, from..start));
        out.push(character);
        from = start + length;
    }
    if from == 0 { Cow::Borrowed(raw) } else { Cow::Owned(out + rest(raw, from)) }
}

fn next_escape(raw: &str, from: usize) -> Option<usize> {
    let tail = raw.as_bytes().get(from..)?;
    let near = tail.iter().take(8).position(|byte| *byte == b'\\');
    Some(from + near.or_else(|| memchr(b'\\', tail.get(8..)?).map(|far| far + 8))?)
}

/// The character that the backslash at `start` stands for, and the length of its spelling.
fn escape(raw: &str, start: usize) -> (char, usize) {
    match at(raw, start + 1) {
        b'n' => ('\n', 2),
        b'r' => ('\r', 2),
        b't' => ('\t', 2),
        b'b' => ('\u{8}', 2),
        b'f' => ('\u{c}', 2),
        byte @ (b'"' | b'\'' | b'\\' | b'/') => (char::from(byte), 2),
        _ => match (code_unit(raw, start), code_unit(raw, start + 6)) {
            (Some(high @ 0xd800..0xdc00), Some(low @ 0xdc00..0xe000)) => {
                (character(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00)), 12)
            }
            (Some(unit), _) => (character(unit), 6),
            (None, _) => ('\\', 1),
        },
    }
}

fn character(code: u32) -> char {
    char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
}

pub fn code_unit(raw: &str, start: usize) -> Option<u32> {
    let digits = raw.as_bytes().get(start..start + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)?))
}

/// Turns offsets in a decoded literal into offsets in its spelling. They must be asked for in order.
pub struct Offsets<'a> {
    literal: &'a str,
    raw: usize,
    decoded: usize,
}

impl<'a> Offsets<'a> {
    pub fn of(literal: &'a str) -> Self {
        Self { literal, raw: 0, decoded: 0 }
    }

    pub fn raw(&mut self, decoded: usize) -> usize {
        while self.decoded < decoded {
            let wanted = decoded - self.decoded;
            let ahead = self.literal.as_bytes().get(self.raw..self.raw + wanted).unwrap_or_default();
            let (read, written) = match memchr(b'\\', ahead).unwrap_or(wanted) {
                0 => {
                    let (character, length) = escape(self.literal, self.raw);
                    (length, character.len_utf8())
                }
                plain => (plain, plain),
            };
            self.raw += read;
            self.decoded += written;
        }
        self.raw
    }
}
