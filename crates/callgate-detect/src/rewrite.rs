//! Builds a text with some spans replaced, and copies nothing until the first one is.

use std::ops::Range;

use crate::bytes::{part, rest};

pub struct Rewrite<'a> {
    source: &'a str,
    copied: usize,
    out: Option<String>,
}

impl<'a> Rewrite<'a> {
    pub fn of(source: &'a str) -> Self {
        Self { source, copied: 0, out: None }
    }

    /// Spans must come in order. `number` is as in [`Found`](crate::found::Found).
    pub fn replace(&mut self, span: Range<usize>, replacement: &str, number: Option<u8>) {
        let out = self.out.get_or_insert_with(|| String::with_capacity(self.source.len() + replacement.len()));
        let quote = number.map(quote).unwrap_or_default();
        out.extend([part(self.source, self.copied..span.start), &quote, replacement, &quote]);
        self.copied = span.end;
    }

    pub fn finish(self) -> Option<String> {
        self.out.map(|out| out + rest(self.source, self.copied))
    }
}

fn quote(depth: u8) -> String {
    match usize::from(depth) {
        depth @ ..=4 => "\\".repeat((1 << depth) - 1) + "\"",
        // Backslashes double with each level, while this spelling grows by five bytes.
        depth => format!("\\{}u0022", "u005c".repeat(depth - 1)),
    }
}
