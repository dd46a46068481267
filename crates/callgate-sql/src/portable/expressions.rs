//! Lowers the expressions of SQLite and MySQL.

use sqlparser::ast::{self, BinaryOperator, Expr as E, InTarget, Value};

use super::{Lowered, Lowering, tokens};
use crate::limits::Depth;
use crate::tree::{Expr, Query, Select, Source, Usage};
use crate::{Dialect, Unreadable};

impl Lowering {
    pub(super) fn list<'a>(&mut self, list: impl IntoIterator<Item = &'a E>, depth: Depth) -> Lowered<Vec<Expr>> {
        list.into_iter().map(|expression| self.expression(expression, depth)).collect()
    }

    pub(super) fn expression(&mut self, expression: &E, depth: Depth) -> Lowered<Expr> {
        let depth = depth.deeper()?;
        Ok(match expression {
            E::Identifier(name) if self.is_reserved(name) => {
                return Err(tokens::error_at("a syntax error", name.span.start));
            }
            E::Identifier(name) => self.column(std::slice::from_ref(name)),
            E::CompoundIdentifier(path) => self.column(path),
            // Under ANSI_QUOTES this is a column.
            E::Value(ast::ValueWithSpan { value: Value::DoubleQuotedString(name), .. }) => Expr::Word(name.to_owned()),
            E::Value(_) => Expr::Literal,
            // SQLite reads `date 'x'` as a column and its alias, and so does MySQL with most type names.
            E::TypedString(typed) => match typed.data_type.to_string().to_lowercase().as_str() {
                "date" | "time" | "timestamp" if self.dialect == Dialect::Mysql => Expr::Literal,
                name => Expr::Word(name.to_owned()),
            },
            E::Prefixed { prefix, value } => Expr::Word(prefix.value.clone()).operator(self.expression(value, depth)?),
            E::Nested(inner) => Expr::Parenthesised(Box::new(self.expression(inner, depth)?)),
            E::BinaryOp { .. } => self.chain(expression, depth)?,
            E::UnaryOp { op: ast::UnaryOperator::Minus, expr } if is_number(expr) => Expr::Literal,
            E::In { expr, target, negated, .. } => {
                match (self.expression(expr, depth)?, self.members(target, depth)?) {
                    (left, list) if *negated => left.operator(Expr::Other(list)),
                    (left, list) => left.among(list),
                }
            }
            E::Function(function) => self.call(function, depth)?,
            E::Exists { subquery, .. } => Expr::subquery(Usage::Exists, self.query(subquery, depth)?),
            E::Subquery(query) => Expr::subquery(Usage::Value, self.query(query, depth)?),
            E::MatchAgainst { columns, .. } => Expr::Other(self.columns(columns)?),
            _ => {
                let (operands, enclosed) = operands(expression)?;
                let operands = self.list(operands, depth)?;
                if enclosed { Expr::Other(operands) } else { Expr::operation(operands) }
            }
        })
    }

    /// A chain of operators leans left, and is followed in a loop so that its length costs no depth.
    fn chain(&mut self, expression: &E, depth: Depth) -> Lowered<Expr> {
        let (mut first, mut links) = (expression, Vec::new());
        while let E::BinaryOp { left, op, right } = first {
            links.push((op, right));
            first = left;
        }
        let mut left = self.expression(first, depth)?;
        for (operator, right) in links.into_iter().rev() {
            let right = self.expression(right, depth)?;
            left = match operator {
                BinaryOperator::Or => left.or(right),
                BinaryOperator::And => left.and(right),
                BinaryOperator::Eq => left.equals(right),

                BinaryOperator::Assignment => {
                    self.statement.write("an assignment to a variable");
                    left.operator(right)
                }
                _ => left.operator(right),
            };
        }
        Ok(left)
    }

    fn members(&mut self, target: &InTarget, depth: Depth) -> Lowered<Vec<Expr>> {
        let query = match target {
            InTarget::List(list) => return self.list(list, depth),
            InTarget::Subquery(query) => self.query(query, depth)?,
            InTarget::Table { name, args } => {
                let from = vec![Source::new(self.table(name, args.as_deref(), depth)?)];
                Query::of(Select { from, outputs: vec![Expr::Star(Vec::new())], ..Select::default() })
            }
            InTarget::Unnest(_) => return Err(Unreadable::unsupported("an expression")),
        };
        Ok(vec![Expr::subquery(Usage::Value, query)])
    }

    pub(super) fn columns(&mut self, names: &[ast::ObjectName]) -> Lowered<Vec<Expr>> {
        names.iter().map(|name| Ok(Expr::Column(self.path(name)?))).collect()
    }

    /// The parser takes a keyword for a column if nothing else fits, and then reads what follows wrongly: in
    /// `SELECT SQL_CACHE * FROM t` it sees a product and an alias.
    fn is_reserved(&self, name: &ast::Ident) -> bool {
        const ALWAYS: &str = "all and as case distinct except from group having in intersect into join limit not on \
            or order select table union unique using values where";
        const MYSQL: &str = "binary distinctrow high_priority interval sql_big_result sql_buffer_result sql_cache \
            sql_calc_found_rows sql_no_cache sql_small_result straight_join";
        let among = |words: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(&name.value));
        name.quote_style.is_none() && (among(ALWAYS) || self.dialect == Dialect::Mysql && among(MYSQL))
    }

    fn column(&mut self, path: &[ast::Ident]) -> Expr {
        let variable = path.first().filter(|first| first.quote_style.is_none() && first.value.starts_with('@'));
        match path {
            _ if variable.is_some() => {
                self.statement.catalogue |= variable.is_some_and(|name| name.value.starts_with("@@"));
                Expr::Other(Vec::new())
            }
            // SQLite reads this as a string if there is no such column.
            [name] if name.quote_style == Some('"') => Expr::Word(name.value.clone()),
            // MariaDB calls these without parentheses.
            [name] if self.dialect == Dialect::Mysql && is_value_keyword(&name.value) => Expr::Word(name.value.clone()),
            // In its Oracle mode, MariaDB advances a sequence this way.
            [.., _, name] if self.dialect == Dialect::Mysql && name.value.eq_ignore_ascii_case("nextval") => {
                Expr::call("nextval".to_owned(), Vec::new())
            }
            _ => {
                let mut path: Vec<_> = path.iter().map(|part| self.name(part)).collect();
                path.last_mut().into_iter().for_each(|name| name.make_ascii_lowercase());
                Expr::Column(path)
            }
        }
    }
}

