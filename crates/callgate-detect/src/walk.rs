//! Walks over JSON, or Python's way of printing the same, and yields each scalar with the label that applies to it.
//!
//! It never goes back. Where the structure ends early, as in a result that was cut, it stops before the first token
//! that does not fit, and the caller reads on from there as plain text.

use crate::bytes::{at, is_word, part, rest, run_end};
use crate::cues::Cues;
use crate::escapes::{Offsets, closing_quote, decode};
use crate::found::{Found, PLACEHOLDER};
use crate::label::{Fields, Label};

pub const MAX_DEPTH: usize = 256;

pub struct Scalar<'a> {
    /// As written, without quotes.
    pub raw: &'a str,
    pub start: usize,
    pub is_number: bool,
    pub label: Label,
}

impl Scalar<'_> {
    /// Moves a hit in the decoded scalar to its place in the text that was walked.
    pub fn place(&self, found: Found, offsets: &mut Offsets<'_>) -> Found {
        let span = self.start + offsets.raw(found.span.start)..self.start + offsets.raw(found.span.end);
        Found { span, number: found.number.map(|depth| depth + u8::from(!self.is_number)), ..found }
    }
}

/// The part that a value plays in `{"columns": […], "rows": [[…]]}`.
#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    None,
    Columns,
    Column,
    Rows,
    Row,
}

#[derive(Clone, Copy, Default)]
struct Frame<'a> {
    is_object: bool,
    label: Label,
    role: Role,
    /// How many commas have been passed.
    index: usize,
    key: Option<&'a str>,
    /// The label of the current member's value.
    member: Label,
    has_columns: bool,
}

