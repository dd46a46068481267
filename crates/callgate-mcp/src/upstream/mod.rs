//! One upstream, kept connected. Permitted calls are dispatched through it.

mod catalogue;
mod health;
mod subscriptions;
mod supervisor;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use callgate_ledger::record::Status;
use callgate_ledger::{Permit, Receipt, Store};
use callgate_policy::manifest::Relay;
use callgate_policy::{Bundle, Call, Method, Tool};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::Instant;

use self::catalogue::Catalogue;
pub use self::health::Health;
pub use self::subscriptions::Subscription;
use crate::connection::Outgoing;
use crate::router::Audience;
use crate::wire::{Object, Reply, object};
use crate::{Connection, Endpoint, Failure, Listener, Notice};

pub struct Upstream(Arc<Shared>);

/// What all of a gateway's upstreams share.
#[derive(Clone)]
pub struct Hub {
    /// Holds the credentials that `login` obtained.
    pub store: Arc<Store>,
    /// Told whenever the set of usable tools may have changed.
    pub changed: watch::Sender<()>,
    pub notices: broadcast::Sender<Arc<Notice>>,
}

/// The client that a call comes from.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    pub listener: Option<&'a Listener>,
    pub capabilities: Option<&'a Object>,
    pub log_level: Option<&'a str>,
}

struct Shared {
    id: u64,
    endpoint: Endpoint,
    hub: Hub,
    audience: Audience,
    state: watch::Sender<State>,
    subscriptions: subscriptions::Subscriptions,
    listed: Mutex<HashMap<Listing, Listed>>,
    started: Once,
    /// A caller is waiting, so the back-off is cut short.
    wanted: Notify,
    stop: watch::Sender<bool>,
}

type Listed = (Instant, Arc<Vec<Value>>);

enum State {
    Connecting,
    Up(Link),
    Down { cause: String, attempt: u64 },
    Stopped,
}

/// A connection, and its tools as last read.
#[derive(Clone)]
struct Link {
    connection: Arc<Connection>,
    catalogue: Arc<Catalogue>,
    /// How many of the connection's list changes the catalogue takes in.
    covers: u64,
    checked: Instant,
}

impl Link {
    fn is_current(&self) -> bool {
        let signals = self.connection.router.signals.borrow();
        signals.closed.is_none() && signals.list_changes <= self.covers
    }

    fn holds(&self, bundle: &Bundle, tool: &Tool) -> bool {
        tool.method == Method::CallTool
            && (self.catalogue.holds(bundle, tool) || (self.connection.mirrors() && tool.mirrored().is_none()))
    }
}

impl Upstream {
    /// One that any number of clients share. Nothing is started until it is first needed.
    pub fn shared(endpoint: Endpoint, hub: Hub) -> Self {
        Self::new(endpoint, hub, None, Object::new())
    }

    /// One that a single client has to itself, so that the server's requests can be put to that client.
    pub fn private(endpoint: Endpoint, hub: Hub, owner: Listener, capabilities: Object) -> Self {
        Self::new(endpoint, hub, Some(owner), capabilities)
    }

