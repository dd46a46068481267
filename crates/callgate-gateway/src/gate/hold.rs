//! Keeps an MCP call waiting while a person decides, and judges it again once they have.

use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::Store;
use callgate_policy::Call;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Admitted, Gate, Identity, Rejected, Via};

/// The answer may come from any process, so the store is asked; a server less often.
const POLL: Duration = Duration::from_millis(50);

/// How many calls in this process wait for each request.
#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<String, usize>>);

/// Dropped while it waits, it stands for a call that was cancelled, and the last such call withdraws the request.
struct Holder {
    id: String,
    holders: Arc<Holders>,
    store: Arc<Store>,
    draining: watch::Receiver<bool>,
    waiting: bool,
}

impl Gate {
    /// Gives the first decision that is not `pending`, or the last that is.
    pub(super) async fn hold(
        &self,
        identity: &Identity,
        (mut admitted, mut call): (Admitted, Call),
        via: Via<'_>,
    ) -> Result<Admitted, Rejected> {
        let deadline = Instant::now() + self.live().bundle.manifest().approvals.hold();
        loop {
            let Some(id) = admitted.approval().map(str::to_owned) else { return Ok(admitted) };
            let mut holder = Holder::enter(self, &id);
            // The next decision reports a store that cannot be read.
            let mark = async || {
                let id = id.clone();
                self.hub.store.look_up(move |store| store.waiting_mark(&id)).await.ok().flatten()
            };
            let (first, pause) = (mark().await, if self.hub.store.home().is_shared() { 5 * POLL } else { POLL });
            let answered = async {
                loop {
                    sleep(pause).await;
                    if Instant::now() >= deadline || self.has_left(via) {
                        return false;
                    }
                    if first.is_none() || mark().await.is_none_or(|mark| Some(mark) > first) {
                        return true;
                    }
                }
            };
            let answered = answered.await;
            holder.waiting = false;
            if !answered {
                return Ok(admitted);
            }
            // The upstream may have to be waited for, and the caller may leave meanwhile.
            let left = async {
                while !self.has_left(via) {
                    sleep(POLL).await;
                }
            };
            tokio::select! {
                biased;
                () = left => return Ok(admitted),
                judged = self.judge(identity, call, Some(id), via) => match judged? {
                    (next, Some(pending)) => (admitted, call) = (next, pending),
                    (next, None) => return Ok(next),
                },
            }
        }
    }

    fn has_left(&self, via: Via<'_>) -> bool {
        *self.draining.borrow() || via.presence.is_some_and(|presence| presence.strong_count() == 0)
    }
}

impl Holder {
    fn enter(gate: &Gate, id: &str) -> Self {
        *gate.holders.0.lock().entry(id.to_owned()).or_default() += 1;
        let (holders, store) = (Arc::clone(&gate.holders), Arc::clone(&gate.hub.store));
        Self { id: id.to_owned(), holders, store, draining: gate.draining.subscribe(), waiting: true }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let mut holders = self.holders.0.lock();
        if let Some(count) = holders.get_mut(&self.id).filter(|count| **count > 1) {
            *count -= 1;
            return;
        }
        holders.remove(&self.id);
        if self.waiting
            && !*self.draining.borrow()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (store, id) = (Arc::clone(&self.store), std::mem::take(&mut self.id));
            runtime.spawn_blocking(move || {
                store.withdraw(&id).unwrap_or_else(|error| tracing::warn!("request {id} was not withdrawn: {error}"));
            });
        }
    }
}
