//! Answers a query: intersects its terms' places one segment at a time, and reads only those records from the log.

use std::ops::RangeInclusive;

use callgate_ledger::Entry;
use rusqlite::{Connection, OptionalExtension};

use super::fields::Record;
use super::postings::{self, Places};
use super::revisions::Revisions;
use super::segments::{Period, RUN, SEGMENT, end_of};
use super::{History, Hit, Query, Result, hit, terms};

/// Most outcomes are this close to their decision.
const NEARBY: i64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    NewestFirst,
    OldestFirst,
}

impl History {
    /// One page, newest first.
    pub fn search(&self, query: &Query) -> Result<Vec<Hit>> {
        self.stream(query)?.collect()
    }

    /// The same hits as [`Self::search`], one at a time.
    pub fn stream(&self, query: &Query) -> Result<impl Iterator<Item = Result<Hit>> + use<'_>> {
        let limit = if query.limit == 0 { usize::MAX } else { query.limit };
        Ok(self.hits(query, 0, Order::NewestFirst)?.take(limit))
    }

    /// Every hit after this sequence number, oldest first, whatever the query's limit.
    pub fn after(&self, query: &Query, seq: i64) -> Result<impl Iterator<Item = Result<Hit>> + use<'_>> {
        self.hits(query, seq, Order::OldestFirst)
    }

    /// The `approval` records of one request, oldest first.
    pub fn votes(&self, approval: &str) -> Result<Vec<Hit>> {
        let query = Query { kind: Some("approval".into()), approval: Some(approval.into()), ..Query::default() };
        self.after(&query, 0)?.collect()
    }

    /// The outcome record of the decision with this sequence number.
    pub fn outcome_of(&self, seq: i64) -> Result<Option<Entry>> {
        // Looking nearby first spares one record's reader the wait for an index that is far behind.
        let (last, near) = (self.store.extent()?.1, seq.saturating_add(NEARBY));
        for entry in self.store.entries(seq, near, false) {
            let entry = entry?;
            if Record::parse(&entry.record).is_some_and(|record| record.settles() == Some(seq)) {
                return Ok(Some(entry));
            }
        }
        if last <= near { Ok(None) } else { self.linked_outcome(seq, last) }
    }

    fn linked_outcome(&self, seq: i64, last: i64) -> Result<Option<Entry>> {
        let find = |db: &Connection| -> Result<Option<i64>> {
            let mut query = db.prepare_cached("SELECT seq FROM outcomes WHERE decision = ?")?;
            Ok(query.query_row([seq], |row| row.get(0)).optional()?)
        };
        // Only an absence needs the proof that the index is whole.
        let known = self.file.lock().read(find)?;
        let found = if known.is_some() { known } else { self.covering(last, |db, _| find(db))? };
        Ok(found.and_then(|seq| self.store.entries(seq, seq, false).next()).transpose()?)
    }

    fn hits(&self, query: &Query, after: i64, order: Order) -> Result<impl Iterator<Item = Result<Hit>> + use<'_>> {
        let mut query = query.clone();
        let rule = query.rule.take_if(|_| query.kind.as_deref() == Some("bundle"));
        let mut revisions = rule.map(|rule| Revisions::new(self, rule));
        let scan = Scan::new(self, &query, after, order)?;
        let last = scan.last;
        let mut complete = move |mut hit: Hit| {
            if let Some(revisions) = &mut revisions {
                hit.change = revisions.change_in(&hit)?;
                return Ok(hit.change.is_some().then_some(hit));
            }
            if hit.kind == "decision" && hit.entry.record.contains(r#""decision":"allow""#) {
                hit.outcome = self.linked_outcome(hit.seq, last)?.and_then(|entry| hit::body_of(&entry));
            }
            Ok(Some(hit))
        };
        Ok(scan.filter_map(move |hit| hit.and_then(&mut complete).transpose()))
    }
}

/// The records that have a query's terms and times. It holds no lock between two of them.
pub(super) struct Scan<'a> {
    history: &'a History,
    clauses: Vec<Vec<i64>>,
    times: Period,
    order: Order,
    /// The end of the log when the scan began.
    last: i64,
    /// The records whose segments have not been looked at.
    ahead: RangeInclusive<i64>,
    found: Box<dyn Iterator<Item = i64> + Send>,
}

