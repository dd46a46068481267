//! A local copy of a source's tables. A sync builds a new file and swaps it in whole, or leaves the old one in place.

mod copy;
pub(crate) mod layout;
pub(crate) mod times;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use callgate_policy::manifest::{self, Upstream};
use callgate_policy::{Bundle, Site, absolute_path};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use self::copy::{Copier, unwritable};
use crate::collect::Collector;
use crate::link::{self, Job};
use crate::sql::{Query, sqlite};
use crate::{Fault, Link};

/// A table this small may shrink by any share, short of becoming empty.
const SMALL: i64 = 10;

/// Can sync and report. It cannot call a tool.
pub struct Mirror<'a> {
    pub name: &'a str,
    pub settings: &'a manifest::Mirror,
    entry: &'a Upstream,
    site: &'a Site,
    path: PathBuf,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct State {
    /// When the present copy began, if there is one.
    pub copied_ms: Option<i64>,
    pub rows: Vec<(String, i64)>,
    pub attempt: Option<Attempt>,
}

/// The last sync, which any process may have made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub at_ms: i64,
    pub error: Option<String>,
}

impl State {
    /// Why the last sync failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.attempt.as_ref()?.error.as_deref()
    }
}

pub(crate) fn settings(name: &str, entry: &Upstream, site: &Site) -> Option<sqlite::Settings> {
    let mirror = Mirror::of(name, entry, site)?;
    let mode = sqlite::Mode::Mirror(layout::views(mirror.settings));
    Some(sqlite::Settings { path: mirror.path, connections: link::connections(entry), mode })
}

impl<'a> Mirror<'a> {
    pub fn all(bundle: &'a Bundle) -> impl Iterator<Item = Self> {
        bundle.upstreams().filter_map(|(name, entry)| Self::of(name, entry, bundle.site()))
    }

    fn of(name: &'a str, entry: &'a Upstream, site: &'a Site) -> Option<Self> {
        let settings = entry.mirror.as_ref()?;
        let path = match &settings.file {
            Some(file) => absolute_path(file, site).unwrap_or_else(|_| file.clone()).into(),
            None => PathBuf::from(&site.state).join("mirrors").join(format!("{name}.sqlite")),
        };
        Some(Self { name, settings, entry, site, path })
    }

