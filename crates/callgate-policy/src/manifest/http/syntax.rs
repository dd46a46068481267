//! Reads the parts of a request: a template's names, a path's segments, a GraphQL document's operations.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Name(&'a str),
}

/// Braces around anything but a name are text, so that `up{job="a"}` needs no escape.
pub fn pieces(template: &str) -> Vec<Piece<'_>> {
    let (mut found, mut done) = (Vec::new(), 0);
    for (at, _) in template.match_indices('{') {
        let name = template.get(at + 1..).and_then(|rest| Some(rest.split_once('}')?.0));
        let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        if let Some(name) = name.filter(is_name) {
            found.extend(template.get(done..at).map(Piece::Text).into_iter().chain([Piece::Name(name)]));
            done = at + name.len() + 2;
        }
    }
    found.extend(template.get(done..).map(Piece::Text));
    found.retain(|piece| *piece != Piece::Text(""));
    found
}

/// Text, a number or a truth value, as a URL spells it.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Whether every server takes this for one named segment. Some decode `%2F` before they route, each proxy on the way
/// may decode once more, and some drop spaces or whatever follows `;`.
pub fn is_one_segment(segment: &str) -> bool {
    let mut text = segment.to_owned();
    for _ in 0..4 {
        let decoded = percent_decode_str(&text).decode_utf8_lossy().into_owned();
        if decoded == text {
            let name = text.split([';', '?', '#']).next().unwrap_or_default();
            return !text.contains(|c: char| c == '/' || c == '\\' || c.is_control())
                && !name.chars().all(|c| c == '.' || c.is_whitespace());
        }
        text = decoded;
    }
    false
}

/// Whether a path starts with `/` and has only such segments. It may end with `/`.
pub fn is_plain_path(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|rest| rest.split_terminator('/').all(is_one_segment))
}

/// Whether a header, query parameter or body member of this name asks a server for another method or route.
pub fn overrides(name: &str) -> bool {
    let letters = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    match letters.strip_prefix('x').unwrap_or(&letters) {
        "method" => !name.eq_ignore_ascii_case("method"),
        "httpmethod" | "httpmethodoverride" | "methodoverride" => true,
        "originalurl" | "rewriteurl" => letters.starts_with('x'),
        _ => false,
    }
}

/// Whether a GraphQL document is one query, with any number of fragments.
pub fn is_one_query(document: &str) -> bool {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?s)"""(?:\\"""|.)*?"""|"(?:\\[^\r\n]|[^"\\\r\n])*"|#[^\r\n]*|[A-Za-z0-9_]+|[^ \t\r\n,]"#).ok()
    });
    let tokens = TOKEN.iter().flat_map(|token| token.find_iter(document)).map(|found| found.as_str());
    let (mut depth, mut queries, mut between) = (0_usize, 0, true);
    for token in tokens.filter(|token| !token.starts_with('#')) {
        match token {
            "query" | "{" if between => queries += 1,
            "fragment" if between => {}
            _ if between || token == "\"" => return false,
            "mutation" | "subscription" | "}" | ")" if depth == 0 => return false,
            _ => {}
        }
        depth = depth + usize::from(matches!(token, "{" | "(")) - usize::from(matches!(token, "}" | ")"));
        between = depth == 0 && token == "}";
    }
    between && queries == 1
}
