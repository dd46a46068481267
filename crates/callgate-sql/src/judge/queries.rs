//! Queries and their sources: which names are tables, and how rows pass from one level to the next.

use std::mem::replace;

use super::bounds::{Flow, Totals, totals};
use super::{Definition, Judge, Visible};
use crate::Dialect;
use crate::functions::{self, Kind};
use crate::limits::MAX_SOURCES;
use crate::tree::{Body, Expr, Query, Rows, Select, Source};

impl<'a> Judge<'a> {
    pub(super) fn query(&mut self, query: &'a Query) -> Flow {
        self.query_with(query, true)
    }

    /// `EXISTS (SELECT * ...)` looks at no column, unless another clause can refer to one by its position.
    pub(super) fn exists(&mut self, query: &'a Query) {
        let idle = matches!(&query.body, Body::Select(select) if !select.grouped && !select.distinct);
        self.query_with(query, !idle);
    }

    fn query_with(&mut self, query: &'a Query, stars_count: bool) -> Flow {
        self.define(query);
        let mut flow = match &query.body {
            Body::Select(select) => self.select(select, stars_count),
            Body::Set(operands) => operands.iter().fold(Flow::default(), |mut flow, operand| {
                flow.add(self.query(operand));
                flow
            }),
        };
        let unscoped = replace(&mut self.unscoped, true);
        self.expressions(&query.tail);
        self.unscoped = unscoped;
        if let Some(limit) = query.limit {
            flow.limit(limit);
        }
        for (name, _) in &query.with {
            self.definitions_of(name).pop();
        }
        flow
    }

    /// Brings the queries of a `WITH` clause into scope, and walks each once.
    fn define(&mut self, query: &'a Query) {
        let sqlite = self.is(Dialect::Sqlite);
        self.clauses += 1;
        let clauses @ [clause, enclosing] = [self.clauses, self.defining];
        // SQLite needs no RECURSIVE. MariaDB can refer to a later query, where MySQL reads a table.
        let ahead = query.recursive || sqlite;
        if ahead {
            let hides_table = !self.is(Dialect::Mysql);
            for (name, _) in &query.with {
                self.definitions_of(name).push(Definition {
                    name,
                    flow: None,
                    hides_table,
                    used_early: false,
                    clauses,
                });
            }
        }
        for (name, body) in &query.with {
            if ahead && let Some(definition) = self.definition(name) {
                definition.hides_table = true;
            }
            // SQLite resolves the columns of a WITH query where it is used.
            let (unscoped, recursions) = (self.unscoped, self.recursions);
            (self.unscoped, self.defining) = (unscoped || sqlite, clause);
            let mut flow = self.query(body);
            (self.unscoped, self.defining) = (unscoped, enclosing);
            if !ahead {
                self.definitions_of(name).push(Definition {
                    name,
                    flow: None,
                    hides_table: true,
                    used_early: false,
                    clauses,
                });
            }
            // Each round of a recursion can append to a value of the round before.
            if self.recursions > recursions || self.definition(name).is_some_and(|definition| definition.used_early) {
                self.pack(&mut flow);
                self.repeat(&mut flow);
            }
            if let Some(definition) = self.definition(name) {
                definition.flow = Some(flow);
            }
        }
    }

