//! Keeps an upstream subscribed to what its clients want to hear of, across reconnections.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use callgate_policy::manifest::Relay;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Shared, Upstream};
use crate::connection::{LIST_TIMEOUT, Outgoing};
use crate::wire::{Object, Reply, object};
use crate::{Connection, Failure, Notice};

#[derive(Default)]
pub(super) struct Subscriptions {
    /// How many clients hold a subscription to each URI.
    holders: Mutex<BTreeMap<String, usize>>,
    /// The URIs that a permitted request has asked for and that somebody still holds.
    wanted: watch::Sender<BTreeSet<String>>,
    /// The URIs of the listening request that the server last confirmed.
    confirmed: watch::Sender<BTreeSet<String>>,
}

/// One client's subscription to one resource. It ends when it is dropped.
pub struct Subscription {
    upstream: Arc<Upstream>,
    uri: String,
}

impl Subscription {
    /// To be made for a `resources/subscribe` that has its permit, before that is dispatched.
    pub fn new(upstream: &Arc<Upstream>, uri: &str, _: &callgate_ledger::Permit) -> Self {
        let all = &upstream.0.subscriptions;
        let mut holders = all.holders.lock();
        *holders.entry(uri.to_owned()).or_default() += 1;
        all.wanted.send_if_modified(|wanted| wanted.insert(uri.to_owned()));
        Self { upstream: Arc::clone(upstream), uri: uri.to_owned() }
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// An update may name a part of the resource.
    pub fn covers(&self, notice: &Notice, uri: &str) -> bool {
        notice.source == self.upstream.0.id
            && uri
                .strip_prefix(&self.uri)
                .is_some_and(|rest| rest.is_empty() || self.uri.ends_with('/') || rest.starts_with(['/', '#']))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let all = &self.upstream.0.subscriptions;
        let mut holders = all.holders.lock();
        match holders.get_mut(&self.uri) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                holders.remove(&self.uri);
                all.wanted.send_if_modified(|wanted| wanted.remove(&self.uri));
            }
        }
    }
}

impl Shared {
    pub(super) async fn keep_subscribed(&self, connection: &Connection) -> Infallible {
        let mut wanted = self.subscriptions.wanted.subscribe();
        if connection.revision.is_modern() {
            loop {
                let uris = wanted.borrow_and_update().clone();
                tokio::select! {
                    biased;
                    _ = wanted.changed() => {}
                    () = self.listen(connection, uris) => sleep(Duration::from_secs(1)).await,
                }
            }
        }
        let send = async |method, uri: &String| {
            drop(connection.request(Outgoing::new(method, &mut object(json!({ "uri": uri })), LIST_TIMEOUT)).await)
        };
        let mut held = wanted.borrow_and_update().clone();
        for uri in &held {
            send("resources/subscribe", uri).await;
        }
        // From here on each new subscription is sent by the call that was permitted to make it.
        loop {
            drop(wanted.changed().await);
            let now = wanted.borrow_and_update().clone();
            for uri in held.difference(&now) {
                send("resources/unsubscribe", uri).await;
            }
            held = now;
        }
    }

    /// Runs until the server ends the request.
    async fn listen(&self, connection: &Connection, uris: BTreeSet<String>) {
        let mut filter = Object::new();
        let lists = [
            ("tools", true),
            ("prompts", self.endpoint.relays(Relay::Prompts)),
            ("resources", self.endpoint.relays(Relay::Resources)),
        ];
        for (list, _) in lists.into_iter().filter(|(list, relayed)| *relayed && connection.offers(list, "listChanged"))
        {
            filter.insert(format!("{list}ListChanged"), true.into());
        }
        filter.extend((!uris.is_empty()).then(|| ("resourceSubscriptions".to_owned(), json!(uris))));
        if filter.is_empty() {
            return std::future::pending().await;
        }
        let mut signals = connection.router.signals.subscribe();
        let before = signals.borrow().acknowledged;
        let confirm = async {
            drop(signals.wait_for(|signals| signals.acknowledged > before).await);
            self.subscriptions.confirmed.send_replace(uris);
            // Whatever was announced while nothing listened is found by looking.
            connection.router.signals.send_modify(|signals| signals.list_changes += 1);
            std::future::pending().await
        };
        let mut params = object(json!({ "notifications": filter }));
        tokio::select! {
            reply = connection.request(Outgoing::new("subscriptions/listen", &mut params, Duration::from_hours(24))) => {
                self.subscriptions.confirmed.send_replace(BTreeSet::new());
                if matches!(reply, Ok(Reply::Error(_))) {
                    sleep(Duration::from_secs(60)).await;
                }
            }
            () = confirm => {}
        }
    }

    /// What stands for the reply to `resources/subscribe`, which the 2026-07-28 revision does not have.
    pub(super) async fn confirm_subscriptions(&self, connection: &Connection) -> Result<Reply, Failure> {
        if !connection.offers("resources", "subscribe") {
            return Err(Failure::Refused("the server offers no subscriptions".to_owned()));
        }
        let (mut confirmed, wanted) = (self.subscriptions.confirmed.subscribe(), &self.subscriptions.wanted);
        let done = timeout(LIST_TIMEOUT, confirmed.wait_for(|confirmed| confirmed.is_superset(&wanted.borrow())))
            .await
            .is_ok();
        done.then(|| Reply::result(&Object::new())).ok_or(Failure::TimedOut(LIST_TIMEOUT))
    }
}
