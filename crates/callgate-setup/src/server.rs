//! One server in an editor's settings: how the manifest starts it, and what the editor is told in its place.
//!
//! Secrets stay where they are. The editor goes on passing them as variables, which the manifest only names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use callgate_policy::Detector;
use callgate_policy::manifest::names_a_secret;
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use crate::{EDITOR, Folders};

type Object = Map<String, Value>;

const ADDRESSES: [&str; 3] = ["url", "httpUrl", "serverUrl"];
const HEADERS: [&str; 2] = ["headers", "http_headers"];

/// `${NAME}`, `${env:NAME}` and `${NAME:-default}`, which the editor fills in.
static VARIABLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}]*))?\}|^\$([A-Z_][A-Z0-9_]*)$").ok());

#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    /// The upstream's keys in the manifest.
    pub launch: Object,
    /// What the editor passes in each variable, before it fills in its own.
    pub variables: BTreeMap<String, String>,
    /// Variables that Codex passes on from its own environment.
    inherited: Vec<String>,
    /// It names the folder that its editor is working in.
    pub follows_editor: bool,
}

impl Server {
    /// Whether an entry already starts callgate.
    pub fn is_wrapped(entry: &Object) -> bool {
        let words = strings(entry.get("args"));
        words.contains(&"mcp") && words.contains(&"--agent")
    }

    /// The manifest and the upstream that a wrapped entry names.
    pub fn wrapped_by(entry: &Object) -> [&str; 2] {
        let words = strings(entry.get("args"));
        ["--config", "--upstream"]
            .map(|flag| words.iter().skip_while(|word| **word != flag).nth(1).copied().unwrap_or_default())
    }

    /// Says why a server cannot be wrapped.
    pub fn read(entry: &Object, folders: &Folders) -> Result<Self, String> {
        let text = |key: &str| entry.get(key).and_then(Value::as_str);
        let pairs = |key: &str| {
            let all =
                entry.get(key).and_then(Value::as_object).into_iter().flatten().filter(|(_, value)| !value.is_null());
            all.map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        };
        let elsewhere = text("cwd")
            .is_some_and(|cwd| cwd != "." && std::path::Path::new(&filled(cwd, folders, &|_| None)) != folders.project);
        match () {
            () if entry.get("disabled") == Some(&json!(true)) || entry.get("enabled") == Some(&json!(false)) => {
                return Err("it is switched off".to_owned());
            }
            () if text("type") == Some("sse") => return Err("it uses the old SSE transport".to_owned()),
            () if elsewhere || entry.contains_key("envFile") => {
                return Err(
                    "it has a `cwd` or an `envFile`, and callgate starts servers in the project with named variables"
                        .to_owned(),
                );
            }
            () => {}
        }
        let inherited = Vec::from_iter(strings(entry.get("env_vars")).into_iter().map(str::to_owned));
        let mut server = Self {
            launch: Object::new(),
            variables: pairs("env").collect(),
            inherited,
            follows_editor: strings(entry.get("args"))
                .iter()
                .any(|word| *word == "." || word.starts_with("./") || word.contains("${workspaceFolder}")),
        };
        if let Some(program) = text("command") {
            let env = Object::from_iter(
                server.variables.keys().chain(&server.inherited).map(|name| (name.clone(), json!({ "env": name }))),
            );
            let given = entry.get("args").and_then(Value::as_array).into_iter().flatten();
            let words = Vec::from_iter(
                [program.to_owned()]
                    .into_iter()
                    .chain(given.map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned))),
            );
            let command = words.iter().enumerate().map(|(at, word)| {
                let word = filled(word, folders, &|_| None);
                let follows = at.checked_sub(1).and_then(|at| words.get(at)).map_or("", String::as_str);
                if may_be_secret(&word, follows) {
                    server.hide(format!("CALLGATE_ARG_{at}"), word)
                } else {
                    word.into()
                }
            });
            let command = command.collect();
            server.launch.insert("command".to_owned(), command);
            server.launch.extend((!env.is_empty()).then(|| ("env".to_owned(), env.into())));
            return Ok(server);
        }
        let address = ADDRESSES.into_iter().find_map(text).ok_or("it has no `command` and no `url`")?;
        let url = url::Url::parse(address).map_err(|_| "its address is no URL")?;
        let parts = url.path().split('/').chain(url.query().unwrap_or_default().split('&'));
        if url.password().is_some()
            || !url.username().is_empty()
            || address.contains('$')
            || parts.into_iter().any(|part| may_be_secret(part, ""))
        {
            return Err("its address may hold a secret, which would be copied into the bundle".to_owned());
        }
        let mut headers = Object::new();
        for (at, (name, value)) in HEADERS.into_iter().flat_map(pairs).enumerate() {
            headers.insert(name, server.hide(format!("CALLGATE_HEADER_{at}"), value));
        }
        let bearer =
            text("bearer_token_env_var").map(|variable| ("Authorization".to_owned(), variable.to_owned(), "Bearer "));
        for (name, variable, prefix) in
            pairs("env_http_headers").map(|(name, variable)| (name, variable, "")).chain(bearer)
        {
            headers.insert(name, json!({ "env": variable, "prefix": prefix }));
            server.inherited.push(variable);
        }
        server.launch.insert("url".to_owned(), address.into());
        server.launch.extend((!headers.is_empty()).then(|| ("headers".to_owned(), headers.into())));
        Ok(server)
    }

    /// What an entry holds that may be a secret, even if it cannot be wrapped.
    pub fn secrets(entry: &Object, folders: &Folders) -> Vec<String> {
        let tables =
            HEADERS.iter().chain(&["env"]).filter_map(|key| entry.get(*key)?.as_object()).flat_map(Object::values);
        let words =
            strings(entry.get("args")).into_iter().chain(ADDRESSES.iter().filter_map(|key| entry.get(*key)?.as_str()));
        let plain =
            tables.filter_map(Value::as_str).chain(words.filter(|word| may_be_secret(word, ""))).map(str::to_owned);
        plain.chain(Self::read(entry, folders).into_iter().flat_map(|server| server.variables.into_values())).collect()
    }

    fn hide(&mut self, variable: String, value: String) -> Value {
        let named = json!({ "env": variable });
        self.variables.insert(variable, value);
        named
    }

    /// The entry that starts callgate in its place. Its name stays, and so do its tools' names.
    pub fn wrap(&self, entry: &Object, program: &str, manifest: &str, upstream: &str) -> Object {
        let mut wrapped = entry.clone();
        let remote = ADDRESSES.iter().chain(&HEADERS).chain(&["bearer_token_env_var", "env_http_headers", "oauth"]);
        remote.for_each(|key| drop(wrapped.shift_remove(*key)));
        wrapped.entry("type").and_modify(|kind| *kind = if *kind == "local" { kind.clone() } else { "stdio".into() });
        wrapped.insert("command".to_owned(), program.into());
        wrapped.insert(
            "args".to_owned(),
            ["mcp", "--agent", EDITOR, "--upstream", upstream, "--config", manifest]
                .into_iter()
                .chain(self.follows_editor.then_some("--this-project"))
                .collect(),
        );
        for (name, value) in &self.variables {
            wrapped
                .entry("env")
                .or_insert_with(|| json!({}))
                .as_object_mut()
                .map(|env| env.entry(name).or_insert_with(|| json!(value)));
        }
        wrapped.extend((!self.inherited.is_empty()).then(|| ("env_vars".to_owned(), json!(self.inherited))));
        wrapped
    }

    /// The variables as the editor would pass them, as far as that can be told outside it.
    pub fn values(&self, folders: &Folders, environment: &dyn Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
        self.variables.iter().map(|(name, value)| (name.clone(), filled(value, folders, environment))).collect()
    }

    pub fn is_local(&self) -> bool {
        let url = self.launch.get("url").and_then(|address| url::Url::parse(address.as_str()?).ok());
        url.is_none_or(|url| callgate_policy::manifest::is_loopback(&url))
    }

    /// Its arguments that are written out.
    pub fn words(&self) -> Vec<&str> {
        let address = self.launch.get("url").and_then(Value::as_str);
        strings(self.launch.get("command")).into_iter().chain(address).collect()
    }
}

