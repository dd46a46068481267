//! Counts each caller's calls that are under way in this process.

use std::sync::Arc;

use callgate_policy::{Bundle, Caller};
use foldhash::HashMap;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Crowd(Mutex<HashMap<Arc<Caller>, usize>>);

/// Held for as long as a call is under way.
pub(super) struct Place(Arc<Crowd>, Arc<Caller>);

impl Crowd {
    /// Nothing if the caller has as many as its agent may.
    pub fn enter(self: &Arc<Self>, caller: &Arc<Caller>, bundle: &Bundle) -> Option<Place> {
        let limit = bundle.agent(&caller.agent).map_or(usize::MAX, |agent| agent.concurrency);
        let mut counts = self.0.lock();
        let count = counts.entry(Arc::clone(caller)).or_default();
        (*count < limit).then(|| {
            *count += 1;
            Place(Arc::clone(self), Arc::clone(caller))
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        match counts.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}