pub struct Walk<'a> {
    text: &'a str,
    fields: &'a Fields,
    pub position: usize,
    is_document: bool,
    pub finished: bool,
    /// How far the text has been searched for columns that follow their rows.
    scouted: usize,
    frame: Frame<'a>,
    outer: Vec<Frame<'a>>,
    columns: Vec<Label>,
    /// The label that `{"name": "password", "value": …}` gives to its value.
    named: Option<&'a str>,
    /// Rows repeat their keys, so the labels of recent ones are kept.
    recent: [(&'a str, Label); 32],
}

impl<'a> Walk<'a> {
    pub fn document(text: &'a str, fields: &'a Fields) -> Self {
        Self { is_document: true, ..Self::embedded(text, 0, Label::default(), fields) }
    }

    pub fn embedded(text: &'a str, position: usize, label: Label, fields: &'a Fields) -> Self {
        let frame = Frame { member: label, ..Frame::default() };
        let (outer, columns, recent) = Default::default();
        Self {
            text,
            fields,
            position,
            is_document: false,
            finished: false,
            scouted: 0,
            frame,
            outer,
            columns,
            named: None,
            recent,
        }
    }

    /// Whether the text was one value and nothing more.
    pub fn is_whole(&self) -> bool {
        self.finished && rest(self.text, self.position).trim_ascii().is_empty()
    }

    pub fn next(&mut self) -> Option<Scalar<'a>> {
        while !self.finished {
            let start = self.skip_space(self.position);
            match at(self.text, start) {
                b'"' | b'\'' => return self.string(start),
                b'0'..=b'9' | b'-' => return self.number(start),
                b',' => {
                    self.frame.index += 1;
                    self.frame.key = None;
                    self.position = start + 1;
                }
                b'[' if at(self.text, start + 2) == b'm' && rest(self.text, start).starts_with(PLACEHOLDER) => break,
                b'{' | b'[' | b'(' => self.open(start)?,
                b'}' | b']' | b')' => {
                    self.frame = self.outer.pop()?;
                    self.named = None;
                    self.end_value(start + 1);
                }
                _ => self.word(start)?,
            }
        }
        None
    }

    fn skip_space(&self, mut index: usize) -> usize {
        while at(self.text, index).is_ascii_whitespace() {
            index += 1;
        }
        index
    }

    fn end_value(&mut self, end: usize) {
        self.position = end;
        self.finished = self.outer.is_empty();
    }

    fn value_can_end(&self, end: usize) -> bool {
        matches!(at(self.text, self.skip_space(end)), b',' | b'}' | b']' | b')') || self.outer.is_empty()
    }

    fn label(&self) -> Label {
        let column = (self.frame.role == Role::Row).then(|| self.columns.get(self.frame.index)).flatten();
        column.map_or(self.frame.member, |column| column.within(self.frame.label))
    }

    fn open(&mut self, start: usize) -> Option<()> {
        if self.is_document && self.outer.len() == MAX_DEPTH {
            return None;
        }
        let is_object = at(self.text, start) == b'{';
        let role = match (self.frame.role, self.frame.key, is_object) {
            (Role::Columns, ..) => Role::Column,
            (Role::Rows, _, false) => Role::Row,
            (_, Some("columns" | "column_names" | "columnNames" | "cols" | "fields" | "headers"), false) => {
                self.columns.clear();
                self.frame.has_columns = true;
                Role::Columns
            }
            (_, Some("rows" | "data" | "values" | "records" | "results"), false) => Role::Rows,
            _ => Role::None,
        };
        if role == Role::Rows && !self.frame.has_columns && at(self.text, self.skip_space(start + 1)) == b'[' {
            self.scout(start);
        }
        let label = self.label();
        let frame = Frame { is_object, label, role, member: label, ..Frame::default() };
        self.outer.push(std::mem::replace(&mut self.frame, frame));
        self.position = start + 1;
        Some(())
    }

    /// Looks in the rest of the current object for the columns of the rows that open at `start`.
    fn scout(&mut self, start: usize) {
        if start < self.scouted {
            return;
        }
        let ahead = Self::embedded(self.text, start, Label::default(), self.fields);
        let mut ahead = Self { scouted: usize::MAX, frame: self.frame, outer: vec![Frame::default()], ..ahead };
        while ahead.next().is_some() {}
        self.scouted = ahead.position;
        if !ahead.columns.is_empty() {
            self.columns = ahead.columns;
        }
    }

    fn string(&mut self, open: usize) -> Option<Scalar<'a>> {
        let close = closing_quote(self.text, open)?;
        let raw = part(self.text, open + 1..close);
        let scalar = Scalar { raw, start: open + 1, is_number: false, label: Label::default() };
        let next = self.skip_space(close + 1);
        if self.frame.is_object && at(self.text, next) == b':' {
            let named = self.named.filter(|_| matches!(raw, "value" | "Value"));
            self.frame.member = self.label_of(named.unwrap_or(raw)).within(self.frame.label);
            self.frame.key = Some(raw);
            self.position = next + 1;
            return Some(scalar);
        } else if !self.value_can_end(next) {
            return None;
        }
        let is_name = matches!(self.frame.key, Some("name" | "Name" | "key" | "Key"));
        if is_name {
            self.named = Some(raw).filter(|name| name.len() <= 64);
        }
        let mut label = self.label();
        let heads = self.frame.role == Role::Column && (is_name || !self.frame.is_object && self.frame.index == 0);
        if self.frame.role == Role::Columns || heads {
            let column = self.label_of(raw);
            self.columns.push(column);
            label = Label { field: self.frame.label.field, ..Label::default() };
        }
        self.end_value(close + 1);
        Some(Scalar { label, ..scalar })
    }

    fn label_of(&mut self, key: &'a str) -> Label {
        let hash = key.len() * 7 + usize::from(at(key, 0)) * 3 + usize::from(at(key, key.len() / 2));
        let Some(slot) = self.recent.get_mut(hash % 32) else { return Label::default() };
        if slot.0 != key {
            let mut label = Label::of(&decode(key), self.fields);
            // `createdAt`, `started_at`: in a sentence, "at" is more likely to lead to a telephone number.
            if key.ends_with("At") || key.ends_with("_at") {
                label.cues = Cues::MACHINE;
            }
            *slot = (key, label);
        }
        slot.1
    }

    fn number(&mut self, start: usize) -> Option<Scalar<'a>> {
        let digits = |from| run_end(self.text, from, |byte| byte.is_ascii_digit());
        let first = start + usize::from(at(self.text, start) == b'-');
        let mut end = digits(first);
        if end == first || at(self.text, first) == b'0' && end > first + 1 {
            return None;
        }
        if at(self.text, end) == b'.' {
            end = digits(end + 1);
        }
        if matches!(at(self.text, end), b'e' | b'E') {
            end = digits(end + 1 + usize::from(matches!(at(self.text, end + 1), b'+' | b'-')));
        }
        self.value_can_end(end).then(|| {
            self.end_value(end);
            Scalar { raw: part(self.text, start..end), start, is_number: true, label: self.label() }
        })
    }

    /// Constants, and in Python's output also `Decimal(…)`, `b'…'` and `name=…`.
    fn word(&mut self, start: usize) -> Option<()> {
        let end = run_end(self.text, start, |byte| is_word(byte) || byte == b'.');
        match (part(self.text, start..end), at(self.text, end)) {
            ("true" | "false" | "null" | "True" | "False" | "None" | "NaN" | "nan", _) => self.end_value(end),
            ("", _) => return None,
            (_, b'(') | ("b" | "u", b'\'') => self.position = end,
            ("tzinfo", b'=') => self.position = end + 1,
            ("datetime.timezone.utc", _) => self.position = end,
            _ => return None,
        }
        Some(())
    }
}

/// The decoded keys that lead to where a walk stands. Hits under the same keys decode them once.
#[derive(Default)]
pub struct Path<'a> {
    raw: Vec<&'a str>,
    decoded: Vec<String>,
}

impl<'a> Path<'a> {
    pub fn of(&mut self, walk: &Walk<'a>) -> &[String] {
        // A hit in a key has the path of its object, so that the path does not repeat the value.
        let in_key = part(walk.text, 0..walk.position).ends_with(':');
        let keys = walk.outer.iter().chain((!in_key).then_some(&walk.frame)).filter_map(|frame| frame.key);
        let same = keys.clone().zip(&self.raw).take_while(|(key, known)| std::ptr::eq(*key, **known)).count();
        self.raw.truncate(same);
        self.decoded.truncate(same);
        for key in keys.skip(same) {
            self.raw.push(key);
            self.decoded.push(decode(key).into_owned());
        }
        &self.decoded
    }
}
