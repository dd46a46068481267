//! Looks an answer's values up in the results, as they stand there.

use std::collections::BTreeSet;
use std::ops::Range;

use callgate_evidence::exchange::How;
use callgate_policy::text::words_of;

use super::Clock;
use super::claims::{Claim, Value};
use super::facts::{self, Facts, MOST_WORDS, Place};
use super::tokens::{Gap, Token};
use super::usage::{self, Nouns, Use};

/// A claim, or a cell's own words, with the places that hold it.
pub(super) struct Found<'a> {
    pub tokens: Range<usize>,
    pub claim: Option<(Claim, Use)>,
    pub places: Vec<Place<'a>>,
}

/// Drops the 1, 2, 3 of a numbered list.
pub(super) fn without_numbering(tokens: Vec<Token>) -> Vec<Token> {
    let (mut kept, mut expected, mut tokens) = (Vec::new(), 1, tokens.into_iter().peekable());
    while let Some(token) = tokens.next() {
        let number = token.text.parse().ok().filter(|number| token.gap == Gap::Line && [1, expected].contains(number));
        match number.zip(tokens.peek_mut().filter(|next| matches!(next.gap, Gap::Stop | Gap::Mark))) {
            Some((number, next)) => (expected, next.gap) = (number + 1, Gap::Line),
            None => kept.push(token),
        }
    }
    kept
}

pub(super) fn locate<'a>(
    claims: Vec<Claim>,
    tokens: &[Token],
    facts: &Facts<'a>,
    nouns: &Nouns,
    clock: &Clock,
) -> Vec<Found<'a>> {
    let numeric = BTreeSet::from_iter(
        claims.iter().filter(|claim| claim.numbers().next().is_some()).flat_map(|claim| claim.tokens.clone()),
    );
    let claimed = BTreeSet::from_iter(claims.iter().flat_map(|claim| claim.tokens.clone()));
    let mut found = Vec::new();
    for claim in claims {
        let role = match claim.numbers().next() {
            _ if claim.is_duration() => Use::Amount(None),
            Some(number) => nouns.use_of(tokens, &claim.tokens, *number == 1, &|at| numeric.contains(&at)),
            None => Use::Unknown,
        };
        let places = claim.readings.iter().flat_map(|reading| {
            let mut places = facts.find(reading, clock);
            let is_bound = usage::is_bound(tokens, &claim.tokens);
            if let Value::Number(_) = reading {
                let unit = usage::unit_of(tokens, &claim.tokens);
                places.retain(|place| {
                    !place.name.is_some_and(|name| usage::is_other_unit(name, unit, claim.is_duration()))
                });
            }
            match (&role, reading) {
                (Use::Amount(noun), Value::Number(_)) => {
                    places.retain(|place| place.is_amount || (place.how == How::Argument && is_bound && noun.is_none()))
                }
                (_, Value::Duration(..)) => places.retain(|place| place.how != How::Argument || is_bound),
                (Use::Label(word), _) if facts.numbered.contains(word) => {
                    places.retain(|place| place.name.is_some_and(|name| words_of(name).contains(word)))
                }
                _ => {}
            }
            places
        });
        found.push(Found { tokens: claim.tokens.clone(), places: places.collect(), claim: Some((claim, role)) });
    }
    let mut at = 0;
    while let Some(first) = tokens.get(at) {
        let cell = |length: usize| {
            let words = tokens.get(at..at + length).filter(|_| length > 1 || !claimed.contains(&at))?;
            let translated = || facts.phrases.get(usage::translated(&first.text).filter(|_| length == 1)?);
            Some(Found {
                tokens: at..at + length,
                claim: None,
                places: facts.phrases.get(&facts::phrase(words)).or_else(translated)?.clone(),
            })
        };
        let longest = (1..=MOST_WORDS).rev().find_map(cell);
        at = longest.as_ref().map_or(at + 1, |longest| longest.tokens.end);
        found.extend(longest);
    }
    found.sort_by_key(|found| found.tokens.start);
    found
}
