//! Records may be absent only among the `kept` lines at the start, and only as far as a signed list says: that of the
//! last `prune` record, or of the checkpoint that closes an export of one record.

use super::{Fault, Parsed, body, fault};
use crate::Entry;
use crate::record::{Export, Place, Prune};

#[derive(Default)]
pub(super) struct Gaps {
    kept: Vec<Place>,
    /// The record that the unbroken chain follows.
    cut: Option<Place>,
    prune: Option<Prune>,
}

impl Gaps {
    /// Whether records may be absent before the next line.
    pub fn is_open(&self) -> bool {
        self.cut.is_none() && !self.kept.is_empty()
    }

    pub fn take(&mut self, entry: &Entry, record: &Parsed<'_>) -> Result<(), Fault> {
        match (entry.kept, &self.cut) {
            (true, None) => self.kept.push(Place::of(record.seq, &entry.record)),
            (true, Some(_)) => return Err(fault(record.seq, "it was marked as kept, in the midst of the chain")),
            (false, None) => self.cut = Some(Place { hash: record.prev.to_string(), seq: record.seq - 1 }),
            (false, Some(_)) => {}
        }
        if let Some(prune) = body(record)?.filter(|_| !entry.kept) {
            self.prune = Some(prune);
        }
        Ok(())
    }

    /// The time before which the last pruning says that its records were written.
    pub fn pruned_before(&self) -> Option<String> {
        self.prune.as_ref().map(|prune| prune.before.clone())
    }

    /// Returns the last record that was pruned.
    pub fn finish(&self, export: Option<&Export>) -> Result<i64, Fault> {
        if let Some(export) = export.filter(|export| export.record.is_some()) {
            let added = |cut: &Place| Err(fault(cut.seq + 1, "it does not belong to this export of one record"));
            return self.cut.as_ref().map_or_else(|| self.are(&export.kept).map(|()| 0), added);
        }
        let Some(last) = self.kept.last() else { return Ok(0) };
        let (Some(cut), Some(prune)) = (&self.cut, &self.prune) else {
            return Err(fault(last.seq + 1, "records before it are marked as kept, and no `prune` record says so"));
        };
        self.are(&prune.kept)?;
        if (cut.seq, &cut.hash) != (prune.seq, &prune.hash) {
            let message = format!("it was removed or put back: the log was pruned up to record {}", prune.seq);
            return Err(fault(cut.seq.min(prune.seq) + 1, message));
        }
        Ok(cut.seq)
    }

    fn are(&self, listed: &[Place]) -> Result<(), Fault> {
        let same = self.kept.iter().zip(listed).take_while(|(found, listed)| found == listed).count();
        let first = [self.kept.get(same), listed.get(same)].into_iter().flatten().map(|place| place.seq).min();
        first.map_or(Ok(()), |seq| Err(fault(seq, "it was removed, added or replaced among the kept records")))
    }
}
