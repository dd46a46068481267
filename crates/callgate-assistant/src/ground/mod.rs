//! Holds an answer against the results that it may rest on. Nothing here does I/O or reads a clock.

mod claims;
mod counts;
mod facts;
mod locate;
mod moments;
mod numbers;
mod pairs;
pub(crate) mod tokens;
mod totals;
mod usage;

use std::collections::BTreeSet;
use std::ops::Range;

use callgate_evidence::exchange::{Doubt, Figure, How, Lookup, Unsupported};
use callgate_policy::manifest::Language;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use self::claims::{Claim, Reader, Value};
use self::facts::{Facts, Place};
use self::locate::{Found, locate, without_numbering};
use self::pairs::Member;
use self::tokens::{Gap, Token};
use self::totals::{Rows, Table};
use self::usage::{Nouns, Use};

/// How many rows a figure links to.
const MOST_LINKS: usize = 100;

/// How many values of one sentence, or moments of one answer, are combined with one another.
const MOST_COMBINED: usize = 48;

/// How many values of one answer are checked. Any more count as not found.
const MOST_CLAIMS: usize = 1500;

const CONJUNCTIONS: &str = "and but while whereas i a oraz ale natomiast zas";
const NEGATIONS: &str = "not no never t nie";

#[derive(Clone)]
pub struct Clock {
    pub asked: Timestamp,
    pub now: Timestamp,
    pub zone: TimeZone,
}

impl Clock {
    fn today(&self) -> jiff::civil::Date {
        self.zone.to_datetime(self.asked).date()
    }

    /// How far a time was from the question, and from the answer, in seconds and the lesser first.
    fn ages(&self, time: Timestamp) -> [f64; 2] {
        let [then, now] = [self.asked, self.now].map(|end| facts::between(end, time));
        [then.min(now), then.max(now)]
    }
}

#[derive(Debug, Default)]
pub struct Grounding {
    pub figures: Vec<Figure>,
    pub unsupported: Vec<Unsupported>,
}

struct Check<'a> {
    calls: &'a [Lookup],
    tables: Vec<Table<'a>>,
    tokens: Vec<Token>,
    /// In the order of the text.
    found: Vec<Found<'a>>,
    /// For each call, the rows that the answer picks out one by one.
    listed: Vec<Rows>,
    nouns: Nouns,
    /// The moments that the answer itself names.
    times: Vec<(Timestamp, Place<'a>)>,
}

pub fn check(answer: &str, calls: &[Lookup], clock: &Clock) -> Grounding {
    let (facts, tokens) = (Facts::of(calls, clock), without_numbering(tokens::tokens(answer)));
    let is_polish = crate::language::of_tokens(answer, &tokens) == Some(Language::Polish);
    let mut claims =
        Reader { today: clock.today(), is_polish, is_namelike: &|word| facts.is_namelike(word) }.claims(&tokens);
    let (unread, nouns) = (claims.split_off(claims.len().min(MOST_CLAIMS)), Nouns::of(calls));
    if !unread.is_empty() {
        let text = format!("more than {MOST_CLAIMS} values");
        return Grounding { figures: Vec::new(), unsupported: vec![Unsupported { text, why: Doubt::NotFound }] };
    }
    let found = locate(claims, &tokens, &facts, &nouns, clock);
    let is_moment = |found: &&Found<'_>| {
        found.claim.iter().flat_map(|(claim, _)| &claim.readings).all(|reading| matches!(reading, Value::Moment(_)))
            && found.claim.is_some()
    };
    let cited = Vec::from_iter(found.iter().filter(is_moment).flat_map(|found| &found.places).take(MOST_COMBINED));
    let times = facts.moments.iter().filter(|(_, place)| cited.contains(&place));
    let times =
        times.filter_map(|(moment, place)| Some((moment.instant(&clock.zone)?, *place))).take(MOST_COMBINED).collect();
    let listed = (0..calls.len()).map(|call| counts::listed(&found, call)).collect();
    Check { calls, tables: calls.iter().map(Table::of).collect(), tokens, found, listed, nouns, times }
        .judge(&Vec::from_iter(answer.chars()))
}

