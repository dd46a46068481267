//! The stdio framing and the parser of clients' messages.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use callgate_mcp::wire::{Line, Lines, Malformed, Message};
use proptest::prelude::*;
use serde_json::json;
use tokio::io::AsyncWriteExt;

fn read_in_chunks(input: String, chunk: usize, limit: usize) -> Vec<Line> {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (mut writer, reader) = tokio::io::duplex(chunk);
        tokio::spawn(async move { writer.write_all(input.as_bytes()).await });
        let (mut lines, mut found) = (Lines::new(reader, limit), Vec::new());
        while let Some(line) = lines.next().await.unwrap() {
            found.push(line);
        }
        found
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_line_that_is_too_long_keeps_its_id_and_spoils_no_other(texts in prop::collection::vec("[a\"\\\\{}\\[é]{0,60}", 1..8), chunk in 1_usize..200, crlf: bool) {
        let messages: Vec<_> = texts.iter().enumerate().map(|(id, text)| json!({ "params": { "id": 99, "text": [text] }, "id": id }).to_string()).collect();
        let lines = read_in_chunks(messages.join(if crlf { "\r\n\r\n" } else { "\n" }), chunk, 80);
        prop_assert_eq!(lines.len(), messages.len());
        for (id, (line, message)) in lines.into_iter().zip(messages).enumerate() {
            match line {
                Line::Complete(line) => prop_assert!(message.len() <= 80 && line == message),
                Line::TooLong(outline) => prop_assert!(message.len() > 80 && Malformed::too_large(&outline).id == id),
            }
        }
    }
}

#[test]
fn what_is_no_message_is_refused_under_its_id_where_it_has_one() {
    let cases = [
        (r#"{"jsonrpc":"2.0","id":7,"method":"m","params":{"a":1,"a":2}}"#, json!(7), "duplicate key"),
        (r#"{"jsonrpc":"2.0","id":7,"id":8,"method":"m"}"#, json!(null), "duplicate key"),
        (r#"{"jsonrpc":"2.0","id":"x","method":"m","params":[]}"#, json!("x"), "must be an object"),
        (r#"{"jsonrpc":"2.0","id":null,"method":"m"}"#, json!(null), "string or an integer"),
        (r#"{"id":1,"method":"m"}"#, json!(1), "jsonrpc"),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"m"}]"#, json!(null), "batches"),
        (r#"{"jsonrpc":"2.0","id":1"#, json!(null), "cannot be read"),
    ];
    for (text, id, cause) in cases {
        let malformed = Message::parse(text.as_bytes()).unwrap_err();
        assert_eq!(malformed.id, id, "{text}");
        assert!(malformed.error.message.contains(cause), "{malformed:?}");
    }
}
