//! The log's keeping: new keys, erasure, pruning, retention and room on its disk.
//!
//! Whatever removes does so in bounded transactions, each with its signed record, so that calls keep flowing and a
//! crash leaves a log that verifies.

mod clock;
mod disk;
mod erase;
mod notes;
mod prune;
mod retain;
mod rotate;
mod select;
mod status;
mod sweep;

use std::time::{Duration, Instant};

pub use self::clock::ClockDoubt;
pub use self::disk::Disk;
pub(crate) use self::disk::Room;
pub use self::erase::{Erase, Erased};
pub use self::notes::Chore;
pub use self::prune::Pruned;
pub use self::retain::Retained;
pub use self::status::{Stamp, Status};
pub use self::sweep::Forget;
use crate::chain::Transaction;
use crate::sql::Db;
use crate::{Error, Lock, Operator, Role, Store};

const LOCK: &str = "keeping";

/// How long a removal waits for those who read the whole log.
const PATIENCE: Duration = Duration::from_secs(30);

/// The right to remove from the log, which one thread of one process has at a time.
pub struct Keeper<'a> {
    store: &'a Store,
    /// Nobody, for retention in the background.
    by: Option<&'a Operator>,
    /// For long readings, which must not hold up the connections that calls use.
    db: Db,
    _turn: Lock,
}

#[derive(Debug, Default, Clone, Copy, serde::Serialize)]
pub struct Removed {
    pub payloads: u64,
    pub records: u64,
}

/// While it lives, nothing is erased or pruned.
pub struct Stillness(#[allow(dead_code, reason = "its lock ends when it is dropped")] Option<Lock>);

impl Store {
    pub fn keeper<'a>(&'a self, by: Option<&'a Operator>) -> Result<Keeper<'a>, Error> {
        by.map_or(Ok(()), |operator| operator.require(operator.role == Role::Admin, Role::Admin))?;
        let busy = || Error::Conflict("the whole log is being read, erased or pruned; try again later".into());
        let turn = self.home.lock(LOCK, true, PATIENCE)?.ok_or_else(busy)?;
        Ok(Keeper { store: self, by, db: Db::open_patient(&self.home)?, _turn: turn })
    }

    /// For a reading of the whole log, which a removal would tear. Waits for one that is under way.
    pub fn hold_still(&self) -> Stillness {
        Stillness(self.home.lock(LOCK, false, Duration::MAX).ok().flatten())
    }
}

impl Keeper<'_> {
    /// One bounded transaction, which gives the pages that it frees back to the disk. Calls then have the store for as
    /// long again.
    fn step<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let started = Instant::now();
        let value = self.store.operate(|log| {
            let value = work(log)?;
            if !log.db().is_shared() {
                log.db().change("PRAGMA incremental_vacuum(4096)", &[])?;
            }
            Ok(value)
        })?;
        std::thread::sleep(started.elapsed().min(Duration::from_millis(100)));
        Ok(value)
    }

    /// The operator's name, and whether they showed no token.
    fn signature(&self) -> (Option<String>, bool) {
        (self.by.map(|operator| operator.name.clone()), self.by.is_some_and(|operator| operator.local))
    }
}
