//! Messages from clients. They are parsed once, strictly, and only the parsed value goes any further.

use bytes::Bytes;
use callgate_policy::json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Object, Reply};

#[derive(Debug, PartialEq)]
pub enum Message {
    Request { id: Value, method: String, params: Object },
    Notification { method: String, params: Object },
    Response { id: Value, reply: Result<Value, Value> },
}

/// Something that is no message, with its id where that could be made out, so that its sender is not left waiting.
#[derive(Debug, PartialEq)]
pub struct Malformed {
    pub id: Value,
    pub error: RpcError,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_REVISION: i64 = -32022;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data.into()), ..self }
    }
}

impl From<RpcError> for Reply {
    fn from(error: RpcError) -> Self {
        Self::Error(encode(&error))
    }
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let invalid = |id: Option<Value>, message: &str| Malformed {
            id: id.filter(is_id).unwrap_or_default(),
            error: RpcError::new(RpcError::INVALID_REQUEST, message),
        };
        let mut members = match json::parse(bytes) {
            Ok(Value::Object(members)) => members,
            Ok(Value::Array(_)) => return Err(invalid(None, "batches are not supported; send one message at a time")),
            Ok(_) => return Err(invalid(None, "a message is a JSON object")),
            Err(error) => {
                return Err(Malformed::new(bytes, RpcError::PARSE, format!("the message cannot be read: {error}")));
            }
        };
        let versioned = members.get("jsonrpc").is_some_and(|version| version == "2.0");
        let mut take = |key| members.get_mut(key).map(Value::take);
        let id = take("id");
        if !versioned {
            return Err(invalid(id, "`jsonrpc` must be \"2.0\""));
        }
        let params = match take("params") {
            Some(Value::Object(params)) => params,
            None | Some(Value::Null) => Object::new(),
            Some(_) => return Err(invalid(id, "`params` must be an object")),
        };
        match (take("method"), id) {
            (Some(Value::String(method)), None) => Ok(Self::Notification { method, params }),
            (Some(Value::String(method)), Some(id)) if is_id(&id) => Ok(Self::Request { id, method, params }),
            (Some(Value::String(_)), Some(_)) => Err(invalid(None, "`id` must be a string or an integer")),
            (None, id) => match (take("result"), take("error")) {
                (Some(result), None) => Ok(Self::Response { id: id.unwrap_or_default(), reply: Ok(result) }),
                (None, Some(error)) => Ok(Self::Response { id: id.unwrap_or_default(), reply: Err(error) }),
                _ => Err(invalid(id, "a message has a `method`, a `result` or an `error`")),
            },
            (Some(_), id) => Err(invalid(id, "`method` must be a string")),
        }
    }
}

impl Malformed {
    /// `outline` is the message, or as much of its top level as was kept.
    pub fn new(outline: &[u8], code: i64, message: String) -> Self {
        #[derive(Deserialize)]
        struct Head<'a> {
            #[serde(borrow)]
            id: &'a serde_json::value::RawValue,
        }
        let id = serde_json::from_slice::<Head<'_>>(outline)
            .ok()
            .and_then(|head| json::parse(head.id.get().as_bytes()).ok());
        Self { id: id.filter(is_id).unwrap_or_default(), error: RpcError::new(code, message) }
    }

    pub fn too_large(outline: &[u8]) -> Self {
        let message = format!("the message is larger than {} MiB", json::MAX_MESSAGE_BYTES >> 20);
        Self::new(outline, RpcError::INVALID_REQUEST, message)
    }
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_number()
}

#[derive(Serialize)]
struct Outgoing<'a, P> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: P,
}

pub fn request(id: u64, method: &str, params: &impl Serialize) -> Bytes {
    encode(&Outgoing { jsonrpc: "2.0", id: Some(id), method, params })
}

pub fn notification(method: &str, params: &impl Serialize) -> Bytes {
    encode(&Outgoing { jsonrpc: "2.0", id: None, method, params })
}

/// Serialising fails only for a map whose keys are no strings, and no message has one.
pub(super) fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = Vec::with_capacity(256);
    drop(serde_json::to_writer(&mut bytes, value));
    bytes.into()
}
