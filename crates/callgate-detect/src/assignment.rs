//! `key: value` and `key=value`, where the key is a credential's name or a restricted field.

use std::ops::Range;

use crate::bytes::{at, back, is_blank, is_word, line_end, part, rest, run_end, run_start, trim};
use crate::escapes::closing_quote;
use crate::found::{Found, Kind};
use crate::label::Label;
use crate::password::{self, Credential};
use crate::search::Search;

impl Search<'_> {
    /// Judges the value after the sign at `sign`, and returns where the search goes on.
    pub fn assignment(&mut self, text: &str, base: usize, sign: usize) -> Option<usize> {
        let is_quote = |byte| matches!(byte, b'"' | b'\'' | b'\\' | b'*' | b'`' | b']');
        let key_end = run_start(text, run_start(text, sign, 40, is_blank), 8, is_quote);
        let lead = part(text, text.ceil_char_boundary(key_end.saturating_sub(64))..key_end);
        let credential = Credential::named(lead);
        if credential.is_none() && self.detector.fields.is_empty() {
            return None;
        }
        let after = sign + 1 + usize::from(matches!((at(text, sign), at(text, sign + 1)), (b'=', b'>') | (b':', b'=')));
        if matches!(at(text, after), b'=' | b':') {
            return None;
        }
        let after = after + if rest(text, after).starts_with("** ") { 2 } else { 0 };
        let start = run_end(text, after, is_blank);
        match self.restricted(lead) {
            Some(field) => self.restricted_value(text, base, sign, start, field),
            None => {
                let key = part(text, run_start(text, key_end, 64, |byte| is_word(byte) || byte == b'/')..key_end);
                let value = literal(text, start).or_else(|| bare_credential(text, key, sign, start))?;
                let written = part(text, value.clone());
                // In code, `PASSWORD = "reset_password"` names something.
                if self.in_source && password::mentions_password(written) && !password::has_digit(written) {
                    return None;
                }
                // In an environment file, a key need not look random.
                let plain = || {
                    let word =
                        written.len() >= 8 && written.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
                    (word && is_shell(text, key, sign) && !password::is_stand_in(written))
                        .then_some((0, Kind::NAMED_SECRET))
                };
                let (offset, kind) = credential?.judge(written).or_else(plain)?;
                self.report(base, Found::new(value.start + offset..value.end, kind));
                // A token format inside the value can still give it a more exact name.
                None
            }
        }
    }

    /// The restricted field that `lead` ends with, whose name may be several words.
    fn restricted(&self, lead: &str) -> Option<u16> {
        let mut start = lead.len();
        for _ in 0..4 {
            start = run_start(lead, start, 64, |byte| is_word(byte) || matches!(byte, b'-' | b'.' | 0x80..));
            if let Some(field) = self.detector.fields.find(rest(lead, start)) {
                return Some(field);
            }
            start = start.checked_sub(1).filter(|space| at(lead, *space) == b' ')?;
        }
        None
    }

    fn restricted_value(&mut self, text: &str, base: usize, sign: usize, start: usize, field: u16) -> Option<usize> {
        let label = Label { field: Some(field), ..Label::default() };
        if matches!(at(text, start), b'{' | b'[')
            && let Some(end) = self.structure(text, base, start, label)
        {
            return Some(end);
        }
        let value = literal(text, start).unwrap_or_else(|| trim(text, start..bare_end(text, sign, start)));
        if at(text, sign) == b':' && matches!(part(text, value.clone()), "" | "|" | ">" | "|-" | ">-") {
            return self.block(text, base, sign, field);
        }
        if !matches!(part(text, value.clone()), "" | "null" | "None" | "NULL") {
            self.report(base, Found::new(value.clone(), Kind::Field(field)));
        }
        Some(value.end)
    }

    /// The lines that are indented below a key, as in YAML.
    fn block(&mut self, text: &str, base: usize, sign: usize, field: u16) -> Option<usize> {
        let first = run_start(text, sign, 200, |byte| byte != b'\n');
        let depth = run_end(text, first, is_blank) - first;
        let mut end = run_end(text, sign + 1, |byte| b" \t\r|>-".contains(&byte));
        while at(text, end) == b'\n' {
            let mut start = run_end(text, end + 1, is_blank);
            let item = rest(text, start).starts_with("- ");
            if start - (end + 1) + usize::from(item) <= depth {
                break;
            }
            start += 2 * usize::from(item);
            end = line_end(text, start);
            let key = run_end(text, start, |byte| is_word(byte) || byte == b'-');
            let keyed = at(text, key) == b':' && at(text, key + 1) <= b' ';
            let value = trim(text, if keyed { key + 1 } else { start }..end);
            let value = literal(text, value.start).filter(|inner| inner.end + 1 == value.end).unwrap_or(value);
            self.report(base, Found::new(value, Kind::Field(field)));
        }
        Some(end)
    }
}

