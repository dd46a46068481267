//! callgate as an MCP server, whatever the transport.

mod flights;

use std::sync::Arc;

use bytes::Bytes;
use callgate_ledger::record::Door;
use callgate_mcp::wire::{self, Malformed, Object, Reply, Revision, RpcError};
use callgate_mcp::{Event, Listener};
use callgate_policy::json::is_lookalike;
use callgate_policy::text::quoted;
use callgate_policy::{Call, Caller, ToolRef};
use serde_json::{Value, json};

pub(crate) use self::flights::{Flight, Flights};
use crate::{Gate, Identity, Rejected};

/// How many of one request's notifications may wait for a slow client.
pub(crate) const EVENT_QUEUE: usize = 1024;

/// One request, with who sent it and how.
pub(crate) struct Request {
    pub gate: Arc<Gate>,
    pub identity: Identity,
    pub door: Door,
    pub method: String,
    pub params: Object,
}

impl Request {
    /// Whether anything but the reply can come of this request.
    pub fn has_events(&self) -> bool {
        self.params.get("_meta").is_some_and(|meta| meta.get("progressToken").is_some())
    }

    pub async fn answer(mut self, listener: Option<Listener>) -> Result<Reply, Rejected> {
        let error = match self.method.as_str() {
            "tools/call" => match self.call() {
                Ok(call) => {
                    return Ok(self.gate.call(&self.identity, self.door, call, listener.as_ref()).await?.tool_reply());
                }
                Err(fault) => RpcError::new(RpcError::INVALID_PARAMS, fault),
            },
            "tools/list" => return Box::pin(self.list_tools()).await,
            "initialize" => return self.gate.current(&self.identity, self.door).map(|_| self.initialize()),
            "ping" => return self.gate.current(&self.identity, self.door).map(|_| Reply::result(&Object::new())),
            method => {
                RpcError::new(RpcError::METHOD_NOT_FOUND, format!("the method {} is not offered", quoted(method)))
            }
        };
        let cause = if error.code == RpcError::METHOD_NOT_FOUND { "unknown-method" } else { "malformed" };
        self.gate.reject(&self.identity, self.door, cause, &error.message).await;
        Ok(error.into())
    }

    fn initialize(&self) -> Reply {
        let asked = self.params.get("protocolVersion").and_then(Value::as_str).and_then(Revision::parse);
        Reply::result(&json!({
            "protocolVersion": asked.unwrap_or(Revision::HANDSHAKE).as_str(),
            "capabilities": { "tools": { "listChanged": true } },
            "serverInfo": wire::implementation(),
        }))
    }

    async fn list_tools(&self) -> Result<Reply, Rejected> {
        self.gate
            .tools(&self.identity, self.door, |_, tools| {
                let tools: Vec<_> =
                    tools.iter().filter(|tool| !tool.in_process).map(|tool| tool.definition(&tool.name)).collect();
                Reply::result(&Object::from_iter([("tools".to_owned(), tools.into())]))
            })
            .await
    }

    fn call(&mut self) -> Result<Call, String> {
        let mut params = std::mem::take(&mut self.params);
        let arguments = params.swap_remove("arguments");
        let Some(Value::String(name)) = params.swap_remove("name") else {
            return Err("`name` must be a tool's name".to_owned());
        };
        // Members that are not known pass on, unless a server could take one for a member that was judged.
        if let Some(key) = params.keys().find(|key| is_lookalike(key, "name") || is_lookalike(key, "arguments")) {
            return Err(format!("{} is no member of a tool call", quoted(key)));
        }
        if params.get("task").is_some_and(|task| !task.is_null()) {
            return Err("tasks are not offered; call the tool without `task`".to_owned());
        }
        let mut call = Call::new(Arc::clone(&self.identity.caller), ToolRef::Name(name), arguments);
        let justification = params
            .get_mut("_meta")
            .and_then(Value::as_object_mut)
            .and_then(|meta| meta.shift_remove("dev.callgate/justification"));
        call.claims.justification =
            justification.map(|text| text.as_str().map_or_else(|| text.to_string(), str::to_owned));
        call.envelope = params;
        Ok(call)
    }
}

/// Records something that is no message, and gives the response to it.
pub(crate) async fn refuse(
    gate: &Gate,
    identity: &Identity,
    door: Door,
    cause: &'static str,
    malformed: Malformed,
) -> Bytes {
    gate.reject(identity, door, cause, &malformed.error.message).await;
    Reply::from(malformed.error).response(&malformed.id)
}

pub(crate) fn encode_event(event: Event) -> Bytes {
    match event {
        Event::Notification { method, params } => wire::notification(&method, &params),
    }
}

/// Tells one client when its own list of tools has changed.
pub(crate) struct ListWatch {
    gate: Arc<Gate>,
    caller: Arc<Caller>,
    changes: tokio::sync::watch::Receiver<()>,
    shown: u64,
}

impl ListWatch {
    pub fn new(gate: &Arc<Gate>, caller: &Arc<Caller>) -> Self {
        let mut watch = Self { gate: Arc::clone(gate), caller: Arc::clone(caller), changes: gate.changes(), shown: 0 };
        watch.shown = watch.fingerprint();
        watch
    }

    /// Nothing is lost if this future is dropped.
    pub async fn changed(&mut self) -> Bytes {
        loop {
            drop(self.changes.changed().await);
            let now = self.fingerprint();
            if std::mem::replace(&mut self.shown, now) != now {
                return wire::notification("notifications/tools/list_changed", &Object::new());
            }
        }
    }

    fn fingerprint(&self) -> u64 {
        use std::hash::{Hash, Hasher};
        let mut hasher = std::hash::DefaultHasher::new();
        self.gate.live().usable_tools(&self.caller).iter().for_each(|tool| tool.fingerprint().hash(&mut hasher));
        hasher.finish()
    }
}
