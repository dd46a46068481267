//! How the log stands: its size, its oldest records, its disk and its upkeep.

use jiff::Timestamp;
use serde::Serialize;

use super::clock::time_of;
use super::{Chore, ClockDoubt, Disk, notes, sweep};
use crate::record::time_text;
use crate::sql::{Db, sqlite};
use crate::{Error, Store, signing};

#[derive(Debug, Serialize)]
pub struct Status {
    pub node: String,
    /// The id of the key that signs.
    pub key: String,
    pub records: i64,
    pub payloads: i64,
    /// The last record that was pruned, or 0.
    pub pruned: i64,
    pub oldest: Option<Stamp>,
    pub oldest_payload: Option<Stamp>,
    pub newest: Option<Stamp>,
    /// The database with its journal.
    pub log_bytes: u64,
    /// The other files but the reserve, chiefly the search index.
    pub other_bytes: u64,
    pub reserve_bytes: u64,
    pub disk: Option<Disk>,
    /// When a running process last made one, and last ran retention.
    pub last_checkpoint: Option<String>,
    pub last_retention: Option<String>,
    /// Something was removed, and its traces are not wiped yet.
    pub unswept: bool,
}

#[derive(Debug, Serialize)]
pub struct Stamp {
    pub seq: i64,
    pub time: String,
}

impl Store {
    pub fn status(&self) -> Result<Status, Error> {
        let (db, (first, last)) = (Db::open_patient(&self.home)?, self.extent()?);
        let (payloads, oldest_payload): (i64, Option<i64>) =
            db.one("SELECT (SELECT count(*) FROM payloads), (SELECT min(seq) FROM payloads)", &[])?;
        let stamp = |seq| time_of(&db, seq).map(|time| time.map(|time| Stamp { seq, time: time_text(time) }));
        let last_done = |chore: Chore| notes::time(&db, chore.as_str()).map(|time| time.map(time_text));
        let (mut log_bytes, mut other_bytes, reserve_bytes) = (0, 0, self.reserve_bytes());
        for file in std::fs::read_dir(&self.home.dir).map_err(Error::at(&self.home.dir))?.flatten() {
            let is_log = file.file_name().to_string_lossy().starts_with(sqlite::FILE);
            *if is_log { &mut log_bytes } else { &mut other_bytes } += file.metadata().map_or(0, |file| file.len());
        }
        if db.is_shared() {
            let size = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relnamespace = 'callgate'::regnamespace AND relkind = 'r'";
            log_bytes = db.one::<i64>(size, &[])?.unsigned_abs();
        }
        Ok(Status {
            node: self.id.to_string(),
            key: signing::current_id(&db)?,
            records: last - first + 1,
            payloads,
            pruned: first - 1,
            oldest: stamp(first)?,
            oldest_payload: oldest_payload.map(stamp).transpose()?.flatten(),
            newest: stamp(last)?,
            log_bytes,
            other_bytes: other_bytes.saturating_sub(reserve_bytes),
            reserve_bytes,
            disk: self.disk(),
            last_checkpoint: last_done(Chore::Checkpoint)?,
            last_retention: last_done(Chore::Retention)?,
            unswept: sweep::unswept(&db)?.is_some(),
        })
    }

    /// Why retention would not run now.
    pub fn clock_doubt(&self) -> Result<Option<ClockDoubt>, Error> {
        self.doubt(&Db::open_patient(&self.home)?, Timestamp::now(), false)
    }
}
