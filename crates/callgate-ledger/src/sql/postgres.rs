//! A session with the shared store. Changes are sent without waiting, and records by `COPY`, so that a commit of many
//! calls costs two round trips.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use callgate_net::postgres::{Complaint, Error as Broken, Wire, log_in_blocking, wait};
use callgate_net::{Address, read_setting};
use callgate_policy::manifest::{Setting, SourceKind};
use foldhash::HashMap;
use rusqlite::types::ValueRef;

use super::{Bulk, Db, Row, Values};
use crate::Error;

/// Each brings the tables from the format of its place in this list to the next.
const MIGRATIONS: [&str; 1] = [include_str!("postgres.sql")];

/// A node that stalls while it holds the log's lock loses it, before the others' calls run out of time. A commit must be
/// on disk when it is answered, and a stricter setting stays.
const SESSION: &str =
    "SET search_path = callgate; SET lock_timeout = '4s'; SET idle_in_transaction_session_timeout = '3s';
    SET default_transaction_isolation = 'read committed'; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The server's answers to more statements than this could fill the socket while it is still being written to.
const MOST_UNANSWERED: usize = 500;

const MOST_COPIED_BYTES: usize = 1 << 20;
const COPY_HEAD: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// A payload can be several times the size of the largest result.
const MAX_ROW_BYTES: usize = 1 << 30;

type Take<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<bool, Error>;

#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub url: Setting,
    pub ca: Option<PathBuf>,
    pub secret: Option<Setting>,
}

impl Server {
    /// Read anew each time, so that a new password is picked up.
    pub fn address(&self) -> Result<Address, Error> {
        let address =
            read_setting(&self.url).and_then(|text| Address::parse(&text, SourceKind::Postgres, self.ca.clone()));
        address.map_err(Error::Server)
    }
}

pub(crate) struct Session {
    server: Server,
    patience: Duration,
    link: Option<Link>,
    in_transaction: bool,
    pub generation: u64,
    /// After a wait that came to nothing, statements fail at once until this time.
    outage: Option<(Instant, String)>,
}

struct Link {
    wire: Wire,
    prepared: HashMap<String, String>,
    unanswered: usize,
    /// Rows in `COPY`'s binary form that were not sent yet, for each of [`Bulk`]'s tables.
    rows: [Vec<u8>; 2],
}

impl Session {
    /// Connects when it is first used.
    pub fn new(server: Server, patience: Duration) -> Self {
        Self { server, patience, link: None, in_transaction: false, generation: 0, outage: None }
    }

    pub fn each(&mut self, sql: &str, values: Values<'_>, take: Take<'_>) -> Result<u64, Error> {
        let mut has_begun = false;
        let mut run = |session: &mut Self| {
            let ran = session.with_link(|link| {
                link.put(sql, values, true);
                link.answer(&mut |row| {
                    has_begun = true;
                    take(row)
                })
            });
            (ran, has_begun)
        };
        match (self.link.is_some() && !self.in_transaction, run(self)) {
            // The server may have restarted since the connection was last used.
            (true, (Err(Error::Server(_)), false)) => run(self).0,
            (_, (ran, _)) => ran,
        }
    }

    /// Outside a transaction nothing would follow to send it, so it goes at once.
    pub fn queue(&mut self, sql: &str, values: Values<'_>) -> Result<(), Error> {
        if !self.in_transaction {
            return self.each(sql, values, &mut |_| Ok(false)).map(drop);
        }
        self.with_link(|link| {
            link.put(sql, values, false);
            if link.unanswered < MOST_UNANSWERED { Ok(()) } else { link.answer(&mut |_| Ok(false)).map(drop) }
        })
    }

    pub fn append(&mut self, table: Bulk, row: Values<'_>) -> Result<(), Error> {
        self.with_link(|link| {
            let [records, payloads] = &mut link.rows;
            let rows = if matches!(table, Bulk::Records) { records } else { payloads };
            rows.put_u16(row.len() as u16);
            for value in row.iter().map(|value| value.value()) {
                let number = value.as_i64().ok().map(i64::to_be_bytes);
                put_cell(rows, number.as_ref().map(|bytes| &bytes[..]).or(value.as_bytes().ok()));
            }
            if rows.len() < MOST_COPIED_BYTES {
                return Ok(());
            }
            link.copy();
            Ok(wait(link.wire.send())?)
        })
    }

