//! Finds further copies of values that have been masked once.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

use super::placeholders::Masked;
use super::screen::is_structure;

pub(super) struct Echoes<'a> {
    known: &'a [Masked],
    finder: AhoCorasick,
}

impl<'a> Echoes<'a> {
    /// Nothing if the JSON text plainly holds none of the values.
    pub fn new(known: &'a [Masked], json: &str) -> Option<Self> {
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
        let finder = builder.build(known.iter().map(|masked| &masked.value)).ok().filter(|_| !known.is_empty())?;
        // JSON may spell any other character with an escape.
        let plain =
            |masked: &Masked| masked.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_.".contains(&byte));
        (!known.iter().all(plain) || finder.is_match(json)).then_some(Self { known, finder })
    }

    /// Returns whether anything was replaced.
    pub fn mask(&self, value: &mut Value, path: &mut Vec<String>, issue: &mut impl FnMut(Masked) -> String) -> bool {
        match value {
            Value::String(text) if !is_structure(path) => self.mask_text(text, issue),
            Value::Array(items) => items.iter_mut().fold(false, |changed, item| self.mask(item, path, issue) | changed),
            Value::Object(members) => members.iter_mut().fold(false, |changed, (key, member)| {
                path.push(key.clone());
                let here = self.mask(member, path, issue);
                path.pop();
                changed | here
            }),
            _ => false,
        }
    }

    fn mask_text(&self, text: &mut String, issue: &mut impl FnMut(Masked) -> String) -> bool {
        let is_json = text.trim_start().starts_with(['[', '{']);
        let (mut masked_text, mut copied) = (String::new(), 0);
        for found in self.finder.find_iter(text.as_str()) {
            let (Some(before), Some(after), Some(known)) =
                (text.get(..found.start()), text.get(found.end()..), self.known.get(found.pattern().as_usize()))
            else {
                continue;
            };
            let after_escape = ["\\n", "\\t", "\\r"].iter().any(|escape| before.ends_with(escape));
            let inside_word =
                (before.ends_with(char::is_alphanumeric) && !after_escape) || after.starts_with(char::is_alphanumeric);
            if inside_word || before.ends_with("[[masked:") || before.ends_with('\\') {
                continue;
            }
            // Bare digits in JSON are a number, which needs quotes to stay JSON.
            let bare = is_json
                && known.value.bytes().all(|byte| byte.is_ascii_digit())
                && before.trim_end().ends_with([':', ',', '['])
                && after.trim_start().starts_with([',', '}', ']']);
            let quote = if bare { "\"" } else { "" };
            masked_text.extend([
                before.get(copied..).unwrap_or_default(),
                quote,
                &issue(Masked { was_number: bare, ..known.clone() }),
                quote,
            ]);
            copied = found.end();
        }
        if copied > 0 {
            *text = masked_text + text.get(copied..).unwrap_or_default();
        }
        copied > 0
    }
}
