//! What the words around a number say it is for. An id is no evidence for a count, nor a count for an id.

use std::ops::Range;

use callgate_evidence::exchange::Lookup;
use callgate_policy::text::words_of;
use foldhash::HashSet;

use super::tokens::{Gap, Token, is_among};

/// Things that are counted, each with the stems of its Polish names.
const NOUNS: &[(&str, &str)] = &[
    ("ticket", "zgloszen bilet"),
    ("event", "zdarzen"),
    ("host", "host serwer urzadzen maszyn"),
    ("site", "lokalizacj oddzial"),
    ("alert", "alert alarm"),
    ("incident", "incydent awari"),
    ("problem", "problem blad bled"),
    ("row", "wiersz rekord wynik wpis"),
];

const MORE_NOUNS: &str = "server device machine location issue error record result item entry case user alarm outage";

const POLISH_SINGULARS: &str = "zgloszenie zgloszeniu zgloszeniem zdarzenie zdarzeniu serwer urzadzenie incydent alarm";

const NUMBERED: &str = "id nr no number numer numerze";
const TOTALS: &str = "total count totalling lacznie razem ogolem sumie ich liczba";
const SMALL_WORDS: &str =
    "is was has have had and or but on at in for with the a of from to i oraz na w z o do od ma jest";

/// These make a count of some rows a true statement.
const PARTIAL: &str = "first least over latest newest oldest recent last top shown listed returned than pierwsze pierwszych \
    najmniej ponad najnowsze najnowszych ostatnie ostatnich pokazano zwrocono przynajmniej cut only showing tylko wyswietlono";

const BOUNDS: &str = "above over below under than least most up last past previous next within window period range \
    powyzej ponizej ponad niz najmniej ostatnich ostatnie ostatniej ostatni ciagu okres okresu";

const IDLE: &str =
    "there are were you we i found see exactly currently now all sa mamy masz znalazlem znaleziono obecnie";

const FURTHER: &str = "more other others remaining further wiecej inne innych pozostale pozostalych kolejne kolejnych";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Use {
    /// As in "ticket 7" and "severity 4", with that word.
    Label(String),
    /// As in "7 tickets", with what is counted.
    Amount(Option<String>),
    Unknown,
}

/// The nouns of the tools' and the columns' names.
pub(super) struct Nouns(HashSet<String>);

impl Nouns {
    pub fn of(calls: &[Lookup]) -> Self {
        let names = calls.iter().flat_map(|call| call.tool.iter().chain(&call.columns).chain(call.scope.keys()));
        let known = NOUNS.iter().map(|(noun, _)| *noun).chain(MORE_NOUNS.split(' ')).map(str::to_owned);
        Self(names.flat_map(|name| words_of(name)).map(|word| singular(&word)).chain(known).collect())
    }

    /// Its English singular, and whether it is written as one.
    pub fn noun(&self, word: &str) -> Option<(String, bool)> {
        let english = Some(singular(word)).filter(|noun| self.0.contains(noun));
        let polish = || {
            NOUNS
                .iter()
                .find(|(_, stems)| stems.split(' ').any(|stem| word.starts_with(stem) && word.len() <= stem.len() + 4))
        };
        let noun = english.or_else(|| polish().map(|(noun, _)| (*noun).to_owned()))?;
        let is_singular = noun == word || is_among(word, POLISH_SINGULARS);
        Some((noun, is_singular))
    }

    /// `is_number` says whether a token is part of one.
    pub fn use_of(&self, tokens: &[Token], own: &Range<usize>, is_one: bool, is_number: &dyn Fn(usize) -> bool) -> Use {
        let Some(first) = tokens.get(own.start) else { return Use::Unknown };
        let before = |back: usize| {
            own.start.checked_sub(back).and_then(|at| tokens.get(at)).filter(|_| first.gap < Gap::Semicolon)
        };
        let after = |ahead: usize| {
            tokens.get(own.end..=own.end + ahead).filter(|run| run.iter().all(|token| token.gap == Gap::Space))?.last()
        };
        let is_total = before(1).is_some_and(|word| word.is(TOTALS))
            || before(2).is_some_and(|word| word.is(TOTALS) || word.is("there")) && first.gap != Gap::Comma;
        let names_it =
            |word: &&Token| word.is(NUMBERED) || self.noun(&word.text).is_some_and(|(_, is_singular)| is_singular);
        let label = before(1).filter(|_| first.gap == Gap::Space && !is_total).filter(names_it);
        let counted = |ahead: usize| self.noun(&after(ahead)?.text).filter(|(_, is_singular)| is_one || !is_singular);
        let has_adjectives =
            |count: usize| (0..count).all(|ahead| after(ahead).is_some_and(|word| !word.is(SMALL_WORDS)));
        let noun = (0..3).filter(|ahead| has_adjectives(*ahead)).find_map(counted).map(|(noun, _)| noun);
        let is_listed = (1..=2).any(|back| before(back).is_some() && is_number(own.start - back))
            || before(1).is_some_and(|word| first.gap != Gap::Comma && self.noun(&word.text).is_some());
        match label {
            _ if unit_of(tokens, own).is_some() => Use::Amount(None),
            Some(word) if counted(0).is_none() || is_one => Use::Label(word.text.clone()),
            _ if first.between[0] == '#' => Use::Label(String::new()),
            _ if noun.is_some() || is_total => Use::Amount(noun),
            _ if !is_listed && after(0).is_some_and(|word| word.is("are were sa of z")) => Use::Amount(None),
            _ => Use::Unknown,
        }
    }
}

