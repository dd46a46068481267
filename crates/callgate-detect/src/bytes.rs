//! Reading around a position without leaving the text: what lies outside it reads as a zero byte, or as nothing.

use std::ops::Range;

pub fn at(text: &str, index: usize) -> u8 {
    text.as_bytes().get(index).copied().unwrap_or(0)
}

/// The byte `distance` places before `index`.
pub fn back(text: &str, index: usize, distance: usize) -> u8 {
    at(text, index.wrapping_sub(distance))
}

pub fn part(text: &str, span: Range<usize>) -> &str {
    text.get(span).unwrap_or_default()
}

pub fn rest(text: &str, start: usize) -> &str {
    text.get(start..).unwrap_or_default()
}

/// Where the run of accepted bytes that begins at `start` ends.
pub fn run_end(text: &str, start: usize, accept: impl Fn(u8) -> bool) -> usize {
    start + text.as_bytes().get(start..).unwrap_or_default().iter().take_while(|byte| accept(**byte)).count()
}

/// Where the run of accepted bytes that ends at `end` begins, looking back over at most `limit` of them.
pub fn run_start(text: &str, end: usize, limit: usize, accept: impl Fn(u8) -> bool) -> usize {
    let window = text.as_bytes().get(end.saturating_sub(limit)..end).unwrap_or_default();
    text.ceil_char_boundary(end - window.iter().rev().take_while(|byte| accept(**byte)).count())
}

pub fn line_end(text: &str, start: usize) -> usize {
    memchr::memchr(b'\n', text.as_bytes().get(start..).unwrap_or_default()).map_or(text.len(), |length| start + length)
}

pub fn line_start(text: &str, end: usize) -> usize {
    memchr::memrchr(b'\n', text.as_bytes().get(..end).unwrap_or_default()).map_or(0, |newline| newline + 1)
}

/// `span` without the white space at its ends.
pub fn trim(text: &str, span: Range<usize>) -> Range<usize> {
    let tail = part(text, span.clone()).trim_ascii_start();
    let start = span.end - tail.len();
    start..start + tail.trim_ascii_end().len()
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Whether an escape such as `\n` ends at `index`, so that its letter is not part of what follows.
pub fn follows_escape(text: &str, index: usize) -> bool {
    back(text, index, 2) == b'\\' && matches!(back(text, index, 1), b'n' | b'r' | b't')
}

pub fn starts_word(text: &str, index: usize) -> bool {
    !back(text, index, 1).is_ascii_alphanumeric() || follows_escape(text, index)
}
