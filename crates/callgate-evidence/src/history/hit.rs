//! A record that a search found.

use callgate_ledger::record::{self, Body, Outcome, Record};
use callgate_ledger::{Entry, Payload};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{RuleChange, fields};

#[derive(Debug, Clone)]
pub struct Hit {
    pub seq: i64,
    pub id: String,
    pub time: Timestamp,
    pub kind: String,
    /// The request for approval that the record belongs to.
    pub approval: Option<String>,
    /// With its payload, unless that was erased.
    pub entry: Entry,
    /// What became of an allowed call, once that is recorded.
    pub outcome: Option<Outcome>,
    /// What an activation did to the rule that the query names.
    pub change: Option<RuleChange>,
}

impl Hit {
    /// Without its outcome. Nothing for a record that cannot be read.
    pub fn new(entry: Entry) -> Option<Self> {
        let record = fields::Record::parse(&entry.record)?;
        let (seq, time, id, kind) = (record.seq, record.time()?, record.id.to_owned(), record.kind.to_owned());
        let approval = record.links.approval.as_deref().map(str::to_owned);
        Some(Self { seq, id, time, kind, approval, entry, outcome: None, change: None })
    }

    /// The body, if this is a decision.
    pub fn decision(&self) -> Option<record::Decision<'_>> {
        (self.kind == record::Decision::KIND).then(|| self.body_as()).flatten()
    }

    /// A decision's payload, unless it was erased.
    pub fn payload(&self) -> Option<Payload<'_>> {
        serde_json::from_str(self.entry.payload.as_deref()?).ok()
    }

    /// The body of a record of any kind.
    pub fn body(&self) -> Value {
        self.body_as().unwrap_or_default()
    }

    pub fn body_as<'a, B: Deserialize<'a>>(&'a self) -> Option<B> {
        body_of(&self.entry)
    }
}

pub(super) fn body_of<'a, B: Deserialize<'a>>(entry: &'a Entry) -> Option<B> {
    serde_json::from_str::<Record<'a, B>>(&entry.record).ok().map(|record| record.body)
}
