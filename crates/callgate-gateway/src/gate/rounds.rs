//! Plays the rounds of a multi-round-trip request for a caller that does not know them. Each round is judged.

use std::time::Duration;

use callgate_mcp::wire::{Object, Reply, object};
use callgate_mcp::{Ask, Endpoint, Event, Origin, capability_for};

use callgate_policy::text::quoted;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

pub(super) const MAX_ROUNDS: usize = 32;

/// How long a client may take over one request from a server.
const INPUT_TIMEOUT: Duration = Duration::from_mins(10);

/// A server's statement that it needs more before it can answer.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InputRequired {
    pub input_requests: Option<Object>,
    pub request_state: Option<String>,
}

impl InputRequired {
    pub fn parse(reply: &Reply) -> Option<Self> {
        serde_json::from_slice(reply.bytes()).ok()
    }

    pub(super) fn is_relayed_by(&self, endpoint: &Endpoint) -> bool {
        let relayed =
            |request: &Value| method_of(request).and_then(capability_for).is_some_and(|part| endpoint.relays(part));
        let mut requests = self.input_requests.iter().flat_map(Object::values).peekable();
        // With neither, the next round would only repeat this one.
        (requests.peek().is_some() || self.request_state.is_some()) && requests.all(relayed)
    }

    /// The capabilities that these requests need and a client has not declared.
    pub fn undeclared(&self, declared: Option<&Object>) -> Object {
        let needed = self
            .input_requests
            .iter()
            .flat_map(Object::values)
            .filter_map(|request| capability_for(method_of(request)?));
        let missing = needed.filter(|part| declared.is_none_or(|declared| !declared.contains_key(part.as_str())));
        missing.map(|part| (part.to_string(), Object::new().into())).collect()
    }

    /// The members that the next round adds to the request.
    pub(super) async fn gather(self, origin: Origin<'_>) -> Result<Object, String> {
        let mut responses = Object::new();
        for (key, mut request) in self.input_requests.unwrap_or_default() {
            let method = method_of(&request).unwrap_or_default().to_owned();
            let params = request.get_mut("params").map(Value::take).map(object).unwrap_or_default();
            let answer = put_to_client(origin, method.clone(), params).await?;
            responses.insert(
                key,
                answer.map_err(|error| {
                    format!("your client declined {}: {}", quoted(&method), Reply::from(Err(error)).error_message())
                })?,
            );
        }
        if responses.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let responses = (!responses.is_empty()).then(|| ("inputResponses".to_owned(), responses.into()));
        Ok(responses
            .into_iter()
            .chain(self.request_state.map(|state| ("requestState".to_owned(), state.into())))
            .collect())
    }
}

fn method_of(request: &Value) -> Option<&str> {
    request.get("method")?.as_str()
}

pub(super) async fn put_to_client(
    origin: Origin<'_>,
    method: String,
    params: Object,
) -> Result<Result<Value, Value>, String> {
    let declared =
        capability_for(&method).zip(origin.capabilities).is_some_and(|(part, all)| all.contains_key(part.as_str()));
    let listener = origin
        .listener
        .filter(|_| declared)
        .ok_or_else(|| format!("the server needs {}, which your client does not offer", quoted(&method)))?;
    let (answer, answered) = oneshot::channel();
    drop(listener.send(Event::Ask(Ask { method, params, answer })).await);
    tokio::time::timeout(INPUT_TIMEOUT, answered)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| "your client did not answer the server's request".to_owned())
}
