//! The schema gate: a call's arguments must fit the pinned JSON Schema and the manifest's limits.

pub(crate) mod adjust;
mod explain;
pub(crate) mod field;
pub(crate) mod mirror;
mod range;
pub(crate) mod shape;
mod tighten;
mod unique;

use std::sync::OnceLock;

use jsonschema::{PatternOptions, Validator};
use serde_json::{Value, json};

use self::shape::Shape;
use crate::text::{closest, listed, quoted};
use crate::{Facts, Reason, Refusal, Tool};

pub(crate) fn inspect(tool: &Tool, given: &Value, facts: &Facts) -> Result<(), Refusal> {
    if facts.definition_changed {
        let message =
            "This tool's definition has changed, and it is held until an operator reviews it. Use another tool.";
        return Err(Refusal::new(Reason::SchemaChanged, message));
    }
    let validators = tool.schema.validators().map_err(|fault| {
        Refusal::new(Reason::SchemaUnusable, format!("This tool's schema cannot be used: {fault}. Use another tool."))
    })?;
    let Some(arguments) = given.as_object() else {
        return Err(Refusal::new(Reason::SchemaInvalid, "The arguments must be a JSON object."));
    };
    if let Some(key) = arguments.keys().find(|key| !tool.schema.declares(key, validators)) {
        let names = tool.schema.shape().names();
        let hint =
            closest(key, names.clone()).map(|name| format!(" Did you mean {}?", quoted(name))).unwrap_or_default();
        let message = format!(
            "{} is not an argument of this tool.{hint} Its arguments are: {}.",
            quoted(key),
            listed(names.map(quoted))
        );
        return Err(Refusal::new(Reason::SchemaUndeclared, message));
    }
    if let Some((key, name)) = tool.schema.shape().lookalike(given) {
        return Err(Refusal::new(
            Reason::SchemaUndeclared,
            format!("{} could be taken for {}. Spell it exactly.", quoted(key), quoted(name)),
        ));
    }
    // The limits come first: being the narrower, they say what would be valid.
    match validators.limits.iter().chain([&validators.pinned]).find(|schema| !schema.is_valid(given)) {
        Some(schema) => Err(Refusal::new(Reason::SchemaInvalid, explain::faults(schema, given, tool.schema.shape()))),
        None => Ok(()),
    }
}

/// One tool's argument schema. Its parts are compiled when first needed, so that start-up does not pay for every tool.
#[derive(Debug)]
pub(crate) struct Schema {
    pinned: Value,
    /// The manifest's limits as a schema of their own. Checked beside the pinned one, they can only tighten it.
    limits: Option<Value>,
    /// The two merged, where there are limits.
    tightened: Option<Value>,
    shape: OnceLock<Shape>,
    validators: OnceLock<Result<Validators, String>>,
}

#[derive(Debug)]
pub(crate) struct Validators {
    pinned: Validator,
    limits: Option<Validator>,
    /// Accepts the argument names that `patternProperties` allows.
    patterned: Option<Validator>,
}

impl Schema {
    pub fn new(pinned: Value) -> Self {
        Self { pinned, limits: None, tightened: None, shape: OnceLock::new(), validators: OnceLock::new() }
    }

    /// The schema that clients are shown.
    pub fn shown(&self) -> &Value {
        self.tightened.as_ref().unwrap_or(&self.pinned)
    }

    pub fn shape(&self) -> &Shape {
        self.shape.get_or_init(|| Shape::of(self.shown()))
    }

    pub fn validators(&self) -> Result<&Validators, &str> {
        let compile_all = || {
            let patterns = self.shape().record.iter().flat_map(|record| &record.patterns);
            let patterns: Vec<_> = patterns.map(|pattern| json!({ "pattern": pattern })).collect();
            Ok(Validators {
                pinned: compile(&self.pinned)?,
                limits: self.limits.as_ref().map(compile).transpose()?,
                patterned: (!patterns.is_empty()).then(|| compile(&json!({ "anyOf": patterns }))).transpose()?,
            })
        };
        self.validators.get_or_init(compile_all).as_ref().map_err(String::as_str)
    }

    fn declares(&self, key: &str, validators: &Validators) -> bool {
        self.shape().record.as_ref().is_some_and(|record| record.open || record.fields.contains_key(key))
            || validators.patterned.as_ref().is_some_and(|names| names.is_valid(&key.into()))
    }
}

fn compile(schema: &Value) -> Result<Validator, String> {
    compile_with(schema, false)
}

pub(crate) fn compile_with(schema: &Value, check_formats: bool) -> Result<Validator, String> {
    jsonschema::options()
        .offline()
        .with_keyword("uniqueItems", |_, wanted, _| Ok(Box::new(unique::Unique(wanted == true))))
        .should_validate_formats(check_formats)
        // Patterns without look-around run in linear time; the rest, which generated schemas do use, are cut short.
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(100_000))
        .build(schema)
        .map_err(|error| crate::text::clipped(&error.to_string(), 300).into_owned())
}
