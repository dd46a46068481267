//! One connection to either store. Statements are written once, in the SQL that both understand, with `?` for values.

mod postgres;
pub(crate) mod sqlite;
mod values;

use std::cell::RefCell;
use std::time::Duration;

use rusqlite::Connection;

pub(crate) use self::postgres::Server;
pub(crate) use self::values::{FromRow, Param, Row, values};
use crate::{Error, Home};

/// How long a decision may wait for the store before it is refused.
pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

/// For an operator's reading of the whole log.
const LONG: Duration = Duration::from_mins(30);

type Values<'a> = &'a [&'a dyn Param];

pub(crate) enum Db {
    Sqlite(Connection),
    Postgres(Box<RefCell<postgres::Session>>),
}

/// The tables that grow with every call.
#[derive(Clone, Copy)]
pub(crate) enum Bulk {
    Records,
    Payloads,
}

impl Bulk {
    fn name(self) -> &'static str {
        match self {
            Self::Records => "records",
            Self::Payloads => "payloads",
        }
    }
}

impl Db {
    pub fn open(home: &Home) -> Result<Self, Error> {
        Self::open_within(home, DEADLINE)
    }

    pub fn open_patient(home: &Home) -> Result<Self, Error> {
        Self::open_within(home, LONG)
    }

    fn open_within(home: &Home, patience: Duration) -> Result<Self, Error> {
        Ok(match &home.server {
            Some(server) => Self::Postgres(Box::new(postgres::Session::new(server.clone(), patience).into())),
            None => Self::Sqlite(sqlite::connect(&home.dir)?),
        })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Hands each row to `take` until that says false. Returns how many rows the statement changed.
    pub fn each(
        &self,
        sql: &str,
        values: Values<'_>,
        mut take: impl FnMut(&Row<'_>) -> Result<bool, Error>,
    ) -> Result<u64, Error> {
        match self {
            Self::Sqlite(db) => sqlite::each(db, sql, values, &mut take),
            Self::Postgres(session) => session.borrow_mut().each(sql, values, &mut take),
        }
    }

    pub fn map<T>(
        &self,
        sql: &str,
        values: Values<'_>,
        mut read: impl FnMut(&Row<'_>) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.each(sql, values, |row| read(row).map(|value| all.push(value)).map(|()| true))?;
        Ok(all)
    }

    pub fn all<T: FromRow>(&self, sql: &str, values: Values<'_>) -> Result<Vec<T>, Error> {
        self.map(sql, values, T::from_row)
    }

    pub fn first<T: FromRow>(&self, sql: &str, values: Values<'_>) -> Result<Option<T>, Error> {
        let mut first = None;
        self.each(sql, values, |row| T::from_row(row).map(|value| first = Some(value)).map(|()| false))?;
        Ok(first)
    }

    /// For a statement that has a row in every sound store.
    pub fn one<T: FromRow>(&self, sql: &str, values: Values<'_>) -> Result<T, Error> {
        self.first(sql, values)?.ok_or_else(|| Error::Damaged("a row that every log has is missing".to_owned()))
    }

    pub fn exists(&self, sql: &str, values: Values<'_>) -> Result<bool, Error> {
        Ok(self.first::<()>(sql, values)?.is_some())
    }

    pub fn count_changes(&self, sql: &str, values: Values<'_>) -> Result<u64, Error> {
        self.each(sql, values, |_| Ok(true))
    }

    /// Inside a transaction. A server is not waited for, so a failure may show only at a later statement or the commit.
    pub fn change(&self, sql: &str, values: Values<'_>) -> Result<(), Error> {
        match self {
            Self::Sqlite(_) => self.count_changes(sql, values).map(drop),
            Self::Postgres(session) => session.borrow_mut().queue(sql, values),
        }
    }

    /// Like [`Db::change`].
    pub fn append(&self, table: Bulk, row: [&dyn Param; 3]) -> Result<(), Error> {
        match (self, table) {
            (Self::Postgres(session), _) => session.borrow_mut().append(table, &row),
            (_, Bulk::Records) => self.change("INSERT INTO records VALUES (?, ?, ?)", &row),
            (_, Bulk::Payloads) => self.change("INSERT INTO payloads VALUES (?, ?, ?)", &row),
        }
    }

    /// Begins a transaction that no other writer can enter.
    pub fn begin(&self) -> Result<(), Error> {
        match self {
            Self::Sqlite(_) => self.change("BEGIN IMMEDIATE", &[]),
            Self::Postgres(session) => session.borrow_mut().begin(),
        }
    }

    pub fn commit(&self) -> Result<(), Error> {
        match self {
            Self::Sqlite(_) => self.change("COMMIT", &[]),
            Self::Postgres(session) => session.borrow_mut().commit(),
        }
    }

    /// Does nothing outside a transaction.
    pub fn roll_back(&self) {
        match self {
            Self::Sqlite(db) if db.is_autocommit() => {}
            Self::Sqlite(db) => db.execute_batch("ROLLBACK").unwrap_or_else(|error| {
                tracing::error!("the log's transaction could not be rolled back: {error}");
            }),
            Self::Postgres(session) => session.borrow_mut().abandon(),
        }
    }

    /// Changes whenever the connection is made anew, perhaps to a server that was restored from a backup.
    pub fn generation(&self) -> u64 {
        if let Self::Postgres(session) = self { session.borrow().generation } else { 0 }
    }

    /// Whether the store has its tables. Fails if they are of a later format.
    pub fn is_set_up(&self) -> Result<bool, Error> {
        match self {
            Self::Sqlite(db) => sqlite::is_set_up(db),
            Self::Postgres(_) => Ok(postgres::format(self)? > 0),
        }
    }

    /// Brings the tables to this version's format. `fill` runs in the same transaction, in a store that is new.
    pub fn migrate(&self, fill: impl FnOnce(&Self) -> Result<(), Error>) -> Result<(), Error> {
        let done = match self {
            Self::Sqlite(db) => sqlite::migrate(db, || fill(self)),
            Self::Postgres(session) => postgres::migrate(self, session, || fill(self)),
        };
        self.roll_back();
        done
    }
}
