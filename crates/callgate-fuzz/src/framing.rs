//! Lines do not depend on how they arrive, and both readers of JSON-RPC agree with serde_json.

use bytes::Bytes;
use callgate_mcp::wire::{Frame, Kind, Line, Lines, Message, Reply};
use callgate_policy::json;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use crate::{Target, stretched};

const LIMIT: usize = 120;

/// Over the limit only by its spaces, and cut in half before its end.
const PADDED: &str = "                                                                                                                              1\n\
    22222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222222";

pub const TARGET: Target = Target {
    name: "framing",
    check,
    seeds: &[
        PADDED,
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","arguments":{"n":1.50e3,"s":"\u00e9\""}}}"#,
        "\u{feff}{\"jsonrpc\":\"2.0\",\"method\":\"ping\"}\r\n\n{\"id\":\"7\",\"error\":{\"code\":-32000}}\n",
        "{\"id\":7,\"result\":{\"content\":[{\"text\":\"\u{1}\u{1}\u{1}\\n\u{1}\u{1}\u{1}\u{1}\"}],\n\"isError\":true,\"resultType\":\"complete\"}}",
    ],
};

fn check(input: &[u8]) {
    assert_eq!(lines(input, &[]), lines(&input[..input.len() / 2], &input[input.len() / 2..]));
    let input = Bytes::from(stretched(input));
    let (frame, message) = (Frame::parse(&input), Message::parse(&input));
    if let Some(Frame::Response { reply, .. }) = &frame {
        assert!(!reply.bytes().iter().any(|byte| b"\r\n".contains(byte)));
        // Text that is not UTF-8 is withheld when it is screened.
        serde_json::from_str::<&serde_json::value::RawValue>(&String::from_utf8_lossy(reply.bytes())).unwrap();
    }
    let Ok(value) = json::parse(&input) else { return assert!(message.is_err()) };
    assert_eq!(json::parse(value.to_string().as_bytes()).unwrap().to_string(), value.to_string());
    if let Some(Frame::Response { reply: reply @ Reply::Result(_), .. }) = frame {
        let result = json::parse(reply.bytes()).unwrap();
        assert_eq!(result, value["result"]);
        if let Kind::Complete { failed, .. } = reply.kind() {
            assert_eq!(failed, result["isError"] == true);
            assert!(result["resultType"] == "complete" || result["resultType"] == Value::Null);
        }
    }
}

/// Each line, or nothing for one that is too long.
fn lines(first: &[u8], second: &[u8]) -> Vec<Option<Bytes>> {
    let (mut lines, mut found) = (Lines::new(first.chain(second), LIMIT), Vec::new());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        while let Some(line) = lines.next().await.unwrap() {
            found.push(if let Line::Complete(line) = line { Some(line) } else { None });
        }
    });
    found
}
