//! `callgate.lock`: the tool definitions that the operator accepted, and the names of the rule files.

use std::collections::{BTreeMap, BTreeSet};

use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{LOCK_FILE, Problem};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    pub rule_files: BTreeSet<String>,
    #[serde(default)]
    pub servers: BTreeMap<String, Server>,
    /// Definitions by upstream and tool name, as the upstream gave them and in its order.
    pub tools: BTreeMap<String, serde_json::Map<String, Value>>,
}

/// What an upstream said of itself. Its instructions reach the model, so they are pinned like a tool's description.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    pub revision: String,
    pub capabilities: serde_json::Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
}

impl Default for Lock {
    fn default() -> Self {
        Self { version: Self::VERSION, rule_files: BTreeSet::new(), servers: BTreeMap::new(), tools: BTreeMap::new() }
    }
}

impl Lock {
    const VERSION: u32 = 1;

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let problem = |at: usize, message: String| {
            Problem::new(LOCK_FILE, text, at..at, message).help("`callgate pin` writes this file anew")
        };
        let lock: Self = serde_json::from_str(text).map_err(|error| {
            let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            problem(line_start + error.column().saturating_sub(1), format!("the lock cannot be read: {error}"))
        })?;
        if lock.version != Self::VERSION {
            return Err(problem(0, format!("the lock has format {}, which this callgate does not know", lock.version)));
        }
        Ok(lock)
    }

    pub fn render(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    pub fn definition(&self, upstream: &str, tool: &str) -> Option<&Value> {
        self.tools.get(upstream)?.get(tool)
    }
}

/// The parts of a tool's definition that tell a model what to do and differ between two versions of it. Other parts
/// vary with the protocol revision, and clients only ever get the pinned ones.
pub fn changed_parts(pinned: &Value, live: &Value) -> Vec<&'static str> {
    let part = |definition: &Value, name: &str| definition.get(name).filter(|value| !value.is_null()).cloned();
    let differs = |name: &&str| match (part(pinned, name), part(live, name)) {
        (Some(pinned), Some(live)) => !same(&pinned, &live),
        (pinned, live) => pinned.is_some() || live.is_some(),
    };
    ["description", "inputSchema", "outputSchema"].into_iter().filter(differs).collect()
}

/// Equality that sees through the order of keys and the spelling of numbers.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => {
            let exact = |number: &serde_json::Number| number.as_str().parse::<BigDecimal>().ok();
            a == b || exact(a).is_some_and(|a| Some(a) == exact(b))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}
