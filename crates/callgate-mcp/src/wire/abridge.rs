//! Leaves the long strings out of a JSON text. A large result is mostly a few of them, and passing over one with a
//! vectorised search is several times faster than a parser's loop.

use std::ops::Range;

/// A string this long is left out.
const LONG: usize = 512;

pub(super) struct Abridged {
    /// Valid JSON exactly if the whole text is, UTF-8 aside.
    pub text: Vec<u8>,
    /// Where in `text` something was left out, and how much.
    gaps: Vec<(usize, usize)>,
}

impl Abridged {
    /// Nothing for a text that is short, is not mostly long strings, or has a string that is not valid.
    pub fn of(json: &[u8]) -> Option<Self> {
        if json.len() <= 8 * LONG {
            return None;
        }
        let mut abridged = Self { text: Vec::with_capacity(LONG), gaps: Vec::new() };
        let (mut copied, mut at) = (0, 0);
        while let Some(found) = memchr::memchr(b'"', json.get(at..)?) {
            let start = at + found + 1;
            let end = string_end(json, start)?;
            if end - start >= LONG {
                json.get(start..end)?.iter().copied().fold(u8::MAX, u8::min).checked_sub(b' ')?;
                abridged.text.extend_from_slice(json.get(copied..start)?);
                abridged.gaps.push((abridged.text.len(), end - start));
                copied = end;
            }
            at = end + 1;
            if abridged.text.len() + at - copied > 4 * LONG + at / 4 {
                return None;
            }
        }
        abridged.text.extend_from_slice(json.get(copied..)?);
        Some(abridged)
    }

    /// Where a part of `text` that starts and ends outside any string stands in the whole.
    pub fn place_of(&self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        let whole =
            |at: usize| at + self.gaps.iter().filter(|(gap, _)| *gap < at).map(|(_, length)| length).sum::<usize>();
        whole(start)..whole(start + part.len())
    }
}

/// The position of the closing quote.
fn string_end(json: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        at += match json.get(at..)? {
            [b'"', ..] => return Some(at),
            [_, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [_, b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use crate::wire::{Frame, Kind, Reply};

    #[test]
    fn the_kind_of_a_large_reply_is_what_its_top_level_says() {
        let kind =
            |rest: &str| Reply::Result(format!(r#"{{"text":"{}",{rest}}}"#, "isError ".repeat(999)).into()).kind();
        assert_eq!(kind(r#""isErr\u006fr":true"#), Kind::Complete { failed: true, labelled: false });
        assert_eq!(kind(r#""inner":{"isError":true}"#), Kind::Complete { failed: false, labelled: false });
        assert_eq!(kind(&format!(r#""resultType":"complete{}""#, " ".repeat(999))), Kind::Unknown);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_large_reply_is_read_as_the_parser_alone_would_read_it(odd in "(\\\\[\"\\\\nux]|\\\\u00e[9g]|[\"\t{é])?", first in 0_usize..9000, second in 0_usize..9000) {
            let result = format!(r#"{{"a":["{}{odd}","{}"],"n":1.50}}"#, "x".repeat(first), "y\\n".repeat(second));
            let message = format!(r#"{{"x":"{}","result":{result},"id":7}}"#, "z".repeat(second));
            let expected = serde_json::from_str::<&RawValue>(&message).is_ok().then(|| Reply::Result(result.into()));
            let reply = match Frame::parse(&message.into()) {
                Some(Frame::Response { id: Some(7), reply }) => Some(reply),
                _ => None,
            };
            prop_assert_eq!(reply, expected);
        }
    }
}
