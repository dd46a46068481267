use serde_json::{Value, json};

use crate::rig::{Rig, request};
use crate::upstream::ODDITIES;

#[test]
fn every_front_door_gives_the_same_decision_and_a_refused_call_reaches_nothing() {
    let rig = Rig::new();
    let (server, mut client) = (rig.serve(), rig.mcp());
    let cases = [
        ("echo", json!({ "amount": 501 }), "policy", "policy-forbid"),
        ("echo", json!({ "amount": "1" }), "schema", "schema-invalid"),
        ("read", json!({ "path": "../x" }), "scope", "scope-path"),
        ("hidden", json!({}), "scope", "scope-tool"),
    ];
    for (name, arguments, gate, reason) in cases {
        let (params, body) = (
            json!({ "name": name, "arguments": arguments }),
            json!({ "tool": format!("up.{name}"), "arguments": arguments }),
        );
        let mut answers = ["POST /v1/calls", "POST /v1/decisions"]
            .map(|line| server.send(line, &[], &body.to_string()).json())
            .to_vec();
        for reply in [
            server.send("POST /mcp", &[], &request("tools/call", params.clone())).json(),
            client.ask("tools/call", params),
        ] {
            let (result, decision) = (&reply["result"], &reply["result"]["_meta"]["dev.callgate/decision"]);
            let text = result["content"][0]["text"].as_str().unwrap();
            assert!(
                result["isError"] == true
                    && text.contains(reason)
                    && text.contains(decision["policy_version"].as_str().unwrap())
            );
            answers.push(decision.clone());
        }
        for answer in &answers {
            assert_eq!([&answer["decision"], &answer["gate"], &answer["reason"]], ["deny", gate, reason]);
            assert!(answer["message"] == answers[0]["message"] && answer["record"].is_string());
        }
    }
    assert_eq!(rig.upstream.received(), Vec::<Value>::new());
    assert_eq!(rig.records("decision").len(), 16);
    rig.assert_log_holds();
}

#[test]
fn allowed_traffic_keeps_its_digits_and_unknown_fields() {
    let rig = Rig::new();
    let (server, mut client) = (rig.serve(), rig.mcp());
    let arguments = r#"{"value":[9007199254740993,-123456789012345678901234567890,1.10,{"z":null,"a":"é"}]}"#;
    let call = format!(
        r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{{"name":"echo","arguments":{arguments},"x":1,"_meta":{{"y":2}}}}}}"#
    );
    let result = format!(r#"{{"content":[],"structuredContent":{arguments},{ODDITIES}}}"#);
    let response = format!(r#"{{"jsonrpc":"2.0","id":9007199254740993,"result":{result}}}"#);
    assert_eq!(client.exchange(&call).trim_end(), response);
    assert_eq!(server.send("POST /mcp", &[], &call).body, response);
    assert!(
        server
            .send("POST /v1/calls", &[], &format!(r#"{{"tool":"up.echo","arguments":{arguments}}}"#))
            .body
            .ends_with(&format!(r#""outcome":"ok","result":{result}}}"#))
    );
    let first = &rig.upstream.received()[0];
    assert_eq!([&first["x"], &first["_meta"]["y"]], [1, 2]);
    assert!(!rig.upstream.received_heads().contains(&server.token));
    rig.assert_log_holds();
}

#[test]
fn each_allow_gets_an_outcome_and_a_lost_call_is_not_sent_again() {
    let rig = Rig::new();
    let server = rig.serve();
    let outcomes =
        ["up.echo", "up.fail", "up.hang_up", "up.echo"].map(|tool| server.call(tool, json!({}))["outcome"].take());
    assert_eq!(outcomes, ["ok", "error", "unknown", "ok"]);
    assert_eq!(rig.upstream.received().len(), 4);
    server.stop();
    assert_eq!(rig.records("outcome").iter().map(|outcome| outcome["status"].clone()).collect::<Vec<_>>(), outcomes);
}

#[test]
fn decisions_are_recorded_as_delegated_and_run_nothing() {
    let rig = Rig::new();
    let server = rig.serve();
    let decide = |tool, amount| {
        server
            .send("POST /v1/decisions", &[], &json!({ "tool": tool, "arguments": { "amount": amount } }).to_string())
            .json()
    };
    assert_eq!(
        [&decide("app.pay", 10)["decision"], &decide("app.pay", 11)["decision"], &decide("up.echo", 1)["decision"]],
        ["allow", "deny", "allow"]
    );
    assert_eq!(rig.upstream.received(), Vec::<Value>::new());
    assert_eq!(rig.records("decision")[0]["outcome"], "delegated");
}

#[test]
fn a_caller_is_shown_only_its_own_tools() {
    let rig = Rig::new();
    let mut server = rig.serve();
    let names = |list: &Value| {
        list["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        names(&rig.mcp().ask("tools/list", json!({}))["result"]),
        ["echo", "read", "write", "remove", "fail", "hang_up"]
    );
    server.token = rig.token(&["--task", "reading"]);
    assert_eq!(names(&server.send("GET /v1/tools", &[], "").json()), ["up.read"]);
    assert_eq!(server.call("up.echo", json!({}))["reason"], "scope-tool");
}

#[test]
fn a_running_process_decides_under_the_bundle_that_a_later_one_started_with() {
    let rig = Rig::new();
    let server = rig.serve();
    let before = server.call("up.echo", json!({ "amount": 100 }));
    rig.edit("rules.cedar", |rules| rules.replace("500", "50"));
    assert_eq!(server.call("up.echo", json!({ "amount": 100 }))["decision"], "allow");
    rig.mcp().close();
    let after = server.call("up.echo", json!({ "amount": 100 }));
    assert!(after["reason"] == "policy-forbid" && after["policy_version"] != before["policy_version"]);
    rig.assert_log_holds();
}

#[test]
fn a_session_belongs_to_the_caller_that_opened_it() {
    let rig = Rig::new();
    let mut server = rig.serve();
    let opened = server.send("POST /mcp", &[], &request("initialize", json!({ "protocolVersion": "2025-06-18" })));
    assert_eq!(opened.json()["result"]["protocolVersion"], "2025-06-18");
    let session = format!("Mcp-Session-Id: {}", opened.header("mcp-session-id").unwrap());
    assert_eq!(server.send("POST /mcp", &[&session], &request("ping", json!({}))).status(), 200);
    server.token = rig.token(&["--user", "someone-else"]);
    assert_eq!(server.send("POST /mcp", &[&session], &request("ping", json!({}))).status(), 404);
}
