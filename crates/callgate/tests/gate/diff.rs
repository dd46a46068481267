//! `callgate diff` as a reviewer uses it.

use serde_json::{Value, json};

use crate::rig::{BINARY, Rig};

/// A history of a few calls, and a copy of its bundle in `new`.
fn history() -> Rig {
    let (rig, markup) = (Rig::new(), "``</code><script>@team\u{202e} anna@example.com");
    let server = rig.serve();
    for amount in [100, 400, 600] {
        server.call("up.echo", json!({ "amount": amount, "value": markup }));
    }
    server.call("up.read", json!({ "path": "notes/a.md" }));
    server.stop();
    for name in ["callgate.toml", "callgate.lock", "rules.cedar"] {
        rig.write(&format!("new/{name}"), &std::fs::read_to_string(rig.dir.join(name)).unwrap());
    }
    rig
}

fn diff(rig: &Rig, flags: &[&str]) -> (i32, String) {
    let output = rig.run(&[&["diff", "new"], flags].concat());
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn counts(rig: &Rig, flags: &[&str]) -> Value {
    serde_json::from_str::<Value>(&diff(rig, &[flags, &["--json"]].concat()).1).unwrap()["counts"].take()
}

#[test]
fn the_exit_status_tells_any_change_from_a_newly_allowed_call() {
    let rig = history();
    let statuses = || [diff(&rig, &[]).0, diff(&rig, &["--fail-on", "allowed"]).0];
    assert_eq!(statuses(), [0, 0]);
    rig.edit("new/rules.cedar", |rules| rules.replace("500", "300"));
    assert_eq!((statuses(), counts(&rig, &[])), ([1, 0], json!({ "denied": 1 })));
    assert!(diff(&rig, &[]).1.contains("rule large"));
    rig.edit("new/rules.cedar", |rules| rules.replace("forbid", "@approval forbid"));
    assert_eq!((statuses(), counts(&rig, &[])), ([1, 0], json!({ "pending": 2 })));
    rig.edit("new/callgate.toml", |text| text.replace("\"docs/**\"", "\"docs/**\", \"notes/**\""));
    assert_eq!((statuses(), counts(&rig, &[])), ([1, 1], json!({ "allowed": 1, "pending": 2 })));
    assert_eq!(diff(&rig, &["--until", "2020-01-01"]).0, 0);
    assert_eq!(diff(&rig, &["--agent", "b"]).0, 2);
    rig.write("new/rules.cedar", "permit (");
    assert_eq!(diff(&rig, &[]).0, 2);
}

#[test]
fn an_export_is_measured_with_no_state_and_one_that_could_hide_a_change_is_refused() {
    let rig = history();
    rig.edit("new/rules.cedar", |rules| rules.replace("500", "700"));
    let export = rig.ok(&["log", "export", "--payloads"]);
    rig.write("bare.jsonl", &rig.ok(&["log", "export"]));
    rig.write("cut.jsonl", &export.lines().take(5).collect::<Vec<_>>().join("\n"));
    rig.write("saved.jsonl", &format!("\u{feff}{}", export.replace('\n', "\r\n")));
    std::fs::remove_dir_all(rig.state()).unwrap();
    assert_eq!(counts(&rig, &["saved.jsonl"]), json!({ "allowed": 1 }));
    assert_eq!(["bare.jsonl", "cut.jsonl", "rules.cedar"].map(|file| diff(&rig, &[file]).0), [2; 3]);
    assert!(!rig.state().exists());
}

#[test]
fn a_base_leaves_out_what_earlier_versions_changed() {
    let rig = history();
    for folder in [".", "new"] {
        rig.edit(&format!("{folder}/rules.cedar"), |rules| rules.replace("500", "700"));
    }
    rig.edit("new/callgate.toml", |text| text.replace("tool.echo = {", "tool.echo = { params.amount.minimum = 200,"));
    assert_eq!(counts(&rig, &[]), json!({ "allowed": 1, "denied": 1 }));
    assert_eq!(counts(&rig, &["--base", "."]), json!({ "denied": 1 }));
}

#[test]
fn what_was_never_looked_up_cannot_be_told_and_fails_if_it_is_probably_allowed() {
    let rig = history();
    let narrow = crate::rig::Server::start(
        rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]),
        rig.token(&["--task", "reading"]),
    );
    assert_eq!(narrow.call("up.write", json!({ "path": "docs/a.md" }))["reason"], "scope-tool");
    rig.edit("new/callgate.toml", |text| text.replace("[\"up.read\"]", "[\"up.read\", \"up.write\"]"));
    let (status, shown) = diff(&rig, &["--fail-on", "allowed"]);
    assert!(status == 1 && shown.contains("never resolved") && shown.contains("probably allowed"), "{shown}");
}

#[test]
fn a_weaker_quorum_and_a_newly_revealed_class_show() {
    let rig = history();
    rig.write("docs/id.txt", "PESEL 44051401359");
    rig.edit("rules.cedar", |rules| rules.replace("forbid", "@approval @approvers(\"2\") forbid"));
    let (since, server) = (jiff::Timestamp::now().to_string(), rig.serve());
    server.call("up.echo", json!({ "amount": 900 }));
    server.call("up.read", json!({ "path": "docs/id.txt" }));
    rig.edit("new/rules.cedar", |rules| rules.replace("forbid", "@approval forbid"));
    rig.edit("new/callgate.toml", |text| text.replace("tool.read = {", "tool.read = { reveals = [\"pesel\"],"));
    assert_eq!(counts(&rig, &["--since", &since]), json!({ "unmasked": 1, "approvers": 1 }));
}

