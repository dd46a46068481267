//! Search over the log, through an index that is derived from it and that no decision waits for.
//!
//! Every read first brings the index up to the end of the log. A caller that must not wait long asks for
//! [`History::lag`] beforehand.

mod batch;
mod fields;
mod file;
mod hit;
mod postings;
mod revisions;
mod search;
mod segments;
mod tallies;
mod terms;
mod times;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;

use callgate_ledger::{Approval, Store};
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;

use self::file::IndexFile;
pub use self::hit::Hit;
pub use self::revisions::RuleChange;
use self::segments::Segments;
pub use self::tallies::{Bucket, Point, Tallies, Tally};
pub use self::times::parse_time;

/// The `kind` that stands for every kind of record.
pub const ALL_KINDS: &str = "all";

pub struct History {
    store: Arc<Store>,
    file: Mutex<IndexFile>,
}

/// What to find. A record must pass every filter that is set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    /// A kind of record, or [`ALL_KINDS`]. Decisions if left out.
    pub kind: Option<String>,
    pub agent: Option<String>,
    /// The name, or its pseudonym.
    pub user: Option<String>,
    pub task: Option<String>,
    /// A session's pseudonym, or else the id that the caller sent. Only `text` finds an id that looks like a pseudonym.
    pub session: Option<String>,
    /// An id, or `upstream.*`.
    pub tool: Option<String>,
    /// A judged target, a folder that holds one, a URL's host or an address's domain.
    pub target: Option<String>,
    /// In any case and any schema.
    pub table: Option<String>,
    pub decision: Option<String>,
    /// A code, or its first word.
    pub reason: Option<String>,
    /// Among `bundle` records, this finds those that added, changed or removed the rule.
    pub rule: Option<String>,
    pub approval: Option<String>,
    pub policy: Option<String>,
    /// Passes if it would as any one of the filters from `agent` to `policy`.
    pub text: Option<String>,
    /// Inclusive.
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    /// Only lower sequence numbers. The last hit's gives the next page.
    pub before: Option<i64>,
    /// Zero is no limit.
    pub limit: usize,
}

impl Query {
    /// What a request's session did before it asked.
    pub fn preceding(approval: &Approval, limit: usize) -> Self {
        Self {
            session: Some(approval.session.clone()),
            since: Timestamp::from_millisecond(approval.request.session_ms).ok(),
            before: Some(approval.seq),
            limit,
            ..Self::default()
        }
    }

    /// Whether a match would tell something that only a payload holds.
    pub fn searches_payloads(&self) -> bool {
        [&self.user, &self.target, &self.table, &self.text].iter().any(|filter| filter.is_some())
            || self.session.as_deref().is_some_and(|session| !terms::is_pseudonym(session))
    }
}

impl Default for Query {
    fn default() -> Self {
        Self {
            kind: None,
            agent: None,
            user: None,
            task: None,
            session: None,
            tool: None,
            target: None,
            table: None,
            decision: None,
            reason: None,
            rule: None,
            approval: None,
            policy: None,
            text: None,
            since: None,
            until: None,
            before: None,
            limit: 50,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Ledger(#[from] callgate_ledger::Error),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("the search index failed: {0}")]
    Index(#[from] rusqlite::Error),
    #[error("the search index does not fit this log")]
    Foreign,
    #[error("the search index is being read, so its journal could not be emptied; try again")]
    InUse,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl History {
    /// Costs nothing: the file is opened, or made, when it is first needed.
    pub fn open(store: Arc<Store>) -> Result<Self> {
        Ok(Self { file: Mutex::new(IndexFile::new(Arc::clone(&store))), store })
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// How many records are not indexed yet.
    pub fn lag(&self) -> Result<u64> {
        self.lag_until(i64::MAX)
    }

    /// Indexes the records that the log holds now. `progress` is told how many are done, and of how many.
    pub fn catch_up(&self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        let (_, last) = self.store.extent()?;
        let mut left = self.lag_until(last)?;
        let mut total = left;
        while left > 0 {
            progress(total - left, total);
            left = self.step(last)?;
            total = total.max(left);
        }
        progress(total, total);
        Ok(())
    }

    /// Wipes whatever was derived from these records. Call it after the change to the log is committed.
    pub fn forget(&self, first_seq: i64, last_seq: i64) -> Result<()> {
        let mut file = self.file.lock();
        file.write(|db| {
            segments::remove(db, first_seq, last_seq)?;
            tallies::sum_again(db)
        })?;
        file.empty_journal()
    }

    fn lag_until(&self, last: i64) -> Result<u64> {
        self.file.lock().read(|db| Ok(self.segments(db, last)?.lag()))
    }

    /// Indexes one batch, and returns how many records are left. The log is read inside the transaction, so that a
    /// payload which is erased meanwhile cannot be indexed after its `forget`.
    fn step(&self, last: i64) -> Result<u64> {
        self.file.lock().write(|db| {
            let followed = db.query_row("SELECT erasure FROM followed", [], |row| row.get(0))?;
            if let Some((first, last, erasure)) = self.store.erased_since(followed)? {
                segments::remove(db, first, last)?;
                tallies::sum_again(db)?;
                db.execute("UPDATE followed SET erasure = ?", [erasure])?;
            }
            if let Some(gap) = self.segments(db, last)?.gaps().next() {
                batch::index(db, &self.store, gap)?;
            }
            Ok(self.segments(db, last)?.lag())
        })
    }

    /// Runs `work` on a snapshot of the index that covers the log up to `last`.
    fn covering<T>(&self, last: i64, mut work: impl FnMut(&Connection, &Segments) -> Result<T>) -> Result<T> {
        let mut repaired = false;
        loop {
            let mut file = self.file.lock();
            let resets = file.resets();
            let answer = file.read(|db| {
                let segments = self.segments(db, last)?;
                (segments.lag() == 0).then(|| work(db, &segments)).transpose()
            })?;
            // What fails on a new index too would fail for ever.
            if file.resets() != resets && std::mem::replace(&mut repaired, true) {
                return Err(Error::Foreign);
            }
            drop(file);
            match answer {
                Some(answer) => return Ok(answer),
                None => while self.step(last)? > 0 {},
            }
        }
    }

    fn segments(&self, db: &Connection, until: i64) -> Result<Segments> {
        let (first, last) = self.store.extent()?;
        Segments::read(db, first, last.min(until))
    }
}
