//! SQLite and MySQL, which share a parser: from text to the common tree.
//!
//! That parser accepts the syntax of many other servers too. Whatever has no case here is refused.

mod calls;
mod changes;
mod expressions;
mod queries;
mod quoting;
mod tokens;

use sqlparser::ast::{self, ObjectName};
use sqlparser::dialect::{MySqlDialect, SQLiteDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::limits::{self, Depth, MAX_DEPTH};
use crate::tree::{Query, Rows, Select, Source, Statement};
use crate::{Dialect, Unreadable};

type Lowered<T> = Result<T, Unreadable>;

/// First words of statements that are never reads, and whose tables are not looked for.
const COMMANDS: &str = "alter analyze attach backup begin binlog cache call change check checksum commit deallocate \
    detach do end execute flush get grant handler help import install kill load lock optimize pragma prepare purge \
    reindex release rename repair reset resignal revoke rollback savepoint set show shutdown signal start stop \
    uninstall unlock use vacuum xa";

pub(crate) fn read(sql: &str, dialect: Dialect) -> Lowered<Statement> {
    let grammar: &dyn sqlparser::dialect::Dialect =
        if dialect == Dialect::Mysql { &MySqlDialect {} } else { &SQLiteDialect {} };
    let tokens = tokens::read(sql, dialect, grammar)?;
    let mut lowering = Lowering { dialect, statement: Statement { kind: tokens.first_word, ..Statement::default() } };
    if COMMANDS.split(' ').any(|word| word == lowering.statement.kind) {
        lowering.command();
        return Ok(lowering.statement);
    }
    // The parser limits its own recursion, in large frames. Dropping a long chain takes many small ones.
    let stack = 256 * 1024 + tokens.joints.min(4 * MAX_DEPTH) * 128 * 1024 + tokens.joints * 1024;
    limits::contain(stack, || {
        let mut parser = Parser::new(grammar).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens.list);
        let parsed = parser.parse_statement();
        let stop = parser.peek_token();
        match parsed {
            Ok(parsed) if stop.token == Token::EOF => lowering.statement.query = lowering.statement(&parsed)?,
            Err(ParserError::RecursionLimitExceeded) => return Err(Unreadable::TooDeep),
            _ if stop.token == Token::EOF => return Err(Unreadable::at("a syntax error", sql, sql.len())),
            _ => return Err(tokens::error_at("a syntax error", stop.span.start)),
        }
        Ok(lowering.statement)
    })
}

struct Lowering {
    dialect: Dialect,
    statement: Statement,
}

impl Lowering {
    fn statement(&mut self, statement: &ast::Statement) -> Lowered<Query> {
        let depth = Depth::default();
        match statement {
            ast::Statement::Query(query) => {
                self.statement.kind = changes::kind(&query.body).to_owned();
                self.query(query, depth)
            }
            ast::Statement::Explain { analyze, statement, options: None, .. } => {
                let query = self.statement(statement)?;
                if *analyze {
                    self.statement.write("EXPLAIN ANALYZE");
                }
                (self.statement.kind, self.statement.planned) = ("explain".to_owned(), !analyze);
                Ok(query)
            }
            ast::Statement::ExplainTable { table_name, .. } => {
                (self.statement.kind, self.statement.planned) = ("explain".to_owned(), true);
                self.touching([table_name])
            }
            ast::Statement::Truncate(truncate) => {
                self.statement.write("TRUNCATE");
                self.touching(truncate.table_names.iter().map(|target| &target.name))
            }
            ast::Statement::Drop { object_type: ast::ObjectType::Table, names, .. } => {
                self.statement.write("DROP");
                self.touching(names)
            }
            ast::Statement::CreateTable(create) => {
                self.command();
                self.statement.created.push(self.path(&create.name)?);
                create.query.as_ref().map_or_else(|| Ok(Query::default()), |query| self.query(query, depth))
            }
            ast::Statement::CreateView(create) => {
                self.command();
                self.query(&create.query, depth)
            }
            ast::Statement::Insert(_) | ast::Statement::Update(_) | ast::Statement::Delete(_) => {
                self.change(statement, depth)
            }
            _ => {
                self.command();
                Ok(Query::default())
            }
        }
    }

    fn command(&mut self) {
        self.statement.write(&self.statement.kind.to_uppercase());
        self.statement.opaque = true;
    }

    fn touching<'a>(&self, tables: impl IntoIterator<Item = &'a ObjectName>) -> Lowered<Query> {
        let from = tables.into_iter().map(|name| Ok(Source::new(Rows::Changed(self.path(name)?))));
        Ok(Query::of(Select { from: from.collect::<Lowered<_>>()?, changes: true, ..Select::default() }))
    }

    /// Folds the name of a table. MySQL on Linux tells `Orders` from `orders`.
    fn name(&self, name: &ast::Ident) -> String {
        if self.dialect == Dialect::Mysql { name.value.clone() } else { name.value.to_ascii_lowercase() }
    }

    fn path(&self, name: &ObjectName) -> Lowered<Vec<String>> {
        let parts = name.0.iter().map(|part| part.as_ident().map(|part| self.name(part)));
        parts.collect::<Option<_>>().ok_or_else(|| Unreadable::unsupported("a name"))
    }
}

/// Refuses syntax that belongs to other servers.
fn refuse_if(foreign: bool, what: &str) -> Lowered<()> {
    if foreign { Err(Unreadable::unsupported(what)) } else { Ok(()) }
}
