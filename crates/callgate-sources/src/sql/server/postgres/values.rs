//! Between PostgreSQL's text forms and JSON, in both directions.

use std::borrow::Cow;
use std::collections::HashMap;
use std::mem::take;

use bytes::Buf;
use serde_json::Value;

use crate::Cell;

/// Each array type, with its element's type and delimiter. The row types of tables are too many to list.
pub(super) const ARRAY_TYPES: &str = "SELECT t.typarray, coalesce(nullif(t.typbasetype, 0), t.oid), t.typdelim
    FROM pg_catalog.pg_type t LEFT JOIN pg_catalog.pg_class c ON c.oid = t.typrelid
    WHERE t.typarray <> 0 AND coalesce(c.relkind, 'c') = 'c'";

/// The server's own limit.
const MOST_DIMENSIONS: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    Bool,
    Int,
    Float,
    Decimal,
    Json,
    Bytes,
    Date,
    Timestamp,
    Padded,
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    One(Scalar),
    /// With the delimiter between its elements.
    Array(Scalar, u8),
}

#[derive(Default)]
pub(super) struct Types(HashMap<u32, Form>);

impl Types {
    /// From the rows of [`ARRAY_TYPES`].
    pub fn new(rows: &[Vec<String>]) -> Self {
        let array = |row: &Vec<String>| {
            let [array, element, delimiter] = row.as_slice() else { return None };
            Some((array.parse().ok()?, Form::Array(scalar(element.parse().ok()?), delimiter.bytes().next()?)))
        };
        Self(rows.iter().filter_map(array).collect())
    }

    /// Reads a RowDescription.
    pub fn columns(&self, mut body: &[u8]) -> Option<(Vec<String>, Vec<Form>)> {
        let columns = (0..body.try_get_u16().ok()?).map(|_| {
            let (name, rest) = body.split_at_checked(body.iter().position(|byte| *byte == 0)?)?;
            let oid = rest.get(7..)?.try_get_u32().ok()?;
            body = rest.get(19..)?;
            Some((String::from_utf8_lossy(name).into_owned(), self.form(oid)))
        });
        columns.collect()
    }

    /// Reads a ParameterDescription.
    pub fn parameters(&self, body: &[u8]) -> Vec<Form> {
        let oids = body.get(2..).unwrap_or_default().as_chunks().0;
        oids.iter().map(|oid| self.form(u32::from_be_bytes(*oid))).collect()
    }

    fn form(&self, oid: u32) -> Form {
        match scalar(oid) {
            Scalar::Text => self.0.get(&oid).copied().unwrap_or(Form::One(Scalar::Text)),
            known => Form::One(known),
        }
    }
}

fn scalar(oid: u32) -> Scalar {
    match oid {
        16 => Scalar::Bool,
        17 => Scalar::Bytes,
        20 | 21 | 23 | 26 => Scalar::Int,
        114 | 3802 => Scalar::Json,
        700 | 701 => Scalar::Float,
        1042 => Scalar::Padded,
        1082 => Scalar::Date,
        1114 | 1184 => Scalar::Timestamp,
        1700 => Scalar::Decimal,
        _ => Scalar::Text,
    }
}

/// Reads a DataRow. Values are rewritten where they lie, so only an array needs memory of its own.
pub(super) fn cells<'a>(body: &'a mut [u8], forms: &[Form]) -> Option<Vec<Cell<'a>>> {
    let (mut rest, mut cells) = (body.get_mut(2..)?, Vec::with_capacity(forms.len()));
    for form in forms {
        let (size, after) = take(&mut rest).split_first_chunk_mut()?;
        let size = usize::try_from(i32::from_be_bytes(*size)).ok();
        let (text, after) = after.split_at_mut_checked(size.unwrap_or(0))?;
        rest = after;
        cells.push(match (size, *form) {
            (None, _) => Cell::Null,
            (_, Form::One(scalar)) => cell(text, scalar)?,
            (_, Form::Array(scalar, delimiter)) => {
                let mut json = Vec::new();
                // One with bounds of its own, as in `[0:1]={1,2}`, would lose them as a list.
                match list(&mut &*text, scalar, delimiter, MOST_DIMENSIONS, &mut json) {
                    Some(()) => Cell::Json(String::from_utf8(json).ok()?.into()),
                    None => cell(text, Scalar::Text)?,
                }
            }
        });
    }
    Some(cells)
}

