//! Keeps one upstream connected, and dispatches permitted calls to it.

use std::sync::{Arc, Once};
use std::time::Duration;

use callgate_ledger::record::Status;
use callgate_ledger::{Permit, Receipt};
use callgate_policy::{Bundle, Tool};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::catalogue::Catalogue;
use crate::wire::{Object, Reply};
use crate::{Connection, Endpoint, Failure, Listener};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// A server that is replaced in place need not announce it, so its tools are read again this often.
const RECHECK: Duration = Duration::from_secs(60);

pub struct Upstream(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    state: watch::Sender<State>,
    started: Once,
    /// A caller is waiting, so the back-off is cut short.
    wanted: Notify,
    stop: watch::Sender<bool>,
    /// Told whenever the set of usable tools may have changed.
    changed: watch::Sender<()>,
}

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
}

impl Upstream {
    /// Nothing is started until it is first needed.
    pub fn new(endpoint: Endpoint, changed: watch::Sender<()>) -> Self {
        let (state, stop) = (watch::Sender::new(State::Connecting), watch::Sender::new(false));
        Self(Arc::new(Shared { endpoint, state, started: Once::new(), wanted: Notify::new(), stop, changed }))
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub fn start(&self) {
        self.0.started.call_once(|| drop(tokio::spawn(Arc::clone(&self.0).supervise())));
    }

    pub fn name(&self) -> &str {
        &self.0.endpoint.name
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
        matches!(&*self.0.state.borrow(), State::Up(link) if link.catalogue.holds(bundle, tool))
    }

    /// Sends the permitted call, at most once as far as the server is concerned.
    pub async fn dispatch(&self, permit: Permit, listener: Option<&Listener>) -> (Result<Reply, Failure>, Receipt) {
        let (bundle, call, mut receipt) = permit.spend();
        let Some(tool) = bundle.granted_tool(&call).filter(|tool| tool.upstream == self.0.endpoint.name) else {
            return (Err(Failure::NotSent("the permit is for another upstream".to_owned())), receipt);
        };
        let mut params = Object::with_capacity(2 + call.envelope.len());
        params.insert("name".into(), tool.own_name.as_str().into());
        params.insert("arguments".into(), call.arguments);
        params.extend(call.envelope);
        let mut result = Err(Failure::Expired);
        for _ in 0..2 {
            receipt.assume(Status::NotRun);
            result = match self.link().await {
                Ok(link) if link.catalogue.holds(&bundle, tool) => {
                    Err(Failure::NotSent("its definition has just changed".to_owned()))
                }
                Ok(link) => {
                    receipt.assume(Status::Unknown);
                    link.connection.request("tools/call", &mut params, listener, tool.timeout).await
                }
                Err(cause) => return (Err(Failure::NotSent(cause)), receipt),
            };
            // Only a call that is known not to have run gets a second try, on a new connection.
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
                    let behind = known_changes.as_ref().is_some_and(|(connection, changes)| {
                        Arc::ptr_eq(connection, &link.connection) && link.covers < *changes
                    });
                    if !behind && link.connection.router.closed().is_none() {
                        return Ok(link.clone());
                    }
                }
                State::Down { cause, attempt } if failed_attempt != Some(*attempt) => return Err(cause.clone()),
                State::Down { .. } => self.0.wanted.notify_one(),
                State::Stopped => return Err("callgate is shutting down".to_owned()),
                State::Connecting => {}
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

impl Shared {
    async fn supervise(self: Arc<Self>) {
        let mut stop = self.stop.subscribe();
        let mut connection = None;
        tokio::select! {
            () = self.keep_connected(&mut connection) => {}
            _ = stop.wait_for(|stop| *stop) => {}
        }
        if let Some(connection) = connection {
            connection.close().await;
        }
        self.state.send_replace(State::Stopped);
    }

    /// `current` is the caller's, so that it can close the connection once this future is dropped.
    async fn keep_connected(&self, current: &mut Option<Arc<Connection>>) {
        let name = &self.endpoint.name;
        let (mut delay, mut reported) = (FIRST_RETRY, None);
        for attempt in 0.. {
            let began = Instant::now();
            let (cause, was_up) = match Connection::open(&self.endpoint).await {
                Ok(connection) => (
                    self.follow(current.insert(Arc::new(connection))).await,
                    matches!(*self.state.borrow(), State::Up(_)),
                ),
                Err(cause) => (cause, false),
            };
            if reported.as_ref() != Some(&cause) || was_up {
                tracing::warn!("upstream {name} is unavailable: {cause}");
                reported = Some(cause.clone());
            }
            // After a connection that worked, callers wait for the next one instead of being told of the last.
            self.state.send_replace(if was_up { State::Connecting } else { State::Down { cause, attempt } });
            if let Some(old) = current.take() {
                tokio::spawn(async move { old.close().await });
            }
            delay = if began.elapsed() > LAST_RETRY { FIRST_RETRY } else { (delay * 2).min(LAST_RETRY) };
            tokio::time::sleep_until(began + FIRST_RETRY).await;
            if !was_up {
                drop(timeout(delay, self.wanted.notified()).await);
            }
        }
    }

    /// Keeps the catalogue current for as long as the connection lasts, and returns why it ended.
    async fn follow(&self, connection: &Arc<Connection>) -> String {
        let mut signals = connection.router.signals.subscribe();
        let mut catalogue = None::<Arc<Catalogue>>;
        loop {
            let covers = signals.borrow_and_update().list_changes;
            let fresh = match connection.tools().await {
                Ok(tools) => Catalogue::new(tools),
                Err(cause) => {
                    return connection
                        .router
                        .closed()
                        .unwrap_or_else(|| format!("its tools cannot be listed: {cause}"));
                }
            };
            let unchanged = catalogue.take().filter(|known| known.same_as(&fresh));
            let changed = unchanged.is_none();
            let catalogue = Arc::clone(catalogue.insert(unchanged.unwrap_or_else(|| Arc::new(fresh))));
            self.state.send_replace(State::Up(Link {
                connection: Arc::clone(connection),
                catalogue,
                covers,
                checked: Instant::now(),
            }));
            if changed {
                self.changed.send_replace(());
            }
            drop(
                timeout(RECHECK, signals.wait_for(|signals| signals.closed.is_some() || signals.list_changes > covers))
                    .await,
            );
            if let Some(cause) = connection.router.closed() {
                return cause;
            }
            // Gathers a burst of announcements into one reading.
            sleep(Duration::from_millis(10)).await;
        }
    }
}
