//! The gate between calls: following the store, saying whether it is ready, and shutting down.

use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use callgate_ledger::record::{Door, Rejection};

use super::Gate;

/// The store is read twice a second. After this long without an answer it counts as down.
const SILENCE: Duration = Duration::from_secs(3);

impl Gate {
    pub(super) async fn keep_house(gate: Weak<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let Some(gate) = gate.upgrade() else { return };
            // A failure here is met again, and reported, by the next call.

            gate.alarms.store_answered.lock().get_or_insert_with(Instant::now);
            if gate.refresh().await.is_ok() {
                *gate.alarms.store_answered.lock() = Some(Instant::now());
                gate.probe_log().await;
            }
            gate.personal.sweep(&gate.live());
            gate.record_failures(false);
            gate.open_rounds.sweep();
            if gate.lanes.sweep(&gate.live()) {
                gate.hub.changed.send_replace(());
            }
        }
    }

    /// Sets the alarm for a bundle that could not be made active, or clears it.
    pub fn note_reload(&self, failed: bool) {
        self.alarms.reload_failed.store(failed, Ordering::Relaxed);
    }

    pub(super) fn store_fault(&self) -> Option<&'static str> {
        match self.alarms.store_answered.lock().is_none_or(|when| when.elapsed() < SILENCE) {
            false => Some("the store does not answer"),
            true => self.ledger.fault().map(|_| "the log cannot be written"),
        }
    }

    /// Why calls should go to another node.
    pub(crate) fn unreadiness(&self) -> Option<&'static str> {
        self.draining.borrow().then_some("the process is stopping").or_else(|| self.store_fault())
    }

    /// A node that is not ready gets no calls, so it tries a record of its own to learn that the log is back.
    async fn probe_log(&self) {
        if self.ledger.fault().is_some() {
            let probe = Rejection {
                agent: None,
                cause: "record-unavailable".into(),
                count: 0,
                door: Door::Api,
                token: None,
                user: None,
            };
            self.ledger.reject(probe, String::new()).await;
        }
    }

    /// Ends every upstream and writes the last outcomes.
    pub async fn close(&self) {
        self.open_rounds.clear();
        let upstreams: Vec<_> =
            self.live().upstreams().cloned().chain(self.lanes.drain()).chain(self.personal.drain()).collect();
        // Lets calls that were just dropped send their cancellations first.
        tokio::time::sleep(Duration::from_millis(2)).await;
        upstreams.iter().for_each(|upstream| upstream.stop());
        for upstream in upstreams {
            upstream.stopped().await;
        }
        self.record_failures(true);
        self.ledger.close();
        if let Err(fault) = self.send_checkpoint(true) {
            tracing::warn!("the last checkpoint was not made: {fault}");
        }
        self.outbox.flush().await;
        if let Some(tracer) = &self.tracer {
            tracer.flush().await;
        }
    }
}
