//! Keeps an upstream subscribed to what its clients want to hear of, across reconnections.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use callgate_ledger::Permit;
use callgate_policy::manifest::Relay;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Shared, Upstream};
use crate::connection::{LIST_TIMEOUT, Outgoing};
use crate::wire::{Object, Reply, RpcError, object};
use crate::{Connection, Event, Failure, Notice};

#[derive(Default)]
pub(super) struct Subscriptions {
    /// How many clients hold a subscription to each URI.
    holders: Mutex<BTreeMap<String, usize>>,
    /// The URIs that a permitted request has asked for and that somebody still holds.
    wanted: watch::Sender<BTreeSet<String>>,
    /// What a server of 2026-07-28 has answered for each of them.
    answers: watch::Sender<BTreeMap<String, Reply>>,
}

/// One client's subscription to one resource. It ends when it is dropped, and does not keep its upstream running.
pub struct Subscription {
    upstream: Weak<Shared>,
    source: u64,
    uri: String,
    /// The version of the bundle that allowed it.
    policy: Arc<str>,
}

impl Subscription {
    /// To be made for a `resources/subscribe` that has its permit, before that is dispatched.
    pub fn new(upstream: &Upstream, uri: &str, permit: &Permit) -> Self {
        let all = &upstream.0.subscriptions;
        let mut holders = all.holders.lock();
        *holders.entry(uri.to_owned()).or_default() += 1;
        all.wanted.send_if_modified(|wanted| wanted.insert(uri.to_owned()));
        let policy = Arc::clone(permit.submission().bundle.version());
        Self { upstream: Arc::downgrade(&upstream.0), source: upstream.0.id, uri: uri.to_owned(), policy }
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// False once another bundle is active or its upstream has been closed. It must then be judged again.
    pub fn stands_under(&self, policy: &str) -> bool {
        *self.policy == *policy && self.upstream.upgrade().is_some_and(|upstream| !*upstream.stop.borrow())
    }

    /// An update may name a part of the resource.
    pub fn covers(&self, notice: &Notice, uri: &str) -> bool {
        let is_part = |rest: &str| rest.is_empty() || self.uri.ends_with('/') || rest.starts_with(['/', '#']);
        notice.source == self.source && uri.strip_prefix(&self.uri).is_some_and(is_part)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(upstream) = self.upstream.upgrade() else { return };
        let all = &upstream.subscriptions;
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
    pub(super) async fn keep_subscribed(&self, connection: &Arc<Connection>) -> Infallible {
        if connection.revision.is_modern() {
            self.keep_listening(connection).await
        } else {
            self.keep_older_subscribed(connection).await
        }
    }

    async fn keep_older_subscribed(&self, connection: &Connection) -> Infallible {
        let send = async |method, uri: &String| {
            drop(connection.request(Outgoing::new(method, &mut object(json!({ "uri": uri })), LIST_TIMEOUT)).await)
        };
        let mut wanted = self.subscriptions.wanted.subscribe();
        let mut held = wanted.borrow_and_update().clone();
        for uri in &held {
            send("resources/subscribe", uri).await;
        }
        // From here on each new subscription is sent by the call that was permitted to make it.
        loop {
            drop(wanted.changed().await);
            let mut now = wanted.borrow_and_update().clone();
            for uri in held.difference(&now.clone()).filter(|uri| !wanted.borrow().contains(*uri)) {
                send("resources/unsubscribe", uri).await;
                // Another client's request may have crossed this one.
                if wanted.borrow().contains(uri) {
                    send("resources/subscribe", uri).await;
                    now.insert(uri.clone());
                }
            }
            held = now;
        }
    }

    /// One request for the lists and one for each URI, so that a URI which the server rejects spoils no other.
    async fn keep_listening(&self, connection: &Arc<Connection>) -> Infallible {
        let (mut tasks, mut by_uri) = (JoinSet::new(), BTreeMap::<String, tokio::task::AbortHandle>::new());
        let lists = [
            ("tools", true),
            ("prompts", self.endpoint.relays(Relay::Prompts)),
            ("resources", self.endpoint.relays(Relay::Resources)),
        ];
        let lists = lists.into_iter().filter(|(list, relayed)| *relayed && connection.offers(list, "listChanged"));
        let filter: Object = lists.map(|(list, _)| (format!("{list}ListChanged"), true.into())).collect();
        if !filter.is_empty() {
            let router = Arc::clone(&connection.router);
            // Whatever was announced while nothing listened is found by looking.
            let look = move |answer: Result<_, _>| {
                router.signals.send_modify(|signals| signals.list_changes += u64::from(answer.is_ok()))
            };
            tasks.spawn(listen(Arc::clone(connection), filter.into(), look));
        }
        let (mut wanted, answers) = (self.subscriptions.wanted.subscribe(), &self.subscriptions.answers);
        answers.send_replace(BTreeMap::new());
        loop {
            let uris = wanted.borrow_and_update().clone();
            by_uri.extract_if(.., |uri, _| !uris.contains(uri)).for_each(|(_, task)| task.abort());
            answers.send_modify(|answers| answers.retain(|uri, _| uris.contains(uri)));
            while tasks.try_join_next().is_some() {}
            for uri in uris {
                by_uri.entry(uri).or_insert_with_key(|uri| {
                    let (filter, answers, uri) =
                        (json!({ "resourceSubscriptions": [uri] }), answers.clone(), uri.clone());
                    let note = move |answer| {
                        answers.send_modify(|answers| drop(answers.insert(uri.clone(), subscription_reply(answer))))
                    };
                    tasks.spawn(listen(Arc::clone(connection), filter, note))
                });
            }
            drop(wanted.changed().await);
        }
    }

    /// What stands for the reply to `resources/subscribe`, which the 2026-07-28 revision does not have.
    pub(super) async fn subscription_answer(&self, params: &Object) -> Result<Reply, Failure> {
        let uri = params.get("uri").and_then(Value::as_str).unwrap_or_default();
        let mut answers = self.subscriptions.answers.subscribe();
        let answered = timeout(LIST_TIMEOUT, answers.wait_for(|answers| answers.contains_key(uri))).await;
        answered.ok().and_then(|answers| answers.ok()?.get(uri).cloned()).ok_or(Failure::TimedOut(LIST_TIMEOUT))
    }
}

fn subscription_reply(answer: Result<Object, Reply>) -> Reply {
    let granted = |acknowledged: &Object| {
        acknowledged.get("notifications").and_then(|filter| filter.pointer("/resourceSubscriptions/0")).is_some()
    };
    match answer {
        Ok(acknowledged) if granted(&acknowledged) => Reply::result(&Object::new()),
        Ok(_) => RpcError::new(RpcError::INVALID_PARAMS, "the server does not offer this subscription").into(),
        Err(error) => error,
    }
}

/// Keeps one `subscriptions/listen` open, and reports each acknowledgement or error.
async fn listen(connection: Arc<Connection>, filter: Value, report: impl Fn(Result<Object, Reply>)) {
    let mut params = object(json!({ "notifications": filter }));
    loop {
        let (listener, mut events) = mpsc::channel(1);
        let outgoing = Outgoing {
            listener: Some(&listener),
            ..Outgoing::new("subscriptions/listen", &mut params, Duration::from_hours(24))
        };
        let acknowledged = async {
            while let Some(Event::Notification { params, .. }) = events.recv().await {
                report(Ok(params));
            }
        };
        let pause = tokio::select! {
            () = acknowledged => 1,
            reply = connection.request(outgoing) => match reply {
                Ok(error @ Reply::Error(_)) => {
                    report(Err(error));
                    60
                }
                _ => 1,
            },
        };
        sleep(Duration::from_secs(pause)).await;
    }
}
