//! Tools that the manifest declares whole, and that callgate runs itself: a fixed statement or request, checked at load.

mod mirror;
pub(crate) mod rights;
mod statement;

use std::time::Duration;

use callgate_sql::Template;
use serde_json::{Value, json};
use toml::Spanned;

pub(crate) use self::mirror::check as check_mirror;
use crate::manifest::{self, Effect, Request, RowScope, SourceKind, TargetKind, TimeFormat};
use crate::source::File;
use crate::text::{quoted, suggestion};
use crate::{Problem, Tool};

/// The argument of a tool that takes free SQL.
pub const SQL_ARGUMENT: &str = "sql";

#[derive(Debug)]
pub struct Declared {
    pub action: Action,
    pub scope: Option<RowScope>,
    /// The two arguments of its time range, and how they are bound.
    pub times: Option<([String; 2], TimeFormat)>,
    /// For a tool on a mirror.
    pub max_age: Option<Duration>,
    /// Its source is the one for writes.
    pub writes: bool,
    /// Those that its statement names.
    pub tables: Vec<String>,
    /// Stands for all of this in an approval's binding.
    pub(crate) identity: Value,
}

#[derive(Debug)]
pub enum Action {
    Statement(Template),
    FreeSql,
    Request(Box<Request>),
}

/// One tool's entry, with what it takes to point at a fault in it.
#[derive(Clone, Copy)]
struct Entry<'a> {
    file: File<'a>,
    upstream: &'a manifest::Upstream,
    name: &'a Spanned<String>,
    tool: &'a manifest::Tool,
}

impl Declared {
    /// Nothing for a tool of any other upstream.
    pub(crate) fn compile(
        file: File<'_>,
        upstream: &manifest::Upstream,
        name: &Spanned<String>,
        tool: &manifest::Tool,
    ) -> Result<Option<Self>, Problem> {
        let entry = Entry { file, upstream, name, tool };
        let Some(kind) = upstream.source_kind() else {
            let declares = tool.statement.is_some() || tool.request.is_some() || tool.free_sql || tool.scope.is_some();
            let help = "set `sqlite`, `postgres`, `mysql` or `http` on the upstream";
            return entry
                .unless(declares || tool.max_age.is_some(), "has settings that only a source's tool can have", help)
                .map(|()| None);
        };
        entry.check_effect()?;
        let (action, tables, scope) = entry.action(kind)?;
        entry.unless(
            (kind == SourceKind::Sqlite || upstream.mirror.is_some())
                && tool.range.as_ref().is_some_and(|range| range.get_ref().format.is_none()),
            "has a `range` with no `format`, and SQLite compares times as they are stored",
            "set `format` to the rows' form: `rfc3339` (2027-01-31T08:00:00Z), `sql` (2027-01-31 08:00:00), `unix` or `unix-ms`",
        )?;
        let default_format = if upstream.dialect() == Some(callgate_sql::Dialect::Mysql) {
            TimeFormat::Sql
        } else {
            TimeFormat::Rfc3339
        };
        let times = tool
            .range
            .as_ref()
            .map(Spanned::get_ref)
            .map(|range| ([range.from.clone(), range.to.clone()], range.format.unwrap_or(default_format)));
        let identity = json!([
            tool.statement.as_ref().map(Spanned::get_ref),
            tool.request.as_ref().map(Spanned::get_ref),
            scope,
            upstream.sqlite,
            upstream.connection(),
            upstream.http.as_ref().map(|base| (base.get_ref(), &upstream.post)),
        ]);
        let max_age = upstream.mirror.as_ref().map(|mirror| tool.max_age.map_or(mirror.max_age(), |span| span.0));
        Ok(Some(Self { action, scope, times, max_age, writes: upstream.writes, tables, identity }))
    }

