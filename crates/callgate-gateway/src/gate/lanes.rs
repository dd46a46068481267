//! Private connections. Before 2026-07-28, a server's request for sampling, input or roots belongs to the connection
//! and names no call. So a client that can answer such requests gets a connection, a *lane*, of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use callgate_mcp::wire::Object;
use callgate_mcp::{Endpoint, Event, Hub, Listener, Upstream};
use callgate_policy::Caller;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Gate, Live};

const MAX_CHILDREN: usize = 32;
const MAX_SESSIONS: usize = 1024;

/// HTTP clients often leave without saying so.
const MAX_IDLE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Lanes {
    /// By seat, upstream and the capabilities that it was told of.
    open: Mutex<HashMap<(u64, String, Object), Lane>>,
    /// Seats for clients that have no session. Each serves one request at a time.
    pool: Mutex<Vec<(Arc<Caller>, Arc<Seat>)>>,
    next_seat: AtomicU64,
}

struct Lane {
    upstream: Arc<Upstream>,
    caller: Arc<Caller>,
    /// With none, it lasts as long as its seat.
    used: Option<Instant>,
}

/// One client's claim on lanes. They are closed when it is dropped.
pub(crate) struct Seat {
    id: u64,
    caller: Arc<Caller>,
    lanes: std::sync::Weak<Lanes>,
    lasting: bool,
    owner: Listener,
    /// What servers have for this client while none of its calls is under way.
    pub inbox: tokio::sync::Mutex<mpsc::Receiver<Event>>,
}

impl Gate {
    /// A `lasting` seat's lanes are never closed for being idle.
    pub(crate) fn seat(&self, caller: &Arc<Caller>, lasting: bool) -> Arc<Seat> {
        let (owner, inbox) = mpsc::channel(64);
        let id = self.lanes.next_seat.fetch_add(1, Ordering::Relaxed);
        Arc::new(Seat {
            id,
            caller: Arc::clone(caller),
            lanes: Arc::downgrade(&self.lanes),
            lasting,
            owner,
            inbox: inbox.into(),
        })
    }

    /// The caller's first seat that nothing else uses, so that calls made one after another meet the same server.
    pub(crate) fn lease_seat(&self, caller: &Arc<Caller>) -> Arc<Seat> {
        let mut pool = self.lanes.pool.lock();
        let free = pool
            .iter()
            .find(|(owner, seat)| owner == caller && Arc::strong_count(seat) == 1)
            .map(|(_, seat)| Arc::clone(seat));
        free.unwrap_or_else(|| Arc::clone(&pool.push_mut((Arc::clone(caller), self.seat(caller, false))).1))
    }
}

impl Seat {
    /// Nothing where the shared connection will do, or where no more lanes can be opened. With no `hub`, none is.
    pub(super) fn lane(&self, endpoint: &Endpoint, capabilities: &Object, hub: Option<&Hub>) -> Option<Arc<Upstream>> {
        let relayed =
            Some(endpoint.relayed(capabilities)).filter(|relayed| !relayed.is_empty() && endpoint.has_handshake())?;
        let (lanes, key) = (self.lanes.upgrade()?, (self.id, endpoint.name().to_owned(), relayed));
        let used = (!self.lasting).then(Instant::now);
        let mut open = lanes.open.lock();
        if let Some(lane) = open.get_mut(&key).filter(|lane| lane.upstream.endpoint() == endpoint) {
            lane.used = hub.map_or(lane.used, |_| used);
            return Some(Arc::clone(&lane.upstream));
        }
        let hub = hub?;
        let others = || open.iter().filter(|((_, name, _), _)| name == endpoint.name());
        if others().count() >= if endpoint.is_command() { MAX_CHILDREN } else { MAX_SESSIONS } {
            // The caller with the most lanes gives one up.
            let mut counts = HashMap::<_, usize>::new();
            others().for_each(|(_, lane)| *counts.entry(Arc::clone(&lane.caller)).or_default() += 1);
            let Some(oldest) = others()
                .filter(|(_, lane)| lane.is_idle())
                .min_by_key(|(_, lane)| (std::cmp::Reverse(counts.get(&lane.caller).copied()), lane.used))
                .map(|(key, _)| key.clone())
            else {
                tracing::warn!(
                    "upstream {} has no connection left for one more client, which it cannot ask anything",
                    endpoint.name()
                );
                return None;
            };
            open.remove(&oldest);
        }
        let upstream = Arc::new(Upstream::private(endpoint.clone(), hub.clone(), self.owner.clone(), key.2.clone()));
        open.insert(key, Lane { upstream: Arc::clone(&upstream), caller: Arc::clone(&self.caller), used });
        Some(upstream)
    }

    pub fn tell_roots_changed(&self) {
        if let Some(lanes) = self.lanes.upgrade() {
            lanes
                .open
                .lock()
                .iter()
                .filter(|((seat, ..), _)| *seat == self.id)
                .for_each(|(_, lane)| lane.upstream.tell_roots_changed());
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // A lasting seat ends with the process, which closes the lanes and waits for them.
        if let Some(lanes) = self.lanes.upgrade().filter(|_| !self.lasting) {
            lanes.open.lock().retain(|(seat, ..), _| *seat != self.id);
        }
    }
}

impl Lane {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.upstream) == 1
    }
}

impl Lanes {
    /// Closes the lanes that are long unused, or lead to an upstream that the bundle no longer has.
    /// Returns whether there was any.
    pub fn sweep(&self, live: &Live) -> bool {
        let mut open = self.open.lock();
        let before = open.len();
        open.retain(|(_, name, _), lane| {
            let abandoned = lane.is_idle() && lane.used.is_some_and(|used| used.elapsed() > MAX_IDLE);
            !abandoned && live.upstream(name).is_some_and(|shared| shared.endpoint() == lane.upstream.endpoint())
        });
        let seated: foldhash::HashSet<_> = open.keys().map(|(seat, ..)| *seat).collect();
        let closed = open.len() < before;
        drop(open);
        self.pool.lock().retain(|(_, seat)| seated.contains(&seat.id) || Arc::strong_count(seat) > 1);
        closed
    }

    pub fn drain(&self) -> Vec<Arc<Upstream>> {
        self.open.lock().drain().map(|(_, lane)| lane.upstream).collect()
    }
}
