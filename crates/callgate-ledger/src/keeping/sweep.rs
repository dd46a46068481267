//! Wipes what a removal leaves behind: data derived from the log, and old pages in the journal. What is still to be
//! wiped is noted with the removal itself, so that a later sweep makes up for one that failed.

use super::{Keeper, Room, notes};
use crate::Error;
use crate::sql::{Db, sqlite};

const FIRST: &str = "unswept-first";
const LAST: &str = "unswept-last";

/// Wipes whatever was derived from the records from one sequence number to another.
pub type Forget<'a> = &'a dyn Fn(i64, i64) -> Result<(), String>;

impl Keeper<'_> {
    /// Says where traces may stay, if it could not wipe them all.
    pub fn sweep(&self, forget: Forget<'_>) -> Result<Option<String>, Error> {
        let Some((first, last)) = unswept(&self.db)? else { return Ok(None) };
        let _room = Room::to_write(&self.store.home);
        let in_use = || "the log is being read, so its journal could not be emptied".to_owned();
        let journal = (!self.db.is_shared() && !sqlite::empty_journal(&self.store.home.dir)?).then(in_use);
        let left = forget(first, last).err().or(journal);
        if left.is_none() {
            self.store
                .chain
                .lock()
                .transaction(|log| [FIRST, LAST].iter().try_for_each(|name| notes::write(log.db(), name, None)))?;
        }
        Ok(left)
    }
}

pub(super) fn note(db: &Db, first: i64, last: i64) -> Result<(), Error> {
    let (known_first, known_last) = unswept(db)?.unwrap_or((first, last));
    notes::write(db, FIRST, Some(first.min(known_first)))?;
    notes::write(db, LAST, Some(last.max(known_last)))
}

pub(super) fn unswept(db: &Db) -> Result<Option<(i64, i64)>, Error> {
    Ok(notes::read(db, FIRST)?.zip(notes::read(db, LAST)?))
}
