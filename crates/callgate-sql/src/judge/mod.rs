//! Walks a lowered statement and gathers the findings.

mod bounds;
mod expressions;
mod queries;
mod restrictions;

use std::collections::{BTreeSet, HashMap};

use crate::tree::{Body, Query, Rows, Statement};
use crate::{Analysis, Dialect, Settings, Unreadable, functions};
use bounds::Flow;
use restrictions::Restrictions;

pub(crate) fn judge(statement: &Statement, settings: &Settings) -> Result<Analysis, Unreadable> {
    let mut judge = Judge::new(settings);
    let flow = judge.query(&statement.query);
    if judge.crowded {
        return Err(Unreadable::TooDeep);
    }
    judge.release(&flow);
    judge.tables.extend(statement.created.iter().map(|path| path.join(".")));
    if statement.catalogue {
        judge.tables.insert(functions::catalogue(settings.dialect).to_owned());
    }
    Ok(Analysis {
        statement: statement.kind.clone(),
        writes: statement.writes.clone(),
        opaque: statement.opaque || judge.unlisted.iter().any(|name| functions::never_allowed(settings.dialect, name)),
        wildcard: judge.wildcard,
        filtered: filtered(&statement.query),
        limit: statement.query.limit,
        sensitive_tables: judge.tables.iter().filter(|table| judge.is_sensitive(table)).cloned().collect(),
        unbounded: judge.unbounded.filter(|_| !statement.planned),
        restricted: judge.restrictions.first_used(&judge.tables),
        tables: judge.tables.into_iter().collect(),
        columns: judge.columns.into_iter().collect(),
        functions: judge.functions.into_iter().collect(),
        unlisted_functions: judge.unlisted.into_iter().collect(),
    })
}

struct Judge<'a> {
    settings: &'a Settings,
    restrictions: Restrictions<'a>,
    /// The sources that a column can belong to, outermost first.
    scope: Vec<Visible<'a>>,
    /// Where the sources of the innermost `SELECT` start in `scope`.
    own: usize,
    /// The name of every source met so far.
    aliases: BTreeSet<&'a str>,
    /// The `WITH` queries in scope, by lower-case name, innermost last.
    definitions: HashMap<String, Vec<Definition<'a>>>,
    /// How many `WITH` clauses were met, and the number of the one whose query is being walked.
    clauses: usize,
    defining: usize,
    /// Columns met now may belong to tables that are not in `scope`.
    unscoped: bool,
    /// How often a `WITH` query was used before its end.
    recursions: usize,
    /// How many packing aggregates the innermost `SELECT` has.
    packs: usize,
    /// How many packing aggregates may belong to a `SELECT` around the one that they stand in.
    stray_packs: usize,
    crowded: bool,
    wildcard: bool,
    unbounded: Option<String>,
    tables: BTreeSet<String>,
    columns: BTreeSet<String>,
    functions: BTreeSet<String>,
    unlisted: BTreeSet<String>,
}

struct Visible<'a> {
    names: &'a [String],
    table: Option<&'a str>,
    rows: &'a Rows,
}

impl Visible<'_> {
    fn is_target(&self) -> bool {
        self.rows.is_target()
    }

    fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| same_name(own, name))
    }
}

struct Definition<'a> {
    name: &'a str,
    /// Unknown until the query has been walked.
    flow: Option<Flow>,
    /// False where servers disagree on whether the name means this query or a table.
    hides_table: bool,
    used_early: bool,
    /// The `WITH` clause that has it, and the one inside whose query that clause stands.
    clauses: [usize; 2],
}

impl<'a> Judge<'a> {
    fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            restrictions: Restrictions::new(&settings.restricted_columns),
            scope: Vec::new(),
            own: 0,
            aliases: BTreeSet::new(),
            definitions: HashMap::new(),
            clauses: 0,
            defining: 0,
            unscoped: false,
            recursions: 0,
            packs: 0,
            stray_packs: 0,
            crowded: false,
            wildcard: false,
            unbounded: None,
            tables: BTreeSet::new(),
            columns: BTreeSet::new(),
            functions: BTreeSet::new(),
            unlisted: BTreeSet::new(),
        }
    }

    fn is(&self, dialect: Dialect) -> bool {
        self.settings.dialect == dialect
    }

    fn is_sensitive(&self, table: &str) -> bool {
        self.settings.sensitive_tables.iter().any(|pattern| names_table(pattern, table))
    }
}

fn filtered(query: &Query) -> bool {
    match &query.body {
        Body::Select(select) => select.filter.is_some(),
        Body::Set(operands) => !operands.is_empty() && operands.iter().all(filtered),
    }
}

/// Whether a table name in the settings covers this table. Schemas are ignored, since the search path is unknown.
fn names_table(pattern: &str, table: &str) -> bool {
    let pattern = last_part(pattern);
    pattern == "*" || same_name(pattern, last_part(table))
}

fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn same_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}
