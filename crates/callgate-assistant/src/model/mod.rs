//! A conversation with a model, in its own tool calls or in constrained JSON.

mod client;
pub(crate) mod prompt;

use callgate_evidence::exchange::{Question, Speaker};
use callgate_policy::manifest::{Assistant, ToolCalls};
use callgate_policy::{Bundle, Tool, json};
use jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) use self::client::Connection;
use crate::conclude::{Ending, MAX_ANSWER_BYTES};
use crate::language::Mishap;

/// Leaves a reasoning model room to think, and stops one that repeats itself.
const MAX_TOKENS: u32 = 2048;

/// What a result holds besides its rows, and what a later answer and its repair may take.
const RESERVE_BYTES: usize = 2000;

#[derive(Debug)]
pub(crate) struct Fault {
    pub mishap: Mishap,
    pub detail: String,
}

impl Fault {
    pub fn new(mishap: Mishap, detail: String) -> Self {
        Self { mishap, detail }
    }
}

pub(crate) enum Move {
    Calls(Vec<Wish>),
    End(Ending),
    /// With what the model is told of it.
    Garbled(&'static str),
}

/// A call that the model asks for.
pub(crate) struct Wish {
    id: String,
    pub name: String,
    pub arguments: Result<Value, String>,
}

pub(crate) struct Conversation<'a> {
    settings: &'a Assistant,
    bundle: &'a Bundle,
    tools: Vec<&'a Tool>,
    /// Empty in constrained JSON, where the first message lists them.
    functions: Vec<Value>,
    messages: Vec<Value>,
    bytes: usize,
}

