//! Builds Cedar's `context` from typed values. JSON never reaches Cedar's own reader, which would turn an argument
//! such as `{"__entity": …}` into a real entity.

use std::borrow::Cow;
use std::sync::LazyLock;

use bigdecimal::{BigDecimal, ToPrimitive};
use callgate_sql::Analysis;
use cedar_policy::{Context, RestrictedExpression as Expr};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Number, Value, json};

use super::Inputs;
use super::reads::Reads;
use crate::Tool;
use crate::manifest::{Axis, TargetKind};
use crate::schema::shape::{Kind, Shape};
use crate::scope::hosts::Address;

pub(super) const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The members of `context`. `args` stands for each tool's own arguments.
static COMMON: LazyLock<Shape> = LazyLock::new(|| {
    let record = |members: Value| {
        let required: Vec<_> = members.as_object().into_iter().flat_map(|map| map.keys().cloned()).collect();
        json!({ "type": "object", "properties": members, "required": required })
    };
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let flag = json!({ "type": "boolean" });
    let texts = json!({ "type": "array", "items": text });
    Shape::of(&record(json!({
        "args": {},
        "environment": text,
        "detected": texts,
        "risk": record(Axis::ALL.iter().map(|axis| axis.as_str()).chain(["score"]).map(|key| (key, number.clone())).collect()),
        "session": record(json!({ "elevated": flag, "labels": texts })),
        "shell": record(json!({ "programs": texts, "sends": flag })),
        "sql": record(json!({
            "statements": texts, "writes": flag, "tables": texts, "columns": texts, "functions": texts,
            "wildcard": flag, "filtered": flag, "limited": flag, "limit": number,
        })),
        "targets": record(json!({
            "paths": texts, "urls": texts, "hosts": texts, "emails": texts, "domains": texts, "names": texts, "tables": texts,
        })),
        "task": text,
        "time": record(json!({ "weekday": text, "hour": number, "minute": number, "date": number })),
        "user": record(json!({ "name": text, "groups": texts })),
    })))
});

pub(super) fn member_names() -> impl Iterator<Item = &'static str> + Clone {
    COMMON.names()
}

pub(super) fn member_shape<'a>(tool: Option<&'a Tool>, key: &str) -> Option<&'a Shape> {
    match tool {
        Some(tool) if key == "args" => Some(tool.schema.shape()),
        _ => COMMON.member(key).map(|member| &member.shape),
    }
}

pub(super) fn member_value<'a>(inputs: &Inputs<'a>, key: &str) -> Option<Cow<'a, Value>> {
    let caller = &inputs.call.caller;
    Some(Cow::Owned(match key {
        "args" => return Some(Cow::Borrowed(inputs.arguments)),
        "environment" => inputs.bundle.manifest().environment.as_str().into(),
        "detected" => json!(inputs.findings.data.detected),
        "risk" => {
            let axes = Axis::ALL.iter().map(|axis| axis.as_str()).zip(inputs.risk.axes);
            axes.chain([("score", inputs.risk.score)]).collect()
        }
        "session" => json!({ "elevated": inputs.state.elevated_until_ms.is_some(), "labels": inputs.state.labels }),
        "sql" => sql(&inputs.findings.sql),
        "targets" => targets(inputs),
        "shell" => {
            let shell = inputs.findings.shell.as_deref().cloned().unwrap_or_default();
            json!({ "programs": shell.programs, "sends": shell.sends })
        }
        "task" => caller.task.as_deref().unwrap_or_default().into(),
        "time" => {
            let offset = Offset::from_seconds(inputs.now.offset_s).ok()?;
            let local = offset.to_datetime(Timestamp::from_millisecond(inputs.now.unix_ms).ok()?);
            let weekday = WEEKDAYS.get(usize::try_from(local.weekday().to_monday_zero_offset()).ok()?)?;
            let date = i32::from(local.year()) * 10_000 + i32::from(local.month()) * 100 + i32::from(local.day());
            json!({ "weekday": weekday, "hour": local.hour(), "minute": local.minute(), "date": date })
        }
        "user" => {
            let name = caller.user.as_deref().unwrap_or_default();
            json!({ "name": name, "groups": inputs.bundle.groups_of(name, inputs.attributes) })
        }
        _ => return None,
    }))
}

/// Gives each absent argument whose value a rule reads the default that the server would give it.
pub(super) fn with_defaults<'a>(value: &'a Value, shape: &Shape, reads: &Reads) -> Cow<'a, Value> {
    let mut filled = Cow::Borrowed(value);
    for (key, reads) in reads.members.iter().filter(|_| value.is_object()) {
        let Some(member) = shape.member(key) else { continue };
        let replacement = match value.get(key).filter(|given| !given.is_null()) {
            None => member.shape.default.clone().filter(|default| reads.whole && !default.is_null()),
            Some(given) => match with_defaults(given, &member.shape, reads) {
                Cow::Owned(changed) => Some(changed),
                Cow::Borrowed(_) => None,
            },
        };
        if let Some(replacement) = replacement {
            filled
                .to_mut()
                .as_object_mut()
                .into_iter()
                .zip([replacement])
                .for_each(|(members, value)| drop(members.insert(key.clone(), value)));
        }
    }
    filled
}

