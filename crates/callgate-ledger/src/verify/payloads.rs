//! Tells an erased payload from a removed one. Each erased record names the later `erasure` record that lists it, so
//! one digest for each erasure that is still to come stands for all that it must list.

use std::collections::BTreeMap;

use super::{Fault, Parsed, body, fault};
use crate::record::{Erasure, Export};
use crate::{Entry, sha256};

#[derive(Default)]
pub(super) struct Payloads {
    /// The first record of the unbroken chain that ever had a payload.
    first: Option<i64>,
    /// The first that came neither with it nor marked as erased.
    bare: Option<i64>,
    /// The first and the last that came with it.
    held: Option<(i64, i64)>,
    /// The erasure and the range of the marked records just before.
    run: Option<(i64, [i64; 2])>,
    /// By erasure: the first record that names it, and the digest of the ranges that do.
    claims: BTreeMap<i64, (i64, [u8; 32])>,
    mismatch: Option<Fault>,
}

impl Payloads {
    pub fn take(&mut self, entry: &Entry, record: &Parsed<'_>) -> Result<(), Fault> {
        let seq = record.seq;
        let had_one = record.payload.is_some() && !entry.kept;
        if entry.erased.is_some_and(|erasure| erasure <= seq || !had_one || entry.payload.is_some()) {
            return Err(fault(seq, "it was falsely marked as erased"));
        }
        if entry.payload.is_some() {
            self.held = Some((self.held.map_or(seq, |(first, _)| first), seq));
        }
        if had_one {
            self.first.get_or_insert(seq);
            self.bare = self.bare.or((entry.payload.is_none() && entry.erased.is_none()).then_some(seq));
            match &mut self.run {
                Some((erasure, [_, last])) if entry.erased == Some(*erasure) => *last = seq,
                _ => {
                    self.end_run();
                    self.run = entry.erased.map(|erasure| (erasure, [seq, seq]));
                }
            }
        }
        if let Some(Erasure { ranges, .. }) = body(record)?.filter(|_| !entry.kept) {
            self.settle(seq, &ranges);
        }
        Ok(())
    }

    /// Only the end of an export says whether it was made with payloads.
    pub fn finish(&mut self, export: Option<&Export>) -> Result<(), Fault> {
        self.end_run();
        let (expected, only) = export.map_or((true, None), |export| (export.payloads, export.record));
        let (removed, added) = ("its payload was removed", "a payload was added to it");
        match (expected, only, self.held) {
            (false, _, Some((first, _))) => return Err(fault(first, added)),
            (true, Some(only), None) => return Err(fault(only, removed)),
            (true, Some(only), Some(held)) if held != (only, only) => return Err(fault(only, "payloads were changed")),
            _ => {}
        }
        let unlisted = self.claims.values().map(|(first, _)| *first).min();
        let faults = [
            self.bare.filter(|_| expected).map(|seq| fault(seq, removed)),
            unlisted.map(|seq| fault(seq, format!("{removed}: the erasure that it names is not in the log"))),
            self.mismatch.take(),
        ];
        faults.into_iter().flatten().min_by_key(|fault| fault.seq).map_or(Ok(()), Err)
    }

    fn end_run(&mut self) {
        if let Some((erasure, range @ [first, _])) = self.run.take() {
            let (_, digest) = self.claims.entry(erasure).or_insert((first, [0; 32]));
            *digest = extended(*digest, range);
        }
    }

    fn settle(&mut self, erasure: i64, ranges: &[[i64; 2]]) {
        if self.run.is_some_and(|(named, _)| named == erasure) {
            self.end_run();
        }
        let start = self.first.unwrap_or(i64::MAX);
        let unpruned = ranges.iter().filter(|[_, last]| *last >= start).map(|&[first, last]| [first.max(start), last]);
        if unpruned.fold([0; 32], extended) != self.claims.remove(&erasure).unwrap_or_default().1 {
            let message =
                "payloads were removed or put back: the records marked as erased by it are not those it lists";
            self.mismatch.get_or_insert_with(|| fault(erasure, message));
        }
    }
}

fn extended(digest: [u8; 32], [first, last]: [i64; 2]) -> [u8; 32] {
    sha256(&[&digest[..], &first.to_be_bytes(), &last.to_be_bytes()].concat())
}
