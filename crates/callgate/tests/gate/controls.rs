//! Elevations, resets and freezes, which hold from the next decision in every process and name who did them.

use serde_json::{Value, json};

use crate::approvals::{asking, first_waiting, id, until, waiting};
use crate::rig::{BINARY, Rig, Server};

fn serve_for(rig: &Rig, user: &str) -> Server {
    Server::start(rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), rig.token(&["--user", user]))
}

fn read(server: &Server) -> Value {
    server.call("up.read", json!({ "path": "docs/a.md" }))["reason"].take()
}

fn risk(rig: &Rig, flags: &[&str]) -> Value {
    serde_json::from_str(&rig.ok(&[&["risk", "a", "--json"], flags].concat())).unwrap()
}

#[test]
fn a_freeze_stops_its_agent_user_or_tool_at_once_and_cancels_their_approvals() {
    let rig = asking("");
    let (anna, jan) = (serve_for(&rig, "anna"), serve_for(&rig, "jan"));
    for (kind, name, stops_jan) in [("user", "Anna", false), ("agent", "a", true), ("tool", "up.*", true)] {
        let [approved, pending] = [1, 2].map(|value| anna.call("up.echo", json!({ "value": value })));
        rig.ok(&["approvals", "approve", id(&approved), "--for", "1h"]);
        rig.ok(&["freeze", kind, name, "--reason", "incident"]);
        assert_eq!([read(&anna), read(&jan)], ["scope-frozen", if stops_jan { "scope-frozen" } else { "allowed" }]);
        assert!(waiting(&rig).is_empty() && rig.ok(&["freeze"]).contains("incident"));
        assert_eq!(rig.run(&["approvals", "approve", id(&pending)]).status.code(), Some(2));
        rig.ok(&["unfreeze", kind, name]);
        assert_eq!(read(&anna), "allowed");
        assert_ne!(id(&anna.call("up.echo", json!({ "value": 1 }))), id(&approved));
    }
    assert!(rig.upstream.received().iter().all(|call| call["name"] == "read"));
    assert_eq!(rig.records("control").iter().filter(|body| body["operator"].is_string()).count(), 6);
    assert!(!rig.ok(&["log", "export"]).to_lowercase().contains("anna"));
    rig.assert_log_holds();
}

#[test]
fn a_freeze_answers_a_call_that_is_held_and_a_misspelt_one_fails() {
    let rig = asking("");
    let mut client = rig.mcp();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| client.ask("tools/call", json!({ "name": "echo" })));
        first_waiting(&rig);
        for wrong in [["freeze", "tool", "up.ehco"], ["freeze", "agent", "b"], ["unfreeze", "agent", "a"]] {
            assert_eq!(rig.run(&wrong).status.code(), Some(2));
        }
        rig.ok(&["freeze", "tool", "up.echo"]);
        assert!(call.join().unwrap().to_string().contains("scope-frozen"));
    });
}

#[test]
fn an_elevation_is_one_callers_and_ends_by_time_by_hand_or_with_the_session() {
    let rig = Rig::new();
    rig.edit("rules.cedar", |text| text + "forbid (principal, action, resource) unless { context.session.elevated };");
    rig.edit("callgate.toml", |text| text + "[risk]\nread.ask = 100");
    let (anna, jan) = (serve_for(&rig, "anna"), serve_for(&rig, "jan"));
    let act = |words: &[&str]| rig.ok(&[&["session"], words, &["--agent", "a", "--user", "anna"]].concat());
    for ending in ["lower", "reset"] {
        assert_eq!(read(&anna), "policy-forbid");
        act(&["elevate", "--for", "1h"]);
        assert_eq!([read(&anna), read(&jan)], ["allowed", "policy-forbid"]);
        assert!(rig.ok(&["session", "list"]).contains("elevated until"));
        act(&[ending]);
    }
    act(&["elevate", "--for", "200ms"]);
    until(|| (read(&anna) == "policy-forbid").then_some(()));
    assert_eq!(rig.run(&["session", "elevate", "--agent", "a", "--for", "9h"]).status.code(), Some(2));
    rig.assert_log_holds();
}

#[test]
fn a_reset_ends_labels_placeholders_and_approvals() {
    let rig = asking("");
    rig.edit("callgate.toml", |text| text.replace("tool.read = {", "tool.read = { returns = [\"untrusted\"],"));
    rig.write("docs/a.md", "PESEL 44051401359");
    let server = rig.serve();
    let masked = server.call("up.read", json!({ "path": "docs/a.md" }))["result"]["content"][0]["text"].take();
    let approved = server.call("up.echo", json!({}));
    rig.ok(&["approvals", "approve", id(&approved)]);
    assert!(rig.ok(&["session", "list"]).contains("untrusted"));
    rig.ok(&["session", "reset", "--agent", "a"]);
    assert_ne!(id(&server.call("up.echo", json!({}))), id(&approved));
    assert_eq!(server.call("up.write", json!({ "path": "docs/a.md", "content": masked }))["reason"], "dlp-placeholder");
    assert!(!rig.ok(&["session", "list"]).contains("untrusted"));
}

#[test]
fn probing_escalates_one_caller_across_restarts_and_sessions_until_its_history_is_reset() {
    let rig = Rig::new();
    let calm = risk(&rig, &[]);
    assert_eq!(calm["axes"].as_array().unwrap().len(), 8);
    let anna = serve_for(&rig, "anna");
    (0..12).for_each(|number| drop(anna.call("up.read", json!({ "path": format!("/etc/file{number}") }))));
    drop(anna);
    rig.ok(&["session", "reset", "--agent", "a", "--user", "anna"]);
    let (anna, jan) = (serve_for(&rig, "anna"), serve_for(&rig, "jan"));
    id(&anna.call("up.echo", json!({})));
    assert_eq!(waiting(&rig)[0]["asks"][0]["cause"], "risk");
    assert_eq!([read(&anna), jan.call("up.echo", json!({}))["reason"].take()], ["allowed"; 2]);
    let raised = risk(&rig, &[]);
    assert_eq!((&raised["user"], &raised["axes"][7]["level"]), (&json!("anna"), &json!(3)));
    assert!(rig.ok(&["risk", "a"]).contains("12 scope-path"));
    assert_eq!(risk(&rig, &["--reset", "--user", "anna"])["score"], calm["score"]);
    assert_eq!(anna.call("up.echo", json!({}))["outcome"], "ok");
    assert!(waiting(&rig).is_empty(), "the call ran, so its request must not run it again");
    assert_eq!(rig.records("control")[1]["action"], "reset-history");
    rig.assert_log_holds();
}

#[test]
fn an_operators_token_is_no_agents_and_only_an_admins_steers() {
    let rig = Rig::new();
    let server = rig.serve();
    let issued: Value = serde_json::from_str(&rig.ok(&["operator", "issue", "ewa", "--json"])).unwrap();
    let freeze = |token: &str| {
        rig.command(BINARY, &["freeze", "agent", "a"]).env("CALLGATE_OPERATOR_TOKEN", token).output().unwrap().status
    };
    let admin = rig.ok(&["operator", "issue", "jan", "--role", "admin"]);
    assert!(!freeze(issued["token"].as_str().unwrap()).success() && !freeze(&server.token).success());
    assert_eq!(Server { token: admin.trim().to_owned(), ..server }.send("GET /v1/tools", &[], "").status(), 401);
    assert!(freeze(&admin).success());
    assert_eq!(rig.records("control")[0]["operator"], "jan");
    rig.ok(&["operator", "revoke", admin.trim()]);
    assert!(!freeze(&admin).success());
}
