//! What the processes of a node remember together of their upkeep, so that each chore is done once in its period.

use std::time::Duration;

use jiff::Timestamp;

use super::Room;
use crate::sql::{Db, values};
use crate::{Error, Store};

callgate_policy::words! {
    Chore { Checkpoint = "checkpoint", Retention = "retention" }
}

impl Store {
    /// True for one process in each period, which must then do the chore.
    pub fn claim(&self, chore: Chore, period: Duration) -> Result<bool, Error> {
        // A clock that was set back must not put the chore off.
        let is_due = |db: &Db, now: Timestamp| {
            Ok::<_, Error>(
                time(db, chore.as_str())?.is_none_or(|last| now.duration_since(last).unsigned_abs() >= period),
            )
        };
        if !is_due(&self.reader.lock(), Timestamp::now())? {
            return Ok(false);
        }
        // Retention may be what frees a full disk.
        let _room = (chore == Chore::Retention).then(|| Room::to_write(&self.home));
        self.chain.lock().transaction(|log| match is_due(log.db(), log.now())? {
            true => write(log.db(), chore.as_str(), Some(log.now().as_millisecond())).map(|()| true),
            false => Ok(false),
        })
    }

    /// Remembers whether a chore worked, so that every process and `log status` can raise the alarm.
    pub fn conclude(&self, chore: Chore, worked: bool) -> Result<(), Error> {
        if worked != self.failing()?.contains(&chore) {
            return Ok(());
        }
        self.chain.lock().transaction(|log| write(log.db(), &failure(chore), (!worked).then_some(1)))
    }

    /// The chores that these settings ask for, and whose last attempt failed.
    pub fn failing_under(&self, settings: &callgate_policy::manifest::Log) -> Result<Vec<Chore>, Error> {
        let is_wanted = |chore: &Chore| {
            if *chore == Chore::Retention { settings.retains() } else { settings.checkpoints().is_some() }
        };
        Ok(self.failing()?.into_iter().filter(is_wanted).collect())
    }

    fn failing(&self) -> Result<Vec<Chore>, Error> {
        let noted = |chore| read(&self.reader.lock(), &failure(chore)).map(|note| note.map(|_| chore)).transpose();
        [Chore::Checkpoint, Chore::Retention].into_iter().filter_map(noted).collect()
    }
}

fn failure(chore: Chore) -> String {
    format!("{chore} failed")
}

pub(super) fn read(db: &Db, name: &str) -> Result<Option<i64>, Error> {
    db.first("SELECT value FROM notes WHERE name = ?", values![name])
}

pub(super) fn time(db: &Db, name: &str) -> Result<Option<Timestamp>, Error> {
    Ok(read(db, name)?.and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()))
}

pub(super) fn write(db: &Db, name: &str, value: Option<i64>) -> Result<(), Error> {
    match value {
        Some(value) => db.change(
            "INSERT INTO notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            values![name, value],
        ),
        None => db.change("DELETE FROM notes WHERE name = ?", values![name]),
    }
}
