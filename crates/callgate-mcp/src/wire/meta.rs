//! The members of `_meta`, and the HTTP headers, by which the 2026-07-28 revision does without a handshake.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::Object;

pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
pub const REVISION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");

/// A message's `_meta`, made if it has none.
pub fn of(params: &mut Object) -> Option<&mut Object> {
    let meta = params.entry("_meta").or_insert(Value::Null);
    if !meta.is_object() {
        *meta = Object::new().into();
    }
    meta.as_object_mut()
}

/// Takes one member out of `_meta`, and `_meta` itself if that empties it.
pub fn take(params: &mut Object, key: &str) -> Option<Value> {
    let meta = params.get_mut("_meta")?.as_object_mut()?;
    let value = meta.shift_remove(key)?;
    if meta.is_empty() {
        params.shift_remove("_meta");
    }
    Some(value)
}

/// The value that `Mcp-Name` mirrors, for the methods that have one.
pub fn name_of<'a>(method: &str, params: &'a Object) -> Option<&'a Value> {
    match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        _ => None,
    }
}

/// A string, integer or Boolean as a header carries it, before any encoding.
pub fn header_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        Value::Number(number) => Some(whole(number.as_str())),
        _ => None,
    }
}

/// `42.0` is the integer 42.
pub fn whole(digits: &str) -> Cow<'_, str> {
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let number = digits.parse::<f64>().ok().filter(|number| !is_plain && number.fract() == 0.0 && number.abs() < 9e15);
    number.map_or(digits.into(), |number| format!("{number:.0}").into())
}

pub(crate) fn encode_header(text: &str) -> Option<HeaderValue> {
    let safe =
        text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text && encoded_part(text).is_none();
    if safe { text.parse() } else { format!("=?base64?{}?=", STANDARD.encode(text)).parse() }.ok()
}

pub fn decode_header(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    encoded_part(text)
        .map_or(Some(text.into()), |encoded| String::from_utf8(STANDARD.decode(encoded).ok()?).ok().map(Into::into))
}

fn encoded_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}
