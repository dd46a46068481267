//! Checks rules at load, so that a rule which could never match, or would fail, is not accepted in silence.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy::{
    ActionConstraint, PolicySet, ResourceConstraint, Schema, ValidationMode, ValidationWarning, Validator,
};
use serde_json::{Map, Value, json};

use super::literals::{self, Futile};
use super::parse::{Rule, from_diagnostic};
use super::reads::{Reads, children};
use super::{Rules, context, entities};
use crate::manifest::Effect;
use crate::schema::shape::{Kind, Shape};
use crate::source::File;
use crate::text::{quoted, suggestion};
use crate::{Bundle, Problem, Problems, Tool};

impl Rules {
    /// Returns warnings.
    pub fn validate(&self, bundle: &Bundle, problems: &mut Problems) -> Vec<Problem> {
        let mut typed = Vec::new();
        for rule in &self.rules {
            match Review::new(bundle, rule).and_then(|review| review.run()) {
                Ok(true) => typed.push(rule),
                Ok(false) => {}
                Err(problem) => problems.push(problem),
            }
        }
        // Tools that have the same rules are typed together: the work then follows the rules that really apply.
        let mut groups = BTreeMap::<Vec<usize>, Vec<&Tool>>::new();
        for tool in bundle.tools() {
            let slice = typed.iter().filter(|rule| rule.applies_to(tool)).map(|rule| rule.index).collect();
            groups.entry(slice).or_default().push(tool);
        }
        let mut can_match = BTreeMap::new();
        for (slice, tools) in groups.iter().filter(|(slice, _)| !slice.is_empty()) {
            let rules: Vec<_> = slice.iter().filter_map(|index| self.rules.get(*index)).collect();
            let impossible = self.check_types(bundle, &rules, tools, problems);
            slice.iter().for_each(|index| *can_match.entry(*index).or_default() |= !impossible.contains(index));
        }
        let never = self.rules.iter().filter(|rule| can_match.get(&rule.index) == Some(&false));
        let mut warnings: Vec<_> =
            never.map(|rule| rule.problem(file_of(bundle, rule), "", "this rule can never match")).collect();
        let reads_environment = |rule: &&Rule| rule.policy.to_string().contains("context.environment");
        if let Some(rule) =
            self.rules.iter().find(reads_environment).filter(|_| bundle.manifest().environment.is_empty())
        {
            let problem = rule.problem(
                file_of(bundle, rule),
                "environment",
                "this rule reads the environment, and the manifest sets none",
            );
            problems.push(
                problem.help("put `environment = \"production\"`, or whatever it is, at the top of the manifest"),
            );
        }
        if let Some((name, text)) = bundle.source().rules.first_key_value()
            && !self.rules.iter().any(|rule| rule.policy.effect() == cedar_policy::Effect::Permit)
        {
            let problem =
                Problem::new(name, text, 0..0, "no rule is a `permit`, so every call is refused").without_excerpt();
            warnings.push(
                problem.help("start with `permit (principal, action, resource);` to allow what the manifest grants"),
            );
        }
        warnings
    }

    /// Runs Cedar's strict validation, and returns the rules that cannot match any of these tools.
    fn check_types(
        &self,
        bundle: &Bundle,
        rules: &[&Rule],
        tools: &[&Tool],
        problems: &mut Problems,
    ) -> BTreeSet<usize> {
        let schema = Schema::from_json_value(cedar_schema(bundle, rules, tools)).map_err(|error| error.to_string());
        let set =
            PolicySet::from_policies(rules.iter().map(|rule| rule.policy.clone())).map_err(|error| error.to_string());
        let result = match schema.and_then(|schema| Ok(Validator::new(schema).validate(&set?, ValidationMode::Strict)))
        {
            Ok(result) => result,
            Err(fault) => {
                rules.iter().take(1).for_each(|rule| problems.push(rule.problem(file_of(bundle, rule), "", &fault)));
                return BTreeSet::new();
            }
        };
        for error in result.validation_errors() {
            let Some(rule) = self.rule(error.policy_id()) else { continue };
            let mut problem = from_diagnostic(file_of(bundle, rule), rule.span.clone(), error);
            if problem.message.contains("not found") {
                problem = problem.help(
                    "this rule also applies to a tool without that argument: test it with `has`, or narrow `action`",
                );
            }
            problems.push(problem);
        }
        let impossible =
            result.validation_warnings().filter(|warning| matches!(warning, ValidationWarning::ImpossiblePolicy(_)));
        impossible.filter_map(|warning| Some(self.rule(warning.policy_id())?.index)).collect()
    }
}

