//! Checks replies. A fast refusal, or someone else's answer, must never count as a call.

use std::borrow::Cow;

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::workload::{Call, Prose};

/// Whether a well-formed reply let the call through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Refused,
}

impl Verdict {
    pub fn must_be(self, expected: Self, body: &[u8]) -> Result<()> {
        if self == expected { Ok(()) } else { Err(Error::reply(format_args!("{self:?}, not {expected:?}"), body)) }
    }
}

#[derive(Deserialize)]
struct Reply<'a> {
    id: u64,
    #[serde(borrow)]
    result: ToolResult<'a>,
}

#[derive(Deserialize)]
struct ToolResult<'a> {
    #[serde(borrow)]
    content: [Text<'a>; 1],
    #[serde(default, rename = "isError")]
    is_error: bool,
}

#[derive(Deserialize)]
struct Text<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

/// Checks the id and, unless the call was refused, the nonce and every byte of the text.
pub fn tool_result(body: &[u8], call: &Call) -> Result<Verdict> {
    let prose = Prose::of(call.large);
    let shortened = without_prose(body, call.nonce(), &prose.escaped);
    let (json, rest) = shortened.as_deref().map_or((body, prose.plain.as_str()), |json| (json, ""));

    let reply: Reply = serde_json::from_slice(json).map_err(|fault| Error::reply(fault, body))?;
    let [Text { text }] = reply.result.content;
    if reply.id != call.id {
        Err(Error::reply(format_args!("expected id {}", call.id), body))
    } else if reply.result.is_error {
        Ok(Verdict::Refused)
    } else if text.strip_prefix(call.nonce()) == Some(rest) {
        Ok(Verdict::Allowed)
    } else {
        Err(Error::reply(format_args!("expected nonce {} and its text", call.nonce()), body))
    }
}

/// Cuts the prose out if it came as the server wrote it: comparing 100 KB costs far less than parsing it.
fn without_prose(body: &[u8], nonce: &str, escaped: &str) -> Option<Vec<u8>> {
    let (before, after) = body.split_at_checked(memmem::find(body, nonce.as_bytes())? + nonce.len())?;
    let after = after.strip_prefix(escaped.as_bytes()).filter(|after| after.starts_with(b"\""))?;
    Some([before, after].concat())
}

/// Returns the protocol version that the server chose.
pub fn initialize_result(body: &[u8]) -> Result<String> {
    let reply: Value = serde_json::from_slice(body).map_err(|fault| Error::reply(fault, body))?;
    let version = reply.pointer("/result/protocolVersion").and_then(Value::as_str);
    version.map(str::to_owned).ok_or_else(|| Error::reply("expected the result of initialize", body))
}

pub fn callgate_decision(body: &[u8]) -> Result<Verdict> {
    #[derive(Deserialize)]
    struct Decision<'a> {
        decision: &'a str,
        record: &'a str,
    }
    match serde_json::from_slice(body).map_err(|fault| Error::reply(fault, body))? {
        Decision { record: "", .. } => Err(Error::reply("no record", body)),
        Decision { decision: "allow", .. } => Ok(Verdict::Allowed),
        Decision { .. } => Ok(Verdict::Refused),
    }
}

/// OPA gives a decision an id only when it logs it.
pub fn opa_decision(body: &[u8]) -> Result<Verdict> {
    #[derive(Deserialize)]
    struct Decision<'a> {
        result: bool,
        decision_id: &'a str,
    }
    match serde_json::from_slice(body).map_err(|fault| Error::reply(fault, body))? {
        Decision { decision_id: "", .. } => Err(Error::reply("no decision id", body)),
        Decision { result: true, .. } => Ok(Verdict::Allowed),
        Decision { .. } => Ok(Verdict::Refused),
    }
}

/// The data of a stream's last event, which is the response: progress and priming events come before it.
pub fn last_event(stream: &[u8]) -> Cow<'_, [u8]> {
    let (mut last, mut data) = (Cow::default(), Cow::<[u8]>::default());
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', stream) {
        let line = stream.get(start..end).unwrap_or_default().trim_ascii_end();
        start = end + 1;
        match line.strip_prefix(b"data:") {
            Some(first) if data.is_empty() => data = Cow::Borrowed(first.trim_ascii_start()),
            Some(more) => data = Cow::Owned([&data, more].join(&b'\n')),
            None if line.is_empty() && !data.is_empty() => last = std::mem::take(&mut data),
            None => {}
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn text_for(call: &Call) -> String {
        format!("{}{}", call.nonce(), Prose::of(call.large).plain)
    }

    fn reply(id: u64, text: &str) -> String {
        json!({ "result": { "content": [{ "text": text, "type": "text" }] }, "id": id }).to_string()
    }

    #[test]
    fn the_right_text_passes_however_it_is_escaped() {
        for (large, size) in [(false, 200), (true, 100_000)] {
            let call = Call::next(large);
            assert_eq!(text_for(&call).len(), size);
            let body = reply(call.id, &text_for(&call));
            for body in [body.replace("\\n", "\\u000a"), body] {
                assert_eq!(tool_result(body.as_bytes(), &call).unwrap(), Verdict::Allowed);
            }
        }
    }

    #[test]
    fn a_crossed_cut_or_altered_reply_fails() {
        let (call, other) = (Call::next(true), Call::next(true));
        let text = text_for(&call);
        for body in [
            reply(other.id, &text),
            reply(call.id, &text_for(&other)),
            reply(call.id, call.nonce()),
            reply(call.id, &text[..text.len() - 1]),
            reply(call.id, &format!("{text}.")),
            reply(call.id, &text.replacen("12", "**", 1)),
            json!({ "id": call.id, "error": { "code": -32603, "message": text } }).to_string(),
        ] {
            assert!(tool_result(body.as_bytes(), &call).is_err());
        }
    }

    #[test]
    fn an_error_result_is_a_refusal_even_with_the_right_text() {
        let call = Call::next(false);
        let body = reply(call.id, &text_for(&call)).replace(r#""content""#, r#""isError":true,"content""#);
        assert_eq!(tool_result(body.as_bytes(), &call).unwrap(), Verdict::Refused);
    }

    #[test]
    fn a_decision_counts_only_if_it_was_recorded() {
        assert_eq!(callgate_decision(br#"{"decision":"allow","record":"r"}"#).unwrap(), Verdict::Allowed);
        assert_eq!(callgate_decision(br#"{"decision":"pending","record":"r"}"#).unwrap(), Verdict::Refused);
        assert!(callgate_decision(br#"{"decision":"allow"}"#).is_err());
        assert!(opa_decision(br#"{"result":true}"#).is_err());
    }

    #[test]
    fn the_response_is_the_last_complete_event_with_data() {
        let stream = b"id: 0\ndata:\n\ndata: 1\n\nevent: message\r\ndata: [2,\r\ndata:3]\r\n\r\n: ping\n\ndata: 4\n";
        assert_eq!(*last_event(stream), *b"[2,\n3]");
    }
}
