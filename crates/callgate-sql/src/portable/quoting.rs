//! Finds comments and quotes by the rules of SQLite and MySQL themselves, so that no parser's idea of them matters.

use crate::{Dialect, Unreadable};

pub(super) struct Plain {
    /// The text with spaces in place of comments.
    pub(super) text: String,
    /// How many strings and quoted names it has.
    pub(super) quoted: usize,
}

pub(super) fn without_comments(sql: &str, dialect: Dialect) -> Result<Plain, Unreadable> {
    let mysql = dialect == Dialect::Mysql;
    let mut plain = Plain { text: String::with_capacity(sql.len()), quoted: 0 };
    let mut rest = sql;
    while let Some(first) = rest.chars().next() {
        let refuse = |what| Unreadable::at(what, sql, sql.len() - rest.len());
        let comment = comment_length(rest, mysql).map_err(refuse)?;
        let length = match (comment, first) {
            (Some(length), _) => length,
            (None, '\'' | '"' | '`') => {
                plain.quoted += 1;
                quoted_length(rest, mysql && first != '`').map_err(refuse)?
            }
            (None, '[') if !mysql => {
                plain.quoted += 1;
                rest.find(']').ok_or_else(|| refuse("a quote that is not closed"))? + 1
            }
            // SQLite reads `$a(...)` as one parameter, whatever quotes are inside.
            (None, '$' | '@' | ':' | '#') if !mysql && is_array_parameter(rest) => return Err(refuse("a parameter")),
            // These are letters to the servers, and spaces to the parser.
            (None, _) if !first.is_ascii() && first.is_whitespace() || first == '\u{feff}' => {
                return Err(refuse("an unusual space"));
            }
            (None, _) => first.len_utf8(),
        };
        let (piece, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        match comment {
            Some(_) => plain.text.extend(piece.chars().map(|c| if c == '\n' { c } else { ' ' })),
            None => plain.text.push_str(piece),
        }
        rest = after;
    }
    Ok(plain)
}

fn comment_length(text: &str, mysql: bool) -> Result<Option<usize>, &'static str> {
    let line = || Ok(Some(text.find('\n').unwrap_or(text.len())));
    match text.as_bytes() {
        [b'/', b'*', b'!' | b'+', ..] | [b'/', b'*', b'M', b'!', ..] if mysql => Err("a comment that the server runs"),
        [b'/', b'*', ..] => match text.get(2..).and_then(|body| body.find("*/")) {
            Some(end) => Ok(Some(end + 4)),
            None => Err("a comment that is not closed"),
        },
        [b'-', b'-', next, ..] if mysql && *next != b' ' && !next.is_ascii_control() => Ok(None),
        [b'-', b'-', ..] => line(),
        [b'#', ..] if mysql => line(),
        _ => Ok(None),
    }
}

/// Whether a backslash escapes depends on MySQL's `sql_mode`, so a string must end at the same place either way.
fn quoted_length(text: &str, backslashes: bool) -> Result<usize, &'static str> {
    let mut bytes = text.bytes().enumerate().peekable();
    let quote = bytes.next().map(|(_, byte)| byte);
    while let Some((index, byte)) = bytes.next() {
        if backslashes && byte == b'\\' && bytes.next().map(|(_, next)| next) == quote {
            return Err("a backslash before a quote, which servers read in two ways (double the quote instead),");
        }
        if Some(byte) == quote && bytes.next_if(|&(_, next)| next == byte).is_none() {
            return Ok(index + 1);
        }
    }
    Err("a quote that is not closed")
}

fn is_array_parameter(text: &str) -> bool {
    // Stopping at the next sigil keeps this linear, and that sigil is then looked at in its turn.
    let mut name = text.bytes().skip(1).skip_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_' || *byte > 127);
    name.next() == Some(b'(')
}
