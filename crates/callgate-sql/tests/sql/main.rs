//! The analysis, through its public surface.

mod bounds;
mod effects;
mod hostile;
mod restrictions;
mod tables;
mod texts;

use std::fmt::Debug;

use callgate_sql::Dialect::{self, Mysql, Postgres, Sqlite};
use callgate_sql::{Analysis, Settings, Unreadable, analyse};

const ALL: &[Dialect] = &[Postgres, Sqlite, Mysql];

fn settings(dialect: Dialect) -> Settings {
    Settings {
        dialect,
        functions: Vec::new(),
        sensitive_tables: vec!["Klienci".to_owned()],
        restricted_columns: vec!["staff.Salary".to_owned()],
        max_rows: 100,
    }
}

fn is_read(analysis: &Analysis) -> bool {
    analysis.writes.is_none() && analysis.unlisted_functions.is_empty()
}

/// Requires that `view` gives `expected` for each line in each dialect, and reports every line for which it does not.
#[track_caller]
fn each_outcome<T: PartialEq + Debug>(
    dialects: &[Dialect],
    lines: &str,
    view: impl Fn(&Result<Analysis, Unreadable>) -> T,
    expected: T,
) {
    let mut faults = Vec::new();
    for &dialect in dialects {
        for sql in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let outcome = analyse(sql, &settings(dialect));
            if view(&outcome) != expected {
                faults.push(format!("{dialect:?}: {sql}\n    {:?} {:?}", view(&outcome), outcome.err()));
            }
        }
    }
    assert!(faults.is_empty(), "expected {expected:?}\n{}", faults.join("\n"));
}

/// The same, for lines that must all be readable.
#[track_caller]
fn each<T: PartialEq + Debug>(dialects: &[Dialect], lines: &str, view: impl Fn(&Analysis) -> T, expected: T) {
    each_outcome(dialects, lines, |outcome| outcome.as_ref().ok().map(&view), Some(expected));
}
