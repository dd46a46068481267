//! `callgate.toml` as it is written. Every table refuses keys that it does not know.

mod assistant;
mod data;
pub mod http;
mod log;
mod oidc;
mod people;
mod source;
mod store;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use self::assistant::{Assistant, Language, ToolCalls};
pub use self::data::{Budget, Detect, Exception, Exceptions, Label};
pub use self::http::Request;
pub use self::log::{Age, Checkpoints, Log};
pub use self::oidc::{Oidc, Operators, TokenClaims, spellings};
pub use self::people::{Approvals, Axis, Bounded, Consent, Quorum, Risk, Role, Webhook};
pub use self::source::{Attribute, Mirror, MirroredTable, Range, RowScope, SourceKind, TimeFormat};
pub use self::store::Store;
pub use self::upstream::{
    OAuth, PerUser, Relay, Setting, Upstream, is_loopback, is_loopback_host, is_secure, names_a_secret,
};
use crate::source::File;
use crate::text::{closest, quoted, suggestion};
use crate::words;
use crate::{Problem, Problems};

pub type Table<T> = BTreeMap<Spanned<String>, T>;
pub type List = Vec<Spanned<String>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub environment: String,
    pub timezone: Option<Spanned<String>>,
    pub upstream: Table<Upstream>,
    pub agent: Table<Agent>,
    pub user: Table<User>,
    pub detect: Detect,
    pub approvals: Approvals,
    pub risk: Risk,
    pub log: Log,
    pub store: Option<Store>,
    pub oidc: Option<Oidc>,
    pub assistant: Option<Assistant>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub effect: Effect,
    pub category: Option<String>,
    pub approval: Option<Consent>,
    pub description: Option<String>,
    pub timeout: Option<Span>,
    #[serde(default)]
    pub targets: Table<TargetKind>,
    /// Arguments that look like targets and are not.
    #[serde(default)]
    pub plain: List,
    /// Path arguments that name the folder to work in, which the tool neither moves nor deletes.
    #[serde(default)]
    pub works_in: List,
    /// Arguments that name files or folders in the working folder, which the tool searches or stages whole.
    #[serde(default)]
    pub takes_in: List,
    #[serde(default)]
    pub params: Table<Param>,
    #[serde(default)]
    pub returns: BTreeSet<Label>,
    /// Classes of data that it may be sent, plain or as placeholders.
    #[serde(default)]
    pub accepts: Exceptions,
    /// Classes of data that are not masked in its results.
    #[serde(default)]
    pub reveals: Exceptions,
    pub flow_approval: Option<bool>,
    pub max_rows: Option<NonZeroU64>,
    pub max_bytes: Option<NonZeroU64>,
    /// Its results go into the log, and not only their digest and size.
    #[serde(default)]
    pub keep_result: bool,
    pub range: Option<Spanned<Range>>,
    /// These five are for a source's tools.
    pub statement: Option<Spanned<String>>,
    pub request: Option<Spanned<Request>>,
    #[serde(default)]
    pub free_sql: bool,
    pub scope: Option<RowScope>,
    pub max_age: Option<Span>,
}

/// JSON Schema keywords that narrow one argument, and how a value is brought within them.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Param {
    pub r#type: Option<JsonType>,
    pub description: Option<String>,
    pub r#enum: Option<Vec<toml::Value>>,
    pub r#const: Option<toml::Value>,
    pub minimum: Option<toml::Value>,
    pub maximum: Option<toml::Value>,
    pub exclusive_minimum: Option<toml::Value>,
    pub exclusive_maximum: Option<toml::Value>,
    pub min_length: Option<u64>,
    pub max_length: Option<u64>,
    pub pattern: Option<String>,
    pub min_items: Option<u64>,
    pub max_items: Option<u64>,
    pub items: Option<Box<Param>>,
    pub default: Option<toml::Value>,
    #[serde(skip_serializing)]
    pub required: Option<bool>,
    #[serde(skip_serializing)]
    pub clamp: bool,
    #[serde(skip_serializing)]
    pub coerce: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub tools: List,
    pub paths: Option<List>,
    pub hosts: Option<List>,
    pub emails: Option<List>,
    pub names: Option<List>,
    pub tables: Option<List>,
    pub resources: Option<List>,
    pub prompts: Option<List>,
    pub commands: Option<List>,
    pub groups: Vec<String>,
    /// The people who answer for it.
    pub owners: Vec<String>,
    /// The axes that the operator declares.
    pub risk: BTreeMap<Axis, Bounded<3>>,
    pub read_only: bool,
    pub require_user: bool,
    pub rate: Option<Rate>,
    pub concurrency: Option<NonZeroUsize>,
    pub task: Table<Task>,
}

