//! Lowers PostgreSQL's expressions.

use squawk_parser::SyntaxKind as K;

use super::syntax::Node;
use super::{Lowered, Lowering};
use crate::Unreadable;
use crate::limits::Depth;
use crate::tree::{Call, Expr, Usage};

impl Lowering {
    pub(super) fn expression(&mut self, node: &Node, depth: Depth) -> Lowered<Expr> {
        let mut found = Vec::new();
        self.search(node, depth, &mut found)?;
        Ok(if found.len() == 1 { found.swap_remove(0) } else { Expr::Other(found) })
    }

    /// Adds the outermost expressions below a node.
    pub(super) fn operands(&mut self, node: &Node, depth: Depth, found: &mut Vec<Expr>) -> Lowered<()> {
        if node.kind == K::LOCKING_CLAUSE {
            let strength = node.nodes().next().map(Node::path).unwrap_or_default();
            self.statement.write(&format!("FOR {}", strength.join(" ").to_uppercase()));
            return Ok(());
        }
        node.nodes().try_for_each(|part| self.search(part, depth, found))
    }

    fn search(&mut self, node: &Node, depth: Depth, found: &mut Vec<Expr>) -> Lowered<()> {
        let expression = match node.kind {
            K::LITERAL => Expr::Literal,
            K::NAME_REF if is_value_keyword(node) => Expr::call(node.first_word(), Vec::new()),
            K::NAME_REF | K::COLUMN_NAME_REF => Expr::Column(vec![node.first_word()]),
            K::TARGET if node.has(K::STAR) => Expr::Star(Vec::new()),
            K::FIELD_EXPR => self.field(node, depth.deeper()?)?,
            K::CALL_EXPR => self.call(node, depth.deeper()?)?,
            K::BIN_EXPR => self.chain(node, depth.deeper()?)?,
            K::PAREN_EXPR | K::CAST_EXPR | K::PREFIX_EXPR | K::POSTFIX_EXPR | K::BETWEEN_EXPR => {
                self.operation(node, depth.deeper()?)?
            }
            K::ARRAY_EXPR | K::CASE_EXPR | K::TUPLE_EXPR | K::INDEX_EXPR | K::SLICE_EXPR | K::COLLATE => {
                let mut operands = self.list(node, depth.deeper()?)?;
                if node.kind == K::ARRAY_EXPR && node.has(K::L_PAREN) {
                    use_as(Usage::Array, &mut operands);
                }
                Expr::Other(operands)
            }
            K::OPERATOR_CALL => match node.find(K::OP).map(Node::path).unwrap_or_default().as_slice() {
                [schema, symbol @ ..] if node.find(K::PATH_REF).is_some() && schema != "pg_catalog" => {
                    Expr::call(format!("operator({schema}.{})", symbol.concat()), Vec::new())
                }
                _ => return Ok(()),
            },
            K::PATH_TYPE => {
                let name = node.child(K::PATH_REF).and_then(|path| path.path().pop());
                self.statement.catalogue |= name.is_some_and(|name| names_catalogue_objects(&name));
                return self.operands(node, depth, found);
            }
            K::RELATION_NAME_REF | K::GRAPH_TABLE_FN => return Err(Unreadable::unsupported("a use of a table")),
            _ if node.is_query() => Expr::subquery(Usage::Value, self.query(node, depth)?),
            _ => return self.operands(node, depth, found),
        };
        found.push(expression);
        Ok(())
    }

    fn list(&mut self, node: &Node, depth: Depth) -> Lowered<Vec<Expr>> {
        let mut operands = Vec::new();
        self.operands(node, depth, &mut operands)?;
        Ok(operands)
    }

    fn operation(&mut self, node: &Node, depth: Depth) -> Lowered<Expr> {
        let mut operands = self.list(node, depth)?;
        let keeps_literal = node.kind == K::CAST_EXPR || node.has(K::MINUS) || node.has(K::PLUS);
        Ok(match node.kind {
            K::PAREN_EXPR if operands.len() == 1 => Expr::Parenthesised(Box::new(operands.swap_remove(0))),
            _ if keeps_literal && operands.iter().all(Expr::is_literal) => Expr::Literal,
            _ => Expr::operation(operands),
        })
    }

