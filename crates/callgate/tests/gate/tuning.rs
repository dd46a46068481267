//! `test`, `rules`, `learn` and `allow` on a live gate's log.

use serde_json::{Value, json};

use crate::rig::Rig;

fn read(rig: &Rig, name: &str) -> String {
    std::fs::read_to_string(rig.dir.join(name)).unwrap()
}

fn record(answer: &Value) -> &str {
    answer["record"].as_str().unwrap()
}

#[test]
fn a_learnt_diff_applies_as_it_is_and_equals_what_write_does() {
    let rig = Rig::new();
    rig.edit("callgate.toml", |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")));
    let (before, server) = (read(&rig, "callgate.toml"), rig.serve());
    server.call("up.read", json!({ "path": "docs/a.md" }));
    rig.write("../draft.patch", &rig.ok(&["learn"]));
    assert_eq!(read(&rig, "callgate.toml"), before);
    assert!(rig.command("git", &["apply", "--whitespace=nowarn", "../draft.patch"]).status().unwrap().success());
    let patched = read(&rig, "callgate.toml");
    rig.write("callgate.toml", &before);
    rig.ok(&["learn", "--write"]);
    assert_eq!(read(&rig, "callgate.toml"), patched);
    assert!(patched.contains("paths = [\"docs/a.md\", \"!**/.env\"]\r\n"), "{patched}");
    assert_eq!(rig.ok(&["learn"]), "");
    rig.ok(&["reload"]);
    let decision = |path| server.call("up.read", json!({ "path": path }))["decision"].take();
    assert_eq!([decision("docs/a.md"), decision("docs/b.md")], ["allow", "deny"]);
}

#[test]
fn a_file_that_has_become_a_link_is_never_granted_by_name() {
    let rig = Rig::new();
    let server = rig.serve();
    server.call("up.read", json!({ "path": "docs/a.md" }));
    let refused = server.call("up.read", json!({ "path": "b.md" }));
    rig.write("docs/other.md", "");
    rig.write("private/key.txt", "");
    for link in ["docs/a.md", "b.md"] {
        std::os::unix::fs::symlink(rig.dir.join("private/key.txt"), rig.dir.join(link)).unwrap();
    }
    rig.ok(&["learn", "--write"]);
    assert_eq!(rig.run(&["allow", record(&refused), "--write"]).status.code(), Some(1));
    assert!(read(&rig, "callgate.toml").contains("paths = [\"docs/**\", \"!**/.env\"]"));
}

#[test]
fn a_refusal_leads_to_its_exception_which_is_live_after_a_reload() {
    let rig = Rig::new();
    let server = rig.serve();
    for (tool, refused, neighbour) in [
        ("up.read", json!({ "path": "notes/a.md" }), json!({ "path": "notes/b.md" })),
        ("up.echo", json!({ "amount": 501 }), json!({ "amount": 502 })),
    ] {
        let answer = server.call(tool, refused.clone());
        assert!(rig.ok(&["log", "show", record(&answer)]).contains(&format!("callgate allow {}", record(&answer))));
        assert!(rig.ok(&["allow", record(&answer)]).starts_with("--- a/"));
        assert!(rig.ok(&["reload"]).contains("already active"));
        rig.ok(&["allow", record(&answer), "--write"]);
        rig.ok(&["reload"]);
        assert_eq!(server.call(tool, refused)["decision"], "allow");
        assert_eq!(server.call(tool, neighbour)["decision"], "deny");
    }
    assert_eq!(rig.upstream.received().len(), 2);
    let report: Value = serde_json::from_slice(&rig.run(&["rules", "--json"]).stdout).unwrap();
    assert_eq!((&report["decisions"], &report["rules"][1]["hits"]), (&json!(6), &json!(2)));
}

#[test]
fn recorded_calls_become_cases_that_catch_a_change() {
    let rig = Rig::new();
    assert_eq!(rig.run(&["test"]).status.code(), Some(2), "no case is no pass");
    let server = rig.serve();
    let send = |tool: &str, arguments: Value| {
        server
            .send(
                "POST /v1/calls",
                &[],
                &json!({ "tool": tool, "arguments": arguments, "session": "chat" }).to_string(),
            )
            .json()
    };
    send("up.read", json!({ "path": rig.dir.join("docs/a.md") }));
    let refused = send("up.echo", json!({ "amount": 501, "value": null }));
    rig.ok(&["test", "--from", record(&refused)]);
    assert!(!rig.dir.join("callgate.test.toml").exists());
    rig.ok(&["test", "--from", record(&refused), "--append"]);
    rig.ok(&["test", "--from-session", "chat", "--append"]);
    assert_eq!(rig.run(&["test", "--from-session", "chat", "--append", "callgate.toml"]).status.code(), Some(2));
    rig.edit("callgate.test.toml", |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert!(rig.ok(&["test"]).contains("2 cases with 3 calls, all pass"));
    rig.edit("rules.cedar", |text| text.replace("500", "600"));
    let failed = rig.run(&["test"]);
    let shown = String::from_utf8(failed.stdout).unwrap();
    assert!(failed.status.code() == Some(1) && shown.contains("policy pass > data pass"), "{shown}");
}

#[test]
fn a_damaged_export_is_bad_input() {
    let rig = Rig::new();
    rig.serve().call("up.read", json!({ "path": "docs/a.md" }));
    let export = rig.ok(&["log", "export", "--payloads"]);
    let cut = export.trim_end().rsplit_once('\n').unwrap().0;
    for text in ["", "no export", cut] {
        rig.write("../export.jsonl", text);
        for command in ["rules", "learn"] {
            assert_eq!(rig.run(&[command, "../export.jsonl"]).status.code(), Some(2), "{command} {text}");
        }
    }
    for arguments in [["allow", "999"], ["allow", "1"], ["learn", "-"], ["rules", "--agent=nobody"]] {
        assert_eq!(rig.run(&arguments).status.code(), Some(2), "{arguments:?}");
    }
}
