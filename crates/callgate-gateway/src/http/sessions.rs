//! The transport sessions of MCP clients. One routes cancellations and notices; it holds no rights and no policy state.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use callgate_ledger::Store;
use callgate_policy::Caller;
use http::HeaderValue;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::mcp::Client;

/// Beyond this, the busiest caller's oldest sessions are forgotten. Their clients get 404 and start anew.
const MAX_SESSIONS: usize = 50_000;

pub(super) struct Sessions {
    store: Arc<Store>,
    all: RwLock<HashMap<HeaderValue, Arc<Session>>>,
    clock: AtomicU64,
}

pub(super) struct Session {
    caller: Arc<Caller>,
    used: AtomicU64,
    pub client: Arc<Client>,
    /// Told when the session's open stream must end, because a newer one takes its place.
    pub stream: watch::Sender<()>,
}

impl Sessions {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, all: RwLock::default(), clock: AtomicU64::default() }
    }

    pub fn open(&self, caller: &Arc<Caller>, client: Arc<Client>) -> Option<HeaderValue> {
        let name = format!("{}.{}", self.store.node(), callgate_ledger::random_id().ok()?);
        let id = HeaderValue::try_from(format!("{name}.{}", self.tag(&name, caller, client.only.as_deref()).to_hex()))
            .ok()?;
        self.keep(&id, caller, client);
        Some(id)
    }

    /// Takes up a session that another node of the store opened for this caller.
    pub fn resume(&self, id: &HeaderValue, caller: &Arc<Caller>, only: Option<&str>) -> Option<Arc<Session>> {
        let (name, tag) = id.to_str().ok()?.rsplit_once('.')?;
        let is_theirs = !name.starts_with(&**self.store.node())
            && tag.parse().is_ok_and(|tag: blake3::Hash| tag == self.tag(name, caller, only));
        is_theirs.then(|| self.keep(id, caller, Client::resumed(only)))
    }

    fn tag(&self, name: &str, Caller { agent, user, task }: &Caller, only: Option<&str>) -> blake3::Hash {
        let [user, task] = [user, task].map(|part| part.as_deref().unwrap_or_default());
        self.store.tag(&["mcp-session", name, agent, user, task, only.unwrap_or_default()])
    }

    fn keep(&self, id: &HeaderValue, caller: &Arc<Caller>, client: Arc<Client>) -> Arc<Session> {
        let session =
            Session { caller: Arc::clone(caller), used: self.tick().into(), client, stream: watch::Sender::default() };
        let mut all = self.all.write();
        if all.len() >= MAX_SESSIONS {
            make_room(&mut all);
        }
        Arc::clone(all.entry(id.clone()).or_insert(session.into()))
    }

    /// Another caller's session looks like none.
    pub fn get(&self, id: &HeaderValue, caller: &Caller, only: Option<&str>) -> Option<Arc<Session>> {
        let session = self
            .all
            .read()
            .get(id)
            .filter(|session| *session.caller == *caller && session.client.only.as_deref() == only)
            .cloned()?;
        session.used.store(self.tick(), Ordering::Relaxed);
        Some(session)
    }

    pub fn close(&self, id: &HeaderValue) {
        if let Some(session) = self.all.write().remove(id) {
            session.client.close();
        }
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed)
    }
}

/// Forgets a tenth of the sessions, so that the cost is shared by many openings.
fn make_room(all: &mut HashMap<HeaderValue, Arc<Session>>) {
    let mut counts = HashMap::<_, usize>::new();
    all.values().for_each(|session| *counts.entry(Arc::clone(&session.caller)).or_default() += 1);
    let rank = |session: &Session| {
        (std::cmp::Reverse(counts.get(&session.caller).copied()), session.used.load(Ordering::Relaxed))
    };
    let mut ranked: Vec<_> = all.iter().map(|(id, session)| (rank(session), id.clone())).collect();
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    for session in ranked.iter().take(MAX_SESSIONS / 10).filter_map(|(_, id)| all.remove(id)) {
        session.stream.send_replace(());
    }
}
