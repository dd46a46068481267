//! Finds the rows in an answer, and their chosen fields. Whatever is not plainly rows is a failure.

use std::borrow::Cow;
use std::ops::ControlFlow;

use callgate_policy::manifest::Request;
use callgate_policy::text::clipped;
use serde_json::{Number, Value};

use super::place;
use super::transport::Reply;
use crate::rows::EXACT;
use crate::{Cell, Fault, Sink};

const DETAIL_CHARS: usize = 300;

pub(super) fn rows<'a>(request: &Request, reply: &'a Reply) -> Result<&'a [Value], Fault> {
    check_success(request, reply)?;
    let body = reply.body.as_ref().map_err(|why| Fault::failed(why, "the request should lead to one page of JSON"))?;
    match place::at(body, request.rows()) {
        found
            if found.is_none_or(|found| found.is_null() || found.as_array().is_some_and(Vec::is_empty))
                && let Some(error) = error_in(body) =>
        {
            Err(Fault::failed("it answered with an error", clipped(&error.to_string(), DETAIL_CHARS)))
        }
        Some(Value::Array(rows)) => Ok(rows),
        Some(row @ Value::Object(_)) => Ok(std::slice::from_ref(row)),
        Some(Value::Null) if !body.is_null() => Ok(&[]),
        _ => {
            Err(Fault::failed("its answer has no rows", format!("there is no list or object at `{}`", request.rows())))
        }
    }
}

/// A write that succeeded is no failure for want of rows, and one that a server fumbled may still have happened.
pub(super) fn written<'a>(request: &Request, reply: &'a Reply) -> Result<&'a [Value], Fault> {
    let is_unclear = reply.status.is_success() && request.is_wrapped() && reply.body.is_err();
    if is_unclear || reply.status.is_server_error() || reply.status.is_redirection() {
        return Err(Fault::Lost(format!("it answered {}, and did not say what it had done", reply.status)));
    }
    check_success(request, reply)?;
    let has_fields = |row| request.fields.0.iter().any(|(_, at)| place::gather(row, at).is_some());
    Ok(rows(request, reply).ok().filter(|rows| rows.iter().all(has_fields)).unwrap_or_default())
}

fn check_success(request: &Request, reply: &Reply) -> Result<(), Fault> {
    let detail = |value: &Value| clipped(&value.to_string(), DETAIL_CHARS).into_owned();
    if !reply.status.is_success() {
        let detail = reply.body.as_ref().map_or_else(|why| (*why).to_owned(), detail);
        return Err(Fault::failed(&format!("it answered {}", reply.status), detail));
    }
    let is_message = |body: &&Value| {
        request.is_wrapped() || body.get("jsonrpc").is_some() || body.pointer("/errors/0/message").is_some()
    };
    let error = reply.body.as_ref().ok().filter(is_message).and_then(error_in);
    error.map_or(Ok(()), |error| Err(Fault::failed("it answered with an error", detail(error))))
}

fn error_in(body: &Value) -> Option<&Value> {
    let is_set = |error: &&Value| {
        ![Value::Null, false.into(), "".into(), 0.into(), serde_json::json!({})].contains(error)
            && error.as_array().is_none_or(|all| !all.is_empty())
    };
    let says_so = |(key, word): (&str, Value)| body.get(key) == Some(&word);
    let has_failed =
        [("success", false.into()), ("ok", false.into()), ("status", "error".into())].into_iter().any(says_so);
    ["error", "errors"].into_iter().find_map(|key| body.get(key).filter(is_set)).or(has_failed.then_some(body))
}

/// A misspelt place would drop every row, which reads as "there are none".
pub(super) fn check_scope_field(request: &Request, rows: &[Value], column: Option<&str>) -> Result<(), Fault> {
    match request.fields.0.iter().find(|(name, _)| column.is_some_and(|column| name.eq_ignore_ascii_case(column))) {
        // One record alone may simply have no site, and must look like one that does not exist.
        Some((_, at)) if rows.len() > 1 && !rows.iter().any(|row| place::is_known(row, at)) => {
            Err(Fault::failed("its rows cannot be checked against your scope", format!("none has `{at}`")))
        }
        _ => Ok(()),
    }
}

pub(super) fn emit(request: &Request, rows: &[Value], sink: &mut impl Sink) -> Result<ControlFlow<()>, Fault> {
    for row in rows {
        let values: Vec<_> = request.fields.0.iter().map(|(_, at)| place::gather(row, at)).collect();
        // Such as an error or an envelope that was taken for a row.
        if values.iter().all(Option::is_none) {
            return Err(Fault::failed("its answer is not what was declared", "a row has none of the `fields`"));
        }
        let cells: Vec<_> = values.iter().map(|value| value.as_deref().map_or(Cell::Null, cell)).collect();
        if sink.row(&cells)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn cell(value: &Value) -> Cell<'_> {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(flag) => Cell::Bool(*flag),
        Value::String(text) => Cell::Text(text.into()),
        Value::Number(number) => match (number.as_i64(), exact_float(number)) {
            (Some(whole), _) => Cell::Int(whole),
            (_, Some(float)) => Cell::Float(float),
            _ => Cell::Decimal(number.as_str().into()),
        },
        nested => {
            let mut nested = nested.clone();
            quote_large_integers(&mut nested);
            Cell::Json(Cow::Owned(nested.to_string()))
        }
    }
}

fn is_integer(number: &Number) -> bool {
    !number.as_str().contains(['.', 'e', 'E'])
}

/// Nothing unless the float prints with the same digits.
fn exact_float(number: &Number) -> Option<f64> {
    let digits = |text: &str| {
        text.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    number.as_f64().filter(|float| !is_integer(number) && digits(&format!("{float:e}")) == digits(number.as_str()))
}

fn quote_large_integers(value: &mut Value) {
    match value {
        Value::Number(number)
            if is_integer(number) && number.as_i64().is_none_or(|whole| whole.unsigned_abs() > EXACT) =>
        {
            *value = number.as_str().into();
        }
        Value::Array(items) => items.iter_mut().for_each(quote_large_integers),
        Value::Object(members) => members.values_mut().for_each(quote_large_integers),
        _ => {}
    }
}
