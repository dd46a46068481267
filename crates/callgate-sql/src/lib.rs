//! What an SQL statement reads, writes and returns, judged from its text alone.
//!
//! Each dialect's parser lowers the text into one small tree, and the judgement is written once over that tree.
//! Where a server's settings could change how a text is read, it is refused or the worse reading is judged.

mod functions;
mod judge;
mod limits;
mod portable;
mod postgres;
mod template;
mod tree;

use serde::{Deserialize, Serialize};

pub use functions::never_allowed;
pub use limits::{MAX_BYTES, MAX_DEPTH};
pub use template::{Slot, Template};

/// Analyses one statement.
pub fn analyse(sql: &str, settings: &Settings) -> Result<Analysis, Unreadable> {
    if sql.len() > MAX_BYTES {
        return Err(Unreadable::TooLong);
    }
    // A driver written in C stops reading here, and a parser written in Rust does not.
    if let Some(offset) = sql.find('\0') {
        return Err(Unreadable::at("a NUL character", sql, offset));
    }
    let statement = match settings.dialect {
        Dialect::Postgres => postgres::read(sql),
        Dialect::Sqlite | Dialect::Mysql => portable::read(sql, settings.dialect),
    }?;
    judge::judge(&statement, settings)
}

/// The server whose grammar a statement is written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Postgres,
    Sqlite,
    /// MySQL and MariaDB.
    Mysql,
}

/// What the operator has declared about a database. Table names match in any schema and any letter case, and `*` is
/// every table.
#[derive(Debug, Clone)]
pub struct Settings {
    pub dialect: Dialect,
    /// Functions that a read may call, beyond the built-in list.
    pub functions: Vec<String>,
    pub sensitive_tables: Vec<String>,
    /// Each is `column` or `table.column`.
    pub restricted_columns: Vec<String>,
    /// The largest `LIMIT` that counts as a bound.
    pub max_rows: u64,
}

/// The findings about one statement. Lists are sorted and have no repeats.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Analysis {
    /// The kind of statement: `select`, `insert`, `explain`, `create` and so on.
    pub statement: String,
    /// The construct that makes this more than a read.
    pub writes: Option<String>,
    /// The statement can touch tables that its text does not name.
    pub opaque: bool,
    /// Every table read or written, with its schema if one is written. A catalogue function counts as a read of
    /// `pg_catalog`, `sqlite_master` or `information_schema`.
    pub tables: Vec<String>,
    pub columns: Vec<String>,
    pub functions: Vec<String>,
    /// Those of `functions` that a read may not call.
    pub unlisted_functions: Vec<String>,
    /// Some `*` or whole-row reference stands for all of a table's columns.
    pub wildcard: bool,
    /// The outermost query has a `WHERE` clause, in each branch if it has several.
    pub filtered: bool,
    /// The outermost query's literal limit.
    pub limit: Option<u64>,
    /// Those of `tables` that are sensitive.
    pub sensitive_tables: Vec<String>,
    /// A sensitive table whose rows are returned or copied with no bound.
    pub unbounded: Option<String>,
    /// A restricted column that the statement uses, as the settings spell it.
    pub restricted: Option<String>,
}

/// Why a text was not analysed. No message quotes the text, which may hold personal data.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has {0}")]
    Syntax(String),
    #[error("it has more than one statement")]
    Several,
    #[error("it has no statement")]
    Empty,
    #[error("it is longer than {MAX_BYTES} bytes or {} words and signs", limits::MAX_JOINTS)]
    TooLong,
    #[error("it nests more than {MAX_DEPTH} levels deep or joins more than {} tables", limits::MAX_SOURCES)]
    TooDeep,
}

impl Unreadable {
    fn at(what: &str, sql: &str, offset: usize) -> Self {
        let before = sql.get(..offset).unwrap_or(sql);
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self::Syntax(format!("{what} at line {line}, column {column}"))
    }

    fn unsupported(what: &str) -> Self {
        Self::Syntax(format!("{what} that is not supported"))
    }
}