impl<'a> Conversation<'a> {
    pub fn new(
        settings: &'a Assistant,
        bundle: &'a Bundle,
        tools: &[&'a Tool],
        question: &Question,
        now: Timestamp,
    ) -> Self {
        let native = tools.iter().filter(|_| settings.tool_calls != Some(ToolCalls::Json));
        let functions =
            Vec::from_iter(native.map(|tool| json!({ "type": "function", "function": prompt::function(tool, tools) })));
        let bytes = functions.iter().map(|function| function.to_string().len()).sum();
        let mut conversation = Self { settings, bundle, tools: tools.to_vec(), functions, messages: Vec::new(), bytes };
        conversation.say("system", &prompt::system(settings, bundle, tools, question, now));
        let mut room = settings.max_context() / 6;
        let earlier = question
            .earlier
            .iter()
            .rev()
            .take_while(|said| room.checked_sub(said.content.len()).inspect(|left| room = *left).is_some());
        // Many chat templates insist that the user speaks first, and that the two take turns.
        for said in Vec::from_iter(earlier).into_iter().rev().skip_while(|said| said.role != Speaker::User) {
            conversation.say(said.role.as_str(), &said.content);
        }
        conversation.say("user", &question.question);
        conversation
    }

    /// The bytes of rows that one step may add. Later steps need some too.
    pub fn room(&self) -> usize {
        self.settings.max_context().saturating_sub(self.bytes + RESERVE_BYTES) * 2 / 3
    }

    pub async fn next(&self, connection: &Connection, may_call: bool, has_results: bool) -> Result<Move, Fault> {
        let most = self.settings.max_context();
        if self.bytes > most {
            let detail = format!("the tools and messages take {} bytes, and `max_context` is {most}", self.bytes);
            return Err(Fault::new(Mishap::TooLarge, detail));
        }
        let members = [
            ("model", json!(self.settings.model)),
            ("messages", json!(self.messages)),
            ("temperature", json!(0)),
            ("max_tokens", json!(MAX_TOKENS)),
        ];
        let mut body = serde_json::Map::from_iter(members.map(|(name, value)| (name.to_owned(), value)));
        if self.is_native() {
            body.insert("tools".into(), json!(self.functions));
            body.extend((!may_call).then(|| ("tool_choice".into(), "none".into())));
        } else {
            let schema = json!({ "name": "step", "schema": prompt::schema(&self.tools, may_call, has_results) });
            body.insert("response_format".into(), json!({ "type": "json_schema", "json_schema": schema }));
        }
        let reply = connection.complete(self.settings, self.bundle.site(), &body.into()).await?;
        Ok(self.read(reply.pointer("/choices/0").unwrap_or(&Value::Null)))
    }

    fn is_native(&self) -> bool {
        !self.functions.is_empty()
    }

    fn read(&self, choice: &Value) -> Move {
        let calls = choice.pointer("/message/tool_calls").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        if !calls.is_empty() {
            let wish = |(at, call): (usize, &Value)| {
                self.wish(at, call.pointer("/function/name"), call.pointer("/function/arguments"), call.get("id"))
            };
            return Move::Calls(calls.iter().enumerate().map(wish).collect());
        }
        let content = match choice.pointer("/message/content") {
            Some(Value::Array(parts)) => parts.iter().filter_map(|part| part.get("text")?.as_str()).collect(),
            content => content.and_then(Value::as_str).unwrap_or_default().to_owned(),
        };
        // Some servers leave a model's reasoning in its text.
        let content = content.rsplit("</think>").next().unwrap_or_default().trim();
        if choice.get("finish_reason").is_some_and(|reason| reason == "length") || content.len() > MAX_ANSWER_BYTES {
            return Move::Garbled(prompt::TOO_LONG);
        }
        if self.is_native() {
            return ending(content);
        }
        let bare = content.trim_start_matches("```json").trim_matches('`');
        match json::parse(bare.as_bytes()) {
            Ok(ref step) if let Some(answer) = step.get("answer").and_then(Value::as_str) => ending(answer.trim()),
            Ok(step) if step.get("tool").is_some_and(Value::is_string) => {
                Move::Calls(vec![self.wish(0, step.get("tool"), step.get("arguments"), None)])
            }
            _ => Move::Garbled(prompt::NOT_JSON),
        }
    }

    fn wish(&self, at: usize, name: Option<&Value>, arguments: Option<&Value>, id: Option<&Value>) -> Wish {
        let parsed = match arguments {
            None | Some(Value::Null) => Ok(json!({})),
            Some(Value::String(text)) if text.trim().is_empty() => Ok(json!({})),
            Some(Value::String(text)) => json::parse(text.as_bytes()),
            // Through the strict parser too, for its limits.
            Some(other) => json::parse(other.to_string().as_bytes()),
        };
        let is_object =
            |value: Value| if value.is_object() { Ok(value) } else { Err("they are of another type".to_owned()) };
        let text = |value: Option<&Value>| {
            value
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
                .map(|text| callgate_policy::text::clipped(text, 200).into_owned())
        };
        Wish {
            // Nine letters and digits, which is all that Mistral's templates take.
            id: text(id).unwrap_or_else(|| format!("call{:03}{at:02}", self.messages.len())),
            name: text(name).unwrap_or_default(),
            arguments: parsed.map_err(|error| error.to_string()).and_then(is_object),
        }
    }

    /// Enters the model's calls. Servers parse these again, so arguments that were no JSON are left out.
    pub fn note(&mut self, wishes: &[Wish]) {
        let arguments = |wish: &Wish| wish.arguments.clone().unwrap_or(json!({}));
        if !self.is_native() {
            return wishes.iter().for_each(|wish| {
                self.say("assistant", &json!({ "tool": wish.name, "arguments": arguments(wish) }).to_string())
            });
        }
        let call = |wish: &Wish| json!({ "id": wish.id, "type": "function", "function": { "name": wish.name, "arguments": arguments(wish).to_string() } });
        self.push(json!({ "role": "assistant", "content": "", "tool_calls": Vec::from_iter(wishes.iter().map(call)) }));
    }

    pub fn tell(&mut self, wish: &Wish, result: &str) {
        if !self.is_native() {
            return self.say("user", &format!("Result of {}: {result}", wish.name));
        }
        self.bytes += result.len();
        self.messages.push(json!({ "role": "tool", "tool_call_id": wish.id, "content": result }));
    }

    /// Enters an answer, and what is wrong with it.
    pub fn object(&mut self, answer: &str, objection: &str) {
        let answer = callgate_policy::text::clipped(answer, RESERVE_BYTES / 2);
        self.say(
            "assistant",
            &if self.is_native() { answer.into_owned() } else { json!({ "answer": answer }).to_string() },
        );
        self.say("user", objection);
    }

    /// Two messages of one role in a row become one.
    fn say(&mut self, role: &str, text: &str) {
        self.bytes += text.len();
        let same = self.messages.last_mut().filter(|last| last.get("role").is_some_and(|last| last == role));
        match same.and_then(|last| last.get_mut("content")) {
            Some(Value::String(content)) => content.extend(["\n\n", text]),
            _ => self.messages.push(json!({ "role": role, "content": text })),
        }
    }

    fn push(&mut self, message: Value) {
        self.bytes += message.to_string().len();
        self.messages.push(message);
    }
}

fn ending(text: &str) -> Move {
    match text {
        "" => Move::Garbled(prompt::EMPTY),
        _ if text.contains(prompt::CANNOT_CHANGE) => Move::End(Ending::CannotChange),
        _ if text.contains(prompt::NO_TOOL) => Move::End(Ending::NoTool),
        _ => Move::End(Ending::Text(text.to_owned())),
    }
}
