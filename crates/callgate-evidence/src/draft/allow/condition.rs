//! Writes Cedar conditions that hold for one call and for calls just like it.

use std::collections::{BTreeMap, BTreeSet};

use callgate_detect::Group;
use callgate_policy::manifest::TargetKind;
use callgate_policy::text::{quoted, visible};
use callgate_policy::{Bundle, Call, Findings};
use serde_json::{Value, json};

/// A longer value is content, not something to name in a rule.
const MAX_LITERAL: usize = 500;

const RESERVED: &[&str] = &["true", "false", "if", "then", "else", "in", "is", "like", "has", "__cedar"];

pub(super) fn string(text: &str) -> String {
    format!("\"{}\"", visible(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// Names the call's task and targets, and the arguments that the rule `reads`; with no target, all its arguments.
/// Fails with the reason where one that matters cannot be named.
pub(super) fn like(
    bundle: &Bundle,
    call: &Call,
    findings: &Findings,
    reads: &[Vec<String>],
) -> Result<Vec<String>, String> {
    let mut terms = Vec::from_iter(call.caller.task.iter().map(|task| format!("context.task == {}", string(task))));
    let mut sets = BTreeMap::<_, BTreeSet<_>>::new();
    for target in &findings.targets {
        let set = if target.kind == TargetKind::Url { "urls" } else { target.kind.list().as_str() };
        if target.kind != TargetKind::Host {
            sets.entry(format!("targets.{set}")).or_default().insert(&target.value);
        }
    }
    let has_targets = !sets.is_empty();
    for sql in &findings.sql {
        sets.entry("sql.statements".to_owned()).or_default().insert(&sql.statement);
    }
    for (name, values) in sets {
        let values = json!(values);
        let literal = literal(&values).filter(|_| !is_protected(bundle, &values));
        terms.push(format!("context.{name} == {}", literal.ok_or_else(|| unnameable("its target"))?));
    }
    let is_read =
        |path: &[&str]| reads.iter().any(|read| !read.is_empty() && read.iter().zip(path).all(|(a, b)| a == b));
    let before = terms.len();
    let arguments = findings.effective.as_ref().unwrap_or(&call.arguments).as_object();
    for (key, value) in arguments.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let target = findings.targets.iter().find(|target| target.field.split(['.', '[']).next() == Some(key));
        let needed = match target.map(|target| target.kind) {
            Some(TargetKind::Host) => true,
            Some(TargetKind::Table) if !findings.sql.is_empty() => is_read(&["sql"]) || is_read(&["args", key]),
            Some(_) if !value.is_object() && value.get(0).is_none_or(|item| !item.is_object()) => false,
            _ => is_read(&["args", key]),
        };
        let term = equals("context.args", key, value).filter(|_| !is_protected(bundle, &json!({ key: value })));
        match term {
            Some(term) if needed || !has_targets => terms.push(term),
            None if needed => return Err(unnameable(&format!("the argument {}", quoted(key)))),
            _ => {}
        }
    }
    if !has_targets && terms.len() == before && arguments.is_some_and(|arguments| !arguments.is_empty()) {
        return Err(unnameable("each of its arguments"));
    }
    Ok(terms)
}

fn unnameable(what: &str) -> String {
    format!("{what} is too long, too complex or too private to be named in a rule, so write the exception by hand")
}

/// Bundles are copied into the log, where nothing can be erased.
fn is_protected(bundle: &Bundle, value: &Value) -> bool {
    let mut found = false;
    let scanned = bundle.detector().scan_json(&value.to_string(), &mut |hit| {
        found |= hit.group != Group::Contact;
        None
    });
    found || scanned.is_err()
}

fn equals(record: &str, key: &str, value: &Value) -> Option<String> {
    let is_word = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.contains(&key);
    let (name, member) = match is_word {
        true => (key.to_owned(), format!("{record}.{key}")),
        false => (string(key), format!("{record}[{}]", string(key))),
    };
    let test = match value {
        Value::Object(members) if !members.is_empty() => {
            let given = members.iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| equals(&member, key, value)).collect::<Option<Vec<_>>>()?.join(" && ")
        }
        // Cedar has no fractional literal, so both sides are scaled.
        Value::Number(number) if number.as_i64().is_none() => {
            let (whole, fraction) = number.as_str().split_once('.')?;
            let scale = 10_i64.checked_pow(fraction.len().try_into().ok()?)?;
            format!("{member} * {scale} == {}", format!("{whole}{fraction}").parse::<i64>().ok()?)
        }
        _ => format!("{member} == {}", literal(value)?),
    };
    Some(format!("{record} has {name} && {test}"))
}

fn literal(value: &Value) -> Option<String> {
    let written = match value {
        Value::String(text) => string(text),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.as_i64()?.to_string(),
        Value::Array(items) if !items.is_empty() => {
            format!("[{}]", items.iter().map(literal).collect::<Option<Vec<_>>>()?.join(", "))
        }
        _ => return None,
    };
    (written.len() <= MAX_LITERAL).then_some(written)
}
