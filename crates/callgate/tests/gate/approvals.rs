//! Requests for approval: what they are bound to, who may answer, and that each runs its call once.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Output;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{BINARY, Rig, Server, request};
use crate::web::Message;

const RULES: &str = r#"permit (principal, action, resource);
@id("large") @approval("finance") forbid (principal, action == Action::"up.echo", resource) when { context.args has amount && context.args.amount > 500 };
@id("huge") @approval("finance") @approvers("2") @independent forbid (principal, action == Action::"up.echo", resource) when { context.args has amount && context.args.amount > 9000 };
"#;

/// Every call to `up.echo` and `up.write` asks.
pub fn asking(settings: &str) -> Rig {
    let rig = Rig::new();
    rig.edit("callgate.toml", |text| {
        text.replace("effect = \"write\"", "effect = \"write\", approval = true") + settings
    });
    rig
}

pub fn id(answer: &Value) -> &str {
    assert_eq!((&answer["decision"], &answer["reason"]), (&json!("pending"), &json!("approval-pending")), "{answer}");
    answer["approval"].as_str().unwrap()
}

pub fn waiting(rig: &Rig) -> Vec<Value> {
    serde_json::from_str::<Value>(&rig.ok(&["approvals", "list", "--json"])).unwrap()["approvals"]
        .as_array()
        .unwrap()
        .clone()
}

pub fn until<T>(mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "what was awaited did not happen");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn first_waiting(rig: &Rig) -> String {
    until(|| Some(waiting(rig).first()?["id"].as_str()?.to_owned()))
}

fn naming(server: &Server, arguments: &Value, id: &str) -> Value {
    let body = json!({ "tool": "up.echo", "arguments": arguments, "context": { "approval": id } });
    server.send("POST /v1/calls", &[], &body.to_string()).json()
}

