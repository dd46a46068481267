//! What a client is shown.

use std::collections::BTreeSet;

use callgate_mcp::Listing;
use callgate_mcp::wire::{self, Object, Reply, RpcError, meta, object};
use callgate_policy::manifest::Relay;
use callgate_policy::{Method, Tool, View};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{Request, Sender, Stop, invalid};
use crate::gate::{LIST_PATIENCE, Live};

impl Sender {
    pub(super) fn view<'a>(&'a self, live: &'a Live) -> Option<View<'a>> {
        live.bundle.view(&self.identity.caller, self.client.only.as_deref()).ok()
    }

    /// What goes before the names of this tool's upstream.
    pub(super) fn prefix<'a>(&self, live: &'a Live, tool: &Tool) -> &'a str {
        live.bundle
            .manifest()
            .upstream
            .get(tool.upstream.as_str())
            .filter(|_| self.client.only.is_none())
            .map_or("", |upstream| &upstream.prefix)
    }
}

impl Request {
    /// The capabilities that really work for this caller, and its upstreams' pinned instructions.
    pub(super) fn introduction(&self, live: &Live) -> Object {
        let mut capabilities = object(json!({ "tools": { "listChanged": true } }));
        let tools: Vec<_> = self.from.view(live).into_iter().flat_map(View::everything).collect();
        let pinned = |tool: &Tool| live.bundle.lock().servers.get(&tool.upstream);
        for (tool, server) in tools.iter().filter_map(|tool| Some((tool, pinned(tool)?))) {
            let logs = live.upstream(&tool.upstream).is_some_and(|upstream| upstream.endpoint().relays(Relay::Logging));
            let own = match tool.method {
                Method::ReadResource => Some(("resources", json!({ "listChanged": true }))),
                Method::GetPrompt => Some(("prompts", json!({ "listChanged": true }))),
                Method::Complete => Some(("completions", json!({}))),
                Method::CallTool | Method::Subscribe => None,
            };
            for (key, value) in own.into_iter().chain(logs.then(|| ("logging", json!({})))) {
                // A server of 2026-07-28 may log without saying so.
                let Some(theirs) = server.capabilities.get(key).or((key == "logging").then_some(&Value::Null)) else {
                    continue;
                };
                if let (Value::Object(ours), true) =
                    (capabilities.entry(key).or_insert(value), theirs.get("subscribe") == Some(&true.into()))
                {
                    ours.insert("subscribe".into(), true.into());
                }
            }
        }
        let used: BTreeSet<_> = tools
            .iter()
            .filter(|tool| matches!(tool.method, Method::CallTool | Method::GetPrompt))
            .map(|tool| &tool.upstream)
            .collect();
        let instructions: Vec<_> =
            used.into_iter().filter_map(|name| live.bundle.lock().servers.get(name)?.instructions.as_deref()).collect();
        let mut result = object(json!({ "capabilities": capabilities }));
        result
            .extend((!instructions.is_empty()).then(|| ("instructions".to_owned(), instructions.join("\n\n").into())));
        result
    }

    /// A result that differs from caller to caller, and may change at any time.
    pub(super) fn listing(&self, mut result: Object) -> Reply {
        if self.modern {
            result.extend(object(json!({ "resultType": "complete", "ttlMs": 0, "cacheScope": "private", "_meta": { meta::SERVER: wire::implementation() } })));
        }
        Reply::result(&result)
    }

    pub(super) async fn list_tools(&self, live: &Live) -> Result<Reply, Stop> {
        self.refuse_cursor()?;
        let (gate, via) = (&self.from.gate, self.from.via(&self.profile, None));
        let mut tools = Vec::new();
        if let Some(view) = self.from.view(live) {
            gate.survey(live, view, via).await;
            tools = gate.usable_tools(live, view, via);
        }
        let define = |tool: &&Tool| {
            let mut definition =
                object(tool.definition(if self.from.client.only.is_some() { &tool.own_name } else { &tool.name }));
            // An older client would reject the whole list for one output schema that describes no object.
            definition.retain(|key, schema| {
                self.modern || key != "outputSchema" || schema.get("type").is_some_and(|kind| kind == "object")
            });
            Value::from(definition)
        };
        Ok(self.listing(Object::from_iter([(
            "tools".to_owned(),
            tools.iter().filter(|tool| !tool.in_process).map(define).collect(),
        )])))
    }

