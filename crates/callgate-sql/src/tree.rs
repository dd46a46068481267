//! The tree that every dialect is lowered into. It keeps what the judgement needs, with names already folded.

use std::collections::BTreeSet;

#[derive(Default)]
pub(crate) struct Statement {
    pub(crate) kind: String,
    pub(crate) writes: Option<String>,
    pub(crate) opaque: bool,
    /// Reads the catalogue by a way other than a table or a function, such as a cast.
    pub(crate) catalogue: bool,
    /// Only a plan is returned.
    pub(crate) planned: bool,
    /// Tables that are created from the rows of the query.
    pub(crate) created: Vec<Vec<String>>,
    pub(crate) query: Query,
}

impl Statement {
    /// Notes a construct that is not a read. The first one is reported.
    pub(crate) fn write(&mut self, construct: &str) {
        self.writes.get_or_insert_with(|| construct.to_owned());
    }
}

#[derive(Default)]
pub(crate) struct Query {
    pub(crate) with: Vec<(String, Query)>,
    pub(crate) recursive: bool,
    pub(crate) body: Body,
    /// `ORDER BY` and the like after a set operation or a parenthesis.
    pub(crate) tail: Vec<Expr>,
    pub(crate) limit: Option<u64>,
}

impl Query {
    pub(crate) fn of(select: Select) -> Self {
        Self { body: Body::Select(Box::new(select)), ..Self::default() }
    }

    pub(crate) fn set(operands: Vec<Query>) -> Self {
        Self { body: Body::Set(operands), ..Self::default() }
    }

    pub(crate) fn add_tail(&mut self, tail: Vec<Expr>) {
        match &mut self.body {
            Body::Select(select) => select.clauses.extend(tail),
            Body::Set(_) => self.tail.extend(tail),
        }
    }
}

pub(crate) enum Body {
    Select(Box<Select>),
    /// The operands of set operations, or one query in parentheses.
    Set(Vec<Query>),
}

impl Default for Body {
    fn default() -> Self {
        Self::Set(Vec::new())
    }
}

/// A `SELECT`, a `VALUES` list or a change, whose outputs are what it has after `RETURNING`.
#[derive(Default)]
pub(crate) struct Select {
    pub(crate) from: Vec<Source>,
    pub(crate) outputs: Vec<Expr>,
    /// The names given to outputs, which SQLite lets `WHERE` use.
    pub(crate) aliases: BTreeSet<String>,
    /// What a change stores.
    pub(crate) stored: Vec<Expr>,
    pub(crate) filter: Option<Expr>,
    /// Join conditions, grouping, sorting: whatever else is evaluated and not returned.
    pub(crate) clauses: Vec<Expr>,
    pub(crate) changes: bool,
    pub(crate) grouped: bool,
    pub(crate) distinct: bool,
}

pub(crate) struct Source {
    pub(crate) rows: Rows,
    /// Its own name or alias, and the aliases of the joins around it.
    pub(crate) names: Vec<String>,
    /// Its columns are used without being named: by an alias list or a natural join.
    pub(crate) exposed: bool,
}

impl Source {
    pub(crate) fn new(rows: Rows) -> Self {
        let name = match &rows {
            Rows::Named(path) | Rows::Changed(path) | Rows::Filled(path) => path.last(),
            _ => None,
        };
        Self { names: name.cloned().into_iter().collect(), rows, exposed: false }
    }
}

pub(crate) enum Rows {
    /// A table, or a `WITH` query of that name.
    Named(Vec<String>),
    /// The table that a statement changes, which is never a `WITH` query.
    Changed(Vec<String>),
    /// The table of a plain `INSERT`, which can return only the rows that it adds.
    Filled(Vec<String>),
    Derived(Query),
    Lateral(Expr),
    Function(Expr),
}

impl Rows {
    pub(crate) fn is_target(&self) -> bool {
        matches!(self, Self::Changed(_) | Self::Filled(_))
    }
}