impl<'a> Scan<'a> {
    pub fn new(history: &'a History, query: &Query, after: i64, order: Order) -> Result<Self> {
        let (first, last) = history.store.extent()?;
        // A record's time is a whole number of milliseconds.
        let rounded_up =
            |time: jiff::Timestamp| time.as_millisecond() + i64::from(time.subsec_nanosecond() % 1_000_000 > 0);
        let times = Period {
            earliest: query.since.map_or(i64::MIN, rounded_up),
            latest: query.until.map_or(i64::MAX, |until| rounded_up(until) - 1),
        };
        let end = query.before.map_or(last, |before| last.min(before.saturating_sub(1)));
        let (clauses, ahead) = (terms::of_query(&history.store, query)?, first.max(after.saturating_add(1))..=end);
        Ok(Self { history, clauses, times, order, last, ahead, found: Box::new(std::iter::empty()) })
    }

    fn advance(&mut self) -> Result<Option<Hit>> {
        loop {
            for seq in self.found.by_ref() {
                let hit = self.history.store.entries(seq, seq, true).next().transpose()?.and_then(Hit::new);
                if let Some(hit) = hit.filter(|hit| self.times.holds(Period::at(hit.time.as_millisecond()))) {
                    return Ok(Some(hit));
                }
            }
            let ahead = std::mem::replace(&mut self.ahead, RangeInclusive::new(1, 0));
            let Some((segment, places)) = self.next_segment(&ahead)? else { return Ok(None) };
            let (start, end) = (*ahead.start(), *ahead.end());
            let seqs = places.into_ascending().map(move |place| segment * SEGMENT + place);
            let seqs = seqs.filter(move |seq| ahead.contains(seq));
            match self.order {
                Order::NewestFirst => (self.found, self.ahead) = (Box::new(seqs.rev()), start..=segment * SEGMENT - 1),
                Order::OldestFirst => (self.found, self.ahead) = (Box::new(seqs), end_of(segment) + 1..=end),
            }
        }
    }

    fn next_segment(&mut self, ahead: &RangeInclusive<i64>) -> Result<Option<(i64, Places)>> {
        if ahead.is_empty() {
            return Ok(None);
        }
        self.history.covering(self.last, |db, segments| {
            let wanted = self.times;
            let mut segments = segments.holding(ahead).filter(|(_, times)| wanted.meets(*times));
            while let Some((segment, times)) =
                if self.order == Order::NewestFirst { segments.next_back() } else { segments.next() }
            {
                let Some(mut places) = self.places(db, segment)? else { continue };
                if !wanted.holds(times) {
                    remove_other_times(db, segment, wanted, &mut places)?;
                }
                return Ok(Some((segment, places)));
            }
            Ok(None)
        })
    }

    fn places(&mut self, db: &Connection, segment: i64) -> Result<Option<Places>> {
        let mut shared = None;
        for (at, clause) in self.clauses.iter().enumerate() {
            let places = postings::any_of(db, segment, clause)?;
            shared = match &shared {
                Some(shared) => places.and_then(|places| places.shared_with(shared)),
                None => places,
            };
            if shared.is_none() {
                // What ruled this segment out is likely to rule the next one out too.
                self.clauses.split_at_mut(at + 1).0.rotate_right(1);
                break;
            }
        }
        Ok(shared)
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<Hit>;

    fn next(&mut self) -> Option<Result<Hit>> {
        self.advance().transpose()
    }
}

fn remove_other_times(db: &Connection, segment: i64, wanted: Period, places: &mut Places) -> Result<()> {
    let mut query =
        db.prepare_cached("SELECT run - ?1 FROM runs WHERE run BETWEEN ?1 AND ?2 AND (latest < ?3 OR earliest > ?4)")?;
    let values = [segment * SEGMENT / RUN, end_of(segment) / RUN, wanted.earliest, wanted.latest];
    for run in query.query_map(values, |row| row.get::<_, u16>(0))? {
        places.remove_run(run?.into());
    }
    Ok(())
}
