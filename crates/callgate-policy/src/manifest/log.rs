//! The manifest's settings for the log: how long it is kept, and where its checkpoints go.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;

use super::{Setting, Span, Webhook};
use crate::Problem;
use crate::source::File;
use crate::text::quoted;

/// `[log]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub keep_payloads: Option<Age>,
    pub keep_records: Option<Age>,
    checkpoint: Option<Spanned<Checkpoints>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoints {
    #[serde(default = "ten_minutes")]
    pub every: Span,
    pub file: Option<String>,
    pub webhook: Option<Spanned<Webhook>>,
}

fn ten_minutes() -> Span {
    Span(Duration::from_mins(10))
}

/// A length of time by the calendar, such as `"30d"`, `"6mo"` or `"2y"`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Age(jiff::Span);

impl Log {
    pub fn retains(&self) -> bool {
        self.keep_payloads.or(self.keep_records).is_some()
    }

    pub fn checkpoints(&self) -> Option<&Checkpoints> {
        self.checkpoint.as_ref().map(Spanned::get_ref)
    }

    pub(crate) fn checkpoint_file(&self) -> Option<&str> {
        self.checkpoints()?.file.as_deref()
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.webhook().into_iter().flat_map(|hook| [&hook.get_ref().url, &hook.get_ref().secret])
    }

    pub(super) fn check(&self, file: File<'_>) -> Result<(), Problem> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        if self.checkpoint_file().is_none_or(str::is_empty) && self.webhook().is_none() {
            return Err(file
                .problem(checkpoint.span(), "these checkpoints go nowhere")
                .help("add `file` or `webhook`"));
        }
        self.webhook().map_or(Ok(()), |hook| hook.get_ref().check(file, hook.span()))
    }

    fn webhook(&self) -> Option<&Spanned<Webhook>> {
        self.checkpoints()?.webhook.as_ref()
    }
}

impl Age {
    /// The time at which whatever is this old now was made.
    pub fn before(self, now: Timestamp) -> Timestamp {
        now.to_zoned_datetime(TimeZone::UTC).checked_sub(self.0).map_or(Timestamp::UNIX_EPOCH, |then| then.timestamp())
    }
}

impl std::fmt::Display for Age {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::str::FromStr for Age {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<jiff::Span>() {
            // A mistake here could not be undone.
            Ok(_) if text.trim().strip_suffix('m').is_some_and(|number| number.trim().parse::<f64>().is_ok()) => {
                Err(format!("{} could be months or minutes; write `mo` or `min`", quoted(text)))
            }
            Ok(span) if span.is_positive() => Ok(Self(span)),
            _ => Err(format!("{} is not a length of time such as \"12h\", \"30d\", \"6mo\" or \"2y\"", quoted(text))),
        }
    }
}

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
