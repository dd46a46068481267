//! Takes people, secrets and one machine's paths out of a recorded call, and keeps what the gates judge.

use callgate_detect::Hit;
use callgate_policy::manifest::Effect;
use callgate_policy::{Bundle, json, normalise_path};
use serde_json::Value;

use crate::Recorded;

/// Values of each class that are nobody's.
const STAND_INS: &[(&str, &str)] = &[
    ("pesel", "44051401359"),
    ("nip", "1234563218"),
    ("regon", "123456785"),
    ("id-card", "ABA300000"),
    ("national-code", "0012345679"),
    ("ssn", "219-09-9998"),
    ("card", "4111111111111111"),
    ("iban", "GB82WEST12345698765432"),
    ("phone", "+12025550142"),
    ("secret", concat!("ghp_", "Zq7Kd2Vx9Lm4Tb8Rw1Nc6Hy3Pf5Js0Ge2Ua7")),
    ("password", "Zq7Kd2Vx9Lm4"),
    (
        "private-key",
        concat!(
            "-----BEGIN PRIVATE",
            " KEY----- Zq7Kd2Vx9Lm4Tb8Rw1Nc6Hy3Pf5Js0Ge2Ua7Zq7Kd2Vx9Lm4Tb8Rw1Nc6Hy3Pf5J -----END PRIVATE KEY-----"
        ),
    ),
];

pub(super) struct Disguise<'a> {
    bundle: &'a Bundle,
    /// Write where a path led, in place of how it was given.
    follow_links: bool,
    users: Vec<String>,
    addresses: Vec<String>,
}

impl<'a> Disguise<'a> {
    pub fn new(bundle: &'a Bundle, follow_links: bool) -> Self {
        Self { bundle, follow_links, users: Vec::new(), addresses: Vec::new() }
    }

    pub fn user(&mut self, name: &str) -> String {
        let manifest = self.bundle.manifest();
        let is_owner = manifest.agent.values().any(|agent| agent.owners.iter().any(|owner| owner == name));
        let in_rule = self
            .bundle
            .outline()
            .any(|rule| rule.text.contains(&format!("\"{name}\"")) && rule.text.contains("user.name"));
        if manifest.user.contains_key(name) || is_owner || in_rule {
            return name.to_owned();
        }
        format!("user-{}", number(&mut self.users, name))
    }

    pub fn arguments(&mut self, recorded: &Recorded) -> Value {
        let mut arguments = recorded.payload.call.arguments.clone();
        strings(&mut arguments, &mut |text| self.relocate(recorded, text));
        let mut masked =
            match self.bundle.detector().scan_json(&arguments.to_string(), &mut |hit| Some(self.stand_in(&hit))) {
                Ok(None) => arguments.clone(),
                Ok(Some(text)) => json::parse(text.as_bytes()).unwrap_or_default(),
                Err(_) => Value::Null,
            };
        restore_numbers(&arguments, &mut masked);
        if let Some(name) = &recorded.payload.call.caller.user {
            let other = self.user(name);
            strings(&mut masked, &mut |text| replace_word(text, name, &other));
        }
        masked
    }

    fn relocate(&self, Recorded { payload, site, .. }: &Recorded, text: &str) -> String {
        let home = site.home.as_deref().filter(|home| home.len() > 1);
        let Some(Ok(path)) = payload.facts.paths.get(text) else {
            let text = text.replace(&format!("{}/", site.dir), "./");
            return home.map_or(text.clone(), |home| text.replace(&format!("{home}/"), "~/"));
        };
        let given = if self.follow_links { &path.real } else { text };
        let tidy = normalise_path(given);
        let under = |root: &str| tidy.strip_prefix(root).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let moved = match (under(&site.dir), home.and_then(under)) {
            (Some(""), _) => ".".to_owned(),
            (Some(rest), _) => {
                format!("{}{}", if rest.starts_with("/~") { "./" } else { "" }, rest.trim_start_matches('/'))
            }
            (None, Some(rest)) => format!("~{rest}"),
            (None, None) => given.to_owned(),
        };
        // Being a folder matters only to a tool that could move it.
        let may_move = self.bundle.named_tool(&payload.call).is_some_and(|tool| tool.effect != Effect::Read);
        if path.folder && may_move && !moved.ends_with('/') { moved + "/" } else { moved }
    }