    fn definition(&mut self, name: &str) -> Option<&mut Definition<'a>> {
        self.definitions_of(name).iter_mut().rfind(|definition| definition.name == name)
    }

    fn definitions_of(&mut self, name: &str) -> &mut Vec<Definition<'a>> {
        self.definitions.entry(name.to_lowercase()).or_default()
    }

    fn select(&mut self, select: &'a Select, stars_count: bool) -> Flow {
        if self.scope.len() + select.from.len() > MAX_SOURCES {
            self.crowded = true;
            return Flow::default();
        }
        let (visible, flows): (Vec<_>, Vec<_>) = select.from.iter().map(|source| self.source(source)).unzip();
        let outer = (replace(&mut self.own, self.scope.len()), replace(&mut self.packs, 0));
        self.scope.extend(visible);
        let stray_packs = self.stray_packs;

        let plain = self.has_one_source()
            && matches!(flows.as_slice(), [only] if only.plain)
            && select.outputs.iter().all(is_column);
        let (mut flow, mut copied) = self.rows(select, flows);
        let shown = select.outputs.iter().filter(|output| stars_count || !matches!(output, Expr::Star(_)));
        let (mut values, mut stored) = (self.expressions(shown), self.expressions(&select.stored));
        self.expressions(select.filter.iter().chain(&select.clauses));
        if select.from.iter().any(|source| !matches!(source.rows, Rows::Filled(_))) {
            self.repeat(&mut values);
            self.repeat(&mut stored);
        }
        if !select.stored.iter().all(Expr::is_literal) {
            copied.add(stored);
            self.release(&copied);
        }
        flow.add(values);
        if self.packs > 0 || self.stray_packs > stray_packs {
            self.pack(&mut flow);
        }
        match totals(&select.outputs) {
            _ if select.outputs.is_empty() && select.changes => flow = Flow::default(),
            Some(Totals::Counts) if !select.grouped => flow = Flow::default(),
            Some(Totals::Sums) if !select.grouped => flow.limit(1),
            _ => {}
        }
        flow.plain = plain;
        self.scope.truncate(self.own);
        (self.own, self.packs) = outer;
        flow
    }

    /// The sensitive rows that pass the filter, and those of them that a change could store in another table.
    fn rows(&mut self, select: &'a Select, flows: Vec<Flow>) -> (Flow, Flow) {
        let (mut all, mut copied) = (Flow::default(), Flow::default());
        for (position, (source, mut flow)) in select.from.iter().zip(flows).enumerate() {
            if let Rows::Lateral(rows) | Rows::Function(rows) = &source.rows {
                flow = self.expression(rows);
                if select.from.len() > 1 {
                    self.repeat(&mut flow);
                }
            }
            let index = self.own + position;
            if flow.plain && select.filter.as_ref().is_some_and(|filter| self.pins(filter, index, select)) {
                continue;
            }
            if !source.rows.is_target() {
                copied.add(flow.clone());
            }
            all.add(flow);
        }
        (all, copied)
    }

    /// Resolves a source, unless it can see its neighbours: that one is walked once they are in scope.
    fn source(&mut self, source: &'a Source) -> (Visible<'a>, Flow) {
        let (path, mut flow) = match &source.rows {
            Rows::Named(path) => {
                let (hidden, flow) = self.defined(path);
                ((!hidden).then_some(path), flow)
            }
            Rows::Changed(path) | Rows::Filled(path) => (Some(path), Flow::default()),
            Rows::Derived(query) => (None, self.query(query)),
            Rows::Lateral(_) | Rows::Function(_) => (None, Flow::default()),
        };
        let table = path.and_then(|path| path.last()).map(String::as_str);
        if let Some(name) = path.map(|path| path.join(".")) {
            if self.is_sensitive(&name) && !matches!(source.rows, Rows::Filled(_)) {
                flow.add(Flow::all_of(name.clone()));
                flow.plain = name.contains('.') || self.definitions_of(&name).is_empty();
            }
            self.tables.insert(name);
        }
        // SQLite's table-valued functions can be called without parentheses.
        if let Some(name) = table.filter(|_| self.is(Dialect::Sqlite))
            && (name.starts_with("pragma_") || functions::kind(Dialect::Sqlite, name) == Some(Kind::Never))
        {
            self.function(name);
        }
        self.aliases.extend(source.names.iter().map(String::as_str));
        if source.exposed {
            self.restrictions.note(table.into_iter(), None);
        }
        (Visible { names: &source.names, table, rows: &source.rows }, flow)
    }

    /// Whether a name surely means a `WITH` query, and the rows of the one that it may mean.
    fn defined(&mut self, path: &[String]) -> (bool, Flow) {
        let [name] = path else { return (false, Flow::default()) };
        // Letter case counts on MySQL and not on MariaDB.
        let (mysql, defining) = (self.is(Dialect::Mysql), self.defining);
        let mut definitions = self.definitions_of(name).iter_mut().rev();
        let Some(definition) = definitions.find(|definition| mysql || definition.name == name) else {
            return (false, Flow::default());
        };
        // From the queries of a nested WITH clause, MariaDB does not always see those of an outer one.
        let seen = !mysql || definition.clauses.contains(&defining);
        let (hidden, flow) = (seen && definition.hides_table && definition.name == name, definition.flow.clone());
        definition.used_early |= flow.is_none();
        self.recursions += usize::from(flow.is_none());
        (hidden, flow.unwrap_or_default())
    }
}

fn is_column(output: &Expr) -> bool {
    matches!(output, Expr::Column(_) | Expr::Star(_))
}
