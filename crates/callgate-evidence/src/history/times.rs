//! The ways to write the ends of a search's period.

use callgate_policy::manifest::Span;
use jiff::{SignedDuration, Timestamp};

/// A date stands for this hour of it.
pub fn parse_time(text: &str, hour: i64) -> Result<Timestamp, &'static str> {
    let date = || {
        let start: Timestamp = format!("{text}T00:00:00Z").parse().ok()?;
        start.checked_add(SignedDuration::from_hours(hour)).ok()
    };
    let ago = || Timestamp::now().checked_sub(text.parse::<Span>().ok()?.0).ok();
    let form = "write a time such as 2026-05-01T12:00:00Z, a date such as 2026-05-01, or a length such as 7d";
    text.parse().ok().or_else(date).or_else(ago).ok_or(form)
}
