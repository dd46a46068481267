//! Messages from upstream servers. A result stays the bytes that arrived.

use bytes::Bytes;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Object;
use super::message::encode;

/// The answer to a request: valid JSON, with no line break in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Result(Bytes),
    Error(Bytes),
}

pub(crate) enum Frame {
    /// Only callgate's own ids are of interest, and those are numbers.
    Response {
        id: Option<u64>,
        reply: Reply,
    },
    Request {
        id: Value,
        method: String,
    },
    Notification {
        method: String,
        params: Object,
    },
}

impl Frame {
    pub fn parse(bytes: &Bytes) -> Option<Self> {
        #[derive(Deserialize)]
        struct Members<'a> {
            #[serde(borrow)]
            id: Option<&'a RawValue>,
            method: Option<String>,
            params: Option<Object>,
            #[serde(borrow, default, deserialize_with = "present")]
            result: Option<&'a RawValue>,
            #[serde(borrow)]
            error: Option<&'a RawValue>,
        }
        fn present<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
            <&RawValue>::deserialize(input).map(Some)
        }
        let members: Members<'_> = serde_json::from_slice(bytes).ok()?;
        let params = members.params.unwrap_or_default();
        let raw = |value: &RawValue| one_line(bytes.slice_ref(value.get().as_bytes()));
        let reply = match (members.method, members.id, members.error, members.result) {
            (Some(method), None, ..) => return Some(Self::Notification { method, params }),
            (Some(method), Some(id), ..) => {
                return Some(Self::Request { id: serde_json::from_str(id.get()).ok()?, method });
            }
            (None, _, Some(error), _) => Reply::Error(raw(error)),
            (None, _, None, result) => Reply::Result(raw(result?)),
        };
        Some(Self::Response { id: members.id.and_then(|id| id.get().trim_matches('"').parse().ok()), reply })
    }
}

/// In valid JSON a line break can only be white space, and both stdio and SSE would take it for the message's end.
fn one_line(json: Bytes) -> Bytes {
    if memchr::memchr2(b'\n', b'\r', &json).is_none() {
        return json;
    }
    json.iter().copied().filter(|byte| !matches!(byte, b'\n' | b'\r')).collect()
}

impl Reply {
    pub fn result(value: &impl Serialize) -> Self {
        Self::Result(encode(value))
    }

    pub fn bytes(&self) -> &Bytes {
        match self {
            Self::Result(bytes) | Self::Error(bytes) => bytes,
        }
    }

    /// Whether this is a JSON-RPC error, or a tool's report of its own failure.
    pub fn is_failure(&self) -> bool {
        #[derive(Deserialize)]
        struct Flag {
            #[serde(rename = "isError")]
            is_error: bool,
        }
        match self {
            Self::Error(_) => true,
            Self::Result(json) => {
                memmem::find(json, b"isError").is_some()
                    && serde_json::from_slice(json).is_ok_and(|flag: Flag| flag.is_error)
            }
        }
    }

    /// The result as an object, or the error in words.
    pub fn into_object(self) -> Result<Object, String> {
        match self {
            Self::Result(json) => {
                serde_json::from_slice(&json).map_err(|error| format!("the answer cannot be read: {error}"))
            }
            Self::Error(_) => Err(self.error_message()),
        }
    }

    pub fn error_message(&self) -> String {
        let error: Value = serde_json::from_slice(self.bytes()).unwrap_or_default();
        error.get("message").and_then(Value::as_str).unwrap_or("an error with no message").to_owned()
    }

    /// The whole response to the request with this id.
    pub fn response(&self, id: &Value) -> Bytes {
        let mut message = Vec::with_capacity(self.bytes().len() + 96);
        message.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        drop(serde_json::to_writer(&mut message, id));
        message.extend_from_slice(if matches!(self, Self::Result(_)) { br#","result":"# } else { br#","error":"# });
        message.extend_from_slice(self.bytes());
        message.push(b'}');
        message.into()
    }
}
