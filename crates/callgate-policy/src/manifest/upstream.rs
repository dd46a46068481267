//! `[upstream.NAME]`: where tools live, how to reach them, and which parts of MCP are relayed.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use url::Url;

use super::{Budget, Label, List, Span, Table, Tool};
use crate::Problem;
use crate::source::File;
use crate::text::{quoted, words_of};
use crate::words;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    pub command: Option<Vec<Setting>>,
    pub url: Option<Spanned<String>>,
    /// The tools run in the caller's own process, which asks `/v1/decisions` first.
    pub in_process: bool,
    /// It stands for an editor's built-in tools, which `callgate hook` asks about.
    pub editor: bool,
    /// Each of these four makes it a source, whose tools are declared whole.
    pub sqlite: Option<String>,
    pub postgres: Option<Setting>,
    pub mysql: Option<Setting>,
    pub http: Option<Spanned<String>>,
    /// The source for changes, every call to which needs approval.
    pub writes: bool,
    pub connections: Option<std::num::NonZeroUsize>,
    pub mirror: Option<super::Mirror>,
    /// Put before each tool's and prompt's name for MCP clients.
    pub prefix: String,
    pub remote_paths: Option<bool>,
    pub timeout: Option<Span>,
    pub relay: BTreeSet<Relay>,
    pub env: Table<Setting>,
    pub headers: Table<Setting>,
    pub ca: Option<String>,
    /// These three are for an HTTP source.
    pub inject: super::http::Inject,
    pub post: BTreeMap<String, super::http::Post>,
    pub plain_http: bool,
    pub oauth: Option<OAuth>,
    /// What every tool and relayed read of this upstream returns.
    pub returns: BTreeSet<Label>,
    /// What is written there can be read by outsiders.
    pub public: bool,
    /// Counts in the risk score of every agent that reaches it.
    pub critical: bool,
    pub sql_dialect: Option<callgate_sql::Dialect>,
    pub sql_functions: List,
    pub sensitive_tables: Vec<String>,
    pub restricted_columns: Vec<String>,
    pub max_rows: Option<NonZeroU64>,
    pub max_bytes: Option<NonZeroU64>,
    pub budget: Budget,
    pub tool: Table<Tool>,
}

words! {
    /// A part of MCP besides tools.
    Relay {
        Resources = "resources", Prompts = "prompts", Completion = "completion", Logging = "logging",
        Sampling = "sampling", Elicitation = "elicitation", Roots = "roots",
    }
}

/// A value that is given outright, or a secret that is named by where it is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Setting {
    Text(String),
    Env { name: String, prefix: String },
    File { path: String, prefix: String },
}

/// A client that was registered with the upstream's authorization server beforehand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<Setting>,
    pub scopes: Vec<String>,
    /// For a server that needs the exact address to which it sends the browser back.
    pub redirect_port: u16,
    pub per_user: Option<PerUser>,
    /// What an exchange asks for, in place of the upstream's address.
    pub audience: Option<String>,
}

crate::words! {
    /// How each user gets a token of their own for an upstream.
    PerUser { Exchange = "exchange", Grant = "grant" }
}

impl TryFrom<toml::Value> for Setting {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        const FORM: &str =
            "write \"text\", { env = \"VARIABLE\" } or { file = \"path\" }; the last two may have a `prefix`";
        let toml::Value::Table(mut table) = value else {
            return value.as_str().map(|text| Self::Text(text.to_owned())).ok_or(FORM);
        };
        let mut take = |key| table.remove(key).map(|value| value.as_str().map(str::to_owned).ok_or(FORM)).transpose();
        let (env, file, prefix) = (take("env")?, take("file")?, take("prefix")?.unwrap_or_default());
        match (env, file, table.is_empty()) {
            (Some(name), None, true) => Ok(Self::Env { name, prefix }),
            (None, Some(path), true) => Ok(Self::File { path, prefix }),
            _ => Err(FORM),
        }
    }
}

impl Setting {
    /// Fails if a secret is given outright.
    pub(super) fn check_secret(&self, file: File<'_>, span: std::ops::Range<usize>, what: &str) -> Result<(), Problem> {
        let Self::Text(_) = self else { return Ok(()) };
        let problem = file.problem(span, format!("{what} is a credential, and bundles are copied into the log"));
        Err(problem.without_excerpt().help("name it instead: { env = \"VARIABLE\" } or { file = \"path\" }"))
    }
}

impl Upstream {
    /// Whether path arguments name files on another machine, where links cannot be followed.
    pub fn paths_are_remote(&self) -> bool {
        let remote = || self.address().is_some_and(|url| !is_loopback(&url));
        self.remote_paths.unwrap_or_else(remote)
    }

    pub fn per_user(&self) -> Option<PerUser> {
        self.oauth.as_ref()?.per_user
    }

    fn written_address(&self) -> Option<&Spanned<String>> {
        self.url.as_ref().or(self.http.as_ref())
    }

