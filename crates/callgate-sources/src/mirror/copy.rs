//! Writes one table of a new copy as its rows arrive.

use std::ops::ControlFlow;

use callgate_policy::manifest::MirroredTable;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::layout::{identifier, scope_key, stored, stored_name};
use super::times;
use crate::{Cell, Fault, Sink};

const NUMBER: u8 = 1;
const TEXT: u8 = 2;
const BYTES: u8 = 4;
const TIME: u8 = 8;

pub(super) struct Copier {
    pub db: Connection,
    table: String,
    columns: Vec<String>,
    /// For each column, the kinds of value that it holds.
    kinds: Vec<u8>,
    insert: String,
    pub rows: i64,
    incomplete: bool,
}

impl Copier {
    pub fn new(db: Connection, table: &str) -> Self {
        Self {
            db,
            table: table.to_owned(),
            columns: Vec::new(),
            kinds: Vec::new(),
            insert: String::new(),
            rows: 0,
            incomplete: false,
        }
    }

    /// Indexes are built after the rows are in, which is faster.
    pub fn finish(&self, settings: &MirroredTable, copied_ms: i64) -> Result<(), Fault> {
        if self.incomplete {
            return Err(Fault::failed("the copy would be incomplete", "the source has more pages than are allowed"));
        }
        let scope = settings.scope.as_ref().and_then(|scope| scope.column.as_ref());
        let is_missing = |name: &&String| !self.columns.iter().any(|column| column.eq_ignore_ascii_case(name));
        if let Some(name) = scope.into_iter().chain(&settings.index).find(is_missing) {
            return Err(Fault::failed("its rows lack a column that is needed", format!("`{name}`")));
        }
        self.declare_types().map_err(unwritable)?;
        let keys = scope
            .map(|column| scope_key(column))
            .into_iter()
            .chain(settings.index.iter().map(|column| identifier(column)));
        for (number, key) in keys.enumerate() {
            let index = identifier(&format!("index:{}:{number}", self.table));
            self.db
                .execute(&format!("CREATE INDEX {index} ON {} ({key})", stored(&self.table)), [])
                .map_err(unwritable)?;
        }
        let about = rusqlite::params![self.table, self.rows, copied_ms];
        self.db.execute("INSERT INTO \"about:\" VALUES (?, ?, ?)", about).map(drop).map_err(unwritable)
    }

    /// A typed column finds 7 by "7", as the source does. The types are set last, from what the rows hold, so that no
    /// value is converted on its way in. That changes nothing on disk but the table's definition.
    fn declare_types(&self) -> rusqlite::Result<()> {
        let columns = self.columns.iter().zip(&self.kinds).map(|(name, kinds)| {
            let declared = match *kinds & !TIME {
                TEXT => "TEXT",
                NUMBER => "NUMERIC",
                _ => "",
            };
            let collation = if kinds & TIME == 0 { "BINARY" } else { times::COLLATION };
            format!("{} {declared} COLLATE {collation}", identifier(name))
        });
        let definition = format!("CREATE TABLE {} ({})", stored(&self.table), columns.collect::<Vec<_>>().join(", "));
        self.db.execute_batch("PRAGMA writable_schema = ON")?;
        self.db.execute(
            "UPDATE sqlite_schema SET sql = ? WHERE type = 'table' AND name = ?",
            [definition, stored_name(&self.table)],
        )?;
        self.db.execute_batch("PRAGMA writable_schema = RESET")
    }
}

impl Sink for Copier {
    fn columns(&mut self, names: Vec<String>) -> Result<(), Fault> {
        // With no declared type, SQLite converts nothing.
        let columns: Vec<_> = names.iter().map(|name| identifier(name)).collect();
        self.db
            .execute(&format!("CREATE TABLE {} ({})", stored(&self.table), columns.join(", ")), [])
            .map_err(unwritable)?;
        self.insert = format!("INSERT INTO {} VALUES ({})", stored(&self.table), vec!["?"; names.len()].join(","));
        self.kinds = vec![0; names.len()];
        self.columns = names;
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> Result<ControlFlow<()>, Fault> {
        let mut insert = self.db.prepare_cached(&self.insert).map_err(unwritable)?;
        let values = cells.iter().zip(&mut self.kinds).map(|(cell, kinds)| {
            let value = stored_form(cell);
            *kinds |= match value {
                ValueRef::Null => 0,
                ValueRef::Integer(_) | ValueRef::Real(_) => NUMBER,
                ValueRef::Text(text) if *kinds & TIME == 0 && times::key(text).is_some() => TEXT | TIME,
                ValueRef::Text(_) => TEXT,
                ValueRef::Blob(_) => BYTES,
            };
            value
        });
        insert.execute(rusqlite::params_from_iter(values)).map_err(unwritable)?;
        self.rows += 1;
        Ok(ControlFlow::Continue(()))
    }

    fn incomplete(&mut self) {
        self.incomplete = true;
    }

    fn takes_all(&self) -> bool {
        true
    }
}

/// A decimal becomes a number only if that keeps its value, since text would sort and compare wrongly.
fn stored_form<'a>(cell: &'a Cell<'_>) -> ValueRef<'a> {
    match cell {
        Cell::Null => ValueRef::Null,
        Cell::Bool(flag) => ValueRef::Integer((*flag).into()),
        Cell::Int(number) => ValueRef::Integer(*number),
        Cell::Float(number) if number.is_nan() => ValueRef::Text(b"NaN"),
        Cell::Float(number) => ValueRef::Real(*number),
        Cell::Decimal(digits) => match (digits.parse(), digits.parse::<f64>()) {
            (Ok(whole), _) => ValueRef::Integer(whole),
            (_, Ok(number)) if number.is_finite() && significant(digits) <= f64::DIGITS as usize => {
                ValueRef::Real(number)
            }
            _ => ValueRef::Text(digits.as_bytes()),
        },
        Cell::Text(text) | Cell::Json(text) => ValueRef::Text(text.as_bytes()),
        Cell::Padded(text) => ValueRef::Text(text.trim_end_matches(' ').as_bytes()),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

fn significant(digits: &str) -> usize {
    digits.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

pub(super) fn unwritable(error: impl ToString) -> Fault {
    Fault::failed("the copy cannot be written", error)
}
