//! PostgreSQL: from text to the common tree.

mod expressions;
mod queries;
mod sources;
mod syntax;
mod tokens;

use std::cell::OnceCell;

use squawk_parser::SyntaxKind as K;

use crate::Unreadable;
use crate::limits::{self, Depth};
use crate::tree::{Expr, Query, Rows, Select, Source, Statement, Usage};
use syntax::Node;

type Lowered<T> = Result<T, Unreadable>;

pub(crate) fn read(sql: &str) -> Lowered<Statement> {
    let joints = tokens::check(sql)?;
    limits::contain(256 * 1024 + joints * 8 * 1024, || {
        let repaired = OnceCell::new();
        let root =
            syntax::parse(sql).or_else(|_| syntax::parse(repaired.get_or_init(|| tokens::without_or_not(sql))))?;
        let mut statements = root.nodes().filter(|node| node.first_word() != ";");
        let node = statements.next().ok_or(Unreadable::Empty)?;
        // The parser takes `SELECT 1 SELECT 2` for two statements.
        if statements.next().is_some() {
            return Err(Unreadable::Several);
        }
        let mut lowering = Lowering { statement: Statement { kind: kind(node), ..Statement::default() } };
        lowering.statement.query = lowering.statement(node)?;
        Ok(lowering.statement)
    })
}

struct Lowering {
    statement: Statement,
}

impl Lowering {
    fn statement(&mut self, node: &Node) -> Lowered<Query> {
        match node.kind {
            K::EXPLAIN => self.explain(node),
            _ if node.is_query() => self.query(node, Depth::default()),
            _ => self.command(node),
        }
    }

    fn explain(&mut self, node: &Node) -> Lowered<Query> {
        let options = node.child(K::EXPLAIN_OPTION_LIST).into_iter().flat_map(Node::nodes);
        let runs = node.has(K::EXPLAIN_ANALYZE) || options.into_iter().any(turns_analyze_on);
        let explained = node.nodes().last().ok_or(Unreadable::Empty)?;
        let query = if explained.is_query() { self.statement(explained) } else { self.command(explained) }?;
        if runs {
            self.statement.write("EXPLAIN ANALYZE");
        }
        self.statement.planned = !runs;
        Ok(query)
    }

    /// Anything but a query or a change of rows.
    fn command(&mut self, node: &Node) -> Lowered<Query> {
        self.statement.write(&node.first_word().to_uppercase());
        let mut select = Select { changes: true, ..Select::default() };
        self.gather(node, &mut select)?;
        let names_all_tables = match node.kind {
            K::TRUNCATE | K::DROP_TABLE => !node.has(K::CASCADE),
            K::COPY => node.nodes().all(|part| part.find(K::COPY_PROGRAM).is_none()),
            _ => false,
        };
        self.statement.opaque |= !names_all_tables;
        if let Some(table) = node.child(K::COPY_TABLE).filter(|_| node.has(K::COPY_TO)) {
            match table.child(K::COLUMN_REF_LIST) {
                Some(columns) => self.operands(columns, Depth::default(), &mut select.outputs)?,
                None => select.outputs.push(Expr::Star(Vec::new())),
            }
        }
        Ok(Query::of(select))
    }

    /// Finds the tables and queries in a command. What those queries yield is stored or sent somewhere.
    fn gather(&mut self, node: &Node, select: &mut Select) -> Lowered<()> {
        for part in node.nodes() {
            match part.kind {
                K::TABLE_NAME => select.from.push(Source::new(Rows::Filled(part.path()))),
                K::TABLE_NAME_REF | K::RELATION_NAME_REF => {
                    select.from.push(Source::new(Rows::Changed(part.path())));
                }
                K::WHERE_CLAUSE | K::CALL_EXPR => select.clauses.push(self.expression(part, Depth::default())?),
                _ if part.is_query() => {
                    select.stored.push(Expr::subquery(Usage::Value, self.query(part, Depth::default())?));
                }
                _ => self.gather(part, select)?,
            }
        }
        Ok(())
    }
}

fn kind(node: &Node) -> String {
    match node.kind {
        K::INSERT => "insert".to_owned(),
        K::UPDATE => "update".to_owned(),
        K::DELETE => "delete".to_owned(),
        K::MERGE => "merge".to_owned(),
        _ if node.is_query() => "select".to_owned(),
        _ => node.first_word(),
    }
}

fn turns_analyze_on(option: &Node) -> bool {
    let value = option.child(K::EXPLAIN_OPTION_VALUE).map(Node::first_word);
    matches!(option.first_word().as_str(), "analyze" | "analyse")
        && !matches!(value.as_deref(), Some("false" | "off" | "0"))
}
