//! A tool's time range: read as people and models write it, and cut to its longest span.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::Value;

use super::adjust::Clamped;
use crate::manifest::{Age, Range, Span};
use crate::text::quoted;
use crate::{Reason, Refusal};

/// Both ends become RFC 3339 in UTC. One that is left out is now, or the longest span before the other.
pub(super) fn apply(
    range: &Range,
    arguments: &mut Value,
    zone: &TimeZone,
    now_ms: Option<i64>,
) -> Result<Option<Clamped>, Refusal> {
    let invalid = |message: String| {
        Refusal::new(Reason::SchemaInvalid, format!("{message} Correct the arguments and call again."))
    };
    let now = now_ms.and_then(|ms| Timestamp::from_second(ms.div_euclid(1000) + 1).ok()).unwrap_or_default();
    let read = |name: &String, is_end| {
        let form = "is no time. Write 2026-05-01T12:00:00Z, a date, today, yesterday, now, or a time ago such as 24h.";
        let time = |value: &Value| value.as_str().and_then(|text| parse(text.trim(), is_end, zone, now));
        let given = arguments.get(name).filter(|value| !value.is_null());
        given.map(|value| time(value).ok_or_else(|| invalid(format!("{} {form}", quoted(name))))).transpose()
    };
    let (from, to) = (read(&range.from, false)?, read(&range.to, true)?.unwrap_or(now));
    let earliest = to.checked_sub(range.max.0).unwrap_or(Timestamp::MIN);
    // A day ends where the next begins, so "from today to yesterday" has ends that are equal.
    if from.is_some_and(|from| from > to || (from == to && arguments.get(&range.from) != arguments.get(&range.to))) {
        return Err(invalid(format!("{} is after {}, which is {to}.", quoted(&range.from), quoted(&range.to))));
    }
    for (name, time) in [(&range.from, from.map_or(earliest, |from| from.max(earliest))), (&range.to, to)] {
        arguments.as_object_mut().map(|members| members.insert(name.clone(), time.to_string().into()));
    }
    let why = match from {
        Some(from) if from >= earliest => return Ok(None),
        Some(_) => "The period was cut to the longest allowed",
        None => "No start was given",
    };
    Ok(Some(Clamped { argument: range.from.clone(), note: format!("{why}: this covers only {earliest} to {to}.") }))
}

/// A time with no offset is in the manifest's zone. A day that ends a range is included.
fn parse(text: &str, is_end: bool, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    let today = zone.to_datetime(now).date();
    let day = match text.to_lowercase().as_str() {
        "now" => return Some(now),
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => text.parse::<Date>().ok().filter(|_| text.len() == "2026-05-01".len()),
    };
    if let Some(day) = day {
        return zone.to_timestamp(day.checked_add(i32::from(is_end).days()).ok()?.into()).ok();
    }
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok().filter(|_| text.contains(':'))?).ok();
    let length = text.trim_start_matches('-').trim_end_matches(" ago");
    let ago = || now.checked_sub(length.parse::<Span>().ok()?.0).ok();
    let long_ago = || length.parse::<Age>().ok().map(|age| age.before(now));
    text.parse().ok().or_else(local).or_else(ago).or_else(long_ago)
}
