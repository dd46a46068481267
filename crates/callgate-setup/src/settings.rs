//! An editor's settings file, changed in place so that its comments, order and line ends stay.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

const MARK: char = '\u{feff}';

pub struct Settings {
    tree: Tree,
    has_mark: bool,
    has_crlf: bool,
}

enum Tree {
    Json(CstRootNode),
    Toml(Box<DocumentMut>),
}

type Object = Map<String, Value>;

impl Settings {
    pub fn parse(text: &str, is_toml: bool) -> Result<Self, String> {
        let body = text.trim_start_matches(MARK);
        // An error's own words may quote a line that holds a secret.
        let line = |at: usize| body.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        let tree = if is_toml {
            let fault = |error: toml_edit::TomlError| {
                format!("line {}: {}", line(error.span().unwrap_or_default().start), error.message())
            };
            Tree::Toml(body.parse::<DocumentMut>().map_err(fault)?.into())
        } else {
            let options = ParseOptions {
                allow_missing_commas: false,
                allow_loose_object_property_names: false,
                allow_single_quoted_strings: false,
                ..ParseOptions::default()
            };
            let root = CstRootNode::parse(body, &options).map_err(|error| error.to_string())?;
            if root.value().is_some() && root.object_value().is_none() {
                return Err("it holds no JSON object".to_owned());
            }
            Tree::Json(root)
        };
        Ok(Self { tree, has_mark: text.starts_with(MARK), has_crlf: text.contains("\r\n") })
    }

    pub fn render(&self) -> String {
        let body = match &self.tree {
            Tree::Json(root) => root.to_string(),
            Tree::Toml(document) if self.has_crlf => document.to_string().replace("\r\n", "\n").replace('\n', "\r\n"),
            Tree::Toml(document) => document.to_string(),
        };
        self.has_mark.then_some(MARK).into_iter().chain(body.chars()).collect()
    }

    fn value(&self) -> Value {
        match &self.tree {
            Tree::Json(root) => root.to_serde_value().unwrap_or_default(),
            Tree::Toml(document) => toml::from_str(&document.to_string())
                .map(|table: toml::Table| serde_json::json!(table))
                .unwrap_or_default(),
        }
    }

    /// Each server's entry, with the keys that lead to it. Those that Claude Code keeps for other projects are left out.
    pub fn servers(&self, project: &str) -> Vec<(Vec<String>, Object)> {
        let (root, mut found) = (self.value(), Vec::new());
        let lists: [&[&str]; 5] = [
            &["mcpServers"],
            &["servers"],
            &["mcp", "servers"],
            &["mcp_servers"],
            &["projects", project, "mcpServers"],
        ];
        for keys in lists {
            let list = keys.iter().try_fold(&root, |value, key| value.get(key)).and_then(Value::as_object);
            let path = |name: &String| keys.iter().map(|key| (*key).to_owned()).chain([name.clone()]).collect();
            found.extend(
                list.into_iter().flatten().filter_map(|(name, entry)| Some((path(name), entry.as_object()?.clone()))),
            );
        }
        found
    }

    /// Changes only the members that differ.
    pub fn replace(&mut self, path: &[String], old: &Object, new: &Object) -> Option<()> {
        match &mut self.tree {
            Tree::Json(root) => merge_json(
                &path.iter().try_fold(root.object_value()?, |object, key| object.object_value(key))?,
                old,
                new,
            ),
            Tree::Toml(document) => {
                merge_toml(
                    path.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?.as_table_like_mut()?,
                    old,
                    new,
                );
            }
        }
        Some(())
    }

    /// Adds each hook that is not there yet. Fails where `hooks` is not what the editor expects.
    pub fn add_hooks(&mut self, hooks: &[(&str, Value)], has_version: bool) -> Option<()> {
        let Tree::Json(root) = &self.tree else { return None };
        let root = root.object_value_or_create()?;
        if has_version && root.get("version").is_none() {
            root.append("version", CstInputValue::Number("1".to_owned()));
        }
        for (event, hook) in hooks {
            let list = root.object_value_or_create("hooks")?.array_value_or_create(event)?;
            if !list.elements().iter().any(|known| known.to_serde_value().as_ref() == Some(hook)) {
                list.append(input(hook));
            }
        }
        Some(())
    }

    pub fn remove_hooks(&mut self, hooks: &[(String, Value)]) {
        let Tree::Json(root) = &self.tree else { return };
        for (event, hook) in hooks {
            let list = root.object_value().and_then(|root| root.object_value("hooks")?.array_value(event));
            let known = list.iter().flat_map(|list| list.elements());
            known.filter(|known| known.to_serde_value().as_ref() == Some(hook)).for_each(|known| known.remove());
        }
    }
}

fn merge_json(object: &CstObject, old: &Object, new: &Object) {
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (object.get(key), object.object_value(key), old.get(key), value) {
            (_, Some(inner), Some(Value::Object(old)), Value::Object(new)) => merge_json(&inner, old, new),
            (Some(member), ..) => member.set_value(input(value)),
            (None, ..) => drop(object.append(key, input(value))),
        }
    }
    old.keys()
        .filter(|key| !new.contains_key(*key))
        .filter_map(|key| object.get(key))
        .for_each(|member| member.remove());
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

fn merge_toml(table: &mut dyn TableLike, old: &Object, new: &Object) {
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        let Ok(mut fresh) = crate::draft::inline(value).parse::<toml_edit::Value>() else { continue };
        match (table.get_mut(key), old.get(key), value) {
            (Some(item), Some(Value::Object(old)), Value::Object(new)) => {
                item.as_table_like_mut().into_iter().for_each(|inner| merge_toml(inner, old, new));
            }
            (Some(item), ..) => {
                *fresh.decor_mut() = item.as_value().map(|old| old.decor().clone()).unwrap_or_default();
                *item = Item::Value(fresh);
            }
            (None, ..) => drop(table.insert(key, Item::Value(fresh))),
        }
    }
    old.keys().filter(|key| !new.contains_key(*key)).for_each(|key| drop(table.remove(key)));
}
