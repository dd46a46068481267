//! Finds further copies of values that have been masked once.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

use super::placeholders::Masked;
use super::screen::is_structure;

pub(super) struct Echoes {
    known: Vec<Masked>,
    finder: AhoCorasick,
}

impl Echoes {
    /// Nothing if there is no value to look for. A short one or a plain word is not: masking it everywhere would
    /// spoil the text, and give it away.
    pub fn new<'a>(values: impl Iterator<Item = &'a Masked>) -> Option<Self> {
        let telling = |masked: &&Masked| {
            masked.value.len() >= 6
                && (masked.value.len() > 12 || !masked.value.bytes().all(|byte| byte.is_ascii_lowercase()))
        };
        let known: Vec<_> = values.filter(telling).cloned().collect();
        known.first()?;
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
        Some(Self { finder: builder.build(known.iter().map(|masked| &masked.value)).ok()?, known })
    }

    /// False if a JSON text plainly holds none of the values.
    pub fn may_be_in(&self, json: &str) -> bool {
        // JSON may spell any other character with an escape.
        let plain =
            |masked: &Masked| masked.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_.".contains(&byte));
        !self.known.iter().all(plain) || self.finder.is_match(json)
    }

    /// Returns whether anything was replaced.
    pub fn mask(&self, value: &mut Value, path: &mut Vec<String>, issue: &mut impl FnMut(Masked) -> String) -> bool {
        match value {
            _ if !value.is_array() && !value.is_object() && is_structure(path) => false,
            Value::String(text) => self.mask_text(text, issue),
            Value::Number(number) => {
                let whole = self.finder.find(number.as_str()).filter(|found| found.len() == number.as_str().len());
                let known = whole.and_then(|found| self.known.get(found.pattern().as_usize()));
                known.map(|known| *value = issue(Masked { was_number: true, ..known.clone() }).into()).is_some()
            }
            Value::Array(items) => items.iter_mut().fold(false, |changed, item| self.mask(item, path, issue) | changed),
            Value::Object(members) => {
                std::mem::take(members).into_iter().fold(false, |changed, (mut key, mut member)| {
                    path.push(key.clone());
                    let here = self.mask(&mut member, path, issue) | self.mask_text(&mut key, issue);
                    path.pop();
                    members.insert(key, member);
                    changed | here
                })
            }
            _ => false,
        }
    }

    pub fn mask_text(&self, text: &mut String, issue: &mut impl FnMut(Masked) -> String) -> bool {
        let is_json = text.trim_start().starts_with(['[', '{']);
        let (mut masked_text, mut copied) = (String::new(), 0);
        let mut placeholders = super::placeholders::spans(text).peekable();
        for found in self.finder.find_iter(text.as_str()) {
            let (Some(before), Some(after), Some(known)) =
                (text.get(..found.start()), text.get(found.end()..), self.known.get(found.pattern().as_usize()))
            else {
                continue;
            };
            while placeholders.next_if(|span| span.end <= found.start()).is_some() {}
            let digits = known.value.bytes().all(|byte| byte.is_ascii_digit());
            // A long secret is itself wherever it stands. Digits or a short one may be part of something else.
            let glued =
                |c: char| if digits { c.is_ascii_digit() } else { known.value.len() < 8 && c.is_alphanumeric() };
            if before.ends_with(glued)
                || after.starts_with(glued)
                || before.ends_with('\\')
                || placeholders.peek().is_some_and(|span| span.start < found.end())
            {
                continue;
            }
            // Bare digits in JSON are a number, which needs quotes to stay JSON.
            let bare = is_json
                && digits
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
        drop(placeholders);
        if copied > 0 {
            *text = masked_text + text.get(copied..).unwrap_or_default();
        }
        copied > 0
    }
}
