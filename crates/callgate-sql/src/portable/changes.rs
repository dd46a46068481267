//! Lowers `INSERT`, `UPDATE` and `DELETE` of SQLite and MySQL.

use sqlparser::ast::{self, AssignmentTarget, FromTable, OnConflictAction, OnInsert, SetExpr, UpdateTableFromKind};

use super::{Lowered, Lowering, refuse_if};
use crate::limits::Depth;
use crate::tree::{Expr, Query, Rows, Select, Source, Usage};
use crate::{Dialect, Unreadable};

pub(super) fn kind(body: &SetExpr) -> &'static str {
    match body {
        SetExpr::Insert(_) => "insert",
        SetExpr::Update(_) => "update",
        SetExpr::Delete(_) => "delete",
        SetExpr::Merge(_) => "merge",
        _ => "select",
    }
}

impl Lowering {
    pub(super) fn change(&mut self, statement: &ast::Statement, depth: Depth) -> Lowered<Query> {
        let mut select = Select { changes: true, ..Select::default() };
        let (filter, order, limit, returning) = match statement {
            ast::Statement::Insert(insert) if insert.output.is_none() => {
                self.statement.write(if self.statement.kind == "replace" { "REPLACE" } else { "INSERT" });
                self.insert(insert, depth, &mut select)?;
                (&None, [].as_slice(), &None, &insert.returning)
            }
            ast::Statement::Update(update) if update.output.is_none() => {
                self.statement.write("UPDATE");
                self.targets(std::slice::from_ref(&update.table), depth, &mut select)?;
                if let Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) = &update.from {
                    self.sources(from, depth, &mut select)?;
                }
                self.assignments(&update.assignments, depth, &mut select)?;
                (&update.selection, update.order_by.as_slice(), &update.limit, &update.returning)
            }
            ast::Statement::Delete(delete) if delete.output.is_none() => {
                self.statement.write("DELETE");
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                // With USING, the names after FROM only pick from those after it.
                refuse_if(delete.using.is_some() && self.dialect != Dialect::Mysql, "a clause")?;
                self.targets(delete.using.as_ref().unwrap_or(from), depth, &mut select)?;
                (&delete.selection, delete.order_by.as_slice(), &delete.limit, &delete.returning)
            }
            _ => return Err(Unreadable::unsupported("a statement")),
        };
        select.filter = filter.as_ref().map(|filter| self.expression(filter, depth)).transpose()?;
        select.clauses.extend(self.list(order.iter().map(|key| &key.expr).chain(limit), depth)?);
        self.outputs(returning.as_deref().unwrap_or_default(), depth, &mut select)?;
        Ok(Query::of(select))
    }

    /// MySQL can change any table of a join, and so can copy from any of them.
    fn targets(&mut self, from: &[ast::TableWithJoins], depth: Depth, select: &mut Select) -> Lowered<()> {
        self.sources(from, depth, select)?;
        if let [Source { rows, .. }] = select.from.as_mut_slice()
            && let Rows::Named(path) = rows
        {
            *rows = Rows::Changed(std::mem::take(path));
        }
        Ok(())
    }

    fn insert(&mut self, insert: &ast::Insert, depth: Depth, select: &mut Select) -> Lowered<()> {
        let ast::TableObject::TableName(name) = &insert.table else { return Err(Unreadable::unsupported("a table")) };
        refuse_if(insert.multi_table_insert_type.is_some(), "a clause")?;
        select.clauses.extend(self.columns(&insert.columns)?);
        select.clauses.extend(self.list(insert.partitioned.iter().flatten(), depth)?);
        self.assignments(&insert.assignments, depth, select)?;
        if let Some(source) = &insert.source {
            select.stored.push(Expr::subquery(Usage::Value, self.query(source, depth)?));
        }
        let path = self.path(name)?;
        let rows = match &insert.on {
            None | Some(OnInsert::OnConflict(ast::OnConflict { action: OnConflictAction::DoNothing, .. })) => {
                Rows::Filled(path)
            }
            Some(OnInsert::OnConflict(ast::OnConflict { action: OnConflictAction::DoUpdate(update), .. })) => {
                self.assignments(&update.assignments, depth, select)?;
                select.clauses.extend(self.list(&update.selection, depth)?);
                Rows::Changed(path)
            }
            Some(OnInsert::DuplicateKeyUpdate(assignments)) => {
                // These can also use the columns of the query that is inserted.
                let mut update = Select::default();
                self.assignments(assignments, depth, &mut update)?;
                let tail = update.stored.into_iter().chain(update.clauses).collect();
                select.stored.push(Expr::subquery(Usage::Value, Query { tail, ..Query::default() }));
                Rows::Changed(path)
            }
            Some(_) => return Err(Unreadable::unsupported("a clause")),
        };
        select.from.push(Source::new(rows));
        Ok(())
    }

    fn assignments(&mut self, assignments: &[ast::Assignment], depth: Depth, select: &mut Select) -> Lowered<()> {
        for assignment in assignments {
            select.clauses.extend(match &assignment.target {
                AssignmentTarget::ColumnName(column) => self.columns(std::slice::from_ref(column))?,
                AssignmentTarget::Tuple(columns) => self.columns(columns)?,
            });
            select.stored.push(self.expression(&assignment.value, depth)?);
        }
        Ok(())
    }
}
