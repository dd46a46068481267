//! Remembers Cedar's rulings.
//!
//! Most rules only hold values against constants, so they cannot tell apart two calls that fall on the same side of
//! every constant. Such calls share one ruling, which Cedar makes for the first of them. A call whose values a rule
//! uses in any other way gets no key, and goes to Cedar every time.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use bigdecimal::BigDecimal;
use foldhash::HashMap;
use serde_json::Value;

use super::reads::{children, context_path, pattern_pieces, tested_path};
use super::{Inputs, Ruling, context};
use crate::text::matches_pieces;

const MAX_RULINGS: usize = 256;

#[derive(Default)]
pub(super) struct Memo {
    /// By member of `context`, then by the path below it.
    tests: BTreeMap<String, BTreeMap<Vec<String>, Vec<Test>>>,
    reads_principal: bool,
    reads_everything: bool,
    rulings: Mutex<HashMap<Vec<u8>, Arc<Ruling>>>,
}

enum Test {
    Present,
    Compare(Value),
    /// The pieces between the pattern's wildcards.
    Like(Vec<String>),
    Holds(Value),
    /// The value itself is used, which makes a small key only for a Boolean.
    Itself,
}

impl Memo {
    /// Takes in a rule in Cedar's JSON form.
    pub fn add_rule(&mut self, rule: &Value) {
        self.reads_principal |= rule.pointer("/principal/op").is_none_or(|op| op != "All");
        rule.get("conditions").into_iter().for_each(|conditions| self.add_expression(conditions));
    }

    fn add_expression(&mut self, tree: &Value) {
        let Some((path, tests)) = tests_of(tree) else {
            self.reads_principal |= tree.get("Var").is_some_and(|name| name == "principal");
            return children(tree).for_each(|child| self.add_expression(child));
        };
        let Some((member, below)) = path.split_first() else {
            self.reads_everything = true;
            return;
        };
        let below = below.iter().map(|key| (*key).to_owned()).collect();
        self.tests.entry((*member).to_owned()).or_default().entry(below).or_default().extend(tests);
    }

    pub fn recall<E>(&self, inputs: &Inputs<'_>, rule: impl FnOnce() -> Result<Ruling, E>) -> Result<Arc<Ruling>, E> {
        let Some(key) = self.key(inputs) else { return rule().map(Arc::new) };
        let rulings = || self.rulings.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = rulings().get(&key) {
            return Ok(Arc::clone(known));
        }
        let ruling = Arc::new(rule()?);
        let mut rulings = rulings();
        if rulings.len() >= MAX_RULINGS {
            rulings.clear();
        }
        rulings.insert(key, Arc::clone(&ruling));
        Ok(ruling)
    }

    fn key(&self, inputs: &Inputs<'_>) -> Option<Vec<u8>> {
        if self.reads_everything {
            return None;
        }
        let mut key = Vec::with_capacity(64);
        for (member, paths) in &self.tests {
            let root = context::member_value(inputs, member)?;
            for (path, tests) in paths {
                // How far the path leads matters too: `has` is false at its end and an error before it.
                let (mut value, mut depth) = (&*root, 0);
                while let Some(inner) =
                    path.get(depth).and_then(|name| value.get(name)).filter(|inner| !inner.is_null())
                {
                    (value, depth) = (inner, depth + 1);
                }
                key.push(u8::try_from(depth).ok()?);
                for test in tests.iter().filter(|_| depth == path.len()) {
                    key.push(test.observe(value)?);
                }
            }
        }
        if self.reads_principal {
            key.extend_from_slice(inputs.call.caller.agent.as_bytes());
        }
        Some(key)
    }
}

/// The part of `context` that an expression tests, if it does nothing else.
fn tests_of(tree: &Value) -> Option<(Vec<&str>, Vec<Test>)> {
    if let Some(path) = context_path(tree) {
        return Some((path, vec![Test::Itself]));
    }
    if let Some(path) = tested_path(tree) {
        return Some((path, vec![Test::Present]));
    }
    let (operator, operands) = tree.as_object()?.iter().next()?;
    let left = operands.get("left")?;
    if operator == "like" {
        return Some((context_path(left)?, vec![Test::Like(pattern_pieces(operands.get("pattern")?))]));
    }
    let right = operands.get("right")?;
    let constant = |tree: &Value| tree.get("Value").filter(|value| value.is_string() || value.is_i64()).cloned();
    let each = |set: &Value, test: fn(Value) -> Test| {
        set.get("Set")?.as_array()?.iter().map(|item| constant(item).map(test)).collect::<Option<Vec<_>>>()
    };
    match (operator.as_str(), context_path(left), context_path(right)) {
        ("<" | "<=" | ">" | ">=" | "==" | "!=", Some(path), None) => {
            Some((path, vec![Test::Compare(constant(right)?)]))
        }
        ("<" | "<=" | ">" | ">=" | "==" | "!=", None, Some(path)) => Some((path, vec![Test::Compare(constant(left)?)])),
        ("contains", None, Some(path)) => Some((path, each(left, Test::Compare)?)),
        ("contains", Some(path), None) => Some((path, vec![Test::Holds(constant(right)?)])),
        ("containsAny" | "containsAll", Some(path), None) => Some((path, each(right, Test::Holds)?)),
        _ => None,
    }
}

impl Test {
    /// Nothing for a value of another type than the test expects.
    fn observe(&self, value: &Value) -> Option<u8> {
        Some(match self {
            Self::Present => 0,
            Self::Itself => value.as_bool()?.into(),
            Self::Like(pieces) => matches_pieces(pieces.iter().map(String::as_str), value.as_str()?).into(),
            Self::Compare(constant) => compare(value, constant)? as u8,
            Self::Holds(constant) => {
                let mut items = value.as_array()?.iter();
                items.try_fold(false, |found, item| Some(found | compare(item, constant)?.is_eq()))?.into()
            }
        })
    }
}

fn compare(value: &Value, constant: &Value) -> Option<Ordering> {
    match (value, constant) {
        (Value::String(text), Value::String(constant)) => {
            Some(if text == constant { Ordering::Equal } else { Ordering::Less })
        }
        (Value::Number(number), Value::Number(constant)) => match (number.as_i64(), constant.as_i64()?) {
            (Some(number), constant) => Some(number.cmp(&constant)),
            (None, constant) => Some(number.as_str().parse::<BigDecimal>().ok()?.cmp(&constant.into())),
        },
        _ => None,
    }
}
