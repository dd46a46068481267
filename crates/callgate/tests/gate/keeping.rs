//! The log's keeping beside running processes.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{Rig, Server};

fn rig(settings: &str) -> Rig {
    let rig = Rig::new();
    let keeping = r#"tool.echo = { effect = "write", keep_result = true }"#;
    rig.edit("callgate.toml", |text| {
        format!("{}\n[log]\n{settings}", text.replace(r#"tool.echo = { effect = "write" }"#, keeping))
    });
    rig
}

fn report(rig: &Rig, arguments: &[&str]) -> Value {
    serde_json::from_slice(&rig.run(&[arguments, &["--json"]].concat()).stdout).unwrap()
}

fn echo(server: &Server, value: &str) -> Value {
    server.call("up.echo", json!({ "value": value }))
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30));
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_kept_result_is_shown_proved_alone_and_erased_on_request() {
    let rig = rig("");
    let (server, key) = (rig.serve(), rig.ok(&["log", "key"]));
    rig.write("docs/a.txt", "never kept");
    let id = echo(&server, "jan@example.com")["record"].as_str().unwrap().to_owned();
    assert_ne!(rig.ok(&["log", "rotate-key"]), key);
    let read = server.call("up.read", json!({ "path": "docs/a.txt" }))["record"].as_str().unwrap().to_owned();
    assert!(report(&rig, &["log", "show", &id])["result"].as_str().unwrap().contains(r#"{"value":"jan@example.com"}"#));
    assert!(!rig.ok(&["log", "export", "--payloads"]).contains("never kept"));

    rig.write("one.jsonl", &rig.ok(&["log", "export", "--record", &id, "--payloads"]));
    assert!(rig.ok(&["log", "verify", "one.jsonl", "--key", &key]).contains("not that the log is complete"));
    assert_eq!(report(&rig, &["replay", "one.jsonl"])["matched"], 1);

    let unasked = rig.run(&["log", "erase", "--record", &id]);
    assert!(unasked.status.code() == Some(2) && String::from_utf8_lossy(&unasked.stderr).contains("erases 2 payloads"));
    assert!(rig.ok(&["log", "search", "--target", "docs"]).contains("up.read"));
    for id in [&id, &read] {
        rig.ok(&["log", "erase", "--record", id, "--yes"]);
    }
    assert!(!rig.ok(&["log", "search", "--target", "docs"]).contains("up.read"));
    assert!(!rig.ok(&["log", "export", "--payloads"]).contains("jan@"));
    assert_eq!(report(&rig, &["replay"])["erased"], 2);
    rig.assert_log_holds();
}

#[test]
fn calls_flow_and_exports_verify_while_keys_rotate_and_the_log_is_pruned() {
    let rig = rig("");
    let (server, key) = (rig.serve(), rig.ok(&["log", "key"]));
    std::thread::scope(|scope| {
        let keeper = scope.spawn(|| {
            for _ in 0..4 {
                rig.ok(&["log", "rotate-key"]);
                rig.ok(&["log", "erase", "--before", "20ms", "--yes"]);
                rig.ok(&["log", "prune", "--before", "100ms", "--yes"]);
            }
        });
        let auditor = scope.spawn(|| {
            for _ in 0..6 {
                rig.write("log.jsonl", &rig.ok(&["log", "export", "--payloads"]));
                rig.ok(&["log", "verify", "log.jsonl", "--key", &key]);
                rig.assert_log_holds();
            }
        });
        for _ in (0..5000).take_while(|_| !keeper.is_finished() || !auditor.is_finished()) {
            assert_eq!(echo(&server, "a")["outcome"], "ok");
        }
    });
    assert!(report(&rig, &["log", "verify"])["pruned"].as_i64().unwrap() > 0);
    rig.ok(&["log", "search"]);
}

#[test]
fn checkpoints_come_once_a_period_and_at_a_stop_and_no_tool_reaches_them() {
    let rig = rig(r#"checkpoint = { every = "1h", file = "docs/checkpoints.jsonl" }"#);
    rig.write("docs/checkpoints.jsonl", r#"{"checkpoint":{"torn"#);
    let lines = || std::fs::read_to_string(rig.dir.join("docs/checkpoints.jsonl")).unwrap().lines().count() - 1;
    let servers = [rig.serve(), rig.serve(), rig.serve()];
    eventually(|| lines() > 0);
    assert_eq!(servers[0].call("up.write", json!({ "path": "docs/checkpoints.jsonl" }))["reason"], "scope-protected");
    assert_eq!(lines(), 1);
    let [stopped, ..] = servers;
    stopped.stop();
    assert_eq!(report(&rig, &["log", "verify", "--checkpoint", "docs/checkpoints.jsonl"])["checkpoints"], 2);
    assert!(report(&rig, &["log", "status"])["log"]["last_checkpoint"].is_string());
}

#[test]
fn a_checkpoint_that_cannot_be_written_is_an_alarm_until_one_is() {
    let rig = rig(r#"checkpoint = { every = "1s", file = "absent/checkpoints.jsonl" }"#);
    let _server = rig.serve();
    let is_alarmed =
        || String::from_utf8_lossy(&rig.run(&["log", "status"]).stdout).contains("the last checkpoint failed");
    eventually(is_alarmed);
    std::fs::create_dir(rig.dir.join("absent")).unwrap();
    eventually(|| !is_alarmed());
}

#[test]
fn a_running_process_applies_retention() {
    let rig = rig("keep_payloads = \"500ms\"\nkeep_records = \"2s\"");
    let server = rig.serve();
    echo(&server, "a");
    eventually(|| report(&rig, &["log", "status"])["log"]["payloads"] == 0);
    eventually(|| report(&rig, &["log", "verify"])["decisions"] == 0);
    assert_eq!(echo(&server, "b")["outcome"], "ok");
    rig.assert_log_holds();
}

/// It runs itself again in a mount namespace of its own, where it may mount a small disk. Where the system has none, the
/// test with a limit on file size in `durability` remains.
#[test]
fn on_a_full_disk_operators_can_act_and_calls_then_flow_again() {
    const INSIDE: &str = "CALLGATE_TEST_MAY_MOUNT";
    let mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs"];
    let Some(disk) = std::env::var_os(INSIDE) else {
        let (folder, name) = (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
        if !Command::new("unshare")
            .arg("-rm")
            .args(mount)
            .arg(folder.path())
            .output()
            .is_ok_and(|it| it.status.success())
        {
            return eprintln!("no disk can be mounted here");
        }
        let mut again = Command::new("unshare");
        again.arg("-rm").arg(std::env::current_exe().unwrap()).args(["--exact", &name]).env(INSIDE, folder.path());
        let output = again.env("TMPDIR", folder.path()).output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    };
    assert!(Command::new(mount[0]).args(&mount[1..]).arg(&disk).status().unwrap().success());
    let (rig, large) = (rig(""), " ".repeat(100_000));
    let fill_with_calls = |server: &Server| {
        let refusal = (0..1000).map(|_| echo(server, &large)).find(|answer| answer["decision"] == "deny").unwrap();
        assert_eq!(refusal["reason"], "record-unavailable");
    };
    // As another program would, with whatever the log has left.
    let fill_the_rest = |name: &str| assert!(std::fs::write(Path::new(&disk).join(name), vec![1; 48 << 20]).is_err());
    let server = rig.serve();
    eventually(|| report(&rig, &["log", "status"])["log"]["reserve_bytes"] == 12 << 20);
    fill_with_calls(&server);
    fill_the_rest("a");
    eventually(|| server.send("GET /healthz", &[], "").json()["disk"] == "low");
    assert_eq!(rig.run(&["log", "status"]).status.code(), Some(1));
    for tool in ["up.read", "up.write", "up.remove", "up.fail"] {
        rig.ok(&["freeze", "tool", tool]);
        fill_with_calls(&server);
    }
    assert!(report(&rig, &["log", "status"])["log"]["reserve_bytes"].as_u64().unwrap() > 11 << 20);
    assert_eq!(rig.upstream.received().len(), rig.records("decision").len());
    rig.ok(&["log", "erase", "--before", "1ms", "--yes"]);
    assert_eq!(echo(&server, &large)["outcome"], "ok");
    assert_eq!(report(&rig, &["log", "status"])["ok"], true);

    fill_with_calls(&server);
    server.stop();
    fill_the_rest("b");
    rig.ok(&["log", "prune", "--before", "1ms", "--yes"]);
    assert_eq!(echo(&rig.serve(), &large)["outcome"], "ok");
    rig.assert_log_holds();
}

#[test]
fn a_store_and_exports_of_format_1_open_verify_replay_search_and_go_on() {
    let (rig, fixture) = (Rig::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/format-1"));
    drop(std::fs::remove_dir_all(rig.state()));
    assert!(Command::new("cp").arg("-R").arg(fixture.join("state")).arg(rig.state()).status().unwrap().success());
    let [key, checkpoints, export, one] = ["first-key.pub", "checkpoints.jsonl", "export.jsonl", "record.jsonl"]
        .map(|name| fixture.join(name).display().to_string());
    let verify =
        |file: &[&str]| report(&rig, &[&["log", "verify", "--key", &key, "--checkpoint", &checkpoints], file].concat());
    assert_eq!((verify(&[])["ok"].take(), verify(&[])), (json!(true), verify(&[&export])));
    assert_eq!(report(&rig, &["log", "verify", &one, "--key", &key])["complete"], false);
    for (file, decisions) in [(&[][..], 6), (&[&*export], 6), (&[&*one], 1)] {
        let replayed = report(&rig, &[&["replay"], file].concat());
        let count = |name: &str| replayed[name].as_u64().unwrap();
        assert_eq!((count("matched") + count("drifted"), count("mismatched")), (decisions, 0), "{replayed}");
    }
    let found = |user| rig.ok(&["log", "search", "--user", user, "--target", "półka 🗄", "--json"]).lines().count();
    assert_eq!([found("anna"), found("żaneta")], [2, 0]);
    assert_eq!(echo(&rig.serve(), "a")["outcome"], "ok");
    rig.ok(&["log", "erase", "--user", "anna", "--yes"]);
    assert_eq!(verify(&[])["ok"], true);
}
