//! Holds a chain against checkpoints that were kept elsewhere, which reveal a cut-off end and a rewritten history.

use std::cmp::Reverse;

use super::keys::Succession;
use super::{Fault, Verified, fault};
use crate::SignedCheckpoint;
use crate::record::{Checkpoint, time_text};

/// A node's id and its keys.
type Chain<'a> = (&'a str, &'a Succession);

#[derive(Default)]
pub(super) struct Witnesses {
    /// The next one comes last.
    waiting: Vec<SignedCheckpoint>,
    /// The last record that one has agreed with.
    agreed: i64,
    /// The record that each of this chain's ended at, and when that was written.
    passed: Vec<(i64, String)>,
    matched: u64,
    pruned: u64,
    others: u64,
}

impl Witnesses {
    pub fn new(mut waiting: Vec<SignedCheckpoint>) -> Self {
        waiting.sort_by_key(|checkpoint| Reverse(checkpoint.claim.seq));
        Self { waiting, ..Self::default() }
    }

    /// The chain has reached this record. Any that were not passed before it are pruned.
    pub fn pass(&mut self, seq: i64, hash: impl Fn() -> String, chain: Chain<'_>) -> Result<(), Fault> {
        while let Some(checkpoint) = self.waiting.pop_if(|checkpoint| checkpoint.claim.seq <= seq) {
            if !self.concerns(&checkpoint, chain)? {
                continue;
            }
            let Checkpoint { seq: at, time, .. } = &checkpoint.claim;
            let in_stretch = chain.1.at(*at).is_some_and(|key| key.id() == checkpoint.claim.key);
            if !in_stretch || (*at == seq && checkpoint.claim.hash != hash()) {
                let from = self.agreed + 1;
                let message = format!(
                    "the history was rewritten between record {from} and here: the checkpoint of {time} differs"
                );
                return Err(fault(*at, message));
            }
            self.passed.push((*at, checkpoint.claim.written.clone()));
            if *at == seq {
                (self.agreed, self.matched) = (seq, self.matched + 1);
            } else {
                self.pruned += 1;
            }
        }
        Ok(())
    }

    pub fn finish(
        &mut self,
        last: i64,
        closing: Option<&Checkpoint>,
        chain: Chain<'_>,
        counts: &mut Verified,
    ) -> Result<(), Fault> {
        let given = self.matched + self.pruned + self.others > 0 || !self.waiting.is_empty();
        if let Some(only) = counts.only.filter(|_| given) {
            return Err(fault(only, "it is exported alone, and only a whole log can be held against checkpoints"));
        }
        while let Some(checkpoint) = self.waiting.pop() {
            if self.concerns(&checkpoint, chain)? {
                let Checkpoint { seq, time, .. } = &checkpoint.claim;
                let what = match closing.filter(|closing| closing.time <= *time) {
                    Some(closing) => {
                        format!("the export of {} is older than a checkpoint, and ends here", closing.time)
                    }
                    None => "the log was cut off here".to_owned(),
                };
                return Err(fault(last + 1, format!("{what}: at {time} the log went on to record {seq}")));
            }
        }
        let before = counts.pruned_before.as_deref().unwrap_or_default();
        if let Some((seq, written)) = self.pruned_early(counts.pruned, before) {
            return Err(fault(
                *seq,
                format!(
                    "it was removed: a checkpoint dates it {written}, and only records from before {before} were pruned"
                ),
            ));
        }
        if given && self.matched + self.pruned == 0 {
            return Err(fault(1, "every checkpoint is of another log: this one may have taken its place"));
        }
        (counts.checkpoints, counts.pruned_checkpoints, counts.other_checkpoints) =
            (self.matched, self.pruned, self.others);
        Ok(())
    }

    /// A pruned record that was not old enough. One that was written under a clock far ahead goes with those after it,
    /// and is known by its date being still to come, or later than that of a later checkpoint's record.
    fn pruned_early(&self, pruned: i64, before: &str) -> Option<&(i64, String)> {
        let now = time_text(jiff::Timestamp::now());
        let mut earliest_after = now.as_str();
        let in_order = self.passed.iter().rev().filter(|(_, written)| {
            earliest_after = earliest_after.min(written);
            earliest_after == written
        });
        in_order.filter(|(seq, written)| *seq <= pruned && written.as_str() >= before).last()
    }

    /// A key that the chain lacks may be one whose hand-over was cut off, so its checkpoints count all the same.
    fn concerns(&mut self, checkpoint: &SignedCheckpoint, (node, keys): Chain<'_>) -> Result<bool, Fault> {
        let Checkpoint { seq, time, .. } = &checkpoint.claim;
        let key = keys.all().find(|key| key.id() == checkpoint.claim.key);
        if key.is_some_and(|key| !checkpoint.is_signed_by(key)) {
            return Err(fault(*seq, format!("the checkpoint of {time} was edited or forged")));
        }
        let ours = key.is_some() || checkpoint.claim.node == node;
        self.others += u64::from(!ours);
        Ok(ours)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_from_a_clock_far_ahead_may_be_pruned_with_those_after_it() {
        let early = |years: &[&str]| {
            let passed = (1..).zip(years.iter().map(|year| format!("{year}-01-01T00:00:00.000Z"))).collect();
            Witnesses { passed, ..Witnesses::default() }.pruned_early(2, "2021").map(|(seq, _)| *seq)
        };
        assert_eq!(early(&["2020", "2022", "2023"]), Some(2));
        assert_eq!(early(&["2020", "2024", "2023"]), None);
        assert_eq!(early(&["2020", "9000"]), None);
    }
}