/// The inside of the string that opens at `start`, whose quotes may themselves be escaped.
fn literal(text: &str, start: usize) -> Option<Range<usize>> {
    let open = run_end(text, start, |byte| byte == b'\\');
    if !matches!(at(text, open), b'"' | b'\'') {
        return None;
    } else if open > start {
        let end = run_end(text, open + 1, |byte| !matches!(byte, b'"' | b'\'' | b'\n'));
        return Some(open + 1..run_start(text, end, open - start, |byte| byte == b'\\'));
    }
    // In `"password=" + value + "&"`, the quote closes a string.
    let close = closing_quote(text, open)?;
    let between = part(text, open + 1..close);
    let joins = between.trim_start().starts_with(['+', ',', ')', ';', '%']) && between.contains(' ');
    (!joins && !is_word(at(text, close + 1))).then_some(open + 1..close)
}

/// A value without quotes ends with its line, or where the next pair begins.
fn bare_end(text: &str, sign: usize, start: usize) -> usize {
    let mut end = start;
    loop {
        end = run_end(text, end, |byte| !b"\n\"\\ ,;&}".contains(&byte));
        let key = run_end(text, end, |byte| b" ,;&".contains(&byte));
        let next = run_end(text, key, is_word);
        let pair = next > key && at(text, next) == at(text, sign) && (at(text, sign) == b'=' || at(text, end) != b' ');
        if key == end || pair {
            return end;
        }
        end = key;
    }
}

fn is_tight(text: &str, sign: usize) -> bool {
    at(text, sign) == b'=' && !is_blank(back(text, sign, 1)) && !is_blank(at(text, sign + 1))
}

/// `NAME=value`, as in an environment.
fn is_shell(text: &str, key: &str, sign: usize) -> bool {
    is_tight(text, sign) && !key.contains(|letter: char| letter.is_ascii_lowercase())
}

/// A value without quotes, unless it reads as code: a variable, a type, a call or a sentence.
fn bare_credential(text: &str, key: &str, sign: usize, start: usize) -> Option<Range<usize>> {
    let tight = is_tight(text, sign);
    let shell = is_shell(text, key, sign);
    let from = start + password::scheme_length(rest(text, start));
    let ends = |byte: u8| byte <= b' ' || b"\"'`\\".contains(&byte) || !shell && b",;".contains(&byte);
    // The bound keeps a line of nothing but `password=` linear.
    let window = part(text, 0..text.floor_char_boundary(from + 512));
    let mut end = run_end(window, from, |byte| !ends(byte));
    if let Some((head, _)) = part(text, from..end).split_once('&').filter(|(_, tail)| tight && tail.contains('=')) {
        end = from + head.len();
    }
    let whole = part(text, from..end);
    let value = whole.trim_end_matches([')', '}', '.', ';', ',', ':']);
    let span = start..from + value.len();
    if key.starts_with('/') || whole.starts_with(['{', '<', '[', '&', '*', '(']) || whole.starts_with("${") {
        return None;
    } else if shell || from > start {
        return Some(span);
    }
    let name = value.bytes().all(|byte| is_word(byte) || byte == b'.');
    let last_on_line = matches!(at(text, run_end(text, end, is_blank)), 0 | b'\n' | b'\r' | b'#');
    let code =
        value.contains(['(', '[', '<', '{']) || value.contains("::") || value.contains("->") || value.ends_with('?');
    let data = if code || at(text, end) == b'"' && value.len() < 3 {
        false
    } else if !name {
        value.contains(|sign: char| sign.is_ascii_digit() || "!@#$%^".contains(sign)) || last_on_line || tight
    } else if password::has_digit(value) {
        let member = value.contains('.') && value.len() < 32 || value.contains('_') && !last_on_line && !tight;
        let typed = !tight
            && at(text, end) == b','
            && value.starts_with(|letter: char| letter.is_ascii_uppercase())
            && at(text, end + 1) == b'\n';
        value.len() >= 5 && !member && !typed && (tight || at(text, sign) != b'=' || last_on_line)
    } else {
        // A plain word counts only where code would have put a comma or a bracket after it.
        let closed = value.len() == whole.len() && at(text, end) != b',';
        let word = value.len() >= 6 && !value.contains(['.', '_']) && !password::mentions_password(value);
        let lower = value.starts_with(|letter: char| letter.is_ascii_lowercase());
        word && closed && (tight || lower && last_on_line && at(text, sign) != b'=')
    };
    data.then_some(span)
}