impl<'a> Check<'a> {
    fn judge(&self, text: &[char]) -> Grounding {
        let mut grounding = Grounding::default();
        let (mut heading, mut parent) = (0..0, None);
        for sentence in self.split(0..self.tokens.len(), |token| token.gap >= Gap::Stop) {
            let inside = self.within(&sentence);
            // An indented line is about what the line above it names.
            let start = self.tokens.get(sentence.start).map_or(0, |token| token.span.start);
            if text
                .get(..start)
                .and_then(|before| before.rsplit(|c| *c == '\n').next()?.first())
                .is_none_or(|c| !c.is_whitespace())
            {
                let is_name = |found: &&Found<'_>| {
                    found.claim.as_ref().is_some_and(|(claim, role)| {
                        matches!(role, Use::Label(_)) || claim.numbers().next().is_none() && !claim.is_duration()
                    })
                };
                parent = self
                    .found
                    .get(inside.start)
                    .filter(|found| !inside.is_empty() && is_name(found))
                    .map(|found| (inside.start, found));
            }
            let above = parent
                .filter(|(at, _)| *at != inside.start)
                .map(|(_, found)| Member { claim: None, places: &found.places });
            let mut links = Vec::from_iter(inside.clone().map(|at| self.link(at, &sentence, &heading)));
            let starts_clause = |token: &Token| {
                token.gap >= Gap::Semicolon
                    || token.is(CONJUNCTIONS)
                    || (token.gap == Gap::Comma && token.is("the an most"))
            };
            for clause in self.split(sentence.clone(), starts_clause) {
                let is_cell = |at: &usize| !matches!(links.get(at - inside.start), Some(Some(Ok(figure))) if matches!(figure.how, How::Count | How::Sum));
                let is_negated =
                    self.tokens.get(clause.clone()).unwrap_or_default().iter().any(|token| token.is(NEGATIONS));
                let members = self.within(&clause).filter(is_cell).take(MOST_COMBINED).filter_map(|at| {
                    let found = self.found.get(at).filter(|found| found.claim.is_some() || !is_negated)?;
                    Some(Member { claim: found.claim.as_ref().map(|_| at), places: &found.places })
                });
                for at in pairs::misplaced(&Vec::from_iter(members.chain(above))) {
                    links.get_mut(at - inside.start).into_iter().for_each(|link| *link = Some(Err(Doubt::OtherRow)));
                }
            }
            for (found, link) in inside.zip(links).filter_map(|(at, link)| self.found.get(at).zip(link)) {
                let span = |at: usize| self.tokens.get(at).map_or(0..0, |token| token.span.clone());
                let (start, end) = (span(found.tokens.start).start, span(found.tokens.end - 1).end);
                let text = String::from_iter(text.get(start..end).unwrap_or_default());
                match link {
                    Ok(figure) => grounding.figures.push(Figure { text, start, end, ..figure }),
                    Err(why) => grounding.unsupported.push(Unsupported { text, why }),
                }
            }
            let end = self.tokens.get(sentence.end - 1).map_or(0, |token| token.span.end);
            if text.iter().skip(end).find(|c| **c != '*') == Some(&':') {
                heading = sentence;
            }
        }
        grounding
    }

    /// Parts a stretch of tokens before each that starts something.
    fn split(&self, stretch: Range<usize>, starts: impl Fn(&Token) -> bool) -> Vec<Range<usize>> {
        let inner = stretch.clone().skip(1).filter(|at| self.tokens.get(*at).is_some_and(&starts));
        let ends = Vec::from_iter(inner.chain([stretch.end]));
        let parts = [stretch.start].into_iter().chain(ends.clone()).zip(ends);
        parts.map(|(start, end)| start..end).filter(|part| !part.is_empty()).collect()
    }

    /// What was found in a stretch of tokens.
    fn within(&self, stretch: &Range<usize>) -> Range<usize> {
        let before = |end| self.found.partition_point(|found| found.tokens.start < end);
        before(stretch.start)..before(stretch.end)
    }

    /// Nothing for words that are no claim. The figure has no text yet.
    fn link(&self, at: usize, sentence: &Range<usize>, heading: &Range<usize>) -> Option<Result<Figure, Doubt>> {
        let Found { claim, places, .. } = self.found.get(at)?;
        let (claim, role) = claim.as_ref()?;
        let derived = match role {
            _ if claim.is_duration() => self.period(claim).ok_or(Doubt::NotFound),
            Use::Label(_) => Err(Doubt::NotFound),
            _ => self.total(at, sentence, heading),
        };
        let neighbours = self
            .within(sentence)
            .filter(|other| *other != at)
            .take(MOST_COMBINED)
            .filter_map(|other| self.found.get(other));
        let rows = BTreeSet::from_iter(
            neighbours.flat_map(|other| other.places.iter().take(MOST_LINKS)).map(|place| (place.call, place.row)),
        );
        let best = places.iter().min_by_key(|place| (place.row.is_none(), !rows.contains(&(place.call, place.row))));
        Some(match (best, derived) {
            (Some(best), derived) if derived.is_err() || best.is_amount => {
                let same = places.iter().filter(|place| (place.call, place.name) == (best.call, best.name));
                let is_near = |place: &&Place<'_>| rows.contains(&(place.call, place.row));
                let same = same.filter(|place| is_near(place) || !is_near(&best));
                Ok(figure(best.how, best.call, same.filter_map(|place| place.row).collect(), best.name))
            }
            (_, derived) => derived,
        })
    }

    /// The time between two moments that the answer names.
    fn period(&self, claim: &Claim) -> Option<Figure> {
        let mut pairs = self.times.iter().flat_map(|one| self.times.iter().map(move |other| (one, other)));
        let fits = |length: f64| {
            let fits = |reading: &Value| matches!(reading, Value::Duration(seconds, step) if facts::lasts([length; 2], *seconds, *step));
            length > 0.0 && claim.readings.iter().any(fits)
        };
        let ((_, one), (_, other)) = pairs.find(|(one, other)| fits(facts::between(one.0, other.0)))?;
        let rows = one.row.into_iter().chain(other.row.filter(|_| other.call == one.call));
        Some(figure(How::Duration, one.call, rows.collect(), one.name))
    }
}

fn figure(how: How, call: usize, rows: Rows, column: Option<&str>) -> Figure {
    let rows = rows.into_iter().take(MOST_LINKS).collect();
    Figure { text: String::new(), start: 0, end: 0, how, call, rows, column: column.map(str::to_owned) }
}