    pub fn state(&self) -> State {
        let copy = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY).ok();
        State {
            copied_ms: copy.as_ref().and_then(|db| layout::copied_ms(db).ok()),
            rows: copy.as_ref().and_then(|db| layout::counts(db).ok()).unwrap_or_default(),
            attempt: fs::read(self.beside("last")).ok().and_then(|text| serde_json::from_slice(&text).ok()),
        }
    }

    pub fn is_stale(&self, state: &State) -> bool {
        state.copied_ms.is_none_or(|copied| age(copied) > self.settings.max_age())
    }

    /// Whether it is time to sync. A failure is tried again within a minute.
    pub fn is_due(&self, state: &State) -> bool {
        let is_whole =
            self.settings.table.keys().all(|name| state.rows.iter().any(|(copied, _)| copied == name.get_ref()));
        match (&state.attempt, state.copied_ms) {
            (Some(Attempt { at_ms, error: Some(_) }), _) => {
                age(*at_ms) >= self.settings.every.0.min(Duration::from_mins(1))
            }
            (_, Some(copied)) if is_whole => age(copied) >= self.settings.every.0,
            _ => true,
        }
    }

    /// Blocks, and waits for any other process that is syncing. Gives nothing if the sync is not due, and only then wanted.
    pub fn sync(&self, only_if_due: bool, allow_shrink: bool) -> Option<Result<State, Fault>> {
        let lock = match self
            .path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::File::create(self.beside("lock")))
        {
            Ok(lock) => lock,
            Err(error) => return Some(Err(unwritable(format!("{}: {error}", self.path.display())))),
        };
        let old = lock.lock().ok().map(|()| self.state()).filter(|old| !only_if_due || self.is_due(old))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unwritable);
        let copied =
            runtime.and_then(|runtime| runtime.block_on(self.copy(if allow_shrink { &[] } else { &old.rows })));
        let attempt =
            Attempt { at_ms: Timestamp::now().as_millisecond(), error: copied.as_ref().err().map(Fault::to_string) };
        drop(fs::remove_file(self.beside("new")));
        drop(serde_json::to_vec(&attempt).map(|text| fs::write(self.beside("last"), text)));
        Some(copied.map(|()| self.state()))
    }

    async fn copy(&self, before: &[(String, i64)]) -> Result<(), Fault> {
        let link = Link::to(self.entry, self.site).ok_or_else(|| Fault::Refused("this is no source".to_owned()))?;
        let (new, started_ms) = (self.beside("new"), Timestamp::now().as_millisecond());
        let file = self.create(&new).map_err(|error| unwritable(format!("{}: {error}", new.display())))?;
        let mut db = Connection::open(&new).map_err(unwritable)?;
        times::install(&db).map_err(unwritable)?;
        // Nobody reads the file before it is whole and flushed, so it needs no journal.
        let start = format!(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; {}",
            layout::ABOUT
        );
        db.execute_batch(&start).map_err(unwritable)?;
        let (no_values, timeout) = (serde_json::Map::new(), self.settings.timeout.0);
        for (name, table) in self.settings.table.iter().map(|(name, table)| (name.get_ref(), table)) {
            let job = match (&table.statement, &table.request) {
                (_, Some(request)) => Job::Request(request.get_ref(), &no_values, timeout),
                (text, None) => Job::Query(Query::plain(text.as_ref().map_or("", |text| text.get_ref()), timeout)),
            };
            let in_table = |fault| match fault {
                Fault::Failed { summary, detail } => {
                    Fault::Failed { summary: format!("table `{name}`: {summary}"), detail }
                }
                other => other,
            };
            let (copier, _) = link.run(job, Copier::new(db, name)).await.map_err(in_table)?;
            if let (0, Some(text), Some(_)) = (copier.rows, &table.statement, &self.entry.postgres) {
                // A policy that waits for a user's setting shows the sync no rows, and raises no error.
                let query = Query { unfiltered: true, ..Query::plain(text.get_ref(), timeout) };
                link.run(Job::Query(query), Collector::new((0, 0), None)).await.map_err(in_table)?;
            }
            let old = before.iter().find(|(old, _)| old == name).map_or(0, |(_, rows)| *rows);
            self.check_shrink(old, copier.rows).and_then(|()| copier.finish(table, started_ms)).map_err(in_table)?;
            db = copier.db;
        }
        db.execute_batch("COMMIT").map_err(unwritable)?;
        drop(db);
        file.sync_all().and_then(|()| fs::rename(&new, &self.path)).map_err(unwritable)
    }

    /// An account that has lost its rights often gets empty lists, not errors.
    fn check_shrink(&self, old: i64, new: i64) -> Result<(), Fault> {
        let allowed = i64::from(self.settings.shrink.0);
        if (old - new) * 100 <= old * allowed || (old < SMALL && new > 0) {
            return Ok(());
        }
        let advice = "if that is right, run `callgate mirror sync --allow-shrink`, or raise `shrink`";
        Err(Fault::failed(&format!("it would shrink from {old} rows to {new}"), advice))
    }

    /// Private, unless the operator has opened the present copy to the gateway's account.
    fn create(&self, path: &std::path::Path) -> std::io::Result<fs::File> {
        drop(fs::remove_file(path));
        let mut options = fs::OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create_new(true).open(path)?;
        fs::metadata(&self.path).map_or(Ok(()), |old| file.set_permissions(old.permissions())).map(|()| file)
    }

    fn beside(&self, ending: &str) -> PathBuf {
        self.path.with_added_extension(ending)
    }
}

/// A time ahead of the clock counts as long ago, so that a clock which was set back stops no sync.
fn age(since_ms: i64) -> Duration {
    Duration::from_millis((Timestamp::now().as_millisecond() - since_ms).unsigned_abs())
}