    fn stand_in(&mut self, hit: &Hit<'_>) -> String {
        match STAND_INS.iter().find(|(class, _)| *class == hit.class) {
            Some(("ssn", value)) if hit.was_number => value.replace('-', ""),
            Some((_, value)) => (*value).to_owned(),
            None if hit.class == "email" => self.address(&hit.value.to_lowercase()),
            None => self.same_shape(hit),
        }
    }

    /// What the bundle itself names is no secret from those who read its cases, and decides the call.
    fn address(&mut self, address: &str) -> String {
        let source = self.bundle.source();
        let named =
            |part: &str| source.rules.values().chain([&source.manifest]).any(|text| text.to_lowercase().contains(part));
        let domain = address.rsplit('@').next().unwrap_or_default();
        let number = number(&mut self.addresses, address);
        let parent = domain
            .match_indices('.')
            .filter_map(|(at, _)| domain.get(at..))
            .find(|parent| named(&format!("*{parent}\"")));
        match parent {
            _ if named(&format!("\"{address}\"")) || named(&format!("!{address}\"")) => address.to_owned(),
            _ if named(&format!("@{domain}\"")) || named(&format!("\"{domain}\"")) => {
                format!("person{number}@{domain}")
            }
            Some(parent) => format!("person{number}@mail{parent}"),
            None => format!("person{number}@elsewhere.example.net"),
        }
    }

    /// For the operator's own classes. Letters stay only where the class's pattern spells them out.
    fn same_shape(&self, hit: &Hit<'_>) -> String {
        let pattern = self.bundle.manifest().detect.patterns.get(hit.class).map_or("", String::as_str);
        let blank = |c: char| match c {
            _ if c.is_numeric() => '1',
            _ if c.is_uppercase() => 'X',
            _ if c.is_ascii_punctuation() && !matches!(c, '"' | '\\') || c == ' ' => c,
            _ => 'x',
        };
        let characters: Vec<_> = hit.value.chars().collect();
        let runs = characters.chunk_by(|a, b| a.is_alphabetic() == b.is_alphabetic()).map(String::from_iter);
        let is_fixed = |run: &String| run.len() > 1 && run.starts_with(char::is_alphabetic) && pattern.contains(run);
        runs.map(|run| if is_fixed(&run) { run } else { run.chars().map(blank).collect() }).collect()
    }
}

/// From 1, in the order in which they came.
fn number(seen: &mut Vec<String>, text: &str) -> usize {
    let at = seen.iter().position(|other| other == text).unwrap_or(seen.len());
    seen.extend((at == seen.len()).then(|| text.to_owned()));
    at + 1
}

fn strings(value: &mut Value, change: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| strings(item, change)),
        Value::Object(members) => members.values_mut().for_each(|member| strings(member, change)),
        _ => {}
    }
}

/// A masked number is given quotes, which its schema would refuse.
fn restore_numbers(original: &Value, masked: &mut Value) {
    match (original, &mut *masked) {
        (Value::Number(_), Value::String(text)) => {
            *masked = text.trim_start_matches('+').parse().map_or(0.into(), Value::Number)
        }
        (Value::Array(old), Value::Array(new)) => old.iter().zip(new).for_each(|(old, new)| restore_numbers(old, new)),
        (Value::Object(old), Value::Object(new)) => {
            old.values().zip(new.values_mut()).for_each(|(old, new)| restore_numbers(old, new))
        }
        _ => {}
    }
}

/// In any letter case, where it is not a part of a longer word.
fn replace_word(text: &str, word: &str, other: &str) -> String {
    let (mut replaced, mut rest, lower) = (String::new(), text, word.to_lowercase());
    while let Some(first) = rest.chars().next() {
        let found = rest.split_at_checked(word.len()).filter(|(start, after)| {
            word != other
                && !word.is_empty()
                && !replaced.ends_with(char::is_alphabetic)
                && !after.starts_with(char::is_alphabetic)
                && start.to_lowercase() == lower
        });
        let (taken, after) = found.map_or_else(|| rest.split_at(first.len_utf8()), |(_, after)| (other, after));
        replaced.push_str(taken);
        rest = after;
    }
    replaced
}
