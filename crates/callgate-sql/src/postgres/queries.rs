//! Lowers PostgreSQL's queries and changes of rows.
//!
//! A clause with no case of its own is still searched for expressions, so nothing in it goes unseen.

use squawk_parser::SyntaxKind as K;

use super::sources::rename;
use super::syntax::Node;
use super::{Lowered, Lowering};
use crate::limits::Depth;
use crate::tree::{Expr, Query, Rows, Select, Source, Usage};

impl Lowering {
    pub(super) fn query(&mut self, node: &Node, depth: Depth) -> Lowered<Query> {
        // The parser hangs the WITH clause of a set operation on its first operand.
        let mut first = node;
        while let Some(operand) = first.nodes().next().filter(|_| first.kind == K::COMPOUND_SELECT) {
            first = operand;
        }
        let mut query = self.query_after_with(node, depth)?;
        if let Some(with) = first.child(K::WITH_CLAUSE) {
            query.recursive = with.has(K::RECURSIVE_KW);
            for definition in with.nodes() {
                query.with.push(self.definition(definition, depth.deeper()?)?);
            }
        }
        Ok(query)
    }

    fn definition(&mut self, node: &Node, depth: Depth) -> Lowered<(String, Query)> {
        let mut operands = Vec::new();
        for part in node.nodes() {
            if part.is_change() {
                self.statement.write(&format!("{} in a WITH clause", super::kind(part).to_uppercase()));
            }
            if part.is_query() || part.kind == K::PAREN_EXPR {
                operands.push(self.query(part, depth)?);
            }
        }
        let query = if operands.len() == 1 { operands.swap_remove(0) } else { Query::set(operands) };
        Ok((node.first_word(), query))
    }

    fn query_after_with(&mut self, node: &Node, depth: Depth) -> Lowered<Query> {
        let depth = depth.deeper()?;
        let mut tail = Vec::new();
        let mut query = match node.kind {
            K::COMPOUND_SELECT => self.set_operations(node, depth, &mut tail)?,
            K::PAREN_SELECT | K::PAREN_EXPR => {
                let inner = node.nodes().filter(|part| part.kind != K::WITH_CLAUSE && !is_tail(part));
                Query::set(inner.map(|part| self.query(part, depth)).collect::<Lowered<_>>()?)
            }
            _ if node.is_query() => Query::of(self.select(node, depth)?),
            _ => Query::of(Select { outputs: vec![self.expression(node, depth)?], ..Select::default() }),
        };
        let mut limits = Vec::new();
        for clause in node.nodes().filter(|part| is_tail(part)) {
            self.operands(clause, depth, &mut tail)?;
            if matches!(clause.kind, K::LIMIT_CLAUSE | K::FETCH_CLAUSE) {
                limits.push(literal_limit(clause));
            }
        }
        if let [limit] = limits.as_slice() {
            query.limit = *limit;
        }
        query.add_tail(tail);
        Ok(query)
    }

    /// A chain of set operations leans left, and is followed in a loop so that its length costs no depth.
    fn set_operations(&mut self, node: &Node, depth: Depth, tail: &mut Vec<Expr>) -> Lowered<Query> {
        let (mut operands, mut link) = (Vec::new(), node);
        loop {
            let mut parts = link.nodes().filter(|part| !matches!(part.kind, K::UNION | K::INTERSECT | K::EXCEPT));
            let Some(first) = parts.next() else { break };
            for part in parts {
                if !is_tail(part) {
                    operands.push(self.query(part, depth)?);
                } else if !std::ptr::eq(link, node) {
                    self.operands(part, depth, tail)?;
                }
            }
            if first.kind != K::COMPOUND_SELECT {
                operands.push(self.query_after_with(first, depth)?);
                break;
            }
            link = first;
        }
        Ok(Query::set(operands))
    }

    fn select(&mut self, node: &Node, depth: Depth) -> Lowered<Select> {
        if node.is_change() {
            self.statement.write(&super::kind(node).to_uppercase());
        }
        let mut select = Select { changes: node.is_change(), ..Select::default() };
        for part in node.nodes().filter(|part| part.kind != K::WITH_CLAUSE && !is_tail(part)) {
            self.clause(node, part, depth, &mut select)?;
        }
        if node.kind == K::TABLE {
            select.outputs.push(Expr::Star(Vec::new()));
        }
        Ok(select)
    }

    fn clause(&mut self, owner: &Node, node: &Node, depth: Depth, select: &mut Select) -> Lowered<()> {
        match node.kind {
            K::SELECT_CLAUSE | K::RETURNING_CLAUSE | K::RELATION_NAME | K::TABLE_RELATION_NAME => {
                node.nodes().try_for_each(|part| self.clause(owner, part, depth, select))?;
            }
            K::RELATION_NAME_REF | K::TABLE_NAME_REF => {
                let revisits = owner.child(K::ON_CONFLICT_CLAUSE).is_some_and(|on| !on.has(K::CONFLICT_DO_NOTHING));
                select.from.push(Source::new(match owner.kind {
                    K::TABLE => Rows::Named(node.path()),
                    K::INSERT if !revisits => Rows::Filled(node.path()),
                    _ => Rows::Changed(node.path()),
                }));
            }
            K::REQUIRED_AS_ALIAS | K::OPTIONAL_AS_ALIAS => rename(node, &mut select.from, false),
            // This gives the changed row other names.
            K::RETURNING_OPTION_LIST => select.from.iter_mut().take(1).for_each(|target| target.exposed = true),
            K::INTO_CLAUSE => {
                self.statement.write("SELECT INTO");
                self.statement.created.extend(node.child(K::TABLE_NAME).map(Node::path));
            }
            K::TARGET_LIST | K::ROW_LIST => self.operands(node, depth, &mut select.outputs)?,
            K::FROM_CLAUSE | K::USING_CLAUSE | K::USING_ON_CLAUSE => {
                node.nodes().try_for_each(|item| self.source(item, depth, select))?;
            }
            K::WHERE_CLAUSE => select.filter = Some(self.expression(node, depth)?),
            K::SET_CLAUSE | K::ON_CONFLICT_CLAUSE => self.operands(node, depth, &mut select.stored)?,
            K::MERGE_WHEN_MATCHED | K::MERGE_WHEN_NOT_MATCHED_SOURCE | K::MERGE_WHEN_NOT_MATCHED_TARGET => {
                self.operands(node, depth, &mut select.stored)?;
            }
            _ if node.is_query() => select.stored.push(Expr::subquery(Usage::Value, self.query(node, depth)?)),
            _ => {
                select.grouped |= node.kind == K::GROUP_BY_CLAUSE;
                select.distinct |= node.kind == K::DISTINCT_CLAUSE;
                self.operands(node, depth, &mut select.clauses)?;
            }
        }
        Ok(())
    }
}

fn is_tail(node: &Node) -> bool {
    matches!(node.kind, K::ORDER_BY_CLAUSE | K::LOCKING_CLAUSE | K::LIMIT_CLAUSE | K::OFFSET_CLAUSE | K::FETCH_CLAUSE)
}

fn literal_limit(clause: &Node) -> Option<u64> {
    let mut parts = clause.nodes().map(|part| (part.kind, part.first_token().text));
    match (parts.next()?, parts.next()) {
        ((K::FETCH_ONLY, _), None) => Some(1),
        ((K::LITERAL, digits), None | Some((K::FETCH_ONLY, _))) => digits.parse().ok(),
        _ => None,
    }
}
