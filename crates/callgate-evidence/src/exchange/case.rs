//! Questions as test cases for a model: their file, and how an exchange becomes one.

use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use callgate_policy::manifest::from_toml;
use callgate_policy::text::{quoted, suggestion};
use callgate_policy::{Attributes, Bundle, Problem, masked};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::{Complaint, Said, Trail, Verdict};

pub const CASES_FILE: &str = "callgate.eval.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    case: Vec<Case>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub question: Spanned<String>,
    /// The exchange that it was made from.
    pub from: Option<String>,
    pub agent: Option<String>,
    pub task: Option<String>,
    /// Lends the attributes that the manifest gives this user.
    pub user: Option<Spanned<String>>,
    #[serde(default)]
    pub attributes: Attributes,
    #[serde(default)]
    pub earlier: Vec<Said>,
    /// Each must be called with success.
    #[serde(default)]
    pub tools: Vec<Spanned<String>>,
    #[serde(default)]
    pub not_tools: Vec<Spanned<String>>,
    pub expect: Option<Verdict>,
    #[serde(default)]
    pub contains: Vec<String>,
}

/// A misspelt tool or user would make a case pass or fail for the wrong reason.
pub fn parse_cases(bundle: &Bundle, file: &str, text: &str) -> Result<Vec<Case>, Problem> {
    let cases = from_toml::<File>(file, text)?.case;
    let unknown = |what: &str, name: &Spanned<String>, help: String| {
        Err(Problem::new(file, text, name.span(), format!("there is no {what} {}", quoted(name.get_ref()))).help(help))
    };
    for case in &cases {
        if let Some(id) = case.tools.iter().chain(&case.not_tools).find(|id| bundle.tool(id.get_ref()).is_none()) {
            return unknown("tool", id, suggestion(id.get_ref(), bundle.tools().iter().map(|tool| &*tool.id)));
        }
        let users = &bundle.manifest().user;
        if let Some(user) = case.user.as_ref().filter(|user| !users.contains_key(*user)) {
            return unknown("user", user, suggestion(user.get_ref(), users.keys().map(|name| name.get_ref().as_str())));
        }
    }
    Ok(cases)
}

impl Trail {
    /// With no user's name, and with what the detectors find taken out of the question.
    pub fn as_case(&self, bundle: &Bundle) -> String {
        let (asked, mut text) = (&self.question, "[[case]]\n".to_owned());
        let mut set = |key: &str, value: Value| text += &format!("{key} = {}\n", inline(&value));
        set("question", masked(bundle, &asked.question.as_str().into()));
        set("from", self.exchange.as_str().into());
        set("agent", asked.caller.agent.as_str().into());
        asked.caller.task.iter().for_each(|task| set("task", task.as_str().into()));
        if !asked.attributes.is_empty() {
            set("attributes", serde_json::json!(asked.attributes));
        }
        if !asked.earlier.is_empty() {
            // An earlier answer holds rows, which do not belong in a repository.
            let questions = asked.earlier.iter().filter(|said| said.role == super::Speaker::User);
            set("earlier", masked(bundle, &serde_json::json!(Vec::from_iter(questions))));
        }
        let used = self.calls.iter().filter(|call| call.has_data()).filter_map(|call| call.tool.as_deref());
        let used = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(used));
        let was_wrong = self.flags.iter().any(|flag| flag.reason == Complaint::WrongTool);
        if !used.is_empty() {
            set(if was_wrong { "not_tools" } else { "tools" }, used.into());
        }
        let refused = self.delivered().is_some_and(|delivered| delivered.verdict == Verdict::CannotChange);
        set(
            "expect",
            if refused && self.flags.is_empty() { Verdict::CannotChange } else { Verdict::Grounded }.as_str().into(),
        );
        text
    }

    /// Adds the case to the file beside the manifest, unless it is there. Returns the file.
    pub fn save_case(&self, bundle: &Bundle) -> Result<PathBuf, String> {
        let path = Path::new(&bundle.site().dir).join(CASES_FILE);
        let append = || {
            let mut file = std::fs::OpenOptions::new().read(true).append(true).create(true).open(&path)?;
            file.lock()?;
            let mut old = String::new();
            file.read_to_string(&mut old)?;
            let cases = from_toml::<File>(CASES_FILE, old.trim_start_matches('\u{feff}'));
            let cases = cases.map_err(|problem| std::io::Error::new(ErrorKind::InvalidData, problem.message))?.case;
            if cases.iter().any(|case| case.from.as_ref() == Some(&self.exchange)) {
                return Ok(());
            }
            let gap = if old.is_empty() {
                ""
            } else if old.ends_with('\n') {
                "\n"
            } else {
                "\n\n"
            };
            let added = format!("{gap}{}", self.as_case(bundle));
            file.write_all(added.replace('\n', if old.contains("\r\n") { "\r\n" } else { "\n" }).as_bytes())
        };
        append().map_err(|error: std::io::Error| format!("cannot add to {}: {error}", path.display())).map(|()| path)
    }
}

/// On one line. A JSON string is a TOML one too, but for DEL.
fn inline(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Array(items) => format!("[{}]", joined(items.iter().map(inline).collect())),
        Value::Object(members) => {
            let is_bare =
                |key: &str| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let name = |key: &str| if is_bare(key) { key.to_owned() } else { inline(&key.into()) };
            let member = |(key, value): (&String, _)| format!("{} = {}", name(key), inline(value));
            format!("{{ {} }}", joined(members.iter().map(member).collect()))
        }
        other => other.to_string().replace('\u{7f}', "\\u007f"),
    }
}
