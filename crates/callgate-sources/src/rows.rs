//! Rows as every kind of source yields them, and their lossless JSON form.

use std::borrow::Cow;
use std::ops::ControlFlow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use crate::Fault;

/// The largest integer that every JSON reader keeps exactly.
pub(crate) const EXACT: u64 = (1 << 53) - 1;

#[derive(Debug, Clone, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// The digits of an exact decimal, or of an integer beyond 64 signed bits.
    Decimal(Cow<'a, str>),
    /// Also any type that has no other form here, as its server prints it.
    Text(Cow<'a, str>),
    /// A `char(n)`, which is compared without its trailing spaces.
    Padded(&'a str),
    /// Valid JSON, with its digits as they came.
    Json(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

/// Takes a result as it is fetched.
pub trait Sink: Send + 'static {
    /// Comes once, before any row, even if there is none.
    fn columns(&mut self, names: Vec<String>) -> Result<(), Fault>;

    /// `Break` ends the fetch.
    fn row(&mut self, cells: &[Cell<'_>]) -> Result<ControlFlow<()>, Fault>;

    /// The source has more than was fetched, as when the last allowed page names another.
    fn incomplete(&mut self);

    /// How many rows a write changed.
    fn changed(&mut self, _rows: u64) {}

    /// Whether it wants every row, however many pages that takes.
    fn takes_all(&self) -> bool {
        false
    }

    /// The column by which it drops rows that the caller must not learn of.
    fn scope_column(&self) -> Option<&str> {
        None
    }

    fn hides_rows(&self) -> bool {
        self.scope_column().is_some()
    }

    /// It breaks once it has kept this many rows, so a server can stop there.
    fn enough(&self) -> Option<u64> {
        None
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(flag) => out.serialize_bool(*flag),
            Self::Int(number) if number.unsigned_abs() <= EXACT => out.serialize_i64(*number),
            Self::Int(number) => out.collect_str(number),
            Self::Float(number) if number.is_finite() => out.serialize_f64(*number),
            Self::Float(number) if number.is_nan() => out.serialize_str("NaN"),
            Self::Float(number) => out.serialize_str(if *number > 0.0 { "Infinity" } else { "-Infinity" }),
            Self::Decimal(text) | Self::Text(text) => out.serialize_str(text),
            Self::Padded(text) => out.serialize_str(text),
            // A line break between its tokens would end a message on stdio.
            Self::Json(text) => RawValue::from_string(text.replace(['\n', '\r'], " "))
                .map_err(serde::ser::Error::custom)?
                .serialize(out),
            Self::Bytes(bytes) => {
                let mut map = out.serialize_map(Some(1))?;
                map.serialize_entry("base64", &BASE64_STANDARD.encode(bytes))?;
                map.end()
            }
        }
    }
}
