//! The outline of a JSON Schema: which fields exist and what type each has, with references and unions worked out.
//! Rules are typed from it, and the manifest's field names are checked against it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::field::{Field, Step};
use crate::json::is_lookalike;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Shape {
    pub text: bool,
    pub number: bool,
    pub boolean: bool,
    pub null: bool,
    pub items: Option<Box<Shape>>,
    pub record: Option<Record>,
    pub format: Option<String>,
    pub default: Option<Value>,
    /// Set on the root if the outline stops somewhere although the schema goes on, as a recursive one does.
    pub cut: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Record {
    pub fields: BTreeMap<String, Member>,
    /// The schema says outright that other fields are welcome.
    pub open: bool,
    pub patterns: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Member {
    pub shape: Shape,
    pub required: bool,
}

/// The one type that every value of a shape has, if there is one.
pub(crate) enum Kind<'a> {
    Text,
    Number,
    Boolean,
    List(&'a Shape),
    Record(&'a Record),
    Mixed,
}

impl Shape {
    pub fn of(schema: &Value) -> Self {
        let mut outliner = Outliner { root: schema, budget: 50_000, open_references: Vec::new(), cut: false };
        let shape = outliner.outline(schema, 0);
        Self { cut: outliner.cut, ..shape }
    }

    pub fn kind(&self) -> Kind<'_> {
        match (self.text, self.number, self.boolean, &self.items, &self.record) {
            (true, false, false, None, None) => Kind::Text,
            (false, true, false, None, None) => Kind::Number,
            (false, false, true, None, None) => Kind::Boolean,
            (false, false, false, Some(items), None) => Kind::List(items),
            (false, false, false, None, Some(record)) => Kind::Record(record),
            _ => Kind::Mixed,
        }
    }

    /// The schema does not say what this is.
    pub fn is_unknown(&self) -> bool {
        !(self.text || self.number || self.boolean || self.items.is_some() || self.record.is_some())
    }

    pub fn is_mixed(&self) -> bool {
        matches!(self.kind(), Kind::Mixed)
    }

    pub fn at(&self, field: &Field) -> Option<&Self> {
        field.0.iter().try_fold(self, |shape, step| match step {
            Step::Key(key) => shape.member(key).map(|member| &member.shape),
            Step::Each => shape.items.as_deref(),
        })
    }

    /// An undeclared key that a server which ignores letter case would read as a declared one, past its limits.
    pub fn lookalike<'a>(&'a self, value: &'a Value) -> Option<(&'a str, &'a str)> {
        match (value, &self.items, &self.record) {
            (Value::Array(items), Some(shape), _) => items.iter().find_map(|item| shape.lookalike(item)),
            (Value::Object(members), _, Some(record)) => {
                members.iter().find_map(|(key, value)| match record.fields.get(key) {
                    Some(member) => member.shape.lookalike(value),
                    None => self.names().find(|name| is_lookalike(key, name)).map(|name| (key.as_str(), name)),
                })
            }
            _ => None,
        }
    }

    pub fn member(&self, key: &str) -> Option<&Member> {
        self.record.as_ref()?.fields.get(key)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.record.iter().flat_map(|record| record.fields.keys().map(String::as_str))
    }

    /// Every field that can hold text, however deep.
    pub fn text_fields(&self) -> Vec<(Field, &Self)> {
        let mut found = Vec::new();
        let mut pending = vec![(Vec::new(), self)];
        while let Some((steps, shape)) = pending.pop() {
            let below = |step| [steps.as_slice(), &[step]].concat();
            pending.extend(shape.items.iter().map(|items| (below(Step::Each), &**items)));
            let members = shape.record.iter().flat_map(|record| &record.fields);
            pending.extend(members.rev().map(|(key, member)| (below(Step::Key(key.clone())), &member.shape)));
            if !steps.is_empty() && (shape.text || shape.is_unknown()) {
                found.push((Field(steps), shape));
            }
        }
        found
    }

    /// Adds what `other` says about the same value. With `both`, the value obeys the two schemas; else either.
    fn merge(&mut self, other: Self, both: bool) {
        let (mine, theirs) = (!(both && self.is_unknown()), !(both && other.is_unknown()));
        let join = |a: bool, b: bool| if both && mine && theirs { a && b } else { a || b };
        self.text = join(self.text, other.text);
        self.number = join(self.number, other.number);
        self.boolean = join(self.boolean, other.boolean);
        self.null = join(self.null, other.null);
        self.format = self.format.take().or(other.format);
        self.default = self.default.take().or(other.default);
        match (&mut self.items, other.items) {
            (Some(items), Some(other)) => items.merge(*other, both),
            (items @ None, other) => *items = other,
            (Some(_), None) => {}
        }
        match (&mut self.record, other.record) {
            (Some(record), Some(other)) => record.merge(other, both),
            (record @ None, other) => *record = other,
            (Some(_), None) => {}
        }
    }
}

impl Record {
    fn merge(&mut self, other: Self, both: bool) {
        self.open |= other.open;
        self.patterns.extend(other.patterns);
        if !both {
            for (key, member) in &mut self.fields {
                member.required &= other.fields.contains_key(key);
            }
        }
        for (key, theirs) in other.fields {
            if let Some(member) = self.fields.get_mut(&key) {
                member.required =
                    if both { member.required || theirs.required } else { member.required && theirs.required };
                member.shape.merge(theirs.shape, both);
            } else {
                self.fields.insert(key, Member { required: both && theirs.required, ..theirs });
            }
        }
    }
}

struct Outliner<'a> {
    root: &'a Value,
    /// References can make a small schema describe a huge tree.
    budget: usize,
    open_references: Vec<&'a str>,
    cut: bool,
}