    /// One row's lock orders the commits of all nodes. Its statement goes out with the transaction's first read.
    pub fn begin(&mut self) -> Result<(), Error> {
        self.with_link(|link| {
            link.put("BEGIN", &[], false);
            Ok(())
        })?;
        self.in_transaction = true;
        self.queue("SELECT FROM node FOR UPDATE", &[])
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        self.with_link(|link| {
            link.copy();
            link.put("COMMIT", &[], false);
            link.answer(&mut |_| Ok(false))
        })?;
        self.in_transaction = false;
        Ok(())
    }

    /// Closing the connection ends its transaction, whatever was left unsent.
    pub fn abandon(&mut self) {
        if std::mem::take(&mut self.in_transaction) {
            self.link = None;
        }
    }

    fn with_link<T>(&mut self, work: impl FnOnce(&mut Link) -> Result<T, Error>) -> Result<T, Error> {
        if let Some((_, cause)) = self.outage.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(Error::Server(cause.clone()));
        }
        let started = Instant::now();
        let link = match self.link.take() {
            Some(link) => Ok(link),
            // The rest of a transaction must not run by itself.
            None if self.in_transaction => Err(Error::Server("the connection was lost".to_owned())),
            None => self.connect(),
        };
        let done = link.and_then(|mut link| work(&mut link).inspect(|_| self.link = Some(link)));
        let waited = Some(started.elapsed()).filter(|waited| *waited > Duration::from_secs(1));
        self.outage = match (&done, waited) {
            (Err(Error::Server(cause)), Some(waited)) => {
                Some((Instant::now() + waited.min(super::DEADLINE), cause.clone()))
            }
            _ => None,
        };
        done
    }

    fn connect(&mut self) -> Result<Link, Error> {
        let mut wire = log_in_blocking(&self.server.address()?, self.patience)?;
        wire.most_bytes = MAX_ROW_BYTES;
        let mut link = Link { wire, prepared: HashMap::default(), unanswered: 0, rows: Default::default() };
        link.script(SESSION)?;
        self.generation += 1;
        Ok(link)
    }
}

impl Link {
    fn put(&mut self, sql: &str, values: Values<'_>, has_rows: bool) {
        if sql.contains("records") || sql.contains("payloads") {
            self.copy();
        }
        self.bind(sql, values);
        if has_rows {
            self.wire.put(b'D', &[b"P\0"]);
        }
        self.wire.execute(None);
    }

    /// Bytes go in binary and all else as text, whose type the server infers. Results come in binary.
    fn bind(&mut self, sql: &str, values: Values<'_>) {
        if !self.prepared.contains_key(sql) {
            let name = format!("s{}", self.prepared.len());
            self.wire.parse(&name, &translated(sql));
            self.prepared.insert(sql.to_owned(), name);
        }
        let (count, mut formats, mut cells) = ((values.len() as u16).to_be_bytes(), Vec::new(), Vec::new());
        for value in values.iter().map(|value| value.value()) {
            formats.put_u16(matches!(value, ValueRef::Blob(_)).into());
            let digits = value.as_i64().ok().map(|number| number.to_string());
            put_cell(&mut cells, digits.as_ref().map(String::as_bytes).or(value.as_bytes().ok()));
        }
        let name = self.prepared.get(sql).map_or("", String::as_str);
        self.wire.put(b'B', &[b"\0", name.as_bytes(), b"\0", &count, &formats, &count, &cells, b"\0\x01\0\x01"]);
        self.unanswered += 1;
    }

    fn copy(&mut self) {
        for (table, rows) in [Bulk::Records, Bulk::Payloads].into_iter().zip(std::mem::take(&mut self.rows)) {
            if !rows.is_empty() {
                self.bind(&format!("COPY {} FROM STDIN (FORMAT binary)", table.name()), &[]);
                self.wire.execute(None);
                self.wire.put(b'd', &[COPY_HEAD, &rows, b"\xff\xff"]);
                self.wire.put(b'c', &[]);
            }
        }
    }

    /// Several statements, with no values.
    fn script(&mut self, sql: &'static str) -> Result<(), Error> {
        self.wire.script(sql);
        self.read(&mut |_| Ok(false)).map(drop)
    }

    fn answer(&mut self, take: Take<'_>) -> Result<u64, Error> {
        self.wire.put(b'S', &[]);
        self.unanswered = 0;
        self.read(take)
    }

