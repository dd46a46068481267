//! Applies the manifest's `params` to a tool's schema.

use bigdecimal::BigDecimal;
use serde_json::{Map, Value, json};

use super::field::{Field, Step};
use super::shape::Shape;
use super::{Schema, compile};
use crate::manifest::Param;

type Keywords = Map<String, Value>;

impl Schema {
    /// Narrows one field, which is `required` unless `param` says otherwise or has a default. An error says why `param` would loosen the schema or cannot be used.
    pub fn tighten(&mut self, field: &Field, param: &Param, required: bool) -> Result<(), String> {
        let unknown = Shape::default();
        let shape = self.shape().at(field).unwrap_or(&unknown);
        let keywords = keywords(param, shape)?;
        // To leave the argument out would be to get its default, so a default that is ruled out makes it required.
        let fits = |default: &Value| {
            compile(&keywords.clone().into()).map(|limits| default.is_null() || limits.is_valid(default))
        };
        let default_fits = shape.default.as_ref().map_or(Ok(true), fits)?;
        let required =
            param.required.unwrap_or(required && param.default.is_none()) || (!default_fits && param.default.is_none());
        if param.default.as_ref().is_some_and(|default| fits(&json!(default)) != Ok(true)) {
            return Err("the `default` does not fit these limits".to_owned());
        }
        let mut enforced = keywords.clone();
        if shape.null && !required {
            enforced = Keywords::from_iter([
                ("if".to_owned(), json!({ "type": "null" })),
                ("else".to_owned(), keywords.clone().into()),
            ]);
        } else if shape.null {
            enforced.entry("type").or_insert_with(|| json!(["string", "number", "boolean", "array", "object"]));
        }
        node(self.limits.get_or_insert_with(|| json!({})), field, required)?.extend(enforced);
        let shown = node(self.tightened.get_or_insert_with(|| self.pinned.clone()), field, required)?;
        if !default_fits {
            shown.shift_remove("default");
        }
        merge(shown, keywords)?;
        self.shape.take();
        Ok(())
    }
}

fn keywords(param: &Param, shape: &Shape) -> Result<Keywords, String> {
    let Ok(Value::Object(mut keywords)) = serde_json::to_value(param) else {
        return Err("these limits have no JSON form".to_owned());
    };
    keywords.retain(|_, value| !value.is_null());
    keywords
        .get_mut("items")
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|items| items.retain(|_, value| !value.is_null()));
    if keywords.contains_key("pattern") {
        compile(&keywords.clone().into())
            .map_err(|_| "`pattern` is a regular expression, such as \"\\\\.md$\", and this is none")?;
    }
    let bounds = [&param.minimum, &param.maximum, &param.exclusive_minimum, &param.exclusive_maximum];
    if bounds.into_iter().flatten().any(|bound| !bound.is_integer() && !bound.as_float().is_some_and(f64::is_finite)) {
        return Err("a minimum or maximum must be a number, without quotes".to_owned());
    }
    for (least, most) in [("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems")] {
        if keywords
            .get(least)
            .and_then(exact)
            .zip(keywords.get(most).and_then(exact))
            .is_some_and(|(least, most)| least > most)
        {
            return Err(format!("`{least}` is above `{most}`"));
        }
    }
    // JSON Schema applies a bound to values of its own type only: `"9999"` would pass any maximum.
    let families = [
        ("number", shape.number, "imum"),
        ("string", shape.text, "Length"),
        ("string", shape.text, "pattern"),
        ("array", shape.items.is_some(), "Items"),
    ];
    let mut types = Vec::new();
    for (kind, possible, ending) in families {
        match keywords.keys().find(|keyword| keyword.ends_with(ending)) {
            Some(keyword) if !possible && !shape.is_unknown() => {
                return Err(format!("`{keyword}` limits a {kind}, which this argument never is"));
            }
            Some(_) if !types.contains(&kind) => types.push(kind),
            _ => {}
        }
    }
    if shape.is_mixed() && !types.is_empty() {
        keywords
            .entry("type")
            .or_insert_with(|| if let [only] = types.as_slice() { json!(only) } else { json!(types) });
    }
    Ok(keywords)
}

/// The part of a schema that describes a field, made where it is missing.
fn node<'a>(schema: &'a mut Value, field: &Field, required: bool) -> Result<&'a mut Keywords, String> {
    let unreachable = || format!("the schema has no place for limits on `{field}`");
    let mut node = schema.as_object_mut().ok_or_else(unreachable)?;
    for (at, step) in field.0.iter().enumerate() {
        if let (Step::Key(key), true) = (step, required && at + 1 == field.0.len())
            && let Some(names) = node.entry("required").or_insert_with(|| json!([])).as_array_mut()
            && !names.iter().any(|name| name == key)
        {
            names.push(key.as_str().into());
        }
        let inner = match step {
            Step::Key(key) => object_at(node, "properties").and_then(|properties| object_at(properties, key)),
            Step::Each => object_at(node, "items"),
        };
        node = inner.ok_or_else(unreachable)?;
    }
    Ok(node)
}

fn object_at<'a>(map: &'a mut Keywords, key: &str) -> Option<&'a mut Keywords> {
    let slot = map.entry(key).or_insert(Value::Bool(true));
    if *slot == Value::Bool(true) {
        *slot = Keywords::new().into();
    }
    slot.as_object_mut()
}

fn merge(node: &mut Keywords, keywords: Keywords) -> Result<(), String> {
    for (keyword, new) in keywords {
        match node.get(&keyword) {
            Some(old) if keyword == "pattern" && *old != new => {
                if let Some(all) = node.entry("allOf").or_insert_with(|| json!([])).as_array_mut() {
                    all.push(json!({ "pattern": new }));
                }
            }
            Some(_) if keyword == "items" => {
                return Err("this list has `items` of its own; limit them as `\"name[]\"`".into());
            }
            Some(old) if !narrows(&keyword, old, &new) => {
                return Err(format!("`{keyword} = {new}` would loosen the tool's own `{keyword}`, which is {old}"));
            }
            _ => drop(node.insert(keyword, new)),
        }
    }
    Ok(())
}

fn exact(value: &Value) -> Option<BigDecimal> {
    value.as_number()?.as_str().parse().ok()
}

fn narrows(keyword: &str, old: &Value, new: &Value) -> bool {
    let among = |value: &Value| old == value || old.as_array().is_some_and(|choices| choices.contains(value));
    match keyword {
        "minimum" | "exclusiveMinimum" | "minLength" | "minItems" => {
            exact(old).is_none_or(|old| exact(new) >= Some(old))
        }
        "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" => {
            exact(old).is_none_or(|old| exact(new) <= Some(old))
        }
        "enum" => new.as_array().is_some_and(|choices| choices.iter().all(among)),
        "type" => {
            new.is_array()
                || among(new)
                || ((new == "integer" || new == "number") && (among(&json!("number")) || among(&json!("integer"))))
        }
        "const" => old == new,
        _ => true,
    }
}
