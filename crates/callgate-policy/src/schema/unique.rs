//! `uniqueItems` in linear time. The library hashes numbers as floats, so exact ones that differ only in late digits
//! would each be compared with all the others.

use bigdecimal::BigDecimal;
use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

pub(super) struct Unique(pub bool);

impl<'i> Keyword<'i> for Unique {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) { Ok(()) } else { Err(ValidationError::custom("hold no item twice")) }
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        let mut seen = std::collections::HashSet::new();
        !self.0 || instance.as_array().into_iter().flatten().all(|item| seen.insert(Canonical::of(item)))
    }
}

/// Equal exactly where JSON Schema calls two values equal.
#[derive(PartialEq, Eq, Hash)]
enum Canonical<'a> {
    Other(&'a Value),
    Number(String),
    List(Vec<Canonical<'a>>),
    Record(std::collections::BTreeMap<&'a str, Canonical<'a>>),
}

impl<'a> Canonical<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Number(number) => Self::Number(
                number.as_str().parse::<BigDecimal>().unwrap_or_default().normalized().to_scientific_notation(),
            ),
            Value::Array(items) => Self::List(items.iter().map(Self::of).collect()),
            Value::Object(members) => {
                Self::Record(members.iter().map(|(key, value)| (key.as_str(), Self::of(value))).collect())
            }
            other => Self::Other(other),
        }
    }
}
