//! The places in a segment at which a term occurs. They are stored as a list of distances while there are few, and
//! as a bitmap from then on; the first byte says which.

use rusqlite::{Connection, OptionalExtension, params};

use super::Result;
use super::segments::{RUN, SEGMENT};

const LIST: u8 = 0;
const BITMAP: u8 = 1;

/// Beyond this, a list takes longer to decode than a bitmap takes to read.
const MOST_LIST_BYTES: usize = 4096;

const WORDS: usize = SEGMENT as usize / 64;

/// Adds places, which ascend and lie after those that the term has.
pub(super) fn append(db: &Connection, segment: i64, term: i64, places: &[u32]) -> Result<()> {
    let blob = with_blob(db, segment, term, |known| encode(known, places))?.unwrap_or_else(|| encode(&[], places));
    db.prepare_cached("INSERT OR REPLACE INTO postings VALUES (?, ?, ?)")?.execute(params![segment, term, blob])?;
    Ok(())
}

/// The places that have any of these terms, unless there is none.
pub(super) fn any_of(db: &Connection, segment: i64, terms: &[i64]) -> Result<Option<Places>> {
    let mut places = None;
    for term in terms {
        with_blob(db, segment, *term, |blob| places.get_or_insert_with(Places::new).add(blob))?;
    }
    Ok(places)
}

fn with_blob<T>(db: &Connection, segment: i64, term: i64, work: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
    let mut query = db.prepare_cached("SELECT places FROM postings WHERE segment = ? AND term = ?")?;
    Ok(query.query_row([segment, term], |row| Ok(work(row.get_ref(0)?.as_blob()?))).optional()?)
}

fn encode(known: &[u8], places: &[u32]) -> Vec<u8> {
    let (form, body) = known.split_first().unwrap_or((&LIST, &[]));
    if *form == LIST && body.len() + places.len() <= MOST_LIST_BYTES {
        let (mut blob, mut previous) = ([&[LIST], body].concat(), listed(body).last().unwrap_or(0));
        for place in places {
            let mut distance = place.wrapping_sub(std::mem::replace(&mut previous, *place));
            while distance >= 0x80 {
                blob.push(distance as u8 | 0x80);
                distance >>= 7;
            }
            blob.push(distance as u8);
        }
        return blob;
    }
    let mut all = Places::new();
    all.add(known);
    places.iter().for_each(|place| all.insert(*place));
    let used = all.0.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1);
    std::iter::once(BITMAP).chain(all.0.iter().take(used).flat_map(|word| word.to_le_bytes())).collect()
}

fn listed(body: &[u8]) -> impl Iterator<Item = u32> {
    body.split_inclusive(|byte| *byte < 0x80).scan(0_u32, |place, digits| {
        *place = place.wrapping_add(digits.iter().rfold(0, |sum, digit| sum << 7 | u32::from(digit & 0x7f)));
        Some(*place)
    })
}

/// A set of places in one segment.
pub(super) struct Places(Vec<u64>);

impl Places {
    fn new() -> Self {
        Self(vec![0; WORDS])
    }

    fn insert(&mut self, place: u32) {
        if let Some(word) = self.0.get_mut(place as usize / 64) {
            *word |= 1 << (place % 64);
        }
    }

    fn add(&mut self, blob: &[u8]) {
        match blob.split_first() {
            Some((&BITMAP, body)) => {
                self.0.iter_mut().zip(body.as_chunks().0).for_each(|(word, bytes)| *word |= u64::from_le_bytes(*bytes));
            }
            Some((_, body)) => listed(body).for_each(|place| self.insert(place)),
            None => {}
        }
    }

    /// The places that both have, unless there is none.
    pub fn shared_with(mut self, other: &Self) -> Option<Self> {
        let mut any = 0;
        for (word, other) in self.0.iter_mut().zip(&other.0) {
            *word &= other;
            any |= *word;
        }
        (any != 0).then_some(self)
    }

    /// `run` counts from the segment's start.
    pub fn remove_run(&mut self, run: usize) {
        if let Some(words) = self.0.chunks_mut(RUN as usize / 64).nth(run) {
            words.fill(0);
        }
    }

    pub fn into_ascending(self) -> impl DoubleEndedIterator<Item = i64> {
        self.0
            .into_iter()
            .enumerate()
            .filter(|(_, word)| *word != 0)
            .flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at as i64 * 64 + bit))
    }
}
