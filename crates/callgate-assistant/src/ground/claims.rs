//! Finds the values that a text states. Results are read in the same way as answers, so each spelling is known to both.

use std::ops::Range;

use bigdecimal::{BigDecimal, ToPrimitive};
use jiff::civil::Date;

use super::moments::{self, Moment};
use super::numbers;
use super::tokens::{Gap, Token};

/// These name an amount that nothing could bear out but the same word.
const VAGUE: &str = "dozens hundreds thousands millions kilkanascie kilkunastu kilkadziesiat kilkaset setki dziesiatki";

/// These name no particular thing, though they look as if they did.
const TERMS: &str = "ipv4 ipv6 2fa utf-8 l2 l3 k8s";

/// After one of these, "one" stands for a noun.
const DETERMINERS: &str = "the no this that which each any every an a zaden";

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    Number(BigDecimal),
    Moment(Moment),
    /// Seconds, and those of the last place that is written.
    Duration(f64, f64),
    Name(String),
}

/// It holds if any of its readings does.
#[derive(Debug)]
pub(super) struct Claim {
    pub tokens: Range<usize>,
    pub readings: Vec<Value>,
}

impl Claim {
    pub fn numbers(&self) -> impl Iterator<Item = &BigDecimal> {
        self.readings.iter().filter_map(|reading| if let Value::Number(number) = reading { Some(number) } else { None })
    }

    pub fn is_duration(&self) -> bool {
        self.readings.iter().any(|reading| matches!(reading, Value::Duration(..)))
    }
}

pub(super) struct Reader<'a> {
    pub today: Date,
    pub is_polish: bool,
    /// Whether a word with a hyphen and no digit looks like the names in the results.
    pub is_namelike: &'a dyn Fn(&str) -> bool,
}

impl Reader<'_> {
    pub fn claims(&self, tokens: &[Token]) -> Vec<Claim> {
        let (mut claims, mut at) = (Vec::new(), 0);
        while at < tokens.len() {
            let (readings, length) = self.read(tokens, at).unwrap_or((Vec::new(), 1));
            claims.extend((!readings.is_empty()).then_some(Claim { tokens: at..at + length, readings }));
            at += length;
        }
        claims
    }

    fn read(&self, tokens: &[Token], at: usize) -> Option<(Vec<Value>, usize)> {
        let (first, rest) = (tokens.get(at)?, tokens.get(at..)?);
        if let Some((readings, length)) = moments::leading(tokens, at, self.today) {
            return Some((readings.into_iter().map(Value::Moment).collect(), length));
        }
        let name = Value::Name(first.text.clone());
        let unit_at = 1 + usize::from(rest.get(1).is_some_and(|word| word.is("a an")));
        if first.is("half pol")
            && let Some(unit) = rest.get(unit_at).and_then(|word| numbers::seconds_in(&word.text))
        {
            return Some((vec![Value::Duration(unit / 2.0, unit / 6.0)], unit_at + 1));
        }
        let Some((numbers, unit, length)) = numbers::leading(rest, self.is_polish) else {
            let readings = self.is_name(first).then_some(name).into_iter().chain(compact_duration(&first.text));
            return Some((readings.collect(), 1));
        };
        if let Some((seconds, step, whole)) = self.duration(rest) {
            // A column need not say its unit, so a lone amount may also be one of its cells.
            let amounts = numbers.into_iter().filter(|_| whole <= length + 1).map(Value::Number);
            return Some((amounts.chain([Value::Duration(seconds, step)]).collect(), whole));
        }
        if length == 1 && first.is("one jeden jedna jedno jednym") && is_pronoun(tokens, at) {
            return None;
        }
        let is_fraction =
            first.between[0] == '.' && first.gap == Gap::Stop && first.text.bytes().all(|byte| byte.is_ascii_digit());
        let fraction = is_fraction.then(|| format!("0.{}", first.text).parse().ok()).flatten();
        let mut readings =
            Vec::from_iter(fraction.map_or(numbers, |fraction| vec![fraction]).into_iter().map(Value::Number));
        if length == 1 {
            readings.extend(other_readings(&first.text, &unit).map(Value::Moment));
            readings.extend((!unit.is_empty()).then_some(name));
        }
        Some((readings, length))
    }

    /// `2 hours`, `2 h 15 min` or `a day and 3 hours`: its seconds, its last place, and its tokens.
    fn duration(&self, tokens: &[Token]) -> Option<(f64, f64, usize)> {
        let (mut found, mut at, mut larger) = (None, 0, f64::MAX);
        while let Some((numbers, written, mut length)) =
            tokens.get(at..).and_then(|rest| numbers::leading(rest, self.is_polish))
        {
            let apart = tokens.get(at + length).filter(|token| written.is_empty() && token.gap == Gap::Space);
            length += usize::from(apart.is_some());
            let unit = numbers::seconds_in(apart.map_or(&written, |token| &token.text)).filter(|unit| *unit < larger);
            let Some((unit, number)) = unit.zip(numbers.first()) else { break };
            let step = unit / 10_f64.powi(number.fractional_digit_count().clamp(0, 9) as i32);
            let so_far = found.map_or(0.0, |(seconds, _, _)| seconds);
            (found, larger) = (Some((so_far + number.to_f64()? * unit, step, at + length)), unit);
            at += length + usize::from(tokens.get(at + length).is_some_and(|token| token.is("and i oraz")));
            if tokens.get(at).is_none_or(|token| token.gap > Gap::Comma) {
                break;
            }
        }
        found
    }

    fn is_name(&self, token: &Token) -> bool {
        let text = &token.text;
        // Not "e.g." or "m.in.".
        let is_dotted = text.contains('.') && text.split('.').any(|part| part.chars().count() > 2);
        if token.is(TERMS) {
            return false;
        }
        token.is_code
            || token.between[0] == '/'
            || token.is(VAGUE)
            || is_dotted
            || text.contains(|c: char| c.is_numeric() || "_@:".contains(c))
            || text.matches('/').count() > 1
            || (text.contains('-') && (self.is_namelike)(text))
    }
}

/// `5h30m`, or ISO 8601's `PT5H30M`.
fn compact_duration(text: &str) -> Option<Value> {
    let span: jiff::Span =
        text.contains(|c: char| c.is_ascii_digit()).then(|| text.parse().ok())?.filter(|_| !text.contains(':'))?;
    let seconds = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.as_secs_f64();
    Some(Value::Duration(seconds, numbers::seconds_in(text.get(text.rfind(|c: char| c.is_ascii_digit())? + 1..)?)?))
}

/// A year, "the 2nd", and `31.12` are numbers too.
fn other_readings(text: &str, unit: &str) -> impl Iterator<Item = Moment> {
    let year = moments::year(text).map(|year| Moment::date(Some(year), None, None));
    let ordinal = moments::day(text).filter(|_| !unit.is_empty()).map(|day| Moment::date(None, None, Some(day)));
    let short = text
        .split_once('.')
        .filter(|(_, month)| month.len() == 2)
        .and_then(|(day, month)| Some(Moment::date(None, Some(month.parse().ok()?), Some(moments::day(day)?))));
    year.into_iter().chain(ordinal).chain(short)
}

fn is_pronoun(tokens: &[Token], at: usize) -> bool {
    let joined = |at: usize| tokens.get(at).is_some_and(|token| token.gap == Gap::Space);
    let is_determined = |back: usize| {
        (0..back).all(|step| joined(at - step)) && tokens.get(at - back).is_some_and(|token| token.is(DETERMINERS))
    };
    (1..=at.min(2)).any(is_determined) || tokens.get(at + 1).is_some_and(|next| next.is("of z ze another"))
}