/// A call may hold several statements, or none. What is said of them is what a rule would worry about.
fn sql(all: &[Analysis]) -> Value {
    let each = |names: fn(&Analysis) -> &Vec<String>| all.iter().flat_map(names).collect::<Vec<_>>();
    let limit = all
        .iter()
        .map(|one| one.limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(i64::MAX))
        .max()
        .unwrap_or_default();
    json!({
        "statements": all.iter().map(|one| &one.statement).collect::<Vec<_>>(),
        "writes": all.iter().any(|one| one.writes.is_some()),
        "tables": each(|one| &one.tables), "columns": each(|one| &one.columns), "functions": each(|one| &one.functions),
        "wildcard": all.iter().any(|one| one.wildcard),
        "filtered": all.iter().all(|one| one.filtered),
        "limited": limit < i64::MAX, "limit": limit,
    })
}

fn targets(inputs: &Inputs<'_>) -> Value {
    let all = &inputs.findings.targets;
    let of =
        |kind| all.iter().filter(|target| target.kind == kind).map(|target| target.value.as_str()).collect::<Vec<_>>();
    let addresses = all.iter().filter(|target| matches!(target.kind, TargetKind::Url | TargetKind::Host));
    let hosts: Vec<_> =
        addresses.filter_map(|target| Some(Address::parse(&target.value, target.kind).ok()?.host)).collect();
    let domains: Vec<_> = of(TargetKind::Email).into_iter().filter_map(|address| address.rsplit('@').next()).collect();
    json!({
        "paths": of(TargetKind::Path), "urls": of(TargetKind::Url), "hosts": hosts, "emails": of(TargetKind::Email),
        "domains": domains, "names": of(TargetKind::Name), "tables": of(TargetKind::Table),
    })
}

pub(super) struct Builder {
    members: Vec<(String, Expr)>,
    /// A number that is read is a fraction, or too large for Cedar.
    pub inexact: bool,
}

impl Builder {
    pub fn new(inputs: &Inputs<'_>, reads: &Reads) -> Result<Self, String> {
        let mut builder = Self { members: Vec::new(), inexact: false };
        for (key, reads) in selected(COMMON.names(), Some(reads)) {
            let (Some(value), Some(shape)) = (member_value(inputs, key), member_shape(Some(inputs.grant.tool), key))
            else {
                return Err(format!("`context.{key}` has no value"));
            };
            let value = builder.convert(&value, shape, reads)?;
            builder.add(key, value);
        }
        Ok(builder)
    }

    pub fn add(&mut self, key: &str, value: Expr) {
        self.members.push((key.to_owned(), value));
    }

    pub fn finish(self) -> Result<Context, String> {
        Context::from_pairs(self.members).map_err(|error| error.to_string())
    }

    /// With no `reads`, the whole value is converted. A null is left out, as if it were absent.
    fn convert(&mut self, value: &Value, shape: &Shape, reads: Option<&Reads>) -> Result<Expr, String> {
        Ok(match (shape.kind(), value) {
            _ if reads.is_some_and(Reads::is_presence) => Expr::new_bool(true),
            (_, Value::String(text)) => Expr::new_string(text.clone()),
            (Kind::Boolean, Value::Bool(flag)) => Expr::new_bool(*flag),
            (Kind::Number, Value::Number(number)) => self.number(number)?,
            (Kind::List(shape), Value::Array(items)) => {
                let items = items.iter().filter(|item| !item.is_null()).map(|item| self.convert(item, shape, None));
                Expr::new_set(items.collect::<Result<Vec<_>, _>>()?)
            }
            (Kind::Record(_), Value::Object(map)) => {
                let mut members = Vec::new();
                for (key, reads) in selected(shape.names(), reads) {
                    if let (Some(value), Some(member)) =
                        (map.get(key).filter(|value| !value.is_null()), shape.member(key))
                    {
                        members.push((key.to_owned(), self.convert(value, &member.shape, reads)?));
                    }
                }
                record(members)?
            }
            (_, other) => Expr::new_string(other.to_string()),
        })
    }

    /// A number that Cedar cannot hold becomes a record of its digits: equal only to the same number, and an error in
    /// any sum or ordering that [`super::exact`] has not taken over.
    fn number(&mut self, number: &Number) -> Result<Expr, String> {
        if let Some(long) = number.as_i64() {
            return Ok(Expr::new_long(long));
        }
        let exact = number.as_str().parse::<BigDecimal>().map_err(|error| error.to_string())?.normalized();
        if let Some(long) = exact.to_i64().filter(|_| exact.is_integer()) {
            return Ok(Expr::new_long(long));
        }
        self.inexact = true;
        record(vec![("digits".to_owned(), Expr::new_string(exact.to_scientific_notation()))])
    }
}

/// The members to build, each with what is read of it.
fn selected<'a>(
    all: impl Iterator<Item = &'a str>,
    reads: Option<&'a Reads>,
) -> impl Iterator<Item = (&'a str, Option<&'a Reads>)> {
    let partial = reads.filter(|reads| !reads.whole);
    let some = partial.into_iter().flat_map(|reads| &reads.members).map(|(key, reads)| (key.as_str(), Some(reads)));
    some.chain(partial.is_none().then_some(all).into_iter().flatten().map(|key| (key, None)))
}

pub(super) fn record(members: Vec<(String, Expr)>) -> Result<Expr, String> {
    Expr::new_record(members).map_err(|error| error.to_string())
}