    /// A chain of operators leans left, and is followed in a loop so that its length costs no depth.
    fn chain(&mut self, node: &Node, depth: Depth) -> Lowered<Expr> {
        let (mut first, mut links) = (node, Vec::new());
        while let Some((left, link)) = first.children.split_first().filter(|_| first.kind == K::BIN_EXPR) {
            links.push(link);
            first = left;
        }
        let mut left = self.expression(first, depth)?;
        for link in links.into_iter().rev() {
            let mut right = Vec::new();
            let mut rest = link;
            // The parser lets `||` and its like lean right instead.
            while let [operator, next] = rest
                && let Some((operand, following)) = next.children.split_first()
                && next.kind == K::BIN_EXPR
                && [Some(operator), following.first()]
                    .iter()
                    .all(|sign| sign.is_some_and(|sign| sign.kind == K::CUSTOM_OP))
            {
                self.search(operand, depth, &mut right)?;
                rest = following;
            }
            rest.iter().try_for_each(|part| self.search(part, depth, &mut right))?;
            let operator = link.first().map(|operator| operator.kind);
            if right.len() > 1 {
                right = vec![Expr::operation(right)];
            }
            for right in right {
                left = match (operator, right) {
                    (Some(K::OR_KW), right) => left.or(right),
                    (Some(K::AND_KW), right) => left.and(right),
                    (Some(K::EQ), right) => left.equals(right),
                    (Some(K::IN_KW), Expr::Other(list)) if link.iter().any(|part| part.kind == K::TUPLE_EXPR) => {
                        left.among(list)
                    }
                    (Some(K::IN_KW), right) => left.equals(right),
                    (_, right) => left.operator(right),
                };
            }
        }
        Ok(left)
    }

    fn field(&mut self, node: &Node, depth: Depth) -> Lowered<Expr> {
        let mut parts = node.nodes();
        let (Some(base), name) = (parts.next(), parts.next().map(Node::first_word)) else { return Ok(Expr::Literal) };
        let value = match base.kind {
            K::NAME_REF => Expr::Column(vec![base.first_word()]),
            _ => self.expression(base, depth)?,
        };
        Ok(match (value, name) {
            (Expr::Column(path), None) => Expr::Star(path),
            (Expr::Column(mut path), Some(name)) => {
                path.push(name);
                Expr::Column(path)
            }
            (value, None) => Expr::Other(vec![value]),
            (value, Some(name)) => Expr::Field(Box::new(value), name),
        })
    }

    fn call(&mut self, node: &Node, depth: Depth) -> Lowered<Expr> {
        let mut parts = node.nodes();
        let Some(callee) = parts.next() else { return Ok(Expr::Literal) };
        let (name, mut arguments) = match callee.kind {
            K::NAME_REF => (callee.first_word(), Vec::new()),
            K::FIELD_EXPR => match self.field(callee, depth)? {
                Expr::Column(path) => (function_name(&path), Vec::new()),
                _ => return Err(Unreadable::unsupported("a call")),
            },
            K::GRAPH_TABLE_FN => return Err(Unreadable::unsupported("a call")),
            _ if node.has(K::ARG_LIST) => return Err(Unreadable::unsupported("a call")),
            // A form with a grammar of its own, such as EXTRACT(... FROM ...).
            _ => (callee.first_word(), self.list(callee, depth)?),
        };
        parts.try_for_each(|part| self.search(part, depth, &mut arguments))?;
        match callee.kind {
            K::EXISTS_FN => use_as(Usage::Exists, &mut arguments),
            K::JSON_ARRAY_FN => use_as(Usage::Array, &mut arguments),
            _ => {}
        }
        Ok(match callee.kind {
            K::EXISTS_FN | K::ANY_FN | K::ALL_FN | K::SOME_FN => Expr::Other(arguments),
            _ => Expr::Call(Call { name, arguments, windowed: node.has(K::OVER_CLAUSE) }),
        })
    }
}

/// Whether this is a reserved word that calls a function without parentheses.
pub(super) fn is_value_keyword(node: &Node) -> bool {
    const WORDS: &str = "current_catalog current_date current_role current_schema current_time current_timestamp \
        current_user localtime localtimestamp session_user user";
    let text = node.first_token().text;
    WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(text)) && node.path().len() == 1
}

fn use_as(wanted: Usage, operands: &mut [Expr]) {
    for operand in operands {
        match operand {
            Expr::Subquery(usage, _) => *usage = wanted,
            Expr::Parenthesised(inner) => use_as(wanted, std::slice::from_mut(inner)),
            _ => {}
        }
    }
}

/// Only `pg_catalog` holds built-in functions. A name in any other schema keeps its prefix, and is on no list.
fn function_name(path: &[String]) -> String {
    match path {
        [schema, name] if schema == "pg_catalog" => name.clone(),
        _ => path.join("."),
    }
}

/// Whether a cast to this type, or to an array of it, looks a name up in the catalogue.
fn names_catalogue_objects(type_name: &str) -> bool {
    const OBJECTS: &str = "class collation config dictionary namespace oper operator proc procedure role type";
    let object = type_name.trim_start_matches('_').strip_prefix("reg");
    object.is_some_and(|object| OBJECTS.split(' ').any(|known| known == object))
}