fn file_of<'a>(bundle: &'a Bundle, rule: &'a Rule) -> File<'a> {
    File { name: &rule.file, text: bundle.source().rules.get(&rule.file).map_or("", String::as_str) }
}

/// The checks that Cedar's types cannot make: names that exist, and literals that could ever be equal.
struct Review<'a> {
    bundle: &'a Bundle,
    rule: &'a Rule,
    tree: Value,
    tools: Vec<&'a Tool>,
}

impl<'a> Review<'a> {
    fn new(bundle: &'a Bundle, rule: &'a Rule) -> Result<Self, Problem> {
        let tree = rule.tree().map_err(|fault| rule.problem(file_of(bundle, rule), "", fault))?;
        Ok(Self { bundle, rule, tree, tools: bundle.tools().iter().filter(|tool| rule.applies_to(tool)).collect() })
    }

    /// Whether the rule has anything left for Cedar to check.
    fn run(&self) -> Result<bool, Problem> {
        self.check_entities()?;
        if let ActionConstraint::Eq(uid) = self.rule.policy.action_constraint()
            && let Some(effect) = Effect::ALL.iter().find(|effect| effect.as_str() == uid.id().unescaped())
        {
            let help = format!("write `action in Action::\"{effect}\"`");
            return Err(self.problem(
                effect.as_str(),
                "an effect is a group of actions, so `==` would never match".to_owned(),
                help,
            ));
        }
        if matches!(self.rule.policy.resource_constraint(), ResourceConstraint::Eq(uid) if uid.type_name().basename() != "Tool")
        {
            return Err(self.problem(
                "==",
                "a resource is a tool, so `==` would never match".to_owned(),
                "write `resource in`",
            ));
        }
        let conditions = self.tree.get("conditions").unwrap_or(&Value::Null);
        let mut reads = Reads::default();
        reads.extend(conditions);
        reads.paths().iter().try_for_each(|path| self.check_path(path))?;
        if let Some(Futile { literal, message, help }) = literals::find(self.bundle, &self.tools, conditions) {
            return Err(self.problem(&literal, message, help));
        }
        let plain_head = ["principal", "resource"]
            .iter()
            .all(|part| self.tree.get(part).and_then(|head| head.get("op")).is_some_and(|op| op == "All"));
        Ok(!plain_head || children(conditions).next().is_some())
    }

    fn problem(&self, word: &str, message: String, help: impl Into<String>) -> Problem {
        self.rule.problem(file_of(self.bundle, self.rule), word, message).help(help)
    }

    fn check_entities(&self) -> Result<(), Problem> {
        let bundle = self.bundle;
        let ids = || bundle.tools().iter().map(|tool| &*tool.id);
        for uid in self.rule.policy.entity_literals() {
            let (kind, id) = (uid.type_name().to_string(), uid.id().unescaped());
            let (noun, known): (_, Vec<&str>) = match kind.as_str() {
                "Action" | "Tool" if bundle.tool(id).is_some() => continue,
                "Action" => ("tool or effect", ids().chain(Effect::ALL.iter().map(|effect| effect.as_str())).collect()),
                "Tool" => ("tool", ids().collect()),
                "Agent" => ("agent", bundle.agents().map(|agent| agent.name.as_str()).collect()),
                "Group" => {
                    ("group of agents", bundle.agents().flat_map(|agent| &agent.groups).map(String::as_str).collect())
                }
                "Upstream" => ("upstream", bundle.upstreams().map(|(name, _)| name).collect()),
                "Category" => ("category", bundle.tools().iter().filter_map(|tool| tool.category.as_deref()).collect()),
                _ => {
                    return Err(self.problem(
                        &kind,
                        format!("unknown entity type {}", quoted(&kind)),
                        suggestion(&kind, entities::TYPES),
                    ));
                }
            };
            if !known.contains(&id) {
                return Err(self.problem(id, format!("unknown {noun} {}", quoted(id)), suggestion(id, known)));
            }
        }
        Ok(())
    }

