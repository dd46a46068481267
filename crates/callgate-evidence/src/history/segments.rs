//! The log cut into segments by sequence number: how far each is indexed, and which times it spans.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use callgate_ledger::Store;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Result, terms};

/// Records in a segment, the unit that is searched, dropped and rebuilt.
pub(super) const SEGMENT: i64 = 1 << 17;

/// Records in a run, the unit whose times are known without reading the log.
pub(super) const RUN: i64 = 256;

/// The earliest and the latest of some times, in milliseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Period {
    pub earliest: i64,
    pub latest: i64,
}

impl Period {
    pub const NEVER: Self = Self { earliest: i64::MAX, latest: i64::MIN };

    pub fn at(time: i64) -> Self {
        Self { earliest: time, latest: time }
    }

    pub fn joined(self, other: Self) -> Self {
        Self { earliest: self.earliest.min(other.earliest), latest: self.latest.max(other.latest) }
    }

    pub fn holds(self, other: Self) -> bool {
        self.joined(other) == self
    }

    pub fn meets(self, other: Self) -> bool {
        self.earliest.max(other.earliest) <= self.latest.min(other.latest)
    }
}

pub(super) struct Segments {
    first: i64,
    last: i64,
    /// The last indexed record of each, and its times.
    known: BTreeMap<i64, (i64, Period)>,
}

impl Segments {
    pub fn read(db: &Connection, first: i64, last: i64) -> Result<Self> {
        let mut query = db.prepare_cached("SELECT segment, done, earliest, latest FROM segments")?;
        let known = query.query_map([], |row| {
            Ok((row.get(0)?, (row.get(1)?, Period { earliest: row.get(2)?, latest: row.get(3)? })))
        })?;
        Ok(Self { first: first.max(1), last, known: known.collect::<Result<_, _>>()? })
    }

    /// The records that are not indexed, oldest first. No range crosses a segment's end.
    pub fn gaps(&self) -> impl Iterator<Item = RangeInclusive<i64>> {
        let gap = |segment: i64| {
            let next = self.known.get(&segment).map_or(segment * SEGMENT, |(done, _)| done.saturating_add(1));
            next.max(self.first)..=self.last.min(end_of(segment))
        };
        (self.first / SEGMENT..=self.last / SEGMENT).map(gap).filter(|gap| !gap.is_empty())
    }

    pub fn lag(&self) -> u64 {
        self.gaps().map(|gap| gap.end().abs_diff(*gap.start()) + 1).sum()
    }

    /// The segments that hold any of these records, oldest first.
    pub fn holding(&self, seqs: &RangeInclusive<i64>) -> impl DoubleEndedIterator<Item = (i64, Period)> {
        let wanted = seqs.start() / SEGMENT..=seqs.end() / SEGMENT;
        self.known.iter().filter(move |(segment, _)| wanted.contains(segment)).map(|(at, (_, times))| (*at, *times))
    }
}

pub(super) fn end_of(segment: i64) -> i64 {
    segment * SEGMENT + (SEGMENT - 1)
}

/// Notes that a segment is indexed up to `done`, by records of these times.
pub(super) fn advance(db: &Connection, store: &Store, done: i64, runs: &BTreeMap<i64, Period>) -> Result<()> {
    let mut widen = db.prepare_cached(
        "INSERT INTO runs VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET earliest = min(earliest, ?2), latest = max(latest, ?3)",
    )?;
    for (run, times) in runs {
        widen.execute([*run, times.earliest, times.latest])?;
    }
    let times = runs.values().copied().fold(Period::NEVER, Period::joined);
    db.prepare_cached(
        "INSERT INTO segments VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET done = ?2, mark = ?3, earliest = min(earliest, ?4), latest = max(latest, ?5)",
    )?
    .execute(params![done / SEGMENT, done, mark(store, done)?, times.earliest, times.latest])?;
    Ok(())
}

/// A record names its node and, through the chain, all before it. So the newest one that was indexed tells another
/// node's index, and a log that was put back from a copy.
pub(super) fn belong_to(db: &Connection, store: &Store) -> Result<bool> {
    let query = "SELECT done, mark FROM segments WHERE mark IS NOT NULL ORDER BY segment DESC LIMIT 1";
    let newest: Option<(i64, i64)> = db.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    newest.map_or(Ok(true), |(done, known)| Ok(mark(store, done)? == Some(known)))
}

fn mark(store: &Store, seq: i64) -> Result<Option<i64>> {
    let entry = store.entries(seq, seq, false).next().transpose()?;
    Ok(entry.map(|entry| terms::keyed(store, "record", &entry.record)))
}

/// Removes every segment that holds any of these records.
pub(super) fn remove(db: &Connection, first: i64, last: i64) -> Result<()> {
    let (low, high) = (first.max(0) / SEGMENT, last.max(0) / SEGMENT);
    for table in ["segments", "postings", "shares"] {
        db.execute(&format!("DELETE FROM {table} WHERE segment BETWEEN ? AND ?"), [low, high])?;
    }
    let (first, last) = (low * SEGMENT, end_of(high));
    db.execute("DELETE FROM runs WHERE run BETWEEN ? AND ?", [first / RUN, last / RUN])?;
    db.execute("DELETE FROM outcomes WHERE decision <= ?2 AND seq BETWEEN ?1 AND ?2", [first, last])?;
    Ok(())
}