pub(super) fn singular(word: &str) -> String {
    match word {
        _ if let Some(stem) = word.strip_suffix("ies") => format!("{stem}y"),
        _ if word.ends_with("ss") || word.ends_with("us") => word.to_owned(),
        _ if word.ends_with("ches") || word.ends_with("sses") => {
            word.trim_end_matches('s').trim_end_matches('e').to_owned()
        }
        _ => word.strip_suffix('s').unwrap_or(word).to_owned(),
    }
}

/// Units that are one another's names, with the first standing for all.
const UNITS: &[&str] = &[
    "pct percent percentage procent",
    "kb kib",
    "mb mib",
    "gb gib",
    "tb tib",
    "pln zl zlotych",
    "eur euro",
    "usd dollars",
    "gbp",
];

fn unit(word: &str) -> Option<&'static str> {
    UNITS.iter().copied().find(|names| is_among(word, names))
}

/// What a number is said to be measured in.
pub(super) fn unit_of(tokens: &[Token], own: &Range<usize>) -> Option<&'static str> {
    let (first, last) = (tokens.get(own.start)?, tokens.get(own.end - 1)?);
    let signs = [('%', "pct"), ('$', "usd"), ('€', "eur"), ('£', "gbp")];
    let signed = signs.into_iter().find(|(sign, _)| [first.between[0], last.between[1]].contains(sign));
    let after = tokens.get(own.end).filter(|word| word.gap == Gap::Space).map(|word| word.text.as_str());
    let onto = last.text.trim_start_matches(|c: char| !c.is_alphabetic());
    signed.map(|(_, name)| name).into_iter().chain([onto]).chain(after).find_map(unit)
}

/// Whether a column's name ends in some other unit than the one that is written.
pub(super) fn is_other_unit(column: &str, written: Option<&str>, is_duration: bool) -> bool {
    let last = words_of(column).pop().unwrap_or_default();
    match unit(&last) {
        Some(own) => is_duration || written.is_some_and(|written| written != own),
        None => super::numbers::seconds_in(&last).is_some() && (is_duration || written.is_some()),
    }
}

/// Whether a value is a bound that the question set, as in "above 90%" and "in the last 24 hours".
pub(super) fn is_bound(tokens: &[Token], own: &Range<usize>) -> bool {
    tokens
        .get(own.start.saturating_sub(2)..(own.end + 1).min(tokens.len()))
        .unwrap_or_default()
        .iter()
        .any(|word| word.is(BOUNDS))
}

/// Whether a number is the whole that a part is taken from, as in "3 of the 7".
pub(super) fn is_whole(tokens: &[Token], own: &Range<usize>) -> bool {
    let mut before = tokens.iter().take(own.start).rev().skip_while(|word| word.is("the all these wszystkich"));
    before.next().is_some_and(|word| word.is("of z ze among sposrod"))
        && !before.next().is_some_and(|word| word.is(TOTALS))
}

/// Whether a word says nothing of which rows are meant.
pub(super) fn is_idle(word: &Token) -> bool {
    [SMALL_WORDS, TOTALS, IDLE].iter().any(|words| word.is(words))
}

pub(super) fn is_partial(sentence: &[Token]) -> bool {
    // "The last 24 hours" limits the period, and not the rows.
    let is_period = |rest: &[Token]| {
        rest.iter().take(3).any(|word| {
            super::numbers::seconds_in(&word.text).is_some()
                || word.text.ends_with('h') && word.text.starts_with(char::is_numeric)
        })
    };
    (0..sentence.len()).any(|at| {
        sentence.get(at..).is_some_and(|rest| rest.first().is_some_and(|word| word.is(PARTIAL)) && !is_period(rest))
    })
}

pub(super) fn is_further(tokens: &[Token], own: &Range<usize>) -> bool {
    own.start.checked_sub(1).into_iter().chain([own.end]).any(|at| tokens.get(at).is_some_and(|word| word.is(FURTHER)))
}

/// The English cell that a Polish word most often stands for.
pub(super) fn translated(word: &str) -> Option<&'static str> {
    let stems = [
        ("otwart", "open"),
        ("zamkniet", "closed"),
        ("niedostepn", "down"),
        ("krytyczn", "critical"),
        ("aktywn", "active"),
        ("nieudan", "failed"),
        ("oczekuj", "pending"),
        ("przeterminowan", "overdue"),
    ];
    stems.into_iter().find(|(stem, _)| word.starts_with(stem)).map(|(_, english)| english)
}
