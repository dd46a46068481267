use serde_json::{Value, json};

use crate::rig::{Rig, request};

/// Arguments that must not be read, each with the cause that the refusal names.
fn unreadable() -> [(String, &'static str); 4] {
    [
        (r#"{"value":"#.to_owned(), "cannot be read"),
        (r#"{"amount":1,"amount":900}"#.to_owned(), "duplicate key `amount`"),
        (format!(r#"{{"value":{}{}}}"#, "[".repeat(5000), "]".repeat(5000)), "nested deeper than 64"),
        (format!(r#"{{"value":"{}"}}"#, "x".repeat(16 << 20)), "larger than 16 MiB"),
    ]
}

#[test]
fn bad_input_is_refused_by_its_cause_and_recorded_and_the_process_keeps_serving() {
    let rig = Rig::new();
    let (server, mut client) = (rig.serve(), rig.mcp());
    for (arguments, cause) in unreadable() {
        let message = format!(
            r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{"name":"echo","arguments":{arguments}}},"id":5}}"#
        );
        let status = if cause.contains("MiB") { 413 } else { 400 };
        for answer in [
            server.send("POST /v1/calls", &[], &format!(r#"{{"tool":"up.echo","arguments":{arguments}}}"#)),
            server.send("POST /mcp", &[], &message),
        ] {
            assert!(answer.status() == status && answer.body.contains(cause), "{}", answer.body);
        }
        let answer: Value = serde_json::from_str(&client.exchange(&message)).unwrap();
        assert!(answer["error"]["message"].as_str().unwrap().contains(cause));
        assert_eq!(answer["id"], if cause == "cannot be read" { Value::Null } else { 5.into() });
    }
    assert!(rig.upstream.received().is_empty());
    assert_eq!(rig.records("rejection").len(), 12);
    assert_eq!(server.call("up.echo", json!({}))["outcome"], "ok");
    assert!(client.ask("tools/call", json!({ "name": "echo" }))["result"]["structuredContent"].is_object());
    rig.assert_log_holds();
}

#[test]
fn nothing_that_cannot_be_judged_is_passed_on() {
    let rig = Rig::new();
    let (server, mut client) = (rig.serve(), rig.mcp());
    assert_eq!(client.ask("vendor/run", json!({}))["error"]["code"], -32601);
    assert_eq!(
        client.ask("tools/call", json!({ "name": "echo", "Arguments": { "amount": 900 } }))["error"]["code"],
        -32602
    );
    assert_eq!(client.ask("tools/call", json!({ "name": "echo", "task": {} }))["error"]["code"], -32602);
    let call = request("tools/call", json!({ "name": "echo" }));
    assert_eq!(server.send("POST /mcp", &[], &format!("[{call}]")).status(), 400);
    server.send("POST /mcp", &[], &call.replace("\"id\":1,", ""));
    assert!(
        server
            .send("POST /v1/calls", &[], r#"{"tool":"up.echo","argumets":{}}"#)
            .body
            .contains("did you mean `arguments`?")
    );
    assert!(rig.upstream.received().is_empty());
}
