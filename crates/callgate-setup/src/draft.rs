//! Writes a first manifest and its rules, from servers' tools and the presets.

use callgate_policy::likely_targets;
use callgate_policy::manifest::{Effect, TargetKind};
use callgate_policy::text::{matches_pieces, words_of};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::classify::classify;
use crate::{EDITOR, Server, is_among};

type Object = Map<String, Value>;

const WIDTH: usize = 110;

pub const HEAD: &str =
    "# Drafted by `callgate init`. Only the tools below exist; after a change, run `callgate reload`.
# A tool that deletes, sends or executes waits for your approval, unless it says `approval = false`.

[log]
keep_payloads = \"30d\"
keep_records = \"30d\"

[approvals]
notify = true
";

pub const PERMIT: &str = "// Whatever the manifest grants, less what follows.\npermit (principal, action, resource);\n";

#[derive(Deserialize)]
pub struct Presets {
    agent: Lists,
    preset: Vec<Preset>,
}

#[derive(Deserialize)]
struct Lists {
    scratch: Vec<String>,
    excluded: Vec<String>,
    commands: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Preset {
    name: String,
    known_by: Vec<String>,
    launched_by: Vec<String>,
    most_tools: Option<usize>,
    /// The folders in the server's arguments are the ones that it is meant to work in.
    grants_arguments: bool,
    upstream: Object,
    all: Object,
    /// Arguments that look like targets and are not.
    plain: Vec<String>,
    /// Arguments that are `name` targets.
    names: Vec<String>,
    tools: std::collections::BTreeMap<String, Object>,
    ask: Vec<Asking>,
}

/// A rule for each tool that is no read and has this argument.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asking {
    id: String,
    reason: String,
    argument: String,
    when: String,
}

#[derive(Default)]
pub struct Drafted {
    /// The upstream's own settings, and its table of tools.
    pub settings: String,
    pub tools: String,
    pub rules: String,
    pub preset: Option<String>,
    pub grants_arguments: bool,
    pub effects: Vec<Effect>,
    /// The tools that ask because they could not be classified.
    pub unsure: Vec<String>,
}

impl Presets {
    /// Without `servers`, only the agent's lists are used.
    pub fn load(servers: bool) -> Result<Self, String> {
        let mut presets: Self = toml::from_str(include_str!("presets.toml")).map_err(|error| error.to_string())?;
        presets.preset.retain(|_| servers);
        Ok(presets)
    }

    pub fn agent(&self, folders: &[String]) -> String {
        let paths = Vec::from_iter(folders.iter().chain(&self.agent.scratch).chain(&self.agent.excluded));
        format!(
            "\n[agent.{EDITOR}]\ntools = [\"*\"]\n# Where it may read and edit. `!` excludes.\npaths = {}\nhosts = [\"*\"]\nemails = [\"*\"]\nnames = [\"*\"]\n\
             tables = [\"*\"]\n# These run unasked, any other asks, and `!` refuses. A push to the default branch asks all the same.\ncommands = {}\n",
            wrapped(paths),
            wrapped(&self.agent.commands)
        )
    }

    /// `owner` is that of the project's own repository.
    pub fn draft(&self, name: &str, server: &Server, tools: &Object, owner: Option<&str>) -> Drafted {
        let fits = |preset: &&Preset| {
            let has_tools = !preset.known_by.is_empty() && preset.known_by.iter().all(|tool| tools.contains_key(tool));
            (has_tools && preset.most_tools.is_none_or(|most| tools.len() <= most))
                || preset.launched_by.iter().any(|word| server.words().iter().any(|own| own.contains(word.as_str())))
        };
        let (found, none) = (self.preset.iter().find(fits), Preset::default());
        let preset = found.unwrap_or(&none);
        let mut drafted = Drafted {
            preset: found.map(|preset| preset.name.clone()),
            grants_arguments: preset.grants_arguments,
            ..Drafted::default()
        };
        drafted.settings = preset.upstream.iter().map(|(key, value)| format!("{key} = {}\n", inline(value))).collect();
        drafted.tools = format!("\n[upstream.{}.tool]\n", key(name));
        for (tool, definition) in tools {
            let (entry, effect, is_sure) = preset.entry(tool, definition, server.is_local());
            let note = if is_sure { "" } else { "  # not known to be safe, so it asks" };
            drafted.tools += &format!("{} = {}{note}\n", key(tool), inline(&entry.into()));
            drafted.effects.push(effect);
            drafted.unsure.extend((!is_sure).then(|| tool.clone()));
        }
        for Asking { id, reason, argument, when } in
            preset.ask.iter().filter(|ask| owner.is_some() || !ask.when.contains("OWNER"))
        {
            let takes = |definition: &Value| {
                definition
                    .pointer(&format!("/inputSchema/properties/{argument}/type"))
                    .is_some_and(|kind| kind == "string")
            };
            let writes = tools
                .iter()
                .zip(&drafted.effects)
                .filter(|((_, definition), effect)| **effect != Effect::Read && takes(definition));
            let writes =
                writes.map(|((tool, _), _)| tool).filter(|tool| *tool != "create_branch" || argument != "branch");
            let actions = Vec::from_iter(writes.map(|tool| format!("Action::{:?}", format!("{name}.{tool}"))));
            let when = when.replace("OWNER", &format!("{:?}", owner.unwrap_or_default()));
            if !actions.is_empty() {
                drafted.rules += &format!(
                    "\n@id({:?}) @reason({reason:?}) @approval\nforbid (principal, action in {}, resource)\nwhen {{ context.args has {argument} && ({when}) }};\n",
                    format!("{name}-{id}"),
                    lines(actions)
                );
            }
        }
        drafted
    }
}

