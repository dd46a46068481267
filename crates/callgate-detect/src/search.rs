//! The search through one text: hands each anchor to its detector, and descends into structures and string literals.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr2, memrchr2};

use crate::anchors::{self, Anchor, Anchors, LONG_WORD};
use crate::bytes::{at, back, line_end, line_start, part, rest, run_end, run_start, starts_word};
use crate::cues::{self, Cues};
use crate::escapes::{self, Offsets};
use crate::found::{self, Found, Kind};
use crate::label::Label;
use crate::number::FEWEST_DIGITS;
use crate::numeral::Numeral;
use crate::table::{LONGEST_HEADING, NO_DELIMITER};
use crate::walk::{Scalar, Walk};
use crate::{Detector, email, number, source, token};

/// Each level of strings within strings reads its text again, so a bound on them keeps the search linear.
const MAX_LEVELS: u8 = 32;

pub struct Search<'a> {
    pub detector: &'a Detector,
    /// In no order, and possibly overlapping.
    pub found: Vec<Found>,
    level: u8,
    /// The text is a source file, or a string in one.
    pub in_source: bool,
}

/// How far each kind of look around an anchor has read in one text, so that none reads the same bytes twice.
#[derive(Default)]
struct Progress {
    tokens: usize,
    numbers: usize,
    headings: usize,
    literals: usize,
    /// The end of the last structure. The plain text since then has yet to meet the operator's patterns.
    plain: usize,
}

impl<'a> Search<'a> {
    pub fn new(detector: &'a Detector) -> Self {
        Self { detector, found: Vec::new(), level: 0, in_source: false }
    }

    fn inner(&self) -> Self {
        Self { found: Vec::new(), level: self.level + 1, ..*self }
    }

    pub fn report(&mut self, base: usize, found: Found) {
        if !found.span.is_empty() {
            self.found.push(Found { span: base + found.span.start..base + found.span.end, ..found });
        }
    }

    /// Searches a decoded value, and reports its hits as if it began at `base`.
    pub fn text(&mut self, text: &str, base: usize, label: Label) {
        if let Some(field) = label.field {
            return self.report(base, Found::new(0..text.len(), Kind::Field(field)));
        }
        let first_break = memchr2(b'\r', b'\n', text.as_bytes()).unwrap_or(text.len());
        if at(text, first_break) == b'\r' && at(text, first_break + 1) != b'\n' {
            // Lines that end in a lone carriage return. Every position stays the same.
            return self.text(&text.replace("\r\n", " \n").replace('\r', "\n"), base, label);
        }
        let is_structure = || text.starts_with("{\"") && text.ends_with('}');
        if let Some((start, kind)) = label.credential.filter(|_| !is_structure()).and_then(|name| name.judge(text)) {
            self.report(base, Found::new(start..text.len(), kind));
        }
        let outer = self.in_source;
        self.in_source = outer || source::is_source(text);
        let mut progress = Progress::default();
        let mut from = 0;
        if let Some(delimiter) = self.first_line_delimiter(text) {
            from = self.rows(text, base, 0, delimiter, &mut progress).unwrap_or(0);
        }
        let mut anchors = Anchors::of(text);
        while let Some(anchor) = anchors.next(from) {
            match anchor {
                Anchor::LongWord(index) if index >= progress.tokens => {
                    let start = (index + 1 - LONG_WORD).max(progress.plain);
                    progress.tokens = token::find_all(text, start, |found| self.report(base, found));
                }
                Anchor::LongWord(_) => {}
                Anchor::Sign(index) => from = self.sign(text, base, index, label, &mut progress).unwrap_or(from),
            }
        }
        self.patterns(text, base, progress.plain..text.len());
        self.in_source = outer;
    }

    pub fn cell(&mut self, text: &str, base: usize, label: Label) {
        self.level += 1;
        if !self.is_trivial(text, label) {
            self.text(text, base, label);
        }
        self.level -= 1;
    }