pub(crate) enum Expr {
    Literal,
    Column(Vec<String>),
    /// A column or a string, as the schema or the server's mode decides. It is no bound and is not reported, but
    /// counts as a use of a restricted column.
    Word(String),
    /// `*`, after these qualifiers.
    Star(Vec<String>),
    /// `(value).name`, which PostgreSQL may also read as `name(value)`.
    Field(Box<Expr>, String),
    Call(Call),
    /// A column that equals a literal, or one of a list of literals.
    Equals(Vec<String>),
    /// Branches joined by `OR`, each of terms joined by `AND`.
    Logic(Vec<Vec<Expr>>),
    Parenthesised(Box<Expr>),
    Subquery(Usage, Box<Query>),
    Other(Vec<Expr>),
}

pub(crate) struct Call {
    pub(crate) name: String,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) windowed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    Value,
    /// All its rows become one value.
    Array,
    Exists,
}

impl Expr {
    pub(crate) fn call(name: String, arguments: Vec<Expr>) -> Self {
        Self::Call(Call { name, arguments, windowed: false })
    }

    pub(crate) fn subquery(usage: Usage, query: Query) -> Self {
        Self::Subquery(usage, Box::new(query))
    }

    pub(crate) fn is_literal(&self) -> bool {
        match self {
            Self::Parenthesised(inner) => inner.is_literal(),
            other => matches!(other, Self::Literal),
        }
    }

    pub(crate) fn or(self, right: Self) -> Self {
        let mut branches = self.into_branches();
        branches.extend(right.into_branches());
        Self::Logic(branches)
    }

    pub(crate) fn and(self, right: Self) -> Self {
        let mut branches = self.into_branches();
        let mut following = right.into_branches().into_iter();
        if let (Some(last), Some(first)) = (branches.last_mut(), following.next()) {
            last.extend(first);
        }
        branches.extend(following);
        Self::Logic(branches)
    }

    pub(crate) fn equals(self, right: Self) -> Self {
        match (self, right) {
            (Self::Column(path), value) | (value, Self::Column(path)) if value.is_literal() => Self::Equals(path),
            (left, right) => left.operator(right),
        }
    }

    pub(crate) fn among(self, list: Vec<Self>) -> Self {
        match self {
            Self::Column(path) if list.iter().all(Self::is_literal) => Self::Equals(path),
            left => left.operator(Self::Other(list)),
        }
    }

    /// Any operator that binds more tightly than `AND`.
    ///
    /// Parsers let some of these take too much, and read `a BETWEEN 1 AND 2 OR b` as `a BETWEEN 1 AND (2 OR b)`.
    /// That would hide a branch, so an operator is given only the term next to it.
    pub(crate) fn operator(self, right: Self) -> Self {
        match (self, right) {
            (Self::Logic(mut branches), right) => {
                let last = branches.last_mut().and_then(Vec::pop).unwrap_or(Self::Literal);
                Self::Logic(branches).and(last.operator(right))
            }
            (left, Self::Logic(mut branches)) => {
                if let Some(first) = branches.first_mut().and_then(|terms| terms.first_mut()) {
                    *first = left.operator(std::mem::replace(first, Self::Literal));
                }
                Self::Logic(branches)
            }
            (Self::Other(mut operands), right) => {
                operands.push(right);
                Self::Other(operands)
            }
            (left, right) => Self::Other(vec![left, right]),
        }
    }

    /// Such an operator with any number of operands. With one, it may stand on either side.
    pub(crate) fn operation(operands: Vec<Self>) -> Self {
        let unary = operands.len() == 1;
        operands.into_iter().chain(unary.then_some(Self::Literal)).fold(Self::Other(Vec::new()), Self::operator)
    }

    fn into_branches(self) -> Vec<Vec<Self>> {
        match self {
            Self::Logic(branches) => branches,
            term => vec![vec![term]],
        }
    }
}
