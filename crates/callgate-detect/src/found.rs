//! Hits as the detectors report them, and the step that makes them ordered, disjoint and free of placeholders.

use std::cmp::Reverse;
use std::ops::Range;

use crate::bytes::{at, part, rest, run_end};

pub const PLACEHOLDER: &str = "[[masked:";

/// Where two hits cover the same text, the earlier kind names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A token format, by its detector's name.
    Secret(&'static str),
    Password(&'static str),
    Field(u16),
    Pattern(usize),
    /// A class that has one detector.
    Plain(&'static str),
}

impl Kind {
    /// A secret that is known only by the name that it is assigned to.
    pub const NAMED_SECRET: Self = Self::Secret("named-secret");
}

#[derive(Clone, Debug)]
pub struct Found {
    pub span: Range<usize>,
    pub kind: Kind,
    /// For a JSON number, how many strings enclose it: the quotes that it gains are escaped that many times.
    pub number: Option<u8>,
}

impl Found {
    pub fn new(span: Range<usize>, kind: Kind) -> Self {
        Self { span, kind, number: None }
    }
}

/// Sorts the hits and joins those that overlap, so that no part of either is left showing.
pub fn merge(found: &mut Vec<Found>) {
    found.sort_by_key(|hit| (hit.span.start, Reverse(hit.span.end), hit.kind == Kind::NAMED_SECRET, hit.kind));
    found.dedup_by(|later, earlier| {
        let overlaps = later.span.start < earlier.span.end;
        if overlaps {
            earlier.span.end = earlier.span.end.max(later.span.end);
        }
        overlaps
    });
}

/// Merges the hits and cuts out of them what is already masked.
pub fn settle(mut found: Vec<Found>, text: &str) -> Vec<Found> {
    merge(&mut found);
    if found.is_empty() || !text.contains(PLACEHOLDER) {
        return found;
    }
    let mut masks = text.match_indices(PLACEHOLDER).filter_map(|(start, _)| placeholder(text, start)).peekable();
    let mut kept = Vec::new();
    for hit in found {
        let mut keep = |span: Range<usize>| {
            if span == hit.span || part(text, span.clone()).contains(char::is_alphanumeric) {
                kept.push(Found { span, ..hit });
            }
        };
        let mut start = hit.span.start;
        while let Some(mask) = masks.peek().filter(|mask| mask.start < hit.span.end) {
            keep(start..mask.start);
            start = start.max(mask.end);
            if mask.end > hit.span.end {
                break;
            }
            masks.next();
        }
        keep(start..hit.span.end);
    }
    kept
}

fn placeholder(text: &str, start: usize) -> Option<Range<usize>> {
    let class = run_end(text, start + PLACEHOLDER.len(), |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let end = run_end(text, class + 1, |byte| byte.is_ascii_hexdigit());
    (at(text, class) == b':' && rest(text, end).starts_with("]]")).then_some(start..end + 2)
}
