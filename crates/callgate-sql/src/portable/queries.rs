//! Lowers the queries of SQLite and MySQL.

use sqlparser::ast::{self, JoinConstraint, JoinOperator as Join, LimitClause, SelectItem, SetExpr, TableFactor};

use super::{Lowered, Lowering, changes, refuse_if};
use crate::limits::Depth;
use crate::tree::{Expr, Query, Rows, Select, Source, Usage};
use crate::{Dialect, Unreadable};

impl Lowering {
    pub(super) fn query(&mut self, query: &ast::Query, depth: Depth) -> Lowered<Query> {
        let depth = depth.deeper()?;
        let foreign = query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some();
        refuse_if(foreign || !query.pipe_operators.is_empty(), "a clause")?;
        if let Some(lock) = query.locks.first() {
            self.statement.write(&format!("FOR {}", lock.lock_type));
        }
        let mut with = Vec::new();
        for definition in query.with.iter().flat_map(|with| &with.cte_tables) {
            let kind = changes::kind(&definition.query.body);
            if kind != "select" {
                self.statement.write(&format!("{} in a WITH clause", kind.to_uppercase()));
            }
            with.push((self.name(&definition.alias.name), self.query(&definition.query, depth)?));
        }
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        let mut lowered = Query { with, recursive, ..self.body(&query.body, depth)? };

        let (limit, mut tail) = limit(query)?;
        match query.order_by.as_ref().map(|order| &order.kind) {
            Some(ast::OrderByKind::Expressions(keys)) => tail.extend(keys.iter().map(|key| &key.expr)),
            other => refuse_if(other.is_some(), "a clause")?,
        }
        lowered.limit = limit;
        lowered.add_tail(self.list(tail, depth)?);
        Ok(lowered)
    }

    fn body(&mut self, body: &SetExpr, depth: Depth) -> Lowered<Query> {
        Ok(match body {
            SetExpr::Select(select) => Query::of(self.select(select, depth)?),
            SetExpr::Query(query) => Query::set(vec![self.query(query, depth)?]),
            SetExpr::SetOperation { .. } => {
                // The chain leans left, and is followed in a loop so that its length costs no depth.
                let (mut first, mut operands) = (body, Vec::new());
                while let SetExpr::SetOperation { left, right, .. } = first {
                    operands.push(self.body(right, depth.deeper()?)?);
                    first = left;
                }
                operands.push(self.body(first, depth)?);
                Query::set(operands)
            }
            SetExpr::Values(values) => {
                let outputs = self.list(values.rows.iter().flat_map(|row| &row.content), depth)?;
                Query::of(Select { outputs, ..Select::default() })
            }
            SetExpr::Table(table) => {
                let path = table.schema_name.iter().chain(&table.table_name).map(|part| self.name(part)).collect();
                let from = vec![Source::new(Rows::Named(path))];
                Query::of(Select { from, outputs: vec![Expr::Star(Vec::new())], ..Select::default() })
            }
            SetExpr::Insert(change) | SetExpr::Update(change) | SetExpr::Delete(change) | SetExpr::Merge(change) => {
                self.change(change, depth)?
            }
        })
    }

    fn select(&mut self, select: &ast::Select, depth: Depth) -> Lowered<Select> {
        refuse_if(is_foreign(select), "a clause")?;
        let mut lowered = Select::default();
        if select.into.is_some() {
            self.statement.write("SELECT INTO");
            self.statement.opaque = true;
        }
        self.outputs(&select.projection, depth, &mut lowered)?;
        self.sources(&select.from, depth, &mut lowered)?;
        lowered.filter = select.selection.as_ref().map(|filter| self.expression(filter, depth)).transpose()?;
        lowered.distinct = select.distinct.is_some();
        let ast::GroupByExpr::Expressions(keys, modifiers) = &select.group_by else {
            return Err(Unreadable::unsupported("a clause"));
        };
        refuse_if(modifiers.iter().any(|modifier| *modifier != ast::GroupByWithModifier::Rollup), "a clause")?;
        lowered.grouped = !keys.is_empty();
        lowered.clauses.extend(self.list(keys.iter().chain(&select.having), depth)?);
        for window in &select.named_window {
            if let ast::NamedWindowExpr::WindowSpec(window) = &window.1 {
                lowered.clauses.extend(self.window(window, depth)?);
            }
        }
        Ok(lowered)
    }

