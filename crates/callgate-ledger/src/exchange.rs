//! The trail of one question: its records, which all follow the first, and are erased with it.

use std::sync::Arc;

use callgate_policy::Caller;
use serde_json::{Map, Value};

use crate::chain::{Extras, Transaction};
use crate::record::{Door, Exchange, Links, RecordId, Turn};
use crate::{Entry, Error, Store};

/// A record of an exchange, on its way to the log.
pub struct Utterance {
    pub caller: Arc<Caller>,
    pub door: Door,
    pub turn: Turn,
    /// The question's record, unless this is it.
    pub exchange: Option<RecordId>,
    /// For a result, its call's.
    pub decision: Option<RecordId>,
    /// An answer's verdict, or what a flag says is wrong.
    pub reason: Option<&'static str>,
    pub payload: Map<String, Value>,
}

impl Utterance {
    pub(crate) fn append(&self, log: &mut Transaction<'_>) -> Result<RecordId, Error> {
        let body = Exchange {
            agent: self.caller.agent.clone(),
            door: self.door,
            reason: self.reason.map(|reason| format!("{}-{reason}", self.turn)),
            session: log.keys().session(&self.caller),
            task: self.caller.task.clone(),
            turn: self.turn,
            user: self.caller.user.as_deref().map(|user| log.keys().pseudonym(&[user])),
        };
        let text = |id: &Option<RecordId>| id.as_ref().map(RecordId::to_string);
        let links = Links { approval: None, decision: text(&self.decision), exchange: text(&self.exchange) };
        let question = self.exchange.as_ref().map(|id| id.seq);
        let extras = Extras::following(question, links);
        // A question that was erased while it was being answered leaves nothing behind.
        if question.map_or(Ok(false), |seq| log.has_payload(seq).map(|has| !has))? {
            return log.append(&body, extras);
        }
        let mut payload = Map::from_iter([("salt".to_owned(), log.salt()?.as_str().into())]);
        payload.extend(self.payload.clone());
        log.append_with_payload(&body, extras, &payload)
    }
}

impl Store {
    /// The exchange that an id names, if it is this caller's and was not erased, with its question's record.
    pub fn exchange_of(&self, caller: &Caller, id: &str) -> Result<Option<(RecordId, Entry)>, Error> {
        let Some(seq) = self.seq_of(id) else { return Ok(None) };
        let is_own = |entry: &Entry| {
            let body = entry.parse().ok().and_then(|record| serde_json::from_str::<Exchange>(record.body.get()).ok());
            entry.payload.is_some()
                && body.is_some_and(|body| body.turn == Turn::Question && body.session == self.keys.session(caller))
        };
        let entry = self.entries(seq, seq, true).next().transpose()?.filter(is_own);
        Ok(entry.and_then(|entry| Some((RecordId { node: entry.parse().ok()?.node.into(), seq }, entry))))
    }

    /// The sequence numbers of the records whose payloads go with this one's, in order.
    pub fn followers(&self, seq: i64) -> Result<Vec<i64>, Error> {
        self.reader.lock().all("SELECT seq FROM payloads WHERE follows = ? ORDER BY seq", &[&seq])
    }
}
