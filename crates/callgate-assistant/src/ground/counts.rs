//! Reads which rows a number in an answer is said of, and holds it against their count or sum.

use std::ops::Range;

use callgate_evidence::exchange::{Doubt, Figure, How, Lookup};
use callgate_policy::text::words_of;

use super::claims::Value;
use super::locate::Found;
use super::tokens::Gap;
use super::totals::{Named, Near, Rows};
use super::usage::{self, Use};
use super::{CONJUNCTIONS, Check, MOST_COMBINED, NEGATIONS, figure};

/// After one of these, examples follow.
const EXAMPLES: &str = "including like such namely mostly most of which tym np";

impl<'a> Check<'a> {
    pub(super) fn total(&self, at: usize, sentence: &Range<usize>, heading: &Range<usize>) -> Result<Figure, Doubt> {
        let Some(Found { claim: Some((claim, role)), tokens: own, .. }) = self.found.get(at) else {
            return Err(Doubt::NotFound);
        };
        let noun = if let Use::Amount(noun) = role { noun.as_deref() } else { None };
        let part = self.part(at, sentence);
        let words = self.tokens.get(part.clone()).unwrap_or_default();
        let is_partial = usage::is_partial(words);
        let is_known = |at: &usize| {
            self.found.get(self.within(&(0..at + 1)).end.wrapping_sub(1)).is_some_and(|found| found.tokens.contains(at))
        };
        let others = part
            .clone()
            .zip(words)
            .filter(|(at, word)| !is_known(at) && !usage::is_idle(word) && self.nouns.noun(&word.text).is_none());
        // One word may be what is counted, in Polish.
        let is_qualified = others.count()
            > usize::from(
                noun.is_none()
                    && self
                        .tokens
                        .get(own.end)
                        .is_some_and(|word| part.contains(&own.end) && !usage::is_idle(word) && part.start < own.start),
            );
        let is_naming = |found: &&Found<'_>| {
            found.tokens != *own
                && self.tokens.get(found.tokens.start).is_some_and(|word| word.text.len() > 1)
                && found.claim.as_ref().is_none_or(|(claim, _)| matches!(claim.readings.as_slice(), [Value::Name(_)]))
        };
        let naming = Vec::from_iter(
            self.found
                .get(self.within(&part))
                .unwrap_or_default()
                .iter()
                .filter(is_naming)
                .filter(|_| !usage::is_whole(&self.tokens, own) && !words.iter().any(|word| word.is(NEGATIONS)))
                .take(MOST_COMBINED),
        );
        let is_adjective = |next: &&Found<'_>| {
            next.claim.is_none()
                && next.tokens.start == own.end
                && self.tokens.get(own.end).is_some_and(|token| token.gap == Gap::Space)
        };
        let adjective = self.found.get(at + 1).filter(is_adjective);
        let mut doubt = Doubt::NotFound;
        for (call, (lookup, table)) in
            self.calls.iter().zip(&self.tables).enumerate().filter(|(_, (lookup, _))| lookup.has_data())
        {
            if claim.numbers().next().is_none() || self.is_about_another(noun, lookup) {
                continue;
            }
            let by_column = |all: &mut dyn Iterator<Item = &Found<'a>>| {
                let mut named = Named::new();
                all.flat_map(|found| rows_by_column(found, call))
                    .for_each(|(column, rows)| named.entry(column).or_default().push(rows));
                named
            };
            let others =
                self.within(sentence).chain(self.within(heading)).filter(|other| *other != at).take(MOST_COMBINED);
            let named = by_column(&mut others.filter_map(|other| self.found.get(other)));
            let within = adjective
                .map(|found| Rows::from_iter(rows_by_column(found, call).flat_map(|(_, rows)| rows)))
                .filter(|rows| !rows.is_empty());
            let near = Near { within, named: by_column(&mut naming.iter().copied()), is_qualified };
            let listed = self.listed.get(call).cloned().unwrap_or_default();
            for number in claim.numbers() {
                match table.find(number, noun, &named, &near) {
                    Some(total) if lookup.complete || is_partial => {
                        return Ok(figure(total.how, call, total.rows, total.column));
                    }
                    Some(_) => doubt = Doubt::NoTotal,
                    None => {}
                }
                // "The 3 newest are …, and there are 9 more."
                let left = Rows::from_iter((0..lookup.rows.len()).filter(|row| !listed.contains(row)));
                let is_left = usage::is_further(&self.tokens, own) && lookup.complete && *number == left.len() as u64;
                if !listed.is_empty() && (is_left || (is_partial && *number == listed.len() as u64)) {
                    return Ok(figure(How::Count, call, if is_left { left } else { listed }, None));
                }
            }
        }
        Err(doubt)
    }

    /// The words that belong to a number: up to a mark, a conjunction or another amount on each side.
    fn part(&self, at: usize, sentence: &Range<usize>) -> Range<usize> {
        let Some(own) = self.found.get(at).map(|found| &found.tokens) else { return 0..0 };
        let is_amount = |found: &&Found<'_>| {
            found.claim.as_ref().is_some_and(|(claim, role)| {
                claim.numbers().next().is_some() && !claim.is_duration() && !matches!(role, Use::Label(_))
            })
        };
        let earlier = self
            .found
            .iter()
            .take(at)
            .rev()
            .take(MOST_COMBINED)
            .find(is_amount)
            .filter(|found| found.tokens.start >= sentence.start);
        let later = self
            .found
            .iter()
            .skip(at + 1)
            .take(MOST_COMBINED)
            .find(is_amount)
            .map_or(sentence.end, |found| found.tokens.start.min(sentence.end));
        let is_edge = |at: usize, gap: Gap| {
            self.tokens.get(at).is_none_or(|token| token.gap >= gap || token.is(CONJUNCTIONS) && !token.is("a i"))
        };
        let start = (sentence.start..=own.start)
            .rev()
            .find(|at| {
                is_edge(*at, Gap::Comma)
                    && (*at < own.start || self.tokens.get(*at).is_none_or(|token| token.gap != Gap::Colon))
            })
            .unwrap_or(sentence.start);
        let end = (own.end..later)
            .find(|at| {
                is_edge(*at, Gap::Mark) || self.tokens.get(*at).is_some_and(|word| word.is(EXAMPLES) || word.is("a i"))
            })
            .unwrap_or(later);
        // What stands between two amounts belongs to the first.
        earlier.filter(|found| found.tokens.end > start).map_or(start, |_| own.start)..end
    }

    /// Whether what is counted is the subject of some other call's tool, and has no column here.
    fn is_about_another(&self, noun: Option<&str>, lookup: &Lookup) -> bool {
        let has = |name: &String| words_of(name).iter().any(|word| Some(usage::singular(word).as_str()) == noun);
        !lookup.tool.iter().chain(&lookup.columns).any(has)
            && self.calls.iter().any(|other| other.has_data() && other.tool.iter().any(has))
    }
}

/// The rows that the answer picks out one by one.
pub(super) fn listed(all: &[Found<'_>], call: usize) -> Rows {
    let single = |found: &Found<'_>| {
        let mut rows = found.places.iter().filter(|place| place.call == call).filter_map(|place| place.row);
        let first =
            rows.next().filter(|_| found.claim.as_ref().is_some_and(|(_, role)| !matches!(role, Use::Amount(_))))?;
        rows.all(|row| row == first).then_some(first)
    };
    all.iter().filter_map(single).collect()
}

fn rows_by_column<'a>(found: &Found<'a>, call: usize) -> impl Iterator<Item = (&'a str, Rows)> + use<'a> {
    let mut columns = std::collections::BTreeMap::<_, Rows>::new();
    let is_amount = matches!(found.claim, Some((_, Use::Amount(_))));
    for place in found.places.iter().filter(|place| place.call == call && !is_amount) {
        if let Some((name, row)) = place.name.zip(place.row) {
            columns.entry(name).or_default().insert(row);
        }
    }
    columns.into_iter()
}
