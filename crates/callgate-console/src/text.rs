//! Puts other people's text into a page, where it must stay text and hide nothing.
//!
//! Only this module writes markup around such text. Everything else goes through the templates' own escaping.

use std::fmt::{self, Display, Formatter, Write};

use askama::filters::HtmlSafe;
use callgate_policy::text::is_hidden;
use serde_json::Value;

/// Text in which each character that would not be seen is shown as a boxed code, which no literal text can look like.
pub struct Text(String);

/// A value as indented JSON, whole and with every digit. Copied from the page, it parses to the same value.
pub struct Json(pub Value);

/// One of callgate's own messages, with what it puts between backticks set as code.
pub struct Prose(pub String);

impl HtmlSafe for Prose {}
impl HtmlSafe for Text {}
impl HtmlSafe for Json {}

impl Text {
    pub fn of(text: impl Display) -> Self {
        Self(text.to_string())
    }
}

impl Display for Text {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str("<bdi>")?;
        self.0.chars().try_for_each(|c| character(out, c))?;
        out.write_str("</bdi>")
    }
}

impl Prose {
    /// From a message that was worded to follow a colon.
    pub fn sentence(message: impl Display) -> Self {
        let message = message.to_string();
        let mut rest = message.trim_end_matches('.').chars();
        Self(rest.next().map(|first| format!("{}{}.", first.to_uppercase(), rest.as_str())).unwrap_or_default())
    }
}

impl Display for Prose {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let tags = [("", ""), ("<code>", "</code>")].into_iter().cycle();
        self.0.split('`').zip(tags).try_for_each(|(part, (open, close))| write!(out, "{open}{}{close}", Text::of(part)))
    }
}

impl Json {
    /// How many characters are marked, line ends and tabs aside.
    pub fn unseen(&self) -> usize {
        fn count(value: &Value) -> usize {
            let within = |text: &str| text.chars().filter(|c| is_unseen(*c) && !matches!(c, '\n' | '\t')).count();
            match value {
                Value::String(text) => within(text),
                Value::Array(items) => items.iter().map(count).sum(),
                Value::Object(members) => members.iter().map(|(key, value)| within(key) + count(value)).sum(),
                _ => 0,
            }
        }
        count(&self.0)
    }
}

impl Display for Json {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        value(out, &self.0, 0)
    }
}

fn value(out: &mut Formatter<'_>, shown: &Value, indent: usize) -> fmt::Result {
    match shown {
        Value::String(text) => string(out, text, "string"),
        Value::Array(items) => nested(out, ['[', ']'], items.iter().map(|item| (None, item)), indent),
        Value::Object(members) => nested(out, ['{', '}'], members.iter().map(|(key, item)| (Some(key), item)), indent),
        literal => write!(out, r#"<span class="literal">{literal}</span>"#),
    }
}

fn nested<'a>(
    out: &mut Formatter<'_>,
    [open, close]: [char; 2],
    members: impl Iterator<Item = (Option<&'a String>, &'a Value)>,
    indent: usize,
) -> fmt::Result {
    out.write_char(open)?;
    let mut separator = "";
    for (key, member) in members {
        write!(out, "{}\n{:indent$}  ", std::mem::replace(&mut separator, ","), "")?;
        if let Some(key) = key {
            string(out, key, "key")?;
            out.write_str(": ")?;
        }
        value(out, member, indent + 2)?;
    }
    if !separator.is_empty() {
        write!(out, "\n{:indent$}", "")?;
    }
    out.write_char(close)
}

fn string(out: &mut Formatter<'_>, text: &str, class: &str) -> fmt::Result {
    write!(out, r#"<bdi class="{class}">""#)?;
    for c in text.chars() {
        if matches!(c, '"' | '\\') {
            out.write_char('\\')?;
        }
        character(out, c)?;
    }
    out.write_str("\"</bdi>")
}

fn character(out: &mut Formatter<'_>, c: char) -> fmt::Result {
    match c {
        '<' => out.write_str("&lt;"),
        '>' => out.write_str("&gt;"),
        '&' => out.write_str("&amp;"),
        '\n' => out.write_str(r#"<mark class="space">\n</mark><span class="break"></span>"#),
        '\t' => out.write_str(r#"<mark class="space">\t</mark>"#),
        c if is_unseen(c) => {
            out.write_str("<mark>")?;
            c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            out.write_str("</mark>")
        }
        c => out.write_char(c),
    }
}

/// Besides what is invisible: whatever passes for a plain space.
fn is_unseen(c: char) -> bool {
    is_hidden(c) || (c.is_whitespace() && c != ' ') || c == '\u{2800}'
}

/// A moment, which the script shows in the reader's own zone.
#[derive(Clone, Copy)]
pub struct When {
    time: jiff::Timestamp,
    relative: bool,
}

impl HtmlSafe for When {}

impl When {
    pub fn at(time: jiff::Timestamp) -> Self {
        Self { time, relative: false }
    }

    pub fn at_ms(unix_ms: i64) -> Self {
        Self::at(jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default())
    }

    /// As "3 min. ago".
    pub fn relative(self) -> Self {
        Self { relative: true, ..self }
    }
}

impl Display for When {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (time, relative) = (self.time, if self.relative { " data-relative" } else { "" });
        let plain = time.strftime("%-d %b, %H:%M:%S UTC");
        write!(out, r#"<time datetime="{time:.3}" title="{time:.3}"{relative}>{plain}</time>"#)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_character_cannot_be_imitated_by_its_spelling() {
        assert_eq!(Text::of("a\u{202e}<b>").to_string(), r"<bdi>a<mark>\u202e</mark>&lt;b&gt;</bdi>");
        assert_eq!(Text::of(r"<mark>\u202e").to_string(), r"<bdi>&lt;mark&gt;\u202e</bdi>");
    }
}
