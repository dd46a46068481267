//! Catches a value that is in the results, and is said of the wrong row.

use std::collections::BTreeMap;

use super::facts::Place;

/// A value or a cell's words in one clause, and every place that holds it.
pub(super) struct Member<'a> {
    /// Absent for words, which are no claim by themselves.
    pub claim: Option<usize>,
    pub places: &'a [Place<'a>],
}

/// The claims that share no row with any value of some other column. Columns are compared only where the clause has as
/// many values of one as of the other, since "from 10:00 to 12:00 on host A" describes no row.
pub(super) fn misplaced(members: &[Member<'_>]) -> Vec<usize> {
    let mut by_column = BTreeMap::<_, Vec<&Member<'_>>>::new();
    for member in members.iter().filter(|member| member.places.iter().all(|place| place.row.is_some())) {
        let mut columns = Vec::from_iter(member.places.iter().map(|place| (place.call, place.name)));
        columns.sort_unstable();
        columns.dedup();
        columns.into_iter().for_each(|column| by_column.entry(column).or_default().push(member));
    }
    let shares_row = |one: &Member<'_>, other: &Member<'_>| {
        one.places
            .iter()
            .any(|place| other.places.iter().any(|their| (their.call, their.row) == (place.call, place.row)))
    };
    let mut found = Vec::new();
    for (column, own) in &by_column {
        let others = by_column
            .iter()
            .filter(|(other, theirs)| other.0 == column.0 && *other != column && theirs.len() == own.len());
        for (member, (_, theirs)) in others.flat_map(|other| own.iter().map(move |member| (member, other))) {
            // Two values that may both be of one column need not be of one row.
            let is_peer = |other: &Member<'_>| {
                other
                    .places
                    .iter()
                    .any(|their| member.places.iter().any(|place| (place.call, place.name) == (their.call, their.name)))
            };
            if !theirs.iter().any(|other| is_peer(other) || shares_row(member, other)) {
                found.extend(member.claim);
            }
        }
    }
    found
}
