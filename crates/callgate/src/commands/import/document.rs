//! Reads an API's description, and follows its local references within bounds.

use std::io::Read;
use std::path::Path;

use callgate_policy::text::{quoted, visible};
use percent_encoding::percent_decode_str;
use serde_json::Value;

const MAX_BYTES: u64 = 32 << 20;
const MAX_HOPS: usize = 32;
/// How many schemas `allOf`, `oneOf` and `anyOf` may join into one. This also ends a cycle.
const MAX_PARTS: usize = 32;
const MAX_PROPERTIES: usize = 300;

pub(super) struct Document {
    pub root: Value,
}

/// A schema, as the parts that it is joined from.
#[derive(Clone)]
pub(super) struct Schema<'a> {
    document: &'a Document,
    parts: Vec<&'a Value>,
}

pub(super) fn text_at<'a>(value: &'a Value, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str().filter(|text| !text.is_empty())
}

pub(super) fn list_at<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
        }
        let text = std::str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text; save it as that")?;
        let text = text.trim_start_matches('\u{feff}');
        // The YAML reader has its own bounds on depth, nodes and aliases.
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        let root: Result<Value, _> = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(text).map_err(|error| error.to_string()),
            false => serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string()),
        };
        let root = root.map_err(|error| format!("it cannot be parsed: {}", visible(&error)))?;
        let has = |key, major| {
            root.get(key).is_some_and(|version: &Value| version.to_string().trim_matches('"').starts_with(major))
        };
        let is_known = has("openapi", '3') || has("swagger", '2');
        is_known.then_some(Self { root }).ok_or_else(|| "it is neither OpenAPI 3 nor Swagger 2".to_owned())
    }

    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_HOPS {
            let Some(target) = text_at(value, "$ref") else { return Ok(value) };
            let pointer = target.strip_prefix('#').ok_or_else(|| format!("{} is in another file", quoted(target)))?;
            let found = self.root.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
            value = found.ok_or_else(|| format!("{} is not in the file", quoted(target)))?;
        }
        Err("its references go round in a circle".to_owned())
    }

    pub fn schema<'a>(&'a self, value: &'a Value) -> Result<Schema<'a>, String> {
        let (mut parts, mut done) = (vec![self.resolve(value)?], 0);
        while let Some(part) = parts.get(done).copied() {
            let joined = ["allOf", "oneOf", "anyOf"].into_iter().flat_map(|key| list_at(part, key));
            for inner in joined.take(MAX_PARTS - parts.len()) {
                parts.push(self.resolve(inner)?);
            }
            done += 1;
        }
        Ok(Schema { document: self, parts })
    }
}

impl<'a> Schema<'a> {
    pub fn get(&self, keyword: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    /// Its type other than null. Empty if it has none.
    pub fn kind(&self) -> &'a str {
        let types = self.parts.iter().flat_map(|part| list_at(part, "type").iter().chain(part.get("type")));
        let implied = || self.get("properties").map(|_| "object").or(self.get("items").map(|_| "array"));
        types.filter_map(Value::as_str).find(|kind| *kind != "null").or_else(implied).unwrap_or_default()
    }

    pub fn items(&self) -> Option<Self> {
        self.document.schema(self.get("items")?).ok()
    }

    pub fn properties(&self) -> Vec<(&'a str, Self)> {
        let all = self.parts.iter().filter_map(|part| part.get("properties")?.as_object()).flatten();
        let mut found: Vec<(&str, Self)> = Vec::new();
        for (name, value) in all.take(MAX_PROPERTIES) {
            let is_new = found.iter().all(|(other, _)| other != name);
            found.extend(self.document.schema(value).ok().filter(|_| is_new).map(|schema| (name.as_str(), schema)));
        }
        found
    }

    pub fn at(&self, keys: &[&str]) -> Option<Self> {
        keys.iter().try_fold(self.clone(), |schema, key| {
            self.document.schema(schema.parts.iter().find_map(|part| part.get("properties")?.get(key))?).ok()
        })
    }
}