/// A list that a task leaves out stays as its agent has it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    pub tools: Option<List>,
    pub paths: Option<List>,
    pub hosts: Option<List>,
    pub emails: Option<List>,
    pub names: Option<List>,
    pub tables: Option<List>,
    pub resources: Option<List>,
    pub prompts: Option<List>,
    pub commands: Option<List>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub groups: Vec<String>,
    /// Any other key. One that no tool is scoped by is reported at load.
    #[serde(flatten)]
    pub attributes: BTreeMap<String, Attribute>,
}

words! {
    /// What a tool does to the world. The operator declares it; a server's own annotations are not trusted.
    Effect { Read = "read", Write = "write", Delete = "delete", Send = "send", Execute = "execute" }
}

impl Effect {
    /// Such a tool needs approval unless it says otherwise.
    pub fn is_high_impact(self) -> bool {
        matches!(self, Self::Delete | Self::Send | Self::Execute)
    }
}

words! {
    /// What an argument points at.
    TargetKind { Path = "path", Url = "url", Host = "host", Email = "email", Name = "name", Table = "table", Sql = "sql", Shell = "shell" }
}

words! {
    JsonType {
        String = "string", Integer = "integer", Number = "number", Boolean = "boolean", Array = "array",
        Object = "object",
    }
}

