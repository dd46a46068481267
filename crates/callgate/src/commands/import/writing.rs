//! Writes TOML in which other people's text stays text.

use callgate_policy::text::{clipped, is_hidden, visible};
use serde_json::Value;

pub(super) fn comment(text: &str) -> String {
    format!("# {}\n", visible(&clipped(text, 600)))
}

pub(super) fn entry(keys: &[&str], value: &Value) -> String {
    format!("{} = {}\n", keys.iter().copied().map(key).collect::<Vec<_>>().join("."), inline(value))
}

pub(super) fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.to_owned() } else { inline(&name.into()) }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => {
            let escaped = |c| match c {
                '"' | '\\' => format!("\\{c}"),
                _ if is_hidden(c) => format!("\\U{:08X}", u32::from(c)),
                _ => c.to_string(),
            };
            format!("\"{}\"", text.chars().map(escaped).collect::<String>())
        }
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(name, value)| format!("{} = {}", key(name), inline(value))).collect();
            format!("{{ {} }}", members.join(", "))
        }
        plain => plain.to_string(),
    }
}

/// One short line for a model to read, with nothing in it that its reviewer cannot see.
pub(super) fn sentence(text: &str) -> String {
    let words: Vec<_> = clipped(text, 200).split_whitespace().map(|word| word.replace(is_hidden, "")).collect();
    words.join(" ")
}

/// A name that every client takes.
pub(super) fn identifier(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("_").chars().take(58).collect();
    if name.is_empty() { "unnamed".to_owned() } else { name }
}

pub(super) fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut spellings = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
    spellings.find(|name| !is_taken(name)).unwrap_or_default()
}
