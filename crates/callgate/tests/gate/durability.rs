use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::rig::{BINARY, Rig, Server};
use crate::web;

/// The `value` of every call that the log says was allowed.
fn recorded_values(rig: &Rig) -> HashSet<Value> {
    let export = rig.ok(&["log", "export", "--payloads"]);
    let allowed = export
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|line| line["record"]["body"]["decision"] == "allow");
    allowed
        .map(|line| {
            serde_json::from_str::<Value>(line["payload"].as_str().unwrap()).unwrap()["call"]["arguments"]["value"]
                .take()
        })
        .collect()
}

#[track_caller]
fn assert_every_received_call_is_recorded(rig: &Rig) {
    let recorded = recorded_values(rig);
    for call in rig.upstream.received() {
        assert!(recorded.contains(&call["arguments"]["value"]), "{call} ran without a record");
    }
}

#[test]
fn killed_a_hundred_times_under_load_no_call_runs_without_its_record() {
    let rig = Rig::new();
    let token = rig.token(&[]);
    let authorization = format!("Authorization: Bearer {token}");
    let mut random = TestRunner::deterministic();
    for round in 0..100 {
        let server = Server::start(rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), token.clone());
        rig.ok(&["log", "verify"]);
        assert_eq!(server.call("up.echo", json!({ "value": round }))["outcome"], "ok");
        let Server { process, address, .. } = server;
        std::thread::scope(|scope| {
            for client in 0..8 {
                let (address, authorization) = (&address, &authorization);
                scope.spawn(move || {
                    let body = |number: &u32| {
                        json!({ "tool": "up.echo", "arguments": { "value": format!("{round}-{client}-{number}") } })
                            .to_string()
                    };
                    (0..1000)
                        .find(|number| web::send(address, "POST /v1/calls", &[authorization], &body(number)).is_err())
                });
            }
            std::thread::sleep(Duration::from_micros((0..25_000_u64).new_tree(&mut random).unwrap().current()));
            drop(process);
        });
    }
    assert!(rig.upstream.received().len() > 200, "the load was too light to show anything");
    assert_every_received_call_is_recorded(&rig);
    rig.assert_log_holds();
}

#[test]
fn a_full_disk_refuses_calls_by_its_cause_and_the_process_keeps_serving() {
    let rig = Rig::new();
    let limited = rig.command("sh", &["-c", "ulimit -f 1000; exec \"$0\" serve --listen 127.0.0.1:0", BINARY]);
    let server = Server::start(limited, rig.token(&[]));
    let call = |number| server.call("up.echo", json!({ "value": format!("{number}{}", " ".repeat(20_000)) }));
    let (allowed, refusal) =
        (0..500).map(|number| (number, call(number))).find(|(_, answer)| answer["decision"] == "deny").unwrap();
    assert_eq!(
        [&refusal["reason"], &refusal["gate"], &refusal["record"]],
        [&json!("record-unavailable"), &json!("record"), &Value::Null]
    );
    assert!(refusal["message"].as_str().unwrap().contains("disk"), "{refusal}");
    assert_eq!(rig.upstream.received().len(), allowed);
    assert_eq!(server.send("GET /healthz", &[], "").status(), 200);
    drop(server);
    assert_every_received_call_is_recorded(&rig);
    rig.assert_log_holds();
}

#[test]
fn several_processes_share_one_log() {
    let rig = Rig::new();
    std::thread::scope(|scope| {
        for process in 0..4 {
            let mut client = rig.mcp();
            scope.spawn(move || {
                for number in 0..50 {
                    let answer = client
                        .ask("tools/call", json!({ "name": "echo", "arguments": { "value": process * 100 + number } }));
                    assert_eq!(answer["result"]["structuredContent"]["value"], process * 100 + number);
                }
                client.close();
            });
        }
    });
    assert_eq!((recorded_values(&rig).len(), rig.records("outcome").len()), (200, 200));
    rig.assert_log_holds();
}