fn is_number(expression: &E) -> bool {
    matches!(expression, E::Value(ast::ValueWithSpan { value: Value::Number(..), .. }))
}

fn is_value_keyword(name: &str) -> bool {
    const WORDS: [&str; 5] = ["current_role", "current_user", "utc_date", "utc_time", "utc_timestamp"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(name))
}

/// The operands of an expression with no meaning of its own here, and whether its syntax encloses the last one.
fn operands(expression: &E) -> Lowered<(Vec<&E>, bool)> {
    Ok(match expression {
        E::IsFalse(expr) | E::IsNotFalse(expr) | E::IsTrue(expr) | E::IsNotTrue(expr) => (vec![expr], false),
        E::IsNull(expr) | E::IsNotNull(expr) | E::IsUnknown(expr) | E::IsNotUnknown(expr) => (vec![expr], false),
        E::UnaryOp { expr, .. } | E::Collate { expr, .. } => (vec![expr], false),
        E::Interval(interval) => (vec![&interval.value], false),
        E::IsDistinctFrom(left, right) | E::IsNotDistinctFrom(left, right) => (vec![left, right], false),
        E::AnyOp { left, right, .. } | E::AllOp { left, right, .. } => (vec![left, right], false),
        E::RLike { expr, pattern, .. } => (vec![expr, pattern], false),
        E::Between { expr, low, high, .. } => (vec![expr, low, high], false),
        E::Like { expr, pattern, escape_char, .. } => {
            ([expr, pattern].into_iter().chain(escape_char).map(Box::as_ref).collect(), false)
        }
        // `BINARY x` is a cast without parentheses.
        E::Cast { expr, data_type, .. } => (vec![expr], !matches!(data_type, ast::DataType::Binary(_))),
        E::Extract { expr, .. } | E::Ceil { expr, .. } | E::Floor { expr, .. } => (vec![expr], true),
        E::Convert { expr, styles, .. } => (styles.iter().chain([expr.as_ref()]).collect(), true),
        E::Position { expr, r#in } => (vec![expr, r#in], true),
        E::MemberOf(member) => (vec![&member.value, &member.array], false),
        E::Substring { expr, substring_from, substring_for, .. } => {
            ([expr].into_iter().chain(substring_from).chain(substring_for).map(Box::as_ref).collect(), true)
        }
        E::Trim { expr, trim_what, trim_characters, .. } => {
            let values = [expr].into_iter().chain(trim_what).map(Box::as_ref);
            (values.chain(trim_characters.iter().flatten()).collect(), true)
        }
        E::Case { operand, conditions, else_result, .. } => {
            let arms = conditions.iter().flat_map(|arm| [&arm.condition, &arm.result]);
            (arms.chain(operand.as_deref()).chain(else_result.as_deref()).collect(), true)
        }
        E::Tuple(values) => (values.iter().collect(), true),
        _ => return Err(Unreadable::unsupported("an expression")),
    })
}
