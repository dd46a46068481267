//! The changes to a call's arguments that the manifest declares, made before any gate judges them: defaults, lossless
//! coercion, and clamping.

use std::borrow::Cow;

use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use super::field::{Field, Step};
use super::shape::Shape;
use crate::manifest::Param;
use crate::text::quoted;
use crate::{Bundle, Facts, Refusal, Tool, json};

/// An argument that was cut to its limit. The caller is told, and the payload holds both values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clamped {
    pub argument: String,
    pub note: String,
}

#[derive(Debug)]
pub(crate) struct Adjustment {
    field: Field,
    default: Option<Value>,
    coerce: bool,
    /// The least, the most, and the most items.
    clamp: Option<(Option<Number>, Option<Number>, Option<u64>)>,
}

impl Adjustment {
    /// Nothing if the parameter changes no value. An error says why it could not.
    pub fn of(field: &Field, param: &Param) -> Result<Option<Self>, String> {
        let number = |bound: &Option<toml::Value>| json!(bound).as_number().cloned();
        let clamp = param.clamp.then(|| (number(&param.minimum), number(&param.maximum), param.max_items));
        if clamp == Some((None, None, None)) {
            return Err("`clamp` needs a `minimum`, a `maximum` or `maxItems`".to_owned());
        }
        if param.default.is_some() && field.0.len() > 1 {
            return Err("only an argument at the top can have a `default`".to_owned());
        }
        let default = param.default.as_ref().map(|value| json!(value));
        let changes = default.is_some() || param.coerce || param.clamp;
        Ok(changes.then(|| Self { field: field.clone(), default, coerce: param.coerce, clamp }))
    }

    fn apply(&self, root: &Shape, arguments: &mut Value, clamped: &mut Vec<Clamped>) {
        if let (Some(default), [Step::Key(key)], Some(members)) =
            (&self.default, self.field.0.as_slice(), arguments.as_object_mut())
            && members.get(key).is_none_or(Value::is_null)
        {
            members.insert(key.clone(), default.clone());
        }
        let mut note = None;
        visit(&self.field.0, arguments, &mut |value| {
            root.at(&self.field).filter(|_| self.coerce).into_iter().for_each(|shape| coerce(value, shape));
            note = self.clamp(value).or(note.take());
        });
        let argument = self.field.to_string();
        clamped.extend(note.map(|note| Clamped { note: format!("{} was {note}.", quoted(&argument)), argument }));
    }

    fn clamp(&self, value: &mut Value) -> Option<String> {
        let (least, most, items) = self.clamp.as_ref()?;
        if let Some(list) = value.as_array_mut() {
            let items = usize::try_from((*items)?).ok().filter(|items| list.len() > *items)?;
            list.truncate(items);
            return Some(format!("cut to its first {items} items"));
        }
        let exact = |number: &Number| number.as_str().parse::<BigDecimal>().ok();
        let given = exact(value.as_number()?);
        let (bound, verb) = match (least, most) {
            (Some(least), _) if given < exact(least) => (least, "raised"),
            (_, Some(most)) if given > exact(most) => (most, "lowered"),
            _ => return None,
        };
        *value = bound.clone().into();
        Some(format!("{verb} to {bound}"))
    }
}

fn visit(steps: &[Step], value: &mut Value, change: &mut impl FnMut(&mut Value)) {
    match steps.split_first() {
        None => change(value),
        Some((Step::Key(key), rest)) => value.get_mut(key).into_iter().for_each(|inner| visit(rest, inner, change)),
        Some((Step::Each, rest)) => {
            value.as_array_mut().into_iter().flatten().for_each(|item| visit(rest, item, change))
        }
    }
}

/// Only where the value cannot be meant as it is, and the new one is written with the same characters.
fn coerce(value: &mut Value, shape: &Shape) {
    let fits = |value: &Value| match value {
        Value::Null => true,
        Value::String(_) => shape.text,
        Value::Number(_) => shape.number,
        Value::Bool(_) => shape.boolean,
        Value::Array(_) => shape.items.is_some(),
        Value::Object(_) => shape.record.is_some(),
    };
    if !fits(value) && !shape.is_unknown() {
        let parsed = value.as_str().and_then(|text| json::parse(text.as_bytes()).ok());
        let same =
            |parsed: &Value| parsed.is_array() || parsed.is_object() || value.as_str() == Some(&parsed.to_string());
        match parsed.filter(|parsed| !parsed.is_null() && fits(parsed) && same(parsed)) {
            Some(parsed) => *value = parsed,
            None if shape.text && value.is_number() => *value = value.to_string().into(),
            None if shape.items.is_some() && !value.is_object() => *value = json!([value.take()]),
            None => {}
        }
    }
    if let Some((items, shape)) = value.as_array_mut().zip(shape.items.as_deref()) {
        items.iter_mut().for_each(|item| coerce(item, shape));
    }
}

impl Tool {
    /// The arguments that the gates judge, and what was cut to make them.
    pub fn prepared<'a>(
        &self,
        bundle: &Bundle,
        given: &'a Value,
        facts: &Facts,
    ) -> Result<(Cow<'a, Value>, Vec<Clamped>), Refusal> {
        let (restored, mut clamped) = (self.restored(given, facts), Vec::new());
        // Small models write null for what they leave out, and a declared tool has no other use for it.
        let has_null = self.runs.as_ref().is_some_and(|runs| !runs.writes)
            && given.as_object().is_some_and(|members| members.values().any(Value::is_null));
        if (self.adjustments.is_empty() && self.range.is_none() && !has_null) || !given.is_object() {
            return Ok((restored, clamped));
        }
        let mut arguments = restored.into_owned();
        arguments
            .as_object_mut()
            .filter(|_| has_null)
            .into_iter()
            .for_each(|members| members.retain(|_, value| !value.is_null()));
        self.adjustments.iter().for_each(|one| one.apply(self.schema.shape(), &mut arguments, &mut clamped));
        if let Some(range) = &self.range {
            clamped.extend(super::range::apply(range, &mut arguments, bundle.zone(), facts.received_ms)?);
        }
        Ok((if arguments == *given { Cow::Borrowed(given) } else { Cow::Owned(arguments) }, clamped))
    }

    /// Whether [`Facts::received_ms`] must be gathered.
    pub fn reads_clock(&self) -> bool {
        self.range.is_some()
    }
}