    pub fn address(&self) -> Option<Url> {
        Url::parse(self.written_address()?.get_ref()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = &Setting> {
        let oauth = self.oauth.iter().filter_map(|oauth| oauth.client_secret.as_ref());
        self.env
            .values()
            .chain(self.headers.values())
            .chain(self.inject.settings())
            .chain(oauth)
            .chain(self.command.iter().flatten())
            .chain(self.connection())
    }

    pub(super) fn check(&self, file: File<'_>, name: &Spanned<String>) -> Result<(), Problem> {
        let problem = |what: &str| file.problem(name.span(), format!("upstream {} {what}", quoted(name.get_ref())));
        let legal = |text: &str| text.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
        if name.get_ref().is_empty() || !legal(name.get_ref()) {
            return Err(problem("has a name that cannot start a tool id").help("use letters, digits, `_` and `-`"));
        }
        if !self.prefix.is_ascii() || !legal(&self.prefix) {
            return Err(problem("has a prefix that clients would refuse").help("use A-Z, a-z, 0-9, `_` and `-`"));
        }
        if usize::from(self.command.is_some())
            + usize::from(self.url.is_some())
            + usize::from(self.in_process)
            + self.source_kinds().count()
            != 1
        {
            return Err(problem("must say where its tools are, in exactly one way")
                .help("set `command = [\"program\", \"argument\"]`, `url = \"https://…\"`, `in_process = true`, or for a source `sqlite`, `postgres`, `mysql` or `http`"));
        }
        if self.command.as_ref().is_some_and(|command| {
            command.first().is_none_or(|program| !matches!(program, Setting::Text(text) if !text.is_empty()))
        }) {
            return Err(problem("has an empty command").help("write `command = [\"program\", \"argument\"]`"));
        }
        let is_web = self.url.is_some() || self.http.is_some();
        if !is_web
            && (!self.headers.is_empty() || (self.ca.is_some() && self.connection().is_none()) || self.oauth.is_some())
        {
            return Err(problem("has `headers`, `ca` or `oauth`, which need a `url`").help("a command takes `env`"));
        }
        let has_header = self.headers.keys().any(|name| name.get_ref().eq_ignore_ascii_case("authorization"));
        if self.per_user().is_some() && (self.url.is_none() || has_header) {
            return Err(problem("has `per_user`, which needs an MCP server's `url` and no Authorization header"));
        }
        if self
            .oauth
            .as_ref()
            .is_some_and(|oauth| oauth.per_user == Some(PerUser::Exchange) && oauth.client_id.is_none())
        {
            return Err(
                problem("exchanges tokens, and has no `oauth.client_id`").help("register callgate with the provider")
            );
        }
        if (self.command.is_none() && !self.env.is_empty()) || (self.in_process && !self.relay.is_empty()) {
            return Err(
                problem("has a setting that it cannot use").help("`env` needs a `command`, and `relay` an MCP server")
            );
        }
        if let Some(url) = self.written_address().filter(|_| self.address().is_none()) {
            return Err(file.problem(url.span(), "this is not an http or https URL"));
        }
        self.check_source(file, name)?;
        self.check_credentials(file, name)?;
        self.check_http(file, name)
    }

    /// A bundle is copied into the log and into every export, so it must hold no secret.
    fn check_credentials(&self, file: File<'_>, name: &Spanned<String>) -> Result<(), Problem> {
        let held = |span, what: &str| {
            let problem = file.problem(span, format!("{what} holds a credential, and bundles are copied into the log"));
            Err(problem.without_excerpt().help(
                "name it instead, in `command`, `env` or `headers`: { env = \"VARIABLE\" } or { file = \"path\" }",
            ))
        };
        if let Some(url) = self.written_address().filter(|_| self.address().as_ref().is_some_and(holds_credential)) {
            return held(url.span(), "this URL");
        }
        let words = self
            .command
            .iter()
            .flatten()
            .filter_map(|word| if let Setting::Text(text) = word { Some(text) } else { None });
        if words
            .flat_map(|word| word.rsplit('=').next().into_iter().chain([word.as_str()]))
            .any(|word| Url::parse(word).is_ok_and(|url| url.password().is_some()))
        {
            return held(name.span(), "a URL in this upstream's `command`");
        }
        let outright = |setting: &Setting| matches!(setting, Setting::Text(text) if !text.is_empty());
        if let Some((key, _)) = self
            .env
            .iter()
            .chain(&self.headers)
            .find(|(key, setting)| outright(setting) && names_a_secret(key.get_ref()))
        {
            return held(key.span(), &quoted(key.get_ref()));
        }
        if self.oauth.iter().filter_map(|oauth| oauth.client_secret.as_ref()).any(outright) {
            return held(name.span(), "this upstream's `client_secret`");
        }
        Ok(())
    }
}

pub(super) fn holds_credential(url: &Url) -> bool {
    url.password().is_some() || !url.username().is_empty() || url.query_pairs().any(|(key, _)| names_a_secret(&key))
}

pub fn names_a_secret(name: &str) -> bool {
    match words_of(name).as_slice() {
        [.., last]
            if matches!(last.as_str(), "authorization" | "cookie" | "token" | "secret" | "password" | "apikey") =>
        {
            true
        }
        [.., kind, last] => last == "key" && matches!(kind.as_str(), "api" | "access" | "secret" | "private"),
        _ => false,
    }
}

/// Whether what is sent there stays off the network, or is encrypted.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback_host)
}

/// An IPv6 address may have its brackets.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}
