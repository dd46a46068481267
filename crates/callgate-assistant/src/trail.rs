//! Opens an exchange, and records its answer and its flags. An application with its own loop uses only these.

use callgate_evidence::exchange::{Concluded, Flag, Question, Said, Speaker, Trail, Verdict};
use callgate_gateway::Identity;
use callgate_ledger::Utterance;
use callgate_ledger::record::{Door, RecordId, Turn};
use callgate_policy::Bundle;
use callgate_policy::manifest::Language;
use callgate_policy::text::{clipped, quoted};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::conclude::{Ending, MAX_ANSWER_BYTES, Situation};
use crate::ground::Clock;
use crate::{Assistant, Error, Reply, language};

const MAX_QUESTION_BYTES: usize = 16 << 10;

/// How much of the conversation before a question is kept.
const EARLIER_BYTES: usize = 8 << 10;

const MAX_NOTE_CHARS: usize = 2000;
const MAX_FLAGS: usize = 5;

/// After this, its results are too old to rest an answer on.
const LIFE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asking {
    pub question: String,
    pub language: Option<Language>,
    #[serde(default)]
    pub earlier: Vec<Said>,
}

impl Assistant {
    pub(crate) async fn open(
        &self,
        identity: &Identity,
        asking: Asking,
        door: Door,
    ) -> Result<(RecordId, Question), Error> {
        let (bundle, Asking { question, language, mut earlier }) = (self.gate.bundle(), asking);
        if question.trim().is_empty() || question.len() > MAX_QUESTION_BYTES {
            return Err(Error::Invalid(format!(
                "the question is empty, or longer than {} KiB",
                MAX_QUESTION_BYTES >> 10
            )));
        }
        let mut room = EARLIER_BYTES;
        let kept = earlier
            .iter()
            .rev()
            .take_while(|said| room.checked_sub(said.content.len() + 32).inspect(|left| room = *left).is_some());
        earlier.drain(..earlier.len() - kept.count());
        let asked = earlier.iter().rev().filter(|said| said.role == Speaker::User).map(|said| &said.content);
        let told = || [&question].into_iter().chain(asked).find_map(|text| language::of(text));
        let usual = bundle.manifest().assistant.as_ref().and_then(|assistant| assistant.language);
        let language = language.or_else(told).or(usual).unwrap_or(Language::English);
        let (caller, attributes) = ((*identity.caller).clone(), attributes(&bundle, identity));
        let question = Question { caller, attributes, question, language, earlier };
        Ok((self.say(identity, door, (Turn::Question, None), None, &question).await?, question))
    }

    /// Checks an application's own answer. One that is withheld may be followed by one more.
    pub(crate) async fn submit(
        &self,
        identity: &Identity,
        id: &str,
        answer: String,
    ) -> Result<(Reply, Concluded), Error> {
        // Held until the answer is recorded, so that the second of two sees the first.
        let (exchange, _) = self.own_trail(identity, id)?;
        let _turn = match self.submitting.get(exchange.seq as usize % self.submitting.len()) {
            Some(turn) => Some(turn.lock().await),
            None => None,
        };
        let (exchange, trail) = self.own_trail(identity, id)?;
        if answer.trim().is_empty() || answer.len() > MAX_ANSWER_BYTES {
            return Err(Error::Invalid(format!("an answer has from 1 byte to {} KiB", MAX_ANSWER_BYTES >> 10)));
        }
        if trail.door != Door::Api
            || trail.answers.len() > 1
            || trail.delivered().is_some_and(|first| first.verdict == Verdict::Grounded)
        {
            return Err(Error::Conflict("this question has had its answer; open another exchange".to_owned()));
        }
        let (bundle, now) = (self.gate.bundle(), Timestamp::now());
        if now.duration_since(trail.time) > LIFE {
            return Err(Error::Conflict(format!("this question is more than {LIFE:#} old; open another exchange")));
        }
        let clock = Clock { asked: trail.time, now, zone: bundle.zone().clone() };
        let situation =
            Situation { bundle: &bundle, question: &trail.question, calls: &trail.calls, clock, tried_change: false };
        let (delivered, draft) = situation.conclude(&Ending::Text(answer)).await;
        let concluded = Concluded { delivered, withheld: Vec::from_iter(draft), fault: None };
        self.deliver(identity, Door::Api, &exchange, &concluded).await?;
        let (delivered, language) = (concluded.delivered.clone(), trail.question.language);
        Ok((Reply { exchange: trail.exchange, language, delivered, calls: trail.calls, fault: None }, concluded))
    }

    pub(crate) async fn deliver(
        &self,
        identity: &Identity,
        door: Door,
        exchange: &RecordId,
        concluded: &Concluded,
    ) -> Result<(), Error> {
        let verdict = concluded.delivered.verdict.as_str();
        self.say(identity, door, (Turn::Answer, Some(verdict)), Some(exchange), concluded).await.map(drop)
    }

    pub async fn flag(&self, identity: &Identity, id: &str, flag: Flag) -> Result<RecordId, Error> {
        let (exchange, trail) = self.own_trail(identity, id)?;
        if trail.flags.len() >= MAX_FLAGS {
            return Err(Error::Conflict(format!("this exchange has been flagged {MAX_FLAGS} times")));
        }
        let flag = Flag { note: clipped(&flag.note, MAX_NOTE_CHARS).into_owned(), ..flag };
        self.say(identity, trail.door, (Turn::Flag, Some(flag.reason.as_str())), Some(&exchange), &flag).await
    }

    /// Another caller's looks like one that does not exist.
    fn own_trail(&self, identity: &Identity, id: &str) -> Result<(RecordId, Trail), Error> {
        let store = self.gate.ledger().store();
        let read = || match store.exchange_of(&identity.caller, id)? {
            Some((exchange, _)) => Ok(Trail::read(store, exchange.seq)?.map(|trail| (exchange, trail))),
            None => Ok(None),
        };
        let found = read().map_err(|error: callgate_ledger::Error| Error::Unrecorded(error.to_string()))?;
        found.ok_or_else(|| Error::NotFound(format!("you have no exchange {}", quoted(id))))
    }

    async fn say(
        &self,
        identity: &Identity,
        door: Door,
        (turn, reason): (Turn, Option<&'static str>),
        exchange: Option<&RecordId>,
        payload: &impl Serialize,
    ) -> Result<RecordId, Error> {
        let payload = match serde_json::to_value(payload) {
            Ok(serde_json::Value::Object(members)) => members,
            _ => return Err(Error::Unrecorded("it has no JSON form".to_owned())),
        };
        let (caller, exchange) = (identity.caller.clone(), exchange.cloned());
        let utterance = Utterance { caller, door, turn, exchange, decision: None, reason, payload };
        self.gate.say(identity, utterance).await?.map_err(Error::Unrecorded)
    }
}

fn attributes(bundle: &Bundle, identity: &Identity) -> callgate_policy::Attributes {
    let of_manifest = identity.caller.user.iter().flat_map(|user| bundle.attributes_of(user));
    of_manifest.chain(identity.attributes().clone()).collect()
}
