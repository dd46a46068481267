//! What must hold of each parser for any input. `scripts/fuzz` searches for an input that breaks it, and the tests try
//! the seeds and a few changes to each.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a panic is how a finding is reported")]

mod detectors;
mod export;
mod framing;
mod placeholders;
mod shell;
mod sql;
mod sse;

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub seeds: &'static [&'static str],
}

pub const TARGETS: [Target; 7] =
    [framing::TARGET, sse::TARGET, export::TARGET, detectors::TARGET, sql::TARGET, shell::TARGET, placeholders::TARGET];

/// Lets a short input reach the code for long texts: each byte 1 stands for a run of letters.
fn stretched(input: &[u8]) -> Vec<u8> {
    input.split(|byte| *byte == 1).collect::<Vec<_>>().join(&[b'x'; 700][..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::TARGETS;

    #[test]
    fn every_seed_keeps_its_targets_promises() {
        for target in TARGETS {
            target.seeds.iter().for_each(|seed| (target.check)(seed.as_bytes()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn so_does_the_start_of_one_seed_with_the_end_of_another(picks in any::<[Index; 4]>()) {
            for target in TARGETS {
                let [head, tail] = [0, 1].map(|which| picks[which].get(target.seeds).as_bytes());
                (target.check)(&[&head[..picks[2].index(head.len())], &tail[picks[3].index(tail.len())..]].concat());
            }
        }
    }
}
