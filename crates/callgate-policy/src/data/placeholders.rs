//! The marks that stand for masked values, and the rules for putting the values back into a later call.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::manifest::{Effect, TargetKind};
use crate::text::quoted;
use crate::{Call, Facts, Findings, Gate, Reason, Refusal, State, Tool};

const OPEN: &str = "[[masked:";
const CLOSE: &str = "]]";

/// A placeholder can be much shorter than its value, so what one call may have restored is bounded.
const MAX_RESTORED_BYTES: usize = 16 << 20;

/// The value behind a placeholder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Masked {
    pub class: String,
    pub value: String,
    /// It was a JSON number, and its placeholder was given quotes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_number: bool,
}

/// A placeholder of this caller's, as the store knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub masked: Masked,
    pub issued_ms: i64,
    /// The files that it was read from.
    pub origins: Vec<String>,
}

pub fn placeholder(class: &str, tag: &str) -> String {
    format!("{OPEN}{class}:{tag}{CLOSE}")
}

/// Where the placeholders in a text are. One that has lost its end still counts, so that it is refused.
pub(super) fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    static OPENINGS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(OPEN));
    OPENINGS.find_iter(text.as_bytes()).filter_map(|start| {
        let rest = text.as_bytes().get(start + OPEN.len()..)?;
        let class =
            rest.iter().take(33).take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)).count();
        let tag =
            rest.get(class..)?.strip_prefix(b":")?.iter().take(64).take_while(|byte| byte.is_ascii_hexdigit()).count();
        let end = start + OPEN.len() + class + 1 + tag;
        (tag >= 4).then(|| {
            start..end + if text.get(end..).is_some_and(|rest| rest.starts_with(CLOSE)) { CLOSE.len() } else { 0 }
        })
    })
}

/// Nothing if the text holds no placeholder.
pub(super) fn replace(text: &str, mut replacement: impl FnMut(&str) -> String) -> Option<String> {
    let (mut replaced, mut copied) = (String::new(), 0);
    for span in spans(text) {
        replaced.extend([text.get(copied..span.start)?, &replacement(text.get(span.clone())?)]);
        copied = span.end;
    }
    (copied > 0).then(|| replaced + text.get(copied..).unwrap_or_default())
}

/// Calls `visit` with each placeholder in a value, the keys that lead to it, and whether it is itself in a key.
fn walk<'a>(value: &'a Value, path: &mut Vec<&'a str>, visit: &mut impl FnMut(&'a str, &[&'a str], bool)) {
    match value {
        Value::String(text) => {
            spans(text).filter_map(|span| text.get(span)).for_each(|found| visit(found, path, false))
        }
        Value::Array(items) => items.iter().for_each(|item| walk(item, path, visit)),
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            spans(key).filter_map(|span| key.get(span)).for_each(|found| visit(found, path, true));
            path.push(key);
            walk(member, path, visit);
            path.pop();
        }),
        _ => {}
    }
}

/// The placeholders in a call's arguments, which the gateway must look up before [`crate::inspect`].
pub fn placeholders_in(arguments: &Value) -> BTreeSet<&str> {
    let mut found = BTreeSet::new();
    walk(arguments, &mut Vec::new(), &mut |placeholder, _, _| {
        found.insert(placeholder);
    });
    found
}

impl Tool {
    /// Names each file that a call reaches. A path on another machine names none for certain: the same text may be a
    /// file of any repository.
    pub fn files<'a>(&'a self, findings: &'a Findings) -> impl Iterator<Item = String> {
        let paths = findings.targets.iter().filter(|target| target.kind == TargetKind::Path && !self.remote_paths);
        paths.map(|target| format!("{}:{}", self.upstream, target.value))
    }

    /// The file that a call reaches, if there is exactly one.
    pub fn origin(&self, findings: &Findings) -> Option<String> {
        let mut files = self.files(findings);
        files.next().filter(|first| files.all(|other| other == *first))
    }

    /// The arguments with values in place of the placeholders that this tool could be entitled to.
    pub fn restored<'a>(&self, arguments: &'a Value, facts: &Facts) -> Cow<'a, Value> {
        if facts.placeholders.is_empty() || facts.delegated || restored_bytes(arguments, facts) > MAX_RESTORED_BYTES {
            return Cow::Borrowed(arguments);
        }
        let writes_files =
            self.effect == Effect::Write && self.declared.iter().any(|target| target.kind == TargetKind::Path);
        // Any other stays as it is, so that no earlier gate's verdict depends on its value.
        let eligible = |kept: &&Kept| {
            (writes_files && !kept.origins.is_empty())
                || self.data.accepts.iter().any(|exception| exception.class == kept.masked.class)
        };
        let mut restored = arguments.clone();
        restore(&mut restored, &|placeholder| {
            facts.placeholders.get(placeholder).filter(eligible).map(|kept| &kept.masked)
        });
        Cow::Owned(restored)
    }
}

