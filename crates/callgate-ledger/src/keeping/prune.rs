//! Deletes the oldest records behind signed `prune` records, and keeps aside what the rest needs to verify and replay.

use jiff::Timestamp;
use serde::Serialize;

use super::select::last_before;
use super::{Erase, Keeper, Removed, sweep};
use crate::Error;
use crate::chain::{Extras, Transaction};
use crate::record::{Place, Prune, time_text};
use crate::sql::values;

const MOST_RECORDS: i64 = 2000;

/// The records that a pruning covers, some of which are kept aside.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Pruned {
    pub first: i64,
    pub last: i64,
}

impl Pruned {
    pub fn records(self) -> u64 {
        u64::try_from(self.last - self.first + 1).unwrap_or_default()
    }
}

impl Keeper<'_> {
    /// What [`Keeper::prune`] would do now.
    pub fn foresee_pruning(&self, before: Timestamp) -> Result<Pruned, Error> {
        let (first, _) = self.store.extent()?;
        Ok(Pruned { first, last: last_before(&self.db, first, before)? })
    }

    /// [`Keeper::sweep`] must follow. `progress` is told how many payloads or records each step took.
    pub fn prune(&self, before: Timestamp, mut progress: impl FnMut(u64)) -> Result<Removed, Error> {
        let all = self.foresee_pruning(before)?;
        if all.records() == 0 {
            return Ok(Removed::default());
        }
        // Erasure knows what the other tables and later records hold of these.
        let payloads = self.erase(&Erase::Before(before), &mut progress)?.payloads;
        // Those that are dated in the future may have kept theirs.
        let held = "SELECT coalesce(min(seq) - 1, ?1) FROM payloads WHERE seq <= ?1";
        let all = Pruned { last: self.db.one(held, values![all.last])?, ..all };
        for first in (all.first..=all.last).step_by(MOST_RECORDS as usize) {
            let part = Pruned { first, last: all.last.min(first + MOST_RECORDS - 1) };
            self.step(|log| self.cut(log, part, before))?;
            progress(part.records());
        }
        Ok(Removed { payloads, records: all.records() })
    }

    fn cut(&self, log: &mut Transaction<'_>, Pruned { first, last }: Pruned, before: Timestamp) -> Result<(), Error> {
        let run = |log: &Transaction<'_>, statements: &[&str]| {
            statements.iter().try_for_each(|statement| log.db().change(statement, values![last]))
        };
        let keep_aside = [
            "DELETE FROM landmarks WHERE digest IS NOT NULL
             AND seq < (SELECT max(seq) FROM landmarks WHERE digest IS NOT NULL AND seq <= ?)",
            "INSERT INTO kept SELECT * FROM records WHERE seq IN (SELECT seq FROM landmarks WHERE seq <= ?)",
        ];
        run(log, &keep_aside)?;
        let place = |(seq, record): (i64, String)| Place::of(seq, &record);
        let kept = log
            .db()
            .all("SELECT seq, record FROM kept JOIN landmarks USING (seq) ORDER BY seq", &[])?
            .into_iter()
            .map(place)
            .collect();
        let Place { hash, seq } = place(log.db().one("SELECT seq, record FROM records WHERE seq = ?", values![last])?);
        let (operator, local) = self.signature();
        log.append(&Prune { before: time_text(before), hash, kept, local, operator, seq }, Extras::default())?;
        let delete = [
            "DELETE FROM records WHERE seq <= ?",
            "DELETE FROM kept WHERE seq <= ? AND seq NOT IN (SELECT seq FROM landmarks)",
            "DELETE FROM erased WHERE last <= ?",
        ];
        run(log, &delete)?;
        log.db().change(
            "DELETE FROM bundles WHERE NOT EXISTS (SELECT 1 FROM landmarks WHERE digest = bundles.digest)",
            &[],
        )?;
        sweep::note(log.db(), first, last)
    }
}
