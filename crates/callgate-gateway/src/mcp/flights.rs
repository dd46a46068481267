//! One client's requests that are under way, so that a cancellation can find its own.

use std::pin::Pin;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

#[derive(Default)]
pub(crate) struct Flights(Mutex<Table>);

/// Keyed by a serial number, since some clients give every request the same id.
#[derive(Default)]
struct Table {
    serial: u64,
    flying: HashMap<u64, (Value, oneshot::Sender<()>)>,
}

pub(crate) struct Flight {
    flights: Arc<Flights>,
    serial: u64,
    cancelled: oneshot::Receiver<()>,
}

impl Flights {
    pub fn begin(self: &Arc<Self>, id: Value) -> Flight {
        let (cancel, cancelled) = oneshot::channel();
        let mut table = self.0.lock();
        table.serial += 1;
        let serial = table.serial;
        table.flying.insert(serial, (id, cancel));
        Flight { flights: Arc::clone(self), serial, cancelled }
    }

    /// Where several requests have the id, none is cancelled: the wrong one might be.
    pub fn cancel(&self, id: &Value) {
        let mut table = self.0.lock();
        let matching: Vec<_> =
            table.flying.iter().filter(|(_, (other, _))| other == id).map(|(serial, _)| *serial).collect();
        if let [only] = matching.as_slice() {
            table.flying.remove(only);
        }
    }

    pub fn cancel_all(&self) {
        self.0.lock().flying.clear();
    }
}

impl Flight {
    /// Gives nothing if the request is cancelled first. The work is borrowed, since a copy of it is large.
    pub async fn run<T>(mut self, work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        tokio::select! {
            biased;
            _ = &mut self.cancelled => None,
            done = work => Some(done),
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.flights.0.lock().flying.remove(&self.serial);
    }
}
