//! The manifest's settings for declared sources, whose tools callgate runs itself.

use std::time::Duration;

use callgate_sql::Dialect;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml::Spanned;

use super::{Bounded, Manifest, Request, Setting, Span, Table, Upstream};
use crate::source::File;
use crate::text::quoted;
use crate::{Problem, words};

words! {
    SourceKind { Sqlite = "sqlite", Postgres = "postgres", Mysql = "mysql", Http = "http" }
}

/// Limits a tool's rows to those that an attribute of the user names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowScope {
    pub attribute: String,
    /// The column that each returned row is checked by.
    pub column: Option<String>,
    /// A PostgreSQL setting that holds the values during the transaction, for row-level security.
    pub setting: Option<String>,
}

/// Two arguments that bound a stretch of time.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub from: String,
    pub to: String,
    pub max: Span,
    /// How a declared tool binds them.
    pub format: Option<TimeFormat>,
}

words! {
    TimeFormat { Rfc3339 = "rfc3339", Sql = "sql", Unix = "unix", UnixMs = "unix-ms" }
}

/// A local copy, which is all that the source's tools query.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mirror {
    pub every: Span,
    pub max_age: Option<Span>,
    /// By how many percent a table may shrink in one sync.
    pub shrink: Bounded<100>,
    pub timeout: Span,
    pub file: Option<String>,
    /// Only `callgate mirror sync` contacts the source.
    pub external: bool,
    pub table: Table<MirroredTable>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MirroredTable {
    pub statement: Option<Spanned<String>>,
    pub request: Option<Spanned<Request>>,
    pub scope: Option<RowScope>,
    /// Columns to index, each alone.
    #[serde(default)]
    pub index: Vec<String>,
}

/// The values of one of a user's attributes: text or whole numbers.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Attribute(pub Vec<Value>);

impl Default for Mirror {
    fn default() -> Self {
        let (every, timeout) = (Span(Duration::from_mins(5)), Span(Duration::from_mins(30)));
        Self { every, max_age: None, shrink: Bounded(50), timeout, file: None, external: false, table: Table::new() }
    }
}

impl Mirror {
    /// By default, two syncs may be missed.
    pub fn max_age(&self) -> Duration {
        self.max_age.map_or(self.every.0.saturating_mul(3), |span| span.0)
    }
}

impl TryFrom<toml::Value> for Attribute {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let one = |value: &toml::Value| value.as_str().map(Value::from).or(value.as_integer().map(Value::from));
        let all = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice).iter().map(one);
        all.collect::<Option<_>>().map(Self).ok_or("an attribute is text, a whole number, or a list of those")
    }
}

impl Manifest {
    pub(crate) fn check_account(
        &self,
        file: File<'_>,
        name: &Spanned<String>,
        entry: &Upstream,
    ) -> Result<(), Problem> {
        let account = |entry: &Upstream| {
            (
                entry.connection().cloned(),
                Vec::from_iter(
                    entry
                        .headers
                        .values()
                        .chain(entry.inject.settings())
                        .filter(|value| !matches!(value, Setting::Text(_)))
                        .cloned(),
                ),
            )
        };
        let shares =
            |other: &&Upstream| !other.writes && other.source_kind().is_some() && account(other) == account(entry);
        if entry.writes && account(entry) != (None, Vec::new()) && self.upstream.values().any(|other| shares(&other)) {
            let problem =
                file.problem(name.span(), "this source for writes has the credentials of one that only reads");
            return Err(problem.help("give it an account of its own"));
        }
        Ok(())
    }
}

impl Upstream {
    pub(super) fn source_kinds(&self) -> impl Iterator<Item = SourceKind> {
        let set = [self.sqlite.is_some(), self.postgres.is_some(), self.mysql.is_some(), self.http.is_some()];
        SourceKind::ALL.iter().zip(set).filter_map(|(kind, set)| set.then_some(*kind))
    }

    /// Nothing for an MCP server, and for tools in the caller's process.
    pub fn source_kind(&self) -> Option<SourceKind> {
        self.source_kinds().next()
    }

    /// The dialect of the source itself.
    pub fn source_dialect(&self) -> Option<Dialect> {
        match self.source_kind()? {
            SourceKind::Sqlite => Some(Dialect::Sqlite),
            SourceKind::Postgres => Some(Dialect::Postgres),
            SourceKind::Mysql => Some(Dialect::Mysql),
            SourceKind::Http => None,
        }
    }

    /// The dialect of its tools' SQL.
    pub fn dialect(&self) -> Option<Dialect> {
        self.mirror.as_ref().map(|_| Dialect::Sqlite).or(self.source_dialect()).or(self.sql_dialect)
    }

    /// Where a database server's address and account are.
    pub fn connection(&self) -> Option<&Setting> {
        self.postgres.as_ref().or(self.mysql.as_ref())
    }

    pub(super) fn check_source(&self, file: File<'_>, name: &Spanned<String>) -> Result<(), Problem> {
        let problem = |what: &str, help: &str| {
            Err(file.problem(name.span(), format!("upstream {} {what}", quoted(name.get_ref()))).help(help))
        };
        match self.source_kind() {
            None if self.writes || self.mirror.is_some() || self.connections.is_some() => {
                problem("has `writes`, `mirror` or `connections`", "these need `sqlite`, `postgres`, `mysql` or `http`")
            }
            None => Ok(()),
            Some(_) if !self.relay.is_empty() || self.oauth.is_some() => {
                problem("has `relay` or `oauth`", "these need an MCP server")
            }
            Some(_) if self.sql_dialect.is_some_and(|dialect| Some(dialect) != self.dialect()) => {
                problem("names a dialect that is not its source's", "leave `sql_dialect` out")
            }
            Some(_) if self.writes && self.mirror.is_some() => {
                problem("both writes and is mirrored", "declare writes as a source of their own")
            }
            Some(_) if self.mirror.as_ref().is_some_and(|mirror| mirror.table.is_empty()) => {
                problem("mirrors nothing", "add `table.NAME = { statement = \"SELECT …\" }` to its `mirror`")
            }
            Some(_) => match self.connection() {
                Some(url @ Setting::Text(text))
                    if text.contains("password")
                        || text.split('@').rev().nth(1).is_some_and(|account| account.matches(':').count() > 1) =>
                {
                    url.check_secret(file, name.span(), "this upstream's address")
                }
                _ => Ok(()),
            },
        }
    }
}
