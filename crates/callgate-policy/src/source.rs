//! A bundle before it is compiled: the text of its files, and the place where it is deployed.

use std::collections::BTreeMap;
use std::ops::Range;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::Problem;

pub const LOCK_FILE: &str = "callgate.lock";
pub const RULE_EXTENSION: &str = ".cedar";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub manifest: String,
    pub lock: Option<String>,
    /// Rule files by name.
    pub rules: BTreeMap<String, String>,
}

impl Source {
    /// The settings in which two manifests differ, and whose effect no recorded decision can show.
    pub fn changes_beside_decisions(&self, other: &Self) -> Vec<String> {
        const OF_UPSTREAM: [&str; 13] = [
            "command", "url", "env", "headers", "ca", "relay", "sqlite", "postgres", "mysql", "http", "post", "writes",
            "mirror",
        ];
        const OF_TOOL: [&str; 5] = ["statement", "request", "scope", "keep_result", "timeout"];
        let [own, other] =
            [self, other].map(|source| toml::Value::Table(toml::from_str(&source.manifest).unwrap_or_default()));
        let at =
            |root: &'_ toml::Value, path: &[&str]| path.iter().try_fold(root, |table, key| table.get(key)).cloned();
        let mut paths = vec![vec!["log"], vec!["approvals"], vec!["user"]];
        for (name, upstream) in own.get("upstream").and_then(toml::Value::as_table).into_iter().flatten() {
            paths.extend(OF_UPSTREAM.map(|key| vec!["upstream", name, key]));
            let tools = upstream.get("tool").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys);
            paths.extend(tools.flat_map(|tool| OF_TOOL.map(|key| vec!["upstream", name, "tool", tool, key])));
        }
        paths.into_iter().filter(|path| at(&own, path) != at(&other, path)).map(|path| path.join(".")).collect()
    }

    /// SHA-256 over each file's name and text, each followed by its length as eight big-endian bytes. A rule file's
    /// name starts with `rules/`, so that it cannot stand in for the lock.
    pub fn digest(&self) -> String {
        let manifest = [("callgate.toml".to_owned(), &self.manifest)].into_iter();
        let lock = self.lock.iter().map(|text| (LOCK_FILE.to_owned(), text));
        let mut hash = Context::new(&SHA256);
        for (name, text) in
            manifest.chain(lock).chain(self.rules.iter().map(|(name, text)| (format!("rules/{name}"), text)))
        {
            for part in [&name, text] {
                hash.update(part.as_bytes());
                hash.update(&(part.len() as u64).to_be_bytes());
            }
        }
        const_hex::encode(hash.finish())
    }
}

/// Where a bundle is deployed. Paths are judged against it, so it is recorded when the bundle becomes active. The
/// fields are in the order of the canonical form.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// The bundle's folder.
    pub dir: String,
    pub home: Option<String>,
    /// Where the bundle's files and the roots of its path patterns really are, for those reached through a link.
    pub links: Vec<(String, String)>,
    /// The manifest's file name.
    pub manifest: String,
    /// The folder of the keys and the log.
    pub state: String,
}

impl Site {
    pub(crate) fn real<'a>(&'a self, path: &'a str) -> &'a str {
        self.links.iter().find(|(written, _)| written == path).map_or(path, |(_, real)| real)
    }
}

/// One of the bundle's files, for pointing into.
#[derive(Clone, Copy)]
pub(crate) struct File<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl File<'_> {
    pub fn problem(self, span: Range<usize>, message: impl Into<String>) -> Problem {
        Problem::new(self.name, self.text, span, message)
    }
}