    /// Only the last statement was described, so only its rows are taken.
    fn read(&mut self, take: Take<'_>) -> Result<u64, Error> {
        wait(self.wire.send())?;
        let (mut types, mut changed) = (None, 0);
        loop {
            match wait(self.wire.receive())? {
                (b'E', body) => return Err(Error::Server(Complaint::read(&body).message)),
                (b'T', body) => types = Some(column_types(&body).ok_or_else(Broken::garbled)?),
                (b'D', body) if let Some(known) = &types => {
                    let wants_more = take(&Row::Postgres(&cells(&body, known).ok_or_else(Broken::garbled)?))?;
                    types = types.filter(|_| wants_more);
                }
                (b'C', tag) => {
                    let count = tag.strip_suffix(b"\0").and_then(|tag| tag.rsplit(|byte| *byte == b' ').next());
                    changed = count.and_then(|count| str::from_utf8(count).ok()?.parse().ok()).unwrap_or(0);
                }
                (b'Z', _) => return Ok(changed),
                _ => {}
            }
        }
    }
}

fn put_cell(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    out.put_i32(bytes.map_or(-1, |bytes| i32::try_from(bytes.len()).unwrap_or(i32::MAX)));
    out.put_slice(bytes.unwrap_or_default());
}

fn column_types(mut body: &[u8]) -> Option<Vec<u32>> {
    let columns = (0..body.try_get_u16().ok()?).map(|_| {
        let rest = body.get(body.iter().position(|byte| *byte == 0)?..)?;
        body = rest.get(19..)?;
        rest.get(7..)?.try_get_u32().ok()
    });
    columns.collect()
}

fn cells<'a>(mut body: &'a [u8], types: &[u32]) -> Option<Vec<ValueRef<'a>>> {
    body.try_get_u16().ok()?;
    let cell = |oid: &u32| {
        let Ok(size) = usize::try_from(body.try_get_i32().ok()?) else { return Some(ValueRef::Null) };
        let mut bytes = body.split_off(..size)?;
        Some(match oid {
            // `boolean`, `bigint`, `smallint` and `integer`.
            16 | 20 | 21 | 23 => ValueRef::Integer(bytes.try_get_int(size.min(8)).ok()?),
            17 => ValueRef::Blob(bytes),
            _ => ValueRef::Text(bytes),
        })
    };
    types.iter().map(cell).collect()
}

/// Numbers the placeholders as SQLite does, and reads a record's text as JSON, which for PostgreSQL cannot hold a NUL.
fn translated(sql: &str) -> String {
    let sql = sql
        .replace("record ->>", r"replace(record, E'\\u0000', E'\\ufffd')::json ->>")
        .replace("IN (SELECT value FROM json_each(?))", "= ANY (ARRAY(SELECT json_array_elements_text(?)))");
    let (mut parts, mut highest) = (sql.split('?'), 0);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = part.strip_suffix(rest).and_then(|digits| digits.parse().ok()).unwrap_or(highest + 1);
        highest = number.max(highest);
        text += &format!("${number}{rest}");
    }
    text
}

/// Zero where there are no tables.
pub(super) fn format(db: &Db) -> Result<usize, Error> {
    if !db.exists("SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'callgate' AND tablename = 'format'", &[])? {
        return Ok(0);
    }
    let found: i64 = db.one("SELECT version FROM format", &[])?;
    usize::try_from(found).ok().filter(|found| *found <= MIGRATIONS.len()).ok_or(Error::Format(found))
}

pub(super) fn migrate(
    db: &Db,
    session: &RefCell<Session>,
    fill: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    if format(db)? == MIGRATIONS.len() {
        return Ok(());
    }
    let script = |sql| session.borrow_mut().with_link(|link| link.script(sql));
    // Of several nodes that start at once, one migrates and the others wait.
    script("BEGIN; SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('callgate'))")?;
    session.borrow_mut().in_transaction = true;
    let found = format(db)?;
    MIGRATIONS.iter().skip(found).try_for_each(|migration| script(migration))?;
    db.change("UPDATE format SET version = ?", &[&(MIGRATIONS.len() as i64)])?;
    if found == 0 {
        fill()?;
        tracing::warn!("the database had no log, so a new one begins there; nodes that use another do not see it");
    }
    db.commit()
}
