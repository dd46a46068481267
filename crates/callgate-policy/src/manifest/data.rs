//! The manifest's settings for the data gate.

use serde::Deserialize;
use toml::Spanned;

use super::{Span, Table};
use crate::words;

words! {
    /// What a session has been exposed to.
    Label { Sensitive = "sensitive", Untrusted = "untrusted" }
}

/// `[detect]`: the operator's own classes of data.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Detect {
    /// A regular expression for each class.
    pub patterns: Table<String>,
    /// For each class, the fields and columns whose every value belongs to it.
    pub fields: Table<Vec<String>>,
}

/// One class of data that a tool may be sent or may show, anywhere or in one field.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Exception {
    pub class: String,
    pub field: Option<String>,
}

pub type Exceptions = Vec<Spanned<Exception>>;

/// How much of an upstream's sensitive tables one caller may read in a sliding window.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub rows: u64,
    pub bytes: u64,
    pub per: Span,
}

impl Default for Budget {
    fn default() -> Self {
        Self { rows: 1_000, bytes: 4 << 20, per: Span(std::time::Duration::from_hours(1)) }
    }
}

impl TryFrom<toml::Value> for Exception {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = |key| value.get(key).and_then(toml::Value::as_str).map(str::to_owned);
        match (&value, text("class"), text("field")) {
            (toml::Value::String(class), ..) => Ok(Self { class: class.clone(), field: None }),
            (toml::Value::Table(table), Some(class), field @ Some(_)) if table.len() == 2 => Ok(Self { class, field }),
            _ => Err("write a class, such as \"email\", or { class = \"email\", field = \"author\" }"),
        }
    }
}

impl Exception {
    /// `path` is the keys that lead to a value. A field names the last of them.
    pub fn covers(&self, class: &str, path: &[String]) -> bool {
        let at_field = |field: &String| {
            let mut keys = path.iter().rev();
            field.rsplit('.').all(|key| keys.next().is_some_and(|own| own == key.trim_end_matches("[]")))
        };
        self.class == class && self.field.as_ref().is_none_or(at_field)
    }
}
