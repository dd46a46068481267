//! Which of the restricted columns a statement uses.

use std::collections::BTreeSet;

use super::{names_table, same_name};

pub(super) struct Restrictions<'a>(Vec<Restriction<'a>>);

struct Restriction<'a> {
    spelling: &'a str,
    table: &'a str,
    column: &'a str,
    used: bool,
    /// Used if its table turns out to be anywhere in the statement.
    suspected: bool,
}

impl<'a> Restrictions<'a> {
    pub(super) fn new(spellings: &'a [String]) -> Self {
        let restriction = |spelling: &'a String| {
            let (table, column) = spelling.rsplit_once('.').unwrap_or(("*", spelling));
            Restriction { spelling, table, column, used: false, suspected: false }
        };
        Self(spellings.iter().map(restriction).collect())
    }

    /// Notes a use of a column, or of all columns, of one of these tables.
    pub(super) fn note<'t>(&mut self, tables: impl Iterator<Item = &'t str> + Clone, column: Option<&str>) {
        for restriction in self.covering(column) {
            restriction.used |= tables.clone().any(|table| names_table(restriction.table, table));
        }
    }

    /// Notes a use of a column, or of all columns, whose table is not known.
    pub(super) fn suspect(&mut self, column: Option<&str>) {
        self.covering(column).for_each(|restriction| restriction.suspected = true);
    }

    pub(super) fn first_used(&self, tables: &BTreeSet<String>) -> Option<String> {
        let present = |restriction: &Restriction| tables.iter().any(|table| names_table(restriction.table, table));
        let found = self.0.iter().find(|restriction| restriction.used || restriction.suspected && present(restriction));
        found.map(|restriction| restriction.spelling.to_owned())
    }

    fn covering(&mut self, column: Option<&str>) -> impl Iterator<Item = &mut Restriction<'a>> {
        self.0.iter_mut().filter(move |restriction| {
            !restriction.used
                && column.is_none_or(|name| restriction.column == "*" || same_name(restriction.column, name))
        })
    }
}
