//! The tokens of one SQLite or MySQL statement, checked against the server's own rules for quotes.

use std::mem::replace;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::quoting;
use crate::limits::{self, MAX_DEPTH, MAX_JOINTS};
use crate::{Dialect, Unreadable};

#[derive(Default)]
pub(super) struct Tokens {
    pub(super) list: Vec<TokenWithSpan>,
    pub(super) first_word: String,
    /// How many of them can deepen the parser's tree.
    pub(super) joints: usize,
}

pub(super) fn read(
    sql: &str,
    dialect: Dialect,
    grammar: &dyn sqlparser::dialect::Dialect,
) -> Result<Tokens, Unreadable> {
    let plain = quoting::without_comments(sql, dialect)?;
    let all = Tokenizer::new(grammar, &plain.text).tokenize_with_location();
    let (mut tokens, mut after_number) = (Tokens::default(), false);
    let (mut quoted, mut joins, mut depth, mut ended) = (0, 0, 0_usize, false);
    for token in all.map_err(|error| error_at("a syntax error", error.location))? {
        quoted += usize::from(is_quoted(&token));
        if is_fused(&token.token, replace(&mut after_number, is_number(&token.token))) {
            return Err(error_at("a word with no space before it", token.span.start));
        }
        match &token.token {
            Token::Whitespace(Whitespace::Space | Whitespace::Newline | Whitespace::Tab) => continue,
            Token::SemiColon => {
                ended = !tokens.list.is_empty();
                continue;
            }
            _ if ended => return Err(Unreadable::Several),
            Token::Whitespace(_) | Token::DollarQuotedString(_) | Token::LBrace => {
                return Err(error_at("a syntax error", token.span.start));
            }
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            Token::Word(word) if tokens.list.is_empty() => tokens.first_word = word.value.to_ascii_lowercase(),
            Token::Word(word) => joins += usize::from(matches!(word.keyword, Keyword::JOIN | Keyword::STRAIGHT_JOIN)),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }
        let flat =
            matches!(token.token, Token::Comma | Token::RParen | Token::Number(..) | Token::SingleQuotedString(_));
        tokens.joints += usize::from(!flat);
        if dialect == Dialect::Mysql && is_loose_operator(&token.token) {
            // Both bind less tightly than AND, which the parser does not know, and neither bounds anything.
            let words = ["OR", "TRUE", "OR"].map(|word| TokenWithSpan::new(Token::make_keyword(word), token.span));
            tokens.list.extend(words);
        } else {
            tokens.list.push(token);
        }
    }
    // The parser recurses on joins without counting them.
    limits::check_sources(joins)?;
    match tokens.joints {
        _ if quoted != plain.quoted => Err(Unreadable::unsupported("a way of quoting")),
        _ if tokens.list.is_empty() => Err(Unreadable::Empty),
        joints if joints > MAX_JOINTS => Err(Unreadable::TooLong),
        _ => Ok(tokens),
    }
}

pub(super) fn error_at(what: &str, location: Location) -> Unreadable {
    Unreadable::Syntax(format!("{what} at line {}, column {}", location.line, location.column))
}

fn is_quoted(token: &TokenWithSpan) -> bool {
    match &token.token {
        Token::Word(word) => word.quote_style.is_some(),
        Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) | Token::NationalStringLiteral(_) => true,
        Token::SingleQuotedByteStringLiteral(_) => true,
        // Both `X'1F'` and `0x1F` are this token, and only the first is three characters longer than its digits.
        Token::HexStringLiteral(digits) => {
            token.span.end.column.saturating_sub(token.span.start.column) != digits.len() as u64 + 2
        }
        _ => false,
    }
}

fn is_number(token: &Token) -> bool {
    matches!(token, Token::Number(..) | Token::HexStringLiteral(_))
}

/// MySQL reads `1e1from` and `select@a` as two tokens each, and the parser reads them as names.
fn is_fused(token: &Token, after_number: bool) -> bool {
    match token {
        Token::Word(word) if word.quote_style.is_none() => {
            after_number
                || word.value.starts_with(|first: char| first.is_ascii_digit() || first == '.')
                || word.value.trim_start_matches('@').contains('@')
        }
        other => matches!(other, Token::Number(_, true)),
    }
}

fn is_loose_operator(token: &Token) -> bool {
    matches!(token, Token::StringConcat) || matches!(token, Token::Word(word) if word.keyword == Keyword::XOR)
}