    /// What a client is shown, before `params` narrow it.
    pub(crate) fn definition(&self, tool: &manifest::Tool) -> Value {
        let mut schema = json!({ "type": "object", "properties": {} });
        if let (Action::FreeSql, Some(members)) = (&self.action, schema.as_object_mut()) {
            members.insert(
                "properties".into(),
                json!({ SQL_ARGUMENT: { "type": "string", "description": "One SELECT" } }),
            );
            members.insert("required".into(), json!([SQL_ARGUMENT]));
        }
        let names =
            tool.range.iter().flat_map(|range| [(&range.get_ref().from, "Start"), (&range.get_ref().to, "End")]);
        for (name, end) in names {
            let description = format!(
                "{end} of the period: 2026-05-01T12:00:00Z, a date, today, yesterday, now, or a time ago such as 24h"
            );
            let time = json!({ "type": "string", "maxLength": 64, "description": description });
            schema.get_mut("properties").and_then(Value::as_object_mut).map(|all| all.insert(name.clone(), time));
        }
        json!({ "inputSchema": schema, "annotations": { "readOnlyHint": !self.writes, "openWorldHint": false } })
    }
}

impl Entry<'_> {
    fn problem(self, what: &str, help: impl Into<String>) -> Problem {
        self.file.problem(self.name.span(), format!("the tool {} {what}", quoted(self.name.get_ref()))).help(help)
    }

    fn unless(self, faulty: bool, what: &str, help: &str) -> Result<(), Problem> {
        if faulty { Err(self.problem(what, help)) } else { Ok(()) }
    }

    fn check_effect(self) -> Result<(), Problem> {
        let (Self { upstream, tool, .. }, reads) = (self, self.tool.effect == Effect::Read);
        let apart = "writes are a source of their own, with `writes = true` and another account";
        self.unless(!reads && !upstream.writes, "is no read, and its source only reads", apart)?;
        self.unless(
            reads && upstream.writes,
            "is a read on the source for writes",
            "declare it on a source that only reads",
        )?;
        let unasked = tool.approval.as_ref().is_some_and(|consent| consent.0.is_none());
        self.unless(
            upstream.writes && unasked,
            "cannot do without approval",
            "every call to a source for writes needs one",
        )?;
        self.unless(tool.max_age.is_some() && upstream.mirror.is_none(), "has a `max_age`", "that needs a `mirror`")
    }

    /// With the tables that it names, and the scope that holds for it.
    fn action(self, kind: SourceKind) -> Result<(Action, Vec<String>, Option<RowScope>), Problem> {
        let (Self { upstream, tool, .. }, scope) = (self, self.tool.scope.clone());
        let setting = scope.as_ref().and_then(|scope| scope.setting.as_ref());
        let is_postgres = upstream.dialect() == Some(callgate_sql::Dialect::Postgres);
        self.unless(
            setting.is_some() && !is_postgres,
            "has a `setting`",
            "only PostgreSQL itself has row-level security",
        )?;
        let own_setting =
            |name: &String| name.contains('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        self.unless(
            setting.is_some_and(|name| !own_setting(name)),
            "has a `setting` of the server's",
            "name one of your own, such as \"app.sites\"",
        )?;
        match (&tool.statement, &tool.request, tool.free_sql, upstream.dialect()) {
            (Some(text), None, false, Some(dialect)) => {
                let (template, analysis) = statement::compile(self.file, text, upstream, dialect)?;
                let names: Vec<_> = template.slots().map(|slot| slot.name.clone()).collect();
                let scope = statement::scope(self, &template, &analysis)?;
                self.check_names(&names, text.span(), scope.as_ref())?;
                Ok((Action::Statement(template), analysis.tables, scope))
            }
            (None, Some(request), false, None) if kind == SourceKind::Http => {
                let (names, column) =
                    (request.get_ref().names(), scope.as_ref().and_then(|scope| scope.column.as_deref()));
                let checked =
                    request.get_ref().check(upstream, column).and(request.get_ref().check_params(&tool.params));
                checked.map_err(|fault| self.file.problem(request.span(), fault))?;
                self.check_names(&names, request.span(), scope.as_ref())?;
                // An API may ignore a filter that it does not know.
                self.unless(
                    scope.is_some() && column.is_none() && !upstream.writes,
                    "has a scope with no `column`",
                    "name the field that each row is checked by",
                )?;
                self.unless(
                    upstream.writes && scope.as_ref().is_some_and(|scope| !names.contains(&scope.attribute)),
                    "writes with no regard to its scope",
                    "use the attribute in the request",
                )?;
                Ok((Action::Request(request.get_ref().clone().into()), Vec::new(), scope))
            }
            (None, None, true, Some(_)) => {
                self.unless(
                    upstream.writes,
                    "takes free SQL on a source for writes",
                    "declare each write as a `statement`",
                )?;
                let mut tables = upstream.mirror.iter().flat_map(|mirror| mirror.table.values());
                self.unless(
                    tables.any(|table| table.scope.is_some()),
                    "takes free SQL on a mirror with scoped tables",
                    "declare each read as a `statement`",
                )?;
                let secured = scope.as_ref().is_none_or(|scope| scope.setting.is_some() && scope.column.is_none());
                self.unless(
                    !secured,
                    "takes free SQL, which can name any column as it likes",
                    "only row-level security can scope it: give `scope` a `setting` and no `column`",
                )?;
                Ok((Action::FreeSql, Vec::new(), scope))
            }
            (.., Some(_)) => Err(self.problem(
                "must say what it runs, in exactly one way",
                "set `statement = \"SELECT …\"`, or `free_sql = true`",
            )),
            (.., None) => Err(self.problem("must say what it requests", "set `request = { path = \"/…\" }`")),
        }
    }

    /// Every name that is used must be declared, and every parameter used: one that filtered nothing would mislead.
    fn check_names(
        self,
        used: &[String],
        span: std::ops::Range<usize>,
        scope: Option<&RowScope>,
    ) -> Result<(), Problem> {
        let times = self.tool.range.iter().flat_map(|range| [&range.get_ref().from, &range.get_ref().to]);
        let params = self.tool.params.keys().map(Spanned::get_ref).chain(times).map(String::as_str);
        let attribute = scope.map(|scope| scope.attribute.as_str());
        if let Some(name) = params.clone().find(|name| Some(*name) == attribute) {
            return Err(self.problem(
                &format!("has a parameter {}, which its scope binds", quoted(name)),
                "the model must not set it; give the parameter another name",
            ));
        }
        if let Some(name) = used.iter().find(|name| !params.clone().chain(attribute).any(|known| known == *name)) {
            let problem =
                self.file.problem(span, format!("{} is neither in `params` nor the scope's attribute", quoted(name)));
            return Err(problem.help(suggestion(name, params.chain(attribute))));
        }
        if let Some(name) = params.clone().find(|name| !used.iter().any(|other| other == name)) {
            return Err(self.problem(&format!("never uses its parameter {}", quoted(name)), "use it, or take it out"));
        }
        let is_time = |name: &str| {
            self.tool
                .range
                .iter()
                .any(|range| [&range.get_ref().from, &range.get_ref().to].iter().any(|own| *own == name))
        };
        match self
            .tool
            .params
            .iter()
            .find(|(name, param)| param.r#type.is_none() && param.r#enum.is_none() && !is_time(name.get_ref()))
        {
            Some((name, _)) => Err(self.file.problem(name.span(), "this parameter has no `type`")),
            None => Ok(()),
        }
    }
}

impl Tool {
    /// No wildcard grants such a tool.
    pub fn takes_free_sql(&self) -> bool {
        self.runs.as_ref().is_some_and(|runs| matches!(runs.action, Action::FreeSql))
    }

    /// What it takes that lets its caller choose where it goes or what it runs.
    pub fn free_form(&self) -> Option<&'static str> {
        self.declared.iter().find_map(|target| match target.kind {
            TargetKind::Sql => Some("SQL"),
            TargetKind::Url | TargetKind::Host if self.runs.is_none() => Some("URLs"),
            _ => None,
        })
    }

    /// No approval for a limited time covers such a tool.
    pub fn asks_every_time(&self) -> bool {
        self.runs.as_ref().is_some_and(|runs| runs.writes)
    }
}
