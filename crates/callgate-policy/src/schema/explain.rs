//! Words a schema violation so that a model can repair its call: the field, and what would be valid. The rejected
//! value is never repeated.

use jsonschema::error::{TypeKind, ValidationErrorKind as Fault};
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::shape::{Kind, Shape};
use crate::text::{clipped, listed, quoted};

pub(super) fn faults(schema: &Validator, arguments: &Value, shape: &Shape) -> String {
    // The validator gathers every error before it yields the first, and for each choice of a recursive schema all the
    // errors below it. Long or deep arguments would make that slow.
    let sentences: Vec<_> = if shape.cut && !is_within(arguments, &mut 200, 8) {
        vec!["The arguments do not fit the schema, and are too intricate to say where.".to_owned()]
    } else if is_within(arguments, &mut 1_000, usize::MAX) {
        schema.iter_errors(arguments).take(5).map(|error| sentence(&error, shape)).collect()
    } else {
        schema.validate(arguments).err().iter().map(|error| sentence(error, shape)).collect()
    };
    format!("{} Correct the arguments and call again.", sentences.join(" "))
}

fn is_within(value: &Value, values: &mut usize, depth: usize) -> bool {
    *values = values.saturating_sub(1);
    *values > 0
        && depth > 0
        && match value {
            Value::Array(items) => items.iter().all(|item| is_within(item, values, depth - 1)),
            Value::Object(map) => map.values().all(|item| is_within(item, values, depth - 1)),
            _ => true,
        }
}

fn sentence(error: &ValidationError<'_>, root: &Shape) -> String {
    let mut name = String::new();
    let mut shape = Some(root);
    let missing = match error.kind() {
        Fault::Required { property } => property.as_str().map(str::to_owned),
        _ => None,
    };
    let segments = error.instance_path().as_str().split('/').skip(1).map(|s| s.replace("~1", "/").replace("~0", "~"));
    for segment in segments.chain(missing) {
        if let Some(items) = shape.and_then(|shape| shape.items.as_deref()).filter(|_| segment.parse::<usize>().is_ok())
        {
            name.push_str(&format!("[{segment}]"));
            shape = Some(items);
        } else {
            name.push_str(&format!("{}{segment}", if name.is_empty() { "" } else { "." }));
            shape = shape.and_then(|shape| shape.member(&segment)).map(|member| &member.shape);
        }
    }
    let subject = if name.is_empty() { "The arguments".to_owned() } else { quoted(&name) };
    match (error.kind(), shape.map(Shape::kind)) {
        (Fault::Required { .. }, kind) => format!("{subject} is required{}.", kind.map_or("", type_hint)),
        _ => format!("{subject} must {}.", requirement(error)),
    }
}

fn type_hint(kind: Kind<'_>) -> &'static str {
    match kind {
        Kind::Text => " (a string)",
        Kind::Number => " (a number)",
        Kind::Boolean => " (true or false)",
        Kind::List(_) => " (a list)",
        Kind::Record(_) => " (an object)",
        Kind::Mixed => "",
    }
}

fn requirement(error: &ValidationError<'_>) -> String {
    let short = |value: &Value| clipped(&value.to_string(), 100).into_owned();
    match error.kind() {
        Fault::Type { kind: TypeKind::Single(kind) } => format!("be of type {kind}"),
        Fault::Type { kind: TypeKind::Multiple(kinds) } => {
            format!("be of type {}", kinds.iter().map(|kind| kind.to_string()).collect::<Vec<_>>().join(" or "))
        }
        Fault::Enum { options } => format!("be one of {}", listed(options.as_array().into_iter().flatten().map(short))),
        Fault::Constant { expected_value } => format!("be {}", short(expected_value)),
        Fault::Minimum { limit } => format!("be at least {limit}"),
        Fault::Maximum { limit } => format!("be at most {limit}"),
        Fault::ExclusiveMinimum { limit } => format!("be more than {limit}"),
        Fault::ExclusiveMaximum { limit } => format!("be less than {limit}"),
        Fault::MultipleOf { multiple_of } => format!("be a multiple of {multiple_of}"),
        Fault::MinLength { limit } => format!("have at least {limit} characters"),
        Fault::MaxLength { limit } => format!("have at most {limit} characters"),
        Fault::MinItems { limit } => format!("have at least {limit} items"),
        Fault::MaxItems { limit } => format!("have at most {limit} items"),
        Fault::Pattern { pattern } => format!("match the pattern {}", quoted(pattern)),
        Fault::Custom { message, .. } => message.clone(),
        Fault::FalseSchema => "be left out".to_owned(),
        Fault::Required { property } => format!("have {}", short(property)),
        Fault::AdditionalProperties { unexpected } | Fault::UnevaluatedProperties { unexpected } => {
            format!("not have {}", listed(unexpected.iter().map(|key| quoted(key))))
        }
        Fault::AnyOf { context } | Fault::OneOfNotValid { context } => {
            let inside = |branch: &ValidationError<'_>| match branch
                .instance_path()
                .as_str()
                .strip_prefix(error.instance_path().as_str())
            {
                Some("") | None => requirement(branch),
                Some(below) => format!("have {} {}", quoted(below.trim_start_matches('/')), requirement(branch)),
            };
            context.iter().filter_map(|branch| branch.first()).take(5).map(inside).collect::<Vec<_>>().join(", or ")
        }
        _ => format!("fit the schema: {}", clipped(&error.masked().to_string(), 300)),
    }
}
