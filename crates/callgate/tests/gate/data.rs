use serde_json::{Value, json};

use crate::rig::{Rig, Server};

const SETTINGS: &str = "host = db.internal\nDB_PASSWORD=kx7Qm2vLp9Zr\nowner = \"jan@example.com\"\n";

/// The usual rig, with a database, a web reader and a way to send.
fn rig() -> Rig {
    let rig = Rig::new();
    let more = r#"
[upstream.db]
url = "http://ADDRESS/mcp"
sql_dialect = "postgres"
sensitive_tables = ["klienci"]
budget = { rows = 250 }
tool.query = { effect = "read", targets = { sql = "sql" } }

[upstream.web]
url = "http://ADDRESS/mcp"
prefix = "web_"
public = true
tool.fail = { effect = "read", returns = ["untrusted"] }
tool.echo = { effect = "write", accepts = ["email"] }
tool.hidden = { effect = "send", approval = false }
"#;
    rig.edit("callgate.toml", |manifest| {
        manifest.replace(
            "[agent.a]",
            &format!("{}\n[agent.a]\ntables = [\"*\"]", more.replace("ADDRESS", &rig.upstream.address)),
        )
    });
    rig.ok(&["pin"]);
    rig.write("docs/app.conf", SETTINGS);
    rig
}

fn text(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"].as_str().unwrap()
}

fn query(server: &Server, sql: &str) -> Value {
    server.call("db.query", json!({ "sql": sql }))
}

#[test]
fn an_overfetch_passes_scope_and_policy_is_denied_by_the_data_gate_and_never_runs() {
    let rig = rig();
    let answer = query(&rig.serve(), "SELECT * FROM klienci");
    assert_eq!([&answer["decision"], &answer["gate"], &answer["reason"]], ["deny", "data", "dlp-overfetch"]);
    assert_eq!(
        rig.records("decision")[0]["gates"],
        json!({ "data": "deny", "policy": "pass", "schema": "pass", "scope": "pass" })
    );
    assert!(rig.upstream.received().is_empty());
    rig.assert_log_holds();
}

#[test]
fn a_cut_result_says_so_and_a_table_cannot_be_paged_out_even_across_restarts() {
    let rig = rig();
    let sql = "SELECT * FROM klienci WHERE kraj = 'PL'";
    let first = query(&rig.serve(), sql);
    assert_eq!(
        (&first["outcome"], serde_json::from_str::<Vec<Value>>(text(&first)).unwrap().len()),
        (&json!("cut"), 100)
    );
    assert!(first["result"]["content"][1]["text"].as_str().unwrap().contains("first 100 of 300 rows"));
    assert_eq!(first["result"]["_meta"]["dev.callgate/decision"]["outcome"], "cut");
    let server = rig.serve();
    let racing = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| query(&server, sql))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(racing.iter().filter(|answer| answer["outcome"] == "cut").count(), 1);
    for answer in racing.iter().filter(|answer| answer["outcome"] != "cut") {
        assert_eq!([&answer["decision"], &answer["outcome"], &answer["reason"]], ["allow", "withheld", "dlp-budget"]);
        assert!(text(answer).contains("ran, result withheld") && !text(answer).contains("Gdynia"));
    }
    assert_eq!(query(&server, "SELECT * FROM tickets")["outcome"], "ok");
    rig.assert_log_holds();
}

