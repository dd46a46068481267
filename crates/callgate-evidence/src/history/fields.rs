//! The parts of a record and of its payload that are indexed. All else is passed over, whatever it is.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Borrowed unless it holds an escape. Serde never borrows a bare `Cow` inside an `Option` or a `Vec`.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a, B: Deserialize<'de>"))]
pub(super) struct Record<'a, B = Body<'a>> {
    pub body: B,
    pub id: Text<'a>,
    pub kind: Text<'a>,
    pub links: Links<'a>,
    pub seq: i64,
    time: Text<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Links<'a> {
    pub approval: Option<Text<'a>>,
    pub decision: Option<Text<'a>>,
}

/// Every kind of record uses these names in the same sense.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Body<'a> {
    pub agent: Option<Text<'a>>,
    pub decision: Option<Text<'a>>,
    pub policy: Option<Text<'a>>,
    pub reason: Option<Text<'a>>,
    pub risk: Option<Risk>,
    pub rules: Vec<Text<'a>>,
    pub session: Option<Text<'a>>,
    pub task: Option<Text<'a>>,
    pub tool: Option<Text<'a>>,
    pub user: Option<Text<'a>>,
}

#[derive(Deserialize)]
pub(super) struct Risk {
    pub score: u8,
}

impl<'a> Record<'a> {
    /// A record whose body has another shape is still found by its kind, time and links.
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok().or_else(|| {
            let Record { body: IgnoredAny, id, kind, links, seq, time } = serde_json::from_str(text).ok()?;
            Some(Self { body: Body::default(), id, kind, links, seq, time })
        })
    }

    pub fn time(&self) -> Option<Timestamp> {
        self.time.parse().ok()
    }

    /// The sequence number of the decision that this is the outcome of.
    pub fn settles(&self) -> Option<i64> {
        self.links.decision.as_deref().filter(|_| &*self.kind == "outcome")?.rsplit_once('-')?.1.parse().ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Payload<'a> {
    pub call: Call<'a>,
    pub findings: Findings<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Call<'a> {
    pub claims: Claims<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Claims<'a> {
    pub session: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Findings<'a> {
    pub targets: Vec<Target<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Target<'a> {
    pub kind: Text<'a>,
    pub value: Text<'a>,
}
