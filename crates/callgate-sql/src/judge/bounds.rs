//! How many rows of sensitive tables can reach the result, and what counts as a bound on them.

use super::Judge;
use crate::tree::{Expr, Rows, Select};
use crate::{Dialect, functions};

/// The sensitive rows that a query or an expression yields.
#[derive(Clone, Default)]
pub(super) struct Flow {
    /// The table that gives the most of them.
    table: Option<String>,
    /// Rows that an equality selects count as none: however often it is evaluated, they are the same rows.
    rows: u64,
    /// One value may hold several rows.
    dense: bool,
    /// The rows are a table's own, so an equality on one of their columns is an equality on the table's.
    pub(super) plain: bool,
}

impl Flow {
    pub(super) fn all_of(table: String) -> Self {
        Self { table: Some(table), rows: u64::MAX, ..Self::default() }
    }

    pub(super) fn add(&mut self, other: Self) {
        if other.rows > self.rows {
            self.table = other.table;
        }
        self.rows = self.rows.saturating_add(other.rows);
        self.dense |= other.dense;
        self.plain = false;
    }

    pub(super) fn limit(&mut self, rows: u64) {
        if !self.dense {
            self.rows = self.rows.min(rows);
        }
    }
}

impl Judge<'_> {
    /// These rows leave the reach of any later bound: they are returned, stored or packed into one value.
    pub(super) fn release(&mut self, flow: &Flow) {
        if flow.rows > self.settings.max_rows && self.unbounded.is_none() {
            self.unbounded.clone_from(&flow.table);
        }
    }

    pub(super) fn pack(&mut self, flow: &mut Flow) {
        self.release(flow);
        flow.dense |= flow.rows > 0;
        flow.plain = false;
    }

    /// A subquery that runs for each row of another can yield other rows each time.
    pub(super) fn repeat(&mut self, flow: &mut Flow) {
        if flow.rows > 0 {
            flow.rows = u64::MAX;
        }
        if flow.dense {
            self.release(flow);
        }
    }

    /// Whether every `OR` branch of the filter sets a column of the source at `index` in the scope to a literal.
    pub(super) fn pins(&self, filter: &Expr, index: usize, select: &Select) -> bool {
        match filter {
            Expr::Logic(branches) => {
                branches.iter().all(|terms| terms.iter().any(|term| self.pins(term, index, select)))
            }
            Expr::Parenthesised(inner) => self.pins(inner, index, select),
            Expr::Equals(path) => match path.as_slice() {
                // With a second source in scope, the text does not say whose column this is.
                [name] => self.has_one_source() && !(self.is(Dialect::Sqlite) && select.aliases.contains(name)),
                [.., _, name] if self.is(Dialect::Postgres) && functions::takes_row(name) => false,
                [.., qualifier, _] => self.is_only_source_called(qualifier, index),
                [] => false,
            },
            _ => false,
        }
    }

    /// Servers look further out when the nearest source of a name lacks the column, so the name must be unique.
    pub(super) fn is_only_source_called(&self, name: &str, index: usize) -> bool {
        self.scope.get(index).is_some_and(|source| source.names == [name])
            && self.scope.iter().filter(|source| source.is_called(name)).count() == 1
    }

    /// The table that an `INSERT` fills lends no columns to its query.
    pub(super) fn has_one_source(&self) -> bool {
        self.scope.iter().filter(|source| !matches!(source.rows, Rows::Filled(_))).count() == 1
    }
}

/// What the outputs of a `SELECT` are made of, if they are totals alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Totals {
    Constants,
    Counts,
    /// The sum over one row is that row's value.
    Sums,
}

pub(super) fn totals<'a>(outputs: impl IntoIterator<Item = &'a Expr>) -> Option<Totals> {
    outputs.into_iter().try_fold(Totals::Constants, |most, output| Some(most.max(total(output)?)))
}

fn total(output: &Expr) -> Option<Totals> {
    match output {
        Expr::Literal => Some(Totals::Constants),
        Expr::Parenthesised(inner) => total(inner),
        Expr::Other(operands) => totals(operands),
        Expr::Logic(branches) => totals(branches.iter().flatten()),
        Expr::Call(call) if !call.windowed => match call.name.as_str() {
            "count" => Some(Totals::Counts),
            "sum" | "total" | "avg" => Some(Totals::Sums),
            _ => totals(&call.arguments),
        },
        _ => None,
    }
}
