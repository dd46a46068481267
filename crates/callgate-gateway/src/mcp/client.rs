//! What is kept of one client between its messages. None of it is a right: those come from the credential.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use callgate_mcp::wire::{self, Object};
use callgate_mcp::{Ask, Event, Subscription};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use super::Output;
use super::flights::Flights;
use crate::gate::Seat;

type Answer = Result<Value, Value>;

#[derive(Default)]
pub(crate) struct Client {
    /// The one upstream that is served, if not all are.
    pub only: Option<String>,
    /// Present where the client has the process to itself.
    pub(super) lasting_seat: Option<Arc<Seat>>,
    pub(super) flights: Arc<Flights>,
    pub(super) subscriptions: Mutex<Vec<Subscription>>,
    /// Absent until a handshake, which a client of 2026-07-28 never makes.
    pub(super) handshake: watch::Sender<Option<Profile>>,
    /// Servers' requests that the client has yet to answer, under the ids that it was given.
    asks: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    last_ask: AtomicU64,
}

/// What a client has said of itself.
#[derive(Clone, Default)]
pub(super) struct Profile {
    /// Kept only if a server could ask the client anything.
    pub capabilities: Option<Arc<Object>>,
    pub seat: Option<Arc<Seat>>,
    /// With none, it gets no log messages.
    pub level: Option<Level>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Level(usize);

impl Level {
    const NAMES: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
    pub const LOWEST: Self = Self(0);

    pub fn parse(name: &Value) -> Option<Self> {
        Self::NAMES.iter().position(|known| name == known).map(Self)
    }

    pub fn as_str(self) -> &'static str {
        Self::NAMES.get(self.0).copied().unwrap_or_default()
    }
}

impl Profile {
    /// Whether the client wants this notification.
    pub fn wants(&self, method: &str, params: &Object) -> bool {
        method != "notifications/message"
            || self
                .level
                .is_some_and(|least| params.get("level").and_then(Level::parse).is_none_or(|level| level >= least))
    }
}

impl Client {
    pub fn new(only: Option<String>, lasting_seat: Option<Arc<Seat>>) -> Arc<Self> {
        Arc::new(Self { only, lasting_seat, ..Self::default() })
    }

    /// One whose handshake was with another node, so that nothing is known of its capabilities.
    pub fn resumed(only: Option<&str>) -> Arc<Self> {
        let client = Self::new(only.map(str::to_owned), None);
        client.set_profile(Profile::default());
        client
    }

    pub(super) fn profile(&self) -> Profile {
        self.handshake.borrow().clone().unwrap_or_default()
    }

    pub(super) fn set_profile(&self, profile: Profile) {
        self.handshake.send_replace(Some(profile));
    }

    pub(super) fn set_level(&self, level: Level) {
        self.set_profile(Profile { level: Some(level), ..self.profile() });
    }

    pub fn notify(&self, method: &str, params: &Object) {
        match (method, params.get("requestId")) {
            ("notifications/cancelled", Some(id)) => self.flights.cancel(id),
            ("notifications/roots/list_changed", _) => {
                self.profile().seat.iter().for_each(|seat| seat.tell_roots_changed())
            }
            _ => {}
        }
    }

    /// Takes the client's response to a server's request.
    pub fn respond(&self, id: &Value, answer: Answer) {
        if let Some(ask) = id.as_u64().and_then(|id| self.asks.lock().remove(&id)) {
            drop(ask.send(answer));
        }
    }

    /// The client can send nothing more, so servers that wait for it are told so.
    pub fn fall_silent(&self) {
        self.asks.lock().clear();
    }

    pub fn close(&self) {
        self.flights.cancel_all();
        self.fall_silent();
        self.subscriptions.lock().clear();
        self.handshake.send_replace(None);
    }

    pub(super) async fn send(self: &Arc<Self>, event: Event, output: &Output) {
        match event {
            Event::Notification { method, params } if self.profile().wants(&method, &params) => {
                drop(output.send(wire::notification(&method, &params)).await)
            }
            Event::Notification { .. } => {}
            Event::Ask(ask) => self.ask(ask, output).await,
        }
    }

    async fn ask(self: &Arc<Self>, Ask { method, mut params, mut answer }: Ask, output: &Output) {
        let id = self.last_ask.fetch_add(1, Ordering::Relaxed) + 1;
        if params.get("mode").is_some_and(|mode| mode == "url") {
            params.entry("elicitationId").or_insert_with(|| format!("callgate-{id}").into());
        }
        let (sender, response) = oneshot::channel();
        self.asks.lock().insert(id, sender);
        if output.send(wire::request(id, &method, &params)).await.is_err() {
            self.asks.lock().remove(&id);
            return;
        }
        // Weak, so that an open question keeps neither the client nor its stream alive.
        let (client, output) = (Arc::downgrade(self), output.downgrade());
        tokio::spawn(async move {
            tokio::select! {
                response = response => drop(response.map(|response| answer.send(response))),
                () = answer.closed() => {
                    client.upgrade().into_iter().for_each(|client| drop(client.asks.lock().remove(&id)));
                    let withdrawn = wire::notification("notifications/cancelled", &json!({ "requestId": id }));
                    output.upgrade().into_iter().for_each(|output| drop(output.try_send(withdrawn.clone())));
                }
            }
        });
    }
}
