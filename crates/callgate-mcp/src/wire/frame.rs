//! Messages from upstream servers. A result stays the bytes that arrived.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::abridge::Abridged;
use super::{Object, Reply};

pub enum Frame {
    /// Only callgate's own ids are of interest, and those are numbers.
    Response {
        id: Option<u64>,
        reply: Reply,
    },
    Request {
        id: Value,
        method: String,
        params: Object,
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
        let abridged = Abridged::of(bytes);
        let (abridged, members) =
            match abridged.as_ref().map(|abridged| serde_json::from_slice::<Members<'_>>(&abridged.text)) {
                Some(Ok(members)) if members.method.is_none() => (abridged.as_ref(), members),
                _ => (None, serde_json::from_slice(bytes).ok()?),
            };
        let params = members.params.unwrap_or_default();
        let raw = |value: &RawValue| {
            let part = value.get().as_bytes();
            let whole = abridged.map_or_else(|| bytes.slice_ref(part), |abridged| bytes.slice(abridged.place_of(part)));
            if memchr::memchr2(b'\n', b'\r', part).is_some() { one_line(&whole) } else { whole }
        };
        let reply = match (members.method, members.id, members.error, members.result) {
            (Some(method), None, ..) => return Some(Self::Notification { method, params }),
            (Some(method), Some(id), ..) => {
                return Some(Self::Request { id: serde_json::from_str(id.get()).ok()?, method, params });
            }
            (None, _, Some(error), _) => Reply::Error(raw(error)),
            (None, _, None, result) => Reply::Result(raw(result?)),
        };
        Some(Self::Response { id: members.id.and_then(|id| id.get().trim_matches('"').parse().ok()), reply })
    }
}

/// In valid JSON a line break can only be white space, and both stdio and SSE would take it for the message's end.
fn one_line(json: &[u8]) -> Bytes {
    json.iter().copied().filter(|byte| !matches!(byte, b'\n' | b'\r')).collect()
}
