//! How a copy is laid out. Each table is stored under a name that no statement loads with, and read through a view that shows
//! only the asker's rows, so the filter comes before any join or count.

use callgate_policy::manifest::Mirror;
use rusqlite::Connection;

/// Gives the asker's values of an attribute as a JSON list, and an empty one for any other attribute.
pub(crate) const SCOPE_FUNCTION: &str = "callgate_scope";

const PREFIX: &str = "copy:";

pub(super) const ABOUT: &str = "CREATE TABLE \"about:\" (name TEXT PRIMARY KEY, rows INTEGER, copied_ms INTEGER)";

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn stored(table: &str) -> String {
    identifier(&stored_name(table))
}

pub(super) fn stored_name(table: &str) -> String {
    format!("{PREFIX}{table}")
}

/// As text, so that the number 7 is in the scope "7", as it is when rows are checked.
pub(super) fn scope_key(column: &str) -> String {
    format!("CAST({} AS TEXT)", identifier(column))
}

/// The views belong to a connection, so a change of scope holds at once, for the old copy too.
pub(super) fn views(mirror: &Mirror) -> String {
    let views = mirror.table.iter().map(|(name, table)| {
        let filter = table.scope.as_ref().map(|scope| {
            let (key, attribute) =
                (scope_key(scope.column.as_deref().unwrap_or_default()), scope.attribute.replace('\'', "''"));
            format!(" WHERE {key} IN (SELECT value FROM json_each({SCOPE_FUNCTION}('{attribute}')))")
        });
        let (view, table) = (identifier(name.get_ref()), stored(name.get_ref()));
        format!("CREATE TEMP VIEW {view} AS SELECT * FROM main.{table}{};", filter.unwrap_or_default())
    });
    views.collect()
}

pub(crate) fn copied_ms(db: &Connection) -> rusqlite::Result<i64> {
    db.query_row("SELECT min(copied_ms) FROM \"about:\"", [], |row| row.get(0))
}

pub(super) fn counts(db: &Connection) -> rusqlite::Result<Vec<(String, i64)>> {
    db.prepare("SELECT name, rows FROM \"about:\"")?.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}
