//! An SQLite file: opened read-only, under an authorizer that allows nothing but reading.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::functions::FunctionFlags;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Bound, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Statement};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::Query;
use crate::mirror::{layout, times};
use crate::{Cell, Fault, Sink};

/// Bounds the memory of one value, such as `zeroblob` or `group_concat` makes.
const MAX_VALUE_BYTES: i32 = 64 << 20;

/// How many of the engine's steps pass between two looks at the deadline.
const STEPS: i32 = 2000;

/// Each would change nothing even if it ran.
const PROBES: [&str; 4] = [
    "DELETE FROM sqlite_master WHERE 0",
    "CREATE TEMP TABLE callgate_probe (x)",
    "ATTACH ':memory:' AS probe",
    "PRAGMA query_only = OFF",
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Settings {
    pub path: PathBuf,
    pub connections: usize,
    pub mode: Mode,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Mode {
    Reads,
    Writes,
    /// With the statements that make its tables' views.
    Mirror(String),
}

pub(crate) struct File {
    shared: Arc<Shared>,
    places: Arc<Semaphore>,
}

struct Shared {
    settings: Settings,
    idle: Mutex<Vec<Open>>,
}

struct Open {
    db: Connection,
    /// Differs once the path names another file.
    identity: (u64, Option<std::time::SystemTime>),
    /// When a mirror's copy began.
    copied_ms: Option<i64>,
    call: Arc<Mutex<Option<Running>>>,
}

struct Running {
    setting: Option<(String, Vec<String>)>,
    deadline: Instant,
    cancelled: Arc<AtomicBool>,
}

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl File {
    pub fn new(settings: Settings) -> Self {
        let places = Arc::new(Semaphore::new(settings.connections));
        Self { shared: Arc::new(Shared { settings, idle: Mutex::default() }), places }
    }

    /// Also gives the time of a mirror's copy. Dropping the future interrupts the statement.
    pub async fn query<S: Sink>(&self, query: Query, mut sink: S) -> Result<(S, Option<i64>), Fault> {
        let (deadline, cancel) = (Instant::now() + query.timeout, CancelOnDrop(Arc::default()));
        let place = tokio::time::timeout(query.timeout, Arc::clone(&self.places).acquire_owned()).await;
        let place = place.map_err(|_| Fault::Unreachable("every connection is busy".to_owned()))?;
        let (shared, cancelled) = (Arc::clone(&self.shared), Arc::clone(&cancel.0));
        let work = tokio::task::spawn_blocking(move || {
            let (_place, open) = (place, shared.take()?);
            *open.call.lock() = Some(Running { setting: query.setting.clone(), deadline, cancelled });
            let fetched = open.run(&query, &mut sink, shared.settings.mode == Mode::Writes);
            *open.call.lock() = None;
            let copied_ms = open.copied_ms;
            shared.idle.lock().push(open);
            fetched.map(|()| (sink, copied_ms))
        });
        work.await.map_err(|error| Fault::Lost(error.to_string()))?
    }

    /// Names the writes that a connection would take.
    pub fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        let open = self.shared.take()?;
        Ok(PROBES.into_iter().filter(|probe| open.db.prepare(probe).is_ok()).map(str::to_owned).collect())
    }
}

impl Shared {
    fn take(&self) -> Result<Open, Fault> {
        let Settings { path, mode, .. } = &self.settings;
        let unreachable = |cause: &dyn std::fmt::Display| Fault::Unreachable(format!("{}: {cause}", path.display()));
        let identity = identity(path).map_err(|error| unreachable(&error))?;
        let mut idle = self.idle.lock();
        idle.retain(|open| open.identity == identity);
        let kept = idle.pop();
        drop(idle);
        kept.map_or_else(|| Open::new(path, mode, identity).map_err(|error| unreachable(&error)), Ok)
    }
}

fn identity(path: &Path) -> std::io::Result<(u64, Option<std::time::SystemTime>)> {
    let metadata = std::fs::metadata(path)?;
    #[cfg(unix)]
    let number = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let number = 0;
    Ok((number, metadata.created().ok()))
}

impl Open {
    fn new(path: &Path, mode: &Mode, identity: (u64, Option<std::time::SystemTime>)) -> rusqlite::Result<Self> {
        let writes = *mode == Mode::Writes;
        let access = if writes { OpenFlags::SQLITE_OPEN_READ_WRITE } else { OpenFlags::SQLITE_OPEN_READ_ONLY };
        let mut db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        let call: Arc<Mutex<Option<Running>>> = Arc::default();
        db.busy_timeout(Duration::from_secs(2))?;
        db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        // A misspelt "column" would otherwise be read as text, and quietly match nothing.
        db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        let mut copied_ms = None;
        if let Mode::Mirror(views) = mode {
            let call = Arc::clone(&call);
            db.create_scalar_function(layout::SCOPE_FUNCTION, 1, FunctionFlags::SQLITE_UTF8, move |context| {
                let (name, call) = (context.get::<String>(0)?, call.lock());
                let own = call.as_ref().and_then(|call| call.setting.as_ref()).filter(|(own, _)| *own == name);
                Ok(Value::from(own.map_or(&[][..], |(_, values)| values)).to_string())
            })?;
            times::install(&db)?;
            db.execute_batch(views)?;
            copied_ms = Some(layout::copied_ms(&db)?);
        }
        db.pragma_update(None, "query_only", !writes)?;
        db.authorizer(Some(
            move |context: AuthContext<'_>| {
                if allows(&context, writes) { Authorization::Allow } else { Authorization::Deny }
            },
        ))?;
        let watched = Arc::clone(&call);
        let is_over = |call: &Running| call.cancelled.load(Ordering::Relaxed) || Instant::now() > call.deadline;
        db.progress_handler(STEPS, Some(move || watched.lock().as_ref().is_some_and(is_over)))?;
        Ok(Self { db, identity, copied_ms, call })
    }

    /// One statement is a transaction of its own, and the authorizer lets none be opened around it.
    fn run(&self, query: &Query, sink: &mut impl Sink, writes: bool) -> Result<(), Fault> {
        match query.free {
            true => fetch(&mut self.db.prepare(&query.sql).map_err(fault)?, query, sink, writes),
            false => fetch(&mut *self.db.prepare_cached(&query.sql).map_err(fault)?, query, sink, writes),
        }?;
        if writes {
            sink.changed(self.db.changes());
        }
        Ok(())
    }
}

