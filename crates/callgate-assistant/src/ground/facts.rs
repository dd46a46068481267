//! Every value in the results and their arguments, with where it stands.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use callgate_evidence::exchange::{How, Lookup};
use callgate_policy::text::words_of;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde_json::Value as Json;

use super::Clock;
use super::claims::{Reader, Value};
use super::moments::Moment;
use super::numbers::seconds_in;
use super::tokens::{Token, is_among, tokens};

/// A column that ends in one of these names or ranks things, and counts none.
const LABELS: &str =
    "id ids number no nr numer key code kod severity priority priorytet level port year version status state vlan";

const TIMES: &str =
    "time clock at ts timestamp date since created updated opened closed seen login modified until expires due";

/// The longest value that an answer can be seen to mention.
pub(super) const MOST_WORDS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place<'a> {
    pub how: How,
    pub call: usize,
    pub row: Option<usize>,
    /// A column's or an argument's.
    pub name: Option<&'a str>,
    /// It is a number that says how many or how much.
    pub is_amount: bool,
}

#[derive(Default)]
pub(super) struct Facts<'a> {
    numbers: HashMap<BigDecimal, Vec<Place<'a>>>,
    names: HashMap<String, Vec<Place<'a>>>,
    /// The first and last parts of the names that have hyphens.
    name_ends: HashSet<String>,
    /// The names of the columns that hold numbers, in lower case.
    pub numbered: HashSet<String>,
    pub moments: Vec<(Moment, Place<'a>)>,
    /// The least and the most seconds that each may stand for.
    durations: Vec<([f64; 2], Place<'a>)>,
    /// Short cells by their words, such as `open` or `link is flapping`.
    pub phrases: HashMap<String, Vec<Place<'a>>>,
}

impl<'a> Facts<'a> {
    pub fn of(calls: &'a [Lookup], clock: &Clock) -> Self {
        let mut facts = Self::default();
        let reader = Reader { today: clock.today(), is_polish: false, is_namelike: &|_| true };
        for (call, lookup) in calls.iter().enumerate().filter(|(_, lookup)| lookup.has_data()) {
            let place = |how, row, name| Place { how, call, row, name, is_amount: how == How::Cell };
            for (row, cells) in lookup.rows.iter().enumerate() {
                let first = facts.moments.len();
                for (name, cell) in lookup.columns.iter().zip(cells) {
                    facts.add(&reader, cell, name, place(How::Cell, Some(row), Some(name)));
                }
                facts.add_periods(first, clock);
            }
            lookup
                .rest
                .iter()
                .for_each(|(name, value)| facts.add(&reader, value, name, place(How::Cell, None, Some(name))));
            let first = facts.moments.len();
            for (name, value) in lookup.arguments.iter().chain(&lookup.scope) {
                facts.add(&reader, value, name, place(How::Argument, None, Some(name)));
            }
            facts.add_periods(first, clock);
            let about = place(How::About, None, None);
            let own_name = lookup.tool.as_ref().and_then(|id| id.split_once('.')).map(|(_, name)| name);
            let names = lookup.tool.iter().chain(&lookup.record).chain(&lookup.columns).chain(lookup.arguments.keys());
            for token in names.map(String::as_str).chain(own_name).flat_map(tokens) {
                facts.names.entry(token.text).or_default().push(about);
            }
            let as_of = lookup.as_of.as_ref().and_then(|text| text.parse().ok()).unwrap_or(clock.asked);
            facts.moments.push((Moment::at(as_of), about));
            facts.durations.extend(lookup.age_seconds.map(|age| ([age as f64, clock.ages(as_of)[1]], about)));
        }
        facts
    }

    /// `key` is the nearest name above the value.
    fn add(&mut self, reader: &Reader<'_>, value: &Json, key: &str, place: Place<'a>) {
        match value {
            Json::Null => {}
            Json::Bool(flag) => self.phrases.entry(flag.to_string()).or_default().push(place),
            Json::Number(number) => self.add_number(number.as_str(), key, place),
            Json::String(text) if is_decimal(text) => self.add_number(text, key, place),
            Json::String(text) => self.add_text(reader, text, key, place),
            Json::Array(items) => {
                let length = Place { how: How::Count, is_amount: true, ..place };
                self.numbers
                    .entry((items.len() as u64).into())
                    .or_default()
                    .extend((place.how == How::Cell).then_some(length));
                items.iter().for_each(|item| self.add(reader, item, key, place));
            }
            Json::Object(members) => {
                for (key, member) in members {
                    self.add_text(reader, key, "", place);
                    self.add(reader, member, key, place);
                }
            }
        }
    }

    fn add_number(&mut self, text: &str, key: &str, place: Place<'a>) {
        let Ok(number) = text.parse::<BigDecimal>() else { return };
        let words = words_of(key);
        let last = words.last().map_or("", String::as_str);
        if place.row.is_some() && words.len() == 1 && !self.numbered.contains(last) {
            self.numbered.insert(last.to_owned());
        }
        let since_1970 = [1, 1000].into_iter().filter(|_| is_among(last, TIMES)).find_map(|per_second| {
            let seconds =
                Some(number.to_i64()? / per_second).filter(|seconds| (1_000_000_000..4_000_000_000).contains(seconds));
            Timestamp::from_second(seconds?).ok()
        });
        self.moments.extend(since_1970.map(|time| (Moment::at(time), place)));
        let unit = seconds_in(last).or(is_among(last, "duration uptime age").then_some(1.0));
        self.durations.extend(unit.zip(number.to_f64()).map(|(unit, amount)| ([unit * amount; 2], place)));
        self.numbers.entry(number).or_default().push(Place { is_amount: place.is_amount && !is_label(key), ..place });
    }

    fn add_text(&mut self, reader: &Reader<'_>, text: &str, key: &str, place: Place<'a>) {
        let tokens = tokens(text);
        if (1..=MOST_WORDS).contains(&tokens.len()) && place.row.is_some() {
            self.phrases.entry(phrase(&tokens)).or_default().push(place);
        }
        for reading in reader.claims(&tokens).into_iter().flat_map(|claim| claim.readings) {
            match reading {
                Value::Number(number) => self.numbers.entry(number).or_default().push(place),
                Value::Moment(moment) => self.moments.push((moment, place)),
                Value::Duration(seconds, _) => self.durations.push(([seconds; 2], place)),
                Value::Name(_) => {}
            }
        }
        for Token { text, .. } in &tokens {
            // A host in an address or with its domain, and the number of `INC-1234`.
            let short = text.split_once('.').map(|(host, _)| host).filter(|host| host.starts_with(char::is_alphabetic));
            // A hardware address with hyphens, a UUID's first group, and a version with and without its `v`.
            let dashed = (text.len() == 17 && text.matches(':').count() == 5).then(|| text.replace(':', "-"));
            let version = (text.matches('.').count() == 2)
                .then(|| text.strip_prefix('v').map_or_else(|| format!("v{text}"), str::to_owned));
            let group =
                text.split_once('-').filter(|(first, _)| text.len() == 36 && first.len() == 8).map(|(first, _)| first);
            let parts = text
                .split(['/', '@', ':'])
                .chain([short, group, dashed.as_deref(), version.as_deref()].into_iter().flatten())
                .filter(|part| !part.is_empty() && part != text);
            parts.chain([text.as_str()]).for_each(|name| self.names.entry(name.to_owned()).or_default().push(place));
            if let Some((first, last)) =
                text.split_once('-').zip(text.rsplit_once('-')).map(|(head, tail)| (head.0, tail.1))
            {
                self.name_ends.extend([format!("{first}-"), format!("-{last}")]);
                if is_label(key) && is_decimal(last) {
                    self.add_number(last, key, place);
                }
            }
        }
    }

    /// The age of each moment from `first` on, and the time between each two of them.
    fn add_periods(&mut self, first: usize, clock: &Clock) {
        let moments = self.moments.iter().skip(first).take(MOST_WORDS);
        let times = Vec::from_iter(
            moments.filter_map(|(moment, place)| Some((moment.instant(&clock.zone)?, *place, moment.has_time()))),
        );
        for (at, (time, place, has_time)) in times.iter().enumerate() {
            let place = Place { how: How::Duration, ..*place };
            // A date is so many days away, whatever the hour.
            let days = || f64::from((clock.zone.to_datetime(*time).date() - clock.today()).get_days().abs());
            self.durations.push((if *has_time { clock.ages(*time) } else { [days() * 86_400.0; 2] }, place));
            self.durations.extend(times.iter().take(at).map(|(other, ..)| ([between(*time, *other); 2], place)));
        }
    }

    pub fn is_namelike(&self, word: &str) -> bool {
        let has = |end: Option<String>| end.is_some_and(|end| self.name_ends.contains(&end));
        has(word.split_once('-').map(|(first, _)| format!("{first}-")))
            || has(word.rsplit_once('-').map(|(_, last)| format!("-{last}")))
    }

    pub fn find(&self, value: &Value, clock: &Clock) -> Vec<Place<'a>> {
        match value {
            Value::Name(name) => self.names.get(name).cloned().unwrap_or_default(),
            Value::Number(number) => self.numbers.get(number).cloned().unwrap_or_else(|| {
                let rounded = self.numbers.iter().filter(|(found, _)| rounds_to(found, number));
                rounded.flat_map(|(_, places)| places).copied().collect()
            }),
            Value::Moment(moment) => self
                .moments
                .iter()
                .filter(|(found, _)| moment.describes(*found, &clock.zone))
                .map(|(_, place)| *place)
                .collect(),
            Value::Duration(seconds, step) => self
                .durations
                .iter()
                .filter(|(found, _)| lasts(*found, *seconds, *step))
                .map(|(_, place)| *place)
                .collect(),
        }
    }
}

pub(super) fn phrase(tokens: &[Token]) -> String {
    Vec::from_iter(tokens.iter().map(|token| token.text.as_str())).join(" ")
}

pub(super) fn is_label(name: &str) -> bool {
    words_of(name).last().is_some_and(|word| is_among(word, LABELS))
}

pub(super) fn is_decimal(text: &str) -> bool {
    let is_digits = |part: &str| (1..=100).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix('-').unwrap_or(text).splitn(2, '.').all(is_digits)
}

/// A fraction may lose its later places, and from ten on all of them.
pub(super) fn rounds_to(found: &BigDecimal, written: &BigDecimal) -> bool {
    let places = written.fractional_digit_count();
    (places > 0 || (places == 0 && found.abs() >= 10))
        && found.fractional_digit_count() > places
        && found.with_scale_round(places, RoundingMode::HalfUp) == *written
}

pub(super) fn between(one: Timestamp, other: Timestamp) -> f64 {
    one.duration_since(other).as_secs_f64().abs()
}

/// A length of time may be rounded to its last place, or cut off there.
pub(super) fn lasts([least, most]: [f64; 2], seconds: f64, step: f64) -> bool {
    most >= seconds - step / 2.0 && least < seconds + step
}
