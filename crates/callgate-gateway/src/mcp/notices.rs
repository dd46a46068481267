//! Tells a client of the changes that concern it: unasked before 2026-07-28, and on `subscriptions/listen` since.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use callgate_mcp::wire::{self, Object, Reply, meta, object};
use callgate_mcp::{Notice, Subscription};
use callgate_policy::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use super::client::Profile;
use super::{Output, Request, Sender, Stop, invalid};
use crate::gate::{Live, Via};

const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

/// Follows what the gate and the upstreams announce, for one client.
struct Watcher<'a> {
    from: &'a Sender,
    profile: &'a Profile,
    subscriptions: &'a Mutex<Vec<Subscription>>,
    changes: watch::Receiver<()>,
    notices: broadcast::Receiver<Arc<Notice>>,
    /// A fingerprint of each of [`LISTS`] as the client last knew it.
    known: [u64; 3],
}

impl<'a> Watcher<'a> {
    fn new(from: &'a Sender, profile: &'a Profile, subscriptions: &'a Mutex<Vec<Subscription>>) -> Self {
        let (changes, notices) = from.gate.changes();
        let mut watcher = Self { from, profile, subscriptions, changes, notices, known: [0; 3] };
        watcher.known = watcher.fingerprints(&from.gate.live());
        watcher
    }

    /// The next notifications, or nothing once the client's credential has lapsed.
    async fn next(&mut self) -> Option<Vec<(String, Object)>> {
        self.renew_subscriptions().await;
        let notice = tokio::select! {
            _ = self.changes.changed() => None,
            notice = self.notices.recv() => match notice {
                Ok(notice) => Some(notice),
                Err(_) => return Some(self.everything()),
            },
        };
        let live = self.from.gate.live();
        self.from.gate.confirm(&self.from.identity, &live, self.from.door).ok()?;
        if let Some(notice) = notice {
            let masked =
                || self.from.gate.screen_message(&self.from.identity.caller, &notice.method, notice.params.clone());
            return Some(
                self.concerns(&notice, &live)
                    .then(masked)
                    .flatten()
                    .map(|params| (notice.method.clone(), params))
                    .into_iter()
                    .collect(),
            );
        }
        let (before, now) = (self.known, self.fingerprints(&live));
        self.known = now;
        let changed = LISTS.iter().zip(before.into_iter().zip(now)).filter(|(_, (before, now))| before != now);
        Some(changed.map(|(list, _)| (format!("notifications/{list}/list_changed"), Object::new())).collect())
    }

    /// A subscription is judged again under each new bundle, and moves with its upstream.
    async fn renew_subscriptions(&self) {
        let policy = Arc::clone(self.from.gate.live().bundle.version());
        let lapsed: Vec<_> =
            self.subscriptions.lock().extract_if(.., |subscription| !subscription.stands_under(&policy)).collect();
        for old in lapsed {
            let method = Method::Subscribe.to_string();
            let request = Request {
                from: self.from.clone(),
                profile: self.profile.clone(),
                modern: false,
                id: Value::Null,
                method,
                params: Object::new(),
            };
            let renewed =
                request.subscribe(object(json!({ "uri": old.uri() })), 0).await.ok().and_then(|(_, renewed)| renewed);
            self.subscriptions.lock().extend(renewed);
        }
    }

    /// For a client that fell behind, and may have missed any of it.
    fn everything(&self) -> Vec<(String, Object)> {
        let lists = LISTS.iter().zip(self.known).skip(1).filter(|(_, known)| *known != 0);
        let lists = lists.map(|(list, _)| (format!("notifications/{list}/list_changed"), Object::new()));
        let updated = |subscription: &Subscription| {
            ("notifications/resources/updated".to_owned(), object(json!({ "uri": subscription.uri() })))
        };
        lists.chain(self.subscriptions.lock().iter().map(updated)).collect()
    }

    fn concerns(&self, notice: &Notice, live: &Live) -> bool {
        let Some(view) = self.from.view(live) else { return false };
        let reaches = |method| view.granted(method).any(|tool| tool.upstream == notice.upstream);
        match notice.method.as_str() {
            "notifications/prompts/list_changed" => reaches(Method::GetPrompt),
            "notifications/resources/list_changed" => reaches(Method::ReadResource),
            "notifications/resources/updated" => notice.params.get("uri").and_then(Value::as_str).is_some_and(|uri| {
                view.shows_resource(uri)
                    && self.subscriptions.lock().iter().any(|subscription| {
                        subscription.covers(notice, uri) && subscription.stands_under(live.bundle.version())
                    })
            }),
            method => {
                let own = notice.only_for.as_ref() == Some(&self.from.identity.caller)
                    && view.everything().any(|tool| tool.upstream == notice.upstream);
                own && self.from.client.profile().wants(method, &notice.params)
            }
        }
    }

