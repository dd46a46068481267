//! Lowers the function calls of SQLite and MySQL.

use sqlparser::ast::{self, Expr as E, FunctionArgExpr, FunctionArgumentClause as Clause};

use super::{Lowered, Lowering, refuse_if};
use crate::limits::Depth;
use crate::tree::{Call, Expr, Usage};
use crate::{Dialect, Unreadable};

impl Lowering {
    pub(super) fn call(&mut self, function: &ast::Function, depth: Depth) -> Lowered<Expr> {
        refuse_if(function.parameters != ast::FunctionArguments::None, "a call")?;
        let name = self.function_name(&function.name)?;
        let mut keys: Vec<&E> = function.within_group.iter().map(|key| &key.expr).collect();
        let mut arguments = match &function.args {
            ast::FunctionArguments::None => vec![Expr::Word(name.clone())],
            ast::FunctionArguments::Subquery(query) => vec![Expr::subquery(Usage::Array, self.query(query, depth)?)],
            ast::FunctionArguments::List(list) => {
                for clause in &list.clauses {
                    match clause {
                        Clause::OrderBy(order) => keys.extend(order.iter().map(|key| &key.expr)),
                        Clause::Limit(count) => keys.push(count),
                        Clause::Separator(_) | Clause::IgnoreOrRespectNulls(_) | Clause::JsonReturningClause(_) => {}
                        _ => return Err(Unreadable::unsupported("a call")),
                    }
                }
                match list.args.as_slice() {
                    [ast::FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" => Vec::new(),
                    arguments => self.arguments(arguments, depth)?,
                }
            }
        };
        arguments.extend(self.list(keys.into_iter().chain(function.filter.as_deref()), depth)?);
        if let Some(ast::WindowType::WindowSpec(window)) = &function.over {
            arguments.extend(self.window(window, depth)?);
        }
        Ok(Expr::Call(Call { name, arguments, windowed: function.over.is_some() }))
    }

    /// In MySQL a quoted name can call a stored function in place of a built-in one, so it keeps its quotes.
    pub(super) fn function_name(&self, name: &ast::ObjectName) -> Lowered<String> {
        let written = self.path(name)?.join(".").to_ascii_lowercase();
        let quoted = name.0.iter().filter_map(|part| part.as_ident()).any(|part| part.quote_style.is_some());
        let shadows = quoted && self.dialect == Dialect::Mysql && !crate::never_allowed(self.dialect, &written);
        Ok(if shadows { format!("`{written}`") } else { written })
    }

    pub(super) fn arguments(&mut self, arguments: &[ast::FunctionArg], depth: Depth) -> Lowered<Vec<Expr>> {
        let lower = |argument: &ast::FunctionArg| match argument {
            ast::FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => self.expression(value, depth),
            _ => Err(Unreadable::unsupported("an argument")),
        };
        arguments.iter().map(lower).collect()
    }

    pub(super) fn window(&mut self, window: &ast::WindowSpec, depth: Depth) -> Lowered<Vec<Expr>> {
        let bounds = window.window_frame.iter().flat_map(|frame| [Some(&frame.start_bound), frame.end_bound.as_ref()]);
        let offsets = bounds.flatten().filter_map(|bound| match bound {
            ast::WindowFrameBound::Preceding(offset) | ast::WindowFrameBound::Following(offset) => offset.as_deref(),
            ast::WindowFrameBound::CurrentRow => None,
        });
        self.list(window.partition_by.iter().chain(window.order_by.iter().map(|key| &key.expr)).chain(offsets), depth)
    }
}
