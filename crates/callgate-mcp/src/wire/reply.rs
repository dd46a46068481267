//! The answer to a request, kept as the bytes that arrived.

use bytes::Bytes;
use indexmap::IndexMap;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Object;
use super::abridge::Abridged;
use super::message::encode;

/// Valid JSON, with no line break in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Result(Bytes),
    Error(Bytes),
}

/// What a reply is, as far as its top level says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `labelled` is whether it says so with `resultType`.
    Complete {
        failed: bool,
        labelled: bool,
    },
    InputRequired,
    Error,
    /// A task, or something else whose content would arrive unseen.
    Unknown,
}

/// The top-level members of a result, with their values untouched.
pub struct Members<'a>(IndexMap<String, std::borrow::Cow<'a, RawValue>>);

impl Reply {
    pub fn result(value: &impl Serialize) -> Self {
        Self::Result(encode(value))
    }

    pub fn bytes(&self) -> &Bytes {
        match self {
            Self::Result(bytes) | Self::Error(bytes) => bytes,
        }
    }

    pub fn kind(&self) -> Kind {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Head {
            is_error: Option<Value>,
            result_type: Option<String>,
        }
        let Self::Result(json) = self else { return Kind::Error };
        let abridged = Abridged::of(json);
        let json = abridged.as_ref().map_or(&json[..], |abridged| &abridged.text);
        // A key could also be spelt with escapes.
        let may_have_key =
            [&b"isError"[..], b"resultType", b"\\u00"].iter().any(|needle| memmem::find(json, needle).is_some());
        let head = if may_have_key { serde_json::from_slice(json).ok() } else { Some(Head::default()) };
        let Some(Head { is_error, result_type }) = head.filter(|_| json.starts_with(b"{")) else {
            return Kind::Unknown;
        };
        match result_type.as_deref() {
            None | Some("complete") => {
                Kind::Complete { failed: is_error == Some(true.into()), labelled: result_type.is_some() }
            }
            Some("input_required") => Kind::InputRequired,
            Some(_) => Kind::Unknown,
        }
    }

    /// Changes the top level of a result or an error. One that is no object stays as it is.
    #[must_use]
    pub fn edit(&self, change: impl FnOnce(&mut Members<'_>)) -> Self {
        let Ok(members) = serde_json::from_slice::<IndexMap<String, &RawValue>>(self.bytes()) else {
            return self.clone();
        };
        let mut members =
            Members(members.into_iter().map(|(key, value)| (key, std::borrow::Cow::Borrowed(value))).collect());
        change(&mut members);
        if matches!(self, Self::Result(_)) { Self::Result(encode(&members.0)) } else { Self::Error(encode(&members.0)) }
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

    pub fn error_code(&self) -> Option<i64> {
        self.error_member("code")?.as_i64()
    }

    pub fn error_message(&self) -> String {
        self.error_member("message").as_ref().and_then(Value::as_str).unwrap_or("an error with no message").to_owned()
    }

    fn error_member(&self, key: &str) -> Option<Value> {
        let Self::Error(json) = self else { return None };
        serde_json::from_slice::<Object>(json).ok()?.swap_remove(key)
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

impl From<Result<Value, Value>> for Reply {
    fn from(reply: Result<Value, Value>) -> Self {
        reply.map_or_else(|error| Self::Error(encode(&error)), |result| Self::result(&result))
    }
}

impl Members<'_> {
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.get())
    }

    pub fn get(&self, key: &str) -> Option<Value> {
        serde_json::from_str(self.raw(key)?).ok()
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        self.0.extend(
            serde_json::value::to_raw_value(value).ok().map(|raw| (key.to_owned(), std::borrow::Cow::Owned(raw))),
        );
    }

    pub fn remove(&mut self, key: &str) {
        self.0.shift_remove(key);
    }
}
