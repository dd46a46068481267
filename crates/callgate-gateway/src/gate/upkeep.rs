//! The log's upkeep beside a running gate: checkpoints, retention, and an eye on the disk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callgate_ledger::{Chore, Disk, Error, Forget, Retained};
use jiff::{SignedDuration, Timestamp};

use super::Gate;

const TICK: Duration = Duration::from_millis(500);

/// The most between two rounds of retention. A short `keep_…` has ten rounds in its length.
const RETENTION_PERIOD: Duration = Duration::from_hours(1);

/// How far the clock may part from the monotonic one in a tick before that is a jump, or a sleep.
const LEAP: SignedDuration = SignedDuration::from_mins(5);

/// What health, readiness and metrics report.
#[derive(Default)]
pub(crate) struct Alarms {
    pub disk_is_low: AtomicBool,
    pub retention_is_paused: AtomicBool,
    pub reload_failed: AtomicBool,
    pub store_answered: parking_lot::Mutex<Option<Instant>>,
}

struct Retention {
    ticked: (Instant, Timestamp),
    leapt: bool,
    /// When this process last looked whether retention is paused, which another may have found.
    looked: Option<Instant>,
}

impl Gate {
    /// Starts the upkeep, which ends with the gate. Retention has a task of its own, since it may take long.
    pub fn keep_log(self: &Arc<Self>, forget: impl Fn(i64, i64) -> Result<(), String> + Send + 'static) {
        let mut retention = Retention { ticked: (Instant::now(), Timestamp::now()), leapt: false, looked: None };
        let gate = || Arc::downgrade(self);
        tokio::spawn(repeat(gate(), "a checkpoint was not made", |gate| {
            gate.watch_disk();
            gate.send_checkpoint(false)
        }));
        tokio::spawn(repeat(gate(), "retention failed", move |gate| {
            retention.tick(gate, &forget).map_err(|error| error.to_string())
        }));
    }

    fn watch_disk(&self) {
        let store = &self.hub.store;
        store.keep_reserve();
        let low = store.disk().filter(|disk| disk.is_low());
        if let (false, Some(Disk { available, .. })) =
            (self.alarms.disk_is_low.swap(low.is_some(), Ordering::Relaxed), low)
        {
            tracing::warn!(
                "the log's disk has {} MiB left, and calls are refused once it is full; see `callgate log status`",
                available >> 20
            );
        }
    }
}

impl Retention {
    fn tick(&mut self, gate: &Gate, forget: Forget<'_>) -> Result<(), Error> {
        let (now, store, live) = (Timestamp::now(), &gate.hub.store, gate.live());
        let (instant, then) = std::mem::replace(&mut self.ticked, (Instant::now(), now));
        self.leapt |= then.checked_add(instant.elapsed()).is_ok_and(|due| now.duration_since(due) > LEAP);
        let settings = &live.bundle.manifest().log;
        let ages = [settings.keep_payloads, settings.keep_records].into_iter().flatten();
        let Some(shortest) = ages.map(|age| now.duration_since(age.before(now)).unsigned_abs()).min() else {
            gate.alarms.retention_is_paused.store(false, Ordering::Relaxed);
            return Ok(());
        };
        if store.claim(Chore::Retention, RETENTION_PERIOD.min(shortest / 10))? {
            let done = store.keeper(None).and_then(|keeper| {
                match keeper.retain(settings, now, std::mem::take(&mut self.leapt))? {
                    Retained::Done(_) => keeper.sweep(forget),
                    _ => Ok(None),
                }
            });
            let noted = store.conclude(Chore::Retention, done.is_ok());
            if let Some(left) = done.and_then(|left| noted.map(|()| left))? {
                tracing::warn!("traces of what retention removed stay until its next round: {left}");
            }
            self.looked = None;
        }
        if self.looked.is_none_or(|looked| looked.elapsed() > Duration::from_mins(1)) {
            self.looked = Some(Instant::now());
            let doubt = store.clock_doubt()?;
            if let (false, Some(doubt)) =
                (gate.alarms.retention_is_paused.swap(doubt.is_some(), Ordering::Relaxed), doubt)
            {
                tracing::warn!("retention is paused: {doubt}");
            }
        }
        Ok(())
    }
}

/// Does a blocking chore at every tick, and reports a failure when it is new.
async fn repeat(gate: Weak<Gate>, what: &str, mut chore: impl FnMut(&Gate) -> Result<(), String> + Send + 'static) {
    let mut known = None;
    while let Some(gate) = gate.upgrade().filter(|gate| !*gate.draining.borrow()) {
        let Ok((fault, again)) = tokio::task::spawn_blocking(move || (chore(&gate).err(), chore)).await else { return };
        if let Some(fault) = fault.as_ref().filter(|_| fault != known) {
            tracing::warn!("{what}: {fault}");
        }
        (known, chore) = (fault, again);
        tokio::time::sleep(TICK).await;
    }
}