    pub(super) fn outputs(&mut self, items: &[SelectItem], depth: Depth, select: &mut Select) -> Lowered<()> {
        for item in items {
            select.outputs.push(match item {
                SelectItem::UnnamedExpr(value) => self.expression(value, depth)?,
                SelectItem::ExprWithAlias { expr, alias } => {
                    select.aliases.insert(self.name(alias));
                    self.expression(expr, depth)?
                }
                SelectItem::Wildcard(_) => Expr::Star(Vec::new()),
                SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    Expr::Star(self.path(name)?)
                }
                _ => return Err(Unreadable::unsupported("a column")),
            });
        }
        Ok(())
    }

    pub(super) fn sources(&mut self, from: &[ast::TableWithJoins], depth: Depth, select: &mut Select) -> Lowered<()> {
        for item in from {
            self.source(&item.relation, depth, select)?;
            for join in &item.joins {
                self.source(&join.relation, depth, select)?;
                match constraint(&join.join_operator)? {
                    JoinConstraint::On(condition) => select.clauses.push(self.expression(condition, depth)?),
                    JoinConstraint::Using(columns) | JoinConstraint::UsingAlias(columns, _) => {
                        select.clauses.extend(self.columns(columns)?);
                    }
                    // In SQLite a comma binds as tightly as JOIN, so every table before counts.
                    JoinConstraint::Natural => select.from.iter_mut().for_each(|source| source.exposed = true),
                    JoinConstraint::None => {}
                }
            }
        }
        Ok(())
    }

    fn source(&mut self, factor: &TableFactor, depth: Depth, select: &mut Select) -> Lowered<()> {
        let (rows, alias) = match factor {
            TableFactor::Table { name, .. } if self.is_dual(name) => return Ok(()),
            TableFactor::Table {
                name, alias, args, with_hints, version: None, json_path: None, sample: None, ..
            } if with_hints.is_empty() => {
                (self.table(name, args.as_ref().map(|args| args.args.as_slice()), depth)?, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let query = self.query(subquery, depth)?;
                (
                    if *lateral { Rows::Lateral(Expr::subquery(Usage::Value, query)) } else { Rows::Derived(query) },
                    alias,
                )
            }
            TableFactor::JsonTable { json_expr, alias, .. } => {
                (Rows::Function(Expr::call("json_table".to_owned(), vec![self.expression(json_expr, depth)?])), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let start = select.from.len();
                self.sources(std::slice::from_ref(table_with_joins), depth.deeper()?, select)?;
                for source in select.from.iter_mut().skip(start) {
                    source.names.extend(alias.as_ref().map(|alias| self.name(&alias.name)));
                }
                return refuse_if(alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()), "an alias");
            }
            _ => return Err(Unreadable::unsupported("a source of rows")),
        };
        let mut source = Source::new(rows);
        if let Some(alias) = alias {
            (source.names, source.exposed) = (vec![self.name(&alias.name)], !alias.columns.is_empty());
        }
        select.from.push(source);
        Ok(())
    }

    pub(super) fn table(
        &mut self,
        name: &ast::ObjectName,
        call: Option<&[ast::FunctionArg]>,
        depth: Depth,
    ) -> Lowered<Rows> {
        Ok(match call {
            Some(arguments) => Rows::Function(Expr::call(self.function_name(name)?, self.arguments(arguments, depth)?)),
            None => Rows::Named(self.path(name)?),
        })
    }

    fn is_dual(&self, name: &ast::ObjectName) -> bool {
        self.dialect == Dialect::Mysql && name.to_string().eq_ignore_ascii_case("dual")
    }
}

fn is_foreign(select: &ast::Select) -> bool {
    matches!(select.distinct, Some(ast::Distinct::On(_)))
        || select.flavor != ast::SelectFlavor::Standard
        || select.top.is_some()
        || select.exclude.is_some()
        || select.prewhere.is_some()
        || select.qualify.is_some()
        || !(select.lateral_views.is_empty() && select.connect_by.is_empty())
        || !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty())
}

fn constraint(operator: &Join) -> Lowered<&JoinConstraint> {
    match operator {
        Join::Join(constraint) | Join::Inner(constraint) | Join::CrossJoin(constraint) => Ok(constraint),
        Join::Left(constraint) | Join::LeftOuter(constraint) | Join::StraightJoin(constraint) => Ok(constraint),
        Join::Right(constraint) | Join::RightOuter(constraint) | Join::FullOuter(constraint) => Ok(constraint),
        _ => Err(Unreadable::unsupported("a join")),
    }
}

/// The literal limit, and the expressions in the clauses that set it.
fn limit(query: &ast::Query) -> Lowered<(Option<u64>, Vec<&ast::Expr>)> {
    let (count, offset) = match &query.limit_clause {
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
            refuse_if(!limit_by.is_empty(), "a clause")?;
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
        None => (None, None),
    };
    let literal = |count: &ast::Expr| match count {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => digits.parse().ok(),
        _ => None,
    };
    let fetched = query.fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref());
    let limit = match &query.fetch {
        None => count.and_then(literal),
        Some(fetch) if fetch.with_ties || fetch.percent || count.is_some() => None,
        Some(_) => fetched.map_or(Some(1), literal),
    };
    Ok((limit, [count, offset, fetched].into_iter().flatten().collect()))
}
