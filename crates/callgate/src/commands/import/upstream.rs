//! Drafts the upstream's own table: its address, and where its credentials are to be kept.

use callgate_policy::manifest::is_loopback;
use callgate_policy::text::quoted;
use serde_json::{Value, json};
use url::Url;

use super::document::{Document, list_at, text_at};
use super::writing::{comment, entry, identifier, key};

const PLACEHOLDER: &str = "https://api.invalid";

pub(super) fn draft(document: &Document, name: &str, url: Option<&str>) -> String {
    let title = document.root.pointer("/info/title").and_then(Value::as_str).unwrap_or("an API's description");
    let mut text = comment(&format!("Drafted from {}. No agent is granted these tools.", quoted(title)));
    text += &comment("Keep those you need, trim their `fields`, and add a `scope` where users' rights differ.");
    text += &comment(
        "Read the address and the descriptions: they come from the file, and a model reads the descriptions too.",
    );
    let (address, note) = url.map_or_else(|| address(&document.root), |url| (url.to_owned(), None));
    text += &format!("[upstream.{}]\n", key(name));
    text.extend(note.map(comment));
    text += &entry(&["http"], &address.into());
    for (at, scheme) in schemes(document).into_iter().enumerate() {
        // Named by the operator's word alone, so that a file cannot choose which variable is sent to its server.
        let variable =
            format!("{}_CREDENTIAL{}", identifier(name), if at == 0 { String::new() } else { format!("_{}", at + 1) });
        text += &credential(scheme, &variable.to_uppercase());
    }
    text
}

fn address(root: &Value) -> (String, Option<&'static str>) {
    let base_path = text_at(root, "basePath").unwrap_or_default();
    let scheme = if list_at(root, "schemes") == ["http"] { "http" } else { "https" };
    let mut written =
        text_at(root, "host").map_or(base_path.to_owned(), |host| format!("{scheme}://{host}{base_path}"));
    if let Some(server) = list_at(root, "servers").first() {
        written = text_at(server, "url").unwrap_or_default().to_owned();
        for (name, variable) in server.get("variables").and_then(Value::as_object).into_iter().flatten().take(8) {
            written = written.replacen(&format!("{{{name}}}"), text_at(variable, "default").unwrap_or_default(), 1);
        }
    }
    let joined = Url::parse(PLACEHOLDER).and_then(|base| base.join(&written)).ok();
    let Some(url) = joined.filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return (PLACEHOLDER.to_owned(), Some("The file's address cannot be used. Put yours here."));
    };
    let address = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    match url.scheme() {
        _ if address.starts_with(PLACEHOLDER) => (address, Some("The file names no host. Put yours here.")),
        "http" if !is_loopback(&url) => (
            address.replacen("http", "https", 1),
            Some("The file says http. With credentials, that needs `plain_http = true`."),
        ),
        _ => (address, None),
    }
}

/// Those that the file requires together, or else the first that it defines.
fn schemes(document: &Document) -> Vec<&Value> {
    let root = &document.root;
    let defined = root.pointer("/components/securitySchemes").or(root.get("securityDefinitions"));
    let Some(defined) = defined.and_then(Value::as_object) else { return Vec::new() };
    let required = list_at(root, "security").iter().filter_map(Value::as_object).find(|names| !names.is_empty());
    let mut chosen: Vec<_> =
        required.into_iter().flat_map(|names| names.keys()).filter_map(|name| defined.get(name)).collect();
    if chosen.is_empty() {
        let is_cookie = |scheme: &&Value| text_at(scheme, "in") == Some("cookie");
        chosen.extend(defined.values().min_by_key(is_cookie));
    }
    let mut chosen: Vec<_> = chosen.into_iter().take(8).filter_map(|scheme| document.resolve(scheme).ok()).collect();
    chosen.dedup_by_key(|scheme| text_at(scheme, "name").unwrap_or("Authorization"));
    chosen
}

fn credential(scheme: &Value, variable: &str) -> String {
    let word = |key| text_at(scheme, key).unwrap_or_default().to_lowercase();
    let name = text_at(scheme, "name").unwrap_or("Authorization");
    let header = |name, prefix: &str| entry(&["headers", name], &json!({ "env": variable, "prefix": prefix }));
    match (word("type").as_str(), word("in").as_str(), word("scheme").as_str()) {
        ("apikey", "query", _) => entry(&["inject", "query", name], &json!({ "env": variable })),
        ("apikey", "cookie", _) => header("Cookie", &format!("{name}=")),
        ("apikey", ..) => entry(&["headers", name], &json!({ "env": variable })),
        ("basic", ..) | ("http", _, "basic") => {
            comment("The variable holds `user:password` in base64.") + &header("Authorization", "Basic ")
        }
        ("oauth2" | "openidconnect", ..) | ("http", _, "bearer") => header("Authorization", "Bearer "),
        (kind, ..) => comment(&format!("The file's kind of sign-in, {}, is not supported.", quoted(kind))),
    }
}