fn allows(context: &AuthContext<'_>, writes: bool) -> bool {
    match context.action {
        AuthAction::Select | AuthAction::Recursive | AuthAction::Read { .. } => true,
        AuthAction::Function { function_name } => !matches!(function_name, "load_extension" | "fts3_tokenizer"),
        AuthAction::Insert { .. } | AuthAction::Update { .. } | AuthAction::Delete { .. } => writes,
        // A full-text table asks this of itself.
        AuthAction::Pragma { pragma_name: "data_version", pragma_value: None } => true,
        _ => false,
    }
}

fn fetch(statement: &mut Statement<'_>, query: &Query, sink: &mut impl Sink, writes: bool) -> Result<(), Fault> {
    let mut rows = statement.query(rusqlite::params_from_iter(query.values.iter().map(bound))).map_err(fault)?;
    let names = |statement: &Statement<'_>| statement.column_names().map(str::to_owned).collect::<Vec<_>>();
    let mut width = None;
    // A change of schema shows in the names only after the first step.
    while let Some(row) = rows.next().map_err(fault)? {
        let width = match width {
            Some(width) => width,
            None => sink.columns(names(row.as_ref())).map(|()| *width.insert(row.as_ref().column_count()))?,
        };
        let cells = (0..width).map(|at| row.get_ref(at).map(cell)).collect::<Result<Vec<_>, _>>().map_err(fault)?;
        if sink.row(&cells)?.is_break() {
            while writes && rows.next().map_err(fault)?.is_some() {}
            return Ok(());
        }
    }
    drop(rows);
    if width.is_none() { sink.columns(names(statement)) } else { Ok(()) }
}

fn bound(value: &Value) -> Bound {
    match value {
        Value::Null => Bound::Null,
        Value::Bool(flag) => Bound::Integer((*flag).into()),
        Value::String(text) => Bound::Text(text.clone()),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => Bound::Integer(whole),
            // As a float, an id beyond 64 bits would match its neighbours.
            (None, Some(fraction)) if number.as_str().contains(['.', 'e', 'E']) => Bound::Real(fraction),
            _ => Bound::Text(number.to_string()),
        },
        Value::Array(_) | Value::Object(_) => Bound::Text(value.to_string()),
    }
}

fn cell(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Real(number) => Cell::Float(number),
        ValueRef::Text(bytes) => {
            str::from_utf8(bytes).map_or(Cell::Bytes(bytes.into()), |text| Cell::Text(text.into()))
        }
        ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
    }
}

fn fault(error: rusqlite::Error) -> Fault {
    match error.sqlite_error_code() {
        Some(ErrorCode::OperationInterrupted) => Fault::TimedOut,
        // The extended codes say that a reader would first have to write, as after a writer's crash.
        Some(ErrorCode::ReadOnly) if error.sqlite_error().is_some_and(|error| error.extended_code.get() > 0xff) => {
            Fault::Unreachable("the file needs recovery by its writer, or its folder is read-only".to_owned())
        }
        Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly) => {
            Fault::Refused("the statement does more than this source allows".to_owned())
        }
        Some(ErrorCode::DatabaseBusy) => Fault::Unreachable("the file is locked".to_owned()),
        _ => Fault::failed("the statement failed", error),
    }
}