#[test]
fn a_masked_value_goes_back_into_its_own_file_and_nowhere_else() {
    let rig = rig();
    let read = rig.serve().call("up.read", json!({ "path": "docs/app.conf" }));
    let masked = text(&read).replace("db.internal", "db2.internal");
    assert!(
        masked.contains("DB_PASSWORD=[[masked:password:")
            && !read.to_string().contains("kx7Q")
            && !masked.contains("jan@"),
        "{masked}"
    );
    let mut server = rig.serve();
    let save = |server: &Server, path: &str, content: &str| {
        server.call("up.write", json!({ "path": path, "content": content }))
    };
    let refused = [
        save(&server, "docs/copy.conf", &masked),
        save(&server, "docs/app.conf", &masked.replace("]]", "")),
        save(&server, "docs/app.conf", "[[masked:password:0123456789abcdef]]"),
        server.call("up.echo", json!({ "value": masked })),
    ];
    assert!(
        refused.iter().all(|answer| answer["reason"] == "dlp-placeholder" && !answer.to_string().contains("kx7Q")),
        "{refused:?}"
    );
    assert_eq!(rig.upstream.received().len(), 1);

    let saved = save(&server, "./docs/app.conf", &masked);
    assert_eq!(rig.upstream.received()[1]["arguments"]["content"], SETTINGS.replace("db.internal", "db2.internal"));
    assert!(!saved.to_string().contains("kx7Q"));
    // Written back without the word that gave it away, it is still masked.
    rig.write("docs/app.conf", "x kx7Qm2vLp9Zr y");
    assert!(text(&server.call("up.read", json!({ "path": "docs/app.conf" }))).starts_with("x [[masked:password:"));
    server.token = rig.token(&["--user", "another"]);
    assert_eq!(save(&server, "docs/app.conf", &masked)["reason"], "dlp-placeholder");
    rig.assert_log_holds();
    let files = std::fs::read_dir(rig.state()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    assert!(
        files
            .chain([rig.ok(&["log", "export"]).into_bytes()])
            .all(|bytes| !String::from_utf8_lossy(&bytes).contains("kx7Q"))
    );
}

#[test]
fn a_tool_that_accepts_a_class_gets_its_values_and_no_other() {
    let rig = rig();
    let server = rig.serve();
    let read = server.call("up.read", json!({ "path": "docs/app.conf" }));
    let line = |start: &str| text(&read).lines().find(|line| line.starts_with(start)).unwrap();
    let echoed = server.call("web.echo", json!({ "value": line("owner") }));
    assert_eq!(rig.upstream.received()[1]["arguments"]["value"], "owner = \"jan@example.com\"");
    assert_eq!(echoed["result"]["structuredContent"]["value"], line("owner"));
    assert_eq!(server.call("web.echo", json!({ "value": line("DB_") }))["reason"], "dlp-placeholder");
}

#[test]
fn after_untrusted_content_and_sensitive_data_nothing_leaves_unasked_in_any_process() {
    let rig = rig();
    let outlets = |server: &Server| {
        ["web.hidden", "web.echo", "up.echo"].map(|tool| server.call(tool, json!({}))["reason"].take())
    };
    let server = rig.serve();
    server.call("web.fail", json!({}));
    server.call("up.read", json!({ "path": "docs/app.conf" }));
    query(&server, "SELECT * FROM klienci");
    assert_eq!(outlets(&server), ["allowed"; 3], "neither a masked value nor a refused call is sensitive data");
    rig.mcp().ask("tools/call", json!({ "name": "query", "arguments": { "sql": "SELECT * FROM klienci LIMIT 1" } }));
    assert_eq!(outlets(&server), ["approval-pending", "approval-pending", "allowed"]);
    drop(server);
    let mut restarted = rig.serve();
    assert_eq!(outlets(&restarted)[0], "approval-pending");
    restarted.token = rig.token(&["--user", "another"]);
    assert_eq!(outlets(&restarted), ["allowed"; 3]);
    rig.assert_log_holds();
}

#[test]
fn scan_says_where_values_are_and_never_prints_one() {
    let rig = rig();
    let found = rig.run(&["scan", "docs/app.conf"]);
    let shown = String::from_utf8(found.stdout).unwrap();
    assert!(
        found.status.code() == Some(1) && shown.starts_with("docs/app.conf:2:13: password") && !shown.contains("kx7Q"),
        "{shown}"
    );
    assert_eq!(rig.ok(&["scan", "rules.cedar"]), "");
}
