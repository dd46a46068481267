//! Checks made on PostgreSQL's tokens before parsing: size, one statement, and one way to read the quotes.

use squawk_lexer::{LiteralKind, TokenKind, tokenize};

use crate::Unreadable;
use crate::limits::{MAX_DEPTH, MAX_JOINTS};

const AMBIGUOUS: &str = "a backslash before a quote, which servers read in two ways (write E'\\\\' for a backslash),";

/// Returns the number of tokens that can deepen the parser's tree.
pub(super) fn check(sql: &str) -> Result<usize, Unreadable> {
    let (mut offset, mut joints, mut depth) = (0, 0, 0_usize);
    let (mut ended, mut escaping, mut doubted) = (false, false, false);
    for token in tokenize(sql) {
        let start = offset;
        offset += token.len as usize;
        match token.kind {
            kind if is_space(kind) => continue,
            TokenKind::Semi => ended = joints > 0,
            _ if ended => return Err(Unreadable::Several),
            TokenKind::QuotedIdent { uescape: true, .. } => {
                return Err(Unreadable::at("a name with Unicode escapes", sql, start));
            }
            TokenKind::Literal { kind: LiteralKind::Str { .. } | LiteralKind::NationalStr { .. } } => {
                let rest = sql.get(start..).unwrap_or_default();
                // A string that continues an E'' string on the next line has escapes too.
                if escaped_length(rest.get(..offset - start).unwrap_or(rest)) != Some(offset - start) {
                    if escaping || !doubted && runs_with_escapes(rest) {
                        return Err(Unreadable::at(AMBIGUOUS, sql, start));
                    }
                    doubted = true;
                }
                continue;
            }
            TokenKind::Literal { .. } | TokenKind::Comma => {}
            TokenKind::OpenParen | TokenKind::OpenBracket => (depth, joints) = (depth + 1, joints + 1),
            TokenKind::CloseParen | TokenKind::CloseBracket => depth = depth.saturating_sub(1),
            _ => joints += 1,
        }
        escaping = matches!(token.kind, TokenKind::Literal { kind: LiteralKind::EscStr { .. } });
        if depth > MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }
    }
    if joints > MAX_JOINTS { Err(Unreadable::TooLong) } else { Ok(joints) }
}

/// The parser rejects `a BETWEEN 1 AND 2 OR NOT b`. To the judgement one prefix operator is as good as another, so
/// each such `NOT` becomes a `~`, padded to keep the positions.
pub(super) fn without_or_not(sql: &str) -> String {
    let (mut text, mut after_or) = (String::with_capacity(sql.len()), false);
    for token in tokenize(sql) {
        let piece = sql.get(text.len()..text.len() + token.len as usize).unwrap_or_default();
        let negates = after_or && piece.eq_ignore_ascii_case("not");
        text.push_str(if negates { " ~ " } else { piece });
        if !is_space(token.kind) {
            after_or = negates || piece.eq_ignore_ascii_case("or");
        }
    }
    text
}

fn is_space(kind: TokenKind) -> bool {
    matches!(kind, TokenKind::Whitespace | TokenKind::LineComment | TokenKind::BlockComment { .. } | TokenKind::Eof)
}

/// Whether a server with `standard_conforming_strings` off could find a whole statement in the text.
fn runs_with_escapes(mut rest: &str) -> bool {
    while let Some(token) = tokenize(rest).next() {
        let length = match token.kind {
            TokenKind::Semi | TokenKind::Eof => break,
            TokenKind::Literal { kind: LiteralKind::Str { .. } | LiteralKind::NationalStr { .. } } => {
                let Some(length) = escaped_length(rest) else { return false };
                length
            }
            _ => token.len as usize,
        };
        rest = rest.get(length..).unwrap_or_default();
    }
    true
}

/// Where the string at the start of the text ends, if a backslash escapes the character after it.
fn escaped_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(text.find('\'')? + 1).peekable();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'\'' if bytes.next_if(|&(_, next)| next == b'\'').is_none() => return Some(index + 1),
            _ => {}
        }
    }
    None
}
