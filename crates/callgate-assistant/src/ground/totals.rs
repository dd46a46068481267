//! Counts and sums. They are worked out for the groups that a sentence names, so that few numbers pass by chance.

use std::collections::{BTreeMap, BTreeSet};

use bigdecimal::BigDecimal;
use callgate_evidence::exchange::{How, Lookup, cell_text};
use callgate_policy::text::words_of;

use super::facts::{is_decimal, is_label, rounds_to};
use super::usage::singular;

const MOST_GROUPS: usize = 256;

/// A group of a column with this few values needs no naming, since "Kraków" is not spelt like `krk`.
const FEW: usize = 4;

pub(super) type Rows = BTreeSet<usize>;

/// For each column, the rows of each value that a sentence names.
pub(super) type Named<'a> = BTreeMap<&'a str, Vec<Rows>>;

/// What the words that belong to a number say of its rows.
pub(super) struct Near<'a> {
    /// The rows of a value that the number is written against, as in "12 open".
    pub within: Option<Rows>,
    pub named: Named<'a>,
    /// Some word may name a group in a way that no cell does.
    pub is_qualified: bool,
}

pub(super) struct Total<'a> {
    pub how: How,
    pub rows: Rows,
    pub column: Option<&'a str>,
}

pub(super) struct Table<'a> {
    lookup: &'a Lookup,
    /// The columns that can be summed.
    amounts: Vec<(&'a str, Vec<Option<BigDecimal>>)>,
    /// Each column's rows, by their value.
    groups: Vec<(&'a str, Vec<Rows>)>,
}

impl<'a> Table<'a> {
    pub fn of(lookup: &'a Lookup) -> Self {
        let (mut amounts, mut groups) = (Vec::new(), Vec::new());
        for (at, name) in lookup.columns.iter().map(String::as_str).enumerate() {
            let cells = Vec::from_iter(lookup.rows.iter().map(|row| row.get(at).map(cell_text).unwrap_or_default()));
            if !is_label(name) && cells.iter().all(|cell| cell.is_empty() || is_decimal(cell)) {
                amounts.push((name, cells.iter().map(|cell| cell.parse().ok()).collect()));
                continue;
            }
            let mut by_value = BTreeMap::<_, Rows>::new();
            for (row, cell) in cells.iter().enumerate() {
                by_value.entry(cell).or_default().insert(row);
            }
            groups.push((name, by_value.into_values().collect()));
        }
        Self { lookup, amounts, groups }
    }

    pub fn find(
        &self,
        number: &BigDecimal,
        noun: Option<&str>,
        named: &Named<'_>,
        near: &Near<'_>,
    ) -> Option<Total<'a>> {
        let is = |count: usize| *number == count as u64;
        let is_counted = |name: &str| noun.is_some_and(|noun| words_of(name).iter().any(|word| singular(word) == noun));
        // Rows that are totals already are not what anybody counts.
        let is_summary = self.amounts.iter().any(|(name, _)| is_counted(name));
        // Nor are the rows counted where some of them share the thing that is.
        let is_column = !self.lookup.tool.iter().any(|tool| is_counted(tool))
            && self.groups.iter().any(|(name, _)| noun == Some(&singular(name)));
        let total = |rows: Rows| {
            let sum = |cells: &[Option<BigDecimal>]| {
                rows.iter().filter_map(|row| cells.get(*row)?.as_ref()).sum::<BigDecimal>()
            };
            let adds_up = |(_, cells): &&(_, Vec<_>)| {
                rows.len() > 1 && Some(sum(cells)).is_some_and(|sum| sum == *number || rounds_to(&sum, number))
            };
            let different = |(name, groups): &&(&str, Vec<Rows>)| {
                is_counted(name) && is(groups.iter().filter(|group| !group.is_disjoint(&rows)).count())
            };
            let (how, column) = match () {
                () if is(rows.len()) && !is_summary && !is_column => (How::Count, None),
                () if let Some((name, _)) = self.amounts.iter().find(adds_up) => (How::Sum, Some(*name)),
                () => (How::Count, Some(self.groups.iter().find(different)?.0)),
            };
            Some(Total { how, rows, column })
        };
        let in_scope = self
            .lookup
            .scope
            .iter()
            .find(|(name, values)| is_counted(name) && values.as_array().is_some_and(|all| is(all.len())));
        let of_scope = in_scope.map(|(name, _)| Total { how: How::Argument, rows: Rows::new(), column: Some(name) });
        self.candidates(named, near).into_iter().find_map(total).or(of_scope)
    }

    fn candidates(&self, named: &Named<'_>, near: &Near<'_>) -> Vec<Rows> {
        let mut all = near.within.clone().unwrap_or_else(|| (0..self.lookup.rows.len()).collect());
        for values in near.named.values() {
            all = &all & &values.iter().flatten().copied().collect();
        }
        let mut found = vec![all.clone()];
        for values in named.values() {
            let either = (values.len() > 1).then(|| values.iter().flatten().copied().collect::<Rows>());
            let narrowed = found.iter().flat_map(|rows| values.iter().chain(&either).map(move |value| rows & value));
            let narrowed = Vec::from_iter(narrowed.take(MOST_GROUPS.saturating_sub(found.len())));
            found.extend(narrowed);
        }
        // A number that is said of one group is not about another.
        if all.len() < self.lookup.rows.len() || !near.is_qualified {
            return found;
        }

        let unnamed =
            self.groups.iter().filter(|(name, groups)| groups.len() <= FEW && !is_label_number(name, self.lookup));
        // Where every row has a value of its own, each group is 1, which says nothing.
        let unnamed = unnamed.filter(|(_, groups)| groups.len() < self.lookup.rows.len() || !self.amounts.is_empty());
        let is_named = |name: &str, group: &Rows| named.get(name).is_some_and(|values| values.contains(group));
        let groups = unnamed.flat_map(|(name, groups)| groups.iter().filter(|group| !is_named(name, group)));
        found.extend(groups.cloned());
        found
    }
}

/// A number is spelt the same in every language, so its group must be named.
fn is_label_number(name: &str, lookup: &Lookup) -> bool {
    let at = lookup.columns.iter().position(|column| column == name);
    lookup.rows.first().zip(at).and_then(|(row, at)| row.get(at)).is_some_and(serde_json::Value::is_number)
}
