//! One question to the assistant and all that came of it, read back from the log.

mod case;
mod lookup;

use callgate_ledger::record::{self, Body, Door, Record, Turn};
use callgate_ledger::{Error, Store};
use callgate_policy::manifest::Language;
use callgate_policy::{Attributes, Caller, words};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::case::{CASES_FILE, Case, parse_cases};
pub use self::lookup::{Lookup, Standing, cell_text};

#[derive(Debug, Serialize)]
pub struct Trail {
    pub exchange: String,
    #[serde(serialize_with = "as_text")]
    pub time: Timestamp,
    pub door: Door,
    #[serde(flatten)]
    pub question: Question,
    pub calls: Vec<Lookup>,
    /// More than one only where an application's first was withheld.
    pub answers: Vec<Concluded>,
    pub flags: Vec<Flag>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    pub caller: Caller,
    /// The user's values, as the credential or the manifest gave them.
    pub attributes: Attributes,
    pub question: String,
    pub language: Language,
    /// The conversation so far, as the client told it. It is context for the model, and never evidence.
    pub earlier: Vec<Said>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Said {
    pub role: Speaker,
    pub content: String,
}

words! {
    Speaker { User = "user", Assistant = "assistant" }
}

words! {
    /// Only a grounded answer is in the model's words.
    Verdict {
        Grounded = "grounded", Ungrounded = "ungrounded", NoTool = "no-tool", CannotChange = "cannot-change",
        NoData = "no-data", Failed = "failed",
    }
}

/// What the user was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivered {
    pub verdict: Verdict,
    /// The application's own words, which go before the model's.
    pub notices: Vec<Notice>,
    pub answer: Option<String>,
    pub figures: Vec<Figure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// A verdict, a call's status, or `narrowed`.
    pub kind: String,
    pub text: String,
}

/// A value in an answer, and where it was found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Figure {
    pub text: String,
    /// In Unicode code points.
    pub start: usize,
    pub end: usize,
    pub how: How,
    /// Counted from 0, as are the rows.
    pub call: usize,
    pub rows: Vec<usize>,
    pub column: Option<String>,
}

words! {
    How { Cell = "cell", Argument = "argument", About = "about", Count = "count", Sum = "sum", Duration = "duration" }
}

/// An answer's payload. Only `delivered` reached the user.
#[derive(Debug, Serialize, Deserialize)]
pub struct Concluded {
    pub delivered: Delivered,
    pub withheld: Vec<Draft>,
    /// What went wrong with the model, in words for an operator.
    pub fault: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Draft {
    pub text: String,
    pub unsupported: Vec<Unsupported>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unsupported {
    pub text: String,
    pub why: Doubt,
}

words! {
    Doubt { NotFound = "not-found", OtherRow = "other-row", NoTotal = "no-total" }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flag {
    pub reason: Complaint,
    #[serde(default)]
    pub note: String,
}

words! {
    Complaint { WrongTool = "wrong-tool", WrongAnswer = "wrong-answer" }
}

impl Doubt {
    pub fn explained(self) -> &'static str {
        match self {
            Self::NotFound => "is in no result",
            Self::OtherRow => "belongs to another row than the values beside it",
            Self::NoTotal => "counts only the rows of a cut result, and is no total",
        }
    }
}

impl Trail {
    /// `seq` is that of any of its records, or of one of its calls. Nothing if there is none, or it was erased.
    pub fn read(store: &Store, seq: i64) -> Result<Option<Self>, Error> {
        let entry = |seq| store.entries(seq, seq, true).next().transpose();
        let linked = entry(seq)?.and_then(|entry| entry.parse().ok()?.links.exchange_seq());
        let first = linked.unwrap_or(seq);
        let Some(mut trail) = entry(first)?.and_then(|entry| Self::begin(&entry.record, entry.payload.as_deref()?))
        else {
            return Ok(None);
        };
        for entry in store.followers(first)?.into_iter().filter_map(|seq| entry(seq).transpose()) {
            let entry = entry?;
            let record: Record<'_, record::Exchange> = serde_json::from_str(&entry.record)?;
            let payload = entry.payload.as_deref().unwrap_or_default();
            match record.body.turn {
                Turn::Result => trail.calls.push(Lookup::of(&callgate_policy::json::parse_result(payload)?)),
                Turn::Answer => trail.answers.push(unsalted(payload)?),
                Turn::Flag => trail.flags.push(unsalted(payload)?),
                Turn::Question => {}
            }
        }
        Ok(Some(trail))
    }

    fn begin(record: &str, payload: &str) -> Option<Self> {
        let record: Record<'_, record::Exchange> = serde_json::from_str(record).ok()?;
        (record.kind == record::Exchange::KIND && record.body.turn == Turn::Question).then_some(Self {
            time: record.time.parse().ok()?,
            exchange: record.id.into_owned(),
            door: record.body.door,
            question: unsalted(payload).ok()?,
            calls: Vec::new(),
            answers: Vec::new(),
            flags: Vec::new(),
        })
    }

    pub fn delivered(&self) -> Option<&Delivered> {
        self.answers.last().map(|concluded| &concluded.delivered)
    }
}

fn unsalted<T: DeserializeOwned>(payload: &str) -> Result<T, serde_json::Error> {
    let mut members: serde_json::Map<_, _> = serde_json::from_str(payload)?;
    members.remove("salt");
    serde_json::from_value(members.into())
}

fn as_text<S: serde::Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{time:.3}"))
}