fn raw(server: &Server, arguments: &str) -> Value {
    server.send("POST /v1/calls", &[], &format!(r#"{{"tool":"up.echo","arguments":{arguments}}}"#)).json()
}

fn as_operator(rig: &Rig, name: &str, role: &str, arguments: &[&str]) -> Output {
    let token = rig.ok(&["operator", "issue", name, "--role", role]);
    rig.command(BINARY, arguments).env("CALLGATE_OPERATOR_TOKEN", token.trim()).output().unwrap()
}

#[test]
fn fifty_racing_redemptions_from_five_processes_run_the_tool_once() {
    let rig = asking("");
    let servers: Vec<_> = (0..5).map(|_| rig.serve()).collect();
    for round in 1..=4 {
        let arguments = json!({ "value": round });
        let approved = id(&servers[0].call("up.echo", arguments.clone())).to_owned();
        rig.ok(&["approvals", "approve", &approved]);
        let start = Barrier::new(50);
        let answers: Vec<Value> = std::thread::scope(|scope| {
            let race = |number: usize| {
                let (server, start, arguments, approved) = (&servers[number % 5], &start, &arguments, &approved);
                scope.spawn(move || {
                    start.wait();
                    if number % 2 == round % 2 {
                        server.call("up.echo", arguments.clone())
                    } else {
                        naming(server, arguments, approved)
                    }
                })
            };
            (0..50).map(race).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let (ran, others): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer["decision"] == "allow");
        assert_eq!((ran.len(), rig.upstream.received().len()), (1, round));
        assert!(others.iter().all(|answer| answer["message"].as_str().unwrap().contains("already ran")), "{others:?}");
        let reopened = waiting(&rig);
        assert_eq!(reopened.len(), round, "the repeats join one new request");
        assert!(reopened[round - 1]["already_ran"].is_string());
    }
    rig.assert_log_holds();
}

#[test]
fn any_changed_value_needs_a_new_approval_and_key_order_does_not() {
    let rig = asking("");
    let server = rig.serve();
    let first = raw(&server, r#"{"value":{"id":9223372036854775807,"tags":["a","b"]},"amount":1}"#);
    rig.ok(&["approvals", "approve", id(&first)]);
    for changed in [
        r#"{"value":{"id":9223372036854775806,"tags":["a","b"]},"amount":1}"#,
        r#"{"value":{"id":"9223372036854775807","tags":["a","b"]},"amount":1}"#,
        r#"{"value":{"id":9223372036854775807,"tags":["b","a"]},"amount":1}"#,
        r#"{"value":{"id":9223372036854775807,"tags":["a","b "]},"amount":1}"#,
        r#"{"value":{"id":9223372036854775807,"tags":["a","b"],"x":null},"amount":1}"#,
        r#"{"value":{"id":9223372036854775807,"tags":["a","b"]},"amount":1.0000000000000000001}"#,
        r#"{"value":{"id":9223372036854775807,"tags":["a","b"]}}"#,
    ] {
        assert_ne!(id(&raw(&server, changed)), id(&first), "{changed}");
    }
    assert_eq!(naming(&server, &json!({ "value": 1 }), id(&first))["reason"], "approval-claim");
    let same = r#" { "amount": 1, "value": { "tags": ["\u0061", "b"], "id": 9223372036854775807 } } "#;
    for flags in [&["--user", "anna"][..], &["--user", "ewa"]] {
        let other = Server::start(rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), rig.token(flags));
        assert_ne!(id(&raw(&other, same)), id(&first));
        assert_eq!(naming(&other, &serde_json::from_str(same).unwrap(), id(&first))["reason"], "approval-claim");
    }
    assert_eq!(rig.upstream.received().len(), 0);
    assert_eq!(raw(&server, same)["outcome"], "ok");
    rig.assert_log_holds();
}

#[test]
fn an_approval_is_for_the_file_that_the_path_led_to_and_the_tool_as_it_was() {
    let rig = asking("");
    rig.write("docs/a.md", "");
    std::os::unix::fs::symlink("a.md", rig.dir.join("docs/link")).unwrap();
    let (server, arguments) = (rig.serve(), json!({ "path": "docs/link", "content": "x" }));
    let first = server.call("up.write", arguments.clone());
    rig.ok(&["approvals", "approve", id(&first)]);
    std::fs::remove_file(rig.dir.join("docs/link")).unwrap();
    std::os::unix::fs::symlink("b.md", rig.dir.join("docs/link")).unwrap();
    let second = server.call("up.write", arguments.clone());
    assert_ne!(id(&second), id(&first));
    rig.ok(&["approvals", "approve", id(&second)]);
    rig.edit("callgate.toml", |text| text.replace("tool.write = {", "tool.write = { description = \"Another.\","));
    rig.ok(&["reload"]);
    assert_ne!(id(&server.call("up.write", arguments)), id(&second));
    assert_eq!(rig.upstream.received().len(), 0);
}

#[test]
fn retries_join_one_request_which_survives_a_kill() {
    let (rig, arguments) = (asking(""), json!({ "value": "a\u{202e}b\u{1b}[2J\u{e0041}" }));
    let first = rig.serve().call("up.echo", arguments.clone());
    let server = rig.serve();
    assert_eq!(id(&server.call("up.echo", arguments.clone())), id(&first));
    assert_eq!(waiting(&rig).iter().map(|request| &request["arguments"]).collect::<Vec<_>>(), [&arguments]);
    let shown = rig.ok(&["approvals", "show", id(&first)]);
    assert!(shown.contains(r#""value": "a\u{202e}b\u001b[2J\u{e0041}""#), "{shown}");
    rig.ok(&["approvals", "approve", id(&first)]);
    drop(server);
    let answer = rig.serve().call("up.echo", arguments.clone());
    assert_eq!((&answer["outcome"], &answer["approval"]), (&json!("ok"), &first["approval"]));
    assert_eq!(rig.upstream.received()[0]["arguments"], arguments);
}

#[test]
fn rejected_expired_and_used_are_different_answers() {
    let rig = asking("");
    let server = rig.serve();
    let [rejected, used, expired] = [1, 2, 3].map(|value| json!({ "value": value }));
    let first = server.call("up.echo", rejected.clone());
    rig.ok(&["approvals", "reject", id(&first), "--reason", "Wrong customer"]);
    let answer = server.call("up.echo", rejected);
    assert_eq!((&answer["decision"], &answer["reason"]), (&json!("deny"), &json!("approval-rejected")));
    assert!(answer["message"].as_str().unwrap().contains("Wrong customer"));
    assert_eq!(rig.run(&["approvals", "approve", id(&first)]).status.code(), Some(2));

    let second = server.call("up.echo", used.clone());
    rig.ok(&["approvals", "approve", id(&second)]);
    assert_eq!(naming(&server, &used, id(&second))["outcome"], "ok");
    assert_eq!(naming(&server, &used, id(&second))["reason"], "approval-used");
    let again = server.call("up.echo", used);
    assert!(id(&again) != id(&second) && again["already_ran"] == true);
    assert!(rig.ok(&["approvals", "list"]).contains("An identical call already ran"));

    rig.edit("callgate.toml", |text| text + "[approvals]\nexpires = \"100ms\"");
    rig.ok(&["reload"]);
    let third = server.call("up.echo", expired.clone());
    until(|| (naming(&server, &expired, id(&third))["reason"] == "approval-expired").then_some(()));
    assert_eq!(rig.run(&["approvals", "approve", id(&third)]).status.code(), Some(2));
    assert!(server.call("up.echo", expired)["message"].as_str().unwrap().contains("expired"));
    assert_eq!(rig.upstream.received().len(), 1);
    rig.assert_log_holds();
}

#[test]
fn a_redemption_is_judged_under_the_current_bundle() {
    let rig = asking("");
    let (server, arguments) = (rig.serve(), json!({ "amount": 400 }));
    let first = server.call("up.echo", arguments.clone());
    rig.ok(&["approvals", "approve", id(&first)]);
    rig.edit("rules.cedar", |text| text.replace("500", "300"));
    rig.ok(&["reload"]);
    assert_eq!(server.call("up.echo", arguments.clone())["reason"], "policy-forbid");
    rig.write("rules.cedar", &RULES.replace("500", "300").replace("@approvers(\"2\") @independent", ""));
    rig.ok(&["reload"]);
    let second = server.call("up.echo", arguments.clone());
    assert_ne!(id(&second), id(&first), "the approver never saw the new reason");
    assert_eq!(waiting(&rig)[0]["asks"].as_array().unwrap().len(), 2, "one request gathers all the reasons");
    rig.ok(&["approvals", "approve", id(&second)]);
    assert_eq!(server.call("up.echo", arguments)["outcome"], "ok");
    assert_eq!(rig.upstream.received().len(), 1);
    rig.assert_log_holds();
}

#[test]
fn an_approval_for_a_time_covers_one_tool_and_target_until_it_ends_or_is_taken_back() {
    let rig = asking("");
    let server = rig.serve();
    let write = |path: &str, content: &str| server.call("up.write", json!({ "path": path, "content": content }));
    let first = write("docs/a.md", "1");
    assert_eq!(rig.run(&["approvals", "approve", id(&first), "--for", "9h"]).status.code(), Some(2));
    rig.ok(&["approvals", "approve", id(&first), "--for", "1h"]);
    for content in ["2", "1", "1"] {
        assert_eq!(write("docs/../docs/a.md", content)["approval"], first["approval"]);
    }
    let other = write("docs/b.md", "1");
    id(&server.call("up.echo", json!({})));
    rig.ok(&["approvals", "reject", id(&first)]);
    id(&write("docs/a.md", "3"));
    rig.ok(&["approvals", "approve", id(&other), "--for", "1ms"]);
    id(&write("docs/b.md", "1"));
    assert_eq!(rig.upstream.received().len(), 3);
    rig.assert_log_holds();
}

#[test]
fn groups_two_people_and_no_approval_of_ones_own_agent() {
    let rig = Rig::new();
    rig.write("rules.cedar", RULES);
    let users = ["anna", "ewa", "jan", "olek"].map(|name| format!("[user.{name}]\ngroups = [\"finance\"]\n")).concat();
    rig.edit("callgate.toml", |text| text + "owners = [\"olek\"]\n" + &users);
    let server =
        Server::start(rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), rig.token(&["--user", "anna"]));
    let (huge, large) = (json!({ "amount": 10_000 }), json!({ "amount": 600 }));
    let first = server.call("up.echo", huge.clone());
    let approves = |name, role| as_operator(&rig, name, role, &["approvals", "approve", id(&first)]).status.success();
    assert!(!rig.run(&["approvals", "approve", id(&first)]).status.success(), "no token");
    assert!(!approves("piotr", "admin") && !approves("ewa", "viewer") && !approves("ewa", "auditor"));
    assert!(approves("ewa", "approver"));
    assert!(!approves("Ewa", "approver") && !approves("anna", "admin") && !approves("olek", "approver"));
    assert_eq!(id(&server.call("up.echo", huge.clone())), id(&first));
    assert!(approves("jan", "approver"));
    assert_eq!(server.call("up.echo", huge)["outcome"], "ok");
    let voters: Vec<_> = rig.records("approval").iter().map(|body| body["operator"].clone()).collect();
    assert_eq!(voters, ["ewa", "jan"]);

    let second = server.call("up.echo", large.clone());
    assert!(as_operator(&rig, "ewa", "approver", &["approvals", "approve", id(&second)]).status.success());
    rig.edit("callgate.toml", |text| text.replace("[user.ewa]", "[user.other]"));
    rig.ok(&["reload"]);
    assert_ne!(id(&server.call("up.echo", large)), id(&second), "its approver has left the group");
    assert_eq!(rig.upstream.received().len(), 1);
    rig.assert_log_holds();
}

#[test]
fn a_caller_cannot_flood_the_inbox() {
    let rig = asking("");
    let server = rig.serve();
    let answers: Vec<_> = (0..101).map(|value| server.call("up.echo", json!({ "value": value }))).collect();
    assert_eq!((waiting(&rig).len(), &answers[100]["reason"]), (100, &json!("approval-limit")));
    assert_eq!(id(&server.call("up.echo", json!({ "value": 0 }))), id(&answers[0]));
}

fn echo() -> Value {
    json!({ "name": "echo", "arguments": { "value": 1 } })
}

#[test]
fn an_mcp_call_waits_for_the_answer_which_is_not_counted_against_its_deadline() {
    let rig = asking("");
    rig.edit("callgate.toml", |text| text.replace("tool.echo = {", "tool.echo = { timeout = \"1s\","));
    let mut client = rig.mcp();
    for (answer, expected) in [(&["approve"][..], "\"value\":1"), (&["reject", "--reason", "Not today"], "Not today")] {
        std::thread::scope(|scope| {
            let call = scope.spawn(|| client.ask("tools/call", echo()));
            let id = first_waiting(&rig);
            std::thread::sleep(Duration::from_millis(1100));
            rig.ok(&[&["approvals"], answer, &[&id]].concat());
            assert!(call.join().unwrap().to_string().contains(expected));
        });
    }
    assert_eq!(rig.upstream.received().len(), 1);
}

#[test]
fn after_its_hold_an_mcp_call_is_told_to_repeat_and_needs_no_token() {
    let rig = asking("[approvals]\nhold = \"100ms\"");
    let held = rig.mcp().ask("tools/call", echo())["result"].take();
    assert!(held["isError"] == true && held["content"][0]["text"].as_str().unwrap().contains("repeat the same call"));
    rig.ok(&["approvals", "approve", id(&held["_meta"]["dev.callgate/decision"])]);
    assert_eq!(rig.upstream.received().len(), 0);
    let mut retry = echo();
    retry["_meta"] = json!({ "progressToken": 7 });
    assert_eq!(rig.mcp().ask("tools/call", retry)["result"]["structuredContent"], json!({ "value": 1 }));
}

#[test]
fn a_call_whose_caller_has_left_does_not_run() {
    let rig = asking("");
    let server = rig.serve();
    for meta in [json!({}), json!({ "progressToken": 1 })] {
        let body = request("tools/call", json!({ "name": "echo", "arguments": { "value": meta }, "_meta": meta }));
        let mut stream = TcpStream::connect(&server.address).unwrap();
        let head = format!(
            "Host: {}\r\nAuthorization: Bearer {}\r\nContent-Length: {}",
            server.address,
            server.token,
            body.len()
        );
        write!(stream, "POST /mcp HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
        let id = first_waiting(&rig);
        drop(stream);
        std::thread::sleep(Duration::from_millis(200));
        rig.ok(&["approvals", "approve", &id]);
    }
    let mut client = rig.mcp();
    client.tell(&request("tools/call", echo()));
    let id = first_waiting(&rig);
    client.close();
    rig.ok(&["approvals", "approve", &id]);
    std::thread::sleep(Duration::from_millis(300));
    server.stop();
    assert_eq!(rig.upstream.received().len(), 0);
}

#[test]
fn a_cancelled_call_withdraws_its_request() {
    let rig = asking("");
    let mut client = rig.mcp();
    client.tell(&request("tools/call", echo()));
    let id = first_waiting(&rig);
    client.tell(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#);
    until(|| waiting(&rig).is_empty().then_some(()));
    assert_eq!(rig.run(&["approvals", "approve", &id]).status.code(), Some(2));
    assert_eq!(rig.records("approval")[0]["action"], "withdrawn");
    client.tell(&request("tools/call", echo()));
    assert_eq!(first_waiting(&rig), id, "a retry must not flood the approvers with new requests");
}

#[test]
fn a_request_is_announced_once_without_its_arguments_and_again_after_a_failure() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let rig = asking("[approvals]\nconsole_url = \"https://gate.example.com/\"\nslack = { file = \"docs/slack\" }");
    rig.write("docs/slack", &format!("http://{address}/secret-path\r\n"));
    let token = rig.token(&["--user", "<!channel>"]);
    let server = Server::start(rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), token);
    let answers = [(); 3].map(|()| server.call("up.echo", json!({ "value": "private" })));
    let [failed, delivered] = ["500 No", "200 OK"].map(|status| {
        let mut stream = listener.accept().unwrap().0;
        let message = Message::read(&mut BufReader::new(&stream)).unwrap();
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").unwrap();
        message
    });
    assert!(failed.body == delivered.body && !delivered.body.contains("private"));
    let blocks = &delivered.json()["blocks"];
    assert!(blocks[0]["text"]["type"] == "plain_text" && delivered.body.matches("<!channel>").count() == 1);
    let link = format!("<https://gate.example.com/approvals/{}|", id(&answers[0]));
    assert!(blocks[1]["text"]["text"].as_str().unwrap().starts_with(&link));
    assert_eq!(server.call("up.read", json!({ "path": "docs/slack" }))["reason"], "scope-protected");
    server.stop();
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_rejection_stands_against_passes_and_older_requests_until_the_session_ends() {
    let rig = asking("");
    let (server, arguments) = (rig.serve(), json!({ "value": 900 }));
    let ask = |arguments: &Value, answer: &[&str]| {
        let asked = id(&server.call("up.echo", arguments.clone())).to_owned();
        rig.ok(&[&["approvals"], answer, &[&asked]].concat());
        asked
    };
    let used = ask(&arguments, &["approve"]);
    server.call("up.echo", arguments.clone());
    let rejected = ask(&arguments, &["reject"]);
    let other = server.call("up.echo", json!({ "value": 2 }));
    let pass = ask(&json!({ "value": 1 }), &["approve", "--for", "1h"]);
    rig.ok(&["approvals", "approve", id(&other), "--for", "1h"]);
    for named in [&used, &pass] {
        assert_eq!(naming(&server, &arguments, named)["reason"], "approval-rejected");
    }
    rig.ok(&["approvals", "reject", &pass]);
    id(&server.call("up.echo", json!({ "value": 3 })));
    assert!(rig.ok(&["risk", "a"]).contains("no recent denial"));
    rig.ok(&["session", "reset", "--agent", "a"]);
    assert_ne!(id(&server.call("up.echo", arguments)), rejected);
    assert_eq!(rig.upstream.received().len(), 1);
    rig.assert_log_holds();
}

#[test]
fn an_approval_is_given_back_if_its_call_never_reached_the_tool_and_not_if_it_may_have() {
    let rig = asking("");
    let server = rig.serve();
    let pay = |path| server.send(path, &[], r#"{"tool":"app.pay","arguments":{"amount":1}}"#).json();
    rig.ok(&["approvals", "approve", id(&pay("POST /v1/calls"))]);
    assert_eq!(pay("POST /v1/calls")["outcome"], "error");
    assert_eq!(pay("POST /v1/decisions")["decision"], "allow");
    assert_eq!(pay("POST /v1/decisions")["already_ran"], true);
    rig.ok(&["approvals", "approve", id(&server.call("up.hang_up", json!({})))]);
    assert_eq!(server.call("up.hang_up", json!({}))["outcome"], "unknown");
    assert_eq!(server.call("up.hang_up", json!({}))["already_ran"], true);
}

#[test]
fn input_that_the_approver_never_saw_needs_a_new_approval() {
    let rig = asking("[approvals]\nhold = \"50ms\"");
    let mut call = echo();
    call["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    let mut client = rig.mcp();
    client.ask("tools/call", call.clone());
    rig.ok(&["approvals", "approve", &first_waiting(&rig)]);
    call["inputResponses"] = json!({ "confirm": { "action": "accept" } });
    assert!(client.ask("tools/call", call.clone()).to_string().contains("approval-pending"));
    assert_eq!(waiting(&rig)[0]["also_sent"]["inputResponses"], call["inputResponses"]);
    assert_eq!(rig.upstream.received().len(), 0);
}

#[test]
fn a_held_call_follows_a_change_of_its_tool_and_wakes_for_a_pass() {
    let rig = asking("");
    let (server, mut client) = (rig.serve(), rig.mcp());
    std::thread::scope(|scope| {
        let call = scope.spawn(|| client.ask("tools/call", echo()));
        let stale = first_waiting(&rig);
        rig.edit("callgate.toml", |text| text.replace("tool.echo = {", "tool.echo = { description = \"Another.\","));
        rig.ok(&["reload"]);
        rig.ok(&["approvals", "approve", &stale]);
        assert_ne!(first_waiting(&rig), stale);
        rig.ok(&["approvals", "approve", id(&server.call("up.echo", json!({ "value": 2 }))), "--for", "1h"]);
        assert_eq!(call.join().unwrap()["result"]["structuredContent"], json!({ "value": 1 }));
    });
}
