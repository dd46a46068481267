//! Works out which parts of `context` a rule reads. Only those are built for a call, so a value that no rule reads
//! costs nothing and cannot get a call refused.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Debug, Default)]
pub(super) struct Reads {
    /// The value itself is used, not only its members or its presence.
    pub whole: bool,
    pub members: BTreeMap<String, Reads>,
}

impl Reads {
    /// Adds what an expression in Cedar's JSON form reads.
    pub fn extend(&mut self, tree: &Value) {
        if let Some(path) = context_path(tree) {
            self.at(path).whole = true;
        } else if let Some(path) = tested_path(tree) {
            self.at(path);
        } else {
            children(tree).for_each(|child| self.extend(child));
        }
    }

    /// Only `has` is asked of it.
    pub fn is_presence(&self) -> bool {
        !self.whole && self.members.is_empty()
    }

    /// Every path from `context` to a leaf.
    pub fn paths(&self) -> Vec<Vec<&str>> {
        if self.members.is_empty() {
            return vec![Vec::new()];
        }
        let mut paths = Vec::new();
        for (key, reads) in &self.members {
            paths.extend(reads.paths().into_iter().map(|rest| [vec![key.as_str()], rest].concat()));
        }
        paths
    }

    fn at(&mut self, path: Vec<&str>) -> &mut Self {
        path.into_iter().fold(self, |reads, key| reads.members.entry(key.to_owned()).or_default())
    }
}

/// `["args", "amount"]` for the expression `context.args.amount`.
pub(super) fn context_path(tree: &Value) -> Option<Vec<&str>> {
    if tree.get("Var").is_some_and(|name| name == "context") {
        return Some(Vec::new());
    }
    let access = tree.get(".")?;
    let mut path = context_path(access.get("left")?)?;
    path.push(access.get("attr")?.as_str()?);
    Some(path)
}

/// The same for `context.args has amount`.
pub(super) fn tested_path(tree: &Value) -> Option<Vec<&str>> {
    let test = tree.get("has")?;
    let mut path = context_path(test.get("left")?)?;
    match test.get("attr")? {
        Value::Array(names) => path.extend(names.iter().filter_map(Value::as_str)),
        name => path.push(name.as_str()?),
    }
    Some(path)
}

/// The text between the wildcards of a `like` pattern.
pub(super) fn pattern_pieces(pattern: &Value) -> Vec<String> {
    let parts = pattern.as_array().map_or(&[][..], Vec::as_slice);
    let text = |piece: &[Value]| piece.iter().filter_map(|part| part.get("Literal")?.as_str()).collect();
    parts.split(|part| part.get("Literal").is_none()).map(text).collect()
}

pub(super) fn children(tree: &Value) -> impl Iterator<Item = &Value> {
    tree.as_array().into_iter().flatten().chain(tree.as_object().into_iter().flat_map(|map| map.values()))
}
