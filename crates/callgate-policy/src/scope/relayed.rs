//! The scope of relayed reads: resources by URI, and prompts by name.

use regex::Regex;
use serde_json::Value;
use url::Url;

use super::lists::{self, Answer, List};
use super::paths::fold;
use super::{Grant, Standing};
use crate::manifest::Effect;
use crate::text::quoted;
use crate::{Bundle, Facts, Method, Reason, Refusal};

/// `**`, and `*` at the end, match anything. Elsewhere `*` stays within one part of the URI.
#[derive(Debug)]
pub(crate) struct UriPattern {
    /// The text before the first wildcard.
    head: String,
    whole: Regex,
}

impl UriPattern {
    pub fn parse(text: &str, deny: bool) -> Result<Self, String> {
        let text = if deny { fold(&decoded(text)) } else { text.to_owned() };
        let within = if deny { ".*" } else { r"[^/?#@\\]*" };
        let part = |part: &str| part.split('*').map(regex::escape).collect::<Vec<_>>().join(within);
        let body = text.trim_end_matches('*').split("**").map(part).collect::<Vec<_>>().join(".*");
        // A query or a final slash does not get a URI past an exclusion.
        let end = if text.ends_with('*') {
            ""
        } else if deny {
            "([/?#]|$)"
        } else {
            "$"
        };
        let whole = Regex::new(&format!("(?s)^{body}{end}")).map_err(|error| error.to_string())?;
        Ok(Self { head: text.split('*').next().unwrap_or_default().to_owned(), whole })
    }
}

impl List<UriPattern> {
    fn admits(&self, uri: &str) -> Answer {
        let folded = fold(&decoded(uri));
        let squeezed = folded.split_once("://").map(|(scheme, rest)| format!("{scheme}://{}", squeeze_slashes(rest)));
        self.answer(
            |pattern| pattern.whole.is_match(uri),
            |pattern| squeezed.iter().chain([&folded]).any(|uri| pattern.whole.is_match(uri)),
        )
    }
}

impl Standing<'_> {
    pub fn check_resource(self, uri: &str) -> Result<(), Refusal> {
        let refuse = |what: &str| Err(Refusal::new(Reason::ScopeResource, format!("{} {what}.", quoted(uri))));
        let plain = decoded(uri);
        if uri.trim() != uri
            || plain.contains(char::is_control)
            || plain.split(['/', '\\', '?', '#']).any(|part| matches!(part, "." | ".."))
        {
            return refuse("holds a dot segment, a control character or outer spaces. Use the resource's plain URI");
        }
        if self.agent.scope.resources.is_none() {
            return refuse("cannot be read: you are granted no resources");
        }
        lists::admit(self.scopes(), |scope| &scope.resources, uri, |list| list.admits(uri))
            .map_err(|refusal| refusal.about("The resource"))
    }

    /// Whether a URI template could give a URI that is granted.
    pub fn may_fill(self, template: &str) -> bool {
        let head = template.split('{').next().unwrap_or_default();
        let overlaps = |pattern: &UriPattern| pattern.head.starts_with(head) || head.starts_with(&pattern.head);
        let shows = |list: &List<UriPattern>| {
            list.allow.iter().any(overlaps) && !matches!(list.admits(template), Answer::Excluded)
        };
        self.agent.scope.resources.is_some() && self.scopes().filter_map(|scope| scope.resources.as_ref()).all(shows)
    }

    pub fn check_prompt(self, name: &str) -> Result<(), Refusal> {
        let narrowing = self.scopes().filter(|scope| scope.prompts.is_some());
        lists::admit(narrowing, |scope| &scope.prompts, name, |list| list.admits(name))
            .map_err(|refusal| refusal.about("The prompt"))
    }
}

pub(super) fn inspect(bundle: &Bundle, grant: &Grant<'_>, arguments: &Value, facts: &Facts) -> Result<(), Refusal> {
    let text = |pointer| arguments.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let standing = grant.standing;
    match grant.tool.method {
        Method::GetPrompt => standing.check_prompt(text("/name")),
        Method::Complete if text("/ref/type") == "ref/prompt" => {
            let prompts =
                bundle.relayed(&grant.tool.upstream, Method::GetPrompt).filter(|prompts| standing.has(prompts));
            prompts
                .ok_or_else(|| Refusal::new(Reason::ScopePrompt, "This server's prompts are not available to you."))?;
            standing.check_prompt(text("/ref/name"))
        }
        // Suggestions would name resources, so all that the template can give must be granted.
        Method::Complete => standing.check_resource(text("/ref/uri")),
        _ => standing.check_resource(text("/uri")).and_then(|()| check_file(bundle, standing, text("/uri"), facts)),
    }
}

/// A `file:` resource is no way around the protection of callgate's files, the agent's excluded paths, or links.
fn check_file(bundle: &Bundle, standing: Standing<'_>, uri: &str, facts: &Facts) -> Result<(), Refusal> {
    let path = match facts.paths.values().next() {
        None => return Ok(()),
        Some(Ok(path)) => path,
        Some(Err(fault)) => {
            return Err(Refusal::new(Reason::ScopeResource, format!("{} cannot be resolved: {fault}.", quoted(uri))));
        }
    };
    bundle.protected.check(path, Effect::Read, false).map_err(|refusal| refusal.about("The resource"))?;
    if standing.scopes().filter_map(|scope| scope.paths.as_ref()).any(|list| list.excludes(path, false)) {
        return Err(Refusal::new(
            Reason::ScopeResource,
            format!("{} is excluded from your paths. Do without it.", quoted(uri)),
        ));
    }
    let real = Url::from_file_path(&path.real).ok().filter(|_| !path.aliases.is_empty());
    real.map_or(Ok(()), |real| standing.check_resource(real.as_str()))
}

/// The path that a `file:` URI names.
pub(crate) fn file_path(uri: &str) -> Option<String> {
    Url::parse(uri).ok().filter(|url| url.scheme() == "file").map(|url| decoded(url.path()))
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn squeeze_slashes(text: &str) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    characters.dedup_by(|a, b| *a == '/' && *b == '/');
    characters.into_iter().collect()
}
