//! Catches a value that is in the results, and is said of the wrong row.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Place;

/// A value or a cell's words in one clause, and every place that holds it.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    /// Absent for words, which are no claim by themselves.
    pub claim: Option<usize>,
    pub places: &'a [Place<'a>],
}

/// The claims that share no row with any value of some other column. Columns are compared only where the clause has as
/// many values of one as of the other, since "from 10:00 to 12:00 on host A" describes no row.
pub(super) fn misplaced(members: &[Member<'_>]) -> Vec<usize> {
    let known = members.iter().filter(|member| member.places.iter().all(|place| place.row.is_some())).map(|member| {
        let rows = BTreeSet::from_iter(member.places.iter().map(|place| (place.call, place.row)));
        (member.claim, rows, BTreeSet::from_iter(member.places.iter().map(|place| (place.call, place.name))))
    });
    let (known, mut by_column, mut found) = (Vec::from_iter(known), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for member in &known {
        member.2.iter().for_each(|column| by_column.entry(column).or_default().push(member));
    }
    for (column, own) in &by_column {
        let others = by_column
            .iter()
            .filter(|(other, theirs)| other.0 == column.0 && *other != column && theirs.len() == own.len());
        for ((claim, rows, columns), (_, theirs)) in
            others.flat_map(|other| own.iter().map(move |member| (member, other)))
        {
            // Two values that may both be of one column need not be of one row.
            if theirs.iter().all(|(_, their_rows, their_columns)| {
                columns.is_disjoint(their_columns) && rows.is_disjoint(their_rows)
            }) {
                found.extend(*claim);
            }
        }
    }
    found
}
