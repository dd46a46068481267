//! The one loop: asks the model, runs its calls through the gate, and ends in an answer or a notice.

use std::sync::Arc;

use callgate_evidence::exchange::{Concluded, Delivered, Draft, Lookup, Question, Standing, Verdict};
use callgate_gateway::Identity;
use callgate_gateway::MAX_TURNS;
use callgate_ledger::record::{Door, RecordId};
use callgate_policy::manifest::Assistant as Settings;
use callgate_policy::{Bundle, Call, Tool, ToolRef, json};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::conclude::{Ending, Situation};
use crate::ground::Clock;
use crate::language::Mishap;
use crate::model::{Conversation, Fault, Move, Wish, prompt};
use crate::{Asking, Assistant, Error, Reply, intent};

/// Further calls in one reply of the model are not run.
const MOST_CALLS_A_STEP: usize = 8;

/// How many of a model's replies may be unusable before it is given up on.
const MOST_GARBLED: usize = 2;

struct Inquiry<'a> {
    assistant: &'a Assistant,
    identity: &'a Identity,
    door: Door,
    bundle: &'a Bundle,
    settings: &'a Settings,
    tools: Vec<&'a Tool>,
    exchange: &'a RecordId,
    question: &'a Question,
    asked: Timestamp,
    calls: Vec<Lookup>,
    /// The calls that gave data, which need not be made again.
    answered: Vec<(String, String)>,
    withheld: Vec<Draft>,
    tried_change: bool,
    /// What the user gets if the model's second try comes to nothing.
    fallback: Option<Ending>,
}

enum Stop {
    Model(Fault),
    Gate(Error),
}

impl Assistant {
    pub async fn ask(&self, identity: &Identity, asking: Asking, door: Door) -> Result<Reply, Error> {
        let _place = self.places.try_acquire().map_err(|_| Error::Busy)?;
        let (bundle, ids) = self.gate.tools_of(identity, door).await?;
        let settings = bundle.manifest().assistant.as_ref().ok_or(Error::NoModel)?;
        bundle.view(&identity.caller, None).map_err(|refusal| Error::Invalid(refusal.message))?;
        let (asked, (exchange, question)) = (Timestamp::now(), self.open(identity, asking, door).await?);
        let mut inquiry = Inquiry {
            assistant: self,
            identity,
            door,
            bundle: &bundle,
            settings,
            tools: ids.iter().filter_map(|id| bundle.tool(id)).filter(|tool| tool.only_reads()).collect(),
            exchange: &exchange,
            question: &question,
            asked,
            calls: Vec::new(),
            answered: Vec::new(),
            withheld: Vec::new(),
            tried_change: false,
            fallback: None,
        };
        let late = || Err(Stop::Model(Fault::new(Mishap::Late, format!("no answer within {:?}", settings.timeout()))));
        let (delivered, fault) =
            match tokio::time::timeout(settings.timeout(), inquiry.run()).await.unwrap_or_else(|_| late()) {
                Ok(delivered) => (delivered, None),
                Err(Stop::Gate(error)) => return Err(error),
                Err(Stop::Model(Fault { mishap, detail })) => {
                    tracing::warn!("question {exchange} got no answer: {}", callgate_policy::text::visible(&detail));
                    let still_holds = |ending: &Ending| !matches!(ending, Ending::NoTool) || inquiry.calls.is_empty();
                    let ending = inquiry.fallback.clone().filter(still_holds).unwrap_or(Ending::Mishap(mishap));
                    (inquiry.situation().conclude(&ending).await.0, Some(detail))
                }
            };
        let concluded = Concluded { delivered, withheld: inquiry.withheld, fault };
        self.deliver(identity, door, &exchange, &concluded).await?;
        let Concluded { delivered, fault, .. } = concluded;
        Ok(Reply {
            exchange: exchange.to_string(),
            language: question.language,
            delivered,
            calls: inquiry.calls,
            fault,
        })
    }
}

