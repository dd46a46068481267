//! The one parser of callers' JSON. It keeps every digit and refuses what two readers could read differently.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Number, Value};

use crate::text::quoted;

/// The largest message that a caller may send.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 64;
/// Bounds the memory that one message can take once it is parsed.
pub const MAX_VALUES: usize = 1_000_000;
/// Exact arithmetic costs time in proportion to a number's digits, written or implied by its exponent.
pub const MAX_NUMBER_DIGITS: usize = 1_000;

pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    parse_within(bytes, MAX_VALUES)
}

/// For a result that must be rewritten, which its size in bytes bounds already.
pub fn parse_result(text: &str) -> Result<Value, serde_json::Error> {
    parse_within(text.as_bytes(), 8 * MAX_VALUES)
}

fn parse_within(bytes: &[u8], mut values: usize) -> Result<Value, serde_json::Error> {
    let mut input = serde_json::Deserializer::from_slice(bytes);
    let value = Strict { depth: 0, values: &mut values }.deserialize(&mut input)?.into_value();
    input.end()?;
    Ok(value)
}

/// Reads a stored value back as [`parse`] read it. `Value`'s own reader gives a meaning to certain object keys.
pub fn exact<'de, D: Deserializer<'de>>(input: D) -> Result<Value, D::Error> {
    Strict { depth: 0, values: &mut { usize::MAX } }.deserialize(input).map(Parsed::into_value)
}

pub(crate) fn exact_option<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    exact(input).map(Some)
}

pub(crate) fn exact_map<'de, D: Deserializer<'de>>(input: D) -> Result<Map<String, Value>, D::Error> {
    match exact(input)? {
        Value::Object(map) => Ok(map),
        _ => Err(de::Error::custom("expected an object")),
    }
}

/// The same text for two values that differ only in the order of their keys.
pub fn sorted(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

/// Whether a reader that ignores letter case, as Go's does, would take `key` for the different key `name`.
pub fn is_lookalike(key: &str, name: &str) -> bool {
    fn fold(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    if key.is_ascii() && name.is_ascii() {
        return key != name && key.eq_ignore_ascii_case(name);
    }
    key != name && fold(key).eq(fold(name))
}

struct Strict<'a> {
    depth: usize,
    /// How many more may come.
    values: &'a mut usize,
}

/// serde_json presents a number that fits no machine integer as a one-entry map that holds its digits. The digits are
/// the only string that it hands over owned, which tells such a map from one that a caller wrote.
enum Parsed {
    Value(Value),
    Digits(Number),
}

impl Parsed {
    fn into_value(self) -> Value {
        match self {
            Self::Value(value) => value,
            Self::Digits(number) => Value::Number(number),
        }
    }
}

impl Strict<'_> {
    fn inner(&mut self) -> Strict<'_> {
        Strict { depth: self.depth + 1, values: self.values }
    }

    fn too_deep<E: de::Error>() -> E {
        E::custom(format_args!("nested deeper than {MAX_DEPTH} levels"))
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Parsed;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Parsed, D::Error> {
        *self.values = self
            .values
            .checked_sub(1)
            .ok_or_else(|| de::Error::custom(format_args!("more than {MAX_VALUES} values")))?;
        // One level of slack, for the map that stands for a number.
        if self.depth > MAX_DEPTH + 1 {
            return Err(Self::too_deep());
        }
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Value(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Parsed, E> {
        Ok(Parsed::Value(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Parsed, E> {
        Ok(Parsed::Value(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Parsed, E> {
        Ok(Parsed::Value(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Parsed, E> {
        Ok(Parsed::Value(value.into()))
    }

    fn visit_string<E: de::Error>(self, digits: String) -> Result<Parsed, E> {
        *self.values += 1;
        let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((&digits, "0"));
        let implied = exponent.parse::<isize>().map_or(usize::MAX, isize::unsigned_abs);
        if mantissa.len().saturating_add(implied) > MAX_NUMBER_DIGITS {
            return Err(E::custom(format_args!("a number of more than {MAX_NUMBER_DIGITS} digits")));
        }
        digits.parse().map(Parsed::Digits).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<Parsed, A::Error> {
        if self.depth >= MAX_DEPTH {
            return Err(Self::too_deep());
        }
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(self.inner())? {
            items.push(item.into_value());
        }
        Ok(Parsed::Value(Value::Array(items)))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Parsed, A::Error> {
        let mut map = Map::new();
        while let Some(key) = input.next_key::<String>()? {
            let value = match input.next_value_seed(self.inner())? {
                Parsed::Digits(number) => return Ok(Parsed::Value(Value::Number(number))),
                Parsed::Value(value) => value,
            };
            match map.entry(key) {
                Entry::Vacant(slot) => slot.insert(value),
                Entry::Occupied(slot) => {
                    return Err(de::Error::custom(format_args!("duplicate key {}", quoted(slot.key()))));
                }
            };
        }
        if self.depth >= MAX_DEPTH {
            return Err(Self::too_deep());
        }
        Ok(Parsed::Value(Value::Object(map)))
    }
}
