//! Cuts text into words and values, in one spelling: lower case, ASCII digits, and no Polish accents.

pub(crate) use callgate_policy::text::is_among;
use std::ops::Range;

use callgate_policy::text::is_hidden;

use super::{moments, numbers};

/// The zeros of the Arabic, Persian, Devanagari and full-width digits.
const ZEROS: [u32; 4] = [0x660, 0x6f0, 0x966, 0xff10];

/// A full stop after one of these ends no sentence.
const ABBREVIATIONS: &str = "godz nr no ok tys min np tj ul jan feb mar apr jun jul aug sep sept oct nov dec approx vs";

#[derive(Debug, Clone)]
pub(crate) struct Token {
    pub text: String,
    /// In code points.
    pub span: Range<usize>,
    /// The strongest mark between it and the token before.
    pub gap: Gap,
    pub is_capital: bool,
    /// Between backticks.
    pub is_code: bool,
    /// What is written onto it, such as the `#` of `#7` and the `%` of `7%`.
    pub between: [char; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    Space,
    /// A bracket, a dash or a table's bar.
    Mark,
    Comma,
    Colon,
    Semicolon,
    Stop,
    Line,
}

impl Token {
    /// `words` has spaces between them.
    pub fn is(&self, words: &str) -> bool {
        is_among(&self.text, words)
    }
}

pub(crate) fn tokens(text: &str) -> Vec<Token> {
    // What is not seen cannot part two digits, and nor can Markdown's stars.
    let seen = text.chars().enumerate().filter(|(_, c)| c.is_whitespace() || !(is_hidden(*c) || *c == '*'));
    let (places, written): (Vec<_>, Vec<_>) = seen.unzip();
    let chars = Vec::from_iter(written.iter().copied().map(plain));
    let (mut found, mut at, mut gap, mut is_code) = (Vec::<Token>::new(), 0, Gap::Line, false);
    while let Some(&c) = chars.get(at) {
        let (before, rest) = chars.split_at(at);
        let length = chunk(before.last().copied(), rest);
        if length == 0 {
            is_code = (is_code != (c == '`')) && c != '\n';
            gap = gap.max(match c {
                '.' if found.last().is_some_and(|last| last.is(ABBREVIATIONS)) => Gap::Space,
                other => gap_of(other),
            });
            at += 1;
            continue;
        }
        for piece in pieces(&String::from_iter(rest.iter().take(length))) {
            let end = at + piece.chars().count();
            let place = |at: usize| places.get(at).copied().unwrap_or_default();
            found.push(Token {
                text: piece.to_owned(),
                span: place(at)..place(end - 1) + 1,
                gap: std::mem::replace(&mut gap, Gap::Space),
                is_capital: written.get(at).is_some_and(|c| c.is_uppercase()),
                is_code,
                between: [
                    at.checked_sub(1).filter(|_| !before.ends_with(&['<', '/'])),
                    Some(end + usize::from(chars.get(end..end + 2) == Some(&[' ', '%']))),
                ]
                .map(|at| at.and_then(|at| chars.get(at).copied()).unwrap_or(' ')),
            });
            if chars.get(end + 1).is_some_and(char::is_ascii_digit) {
                gap = Gap::Mark;
            }
            at = end + 1;
        }
        (at, gap) = (before.len() + length, Gap::Space);
    }
    found
}

fn gap_of(c: char) -> Gap {
    match c {
        '\n' => Gap::Line,
        '.' | '!' | '?' | '؟' => Gap::Stop,
        ';' | '؛' => Gap::Semicolon,
        ':' => Gap::Colon,
        ',' | '،' => Gap::Comma,
        ' ' | '`' | '_' | '#' | '\'' => Gap::Space,
        _ => Gap::Mark,
    }
}

fn plain(c: char) -> char {
    if c.is_ascii() {
        return if c.is_ascii_whitespace() && c != '\n' { ' ' } else { c.to_ascii_lowercase() };
    }
    let digit = ZEROS.iter().find_map(|zero| char::from_digit(u32::from(c).checked_sub(*zero)?, 10));
    match c.to_lowercase().next().unwrap_or(c) {
        _ if let Some(digit) = digit => digit,
        '\u{2010}'..='\u{2013}' | '−' => '-',
        '٫' => '.',
        '٬' => ',',
        '’' => '\'',
        c if c.is_whitespace() => ' ',
        c => "ąćęłńóśźż".chars().zip("acelnoszz".chars()).find(|(own, _)| *own == c).map_or(c, |(_, bare)| bare),
    }
}

/// The length of the word or value that `rest` starts with.
fn chunk(before: Option<char>, rest: &[char]) -> usize {
    let mut length = match rest {
        ['-', digit, ..] if digit.is_ascii_digit() && before.is_none_or(|c| " \n(=:|`".contains(c)) => 2,
        [first, ..] if first.is_alphanumeric() => 1,
        _ => return 0,
    };
    loop {
        length += match rest.get(length - 1..).unwrap_or_default() {
            [_, next, ..] if next.is_alphanumeric() => 1,
            [_, ':', '/', '/', address @ ..] => {
                let address = address.split(|c| " \n)>]\"`|".contains(*c)).next().unwrap_or_default();
                let end = address.iter().rposition(|c| !".,;:!?".contains(*c));
                return length + end.map_or(0, |end| end + 4);
            }
            [_, ':', ':', next, ..] if next.is_alphanumeric() => 3,
            [last, ',' | '\'', next, ..] if last.is_ascii_digit() && next.is_ascii_digit() => 2,
            [_, '-' | '.' | '_' | ':' | '/' | '@' | '+', next, ..] if next.is_alphanumeric() => 2,
            _ => return length,
        };
    }
}

/// Parts a range, a list, `id:7` and `twenty-one`. One character lies between two pieces.
fn pieces(chunk: &str) -> Vec<&str> {
    let is_whole = |text: &str| numbers::with_unit(text).is_some() || moments::written(text).next().is_some();
    if chunk.len() > 200 || !chunk.contains(['-', '/', ',', ':']) || is_whole(chunk) {
        return vec![chunk];
    }
    let is_end = |text: &str| is_whole(text) && !(text.len() == "2027-01".len() && text.contains('-'));
    let sides = chunk.match_indices(['-', '/']).filter_map(|(at, _)| Some([chunk.get(..at)?, chunk.get(at + 1..)?]));
    let is_label =
        |(label, value): &(&str, &str)| label.chars().all(char::is_alphabetic) && numbers::digits(value).is_some();
    match () {
        () if let Some(range) = sides.into_iter().find(|ends| ends.iter().all(|end| is_end(end))) => range.into(),
        () if let Some((label, value)) = chunk.split_once(':').filter(is_label) => vec![label, value],
        () if chunk.contains(',') => chunk.split(',').collect(),
        () if chunk.split('-').all(|part| numbers::is_word(part) || numbers::seconds_in(part).is_some()) => {
            chunk.split('-').collect()
        }
        () => vec![chunk],
    }
}