    pub(super) async fn list_relayed(&self, live: &Live, listing: Listing) -> Result<Reply, Stop> {
        self.refuse_cursor()?;
        let (view, sources) =
            self.sources(live, if listing == Listing::Prompts { Method::GetPrompt } else { Method::ReadResource })?;
        let lists = self.fetch(live, &sources, listing).await;
        if !lists.is_empty() && lists.iter().all(Option::is_none) {
            return Ok(
                RpcError::new(RpcError::INTERNAL, "no upstream could be asked for this list; try again later").into()
            );
        }
        let (mut shown, mut seen) = (Vec::new(), BTreeSet::new());
        for (tool, mut item) in sources
            .iter()
            .zip(lists)
            .flat_map(|(tool, items)| items.into_iter().flatten().map(move |item| (tool, item)))
        {
            let Some(Value::String(name)) = item.get_mut(naming_key(listing)) else { continue };
            let granted = match listing {
                Listing::Resources => view.shows_resource(name),
                Listing::Templates => view.shows_template(name),
                Listing::Prompts => view.shows_prompt(name),
            };
            name.insert_str(0, if listing == Listing::Prompts { self.from.prefix(live, tool) } else { "" });
            // The first upstream that has a name is the one that requests for it go to.
            if granted && seen.insert(name.clone()) {
                shown.push(item);
            }
        }
        Ok(self.listing(Object::from_iter([(listing.key().to_owned(), shown.into())])))
    }

    /// The stand-ins for one kind of relayed read. A method that no upstream relays is not offered.
    pub(super) fn sources<'a>(&'a self, live: &'a Live, method: Method) -> Result<(View<'a>, Vec<&'a Tool>), Stop> {
        let view = self.from.view(live).ok_or_else(|| self.not_offered())?;
        let relayed = view.relayed_anywhere(method).next().ok_or_else(|| self.not_offered())?;
        let granted: Vec<_> = view.granted(method).collect();
        // A caller that is granted none still gets its refusal from the gate, and an empty list.
        let listing = Listing::ALL.iter().any(|listing| listing.method() == self.method);
        Ok((view, if granted.is_empty() && !listing { vec![relayed] } else { granted }))
    }

    /// One list from each source, at once. Among several, a slow or failed upstream is left out.
    async fn fetch(&self, live: &Live, sources: &[&Tool], listing: Listing) -> Vec<Option<Vec<Value>>> {
        let mut tasks = JoinSet::new();
        for (at, tool) in sources.iter().enumerate() {
            let Some(upstream) = self.from.gate.upstream(live, tool, self.from.via(&self.profile, None)) else {
                continue;
            };
            let patience = if sources.len() > 1 { LIST_PATIENCE } else { tool.timeout };
            tasks.spawn(async move {
                let list =
                    tokio::time::timeout(patience, async { upstream.list(listing).await.map(|items| items.to_vec()) })
                        .await
                        .unwrap_or_else(|_| Err("it is too slow".to_owned()));
                (
                    at,
                    list.inspect_err(|cause| {
                        tracing::warn!("upstream {} is left out of {}: {cause}", upstream.name(), listing.method())
                    })
                    .ok(),
                )
            });
        }
        let mut lists = vec![None; sources.len()];
        for (at, list) in tasks.join_all().await {
            lists.get_mut(at).into_iter().zip([list]).for_each(|(slot, list)| *slot = list);
        }
        lists
    }

    /// Every list is given whole, so no cursor was ever handed out.
    fn refuse_cursor(&self) -> Result<(), Stop> {
        match self.params.get("cursor") {
            Some(cursor) if !cursor.is_null() && cursor != "" => Err(invalid("the cursor is unknown; ask without one")),
            _ => Ok(()),
        }
    }
}

pub(super) fn naming_key(listing: Listing) -> &'static str {
    match listing {
        Listing::Resources => "uri",
        Listing::Templates => "uriTemplate",
        Listing::Prompts => "name",
    }
}
