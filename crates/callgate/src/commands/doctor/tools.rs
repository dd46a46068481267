//! What the tools that an agent is shown say of themselves: that each is a read, and takes only bounded arguments.

use callgate_policy::Tool;
use callgate_policy::manifest::Effect;
use callgate_policy::text::{listed, quoted};
use serde_json::Value;

use super::Line;
use crate::failure::count;

fn ids(tools: &[&Tool], test: impl Fn(&Tool) -> bool) -> Option<String> {
    let ids: Vec<_> = tools.iter().filter(|tool| test(tool)).map(|tool| quoted(&tool.id)).collect();
    (!ids.is_empty()).then(|| listed(ids))
}

pub(super) fn check_reads(tools: &[&Tool]) -> Vec<Line> {
    let listed = match ids(tools, |tool| tool.effect != Effect::Read) {
        Some(ids) => Line::fail(
            "reads",
            format!("it is given more than reads: {ids}"),
            "set `read_only = true`, and give those to another agent",
        ),
        None if tools.is_empty() => Line::fail("reads", "it has no tool".to_owned(), "add some to its `tools`"),
        None => Line::pass("reads", format!("only reads are listed: {}", count(tools.len(), "tool"))),
    };
    let foreign = ids(tools, |tool| tool.effect == Effect::Read && tool.runs.is_none());
    let foreign = foreign.map(|ids| {
        Line::unknown(
            "reads",
            format!("callgate does not run these itself, so only the manifest says that they read: {ids}"),
        )
    });
    std::iter::once(listed).chain(foreign).collect()
}

pub(super) fn check_arguments(tools: &[&Tool]) -> Vec<Line> {
    let mut lines = Vec::new();
    for tool in tools {
        let (id, definition, mut loose) = (quoted(&tool.id), tool.definition(&tool.name), Vec::new());
        if let Some(kind) = tool.free_form() {
            let fix = "take it from this agent, and declare a tool for each thing that it needs";
            lines.push(Line::fail("arguments", format!("{id} takes free {kind}"), fix));
            continue;
        }
        let arguments = definition.pointer("/inputSchema/properties").and_then(Value::as_object);
        arguments.into_iter().flatten().for_each(|(name, schema)| find_unbounded(name, schema, &mut loose));
        if !loose.is_empty() {
            let fix = "in `params`, give text an `enum` or `maxLength`, and a list `maxItems` and `items`";
            lines.push(Line::fail("arguments", format!("{id} has no bound on {}", listed(loose)), fix));
        }
    }
    if lines.is_empty() {
        lines.push(Line::pass("arguments", "every argument is bounded, and none is free SQL or a URL".to_owned()));
    }
    lines
}

/// A number is bounded by its digits.
fn find_unbounded(name: &str, schema: &Value, loose: &mut Vec<String>) {
    let has = |keyword: &str| schema.get(keyword).is_some();
    match schema.get("type").and_then(Value::as_str) {
        _ if has("enum") || has("const") => {}
        Some("integer" | "number" | "boolean" | "null") => {}
        Some("string") if has("maxLength") => {}
        Some("array") if has("maxItems") => {
            find_unbounded(&format!("{name}[]"), schema.get("items").unwrap_or(&Value::Null), loose)
        }
        Some("object") if schema.get("additionalProperties") == Some(&Value::Bool(false)) => {
            let members = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
            members.for_each(|(key, member)| find_unbounded(&format!("{name}.{key}"), member, loose));
        }
        _ => loose.push(quoted(name)),
    }
}

/// Arguments that fit a tool's schema, as far as they can be made up: only the required ones.
pub(super) fn sample(schema: &Value) -> Value {
    let first = |keys: &[&str]| keys.iter().find_map(|key| schema.pointer(key)).cloned();
    let at_least =
        |keyword| schema.get(keyword).and_then(Value::as_u64).map_or(1, |least| least.clamp(1, 1000) as usize);
    first(&["/default", "/const", "/enum/0"]).unwrap_or_else(|| match schema.get("type").and_then(Value::as_str) {
        Some("integer" | "number") => {
            first(&["/minimum"]).filter(|least| least.as_f64() > Some(1.0)).unwrap_or(1.into())
        }
        Some("boolean") => true.into(),
        Some("array") => vec![sample(schema.get("items").unwrap_or(&Value::Null)); at_least("minItems")].into(),
        Some("object") => {
            let required =
                schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
            let member = |name: &str| schema.get("properties").and_then(|all| all.get(name)).unwrap_or(&Value::Null);
            required.map(|name| (name, sample(member(name)))).collect()
        }
        _ => "a".repeat(at_least("minLength")).into(),
    })
}
