//! The minimal MCP server's answers. It reads only what it echoes, so that the subject dominates every figure.

use std::io::{self, Write};

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::workload::{PROTOCOL, Prose, tool_list};

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<&'a str>,
    #[serde(borrow)]
    params: Option<Params<'a>>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: Option<Arguments<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    /// Borrowing succeeds only for a string without escapes, which is what makes it safe to echo as it is.
    nonce: &'a str,
    large: bool,
}

/// Appends the reply to `message`, or nothing if it needs none.
pub fn answer(message: &[u8], tools: u16, out: &mut Vec<u8>) -> io::Result<()> {
    let Ok(request) = serde_json::from_slice::<Request>(message) else {
        return out.write_all(br#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#);
    };
    let (Some(id), Some(method)) = (request.id, request.method) else { return Ok(()) };
    write!(out, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
    match method {
        "tools/call" => {
            let Arguments { nonce, large } = request.params.and_then(|params| params.arguments).unwrap_or_default();
            let prose = &Prose::of(large).escaped;
            write!(out, r#""result":{{"content":[{{"type":"text","text":"{nonce}{prose}"}}],"isError":false}}"#)?;
        }
        "initialize" => {
            let server = json!({ "name": "callgate-bench", "version": env!("CARGO_PKG_VERSION") });
            let result = json!({ "protocolVersion": PROTOCOL, "capabilities": { "tools": {} }, "serverInfo": server });
            write!(out, r#""result":{result}"#)?;
        }
        "tools/list" => write!(out, r#""result":{}"#, tool_list(tools))?,
        "ping" => out.write_all(br#""result":{}"#)?,
        _ => out.write_all(br#""error":{"code":-32601,"message":"Method not found"}"#)?,
    }
    out.write_all(b"}")
}
