//! The assistant as a model behind OpenAI's chat completions, so that existing front ends can use it.

use std::sync::Arc;

use bytes::Bytes;
use callgate_evidence::exchange::{Said, Speaker};
use callgate_gateway::Identity;
use callgate_gateway::http::{Response, data_stream, json_response};
use callgate_ledger::record::Door;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Asking, Assistant, Error, markdown};

pub(super) const MODEL: &str = "callgate";

/// Every other member is ignored: a client cannot bring tools, results or instructions of its own.
#[derive(Deserialize)]
pub(super) struct Completion {
    messages: Vec<Message>,
    stream: Option<bool>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
}

impl Completion {
    fn asking(self) -> Result<Asking, Error> {
        let said = |Message { role, content }: Message| {
            let text = match content {
                Value::String(text) => text,
                parts => {
                    Vec::from_iter(parts.as_array()?.iter().filter_map(|part| part.get("text")?.as_str())).join("\n")
                }
            };
            let role: Speaker = role.parse().ok()?;
            let own_words = if role == Speaker::Assistant { text.split(markdown::RULE).next()? } else { &text };
            Some(Said { role, content: own_words.to_owned() })
        };
        let mut earlier = Vec::from_iter(self.messages.into_iter().filter_map(said));
        let last = earlier.pop().filter(|said| said.role == Speaker::User);
        let question =
            last.ok_or_else(|| Error::Invalid("the last of the `messages` must be the user's text".to_owned()))?;
        Ok(Asking { question: question.content, language: None, earlier })
    }
}

impl Assistant {
    /// A stream opens at once, and carries no word until the whole answer has been checked and recorded.
    pub(super) async fn complete(
        self: Arc<Self>,
        identity: Identity,
        completion: Completion,
    ) -> Result<Response, Error> {
        let (streams, asking) = (completion.stream == Some(true), completion.asking()?);
        let id = format!("chatcmpl-{}", callgate_ledger::random_id().unwrap_or_default());
        let created = jiff::Timestamp::now().as_second();
        let object = move |kind: &str, choice: Value, reply: Option<&crate::Reply>| {
            let object = json!({ "id": id, "object": kind, "created": created, "model": MODEL, "choices": [choice], "callgate": reply });
            Bytes::from(object.to_string())
        };
        if !streams {
            let reply = self.ask(&identity, asking, Door::Assistant).await?;
            let message = json!({ "role": "assistant", "content": markdown::render(&reply) });
            let choice = json!({ "index": 0, "message": message, "finish_reason": "stop" });
            return Ok(json_response(StatusCode::OK, object("chat.completion", choice, Some(&reply))));
        }
        let chunk = move |delta: Value, reply: Option<&crate::Reply>| {
            let choice = json!({ "index": 0, "delta": delta, "finish_reason": reply.map(|_| "stop") });
            object("chat.completion.chunk", choice, reply)
        };
        let (sender, chunks) = tokio::sync::mpsc::channel(4);
        let first = chunk(json!({ "role": "assistant", "content": "" }), None);
        tokio::spawn(async move {
            let events = tokio::select! {
                () = sender.closed() => return,
                asked = self.ask(&identity, asking, Door::Assistant) => match asked {
                    Ok(reply) => vec![chunk(json!({ "content": markdown::render(&reply) }), None), chunk(json!({}), Some(&reply))],
                    Err(error) => vec![error_body(error.status().1, &error.to_string())],
                },
            };
            for event in events.into_iter().chain(["[DONE]".into()]) {
                drop(sender.send(event).await);
            }
        });
        Ok(data_stream(first, chunks))
    }
}

pub(super) fn model() -> Value {
    json!({ "id": MODEL, "object": "model", "created": 0, "owned_by": "callgate" })
}

pub(super) fn problem(status: StatusCode, code: &str, message: &str) -> Response {
    json_response(status, error_body(code, message))
}

fn error_body(code: &str, message: &str) -> Bytes {
    json!({ "error": { "message": message, "type": code, "code": code, "param": null } }).to_string().into()
}