    /// Deals with the anchor at `index`, and returns where to go on if anything can be skipped.
    fn sign(&mut self, text: &str, base: usize, index: usize, label: Label, progress: &mut Progress) -> Option<usize> {
        match at(text, index) {
            // The search goes on inside an address, whose ends may be parts of other hits.
            b'@' => self.report(base, email::find(text, index, label.cues, self.in_source)?),
            b':' | b'=' => return self.assignment(text, base, index),
            b'{' | b'[' if opens_structure(text, index) => {
                let near =
                    if matches!(back(text, index, 1), 0 | b'\n') { Cues::NONE } else { cues::before(text, index) };
                let cues = if near.has(Cues::PERSONAL | Cues::MACHINE | Cues::CREDIT) { near } else { label.cues };
                let end = self.structure(text, base, index, Label { cues, ..Label::default() })?;
                return Some(self.pass(text, base, index..end, progress));
            }
            b'\\' => return self.literal(text, base, index, label, progress),
            b'|' if text.starts_with("-[ RECORD") => return self.assignment(text, base, index),
            delimiter @ (b',' | b';' | b'\t' | b'|') if index >= progress.headings => {
                progress.headings = line_end(text, index);
                return self.rows(text, base, line_start(text, index), delimiter, progress);
            }
            b'-' if back(text, index, 1) == b'\n' && at(text, index + 5) != b'B' => {
                return self.rows(text, base, line_start(text, index - 1), NO_DELIMITER, progress);
            }
            b'-' => {
                let key = token::private_key(text, index)?;
                let end = key.span.end;
                self.report(base, key);
                return Some(end);
            }
            b'0'..=b'9' | 0x80.. if index >= progress.numbers => match number::find(text, index, label.cues) {
                Ok(found) => {
                    progress.numbers = found.span.end;
                    self.report(base, found);
                }
                Err(next) => progress.numbers = next,
            },
            _ => {}
        }
        None
    }

    /// A first line may head a table without any anchor in it: one with a single column, or a space after each comma.
    fn first_line_delimiter(&self, text: &str) -> Option<u8> {
        let head = text.as_bytes().get(..text.len().min(4 * LONGEST_HEADING))?;
        let line = head.get(..memchr::memchr(b'\n', head)?)?;
        Some([b',', b';'].into_iter().find(|delimiter| line.contains(delimiter)).unwrap_or(NO_DELIMITER))
    }

    fn rows(&mut self, text: &str, base: usize, start: usize, delimiter: u8, progress: &mut Progress) -> Option<usize> {
        // A cell that holds a table of its own would be read once for each table around it.
        (self.level < MAX_LEVELS && start >= progress.plain).then_some(())?;
        let rows = self.table(text, base, start, delimiter)?;
        token::find_all(part(text, 0..rows.start), start, |found| self.report(base, found));
        Some(self.pass(text, base, rows, progress))
    }

    /// Notes that `span` was searched as a structure, and returns its end.
    fn pass(&mut self, text: &str, base: usize, span: Range<usize>, progress: &mut Progress) -> usize {
        self.patterns(text, base, progress.plain..span.start);
        progress.plain = span.end;
        span.end
    }

    fn patterns(&mut self, text: &str, base: usize, span: Range<usize>) {
        for (index, (_, pattern)) in self.detector.patterns.iter().enumerate() {
            for groups in pattern.captures_iter(part(text, span.clone())) {
                let value = groups.get(1).or_else(|| groups.get(0)).map(|value| value.range()).unwrap_or_default();
                self.report(base + span.start, Found::new(value, Kind::Pattern(index)));
            }
        }
    }

    /// Searches the JSON that opens at `start`, and returns how far it reached if it held anything.
    pub fn structure(&mut self, text: &str, base: usize, start: usize, label: Label) -> Option<usize> {
        (self.level < MAX_LEVELS).then_some(())?;
        let mut walk = Walk::embedded(text, start, label, &self.detector.fields);
        let mut inner = self.inner();
        let mut held = false;
        while let Some(scalar) = walk.next() {
            self.absorb(&mut inner, &scalar, base);
            held = true;
        }
        // If the structure breaks off after a key, plain text takes over at the colon and still sees the key.
        let end = walk.position - usize::from(back(text, walk.position, 1) == b':');
        // Brackets alone are passed over too, or a long run of them would be walked once for each.
        (held || walk.finished || end > start + 8).then_some(end)
    }

    fn absorb(&mut self, inner: &mut Search<'_>, scalar: &Scalar<'_>, base: usize) {
        if inner.scalar(scalar).is_some() {
            found::merge(&mut inner.found);
            let mut offsets = Offsets::of(scalar.raw);
            for found in inner.found.drain(..) {
                self.report(base, scalar.place(found, &mut offsets));
            }
        }
    }

