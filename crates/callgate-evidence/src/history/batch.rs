//! Indexes one stretch of records, bounded in time and in memory.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use callgate_ledger::{Entry, Store};
use foldhash::HashMap;
use rusqlite::Connection;

use super::fields::{Payload, Record};
use super::segments::{self, Period, RUN, SEGMENT};
use super::tallies::Counter;
use super::{Result, postings, terms};

const MOST_RECORDS: i64 = 16_384;
const MOST_TERMS: usize = 65_536;
const MOST_BYTES: usize = 32 << 20;

/// Calls look their tokens up through the same connection to the log, so it is held for this many records at most.
const PAGE: i64 = 128;

#[derive(Default)]
struct Batch {
    postings: HashMap<i64, Vec<u32>>,
    runs: BTreeMap<i64, Period>,
    outcomes: Vec<[i64; 2]>,
    counter: Counter,
    bytes: usize,
}

/// Indexes the start of `gap`, which lies within one segment.
pub(super) fn index(db: &Connection, store: &Store, gap: RangeInclusive<i64>) -> Result<()> {
    let (first, mut done) = (*gap.start(), (*gap.end()).min(gap.start().saturating_add(MOST_RECORDS - 1)));
    let (mut batch, last) = (Batch::default(), done);
    let pages = (first..=last).step_by(PAGE as usize);
    for entry in pages.flat_map(|start| store.entries(start, last.min(start.saturating_add(PAGE - 1)), true)) {
        let entry = entry?;
        // A record that cannot be read is `log verify`'s to report.
        let Some(record) = Record::parse(&entry.record).filter(|record| gap.contains(&record.seq)) else { continue };
        batch.add(store, &record, &entry);
        if batch.postings.len() > MOST_TERMS || batch.bytes > MOST_BYTES {
            done = record.seq;
            break;
        }
    }
    batch.write(db, store, done)
}

impl Batch {
    fn add(&mut self, store: &Store, record: &Record<'_>, entry: &Entry) {
        let Some(time) = record.time().map(|time| time.as_millisecond()) else { return };
        let text = entry.payload.as_deref().unwrap_or_default();
        let payload = entry.payload.as_ref().and_then(|_| serde_json::from_str::<Payload<'_>>(text).ok());
        let place = (record.seq % SEGMENT) as u32;
        terms::of_record(record, &payload.unwrap_or_default(), |field, value| {
            let places = self.postings.entry(terms::keyed(store, field, value)).or_default();
            if places.last() != Some(&place) {
                places.push(place);
            }
        });
        let run = self.runs.entry(record.seq / RUN).or_insert(Period::NEVER);
        *run = run.joined(Period::at(time));
        self.outcomes.extend(record.settles().map(|decision| [decision, record.seq]));
        if &*record.kind == "decision" {
            self.counter.count(&record.body, time);
        }
        self.bytes += entry.record.len() + text.len();
    }

    fn write(self, db: &Connection, store: &Store, done: i64) -> Result<()> {
        let segment = done / SEGMENT;
        let mut sorted = Vec::from_iter(self.postings);
        sorted.sort_unstable_by_key(|(term, _)| *term);
        sorted.iter().try_for_each(|(term, places)| postings::append(db, segment, *term, places))?;
        let mut link =
            db.prepare_cached("INSERT INTO outcomes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET seq = min(seq, ?2)")?;
        self.outcomes.into_iter().try_for_each(|pair| link.execute(pair).map(drop))?;
        self.counter.write(db, segment)?;
        segments::advance(db, store, done, &self.runs)
    }
}
