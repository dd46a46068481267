//! Applies the manifest's `params` to a tool's schema.

use bigdecimal::BigDecimal;
use serde_json::{Map, Value, json};

use super::field::{Field, Step};
use super::{Schema, compile, object_at};
use crate::manifest::Param;

impl Schema {
    /// Narrows one field. An error says why `param` would loosen the schema or cannot be used.
    pub fn tighten(&mut self, field: &Field, param: &Param) -> Result<(), String> {
        let keywords = keywords(param)?;
        let limits = self.limits.get_or_insert_with(|| json!({}));
        merge(limits, field, &keywords, param.required)?;
        let tightened = self.tightened.get_or_insert_with(|| self.pinned.clone());
        merge(tightened, field, &keywords, param.required)?;
        self.shape.take();
        Ok(())
    }
}

fn keywords(param: &Param) -> Result<Map<String, Value>, String> {
    let Ok(Value::Object(mut keywords)) = serde_json::to_value(param) else {
        return Err("these limits have no JSON form".to_owned());
    };
    keywords.retain(|_, value| !value.is_null());
    if keywords.contains_key("pattern") {
        compile(&Value::Object(keywords.clone()))?;
    }
    let bounds = [&param.minimum, &param.maximum, &param.exclusive_minimum, &param.exclusive_maximum];
    if bounds.into_iter().flatten().any(|bound| !bound.is_integer() && !bound.as_float().is_some_and(f64::is_finite)) {
        return Err("a minimum or maximum must be a number, without quotes".to_owned());
    }
    Ok(keywords)
}

fn merge(schema: &mut Value, field: &Field, keywords: &Map<String, Value>, required: bool) -> Result<(), String> {
    let unreachable = || format!("the schema has no place for limits on `{field}`");
    let mut node = schema.as_object_mut().ok_or_else(unreachable)?;
    for (at, step) in field.0.iter().enumerate() {
        if let (Step::Key(key), true) = (step, required && at + 1 == field.0.len())
            && let Some(names) = node.entry("required").or_insert_with(|| json!([])).as_array_mut()
            && !names.iter().any(|name| name == key)
        {
            names.push(key.as_str().into());
        }
        node = match step {
            Step::Key(key) => object_at(node, "properties").and_then(|properties| object_at(properties, key)),
            Step::Each => object_at(node, "items"),
        }
        .ok_or_else(unreachable)?;
    }
    for (keyword, new) in keywords {
        match node.get(keyword) {
            Some(old) if keyword == "pattern" && old != new => {
                if let Some(all) = node.entry("allOf").or_insert_with(|| json!([])).as_array_mut() {
                    all.push(json!({ "pattern": new }));
                }
            }
            Some(old) if !narrows(keyword, old, new) => {
                return Err(format!("`{keyword} = {new}` would loosen the tool's own `{keyword}`, which is {old}"));
            }
            _ => drop(node.insert(keyword.clone(), new.clone())),
        }
    }
    // A default that the limits rule out would invite calls that are then refused.
    if let Some(default) = node.get("default")
        && !compile(&Value::Object(keywords.clone()))?.is_valid(default)
    {
        node.shift_remove("default");
    }
    Ok(())
}

fn narrows(keyword: &str, old: &Value, new: &Value) -> bool {
    let exact = |value: &Value| value.as_number().and_then(|number| number.as_str().parse::<BigDecimal>().ok());
    let among = |value: &Value| old == value || old.as_array().is_some_and(|choices| choices.contains(value));
    match keyword {
        "minimum" | "exclusiveMinimum" | "minLength" | "minItems" => {
            exact(old).is_none_or(|old| exact(new) >= Some(old))
        }
        "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" => {
            exact(old).is_none_or(|old| exact(new) <= Some(old))
        }
        "enum" => new.as_array().is_some_and(|choices| choices.iter().all(among)),
        "type" => among(new) || (new == "integer" && among(&json!("number"))),
        "const" => old == new,
        _ => true,
    }
}
