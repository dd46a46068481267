//! Expressions: the columns and functions that they use.

use super::bounds::Flow;
use super::{Judge, Visible, same_name};
use crate::Dialect;
use crate::functions::{self, Kind};
use crate::tree::{Call, Expr, Rows, Usage};

impl<'a> Judge<'a> {
    /// Walks expressions, and returns the sensitive rows that their subqueries yield.
    pub(super) fn expressions(&mut self, expressions: impl IntoIterator<Item = &'a Expr>) -> Flow {
        let mut flow = Flow::default();
        for expression in expressions {
            flow.add(self.expression(expression));
        }
        flow
    }

    pub(super) fn expression(&mut self, expression: &'a Expr) -> Flow {
        match expression {
            Expr::Literal => {}
            Expr::Column(path) | Expr::Equals(path) => self.column(path),
            Expr::Word(name) => self.note_use(None, Some(name)),
            Expr::Star(qualifiers) => self.whole_row(qualifiers.last().map(String::as_str)),
            Expr::Subquery(Usage::Exists, query) => self.exists(query),
            Expr::Subquery(Usage::Value, query) => return self.query(query),
            Expr::Subquery(Usage::Array, query) => {
                let mut flow = self.query(query);
                self.pack(&mut flow);
                return flow;
            }
            Expr::Field(value, name) => {
                self.attribute_call(name);
                return self.expression(value);
            }
            Expr::Call(call) => return self.call(call),
            Expr::Logic(branches) => return self.expressions(branches.iter().flatten()),
            Expr::Parenthesised(inner) => return self.expression(inner),
            Expr::Other(operands) => return self.expressions(operands),
        }
        Flow::default()
    }

    fn column(&mut self, path: &[String]) {
        let Some((name, qualifiers)) = path.split_last() else { return };
        let qualifier = qualifiers.last().map(String::as_str);
        self.columns.insert(name.clone());
        self.note_use(qualifier, Some(name));
        // A full-text table of SQLite has a column of its own name, which stands for all the others.
        if self.is(Dialect::Sqlite) && self.scope.iter().any(|source| source.table == Some(name)) {
            self.restrictions.note([name.as_str()].into_iter(), None);
        }
        if !self.is(Dialect::Postgres) {
            return;
        }
        match qualifier {
            Some(_) if functions::takes_row(name) => {
                self.attribute_call(name);
                self.whole_row(qualifier);
            }
            // The row of a function that returns one value is that value, so any function may take it.
            Some(qualifier) if self.may_be_function(qualifier) => self.attribute_call(name),
            Some(_) => {}
            None if self.scope.iter().any(|source| source.is_called(name)) => self.whole_row(Some(name)),
            // The sources of a query in parentheses are out of scope here, and this may be the name of one.
            None if self.unscoped && self.aliases.contains(name.as_str()) => self.whole_row(Some(name)),
            // After RETURNING, these are the changed row.
            None if matches!(name.as_str(), "old" | "new") && self.scope.iter().any(Visible::is_target) => {
                self.whole_row(Some(name))
            }
            None => {}
        }
    }

    /// A function without an alias has a name that depends on its form, so it answers to any.
    fn may_be_function(&self, qualifier: &str) -> bool {
        let mut functions = self.scope.iter().filter(|source| matches!(source.rows, Rows::Function(_)));
        self.unscoped || functions.any(|source| source.names.is_empty() || source.is_called(qualifier))
    }

    fn whole_row(&mut self, qualifier: Option<&str>) {
        self.wildcard = true;
        match qualifier {
            Some(_) => self.note_use(qualifier, None),
            None => self.restrictions.note(self.scope.iter().skip(self.own).filter_map(|source| source.table), None),
        }
    }

    /// Charges a column, or all columns, to every table that the reference could mean.
    fn note_use(&mut self, qualifier: Option<&str>, column: Option<&str>) {
        let known = qualifier.filter(|name| self.scope.iter().any(|source| source.is_called(name)));
        let sources = self.scope.iter().filter(|source| known.is_none_or(|name| source.is_called(name)));
        self.restrictions.note(sources.filter_map(|source| source.table), column);
        if self.unscoped && (column.is_some() || known.is_none()) {
            self.restrictions.suspect(column);
        }
    }

    /// `value.name` is a call if `name` is a function and not a field. Only built-in names can be told apart.
    fn attribute_call(&mut self, name: &str) {
        match functions::kind(self.settings.dialect, name) {
            None | Some(Kind::Pure) => {}
            Some(Kind::Packing) => {
                self.packs += 1;
                self.stray_packs += usize::from(self.own > 0);
            }
            Some(Kind::Catalogue | Kind::Volatile | Kind::Never) => self.function(name),
        }
    }

    fn call(&mut self, call: &'a Call) -> Flow {
        self.function(&call.name);
        if functions::packs(self.settings.dialect, &call.name) {
            self.packs += 1;
            // An aggregate over the columns of an outer query alone runs over that query's rows.
            let stray = self.own > 0 && !call.windowed && !call.arguments.iter().any(|value| self.is_own(value));
            self.stray_packs += usize::from(stray);
        }
        self.expressions(&call.arguments)
    }

    /// Whether an expression surely uses a column of the innermost `SELECT`.
    fn is_own(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Column(path) => path.iter().nth_back(1).is_some_and(|qualifier| {
                let index = self.scope.iter().position(|source| source.is_called(qualifier));
                index.is_some_and(|index| index >= self.own && self.is_only_source_called(qualifier, index))
            }),
            Expr::Parenthesised(inner) => self.is_own(inner),
            Expr::Other(operands) => operands.iter().any(|operand| self.is_own(operand)),
            Expr::Call(call) if !functions::packs(self.settings.dialect, &call.name) => {
                call.arguments.iter().any(|argument| self.is_own(argument))
            }
            _ => false,
        }
    }

    pub(super) fn function(&mut self, name: &str) {
        if !self.functions.insert(name.to_owned()) {
            return;
        }
        let dialect = self.settings.dialect;
        match functions::kind(dialect, name) {
            Some(Kind::Pure | Kind::Packing) => {}
            Some(Kind::Catalogue) => drop(self.tables.insert(functions::catalogue(dialect).to_owned())),
            _ if self.is_added(name) && !functions::never_allowed(dialect, name) => {}
            _ => drop(self.unlisted.insert(name.to_owned())),
        }
    }

    /// A name that kept a capital letter was quoted, and is another function than the one in lower case.
    fn is_added(&self, name: &str) -> bool {
        let folded = !name.chars().any(char::is_uppercase);
        self.settings.functions.iter().any(|added| added == name || folded && same_name(added, name))
    }
}