    /// Searches, decoded, the string literal around the backslash at `index`. A `\u` escape needs no quotes.
    fn literal(
        &mut self,
        text: &str,
        base: usize,
        index: usize,
        label: Label,
        progress: &mut Progress,
    ) -> Option<usize> {
        (index >= progress.literals && self.level < MAX_LEVELS).then_some(())?;
        let floor = progress.literals.max(progress.plain);
        progress.literals = index;
        let before = text.as_bytes().get(floor..index)?;
        let open = memrchr2(b'"', b'\n', before).map(|open| floor + open);
        let open = open.filter(|open| at(text, *open) == b'"' && !escapes::is_escaped(text, *open));
        let span = match open.and_then(|open| Some(open + 1..escapes::closing_quote(text, open)?)) {
            Some(span) => span,
            None => {
                escapes::code_unit(text, index)?;
                let in_word = |byte: u8| byte > b' ' && byte != b'"';
                run_start(text, index, index - floor, in_word)..run_end(text, index, in_word)
            }
        };
        let cues = label.cues | cues::before(text, span.start);
        let label = Label { cues, ..Label::default() };
        let scalar = Scalar { raw: part(text, span.clone()), start: span.start, is_number: false, label };
        self.absorb(&mut self.inner(), &scalar, base);
        progress.literals = span.end + 1;
        Some(self.pass(text, base, span, progress))
    }

    /// Searches one scalar of a structure. If it has hits, returns the decoded text that their spans are in.
    #[inline]
    pub fn scalar<'t>(&mut self, scalar: &Scalar<'t>) -> Option<Cow<'t, str>> {
        let Scalar { raw, label, .. } = *scalar;
        if scalar.is_number {
            return self.number(raw, label).then_some(Cow::Borrowed(raw));
        } else if self.is_trivial(raw, label) || self.is_quiet(raw, label) {
            return None;
        }
        let text = escapes::decode(raw);
        self.text(&text, 0, label);
        (!self.found.is_empty()).then_some(text)
    }

    /// A JSON number is a hit only under a name that says so, and is replaced whole.
    fn number(&mut self, raw: &str, label: Label) -> bool {
        if label.is_telling() {
            // Data frames print whole numbers as fractions.
            self.text(raw.strip_suffix(".0").unwrap_or(raw), 0, label);
        } else {
            self.patterns(raw, 0, 0..raw.len());
        }
        let Some(kind) = self.found.drain(..).map(|found| found.kind).min() else { return false };
        self.found.push(Found { span: 0..raw.len(), kind, number: Some(0) });
        true
    }

    fn needs_anchor(&self, label: Label) -> bool {
        !label.is_decisive() && self.detector.patterns.is_empty()
    }

    fn is_trivial(&self, text: &str, label: Label) -> bool {
        self.needs_anchor(label) && anchors::is_trivial(text)
    }

    /// Whether a long literal is sure to have no hit, judged without decoding it.
    fn is_quiet(&self, raw: &str, label: Label) -> bool {
        if raw.len() < 2 * LONGEST_HEADING || !self.needs_anchor(label) {
            return false;
        }
        let mut anchors = Anchors::of(raw);
        let mut first_line = true;
        while let Some(anchor) = anchors.next(0) {
            let quiet = match anchor {
                Anchor::LongWord(index) => {
                    let mut quiet = true;
                    token::find_all(raw, index + 1 - LONG_WORD, |_| quiet = false);
                    quiet
                }
                Anchor::Sign(index) if rest(raw, index).starts_with("\\n") => {
                    !std::mem::take(&mut first_line)
                        || index > 4 * LONGEST_HEADING
                        || !self.may_head(part(raw, 0..index))
                }
                Anchor::Sign(index) => {
                    at(raw, index).is_ascii_digit()
                        && starts_word(raw, index)
                        && (1..FEWEST_DIGITS).contains(&Numeral::read(raw, index).digits().len())
                }
            };
            if !quiet {
                return false;
            }
        }
        true
    }

    fn may_head(&self, line: &str) -> bool {
        let names = || line.split([',', ';']).map(|name| name.trim().trim_matches(['*', '`']));
        names().all(|name| name.len() <= LONGEST_HEADING)
            && names().any(|name| Label::of(name, &self.detector.fields).is_telling())
    }
}

/// Whether the bracket at `index` is followed by what only data would be. `[1]` within a sentence is not.
fn opens_structure(text: &str, index: usize) -> bool {
    let first = at(text, run_end(text, index + 1, |byte| byte.is_ascii_whitespace()));
    match (at(text, index), first) {
        (b'[', _) if crate::bytes::is_word(back(text, index, 1)) => false,
        (_, b'"' | b'\'') | (b'[', b'{' | b'[' | b'(') => true,
        (b'[', b'0'..=b'9' | b'-' | b'n' | b't' | b'f') => matches!(back(text, index, 1), 0 | b'\n'),
        _ => false,
    }
}