/// A length of time, such as `"30s"`, `"5m"` or `"90d"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl Span {
    pub fn millis(self) -> i64 {
        i64::try_from(self.0.as_millis()).unwrap_or(i64::MAX)
    }
}

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exact = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        match text.parse().and_then(exact) {
            Ok(duration) if duration.is_positive() => Ok(Self(duration.unsigned_abs())),
            _ => Err(format!("{} is not a length of time such as \"30s\", \"5m\", \"12h\" or \"90d\"", quoted(text))),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Calls in a length of time, such as `"100/m"` or `"20/10s"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate {
    pub calls: NonZeroU32,
    pub per: Duration,
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = |(calls, per): (&str, &str)| {
            let span = per.trim().parse::<Span>().or_else(|_| format!("1{}", per.trim()).parse());
            Some(Self { calls: calls.trim().parse().ok()?, per: span.ok()?.0 })
        };
        text.split_once('/')
            .and_then(parse)
            .ok_or_else(|| format!("{} is not a rate such as \"100/m\" or \"20/10s\"", quoted(&text)))
    }
}

impl Tool {
    pub(crate) fn plain_read() -> Self {
        let (targets, params) = (Table::new(), Table::new());
        Self {
            effect: Effect::Read,
            category: None,
            approval: None,
            description: None,
            timeout: None,
            targets,
            plain: List::new(),
            works_in: List::new(),
            takes_in: List::new(),
            params,
            returns: BTreeSet::new(),
            accepts: Vec::new(),
            reveals: Vec::new(),
            flow_approval: None,
            max_rows: None,
            max_bytes: None,
            range: None,
            statement: None,
            request: None,
            free_sql: false,
            scope: None,
            max_age: None,
            keep_result: false,
        }
    }
}

impl Manifest {
    pub fn parse(name: &str, text: &str) -> Result<Self, Problems> {
        let file = File { name, text };
        let mut manifest: Self = from_toml(name, text)?;
        for (name, tool) in
            manifest.upstream.values_mut().flat_map(|upstream| &mut upstream.tool).filter(|(_, tool)| tool.free_sql)
        {
            tool.targets.insert(Spanned::new(name.span(), crate::SQL_ARGUMENT.to_owned()), TargetKind::Sql);
        }
        for (name, upstream) in manifest.upstream.iter_mut().filter(|(_, upstream)| upstream.editor) {
            upstream.in_process = true;
            for (tool, entry) in from_toml::<Table<Tool>>("the editor's tools", include_str!("editor.toml"))? {
                upstream.tool.entry(Spanned::new(name.span(), tool.into_inner())).or_insert(entry);
            }
        }
        let mut problems = Problems::default();
        for (name, upstream) in &manifest.upstream {
            if let Err(problem) = upstream.check(file, name) {
                problems.push(problem);
            }
            if upstream.per_user() == Some(PerUser::Exchange)
                && manifest.oidc.as_ref().is_none_or(|oidc| oidc.audience.is_none())
            {
                problems.push(file.problem(
                    name.span(),
                    "this upstream exchanges users' tokens, which needs [oidc] with an `audience`",
                ));
            }
        }
        if let Err(problem) = manifest.approvals.check(file).and_then(|()| manifest.log.check(file)) {
            problems.push(problem);
        }
        if let Some(Err(problem)) = manifest.assistant.as_ref().map(|assistant| assistant.check(file, &manifest.agent))
        {
            problems.push(problem);
        }
        if let Some(Err(problem)) = manifest.store.as_ref().map(|store| store.check(file)) {
            problems.push(problem);
        }
        if let Some(Err(problem)) = manifest.oidc.as_ref().map(|oidc| oidc.check(file, &manifest.agent)) {
            problems.push(problem);
        }
        problems.or(manifest)
    }

    /// The users in a group.
    pub fn members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a str> {
        let members = self.user.iter().filter(move |(_, user)| user.groups.iter().any(|name| name == group));
        members.map(|(name, _)| name.get_ref().as_str())
    }

    /// The identity provider's groups that the bundle may name.
    pub fn provider_groups(&self) -> &[String] {
        self.oidc.as_ref().map_or(&[], |oidc| &oidc.groups)
    }

    /// The files that hold credentials or a source's data, as written.
    pub(crate) fn secret_files(&self) -> impl Iterator<Item = &str> {
        let settings = self
            .upstream
            .values()
            .flat_map(Upstream::settings)
            .chain(self.approvals.settings())
            .chain(self.log.settings())
            .chain(self.oidc.iter().flat_map(Oidc::settings))
            .chain(self.store.iter().flat_map(Store::settings))
            .chain(self.assistant.iter().flat_map(|assistant| &assistant.key));
        let files =
            settings.filter_map(|setting| if let Setting::File { path, .. } = setting { Some(path) } else { None });
        // A tool that could open a source's file would get around its scope.
        let data = self
            .upstream
            .values()
            .flat_map(|entry| entry.sqlite.iter().chain(entry.mirror.iter().flat_map(|mirror| &mirror.file)));
        files.chain(data).map(String::as_str)
    }
}

/// Reads any TOML file that people write, with its fault in their words.
pub fn from_toml<T: serde::de::DeserializeOwned>(name: &str, text: &str) -> Result<T, Problem> {
    toml::from_str(text).map_err(|error| explain(File { name, text }, &error))
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a suggestion.
fn explain(file: File<'_>, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or_default();
    let message = error.message();
    let mut names = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), names.next()) {
        (Some(kind @ ("unknown field" | "unknown variant")), Some(word)) => {
            let noun = if kind == "unknown field" { "key" } else { "value" };
            let follows_dot = file.text.get(..span.start).is_some_and(|before| before.ends_with('.'));
            let mut help = suggestion(word, names.clone());
            if follows_dot && closest(word, names).is_none() {
                help.push_str("; a name that holds a dot needs quotes, as in tool.\"math.hypot\"");
            }
            if matches!(word, "environment" | "timezone") {
                help = "this key belongs at the top of the file, before any [table]".to_owned();
            }
            file.problem(span, format!("unknown {noun} {}", quoted(word))).help(help)
        }
        (Some("missing field"), Some("effect")) => file
            .problem(span, "this tool does not declare its effect")
            .help("add `effect = \"read\"`, or \"write\", \"delete\", \"send\" or \"execute\""),
        _ if message.ends_with("expected a sequence") => {
            file.problem(span, "a list is needed here").help("put the value in brackets: [\"first\", \"second\"]")
        }
        _ if message.ends_with("expected a map") => {
            file.problem(span, "a table is needed here").help("write { name = \"value\" }")
        }
        _ if message.contains("integer") && message.ends_with("expected a string") => file
            .problem(span, "text is needed here")
            .help("put it in quotes; a length of time has a unit, as in \"30s\""),
        _ if file
            .text
            .get(span.start..)
            .and_then(|rest| rest.lines().next())
            .is_some_and(|line| line.contains(['\u{a0}', '“', '”'])) =>
        {
            file.problem(span, message).help("this line has a non-breaking space or curly quotes; type plain ones")
        }
        _ => file.problem(span, message),
    }
}
