//! What is known about each dialect's built-in functions, from the lists in `functions/`.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::Dialect;

/// The section of a list that a function is in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Has no side effect and reads no table.
    Pure,
    /// Pure, and puts the values of many rows into one.
    Packing,
    /// Has no side effect and reads the catalogue.
    Catalogue,
    /// Has or may have a side effect.
    Volatile,
    /// Reads a table or a file that a string names.
    Never,
}

type List = HashMap<&'static str, Kind>;

static POSTGRES: LazyLock<List> = LazyLock::new(|| parse(include_str!("../functions/postgres.txt")));
static SQLITE: LazyLock<List> = LazyLock::new(|| parse(include_str!("../functions/sqlite.txt")));
static MYSQL: LazyLock<List> = LazyLock::new(|| parse(include_str!("../functions/mysql.txt")));

/// Whether a function reads tables or files that are named in a string, so that no setting can allow it.
pub fn never_allowed(dialect: Dialect, function: &str) -> bool {
    // Extensions can be installed in any schema.
    let name = function.rsplit('.').next().unwrap_or(function).to_lowercase();
    kind(dialect, &name) == Some(Kind::Never)
}

pub(crate) fn kind(dialect: Dialect, name: &str) -> Option<Kind> {
    let list = match dialect {
        Dialect::Postgres => &POSTGRES,
        Dialect::Sqlite => &SQLITE,
        Dialect::Mysql => &MYSQL,
    };
    list.get(name).copied()
}

/// The name under which a read of the catalogue is reported.
pub(crate) fn catalogue(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => "pg_catalog",
        Dialect::Sqlite => "sqlite_master",
        Dialect::Mysql => "information_schema",
    }
}

/// Whether an aggregate keeps its inputs. One that the operator added is known by its name alone.
pub(crate) fn packs(dialect: Dialect, name: &str) -> bool {
    kind(dialect, name).map_or_else(|| name.ends_with("agg") || name.ends_with("concat"), |kind| kind == Kind::Packing)
}

/// Whether PostgreSQL reads `t.name` as `name(t)`, showing the row's values, when `t` has no such column.
pub(crate) fn takes_row(name: &str) -> bool {
    const NAMES: &str = "any_out any_value anycompatible_out anyelement_out anynonarray_out array_agg concat \
        hash_record json_agg json_agg_strict json_build_array json_build_object jsonb_agg jsonb_agg_strict \
        jsonb_build_array jsonb_build_object num_nonnulls num_nulls pg_column_size pg_typeof quote_literal \
        quote_nullable record_out record_send row_to_json to_json to_jsonb";
    kind(Dialect::Postgres, name).is_some() && NAMES.split(' ').any(|known| known == name)
}

fn parse(text: &'static str) -> List {
    let mut list = List::new();
    let mut section = Kind::Never;
    for word in text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace) {
        match word {
            "[pure]" => section = Kind::Pure,
            "[packing]" => section = Kind::Packing,
            "[catalogue]" => section = Kind::Catalogue,
            "[volatile]" => section = Kind::Volatile,
            "[never]" => section = Kind::Never,
            name => drop(list.insert(name, section)),
        }
    }
    list
}
