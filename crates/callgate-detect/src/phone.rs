//! Telephone numbers. They have no checksum, so each needs a country code, a well-known layout or a word nearby.

use std::ops::Range;

use crate::bytes::{at, back, part, rest, run_end, run_start, starts_word};
use crate::checksum::{all_equal, leading};
use crate::cues::{self, Cues};
use crate::found::{Found, Kind};
use crate::number::{Context, stands_alone};
use crate::numeral::Numeral;

/// `bounded` says that nothing but an extension may be attached to the numeral's end.
pub fn find(numeral: &Numeral, context: &Context<'_>, bounded: bool) -> Option<Found> {
    let text = context.text;
    if !(7..=15).contains(&numeral.digits().len()) {
        return None;
    }
    let end = extension(text, numeral.end()).or(bounded.then(|| numeral.end()))?;
    let mut start = numeral.start;
    let international = back(text, start, 1) == b'+' && starts_word(text, start - 1);
    start -= usize::from(international);
    let closes = part(text, start..end).bytes().find(|byte| matches!(byte, b'(' | b')')) == Some(b')');
    start -= usize::from(closes && back(text, start, 1) == b'(');
    let brackets = |bracket| part(text, start..end).bytes().filter(|byte| *byte == bracket).count();
    if numeral.separators(b')') > 0 && brackets(b'(') != brackets(b')')
        || is_something_else(numeral, text, international)
    {
        return None;
    }
    let found = international && has_country_code(numeral, text) && (numeral.is_grouped() || !context.is_machine())
        || has_known_layout(numeral) && stands_alone(numeral, text) && !context.is_machine()
        || is_named(numeral, context, start..end);
    found.then(|| Found::new(start..end, Kind::Plain("phone")))
}

fn extension(text: &str, end: usize) -> Option<usize> {
    let mark = ["x", " x", " ext. ", " ext ", " wew. "].into_iter().find(|mark| rest(text, end).starts_with(mark))?;
    let last = run_end(text, end + mark.len(), |byte| byte.is_ascii_digit());
    ((1..=5).contains(&(last - end - mark.len())) && !at(text, last).is_ascii_alphanumeric()).then_some(last)
}

/// Dates, times, decimal fractions, versions and IP addresses.
fn is_something_else(numeral: &Numeral, text: &str, international: bool) -> bool {
    let (digits, layout) = (numeral.digits(), numeral.layout());
    let year = |from: usize| matches!(leading(digits.get(from..).unwrap_or_default(), 4), 1900..=2099);
    let octet = |group: &str| group.parse::<u8>().is_ok();
    match numeral.separators(b'.') {
        1 => return !(international && matches!(layout, 19 | 29)),
        3 if part(text, numeral.start..numeral.end()).split([' ', '.']).filter(|group| octet(group)).count() >= 4 => {
            return true;
        }
        _ => {}
    }
    let time = at(text, numeral.end()) == b':' && at(text, numeral.end() + 1).is_ascii_digit()
        || back(text, numeral.start, 1) == b':' && back(text, numeral.start, 2).is_ascii_digit();
    let date = match layout {
        422 | 4222 | 4224 | 4226 => year(0) && numeral.separators(b' ') < 2,
        224 => year(4),
        622 if numeral.separators(b'-') == 2 => return true,
        44 => year(0) && year(4),
        _ => false,
    };
    time || date && !international || all_equal(digits)
}

fn has_country_code(numeral: &Numeral, text: &str) -> bool {
    let digits = numeral.digits();
    // In a diff, `+` marks an added line. Numbers under +1 have eleven digits, which times in that place do not.
    let fits = match digits.first() {
        Some(0) => false,
        Some(1) => digits.len() == 11,
        _ => digits.len() >= if numeral.is_grouped() { 9 } else { 10 },
    };
    fits && back(text, numeral.start, 2) != b'+'
}

/// The North American layouts, and an area code in brackets.
fn has_known_layout(numeral: &Numeral) -> bool {
    let punctuated = numeral.separators(b' ') == 0;
    let bracketed = numeral.separators(b')') > 0;
    match numeral.layout() {
        334 => punctuated || bracketed,
        1334 => leading(numeral.digits(), 1) == 1 && (punctuated || bracketed),
        3334 => leading(numeral.digits(), 3) == 1 && punctuated,
        244 | 254 | 344 | 2322 => bracketed,
        _ => false,
    }
}

fn is_named(numeral: &Numeral, context: &Context<'_>, span: Range<usize>) -> bool {
    let (text, digits, cues) = (context.text, numeral.digits(), context.cues());
    // Seconds and milliseconds since 1970.
    let time = !numeral.is_grouped() && matches!(digits.len(), 10 | 13) && matches!(leading(digits, 2), 14..=19);
    if cues.has(Cues::MACHINE) || time && span.start > 0 {
        return false;
    }
    if cues.has(Cues::PHONE) {
        return true;
    }
    if time || !stands_alone(numeral, text) {
        return false;
    }
    let after = cues::after(text, span.end, 1);
    if numeral.is_grouped() {
        return (cues | after).has(Cues::PHONE | Cues::CALL) && digits.len() <= 12;
    }
    // Bare digits near "call" or "message" are more often an id, unless they are spoken of as a place to reach.
    let lead = || part(text, run_start(text, span.start, 12, |byte| byte != b'\n')..span.start).to_ascii_lowercase();
    let leads = [" at ", " on ", " to ", " me ", "call ", "dial ", "registered ", "desk: ", "office: ", "cell: "];
    let ends_line = || !at(text, run_end(text, span.end + 1, |byte| byte.is_ascii_alphabetic())).eq(&b' ');
    // In "call 123456789 failed", the call is a thing and the number is its id.
    let is_subject = || {
        let verb = part(text, span.end..run_end(text, span.end + 1, |byte| byte.is_ascii_lowercase()));
        verb.ends_with("ed") || matches!(verb, " was" | " is" | " took" | " has")
    };
    (9..=11).contains(&digits.len())
        && !is_subject()
        && (after.has(Cues::PHONE | Cues::CALL) && ends_line()
            || cues.has(Cues::CALL) && Some(lead()).is_some_and(|lead| leads.iter().any(|end| lead.ends_with(end))))
}
