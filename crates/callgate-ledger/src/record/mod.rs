//! The public part of the log.
//!
//! A record is stored as its RFC 8785 bytes. Every struct here lists its fields in sorted order and holds no fraction,
//! so that plain serialisation gives exactly those bytes.

mod exchange;
mod keeping;
mod people;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use callgate_policy::{Reason, ResultFindings, Risk, Site, Trace};
use serde::{Deserialize, Serialize};

pub use self::exchange::{Exchange, Turn};
pub use self::keeping::{Checkpoint, Erasure, Export, Key, Place, Prune};
pub use self::people::{Action, Answer, Control, OperatorChange};

pub const FORMAT: u32 = 1;

/// What `prev` holds in the first record.
pub(crate) const NO_HASH: [u8; 32] = [0; 32];

#[derive(Debug, Serialize, Deserialize)]
pub struct Record<'a, B> {
    pub body: B,
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    #[serde(borrow)]
    pub key: Cow<'a, str>,
    /// Text rather than an enum: a verifier accepts kinds that it does not know.
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    pub links: Links,
    #[serde(borrow)]
    pub node: Cow<'a, str>,
    /// SHA-256 of the payload, which starts with a salt.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub prev: Cow<'a, str>,
    pub seq: i64,
    /// Whether a signature of its own must come with this record.
    pub signed: bool,
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    pub v: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Links {
    /// The id of a request for approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<String>,
    /// The id of a question's record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
}

impl Links {
    pub fn decision_seq(&self) -> Option<i64> {
        seq_in(self.decision.as_deref()?)
    }

    pub fn exchange_seq(&self) -> Option<i64> {
        seq_in(self.exchange.as_deref()?)
    }
}

fn seq_in(id: &str) -> Option<i64> {
    id.rsplit_once('-')?.1.parse().ok()
}

/// `node-sequence`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordId {
    pub(crate) node: Arc<str>,
    pub seq: i64,
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.node, self.seq)
    }
}

impl Serialize for RecordId {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

pub trait Body: Serialize {
    const KIND: &'static str;
}

/// The front door that a request came through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Door {
    McpStdio,
    McpHttp,
    Api,
    /// Judged only: the caller runs the tool.
    Decisions,
    /// An editor's built-in tool, which the editor runs.
    Hook,
    /// A probe by `callgate doctor`.
    Doctor,
    Assistant,
    /// A case of `callgate eval`.
    Eval,
    /// The operators' listener, where no call is made.
    Console,
}

impl Door {
    /// Whether the caller runs the tool, and callgate only judges it.
    pub fn delegates(self) -> bool {
        matches!(self, Self::Decisions | Self::Hook)
    }
}

callgate_policy::words! {
    Status {
        Ok = "ok",
        /// Released with fewer rows than it had.
        Cut = "cut",
        /// The tool ran and reported a failure.
        Error = "error",
        /// The call is known not to have reached the tool.
        NotRun = "not-run",
        /// The server needs more input, and the request goes on in another round.
        InputRequired = "input-required",
        /// This round's input was handed to the call that an earlier round began, whose outcome holds the result.
        Continued = "continued",
        Withheld = "withheld",
        Unknown = "unknown",
        Delegated = "delegated",
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Activation {
    pub digest: String,
    pub evaluator: u32,
    pub operator: String,
    pub policy: String,
    pub site: Site,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Decision<'a> {
    #[serde(borrow)]
    pub agent: Cow<'a, str>,
    #[serde(borrow)]
    pub decision: Cow<'a, str>,
    pub door: Door,
    pub evaluator: u32,
    pub gates: Trace,
    /// Present where no outcome record will follow an allow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Status>,
    #[serde(borrow)]
    pub policy: Cow<'a, str>,
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
    pub rules: Cow<'a, [Arc<str>]>,
    #[serde(borrow)]
    pub session: Cow<'a, str>,
    /// The version of the caller's state that was read, once it has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Cow<'a, str>>,
    /// Absent where the caller asked for something that is no tool's name; the payload has the text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Cow<'a, str>>,
    /// A keyed pseudonym.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Cow<'a, str>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cow<'static, str>>,
    /// BLAKE3 of the result, keyed with the salt of the decision's payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(default, skip_serializing_if = "is_plain")]
    pub findings: ResultFindings,
    pub micros: u64,
    /// Why the result was withheld.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The version of the caller's state that the result was settled against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<i64>,
    pub status: Status,
}

impl Outcome {
    /// For an allow that nobody was there to take.
    pub(crate) fn caller_left() -> Self {
        let (cause, findings) = (Some("caller-left".into()), ResultFindings::default());
        Self {
            bytes: None,
            cause,
            digest: None,
            findings,
            micros: 0,
            reason: None,
            state: None,
            status: Status::NotRun,
        }
    }

    pub(crate) fn withheld(self, reason: Reason) -> Self {
        Self { status: Status::Withheld, reason: Some(reason), ..self }
    }
}

fn is_plain(findings: &ResultFindings) -> bool {
    *findings == ResultFindings::default()
}

/// A request that never became a call: it could not be read, or its sender could not be identified.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub cause: Cow<'static, str>,
    /// More than one where failures came faster than they are recorded.
    pub count: u64,
    pub door: Door,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// A keyed pseudonym.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TokenChange<'a> {
    pub action: &'a str,
    pub agent: Cow<'a, str>,
    pub expires: String,
    pub operator: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Cow<'a, str>>,
    pub token: &'a str,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// An operator signed in to an upstream.
#[derive(Debug, Serialize, Deserialize)]
pub struct Login {
    pub operator: String,
    pub upstream: String,
    /// The pseudonym of the user whose sign-in it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl Body for Login {
    const KIND: &'static str = "login";
}

impl Body for Activation {
    const KIND: &'static str = "bundle";
}

impl Body for Decision<'_> {
    const KIND: &'static str = "decision";
}

impl Body for Outcome {
    const KIND: &'static str = "outcome";
}

impl Body for Rejection {
    const KIND: &'static str = "rejection";
}

impl Body for TokenChange<'_> {
    const KIND: &'static str = "token";
}

pub(crate) fn time_text(time: jiff::Timestamp) -> String {
    format!("{time:.3}")
}