fn strings(list: Option<&Value>) -> Vec<&str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).collect()
}

/// A variable that is not known stays as it is written.
fn filled(text: &str, folders: &Folders, environment: &dyn Fn(&str) -> Option<String>) -> String {
    let fill = |found: &Captures<'_>| {
        let group = |at: usize| found.get(at).map(|group| group.as_str());
        let value = match group(1).or(group(3)).unwrap_or_default() {
            "workspaceFolder" => Some(folders.project.to_string_lossy().into_owned()),
            "userHome" => Some(folders.home.to_string_lossy().into_owned()),
            name => environment(name),
        };
        let default = group(2).filter(|_| environment("PATH").is_some());
        value.unwrap_or_else(|| default.or(group(0)).unwrap_or_default().to_owned())
    };
    VARIABLE.as_ref().map_or_else(|| text.to_owned(), |variable| variable.replace_all(text, fill).into_owned())
}

/// A plain argument that is taken for a secret only moves into a variable, so this errs on that side.
fn may_be_secret(word: &str, follows: &str) -> bool {
    static DETECTOR: LazyLock<Option<Detector>> = LazyLock::new(|| Detector::new(&[], &[]).ok());
    let is_secret_name = |name: &str| {
        names_a_secret(name)
            || ["key", "pass", "pwd", "auth", "header", "-H", "-p"].iter().any(|end| name.ends_with(end))
    };
    let is_random = |part: &str| {
        part.len() >= 20
            && part.contains(char::is_numeric)
            && part.contains(char::is_alphabetic)
            && !part.contains(['/', '@'])
    };
    let is_found = || {
        DETECTOR.as_ref().is_none_or(|detector| {
            detector
                .scan_json(&json!(word).to_string(), &mut |_| Some(String::new()))
                .is_ok_and(|masked| masked.is_some())
        })
    };
    word.contains(['$', '{'])
        || (follows.starts_with('-') && is_secret_name(follows))
        || word
            .split([';', '&', '?', ' '])
            .filter_map(|pair| pair.split_once(['=', ':']))
            .any(|(name, _)| is_secret_name(name))
        || url::Url::parse(word).is_ok_and(|url| {
            url.has_host()
                && (url.password().is_some() || url.query().is_some() || url.path().split('/').any(is_random))
        })
        || (is_random(word) && !word.contains("mcp"))
        || is_found()
}
