//! Finds arguments that are plainly paths, URLs, addresses or tables and that the manifest does not mention. Left
//! undeclared, each would be a way around the agent's lists.

use super::{Bundle, Method, Tool};
use crate::Problems;
use crate::manifest::{Effect, TargetKind};
use crate::schema::field::Field;
use crate::schema::shape::Shape;
use crate::scope::lists::Scope;
use crate::text::{quoted, words_of};

pub(super) fn check(bundle: &Bundle, problems: &mut Problems) {
    for tool in bundle.tools().iter().filter(|tool| tool.method == Method::CallTool && tool.runs.is_none()) {
        for (field, kind) in undeclared(tool) {
            let restricted = |scope: &Scope| scope.tools.contains(&tool.index) && list_for(scope, kind).is_some();
            let mut scopes = bundle
                .agents()
                .flat_map(|agent| agent.tasks.values().chain([&agent.scope]).map(move |scope| (agent, scope)));
            let Some((agent, scope)) = scopes.find(|(_, scope)| restricted(scope)) else { continue };
            let message = format!(
                "agent {} is limited to certain {}, but the argument {} of {} is not checked against them",
                quoted(&agent.name),
                list_for(scope, kind).unwrap_or_default(),
                quoted(&field.to_string()),
                quoted(&tool.id),
            );
            let help = format!(
                "add `targets = {{ \"{field}\" = \"{kind}\" }}` to the tool, or `plain = [\"{field}\"]` if it is no {kind}"
            );
            problems.push(bundle.file().problem(tool.span.clone(), message).help(help));
        }
    }
}

fn list_for(scope: &Scope, kind: TargetKind) -> Option<&'static str> {
    match kind {
        TargetKind::Path => scope.paths.as_ref().map(|list| list.key),
        TargetKind::Url | TargetKind::Host => scope.hosts.as_ref().map(|list| list.key),
        TargetKind::Email => scope.emails.as_ref().map(|list| list.key),
        TargetKind::Table | TargetKind::Sql => scope.tables.as_ref().map(|list| list.key),
        TargetKind::Name | TargetKind::Shell => None,
    }
}

pub(super) fn undeclared(tool: &Tool) -> impl Iterator<Item = (Field, TargetKind)> {
    let mentioned = |field: &Field| {
        tool.declared
            .iter()
            .map(|target| &target.field)
            .chain(&tool.plain)
            .chain(&tool.takes_in)
            .any(|known| known.keys().eq(field.keys()))
    };
    let about_sql = tool.data.speaks_sql || words_of(&tool.own_name).iter().any(|word| word == "sql");
    likely(tool.schema.shape(), is_about_files(tool), about_sql).filter(move |(field, _)| !mentioned(field))
}

fn likely(shape: &Shape, about_files: bool, about_sql: bool) -> impl Iterator<Item = (Field, TargetKind)> {
    shape.text_fields().into_iter().filter_map(move |(field, shape)| {
        let kind = by_format(shape.format.as_deref())
            .or_else(|| by_name(field.keys().next_back()?, about_files, about_sql))?;
        Some((field, kind))
    })
}

/// The arguments of a tool that is yet to be declared which must be in its `targets` or `plain`, each with its kind.
pub fn likely_targets(
    name: &str,
    effect: Effect,
    schema: &serde_json::Value,
    speaks_sql: bool,
) -> Vec<(String, TargetKind)> {
    let (shape, about_sql) = (Shape::of(schema), speaks_sql || words_of(name).iter().any(|word| word == "sql"));
    let has_path = likely(&shape, false, about_sql).any(|(_, kind)| kind == TargetKind::Path);
    let about_files = has_path || names_files(name) || effect == Effect::Delete;
    likely(&shape, about_files, about_sql).map(|(field, kind)| (field.to_string(), kind)).collect()
}

fn names_files(tool: &str) -> bool {
    let moves = |word: &str| matches!(word, "move" | "rename" | "copy" | "mv" | "cp" | "rm" | "rmdir");
    words_of(tool).iter().any(|word| moves(word) || by_noun(word) == Some(TargetKind::Path))
}

pub(super) fn is_about_files(tool: &Tool) -> bool {
    names_files(&tool.own_name)
        || tool.effect == Effect::Delete
        || tool.declared.iter().any(|target| target.kind == TargetKind::Path)
}

fn by_format(format: Option<&str>) -> Option<TargetKind> {
    match format? {
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" => Some(TargetKind::Url),
        "hostname" | "idn-hostname" => Some(TargetKind::Host),
        "email" | "idn-email" => Some(TargetKind::Email),
        "path" | "file-path" | "directory-path" => Some(TargetKind::Path),
        _ => None,
    }
}

fn by_name(name: &str, about_files: bool, about_sql: bool) -> Option<TargetKind> {
    let mut words = words_of(name);
    // `file_name` is a file, and `url_list` holds URLs.
    words.retain(|word| !matches!(word.as_str(), "name" | "names" | "list" | "address" | "addresses" | "s"));
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match words.as_slice() {
        ["sql", ..] => Some(TargetKind::Sql),
        [.., "query" | "queries" | "statement" | "statements"] if about_sql => Some(TargetKind::Sql),
        ["to"] | ["reply", "to"] => Some(TargetKind::Email),
        [.., "source" | "sources" | "src" | "destination" | "dest" | "dst" | "target"] if about_files => {
            Some(TargetKind::Path)
        }
        // `path_to_file` and `url_to_fetch`.
        [.., first, "to", last] => by_noun(last).or_else(|| by_noun(first)),
        [.., last] => by_noun(last),
        [] => None,
    }
}

fn by_noun(word: &str) -> Option<TargetKind> {
    let singular = word.strip_suffix('s').unwrap_or(word);
    let ends = |endings: &[&str]| endings.iter().any(|ending| singular.ends_with(ending));
    match singular {
        "profile" | "xpath" | "jsonpath" | "curl" | "redir" => None,
        "directorie" | "cwd" => Some(TargetKind::Path),
        _ if ends(&["path", "pathname", "file", "filename", "dir", "dirname", "directory", "folder"]) => {
            Some(TargetKind::Path)
        }
        "uri" | "href" | "link" | "endpoint" | "website" | "webhook" => Some(TargetKind::Url),
        _ if ends(&["url"]) => Some(TargetKind::Url),
        "host" | "hostname" | "domain" => Some(TargetKind::Host),
        "email" | "cc" | "bcc" | "recipient" => Some(TargetKind::Email),
        "table" | "tablename" => Some(TargetKind::Table),
        "sql" => Some(TargetKind::Sql),
        _ => None,
    }
}

/// Whether a field's name says that the tool works inside the folder, as `git` does in its repository.
pub(super) fn is_working_folder(field: &Field) -> bool {
    let words = field.keys().next_back().map(words_of).unwrap_or_default();
    words.first().is_some_and(|word| matches!(word.as_str(), "cwd" | "workdir" | "working" | "repo" | "repository"))
}
