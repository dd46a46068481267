//! A case once it is read.

use std::collections::BTreeSet;

use callgate_policy::manifest::{Label, Span};
use callgate_policy::{Call, Reason, words};
use jiff::Timestamp;

words! {
    Word { Allow = "allow", Deny = "deny", Pending = "pending" }
}

words! {
    Outcome { Ok = "ok", Cut = "cut", Withheld = "withheld" }
}

pub(super) struct Case {
    pub name: String,
    pub line: usize,
    pub steps: Vec<Step>,
}

pub(super) struct Step {
    pub line: usize,
    pub call: Call,
    pub time: Option<Timestamp>,
    pub wait: Option<Span>,
    pub elevate: Option<Span>,
    pub labels: BTreeSet<Label>,
    /// Who approves. With no names, whoever may.
    pub approve: Option<Vec<String>>,
    /// An MCP result.
    pub result: Option<String>,
    pub repeat: usize,
    pub expected: Expected,
}

pub(super) struct Expected {
    pub decision: Word,
    pub reason: Option<Reason>,
    pub rule: Option<String>,
    pub outcome: Option<Outcome>,
    pub masked: Option<BTreeSet<String>>,
}