impl Preset {
    fn entry(&self, tool: &str, definition: &Value, is_local: bool) -> (Object, Effect, bool) {
        let (guess, fits) =
            (classify(definition), |pattern: &str, name: &str| matches_pieces(pattern.split('*'), name));
        // A name that is spelt out comes last, and so wins over a pattern.
        let mut own = Vec::from_iter(self.tools.iter().filter(|(pattern, _)| fits(pattern, tool)));
        own.sort_by_key(|(pattern, _)| !pattern.contains('*'));
        let set = Object::from_iter(own.into_iter().flat_map(|(_, settings)| settings.clone()));
        let stated = set.get("effect").and_then(|effect| effect.as_str()?.parse().ok());
        let (effect, is_sure) = stated.map_or((guess.effect, guess.is_sure), |effect| (effect, true));
        let mut entry = Object::from_iter([("effect".to_owned(), json!(effect))]);
        entry.extend((!is_sure).then(|| ("approval".to_owned(), true.into())));
        let (schema, speaks_sql) =
            (definition.get("inputSchema").unwrap_or(&Value::Null), self.upstream.contains_key("sql_dialect"));
        let (mut targets, mut plain) = (Object::new(), Vec::new());
        for (field, kind) in likely_targets(tool, effect, schema, speaks_sql) {
            match kind {
                _ if set.get("takes_in").and_then(Value::as_array).is_some_and(|all| all.contains(&json!(field))) => {}
                _ if self.plain.iter().any(|pattern| fits(pattern, &field)) => plain.push(field),
                TargetKind::Path if is_local => drop(targets.insert(field, json!(kind))),
                TargetKind::Sql if speaks_sql => drop(targets.insert(field, json!(kind))),
                TargetKind::Url => drop(targets.insert(field, json!(kind))),
                _ => plain.push(field),
            }
        }
        let is_text =
            |name: &&String| schema.pointer(&format!("/properties/{name}/type")).is_some_and(|kind| kind == "string");
        targets.extend(
            self.names
                .iter()
                .filter(is_text)
                .filter(|_| effect != Effect::Read)
                .map(|name| (name.clone(), json!(TargetKind::Name))),
        );
        let about = words_of(definition.get("description").and_then(Value::as_str).unwrap_or_default());
        let mentions = |words: &str| about.iter().any(|word| is_among(word, words));
        if is_local
            && schema.pointer("/properties/command/type") == Some(&json!("string"))
            && mentions("shell terminal bash")
            && !mentions("pod ssh remote")
        {
            targets.insert("command".to_owned(), json!(TargetKind::Shell));
        }
        entry.extend(targets.values().any(|kind| kind == "url").then(|| ("returns".to_owned(), json!(["untrusted"]))));
        entry.extend((!targets.is_empty()).then(|| ("targets".to_owned(), targets.into())));
        entry.extend((!plain.is_empty()).then(|| ("plain".to_owned(), json!(plain))));
        entry.extend(self.all.clone().into_iter().chain(set));
        (entry, effect, is_sure)
    }
}

/// The head of an upstream's table.
pub fn upstream(name: &str, server: &Server) -> String {
    let settings: String = server.launch.iter().map(|(key, value)| format!("{key} = {}\n", inline(value))).collect();
    let relay = r#"relay = ["logging", "elicitation", "roots", "prompts"]"#;
    format!("\n[upstream.{}]\n{settings}{relay}\n", key(name))
}

pub fn editor() -> String {
    format!(
        "\n# The editors' own shell, file and fetch tools, as `callgate hook` sees them.\n[upstream.{EDITOR}]\neditor = true\n"
    )
}

/// A value as TOML writes it on one line.
pub(crate) fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(members) => {
            format!(
                "{{ {} }}",
                Vec::from_iter(members.iter().map(|(name, value)| format!("{} = {}", key(name), inline(value))))
                    .join(", ")
            )
        }
        // A JSON string is a TOML one, but for this character.
        other => other.to_string().replace('\u{7f}', "\\u007f"),
    }
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare { name.to_owned() } else { inline(&name.into()) }
}

fn wrapped<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    lines(items.into_iter().map(|item| inline(&item.as_str().into())))
}

/// A list in brackets, as many on a line as fit.
fn lines(items: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut().filter(|line| line.len() + item.len() < WIDTH) {
            Some(line) => *line += &format!(", {item}"),
            None => lines.push(item),
        }
    }
    format!("[\n  {}\n]", lines.join(",\n  "))
}
