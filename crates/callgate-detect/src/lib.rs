//! Finds personal data and secrets in text and JSON, and replaces them without breaking what surrounds them.
//!
//! `anchors` skips to the few bytes that a hit must contain, and `search` hands each to the module that can judge it.
//! `walk` and `table` recognise structure, so that a value is read decoded and with the `label` of its key or column.

mod anchors;
mod assignment;
mod bytes;
mod checksum;
mod cues;
mod email;
mod escapes;
mod found;
mod iban;
mod label;
mod number;
mod numeral;
mod password;
mod phone;
mod rewrite;
mod search;
mod source;
mod table;
mod token;
mod walk;

use std::fmt;
use std::ops::Range;

use regex::Regex;

use crate::found::{Found, Kind};
use crate::label::{Fields, Label};
use crate::rewrite::Rewrite;
use crate::search::Search;
use crate::walk::{Path, Walk};

/// What a class of values has in common, as far as policy cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Identity,
    Contact,
    Secret,
    /// A class that the operator named.
    Custom,
}

/// The built-in classes.
pub const CLASSES: &[(&str, Group)] = &[
    ("pesel", Group::Identity),
    ("nip", Group::Identity),
    ("regon", Group::Identity),
    ("id-card", Group::Identity),
    ("national-code", Group::Identity),
    ("ssn", Group::Identity),
    ("card", Group::Identity),
    ("iban", Group::Identity),
    ("email", Group::Contact),
    ("phone", Group::Contact),
    ("secret", Group::Secret),
    ("private-key", Group::Secret),
    ("password", Group::Secret),
];

/// One value that was found.
#[derive(Clone, Debug)]
pub struct Hit<'a> {
    pub class: &'a str,
    pub group: Group,
    /// The rule that found it, such as `github-token`.
    pub detector: &'a str,
    pub value: &'a str,
    /// Where `value` is in the text, or in the decoded string of the document.
    pub span: Range<usize>,
    /// The keys that lead from the document's root to that string. They are not masked.
    pub path: &'a [String],
    /// The value is a JSON number, so its replacement is put in quotes.
    pub was_number: bool,
}

/// The document is not JSON, or is nested too deeply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable;

impl fmt::Display for Unreadable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "not JSON, or nested deeper than {} levels", walk::MAX_DEPTH)
    }
}

impl std::error::Error for Unreadable {}

/// The built-in detectors, with an operator's patterns and restricted fields.
#[derive(Debug, Default)]
pub struct Detector {
    patterns: Vec<(String, Regex)>,
    fields: Fields,
}

impl Detector {
    /// Takes `(class, regular expression)` pairs, whose first group is the value if they have one, and
    /// `(class, field or column name)` pairs.
    pub fn new(patterns: &[(String, String)], fields: &[(String, String)]) -> Result<Self, String> {
        let compile = |(class, pattern): &(String, String)| match Regex::new(pattern) {
            Ok(regex) => Ok((class.clone(), regex)),
            Err(fault) => Err(format!("the pattern for `{class}` is not valid: {fault}")),
        };
        Ok(Self { patterns: patterns.iter().map(compile).collect::<Result<_, _>>()?, fields: Fields::new(fields)? })
    }

    /// Visits the hits in `text`, which is the value of `field`, in order and without overlaps. Where `visit` returns
    /// a replacement, which must need no escaping in JSON, the result is the whole text with it in place.
    pub fn scan(
        &self,
        text: &str,
        field: Option<&str>,
        visit: &mut dyn FnMut(Hit<'_>) -> Option<String>,
    ) -> Option<String> {
        let label = field.map(|name| Label::of(name, &self.fields)).unwrap_or_default();
        let mut search = Search::new(self);
        search.text(text, 0, label);
        let mut rewrite = Rewrite::of(text);
        for found in found::settle(search.found, text) {
            if let Some(replacement) = visit(self.hit(&found, text, &[])) {
                rewrite.replace(found.span, &replacement, found.number);
            }
        }
        rewrite.finish()
    }

    /// Does what [`scan`](Self::scan) does to each key, string and number of a JSON document, and keeps every other byte.
    pub fn scan_json(
        &self,
        json: &str,
        visit: &mut dyn FnMut(Hit<'_>) -> Option<String>,
    ) -> Result<Option<String>, Unreadable> {
        let mut walk = Walk::document(json, &self.fields);
        let mut search = Search::new(self);
        let mut rewrite = Rewrite::of(json);
        let mut path = Path::default();
        while let Some(scalar) = walk.next() {
            let Some(text) = search.scalar(&scalar) else { continue };
            let mut offsets = escapes::Offsets::of(scalar.raw);
            for found in found::settle(std::mem::take(&mut search.found), &text) {
                if let Some(replacement) = visit(self.hit(&found, &text, path.of(&walk))) {
                    let found = scalar.place(found, &mut offsets);
                    rewrite.replace(found.span, &replacement, found.number);
                }
            }
        }
        if walk.is_whole() { Ok(rewrite.finish()) } else { Err(Unreadable) }
    }

    fn hit<'a>(&'a self, found: &Found, text: &'a str, path: &'a [String]) -> Hit<'a> {
        let (class, detector) = match found.kind {
            Kind::Plain(class) => (class, class),
            Kind::Password(detector) => ("password", detector),
            Kind::Secret(detector) => ("secret", detector),
            Kind::Pattern(index) => (self.patterns.get(index).map_or("", |(class, _)| class), "pattern"),
            Kind::Field(index) => (self.fields.class(index), "field"),
        };
        let group = CLASSES.iter().find(|(name, _)| *name == class).map_or(Group::Custom, |(_, group)| *group);
        let value = bytes::part(text, found.span.clone());
        Hit { class, group, detector, value, span: found.span.clone(), path, was_number: found.number.is_some() }
    }
}
