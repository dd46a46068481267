use serde_json::{Value, json};

use crate::rig::{BINARY, Rig};

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[test]
fn the_demo_shows_each_gate_and_verifies_its_own_log() {
    let shown = Rig::new().ok(&["demo"]);
    for part in [
        "schema DENY",
        "scope DENY",
        "policy DENY",
        "approval ASK",
        "data DENY",
        "dlp-overfetch",
        "[[masked:pesel:",
        "data ASK",
        "risk ASK",
        "already ran",
        "5 reached the server",
        "The log verifies",
        "all match",
        "Newly needs approval: 1",
    ] {
        assert!(shown.contains(part), "{part}");
    }
}

#[test]
fn check_exits_1_on_a_fault_and_no_front_door_opens() {
    let rig = Rig::new();
    rig.edit("rules.cedar", |rules| rules.replace("args.amount", "args.amout"));
    let checked = rig.run(&["check", "--json"]);
    let problem = &serde_json::from_slice::<Value>(&checked.stdout).unwrap()["problems"][0];
    assert_eq!(
        (checked.status.code(), &problem["file"], &problem["line"]),
        (Some(1), &json!("rules.cedar"), &json!(2))
    );
    for command in [&["mcp", "--agent", "a"][..], &["serve", "--listen", "127.0.0.1:0"]] {
        let started = rig.run(command);
        assert!(started.status.code() == Some(2) && text(&started.stderr).contains("rules.cedar:2:"));
    }
}

#[test]
fn a_bundle_saved_on_windows_has_the_same_version() {
    let rig = Rig::new();
    let clean = rig.ok(&["check"]);
    for name in ["callgate.toml", "rules.cedar", "callgate.lock"] {
        rig.edit(name, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    assert_eq!(rig.ok(&["check"]), clean);
}

#[test]
fn a_changed_tool_is_held_alone_until_pin_shows_and_accepts_the_change() {
    let rig = Rig::new();
    rig.edit("callgate.lock", |lock| lock.replacen("Does it.", "Did it.", 1));
    let server = rig.serve();
    assert_eq!(
        [&server.call("up.echo", json!({}))["reason"], &server.call("up.fail", json!({}))["reason"]],
        ["schema-changed", "allowed"]
    );
    assert!(!server.send("GET /v1/tools", &[], "").body.contains("up.echo"));
    assert_eq!(rig.run(&["pin", "--check"]).status.code(), Some(1));
    let shown = rig.ok(&["pin"]);
    assert!(shown.contains("changed up.echo") && shown.contains("+  \"description\": \"Does it.\""), "{shown}");
    assert_eq!(rig.serve().call("up.echo", json!({}))["reason"], "allowed");
    rig.assert_log_holds();
}

#[test]
fn log_show_explains_a_refusal_and_keeps_arguments_as_text() {
    let rig = Rig::new();
    let answer = rig.serve().call("up.read", json!({ "path": "../\u{1b}[2J\u{202e}x" }));
    let shown = rig.ok(&["log", "show", answer["record"].as_str().unwrap()]);
    for part in ["deny (scope-path)", "schema pass > scope DENY", "`paths` in [agent.a]", "\\u{202e}"] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    assert!(!shown.contains(['\u{1b}', '\u{202e}']));
    assert_eq!(rig.run(&["log", "show", "999"]).status.code(), Some(2));
}

#[test]
fn an_export_verifies_and_replays_with_no_state_and_no_bundle() {
    let rig = Rig::new();
    let server = rig.serve();
    [400, 600].into_iter().for_each(|amount| drop(server.call("up.echo", json!({ "amount": amount }))));
    server.stop();
    let (elsewhere, export, key) =
        (tempfile::tempdir().unwrap(), rig.ok(&["log", "export", "--payloads"]), rig.ok(&["log", "key"]));
    let statuses = |export: &str| {
        std::fs::write(elsewhere.path().join("log.jsonl"), export).unwrap();
        let run = |arguments: &[&str]| {
            std::process::Command::new(BINARY)
                .args(arguments)
                .env_clear()
                .current_dir(elsewhere.path())
                .output()
                .unwrap()
        };
        [run(&["log", "verify", "log.jsonl", "--key", key.trim()]), run(&["replay", "log.jsonl"])]
            .map(|output| output.status.code().unwrap())
    };
    assert_eq!(statuses(&export), [0, 0]);
    assert_eq!(statuses(&rig.ok(&["log", "export"])), [0, 2]);
    assert_eq!(statuses(&export.replace(r#""decision":"deny""#, r#""decision":"allow""#)), [1, 1]);
    assert_eq!(statuses(&export.replace(r#"amount\":600"#, r#"amount\":601"#)), [1, 1]);
    assert_eq!(statuses(&export.replace("> 500", "> 700")), [1, 1]);
}
