//! Finds the upstream that a resource or a prompt belongs to, where several relay them.

use std::sync::Arc;

use callgate_mcp::Listing;
use callgate_mcp::wire::{Object, RpcError};
use callgate_policy::{Method, Tool, ToolRef};
use serde_json::Value;
use tokio::task::JoinSet;

use super::lists::naming_key;
use super::{Request, Stop};
use crate::gate::Live;

/// How well a listed name fits the one that is asked for: the same, a template for it, and the length of their common start.
type Fit = (bool, bool, usize);

impl Request {
    /// Also takes the upstream's prefix off a prompt's name.
    pub(super) async fn route(&self, method: Method, arguments: &mut Object) -> Result<ToolRef, Stop> {
        let live = self.from.gate.current(&self.from.identity, self.from.door).await?;
        let (view, sources) = self.sources(&live, method)?;
        let subject = if method == Method::Complete {
            arguments.get_mut("ref").and_then(Value::as_object_mut)
        } else {
            Some(arguments)
        };
        let is_prompt = subject.as_ref().is_some_and(|subject| subject.contains_key("name"));
        let mut owner = None;
        if let Some(Value::String(name)) =
            subject.and_then(|subject| subject.get_mut(if is_prompt { "name" } else { "uri" }))
        {
            let own_name =
                |tool| name.strip_prefix(if is_prompt { self.from.prefix(&live, tool) } else { "" }).map(str::to_owned);
            let fitting = sources.iter().filter_map(|tool| Some((*tool, own_name(tool)?)));
            // What will be refused anyway is not looked for.
            let fitting: Vec<_> = fitting
                .filter(|(_, own)| if is_prompt { view.shows_prompt(own) } else { view.shows_resource(own) })
                .collect();
            let listings: &[_] =
                if is_prompt { &[Listing::Prompts] } else { &[Listing::Resources, Listing::Templates] };
            let at = if fitting.len() > 1 { self.find_owner(&live, &fitting, listings).await? } else { 0 };
            if let Some((tool, own)) = fitting.into_iter().nth(at) {
                (owner, *name) = (Some(tool), own);
            }
        }
        let upstream = owner.or(sources.first().copied()).map_or("", |tool| &tool.upstream);
        Ok(ToolRef::Relay(format!("{upstream}.{method}")))
    }

    /// The first upstream that is known to list the name. Failing that, once all have answered, the one with the most
    /// similar name: an upstream that does not answer may be the owner, so nothing is guessed then.
    async fn find_owner(
        &self,
        live: &Live,
        candidates: &[(&Tool, String)],
        listings: &[Listing],
    ) -> Result<usize, Stop> {
        let (mut known, mut tasks) = (Vec::new(), JoinSet::new());
        let via = self.from.via(&self.profile, None);
        let upstreams: Vec<_> = candidates
            .iter()
            .enumerate()
            .filter_map(|(at, (tool, name))| Some((at, name, self.from.gate.upstream(live, tool, via)?)))
            .collect();
        let pairs = || upstreams.iter().flat_map(|candidate| listings.iter().map(move |listing| (candidate, *listing)));
        let best =
            |known: &[(Fit, usize)]| known.iter().copied().max_by_key(|(fit, at)| (*fit, std::cmp::Reverse(*at)));
        let certain = |known: &[(Fit, usize)]| {
            best(known).filter(|((same, template, _), _)| *same || *template).map(|(_, at)| at)
        };
        known.extend(pairs().filter_map(|((at, name, upstream), listing)| {
            Some((fit(&upstream.last_listed(listing)?, listing, name), *at))
        }));
        if let Some(at) = certain(&known) {
            return Ok(at);
        }
        for ((at, name, upstream), listing) in pairs() {
            let (at, name, upstream) = (*at, (*name).clone(), Arc::clone(upstream));
            tasks.spawn(async move { upstream.list(listing).await.map(|items| (fit(&items, listing, &name), at)) });
        }
        let mut silent = false;
        while let Some(answer) = tasks.join_next().await {
            let Ok(Ok(answer)) = answer else {
                silent = true;
                continue;
            };
            known.push(answer);
            // A template may be wider than another upstream's own resource, so only the very name ends the wait at once.
            if answer.0.0
                || (answer.0.1
                    && tokio::time::timeout(crate::gate::LIST_PATIENCE / 10, rest(&mut tasks, &mut known))
                        .await
                        .is_err())
            {
                break;
            }
        }
        let unavailable = || {
            Stop::Unavailable(RpcError::new(
                RpcError::INTERNAL,
                "an upstream that may have this is unavailable; try again later",
            ))
        };
        certain(&known).or_else(|| best(&known).filter(|_| !silent).map(|(_, at)| at)).ok_or_else(unavailable)
    }
}

async fn rest(tasks: &mut JoinSet<Result<(Fit, usize), String>>, known: &mut Vec<(Fit, usize)>) {
    while let Some(answer) = tasks.join_next().await {
        known.extend(answer.into_iter().flatten());
    }
}

fn fit(items: &[Value], listing: Listing, name: &str) -> Fit {
    let shared = |other: &str| other.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
    let listed = items.iter().filter_map(|item| item.get(naming_key(listing))?.as_str());
    listed
        .map(|other| {
            (other == name, other.split_once('{').is_some_and(|(head, _)| name.starts_with(head)), shared(other))
        })
        .max()
        .unwrap_or_default()
}
