//! Finds the payloads that an erasure covers, a bounded batch at a time and outside any transaction.
//!
//! It yields only those that stand alone. The payloads of an outcome and of votes go with their decision's.

use std::collections::BTreeSet;

use callgate_policy::text::same_name;
use jiff::Timestamp;
use serde_json::Value;

use super::clock::TOLERATED;
use super::{Erase, Keeper};
use crate::Error;
use crate::record::time_text;
use crate::sql::{Db, values};

const PAGE: i64 = 1024;
const MOST_PAYLOADS: usize = 512;
const MOST_BYTES: i64 = 1 << 20;

pub(super) struct Selection<'a> {
    keeper: &'a Keeper<'a>,
    next: i64,
    last: i64,
    test: Test,
}

enum Test {
    All,
    /// The name, and the pseudonyms of its spellings.
    User(String, BTreeSet<String>),
    Call(Box<Call>),
}

/// One call, and what later payloads may have copied from it.
struct Call {
    seq: i64,
    session: Value,
    approval: Value,
    arguments: Value,
    /// The question that it served or is, and the id by which the others link to that. An answer quotes them all.
    exchange: Option<(i64, String)>,
    /// When the placeholders of its result were issued.
    masked_ms: Option<i64>,
}

impl<'a> Selection<'a> {
    pub fn new(keeper: &'a Keeper<'a>, what: &Erase) -> Result<Self, Error> {
        let first: Option<i64> = keeper.db.one("SELECT min(seq) FROM payloads", &[])?;
        let (next, head) = (first.unwrap_or(i64::MAX), keeper.store.last_seq()?);
        let (next, last, test) = match what {
            Erase::Before(time) => (next, last_before(&keeper.db, next, *time)?, Test::All),
            Erase::User(name) => (next, head, Test::User(name.clone(), keeper.pseudonyms_of(name)?)),
            Erase::Record(seq) => {
                let call = Call::read(keeper, *seq)?;
                let opened = "SELECT coalesce((SELECT seq FROM approvals WHERE id = ?), ?)";
                let first: i64 = keeper.db.one(opened, values![call.approval.as_str(), call.seq])?;
                let has_copies = call.masked_ms.is_some() || !call.approval.is_null() || call.exchange.is_some();
                (
                    call.exchange.as_ref().map_or(first, |(question, _)| first.min(*question)),
                    if has_copies { head } else { call.seq },
                    Test::Call(call.into()),
                )
            }
        };
        Ok(Self { keeper, next, last, test })
    }

    /// The session and the time of the placeholders that the one call's result was given.
    pub fn placeholders(&self) -> Option<(&str, i64)> {
        let Test::Call(call) = &self.test else { return None };
        call.session.as_str().zip(call.masked_ms)
    }

    /// The next batch, and how many payloads that is with those that go with them. Empty at the end.
    pub fn batch(&mut self) -> Result<(Vec<i64>, u64), Error> {
        let db = &self.keeper.db;
        let page = "SELECT seq, length(sealed), record FROM payloads JOIN records USING (seq)
            WHERE seq BETWEEN ?1 AND ?2 AND records.seq BETWEEN ?1 AND ?2 AND +follows IS NULL ORDER BY seq";
        let attached = "SELECT count(*), coalesce(sum(length(sealed)), 0) FROM payloads WHERE follows = ?";
        let (mut found, mut payloads, mut bytes) = (Vec::new(), 0, 0);
        while self.next <= self.last {
            let end = self.last.min(self.next.saturating_add(PAGE));
            for (seq, own, record) in db.all::<(i64, i64, String)>(page, values![self.next, end])? {
                if self.covers(seq, &record)? {
                    let (more, size): (i64, i64) = db.one(attached, values![seq])?;
                    (payloads, bytes) = (payloads + 1 + more.unsigned_abs(), bytes + size + own);
                    found.push(seq);
                    if found.len() >= MOST_PAYLOADS || bytes >= MOST_BYTES {
                        self.next = seq + 1;
                        return Ok((found, payloads));
                    }
                }
            }
            self.next = end + 1;
        }
        Ok((found, payloads))
    }

