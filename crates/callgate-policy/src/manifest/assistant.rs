//! The manifest's settings for the assistant.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroUsize};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::{Agent, Setting, Span, Table, is_loopback};
use crate::source::File;
use crate::text::{quoted, suggestion};
use crate::{Problem, words};

/// `[assistant]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assistant {
    url: Spanned<String>,
    pub model: String,
    pub key: Option<Setting>,
    pub ca: Option<String>,
    #[serde(default)]
    plain_http: bool,
    /// Who `ask` runs as, if it is not told.
    pub agent: Option<Spanned<String>>,
    pub tool_calls: Option<ToolCalls>,
    /// For a question whose own language cannot be told.
    pub language: Option<Language>,
    hint: Option<Hint>,
    pub instructions: Option<String>,
    max_steps: Option<NonZeroU8>,
    timeout: Option<Span>,
    max_context: Option<NonZeroUsize>,
}

words! {
    /// How a model asks for a tool.
    ToolCalls { Native = "native", Json = "json" }
}

words! {
    /// One that the assistant's own messages are written in.
    Language { English = "en", Polish = "pl" }
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "write \"text\", or { en = \"text\", pl = \"tekst\" }")]
enum Hint {
    One(String),
    Each(BTreeMap<Language, String>),
}

impl Assistant {
    /// Where chat completions are asked for.
    pub fn endpoint(&self) -> Option<Url> {
        let mut url = Url::parse(self.url.get_ref()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{}/chat/completions", if base.is_empty() { "/v1" } else { base }));
        Some(url)
    }

    /// Where people make the changes that the assistant cannot.
    pub fn hint(&self, language: Language) -> Option<&str> {
        match self.hint.as_ref()? {
            Hint::One(text) => Some(text),
            Hint::Each(texts) => texts.get(&language).or(texts.values().next()).map(String::as_str),
        }
    }

    /// How often the model may be asked for calls, for one question.
    pub fn max_steps(&self) -> usize {
        self.max_steps.map_or(6, NonZeroU8::get).into()
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_mins(2), |span| span.0)
    }

    /// The bytes of messages and tool definitions that the model is sent at once.
    pub fn max_context(&self) -> usize {
        self.max_context.map_or(48_000, NonZeroUsize::get)
    }

    pub(super) fn check(&self, file: File<'_>, agents: &Table<Agent>) -> Result<(), Problem> {
        let problem = |message: &str| file.problem(self.url.span(), message);
        let url = self.endpoint().ok_or_else(|| {
            problem("this is not an http or https URL")
                .help("write the server's base, such as http://127.0.0.1:8080/v1")
        })?;
        if super::upstream::holds_credential(&url) {
            let problem = problem("this URL holds a credential, and bundles are copied into the log");
            return Err(problem.without_excerpt().help("name it instead: key = { env = \"VARIABLE\" }"));
        }
        if url.scheme() == "http" && !is_loopback(&url) && !self.plain_http {
            let problem = problem("questions and results would cross the network in the clear");
            return Err(problem.help("use https, or set `plain_http = true`"));
        }
        if let Some(agent) = self.agent.as_ref().filter(|agent| !agents.contains_key(*agent)) {
            let help = suggestion(agent.get_ref(), agents.keys().map(|name| name.get_ref().as_str()));
            return Err(file
                .problem(agent.span(), format!("there is no agent {}", quoted(agent.get_ref())))
                .help(help));
        }
        self.key.iter().try_for_each(|key| key.check_secret(file, self.url.span(), "the assistant's `key`"))
    }
}