impl<'a> Outliner<'a> {
    fn outline(&mut self, schema: &'a Value, depth: usize) -> Shape {
        if depth > 32 || self.budget == 0 {
            self.cut = true;
            return Shape::default();
        }
        self.budget -= 1;
        let mut shape = self.own(schema, depth);
        if let Some(reference) = schema.get("$ref").or_else(|| schema.get("$dynamicRef")).and_then(Value::as_str) {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            match target.filter(|_| !self.open_references.contains(&reference)) {
                Some(target) => {
                    self.open_references.push(reference);
                    shape.merge(self.outline(target, depth + 1), true);
                    self.open_references.pop();
                }
                None => self.cut = true,
            }
        }
        for part in list(schema, "allOf") {
            shape.merge(self.outline(part, depth + 1), true);
        }
        let conditional = [schema.get("then"), schema.get("else")].into_iter().flatten();
        let dependent =
            schema.get("dependentSchemas").and_then(Value::as_object).into_iter().flat_map(|map| map.values());
        for part in conditional.chain(dependent) {
            if let Some(mut extra) = self.outline(part, depth + 1).record {
                let record = shape.record.get_or_insert_default();
                extra.fields.retain(|key, _| !record.fields.contains_key(key));
                extra.fields.values_mut().for_each(|member| member.required = false);
                record.merge(extra, true);
            }
        }
        for keyword in ["anyOf", "oneOf"] {
            shape.merge(self.either(list(schema, keyword), depth), true);
        }
        shape
    }

    fn either(&mut self, choices: impl Iterator<Item = &'a Value>, depth: usize) -> Shape {
        let mut union = Shape::default();
        let mut unconstrained = false;
        for choice in choices {
            let shape = self.outline(choice, depth + 1);
            unconstrained |= shape.is_unknown() && !shape.null;
            union.merge(shape, false);
        }
        if unconstrained && !union.is_unknown() {
            (union.text, union.number, union.boolean, union.null) = (true, true, true, true);
            union.record.iter_mut().flat_map(|record| record.fields.values_mut()).for_each(|m| m.required = false);
        }
        union
    }

    /// What the schema's own keywords say, leaving references and combinations aside.
    fn own(&mut self, schema: &'a Value, depth: usize) -> Shape {
        let declared = schema.get("type");
        let choices = || list(schema, "enum").chain(schema.get("const"));
        let has = |name: &str, is: fn(&Value) -> bool| match declared {
            Some(Value::Array(types)) => types.iter().any(|kind| kind == name),
            Some(kind) => kind == name,
            None => choices().any(is),
        };
        let implied = |keywords: &[&str]| declared.is_none() && keywords.iter().any(|key| schema.get(key).is_some());
        let is_list = has("array", Value::is_array) || implied(&["items", "prefixItems"]);
        let is_record =
            has("object", Value::is_object) || implied(&["properties", "additionalProperties", "patternProperties"]);
        // What follows the listed positions is free, unless `items` says otherwise.
        let rest = schema
            .get("items")
            .filter(|items| items.is_object())
            .or(Some(&Value::Bool(true)).filter(|_| schema.get("items") != Some(&Value::Bool(false))));
        let items = || list(schema, "prefixItems").chain(list(schema, "items")).chain(rest);
        Shape {
            text: has("string", Value::is_string),
            number: has("number", Value::is_number) || has("integer", Value::is_number),
            boolean: has("boolean", Value::is_boolean),
            null: has("null", Value::is_null),
            items: is_list.then(|| Box::new(self.either(items(), depth))),
            record: is_record.then(|| self.record(schema, depth)),
            format: schema.get("format").and_then(Value::as_str).map(str::to_owned),
            default: schema.get("default").cloned(),
            cut: false,
        }
    }

    fn record(&mut self, schema: &'a Value, depth: usize) -> Record {
        let entries = |keyword| schema.get(keyword).and_then(Value::as_object).into_iter().flatten();
        let required: Vec<_> = list(schema, "required").filter_map(Value::as_str).collect();
        let member = |(key, property): (&String, &'a Value)| {
            (
                key.clone(),
                Member { shape: self.outline(property, depth + 1), required: required.contains(&key.as_str()) },
            )
        };
        Record {
            fields: entries("properties").map(member).collect(),
            open: schema.get("additionalProperties").is_some_and(|extra| extra != false),
            patterns: entries("patternProperties").map(|(pattern, _)| pattern.clone()).collect(),
        }
    }
}

fn list<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    schema.get(keyword).and_then(Value::as_array).into_iter().flatten()
}