    fn new(endpoint: Endpoint, hub: Hub, owner: Option<Listener>, capabilities: Object) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Shared {
            id,
            endpoint,
            audience: Audience { owner, capabilities, notices: Some((id, hub.notices.clone())) },
            hub,
            state: watch::Sender::new(State::Connecting),
            subscriptions: subscriptions::Subscriptions::default(),
            listed: Mutex::default(),
            started: Once::new(),
            wanted: Notify::new(),
            stop: watch::Sender::new(false),
        }))
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub fn name(&self) -> &str {
        &self.0.endpoint.name
    }

    /// An upstream where each user has a connection of their own makes no common one.
    pub fn start(&self) {
        if self.0.endpoint.per_user().is_some() && self.0.endpoint.principal().is_none() {
            return;
        }
        self.0.started.call_once(|| drop(tokio::spawn(Arc::clone(&self.0).supervise())));
    }

    /// Has the tools read again, unless that was just done.
    pub fn refresh(&self) {
        self.start();
        if let State::Up(link) = &*self.0.state.borrow()
            && link.checked.elapsed() > Duration::from_secs(1)
        {
            link.connection.router.signals.send_modify(|signals| signals.list_changes += 1);
        }
    }

    /// False only where it is known to speak a revision that has no multi-round-trip requests.
    pub fn is_modern(&self) -> bool {
        !matches!(&*self.0.state.borrow(), State::Up(link) if !link.connection.revision.is_modern())
    }

    /// Whether [`Upstream::settle`] would succeed at once.
    pub fn is_settled(&self) -> bool {
        matches!(&*self.0.state.borrow(), State::Up(link) if link.is_current())
    }

    /// Waits until the upstream's present tools are known, or it has failed to answer.
    pub async fn settle(&self) -> Result<(), String> {
        self.link().await.map(drop)
    }

    /// Whether the upstream was last seen to define this tool differently from the lock.
    pub fn holds(&self, bundle: &Bundle, tool: &Tool) -> bool {
        matches!(&*self.0.state.borrow(), State::Up(link) if link.holds(bundle, tool))
    }

    /// The server's resources, resource templates or prompts.
    pub async fn list(&self, listing: Listing) -> Result<Arc<Vec<Value>>, String> {
        let link = self.link().await?;
        let items = match link.connection.list(listing.method(), listing.key()).await {
            Err(_) if !link.is_current() => self.link().await?.connection.list(listing.method(), listing.key()).await,
            result => result,
        };
        let items = Arc::new(items.map_err(|cause| self.endpoint().hide_secrets(&cause))?);
        self.0.listed.lock().insert(listing, (Instant::now(), Arc::clone(&items)));
        Ok(items)
    }

    /// What [`Upstream::list`] last gave, if that was within a minute.
    pub fn last_listed(&self, listing: Listing) -> Option<Arc<Vec<Value>>> {
        self.0
            .listed
            .lock()
            .get(&listing)
            .filter(|(when, _)| when.elapsed() < Duration::from_mins(1))
            .map(|(_, items)| Arc::clone(items))
    }

    pub fn tell_roots_changed(&self) {
        if let (State::Up(link), true) = (&*self.0.state.borrow(), self.0.audience.capabilities.contains_key("roots")) {
            link.connection.tell("notifications/roots/list_changed", &Object::new());
        }
    }

    /// Sends the permitted call, at most once as far as the server is concerned.
    pub async fn dispatch(&self, permit: Permit, origin: Origin<'_>) -> (Result<Reply, Failure>, Receipt) {
        let (bundle, call, mut receipt) = permit.spend();
        let Some(tool) = bundle.granted_tool(&call).filter(|tool| tool.upstream == self.name()) else {
            return (Err(Failure::NotSent("the permit is for another upstream".to_owned())), receipt);
        };
        let (caller, endpoint) = (Arc::clone(&call.caller), self.endpoint());
        let mut params = params_of(tool, call);
        let capabilities = origin.capabilities.map(|all| endpoint.relayed(all)).unwrap_or_default();
        let mut result = Err(Failure::Expired);
        // Only a call that is known not to have run gets a second try.
        for _ in 0..2 {
            receipt.assume(Status::NotRun);
            let link = match self.link_within(tool.timeout).await {
                Ok(link) if link.holds(&bundle, tool) => {
                    return (Err(Failure::NotSent("its definition has just changed".to_owned())), receipt);
                }
                Ok(link) => link,
                Err(cause) => return (Err(Failure::NotSent(cause)), receipt),
            };
            receipt.assume(Status::Unknown);
            let _under_way = link.connection.calls.subscribe();
            link.connection.router.note_caller(&caller);
            if tool.method == Method::Subscribe && link.connection.revision.is_modern() {
                return (Box::pin(self.0.subscription_answer(&params)).await, receipt);
            }
            result = link
                .connection
                .request(Outgoing {
                    listener: origin.listener,
                    capabilities: Some(&capabilities),
                    log_level: origin.log_level.filter(|_| endpoint.relays(Relay::Logging)),
                    mirrored: link.connection.mirrors().then(|| tool.mirrored()).flatten().unwrap_or_default(),
                    ..Outgoing::new(tool.method.as_str(), &mut params, tool.timeout)
                })
                .await;
            if !matches!(result, Err(Failure::Expired | Failure::NotSent(_))) {
                break;
            }
        }
        (result, receipt)
    }

    pub fn stop(&self) {
        self.0.stop.send_replace(true);
        self.0.started.call_once(|| drop(self.0.state.send_replace(State::Stopped)));
    }

    pub async fn stopped(&self) {
        drop(self.0.state.subscribe().wait_for(|state| matches!(state, State::Stopped)).await);
    }

    async fn link_within(&self, patience: Duration) -> Result<Link, String> {
        if let State::Up(link) = &*self.0.state.borrow()
            && link.is_current()
        {
            return Ok(link.clone());
        }
        Box::pin(tokio::time::timeout(patience, self.link()))
            .await
            .unwrap_or_else(|_| Err("it is not ready".to_owned()))
    }

    async fn link(&self) -> Result<Link, String> {
        let (known_changes, failed_attempt) = match &*self.0.state.borrow() {
            State::Up(link) if link.is_current() => return Ok(link.clone()),
            State::Up(link) => {
                (Some((Arc::clone(&link.connection), link.connection.router.signals.borrow().list_changes)), None)
            }
            State::Down { attempt, .. } => (None, Some(*attempt)),
            State::Connecting | State::Stopped => (None, None),
        };
        self.start();
        let mut states = self.0.state.subscribe();
        loop {
            match &*states.borrow_and_update() {
                State::Up(link) => {
                    // Changes announced after this call arrived are not waited for, or a noisy server would starve it.
                    let behind = known_changes.as_ref().is_some_and(|(connection, changes)| {
                        Arc::ptr_eq(connection, &link.connection) && link.covers < *changes
                    });
                    if !behind && link.connection.router.closed().is_none() {
                        return Ok(link.clone());
                    }
                    self.0.wanted.notify_one();
                }
                State::Down { cause, attempt } if failed_attempt != Some(*attempt) => return Err(cause.clone()),
                State::Down { .. } | State::Connecting => self.0.wanted.notify_one(),
                State::Stopped => return Err("callgate is shutting down".to_owned()),
            }
            drop(states.changed().await);
        }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.stop();
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Listing {
    Resources,
    Templates,
    Prompts,
}

impl Listing {
    pub const ALL: [Self; 3] = [Self::Resources, Self::Templates, Self::Prompts];

    pub fn method(self) -> &'static str {
        match self {
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
            Self::Prompts => "prompts/list",
        }
    }

    /// The member of the result that holds the items.
    pub fn key(self) -> &'static str {
        match self {
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
            Self::Prompts => "prompts",
        }
    }
}

fn params_of(tool: &Tool, call: Call) -> Object {
    let mut params = match tool.method {
        Method::CallTool => Object::from_iter([
            ("name".to_owned(), tool.own_name.as_str().into()),
            ("arguments".to_owned(), call.arguments),
        ]),
        _ => object(call.arguments),
    };
    params.extend(call.envelope);
    params
}
