//! Exact comparisons for numbers that Cedar cannot hold: fractions, and integers beyond 64 bits.
//!
//! Rounding would be unsafe in either direction (0.5 is neither 0 nor 1, and `0 < x && x < 1` holds for it alone). So
//! for such a call each comparison of arithmetic is worked out here with all its digits, and Cedar gets the answer.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use cedar_policy::{Policy, RestrictedExpression};
use serde_json::{Value, json};

use super::parse::Rule;
use super::reads::context_path;
use super::{Inputs, Sets, context};

/// The member of `context` that holds the answers.
pub(super) const ATTRIBUTE: &str = "exact";

pub(super) struct Rewritten {
    pub sets: Sets,
    comparisons: Vec<Comparison>,
}

struct Comparison {
    holds: fn(Ordering) -> bool,
    left: Term,
    right: Term,
}

enum Term {
    Literal(i64),
    Read(Vec<String>),
    Operation(fn(BigDecimal, BigDecimal) -> BigDecimal, Box<[Term; 2]>),
}

impl Rewritten {
    pub fn new<'a>(rules: impl Iterator<Item = &'a Rule>) -> Result<Self, String> {
        let mut rewritten = Self { sets: Sets::default(), comparisons: Vec::new() };
        for rule in rules {
            let mut tree = rule.tree()?;
            if let Some(conditions) = tree.get_mut("conditions") {
                rewritten.replace_comparisons(conditions);
            }
            let policy = Policy::from_json(Some(rule.policy.id().clone()), tree).map_err(|error| error.to_string())?;
            rewritten.sets.add(rule, policy)?;
        }
        Ok(rewritten)
    }

    /// A comparison with an absent operand has no answer, so a rule that reaches it fails, as it would in Cedar.
    pub fn answers(&self, inputs: &Inputs<'_>) -> Result<RestrictedExpression, String> {
        let answer = |(index, comparison): (usize, &Comparison)| {
            let order = comparison.left.value(inputs)?.cmp(&comparison.right.value(inputs)?);
            Some((index.to_string(), RestrictedExpression::new_bool((comparison.holds)(order))))
        };
        context::record(self.comparisons.iter().enumerate().filter_map(answer).collect())
    }

    fn replace_comparisons(&mut self, tree: &mut Value) {
        if let Some(comparison) = Comparison::parse(tree) {
            let answers = json!({ ".": { "left": { "Var": "context" }, "attr": ATTRIBUTE } });
            *tree = json!({ ".": { "left": answers, "attr": self.comparisons.len().to_string() } });
            self.comparisons.push(comparison);
            return;
        }
        match tree {
            Value::Array(items) => items.iter_mut().for_each(|item| self.replace_comparisons(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.replace_comparisons(item)),
            _ => {}
        }
    }
}

impl Comparison {
    fn parse(tree: &Value) -> Option<Self> {
        let (operator, operands) = tree.as_object()?.iter().next()?;
        let (left, right) = (Term::parse(operands.get("left")?)?, Term::parse(operands.get("right")?)?);
        // Equality of plain values is exact already, and those values need not be numbers.
        let computes = matches!(left, Term::Operation(..)) || matches!(right, Term::Operation(..));
        let holds = match operator.as_str() {
            "<" => Ordering::is_lt,
            "<=" => Ordering::is_le,
            ">" => Ordering::is_gt,
            ">=" => Ordering::is_ge,
            "==" if computes => Ordering::is_eq,
            "!=" if computes => Ordering::is_ne,
            _ => return None,
        };
        Some(Self { holds, left, right })
    }
}

impl Term {
    fn parse(tree: &Value) -> Option<Self> {
        if let Some(path) = context_path(tree) {
            return Some(Self::Read(path.into_iter().map(str::to_owned).collect()));
        }
        let (operator, operands) = tree.as_object()?.iter().next()?;
        let operand = |side| Self::parse(operands.get(side)?);
        let binary = |operation| Some(Self::Operation(operation, Box::new([operand("left")?, operand("right")?])));
        match operator.as_str() {
            "Value" => operands.as_i64().map(Self::Literal),
            "neg" => Some(Self::Operation(|a, b| a - b, Box::new([Self::Literal(0), operand("arg")?]))),
            "+" => binary(|a, b| a + b),
            "-" => binary(|a, b| a - b),
            "*" => binary(|a, b| a * b),
            _ => None,
        }
    }

    fn value(&self, inputs: &Inputs<'_>) -> Option<BigDecimal> {
        match self {
            Self::Literal(number) => Some((*number).into()),
            Self::Read(path) => {
                let (member, below) = path.split_first()?;
                let root = context::member_value(inputs, member)?;
                below.iter().try_fold(&*root, |value, key| value.get(key))?.as_number()?.as_str().parse().ok()
            }
            Self::Operation(operation, operands) => {
                let [left, right] = &**operands;
                Some(operation(left.value(inputs)?, right.value(inputs)?))
            }
        }
    }
}