#[test]
fn recorded_text_stays_text_and_personal_data_stays_out_in_every_format() {
    let rig = history();
    rig.edit("new/rules.cedar", |rules| rules.replace("500", "300"));
    let [terminal, json, markdown, html] =
        ["terminal", "json", "markdown", "html"].map(|format| diff(&rig, &["--format", format]).1);
    assert!(
        [&terminal, &json, &markdown, &html].iter().all(|text| text.contains("[email]") && !text.contains("anna@"))
    );
    assert!([&terminal, &markdown, &html].iter().all(|text| !text.contains('\u{202e}')));
    assert!(markdown.contains("- ``` up.echo {") && !html.contains("<script"));
}

/// Changes the manifest, records these calls under it, and copies it to `new` as it was before the change.
fn undoing(change: impl Fn(String) -> String, calls: &[(&str, Value)]) -> Rig {
    let rig = Rig::new();
    rig.edit("callgate.toml", |text| {
        text.replace(
            "tool.fail =",
            "sql_dialect = \"sqlite\"\ntool.query = { effect = \"read\", plain = [\"sql\"] }\ntool.fail =",
        )
    });
    rig.ok(&["pin"]);
    for name in ["callgate.toml", "callgate.lock", "rules.cedar"] {
        rig.write(&format!("new/{name}"), &std::fs::read_to_string(rig.dir.join(name)).unwrap());
    }
    rig.edit("callgate.toml", change);
    rig.write("docs/a.md", "badge E-12345");
    let server = crate::rig::Server::start(
        rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]),
        rig.token(&["--user", "anna"]),
    );
    calls.iter().for_each(|(tool, arguments)| drop(server.call(tool, arguments.clone())));
    server.stop();
    rig
}

#[test]
fn a_detector_or_cap_that_is_lifted_counts_as_newly_allowed_whether_or_not_results_were_kept() {
    for kept in ["", "keep_result = true,"] {
        let change = |text: String| {
            let text = text.replace("tool.read = {", &format!("tool.read = {{ {kept}"));
            text.replace("tool.query = {", &format!("tool.query = {{ {kept} max_rows = 5,"))
                + "[detect]\npatterns.badge = 'E-\\d{5}'"
        };
        let rig = undoing(change, &[("up.read", json!({ "path": "docs/a.md" })), ("up.query", json!({}))]);
        assert_eq!(counts(&rig, &[]), json!({ "unmasked": 1, "released": 1 }), "{kept}");
    }
    let rig = undoing(
        |text| text.replace("tool.read = {", "tool.read = { max_bytes = 9,"),
        &[("up.read", json!({ "path": "docs/a.md" }))],
    );
    assert_eq!(diff(&rig, &["--fail-on", "allowed"]).0, 1);
}

#[test]
fn an_erased_call_hides_no_later_change_and_no_example_names_its_user() {
    let read = ("up.read", json!({ "path": "docs/a.md" }));
    let change = |text: String| {
        let text = text.replace("tool.read = {", "tool.read = { returns = [\"untrusted\", \"sensitive\"],");
        text.replace("[upstream.up]", "[upstream.up]\npublic = true")
    };
    let rig = undoing(change, &[read.clone(), read, ("up.echo", json!({ "value": "from Anna" }))]);
    let second = rig.ok(&["log", "search", "--tool", "up.read", "--limit", "1", "--json"]);
    rig.ok(&[
        "log",
        "erase",
        "--yes",
        "--record",
        serde_json::from_str::<Value>(&second).unwrap()["id"].as_str().unwrap(),
    ]);
    let (status, shown) = diff(&rig, &["--fail-on", "allowed"]);
    assert!(status == 1 && shown.contains("from [user]"), "{shown}");
}

#[test]
fn a_new_grant_that_is_a_link_and_a_setting_that_history_cannot_show_are_pointed_out() {
    let rig = history();
    rig.write("vault/v.txt", "");
    std::os::unix::fs::symlink("vault", rig.dir.join("shared")).unwrap();
    rig.serve().call("up.read", json!({ "path": "shared/v.txt" }));
    rig.edit("new/callgate.toml", |text| {
        text.replace("\"docs/**\"", "\"docs/**\", \"shared\"") + "[log]\nkeep_payloads = \"1d\""
    });
    let (status, shown) = diff(&rig, &["--fail-on", "allowed"]);
    assert!(status == 1 && shown.contains("a link") && shown.contains("cannot show in full: log"), "{shown}");
}

#[test]
fn an_export_with_records_missing_is_neither_replayed_nor_measured() {
    let rig = history();
    let export = rig.ok(&["log", "export", "--payloads"]);
    for gone in [3, export.lines().count() - 2] {
        let lines = export.lines().enumerate().filter(|(at, _)| *at != gone).map(|(_, line)| format!("{line}\n"));
        rig.write("holed.jsonl", &lines.collect::<String>());
        assert_eq!((diff(&rig, &["holed.jsonl"]).0, rig.run(&["replay", "holed.jsonl"]).status.code()), (2, Some(1)));
    }
}