    fn fingerprints(&self, live: &Live) -> [u64; 3] {
        let Some(view) = self.from.view(live) else { return [0; 3] };
        let mut tools = DefaultHasher::new();
        let via = Via { glancing: true, ..self.from.via(self.profile, None) };
        self.from.gate.usable_tools(live, view, via).iter().for_each(|tool| tool.fingerprint().hash(&mut tools));
        // Which prompts and resources are shown depends on the whole bundle.
        let relayed = |method| {
            view.granted(method)
                .next()
                .and_then(|_| u64::from_str_radix(live.bundle.version(), 16).ok())
                .unwrap_or_default()
        };
        [tools.finish(), relayed(Method::GetPrompt), relayed(Method::ReadResource)]
    }
}

/// Serves a client that has made a handshake, until it leaves or its credential lapses.
pub(crate) async fn serve_notices(from: &Sender, output: &Output) {
    let mut handshake = from.client.handshake.subscribe();
    let Ok(Some(profile)) = handshake.wait_for(Option::is_some).await.map(|profile| profile.clone()) else { return };
    let mut watcher = Watcher::new(from, &profile, &from.client.subscriptions);
    let announce = async {
        while let Some(notifications) = watcher.next().await {
            for (method, params) in notifications {
                drop(output.send(wire::notification(&method, &params)).await);
            }
        }
    };
    let pass_on = async {
        let Some(seat) = &profile.seat else { return std::future::pending().await };
        let mut inbox = seat.inbox.lock().await;
        while let Some(event) = inbox.recv().await {
            from.forward(event, output).await;
        }
    };
    tokio::select! {
        () = announce => {}
        () = pass_on => {}
        () = output.closed() => {}
        _ = handshake.wait_for(Option::is_none) => {}
    }
}

impl Request {
    /// `subscriptions/listen`. Each resource in it is judged; the acknowledgement names the ones that were granted.
    pub(super) async fn listen(&mut self, output: Output) -> Result<Reply, Stop> {
        let asked = object(
            self.params
                .swap_remove("notifications")
                .filter(Value::is_object)
                .ok_or_else(|| invalid("`notifications` must be an object"))?,
        );
        let offered = self.introduction(&self.from.gate.live()).swap_remove("capabilities").unwrap_or_default();
        let lists: Vec<_> = LISTS
            .into_iter()
            .filter(|list| {
                offered.get(list).is_some() && asked.get(&format!("{list}ListChanged")) == Some(&true.into())
            })
            .collect();
        let subscriptions = Mutex::new(Vec::new());
        let uris =
            asked.get("resourceSubscriptions").and_then(Value::as_array).filter(|_| offered.get("resources").is_some());
        for (held, uri) in uris.into_iter().flatten().enumerate() {
            let (_, subscription) = self.subscribe(object(json!({ "uri": uri })), held).await?;
            subscriptions.lock().extend(subscription);
        }
        // A request that lasts must not keep the seat that the client's calls will use.
        self.profile.seat = self.from.client.lasting_seat.clone();
        let mut watcher = Watcher::new(&self.from, &self.profile, &subscriptions);
        let mut granted: Object = lists.iter().map(|list| (format!("{list}ListChanged"), true.into())).collect();
        let uris: Vec<_> = subscriptions.lock().iter().map(|subscription| subscription.uri().to_owned()).collect();
        granted.extend((!uris.is_empty()).then(|| ("resourceSubscriptions".to_owned(), uris.into())));
        let send = async |method: &str, mut params: Object| {
            meta::of(&mut params)
                .into_iter()
                .for_each(|meta| drop(meta.insert(meta::SUBSCRIPTION.into(), self.id.clone())));
            drop(output.send(wire::notification(method, &params)).await);
        };
        let wanted = |method: &str| {
            method == "notifications/resources/updated"
                || lists.iter().any(|list| method == format!("notifications/{list}/list_changed"))
        };
        let announce = async {
            send("notifications/subscriptions/acknowledged", object(json!({ "notifications": granted }))).await;
            while let Some(notifications) = watcher.next().await {
                for (method, params) in notifications {
                    if wanted(&method) {
                        send(&method, params).await;
                    }
                }
            }
        };
        let mut draining = self.from.gate.draining.subscribe();
        tokio::select! {
            biased;
            () = announce => {}
            _ = draining.wait_for(|draining| *draining) => {}
        }
        Ok(Reply::result(&json!({ "resultType": "complete", "_meta": { meta::SUBSCRIPTION: self.id } })))
    }
}
