//! Lowers the items of PostgreSQL's `FROM` clause.

use squawk_parser::SyntaxKind as K;

use super::expressions::is_value_keyword;
use super::syntax::Node;
use super::{Lowered, Lowering};
use crate::limits::{self, Depth};
use crate::tree::{Expr, Rows, Select, Source, Usage};

impl Lowering {
    pub(super) fn source(&mut self, node: &Node, depth: Depth, select: &mut Select) -> Lowered<()> {
        let start = select.from.len();
        let mut parts = node.nodes().filter(|part| part.kind != K::FROM_ALIAS);
        match node.kind {
            K::JOIN_EXPR => self.joins(node, depth.deeper()?, select)?,
            K::ON_CLAUSE | K::JOIN_USING_CLAUSE => self.operands(node, depth, &mut select.clauses)?,
            K::JOIN_INNER | K::JOIN_LEFT | K::JOIN_RIGHT | K::JOIN_FULL | K::JOIN_CROSS => {}
            K::PAREN_FROM_ITEM | K::PAREN_EXPR => {
                parts.try_for_each(|part| self.source(part, depth.deeper()?, select))?;
                if node.has(K::LATERAL_KW) {
                    let made: Vec<_> = select.from.drain(start..).map(make_lateral).collect();
                    select.from.extend(made);
                }
            }
            K::RELATION_FROM_ITEM => parts.try_for_each(|part| match part.kind {
                K::RELATION_NAME_REF if is_value_keyword(part) => {
                    select.from.push(Source::new(Rows::Function(Expr::call(part.first_word(), Vec::new()))));
                    Ok(())
                }
                K::RELATION_NAME_REF => {
                    select.from.push(Source::new(Rows::Named(part.path())));
                    Ok(())
                }
                _ => self.operands(part, depth, &mut select.clauses),
            })?,
            _ if node.is_query() => select.from.push(Source::new(Rows::Derived(self.query(node, depth)?))),
            _ => select.from.push(Source::new(Rows::Function(self.expression(node, depth)?))),
        }
        if let Some(alias) = node.child(K::FROM_ALIAS) {
            let sources = select.from.get_mut(start..).unwrap_or_default();
            rename(alias, sources, sources.len() > 1);
        }
        Ok(())
    }

    fn joins(&mut self, node: &Node, depth: Depth, select: &mut Select) -> Lowered<()> {
        let (start, mut first, mut joins) = (select.from.len(), node, Vec::new());
        while let Some(left) = first.nodes().next().filter(|_| first.kind == K::JOIN_EXPR) {
            joins.extend(first.nodes().skip(1).collect::<Vec<_>>().into_iter().rev());
            first = left;
        }
        self.source(first, depth, select)?;
        for join in joins.into_iter().rev() {
            join.nodes().try_for_each(|part| self.source(part, depth, select))?;
            if join.has(K::NATURAL_KW) {
                select.from.iter_mut().skip(start).for_each(|source| source.exposed = true);
            }
            limits::check_sources(select.from.len())?;
        }
        Ok(())
    }
}

fn make_lateral(source: Source) -> Source {
    match source.rows {
        Rows::Derived(query) => Source { rows: Rows::Lateral(Expr::subquery(Usage::Value, query)), ..source },
        _ => source,
    }
}

/// The conditions inside a join still use the old names, so a join's alias is added to them.
pub(super) fn rename(alias: &Node, sources: &mut [Source], is_join: bool) {
    for source in sources {
        if let Some(name) = alias.child(K::TABLE_ALIAS) {
            if !is_join {
                source.names.clear();
            }
            source.names.push(name.first_word());
        }
        source.exposed |= alias.has(K::COLUMN_LIST) || alias.has(K::COLUMN_DEF_LIST);
    }
}
