//! Holds an answer against the results that it may rest on. Nothing here does I/O or reads a clock.

mod claims;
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
use callgate_policy::text::words_of;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use self::claims::{Claim, Reader, Value};
use self::facts::{Facts, Place};
use self::locate::{Found, locate, without_numbering};
use self::pairs::Member;
use self::tokens::{Gap, Token};
use self::totals::{Named, Near, Rows, Table};
use self::usage::{Nouns, Use};

/// How many rows a figure links to.
const MOST_LINKS: usize = 100;

/// How many values of one sentence, or moments of one answer, are combined with one another.
const MOST_COMBINED: usize = 48;

/// How many values of one answer are checked. Any more count as not found.
const MOST_CLAIMS: usize = 1500;

/// After one of these, examples follow.
const EXAMPLES: &str = "including like such namely mostly most of which tym np";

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
    let listed = (0..calls.len()).map(|call| listed(&found, call)).collect();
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

    fn total(&self, at: usize, sentence: &Range<usize>, heading: &Range<usize>) -> Result<Figure, Doubt> {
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
fn listed(all: &[Found<'_>], call: usize) -> Rows {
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

fn figure(how: How, call: usize, rows: Rows, column: Option<&str>) -> Figure {
    let rows = rows.into_iter().take(MOST_LINKS).collect();
    Figure { text: String::new(), start: 0, end: 0, how, call, rows, column: column.map(str::to_owned) }
}
