//! Finds strings in a rule that what they are compared with can never be.

use serde_json::Value;

use super::context::WEEKDAYS;
use super::reads::{children, context_path, pattern_pieces};
use crate::manifest::{Effect, Label, TargetKind};
use crate::text::{quoted, suggestion};
use crate::{Bundle, Tool};

/// A string that can never match, why, and what to write instead.
pub(super) struct Futile {
    pub literal: String,
    pub message: String,
    pub help: String,
}

/// `tools` are the ones that the rule applies to.
pub(super) fn find(bundle: &Bundle, tools: &[&Tool], tree: &Value) -> Option<Futile> {
    let here = Comparison::parse(tree)
        .and_then(|comparison| comparison.literals.iter().find_map(|literal| comparison.check(bundle, tools, literal)));
    here.or_else(|| children(tree).find_map(|child| find(bundle, tools, child)))
}

struct Comparison<'a> {
    /// Below `context`, or `resource` and one of its attributes.
    subject: Vec<&'a str>,
    literals: Vec<String>,
    is_pattern: bool,
}

impl<'a> Comparison<'a> {
    fn parse(tree: &'a Value) -> Option<Self> {
        let (operator, operands) = tree.as_object()?.iter().next()?;
        let left = operands.get("left")?;
        if operator == "like" {
            return Some(Self {
                subject: subject(left)?,
                literals: vec![pattern_pieces(operands.get("pattern")?).join("*")],
                is_pattern: true,
            });
        }
        let right = operands
            .get("right")
            .filter(|_| operator.starts_with("contains") || operator == "==" || operator == "!=")?;
        let (subject, other) = subject(left).map(|path| (path, right)).or_else(|| Some((subject(right)?, left)))?;
        let values = other.get("Set").into_iter().flat_map(children).chain([other]);
        Some(Self {
            subject,
            literals: values.filter_map(|value| Some(value.get("Value")?.as_str()?.to_owned())).collect(),
            is_pattern: false,
        })
    }

    fn check(&self, bundle: &Bundle, tools: &[&Tool], literal: &str) -> Option<Futile> {
        let all = || bundle.tools().iter();
        let (noun, known): (_, Vec<&str>) = match self.subject.as_slice() {
            ["args", keys @ ..] => return self.check_path(tools, Some(keys), literal),
            ["targets", "paths"] => return self.check_path(tools, None, literal),
            _ if literal.is_empty() || (self.is_pattern && literal.contains('*')) => return None,
            ["time", "weekday"] => ("weekday", WEEKDAYS.to_vec()),
            ["session", "labels"] => ("label", Label::ALL.iter().map(|label| label.as_str()).collect()),
            ["detected"] => ("class", bundle.manifest().classes().collect()),
            ["task"] => ("task", bundle.agents().flat_map(|agent| agent.task_names()).collect()),
            ["user", "groups"] => (
                "group of users",
                bundle
                    .manifest()
                    .user
                    .values()
                    .flat_map(|user| &user.groups)
                    .chain(bundle.manifest().provider_groups())
                    .map(String::as_str)
                    .collect(),
            ),
            ["resource", "effect"] => ("effect", Effect::ALL.iter().map(|effect| effect.as_str()).collect()),
            ["resource", "upstream"] => ("upstream", bundle.upstreams().map(|(name, _)| name).collect()),
            ["resource", "name"] => ("tool name", all().map(|tool| tool.own_name.as_str()).collect()),
            ["resource", "category"] => ("category", all().filter_map(|tool| tool.category.as_deref()).collect()),
            _ => return None,
        };
        (!known.contains(&literal)).then(|| Futile {
            literal: literal.to_owned(),
            message: format!("unknown {noun} {}", quoted(literal)),
            help: suggestion(literal, known),
        })
    }

    fn check_path(&self, tools: &[&Tool], keys: Option<&[&str]>, literal: &str) -> Option<Futile> {
        let mut paths = tools
            .iter()
            .filter(|tool| !tool.remote_paths)
            .flat_map(|tool| &tool.declared)
            .filter(|target| target.kind == TargetKind::Path);
        paths.find(|target| keys.is_none_or(|keys| target.field.keys().eq(keys.iter().copied())))?;
        let tail = literal.trim_start_matches(['~', '*']).trim_start_matches("./").trim_start_matches('/');
        let (why, help) = if literal.contains('{') && literal.contains(',') {
            ("`like` knows `*` and no other wildcard", "write one `like` for each choice, joined by `||`".to_owned())
        } else if literal.contains('*') && !self.is_pattern {
            (
                "only `like` reads `*` as a wildcard",
                "use `like` on the argument, or exclude the pattern in the agent's `paths`".to_owned(),
            )
        } else if !literal.starts_with(['/', '*']) || literal.contains("/~/") {
            (
                "rules see paths resolved and absolute",
                format!("write the whole path, or `like \"*/{}\"` on the argument", tail.trim_start_matches("~/")),
            )
        } else {
            return None;
        };
        Some(Futile {
            literal: literal.to_owned(),
            message: format!("{why}, so {} would never match", quoted(literal)),
            help,
        })
    }
}

fn subject(tree: &Value) -> Option<Vec<&str>> {
    let of_resource = || {
        tree.pointer("/./left/Var")
            .filter(|name| *name == "resource")
            .and_then(|_| Some(vec!["resource", tree.pointer("/./attr")?.as_str()?]))
    };
    context_path(tree).or_else(of_resource)
}
