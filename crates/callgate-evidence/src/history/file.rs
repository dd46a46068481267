//! The index's SQLite file: opens it, takes turns at writing it, and starts it afresh when it cannot be trusted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::Store;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{Error, Result, segments};

const FILE: &str = "index.sqlite";
const LOCK: &str = "index.lock";

/// Rises with every change to the tables or the terms.
const FORMAT: i64 = 3;

pub(super) struct IndexFile {
    store: Arc<Store>,
    path: PathBuf,
    /// With the identity of the file that it is a connection to.
    open: Option<(Connection, u64)>,
    resets: u64,
}

impl IndexFile {
    pub fn new(store: Arc<Store>) -> Self {
        Self { path: store.folder().join(FILE), store, open: None, resets: 0 }
    }

    pub fn read<T>(&mut self, work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        self.mending(TransactionBehavior::Deferred, work)
    }

    pub fn write<T>(&mut self, work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        self.mending(TransactionBehavior::Immediate, work)
    }

    /// The journal holds old versions of pages.
    pub fn empty_journal(&mut self) -> Result<()> {
        let _turn = self.turn()?;
        let Some((db, _)) = &self.open else { return Err(Error::InUse) };
        let blocked: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if blocked { Err(Error::InUse) } else { Ok(()) }
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    /// How often damage has made this process start the file afresh.
    pub fn resets(&self) -> u64 {
        self.resets
    }

    fn mending<T>(&mut self, mode: TransactionBehavior, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        match self.attempt(mode, &mut work) {
            Err(error) if is_damage(&error) => {
                tracing::debug!("the search index is built again, because {error}");
                self.reset()?;
                self.attempt(mode, &mut work)
            }
            result => result,
        }
    }

    fn attempt<T>(&mut self, mode: TransactionBehavior, work: &mut impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        let known = self.open.take().filter(|(_, known)| identity(&self.path).is_ok_and(|now| now == *known));
        let open = known.map_or_else(|| self.connect(), Ok)?;
        let turn = matches!(mode, TransactionBehavior::Immediate).then(|| self.turn());
        let (db, _) = self.open.insert(open);
        let _turn = turn.transpose()?;
        let transaction = db.transaction_with_behavior(mode)?;
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }

    fn connect(&self) -> Result<(Connection, u64)> {
        let _turn = self.turn()?;
        let mut db = self.connect_bare()?;
        // A lost commit is only indexed again. Deletion is always secure, since every update frees a row's old copy.
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
             PRAGMA journal_size_limit = 16777216;",
        )?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => {
                let transaction = db.transaction()?;
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.pragma_update(None, "user_version", FORMAT)?;
                transaction.commit()?;
            }
            FORMAT if segments::belong_to(&db, &self.store)? => {}
            _ => return Err(Error::Foreign),
        }
        Ok((db, identity(&self.path).map_err(at(&self.path))?))
    }

    fn connect_bare(&self) -> Result<Connection> {
        if !self.path.exists() {
            // Another process may still have these open, for a file that was removed.
            for side in ["wal", "shm"] {
                drop(fs::remove_file(self.store.folder().join(format!("{FILE}-{side}"))));
            }
            // SQLite gives its side files the mode of this one.
            create_private(&self.path)?;
        }
        let db = Connection::open(&self.path)?;
        db.busy_timeout(Duration::from_secs(10))?;
        db.set_prepared_statement_cache_capacity(32);
        Ok(db)
    }

    /// In place, so that other processes' connections stay good.
    fn reset(&mut self) -> Result<()> {
        self.close();
        self.resets += 1;
        let _turn = self.turn()?;
        let db = self.connect_bare()?;
        // Reading first keeps the journal mode, if the file can be read at all.
        drop(db.execute_batch("PRAGMA secure_delete = ON; SELECT 1 FROM sqlite_schema LIMIT 0;"));
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_RESET_DATABASE, true)?;
        Ok(db.execute_batch("VACUUM")?)
    }

    /// SQLite's own lock is polled, and would time a process out behind another's long catch-up.
    fn turn(&self) -> Result<File> {
        let path = self.store.folder().join(LOCK);
        let file = create_private(&path)?;
        file.lock().map_err(at(&path))?;
        Ok(file)
    }
}

/// Whether the fault lies in the file's content rather than in the machine.
fn is_damage(error: &Error) -> bool {
    use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
    match error {
        Error::Index(error) => error
            .sqlite_error_code()
            .is_none_or(|code| matches!(code, DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown)),
        other => matches!(other, Error::Foreign),
    }
}

fn create_private(path: &Path) -> Result<File> {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path).map_err(at(path))
}

fn identity(path: &Path) -> io::Result<u64> {
    let metadata = fs::metadata(path)?;
    #[cfg(unix)]
    return Ok(std::os::unix::fs::MetadataExt::ino(&metadata));
    #[cfg(not(unix))]
    return Ok(metadata.is_file().into());
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::File { path: path.to_owned(), source }
}