impl Inquiry<'_> {
    async fn run(&mut self) -> Result<Delivered, Stop> {
        if self.tools.is_empty() {
            return Ok(self.situation().conclude(&Ending::NoTool).await.0);
        }
        let mut conversation = Conversation::new(self.settings, self.bundle, &self.tools, self.question, self.asked);
        let (mut steps, mut garbled) = (0, 0);
        loop {
            let may_call = steps < self.settings.max_steps() && self.calls.len() + MOST_CALLS_A_STEP < MAX_TURNS;
            let next = conversation.next(&self.assistant.connection, may_call, !self.calls.is_empty());
            let complaint = match next.await.map_err(Stop::Model)? {
                Move::Calls(wishes) if may_call => {
                    // A model that repeats itself would do so until its steps ran out.
                    let is_stuck = wishes.iter().all(|wish| self.has_answered(wish));
                    steps = if is_stuck { usize::MAX } else { steps + 1 };
                    self.grant(wishes, &mut conversation).await.map_err(Stop::Gate)?;
                    continue;
                }
                Move::Calls(_) => prompt::NO_MORE_CALLS,
                Move::Garbled(complaint) => complaint,
                Move::End(ending) => match self.weigh(ending).await {
                    Ok(delivered) => return Ok(delivered),
                    Err((text, objection)) => {
                        conversation.object(&text, &objection);
                        continue;
                    }
                },
            };
            garbled += 1;
            if garbled > MOST_GARBLED {
                return Err(Stop::Model(Fault::new(
                    Mishap::Garbled,
                    format!("the model was told {garbled} times: {complaint}"),
                )));
            }
            conversation.object("…", complaint);
        }
    }

    /// An answer that is withheld comes back once, with what is wrong with it.
    async fn weigh(&mut self, ending: Ending) -> Result<Delivered, (String, String)> {
        let (delivered, draft) = self.situation().conclude(&ending).await;
        self.withheld.extend(draft.clone());
        let objection = match (delivered.verdict, &draft) {
            (Verdict::Ungrounded, Some(draft)) => Some(prompt::repair(&draft.unsupported)),
            (Verdict::NoTool, Some(_)) => Some(prompt::USE_A_TOOL.to_owned()),
            _ => None,
        };
        // Being told to use a tool does not use up the repair.
        let is_first = match &self.fallback {
            None => true,
            Some(earlier) => matches!(earlier, Ending::NoTool) && delivered.verdict == Verdict::Ungrounded,
        };
        match draft.zip(objection).filter(|_| is_first) {
            Some((draft, objection)) => {
                self.fallback = Some(if delivered.verdict == Verdict::NoTool { Ending::NoTool } else { ending });
                Err((draft.text, objection))
            }
            None => Ok(delivered),
        }
    }

    async fn grant(&mut self, mut wishes: Vec<Wish>, conversation: &mut Conversation<'_>) -> Result<(), Error> {
        wishes.truncate(MOST_CALLS_A_STEP);
        conversation.note(&wishes);
        let share = conversation.room() / wishes.len().max(1);
        for wish in &wishes {
            let told = match &wish.arguments {
                Err(fault) => {
                    json!({ "status": "not-run", "notes": [format!("The arguments are no JSON object: {fault}. Call again.")] })
                }
                Ok(_) if self.has_answered(wish) => {
                    json!({ "status": "not-run", "notes": ["You have this result already. Answer from it."] })
                }
                Ok(arguments) => self.call(&wish.name, arguments, share).await?,
            };
            conversation.tell(wish, &told.to_string());
        }
        Ok(())
    }

    fn has_answered(&self, wish: &Wish) -> bool {
        wish.arguments.as_ref().is_ok_and(|given| self.answered.contains(&(wish.name.clone(), json::sorted(given))))
    }

    /// Gives what the model is told, in at most about `room` bytes.
    async fn call(&mut self, name: &str, arguments: &Value, room: usize) -> Result<Value, Error> {
        let named = self.tools.iter().find(|tool| prompt::name_of(tool, &self.tools) == name || *tool.id == *name);
        self.tried_change |= named.is_none() && intent::names_a_change(name);
        let tool = named.map_or_else(|| ToolRef::Name(name.to_owned()), |tool| ToolRef::Id(tool.id.to_string()));
        let mut call = Call::new(Arc::clone(&self.identity.caller), tool, Some(arguments.clone()));
        call.claims.only_reads = true;
        let (_, payload) = self.assistant.gate.call_within(self.identity, self.exchange, call, self.door).await?;
        let mut lookup = Lookup::of(&payload.into());
        let mut used = 0;
        let fitting = lookup.rows.iter().map(|row| lookup.object(row)).take_while(|row| {
            used += row.to_string().len() + 1;
            used <= room
        });
        let rows = Vec::from_iter(fitting);
        if rows.len() < lookup.rows.len() {
            lookup.rows.truncate(rows.len());
            lookup.notes.push("Only these rows fit. There are more, so their number is no total.".to_owned());
            lookup.complete = false;
            lookup.status = if lookup.status == Standing::Stale { Standing::Stale } else { Standing::Cut };
        }
        self.answered.extend(lookup.has_data().then(|| (name.to_owned(), json::sorted(arguments))));
        let told = prompt::result(&lookup, rows);
        self.calls.push(lookup);
        Ok(told)
    }

    fn situation(&self) -> Situation<'_> {
        let clock = Clock { asked: self.asked, now: Timestamp::now(), zone: self.bundle.zone().clone() };
        Situation {
            bundle: self.bundle,
            question: self.question,
            calls: &self.calls,
            clock,
            tried_change: self.tried_change,
        }
    }
}
