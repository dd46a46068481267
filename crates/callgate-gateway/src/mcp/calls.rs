//! Turns a request into a call for the gate, and passes on what comes of it.

use std::sync::Arc;

use callgate_mcp::wire::{Object, Reply, RpcError, meta};
use callgate_mcp::{Event, Subscription};
use callgate_policy::json::is_lookalike;
use callgate_policy::text::quoted;
use callgate_policy::{Call, Method, Tool, ToolRef};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Output, Request, Stop, invalid};
use crate::gate::Live;
use crate::{Judged, Rejected};

/// How many of one request's notifications may wait for a slow client.
pub(super) const EVENT_QUEUE: usize = 1024;

const MAX_SUBSCRIPTIONS: usize = 1024;

impl Request {
    pub(super) async fn relay(&mut self, method: Method, output: Option<&Output>) -> Result<Reply, Stop> {
        let (token, params) = (self.progress_token().cloned(), std::mem::take(&mut self.params));
        let call = self.call(method, params).await?;
        if self.modern {
            return self.round(method, call, token, output).await;
        }
        if call.envelope.contains_key("requestState") || call.envelope.contains_key("inputResponses") {
            return Err(invalid("`requestState` and `inputResponses` belong to the 2026-07-28 revision"));
        }
        let judged = match output {
            None => self.from.gate.call(&self.from.identity, call, self.from.via(&self.profile, None)).await,
            Some(output) => Box::pin(self.call_streaming(call, output)).await,
        };
        Ok(judged?.reply(method, false))
    }

    async fn call_streaming(&self, call: Call, output: &Output) -> Result<Judged, Rejected> {
        let (listener, mut events) = mpsc::channel::<Event>(EVENT_QUEUE);
        // Ends when the call lets go of its listener, so every event is out before the reply.
        let forward = async {
            while let Some(event) = events.recv().await {
                self.from.forward(event, output).await;
            }
        };
        let run = async {
            let listener = listener;
            self.from.gate.call(&self.from.identity, call, self.from.via(&self.profile, Some(&listener))).await
        };
        tokio::join!(run, forward).0
    }

    async fn call(&self, method: Method, mut params: Object) -> Result<Call, Stop> {
        let mut judged: Object = method.members().iter().filter_map(|key| params.swap_remove_entry(*key)).collect();
        // Members that are not known pass on, unless a server could take one for a member that was judged.
        let special = || method.members().iter().chain(&["_meta", "task", "requestState", "inputResponses"]);
        if let Some(key) = params.keys().find(|key| special().any(|member| is_lookalike(key, member))) {
            return Err(invalid(format!("{} is no member of this request", quoted(key))));
        }
        if params.get("task").is_some_and(|task| !task.is_null()) {
            return Err(invalid("tasks are not offered; make the request without `task`"));
        }
        let (tool, arguments) = match (method, judged.get_mut("name")) {
            (Method::CallTool, Some(Value::String(name))) => {
                (self.tool_ref(std::mem::take(name)), judged.swap_remove("arguments"))
            }
            (Method::CallTool, _) => return Err(invalid("`name` must be a tool's name")),
            _ => (Box::pin(self.route(method, &mut judged)).await?, Some(judged.into())),
        };
        let mut call = Call::new(Arc::clone(&self.from.identity.caller), tool, arguments);
        let justification = meta::take(&mut params, "dev.callgate/justification");
        call.claims.justification =
            justification.map(|text| text.as_str().map_or_else(|| text.to_string(), str::to_owned));
        call.envelope = params;
        Ok(call)
    }

    fn tool_ref(&self, name: String) -> ToolRef {
        match &self.from.client.only {
            Some(upstream) => ToolRef::Id(format!("{upstream}.{name}")),
            None => ToolRef::Name(name),
        }
    }

    /// The tool that a `tools/call` names, if the caller has it.
    pub fn called_tool<'a>(&self, live: &'a Live) -> Option<&'a Tool> {
        let name = self.params.get("name")?.as_str().filter(|_| self.method == Method::CallTool.as_str())?;
        live.bundle.granted_tool(&Call::new(
            Arc::clone(&self.from.identity.caller),
            self.tool_ref(name.to_owned()),
            None,
        ))
    }

    /// `resources/subscribe`, which lasts as long as the client.
    pub(super) async fn subscribe_client(&mut self) -> Result<Reply, Stop> {
        let params = std::mem::take(&mut self.params);
        let held = self.from.client.subscriptions.lock().len();
        let (judged, subscription) = self.subscribe(params, held).await?;
        if let Some(subscription) = subscription {
            let mut all = self.from.client.subscriptions.lock();
            all.retain(|other| other.uri() != subscription.uri());
            all.push(subscription);
        }
        Ok(judged.reply(Method::Subscribe, false))
    }

    /// `held` is how many the client has already.
    pub(super) async fn subscribe(&self, params: Object, held: usize) -> Result<(Judged, Option<Subscription>), Stop> {
        if held >= MAX_SUBSCRIPTIONS {
            return Err(Stop::Invalid(RpcError::new(
                RpcError::INVALID_REQUEST,
                format!("a client may have {MAX_SUBSCRIPTIONS} subscriptions"),
            )));
        }
        let uri = params.get("uri").and_then(Value::as_str).unwrap_or_default().to_owned();
        let (call, via) = (self.call(Method::Subscribe, params).await?, self.from.via(&self.profile, None));
        let admitted = self.from.gate.admit(&self.from.identity, call, via).await?;
        let subscription = admitted.subscription(&uri);
        let judged = admitted.run(via).await;
        let subscription = subscription.filter(|_| judged.succeeded());
        Ok((judged, subscription))
    }
}