fn cell(text: &mut [u8], scalar: Scalar) -> Option<Cell<'_>> {
    let text = match scalar {
        Scalar::Bytes => return unhex(text).map(|bytes| Cell::Bytes(bytes.into())),
        Scalar::Timestamp => rfc3339(text),
        _ => text,
    };
    let text = str::from_utf8(text).ok()?;
    Some(match scalar {
        Scalar::Bool => Cell::Bool(text == "t"),
        Scalar::Int => Cell::Int(text.parse().ok()?),
        Scalar::Float => Cell::Float(text.parse().ok()?),
        Scalar::Decimal => Cell::Decimal(text.into()),
        Scalar::Json => Cell::Json(text.into()),
        Scalar::Padded => Cell::Padded(text),
        Scalar::Bytes | Scalar::Date | Scalar::Timestamp | Scalar::Text => Cell::Text(text.into()),
    })
}

/// Infinity, and years that RFC 3339 lacks, stay as they are.
fn rfc3339(text: &mut [u8]) -> &[u8] {
    let mut size = text.len();
    if let [_, _, _, _, b'-', _, _, _, _, _, gap @ b' ', time @ ..] = text
        && !time.ends_with(b"BC")
    {
        *gap = b'T';
        if let [.., sign @ b'+', b'0', b'0'] = time {
            (*sign, size) = (b'Z', size - 2);
        }
    }
    text.get(..size).unwrap_or_default()
}

fn unhex(text: &mut [u8]) -> Option<&[u8]> {
    let size = text.strip_prefix(b"\\x")?.len() / 2;
    for at in 0..size {
        let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
        *text.get_mut(at)? = u8::try_from(digit(2 * at + 2)? << 4 | digit(2 * at + 3)?).ok()?;
    }
    text.get(..size)
}

fn list(text: &mut &[u8], scalar: Scalar, delimiter: u8, depth: usize, json: &mut Vec<u8>) -> Option<()> {
    *text = text.strip_prefix(b"{")?;
    json.push(b'[');
    let mut item = Vec::new();
    while *text.first()? != b'}' {
        item.clear();
        if text.starts_with(b"{") {
            list(text, scalar, delimiter, depth.checked_sub(1)?, json)?;
        } else if let Some(rest) = text.strip_prefix(b"\"") {
            *text = rest;
            while let byte = text.try_get_u8().ok()?
                && byte != b'"'
            {
                item.push(if byte == b'\\' { text.try_get_u8().ok()? } else { byte });
            }
            serde_json::to_writer(&mut *json, &cell(&mut item, scalar)?).ok()?;
        } else {
            item.extend(text.split_off(..text.iter().position(|byte| [delimiter, b'}'].contains(byte))?)?);
            let cell = if item == b"NULL" { Cell::Null } else { cell(&mut item, scalar)? };
            serde_json::to_writer(&mut *json, &cell).ok()?;
        }
        if let Some(rest) = text.strip_prefix(&[delimiter]) {
            *text = rest;
            json.push(b',');
        }
    }
    text.advance(1);
    json.push(b']');
    Some(())
}

/// The server reads the text as the type that it inferred, so no digit passes through a float here.
pub(super) fn parameter(value: &Value, form: Option<Form>) -> Option<Cow<'_, str>> {
    Some(match value {
        Value::Null => return None,
        Value::String(text) => text.into(),
        Value::Array(items) if form != Some(Form::One(Scalar::Json)) => {
            let item = |item: &Value| match parameter(item, None) {
                None => "NULL".to_owned(),
                Some(text) if item.is_array() => text.into_owned(),
                Some(text) => element(&text),
            };
            braced(items.iter().map(item)).into()
        }
        other => other.to_string().into(),
    })
}

/// The server would drop the time of day without a word.
pub(super) fn loses_time(value: &Value, form: Form) -> bool {
    form == Form::One(Scalar::Date)
        && value.as_str().is_some_and(|text| text.contains(':') && !text.ends_with("T00:00:00Z"))
}

pub(super) fn array_literal(items: &[String]) -> String {
    braced(items.iter().map(|item| element(item)))
}

fn braced(elements: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", Vec::from_iter(elements).join(","))
}

fn element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_item_of_a_list_can_become_two() {
        let items = json!([["a\",\"b", "NULL", null], ["{x}", "\\", ""]]);
        let (literal, mut read) = (parameter(&items, None).unwrap(), Vec::new());
        list(&mut literal.as_bytes(), Scalar::Text, b',', MOST_DIMENSIONS, &mut read).unwrap();
        assert_eq!(String::from_utf8(read).unwrap(), items.to_string());
    }

    #[test]
    fn a_row_that_is_cut_short_is_no_row() {
        let row = b"\0\x02\0\0\0\x017\0\0\0\x04\\xff".to_vec();
        let forms = [Form::One(Scalar::Int), Form::One(Scalar::Bytes)];
        assert_eq!(cells(&mut row.clone(), &forms).unwrap(), [Cell::Int(7), Cell::Bytes(vec![255].into())]);
        assert!((0..row.len()).all(|size| cells(&mut row.clone()[..size], &forms).is_none()));
    }
}
