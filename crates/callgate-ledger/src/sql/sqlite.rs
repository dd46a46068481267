//! Opens the state folder's SQLite file with the settings that durability rests on.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode};

use super::{Row, Values};
use crate::Error;

pub(crate) const FILE: &str = "log.sqlite";
const FORMAT: i64 = 1;

/// SQLite's own back-off grows to 100 ms, and would starve a process beside a busy one.
const RETRY: Duration = Duration::from_micros(200);
const TRIES: i32 = 15_000;

pub(crate) fn make_private_folder(dir: &Path) -> Result<(), Error> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).map_err(Error::at(dir))?;
    // The folder may have been there before, open to others. One that is shared on purpose is left alone.
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = fs::metadata(dir).map_err(Error::at(dir))?.permissions().mode();
        let shared = mode & 0o1000 != 0;
        if mode & 0o077 != 0
            && !shared
            && let Err(error) = fs::set_permissions(dir, fs::Permissions::from_mode(0o700))
        {
            tracing::warn!("{} could not be made private: {error}", dir.display());
        }
    }
    Ok(())
}

pub(super) fn connect(dir: &Path) -> Result<Connection, Error> {
    let path = dir.join(FILE);
    if !path.exists() {
        // SQLite gives its side files the mode of this one.
        let mut options = fs::OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = tempfile::Builder::new().make_in(dir, |path| options.write(true).create_new(true).open(path));
        // Closing a descriptor drops this process's locks on the file, so it is closed before it gets its name.
        drop(file.map_err(Error::at(dir))?.into_temp_path().persist_noclobber(&path));
    }
    let mut connection = Connection::open(&path)?;
    connection.busy_handler(Some(wait))?;
    // Occasional statements must not push out those of a decision.
    connection.set_prepared_statement_cache_capacity(80);
    // `fullfsync` matters on macOS, where a plain flush stops at the drive's cache. Deletion is always secure, since
    // every update frees a row's old copy.
    let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
        PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON;";
    // Only a new file can be made able to shrink.
    let is_new = fs::metadata(&path).is_ok_and(|file| file.len() == 0);
    let settings = &format!("{}{settings}", if is_new { "PRAGMA auto_vacuum = INCREMENTAL;" } else { "" });
    let mut tries = 0;
    // A change of journal mode does not call the busy handler.
    while let Err(error) = connection.execute_batch(settings) {
        tries += 1;
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait(tries * 50) {
            return Err(error.into());
        }
        std::thread::sleep(RETRY * 50);
    }
    Ok(connection)
}

pub(super) fn is_set_up(db: &Connection) -> Result<bool, Error> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => Ok(false),
        FORMAT => Ok(true),
        other => Err(Error::Format(other)),
    }
}

pub(super) fn migrate(db: &Connection, fill: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    if is_set_up(db)? {
        return Ok(());
    }
    db.execute_batch("BEGIN IMMEDIATE")?;
    if !is_set_up(db)? {
        db.execute_batch(include_str!("sqlite.sql"))?;
        db.execute_batch(&format!("PRAGMA user_version = {FORMAT}"))?;
        fill()?;
    }
    Ok(db.execute_batch("COMMIT")?)
}

pub(super) fn each(
    db: &Connection,
    sql: &str,
    values: Values<'_>,
    take: &mut impl FnMut(&Row<'_>) -> Result<bool, Error>,
) -> Result<u64, Error> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query(rusqlite::params_from_iter(values.iter().map(|value| value.value())))?;
    while let Some(row) = rows.next()? {
        if !take(&Row::Sqlite(row))? {
            break;
        }
    }
    Ok(db.changes())
}

/// Moves the journal into the database and cuts it to nothing. Calls wait while this waits for readers, so it gives up
/// soon and tries again, and returns false in the end.
pub(crate) fn empty_journal(dir: &Path) -> Result<bool, Error> {
    let db = connect(dir)?;
    db.busy_timeout(Duration::from_millis(50))?;
    for _ in 0..40 {
        if !db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))? {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(false)
}

fn wait(tries: i32) -> bool {
    std::thread::sleep(RETRY);
    tries < TRIES
}

/// Notices when the open files lose their names. Writes would still succeed then, and be lost.
pub(crate) struct Anchor {
    database: (PathBuf, u64),
    journal: (PathBuf, u64),
    journal_checked: Instant,
}

impl Anchor {
    pub fn new(dir: &Path) -> Result<Self, Error> {
        let anchor = |name: String| identity(&dir.join(&name)).map(|identity| (dir.join(name), identity));
        Ok(Self {
            database: anchor(FILE.to_owned())?,
            journal: anchor(format!("{FILE}-wal"))?,
            journal_checked: Instant::now(),
        })
    }

    pub fn check(&mut self) -> Result<(), Error> {
        let check = |(path, known): &(PathBuf, u64)| match identity(path) {
            Ok(identity) if identity == *known => Ok(()),
            _ => Err(Error::Damaged(format!("{} was removed or replaced; restart callgate", path.display()))),
        };
        // Linux gives a file that was just looked at an exact time stamp, which the next flush then has to write too.
        if self.journal_checked.elapsed() > Duration::from_millis(20) {
            check(&self.journal)?;
            self.journal_checked = Instant::now();
        }
        check(&self.database)
    }
}

fn identity(path: &Path) -> Result<u64, Error> {
    let metadata = fs::metadata(path).map_err(Error::at(path))?;
    #[cfg(unix)]
    return Ok(std::os::unix::fs::MetadataExt::ino(&metadata));
    #[cfg(not(unix))]
    return Ok(metadata.is_file().into());
}