    fn covers(&self, seq: i64, record: &str) -> Result<bool, Error> {
        // Most records are ruled out without being parsed.
        let holds = |value: &Value| value.as_str().is_some_and(|text| record.contains(text));
        Ok(match &self.test {
            Test::All => true,
            // An operator may have spelt the name in a way of their own.
            Test::User(name, _) if record.contains(r#","kind":"control","#) => {
                at(&self.keeper.payload(seq)?, "/user").as_str().is_some_and(|user| same_name(user, name))
            }
            Test::User(_, pseudonyms) => pseudonyms.iter().any(|user| record.contains(&format!(r#""user":"{user}""#))),
            Test::Call(call) => {
                seq == call.seq
                    || call.exchange.as_ref().is_some_and(|(question, id)| {
                        seq == *question || record.contains(&format!(r#""exchange":"{id}""#))
                    })
                    || (holds(&call.session)
                        && call.is_copied(&serde_json::from_str(record)?, &self.keeper.payload(seq)?))
            }
        })
    }
}

impl Call {
    /// An outcome or a vote stands for its call.
    fn read(keeper: &Keeper<'_>, seq: i64) -> Result<Self, Error> {
        let entry = |seq| {
            let missing = || Error::NotFound(format!("this log has no record {seq}"));
            keeper.store.entries(seq, seq, false).next().ok_or_else(missing)?
        };
        let seq = entry(seq)?.parse()?.links.decision_seq().unwrap_or(seq);
        let record: Value = serde_json::from_str(&entry(seq)?.record)?;
        let is_question = at(&record, "/kind") == "exchange" && at(&record, "/body/turn") == "question";
        let exchange = at(&record, if is_question { "/id" } else { "/links/exchange" }).as_str();
        let exchange = exchange.and_then(|id| Some((keeper.store.seq_of(id)?, id.to_owned())));
        let outcome = "SELECT record FROM records
            WHERE seq > ?1 AND replace(record, ?2, '') != record AND record ->> 'kind' = 'outcome' ORDER BY seq LIMIT 1";
        let ran = at(&record, "/body/decision") == "allow" && at(&record, "/body/outcome").is_null();
        let link = values![seq, format!(r#""decision":{}"#, at(&record, "/id"))];
        let outcome: Option<String> = if ran { keeper.db.first(outcome, link)? } else { None };
        let outcome = outcome
            .and_then(|text| serde_json::from_str(&text).ok())
            .filter(|outcome| !at(outcome, "/body/findings/masked").is_null());
        let masked = outcome.and_then(|outcome| at(&outcome, "/time").as_str()?.parse::<Timestamp>().ok());
        Ok(Self {
            seq,
            session: at(&record, "/body/session").clone(),
            approval: at(&record, "/links/approval").clone(),
            arguments: at(&keeper.payload(seq)?, "/call/arguments").clone(),
            exchange,
            masked_ms: masked.map(|time| time.as_millisecond()),
        })
    }

    /// Whether this is the same call under the same request for approval, or one that restored a value of its result.
    fn is_copied(&self, record: &Value, payload: &Value) -> bool {
        let repeats = !self.approval.is_null()
            && *at(record, "/links/approval") == self.approval
            && *at(payload, "/call/arguments") == self.arguments;
        let mut restored = at(payload, "/facts/placeholders").as_object().into_iter().flat_map(|all| all.values());
        repeats || self.masked_ms.is_some_and(|ms| restored.any(|kept| *at(kept, "/issued_ms") == ms))
    }
}

impl Keeper<'_> {
    /// Null if it is gone or cannot be read.
    pub(super) fn payload(&self, seq: i64) -> Result<Value, Error> {
        Ok(self.store.payload(seq)?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }
}

pub(super) fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

/// The end of the records from `first` on that are older than `time`, or 0. It stops at the first that is not, so a
/// record made under a clock that was behind never goes early. One dated in the future goes with those after it.
pub(super) fn last_before(db: &Db, first: i64, time: Timestamp) -> Result<i64, Error> {
    let query = "SELECT seq FROM records WHERE seq >= ?1 AND record ->> 'time' < ?2 AND seq < coalesce(
            (SELECT seq FROM records WHERE seq >= ?1 AND record ->> 'time' BETWEEN ?2 AND ?3 ORDER BY seq LIMIT 1), ?4)
        ORDER BY seq DESC LIMIT 1";
    let future = Timestamp::now().checked_add(TOLERATED).unwrap_or(Timestamp::MAX);
    let values = values![first, time_text(time), time_text(future), i64::MAX];
    Ok(db.first(query, values)?.unwrap_or_default())
}
