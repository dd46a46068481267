//! An export that verifies holds only records, payloads and bundles that were really written.

use std::sync::LazyLock;

use callgate_ledger::{Entry, Line, PublicKey, Verifier, read_export};

use crate::Target;

const WHOLE: &str = include_str!("../../../tests/fixtures/format-1/export.jsonl");
const ONE_RECORD: &str = include_str!("../../../tests/fixtures/format-1/record.jsonl");
const KEY: &str = include_str!("../../../tests/fixtures/format-1/first-key.pub");

pub const TARGET: Target = Target { name: "export", check, seeds: &[WHOLE, ONE_RECORD] };

fn check(input: &[u8]) {
    static TRUSTED: LazyLock<PublicKey> = LazyLock::new(|| KEY.parse().unwrap());
    static REAL: LazyLock<Vec<Line>> = LazyLock::new(|| lines([WHOLE, ONE_RECORD].concat().as_bytes()));
    let (lines, mut verifier) = (lines(input), Verifier::new(&TRUSTED));
    if verifier.feed(&lines).and_then(|()| verifier.finish(true)).is_err() {
        return assert!(!TARGET.seeds.iter().any(|seed| seed.as_bytes() == input));
    }
    for entry in entries(&lines) {
        assert!(entries(&REAL).any(|real| real.record == entry.record
            && (entry.payload.is_none() || entry.payload == real.payload)
            && (entry.bundle.is_none() || entry.bundle == real.bundle)));
    }
}

fn lines(input: &[u8]) -> Vec<Line> {
    read_export(input).map(Result::unwrap).collect()
}

fn entries(lines: &[Line]) -> impl Iterator<Item = &Entry> {
    lines.iter().filter_map(|line| if let Line::Entry(entry) = line { Some(entry) } else { None })
}
