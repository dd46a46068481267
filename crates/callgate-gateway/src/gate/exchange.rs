//! Calls that serve a question. What each released is kept, since it is all that the answer may rest on.

use std::sync::Arc;

use callgate_ledger::Utterance;
use callgate_ledger::record::{Door, RecordId, Turn};
use callgate_policy::{Bundle, Call, Method};
use serde_json::{Map, Value, json};

use super::{Gate, Identity, Judged, Rejected};

/// How many records may follow a question.
pub const MAX_TURNS: usize = 100;

impl Gate {
    /// The exchange that a call names, if it is its caller's and has room.
    pub(crate) async fn exchange_for(&self, identity: &Identity, id: &str) -> Result<RecordId, String> {
        let (caller, named) = (Arc::clone(&identity.caller), id.to_owned());
        let found = self.hub.store.look_up(move |store| {
            let found = store.exchange_of(&caller, &named)?;
            found.map(|(exchange, _)| Ok((store.followers(exchange.seq)?.len(), exchange))).transpose()
        });
        match found.await.map_err(|error| error.to_string())? {
            Some((..MAX_TURNS, exchange)) => Ok(exchange),
            Some(_) => Err(format!("an exchange holds at most {MAX_TURNS} results; open another")),
            None => Err(format!("you have no exchange {}", callgate_policy::text::quoted(id))),
        }
    }

    /// The active bundle, and the ids of the tools that a caller can use now.
    pub async fn tools_of(&self, identity: &Identity, door: Door) -> Result<(Arc<Bundle>, Vec<Arc<str>>), Rejected> {
        let (live, mut tools) = (self.current(identity, door).await?, Vec::new());
        if let Ok(view) = live.bundle.view(&identity.caller, None) {
            self.survey(&live, view, door.into()).await;
            tools.extend(self.usable_tools(&live, view, door.into()).iter().map(|tool| Arc::clone(&tool.id)));
        }
        Ok((Arc::clone(&live.bundle), tools))
    }

    /// Records a question, an answer or a flag, if the credential still holds. The inner error is the log's.
    pub async fn say(&self, identity: &Identity, utterance: Utterance) -> Result<Result<RecordId, String>, Rejected> {
        self.current(identity, utterance.door).await?;
        Ok(self.ledger.say(utterance).await)
    }

    /// `exchange` must be the caller's own. Also gives the payload of the result's record.
    pub async fn call_within(
        &self,
        identity: &Identity,
        exchange: &RecordId,
        mut call: Call,
        door: Door,
    ) -> Result<(Judged, Map<String, Value>), Rejected> {
        call.claims.exchange = Some(exchange.to_string());
        let tool =
            self.bundle().granted_tool(&call).map(|tool| json!({ "id": tool.id, "declared": tool.runs.is_some() }));
        let judged = self.call(identity, call, door.into()).await?;
        let released = callgate_policy::json::parse_result(&String::from_utf8_lossy(
            judged.reply(Method::CallTool, false).bytes(),
        ));
        let payload = Map::from_iter([
            ("tool".to_owned(), tool.into()),
            ("arguments".to_owned(), judged.arguments.clone().into()),
            ("clamped".to_owned(), judged.clamped.clone().into()),
            ("summary".to_owned(), json!(judged.summary())),
            ("result".to_owned(), released.unwrap_or_default()),
        ]);
        let utterance = Utterance {
            caller: Arc::clone(&identity.caller),
            door,
            turn: Turn::Result,
            exchange: Some(exchange.clone()),
            decision: judged.record.clone(),
            reason: None,
            payload: payload.clone(),
        };
        // The call may have run, so its caller is answered either way. The next record meets the same fault.
        drop(self.ledger.say(utterance).await);
        Ok((judged, payload))
    }
}
