//! A fixed statement with named parameters, such as `:status`, which become the server's own placeholders.

use std::fmt::Write;

use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::{Dialect, Unreadable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    dialect: Dialect,
    /// Each slot with the text before it.
    slots: Vec<(String, Slot)>,
    tail: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    pub name: String,
    /// It stands alone in `IN (…)`, where a list becomes one placeholder for each item.
    pub spreads: bool,
    negated: bool,
}

impl Template {
    pub fn parse(sql: &str, dialect: Dialect) -> Result<Self, Unreadable> {
        let grammar: &dyn sqlparser::dialect::Dialect = match dialect {
            Dialect::Postgres => &PostgreSqlDialect {},
            Dialect::Sqlite => &SQLiteDialect {},
            Dialect::Mysql => &MySqlDialect {},
        };
        let mut tokens = Tokenizer::new(grammar, sql)
            .tokenize_with_location()
            .map_err(|error| Unreadable::at("a syntax error", sql, offset(sql, error.location)))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let (mut slots, mut copied) = (Vec::new(), 0);
        for (at, token) in tokens.iter().enumerate() {
            let near = |step: isize| tokens.get(at.checked_add_signed(step)?);
            match (&token.token, near(1)) {
                (Token::Placeholder(_), _) => {
                    let what = "a positional parameter (write `:name`)";
                    return Err(Unreadable::at(what, sql, offset(sql, token.span.start)));
                }
                (Token::Colon, Some(next)) if next.span.start == token.span.end => {
                    let Token::Word(word) = &next.token else { continue };
                    let is = |step, test: fn(&Token) -> bool| near(step).is_some_and(|other| test(&other.token));
                    let spreads = is(-2, |token| matches!(token, Token::Word(word) if word.keyword == Keyword::IN))
                        && is(-1, |token| *token == Token::LParen)
                        && is(2, |token| *token == Token::RParen);
                    let before = sql.get(copied..offset(sql, token.span.start)).unwrap_or_default();
                    let negated =
                        spreads && is(-3, |token| matches!(token, Token::Word(word) if word.keyword == Keyword::NOT));
                    slots.push((before.to_owned(), Slot { name: word.value.clone(), spreads, negated }));
                    // `bind` closes a list itself.
                    copied = offset(sql, near(2).filter(|_| spreads).unwrap_or(next).span.end);
                }
                _ => {}
            }
        }
        Ok(Self { dialect, slots, tail: sql.get(copied..).unwrap_or_default().to_owned() })
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().map(|(_, slot)| slot)
    }

    /// Gives the text to prepare and its values in order. `values` gives one slot's: one, or for one that spreads, any
    /// number. No value ever becomes part of the text.
    pub fn bind<T>(&self, mut values: impl FnMut(&Slot) -> Vec<T>) -> (String, Vec<T>) {
        let (mut text, mut bound) = (String::new(), Vec::new());
        // PostgreSQL infers a parameter's type from all its uses, so a name keeps its numbers.
        let mut numbered: Vec<(&Slot, std::ops::Range<usize>)> = Vec::new();
        for (before, slot) in &self.slots {
            let known = numbered.iter().find(|(other, _)| self.dialect == Dialect::Postgres && *other == slot);
            let places = known.map(|(_, places)| places.clone()).unwrap_or_else(|| {
                let first = bound.len();
                bound.extend(values(slot));
                first..bound.len()
            });
            text.push_str(before);
            for place in places.clone() {
                text.push_str(if place > places.start { ", " } else { "" });
                let _ =
                    if self.dialect == Dialect::Postgres { write!(text, "${}", place + 1) } else { write!(text, "?") };
            }
            // Only SQLite takes `IN ()`. `IN (NULL)` is always NULL, which a test turns into the empty list's answer.
            text.push_str(match (slot.spreads, places.is_empty(), slot.negated) {
                (false, ..) => "",
                (true, false, _) => ")",
                (true, true, false) => "NULL) IS NOT NULL",
                (true, true, true) => "NULL) IS NULL",
            });
            numbered.push((slot, places));
        }
        (text + &self.tail, bound)
    }
}

/// The tokenizer counts lines and characters from 1.
fn offset(sql: &str, at: Location) -> usize {
    let count = |from_one: u64| usize::try_from(from_one.saturating_sub(1)).unwrap_or_default();
    let start: usize = sql.split_inclusive('\n').take(count(at.line)).map(str::len).sum();
    let line = sql.get(start..).unwrap_or_default();
    start + line.char_indices().nth(count(at.column)).map_or(line.len(), |(at, _)| at)
}