    fn check_path(&self, path: &[&str]) -> Result<(), Problem> {
        let Some((member, below)) = path.split_first() else { return Ok(()) };
        if *member == "time" && self.bundle.manifest().timezone.is_none() {
            let message = "this rule reads the local time, and the manifest names no zone".to_owned();
            return Err(self.problem(
                "time",
                message,
                "put `timezone = \"Europe/Warsaw\"`, or \"UTC\", at the top of the manifest",
            ));
        }
        let mut shapes: Vec<_> = match context::member_shape(None, member) {
            Some(_) if *member == "args" => self.tools.iter().map(|tool| tool.schema.shape()).collect(),
            Some(shape) => vec![shape],
            None => {
                return Err(self.problem(
                    member,
                    format!("`context` has no {}", quoted(member)),
                    suggestion(member, context::member_names()),
                ));
            }
        };
        for key in below {
            let inner: Vec<_> = shapes.iter().filter_map(|shape| Some(&shape.member(key)?.shape)).collect();
            if inner.is_empty() && !shapes.is_empty() {
                let known: BTreeSet<_> = shapes.iter().flat_map(|shape| shape.names()).collect();
                let owner = if *member == "args" {
                    "no tool of this rule has the argument".to_owned()
                } else {
                    format!("`context.{member}` has no")
                };
                return Err(self.problem(key, format!("{owner} {}", quoted(key)), suggestion(key, known)));
            }
            shapes = inner;
        }
        Ok(())
    }
}

/// Cedar's schema for some tools. Other tools that the rules mention are declared without a context.
fn cedar_schema(bundle: &Bundle, rules: &[&Rule], tools: &[&Tool]) -> Value {
    let mut actions: Map<_, _> = Effect::ALL.iter().map(|effect| (effect.to_string(), json!({}))).collect();
    let mentioned = rules.iter().flat_map(|rule| rule.policy.entity_literals());
    for tool in mentioned.filter_map(|uid| bundle.tool(uid.id().unescaped())) {
        actions.insert(tool.id.to_string(), json!({ "memberOf": [{ "id": tool.effect }] }));
    }
    for tool in tools {
        let member = |key: &str| Some((key.to_owned(), cedar_type(context::member_shape(Some(tool), key)?)));
        let context = json!({ "type": "Record", "attributes": context::member_names().filter_map(member).collect::<Map<_, _>>() });
        let applies = json!({ "principalTypes": ["Agent"], "resourceTypes": ["Tool"], "context": context });
        actions.insert(tool.id.to_string(), json!({ "memberOf": [{ "id": tool.effect }], "appliesTo": applies }));
    }
    let texts = |names: &[&str]| json!({ "type": "Record", "attributes": names.iter().map(|name| ((*name).to_owned(), json!({ "type": "String" }))).collect::<Map<_, _>>() });
    json!({ "": {
        "entityTypes": {
            "Agent": { "memberOfTypes": ["Group"], "shape": texts(&["name"]) },
            "Tool": { "memberOfTypes": ["Upstream", "Category"], "shape": texts(&["name", "upstream", "effect", "category"]) },
            "Group": {}, "Upstream": {}, "Category": {},
        },
        "actions": actions,
    } })
}

fn cedar_type(shape: &Shape) -> Value {
    match shape.kind() {
        Kind::Text | Kind::Mixed => json!({ "type": "String" }),
        Kind::Number => json!({ "type": "Long" }),
        Kind::Boolean => json!({ "type": "Boolean" }),
        Kind::List(items) => json!({ "type": "Set", "element": cedar_type(items) }),
        Kind::Record(record) => {
            let mut attributes = Map::new();
            for (key, member) in &record.fields {
                let mut attribute = cedar_type(&member.shape);
                // A null reads as absent.
                if let (Some(map), false) = (attribute.as_object_mut(), member.required && !member.shape.null) {
                    map.insert("required".into(), false.into());
                }
                attributes.insert(key.clone(), attribute);
            }
            json!({ "type": "Record", "attributes": attributes })
        }
    }
}