fn restored_bytes(arguments: &Value, facts: &Facts) -> usize {
    let mut total = 0_usize;
    walk(arguments, &mut Vec::new(), &mut |placeholder, _, _| {
        total += facts.placeholders.get(placeholder).map_or(0, |kept| kept.masked.value.len())
    });
    total
}

fn restore<'a>(value: &mut Value, find: &impl Fn(&str) -> Option<&'a Masked>) {
    match value {
        Value::String(text) => {
            match find(text).filter(|masked| masked.was_number).and_then(|masked| masked.value.parse().ok()) {
                Some(number) => *value = Value::Number(number),
                None => *text = restore_text(text, find),
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| restore(item, find)),
        Value::Object(members) => members.values_mut().for_each(|member| restore(member, find)),
        _ => {}
    }
}

fn restore_text<'a>(text: &str, find: &impl Fn(&str) -> Option<&'a Masked>) -> String {
    let (mut restored, mut copied) = (String::with_capacity(text.len()), 0);
    for span in spans(text) {
        let Some(masked) = text.get(span.clone()).and_then(find) else { continue };
        let (before, after) =
            (text.get(copied..span.start).unwrap_or_default(), text.get(span.end..).unwrap_or_default());
        let quote = ["\\\"", "\""]
            .into_iter()
            .find(|quote| masked.was_number && before.ends_with(quote) && after.starts_with(quote))
            .unwrap_or_default();
        restored.extend([before.strip_suffix(quote).unwrap_or(before), &masked.value]);
        copied = span.end + quote.len();
    }
    restored + text.get(copied..).unwrap_or_default()
}

/// Refuses every placeholder that may not be restored: sent on as it is, it would overwrite or stand in for real data.
pub(super) fn check(
    tool: &Tool,
    call: &Call,
    facts: &Facts,
    findings: &Findings,
    detected: &mut BTreeSet<String>,
) -> Result<(), Refusal> {
    let file = tool.origin(findings).filter(|_| tool.effect == Effect::Write && !tool.data.is_outlet);
    let mut fault = (restored_bytes(&call.arguments, facts) > MAX_RESTORED_BYTES)
        .then(|| "The placeholders stand for too much text.".to_owned());
    walk(&call.arguments, &mut Vec::new(), &mut |placeholder, path, in_key| {
        let kept = facts.placeholders.get(placeholder);
        let permitted = |kept: &Kept| {
            let keys: Vec<_> = path.iter().map(|key| (*key).to_owned()).collect();
            let in_target = tool.declared.iter().any(|target| target.field.keys().eq(path.iter().copied()));
            tool.data.accepts.iter().any(|exception| exception.covers(&kept.masked.class, &keys))
                || (!in_target && file.as_ref().is_some_and(|file| kept.origins.contains(file)))
        };
        detected.extend(kept.map(|kept| kept.masked.class.clone()));
        let why = match kept {
            _ if fault.is_some() => return,
            _ if facts.delegated => "can be restored only in a call that callgate runs, since you would see its value",
            None => "is not a placeholder of your session. Read the data again, and copy the placeholder whole",
            Some(kept) if in_key || !permitted(kept) => {
                "stands for a value that may go back only into the one file that it was read from. Leave it out, or tell the user"
            }
            Some(_) => return,
        };
        fault = Some(format!("{} {why}.", quoted(placeholder)));
    });
    fault.map_or(Ok(()), |message| Err(Refusal::new(Reason::DlpPlaceholder, message)))
}

pub(super) fn check_age(facts: &Facts, state: &State) -> Result<(), Refusal> {
    match facts
        .placeholders
        .iter()
        .find(|(_, kept)| state.session.is_none_or(|session| kept.issued_ms < session.since_ms))
    {
        Some((placeholder, _)) => Err(Refusal::new(
            Reason::DlpPlaceholder,
            format!("{} has expired. Read the data again.", quoted(placeholder)),
        )),
        None => Ok(()),
    }
}

/// Some refusals quote an argument, in a form such as a lower-cased address that could not be masked again for certain.
pub(crate) fn keep_values_out(refusal: &mut Refusal, tool: &Tool, call: &Call, facts: &Facts) {
    if facts.placeholders.is_empty() {
        return;
    }
    let mut in_target = false;
    walk(&call.arguments, &mut Vec::new(), &mut |_, path, _| {
        in_target |= tool.target_fields().any(|target| target.field.keys().any(|key| path.contains(&key)));
    });
    let about_targets = refusal.reason.gate() == Some(Gate::Scope)
        || matches!(refusal.reason, Reason::DlpColumn | Reason::DlpOverfetch);
    if refusal.reason == Reason::PolicyError || (about_targets && in_target) {
        "This call is not allowed with the values that its placeholders stand for. Call without them to learn more."
            .clone_into(&mut refusal.message);
    }
}
