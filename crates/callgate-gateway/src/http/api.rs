//! The JSON API: `/v1/calls`, `/v1/decisions` and `/v1/tools`.

use std::sync::Arc;

use bytes::Bytes;
use callgate_ledger::record::{Door, RecordId};
use callgate_mcp::wire::{Object, Reply};
use callgate_policy::text::{quoted, suggestion};
use callgate_policy::{Call, Claims, Method, Tool, ToolRef};
use http::StatusCode;
use serde_json::{Value, json};

use super::detached::Detached;
use super::intake::{self, Unread};
use super::response::{Response, json_response, problem};
use super::{Request, Server};
use crate::{Identity, Judged, Rejected};

impl Server {
    pub(super) async fn call(&self, identity: Identity, door: Door, request: Request) -> Result<Response, Rejected> {
        let (head, body) = request.into_parts();
        let read = async {
            let body = intake::read_message(&identity.caller, &head.headers, body).await?;
            Ok((self.read_call(&identity, door, &body).await.map_err(Unread::malformed)?, body))
        };
        let ((exchange, call), body) = match read.await {
            Ok(read) => read,
            Err(Unread { status, cause, message }) => {
                self.gate.reject(&identity, door, cause, &message).await;
                return Ok(problem(status, cause, &message));
            }
        };
        let gate = Arc::clone(&self.gate);
        let work = async move {
            match exchange {
                Some(exchange) => Ok(Box::pin(gate.call_within(&identity, &exchange, call, door)).await?.0),
                None => gate.call(&identity, call, door.into()).await,
            }
        };
        Ok(json_response(StatusCode::OK, render(&Detached::new(work, (self.busy(), body), true).await?)))
    }

    async fn read_call(
        &self,
        identity: &Identity,
        door: Door,
        body: &[u8],
    ) -> Result<(Option<RecordId>, Call), String> {
        let call = parse(identity, body)?;
        match &call.claims.exchange {
            None => Ok((None, call)),
            Some(_) if door == Door::Decisions => {
                Err("`exchange` is for /v1/calls, since an answer can rest only on results that callgate saw"
                    .to_owned())
            }
            Some(id) => Ok((Some(Box::pin(self.gate.exchange_for(identity, id)).await?), call)),
        }
    }

    pub(super) async fn list_tools(&self, identity: &Identity) -> Result<Response, Rejected> {
        let describe = |tool: &Tool| {
            let mut definition = tool.definition(&tool.id);
            let extra =
                [("id", json!(tool.id)), ("effect", json!(tool.effect)), ("approval", tool.approval.is_some().into())];
            definition
                .as_object_mut()
                .into_iter()
                .for_each(|members| members.extend(extra.clone().map(|(key, value)| (key.to_owned(), value))));
            definition
        };
        let (bundle, ids) = self.gate.tools_of(identity, Door::Api).await?;
        let tools = Vec::from_iter(ids.iter().filter_map(|id| bundle.tool(id)).map(describe));
        Ok(json_response(
            StatusCode::OK,
            json!({ "policy_version": bundle.version(), "tools": tools }).to_string().into(),
        ))
    }
}

fn parse(identity: &Identity, body: &[u8]) -> Result<Call, String> {
    let body = intake::parse(body)?;
    let mut body = Members::of(
        Some(body),
        "the body",
        &["tool", "arguments", "session", "justification", "agent", "context", "exchange"],
    )?;
    let mut context = Members::of(body.take("context"), "`context`", &["approval", "elevated"])?;
    let tool = body.text("tool")?.ok_or("`tool` is required, such as \"db.query\"")?;
    let mut call = Call::new(Arc::clone(&identity.caller), ToolRef::Id(tool), body.take("arguments"));
    call.claims = Claims {
        agent: body.text("agent")?,
        session: body.text("session")?,
        justification: body.text("justification")?,
        exchange: body.text("exchange")?,
        only_reads: false,
        approval: context.text("approval")?,
        elevated: context
            .take("elevated")
            .map_or(Some(false), |flag| flag.as_bool())
            .ok_or("`elevated` must be true or false")?,
    };
    Ok(call)
}

/// An object that has no unknown member: a misspelt `arguments` would otherwise run the tool with none.
struct Members(Object);

impl Members {
    fn of(value: Option<Value>, what: &str, known: &[&str]) -> Result<Self, String> {
        let members = match value {
            Some(Value::Object(members)) => members,
            None => Object::new(),
            Some(_) => return Err(format!("{what} must be a JSON object")),
        };
        match members.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => {
                Err(format!("{what} has an unknown member {}; {}", quoted(key), suggestion(key, known.iter().copied())))
            }
            None => Ok(Self(members)),
        }
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.0.get_mut(key).map(Value::take).filter(|value| !value.is_null())
    }

    fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        match self.take(key) {
            Some(Value::String(text)) => Ok(Some(text)),
            None => Ok(None),
            Some(_) => Err(format!("`{key}` must be a string")),
        }
    }
}

/// The upstream's bytes go into the answer as they are.
fn render(judged: &Judged) -> Bytes {
    let summary = Reply::result(&judged.summary());
    if judged.ran.is_none() {
        return summary.bytes().clone();
    }
    let open = summary.bytes().strip_suffix(b"}").unwrap_or_default();
    match judged.reply(Method::CallTool, false) {
        Reply::Result(result) => [open, br#","result":"#, &result, b"}"].concat().into(),
        error @ Reply::Error(_) => {
            let result = Reply::result(
                &json!({ "content": [{ "type": "text", "text": error.error_message() }], "isError": true }),
            );
            [open, br#","result":"#, result.bytes(), br#","error":"#, error.bytes(), b"}"].concat().into()
        }
    }
}
