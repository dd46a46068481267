//! The transport sessions of MCP clients. One routes cancellations and notices; it holds no rights and no policy state.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use callgate_policy::Caller;
use http::HeaderValue;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::mcp::Client;

/// Beyond this, the busiest caller's oldest sessions are forgotten. Their clients get 404 and start anew.
const MAX_SESSIONS: usize = 50_000;

#[derive(Default)]
pub(super) struct Sessions {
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
    pub fn open(&self, caller: &Arc<Caller>, client: Arc<Client>) -> Option<HeaderValue> {
        let id = HeaderValue::try_from(callgate_ledger::random_id().ok()?).ok()?;
        let session =
            Session { caller: Arc::clone(caller), used: self.tick().into(), client, stream: watch::Sender::default() };
        let mut all = self.all.write();
        if all.len() >= MAX_SESSIONS {
            make_room(&mut all);
        }
        all.insert(id.clone(), Arc::new(session));
        Some(id)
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
