//! Replaces the protected values in one result with placeholders.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use callgate_detect::{Group, Hit};
use memchr::memmem::Finder;
use serde_json::Value;

use super::echoes::Echoes;
use super::placeholders::{self, Masked, placeholder};
use super::screen::{MAX_PLACEHOLDERS, Screened, Screening, is_structure, unreadable};
use crate::manifest::Exception;
use crate::{Bundle, Refusal, json};

/// The class of text that only looks like a placeholder.
const LITERAL: &str = "text";

pub(super) struct Masker<'a> {
    bundle: &'a Bundle,
    how: &'a Screening<'a>,
    pub screened: Screened,
    /// Values in fields that are revealed. They are revealed in the result's other copies too.
    shown: BTreeSet<String>,
}

type Step<'a> = fn(&mut Masker<'a>, &str) -> Result<Option<String>, Refusal>;

impl<'a> Masker<'a> {
    /// Each takes JSON, and gives it back if it changed anything.
    pub const STEPS: [Step<'a>; 5] =
        [Self::find_shown, Self::mask_literals, Self::mask_hits, Self::mask_echoes, Self::mask_blobs];

    pub fn new(bundle: &'a Bundle, how: &'a Screening<'a>, screened: Screened) -> Self {
        Self { bundle, how, screened, shown: BTreeSet::new() }
    }

    fn reveals(&self) -> &'a [Exception] {
        self.how.tool.map_or(&[], |tool| &tool.data.reveals)
    }

    fn find_shown(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        let reveals = self.reveals();
        if reveals.iter().any(|exception| exception.field.is_some()) {
            let note = &mut |hit: Hit<'_>| {
                self.shown.extend(
                    reveals.iter().any(|exception| exception.covers(hit.class, hit.path)).then(|| hit.value.to_owned()),
                );
                None
            };
            self.bundle.detector.scan_json(text, note).map_err(unreadable)?;
        }
        Ok(None)
    }

    /// No upstream is ever sent a placeholder, so one in a result is the upstream's own text. Unless it is given a
    /// placeholder itself, the file that holds it could never be saved.
    fn mask_literals(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        // A notification is not saved anywhere, and may have been masked before.
        let text = if self.how.tool.is_some() { text } else { "" };
        Ok(placeholders::replace(text, |literal| {
            self.issue(Masked { class: LITERAL.to_owned(), value: literal.to_owned(), was_number: false })
        }))
    }

    fn mask_hits(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        self.bundle
            .detector
            .scan_json(text, &mut |hit| if is_structure(hit.path) { None } else { self.mask(&hit) })
            .map_err(unreadable)
    }

    fn mask(&mut self, hit: &Hit<'_>) -> Option<String> {
        if self.shown.contains(hit.value)
            || self.reveals().iter().any(|exception| exception.covers(hit.class, hit.path))
        {
            self.screened.findings.revealed.insert(hit.class.to_owned());
            self.screened.findings.exposes |= matches!(hit.group, Group::Identity | Group::Secret);
            return None;
        }
        Some(self.issue(Masked {
            class: hit.class.to_owned(),
            value: hit.value.to_owned(),
            was_number: hit.was_number,
        }))
    }

    fn issue(&mut self, masked: Masked) -> String {
        // A number and a string with the same digits are restored differently.
        let kind = if masked.was_number { &format!("{} number", masked.class) } else { &masked.class };
        let placeholder = placeholder(&masked.class, &(self.how.tag)(kind, &masked.value));
        if !self.screened.issued.contains_key(&placeholder) && self.screened.issued.len() <= MAX_PLACEHOLDERS {
            *self.screened.findings.masked.entry(masked.class.clone()).or_default() += 1;
            self.screened.issued.insert(placeholder.clone(), masked);
        }
        placeholder
    }

    /// Values that need their context to be found, such as passwords, and have been found once.
    fn echoes(&self, more: &[Masked]) -> Option<Echoes> {
        let hidden = |masked: &&Masked| {
            let revealed = self.shown.contains(&masked.value)
                || self.reveals().iter().any(|exception| exception.covers(&masked.class, &[]));
            !revealed && masked.class != LITERAL
        };
        let found = self.screened.issued.values().filter(|masked| masked.class != "email");
        Echoes::new(self.how.known.iter().chain(more).chain(found).filter(hidden))
    }

    fn mask_echoes(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        let Some(echoes) = self.echoes(&self.in_columns(text)).filter(|echoes| echoes.may_be_in(text)) else {
            return Ok(None);
        };
        let mut value = json::parse_result(text).map_err(unreadable)?;
        Ok(echoes.mask(&mut value, &mut Vec::new(), &mut |masked| self.issue(masked)).then(|| value.to_string()))
    }

    /// Rows may come without their column names. The query's own give the context that an identity number needs.
    fn in_columns(&self, text: &str) -> Vec<Masked> {
        let mut found = Vec::new();
        for column in self.how.columns {
            for number in text.split(|c: char| !c.is_ascii_digit()).filter(|run| (9..=14).contains(&run.len())) {
                self.bundle.detector.scan(number, Some(column), &mut |hit| {
                    found.extend((hit.group == Group::Identity).then(|| Masked {
                        class: hit.class.to_owned(),
                        value: hit.value.to_owned(),
                        was_number: false,
                    }));
                    None
                });
            }
        }
        found
    }

    /// An embedded resource may carry text in base64, in the structured content too.
    fn mask_blobs(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        static KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"blob\""));
        if KEY.find(text.as_bytes()).is_none() {
            return Ok(None);
        }
        let (mut value, mut changed) = (json::parse_result(text).map_err(unreadable)?, false);
        let (mut pending, echoes) = (vec![&mut value], self.echoes(&[]));
        while let Some(value) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(members) => members.iter_mut().for_each(|(key, member)| match member {
                    Value::String(blob) if key == "blob" => changed |= self.mask_blob(blob, echoes.as_ref()).is_some(),
                    other => pending.push(other),
                }),
                _ => {}
            }
        }
        Ok(changed.then(|| value.to_string()))
    }

    /// Nothing if it is unchanged. Text in an older encoding is read a byte to a character, which loses nothing.
    fn mask_blob(&mut self, blob: &mut String, echoes: Option<&Echoes>) -> Option<()> {
        let bytes = STANDARD.decode(blob.replace(char::is_whitespace, "")).ok().filter(|bytes| !bytes.contains(&0))?;
        let (is_utf8, decoded) = String::from_utf8(bytes).map_or_else(
            |error| (false, error.as_bytes().iter().copied().map(char::from).collect()),
            |text| (true, text),
        );
        let masked = self.bundle.detector.scan(&decoded, None, &mut |hit| self.mask(&hit));
        let (found, mut masked) = (masked.is_some(), masked.unwrap_or(decoded));
        (echoes.is_some_and(|echoes| echoes.mask_text(&mut masked, &mut |masked| self.issue(masked))) || found)
            .then_some(())?;
        *blob = STANDARD.encode(if is_utf8 {
            masked.into_bytes()
        } else {
            masked.chars().filter_map(|c| u8::try_from(c).ok()).collect()
        });
        Some(())
    }
}
