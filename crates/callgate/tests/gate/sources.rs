//! Declared tools on an SQLite file: their results, their users' scope, and that nothing writes.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::approvals::id;
use crate::rig::{BINARY, Rig, Server};

pub const MANIFEST: &str = r#"
timezone = "Europe/Warsaw"
[upstream.ops]
sqlite = "ops.db"
max_rows = 5

[upstream.ops.tool.tickets]
effect = "read"
statement = "SELECT id, site, title FROM tickets WHERE title LIKE '%' || :text || '%' AND site IN (:sites) ORDER BY id LIMIT :rows OFFSET :skip"
params.text = { type = "string", maxLength = 50, default = "" }
params.rows = { type = "integer", minimum = 1, maximum = 9, default = 3, clamp = true, coerce = true }
params.skip = { type = "integer", minimum = 0, default = 0 }
scope = { attribute = "sites", column = "site" }

[upstream.ops.tool.ticket]
effect = "read"
statement = "SELECT id, site FROM tickets WHERE id = :id"
params.id.type = "integer"
scope = { attribute = "sites", column = "site" }

[upstream.ops.tool.count]
effect = "read"
statement = "SELECT count(*) AS n FROM tickets WHERE site IN (:sites)"
scope.attribute = "sites"

[user.anna]
sites = ["waw", 7]

[agent.a]
tools = ["ops.*"]
tables = ["*"]
"#;

pub const MIRROR: &str = r#"
[upstream.copy]
sqlite = "ops.db"
prefix = "copy_"
mirror = { external = true, table.tickets = { statement = "SELECT * FROM tickets", scope = { attribute = "sites", column = "site" } } }
tool.count = { effect = "read", statement = "SELECT count(*) AS n FROM tickets" }
tool.ticket = { effect = "read", statement = "SELECT id, site FROM tickets WHERE id = :id", params.id.type = "integer" }
"#;

const SITES: [Option<&str>; 7] =
    [Some("waw"), Some("krk"), Some("7"), Some("WAW"), Some("waw' OR '1'='1"), Some(""), None];

/// Ticket `n` is at site `n % 7`, and there are 42.
pub fn operations(more: &str) -> Rig {
    let rig = Rig::new();
    ["callgate.lock", "rules.cedar"].iter().for_each(|name| std::fs::remove_file(rig.dir.join(name)).unwrap());
    rig.write("callgate.toml", &(MANIFEST.replace("\"ops.*\"", "\"*\"") + more));
    let db = database(&rig);
    db.execute("CREATE TABLE tickets (id INTEGER PRIMARY KEY, site TEXT, title TEXT)", []).unwrap();
    for id in 0..42 {
        db.execute("INSERT INTO tickets VALUES (?, ?, ?)", (id as i64, SITES[id % 7], format!("Awaria {id}"))).unwrap();
    }
    rig
}

pub fn database(rig: &Rig) -> Connection {
    Connection::open(rig.dir.join("ops.db")).unwrap()
}

pub fn serve_anna(rig: &Rig) -> Server {
    Server::start(rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), rig.token(&["--user", "anna"]))
}

pub fn result(server: &Server, tool: &str, arguments: Value) -> Value {
    let mut answer = server.call(tool, arguments);
    let text = answer["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}"));
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), answer["result"]["structuredContent"]);
    assert_eq!(answer["result"]["structuredContent"]["record"], answer["record"]);
    answer["result"]["structuredContent"].take()
}

#[test]
fn rows_empty_cut_failed_and_denied_cannot_be_taken_for_one_another() {
    let rig = operations("");
    let server = serve_anna(&rig);
    let rows = result(&server, "ops.tickets", json!({ "rows": "2" }));
    assert_eq!(
        (&rows["status"], &rows["source"], &rows["arguments"]),
        (&json!("rows"), &json!("ops"), &json!({ "rows": 2, "text": "", "skip": 0 }))
    );
    assert_eq!(rows["rows"][1], json!({ "id": 2, "site": "7", "title": "Awaria 2" }));
    assert_eq!(result(&server, "ops.tickets", json!({ "text": "' OR 1 --" }))["status"], "empty");
    assert_eq!(result(&server, "ops.tickets", json!({ "rows": 5 }))["status"], "rows");
    let cut = result(&server, "ops.tickets", json!({ "rows": 50 }));
    assert_eq!(
        (&cut["status"], &cut["row_count"], &cut["notes"][0]),
        (&json!("cut"), &json!(5), &json!("`rows` was lowered to 9."))
    );
    assert_eq!(server.call("ops.tickets", json!({ "rows": 6 }))["outcome"], "cut");
    assert_eq!(server.call("ops.tickets", json!({ "sites": ["krk"] }))["reason"], "schema-undeclared");
    assert_eq!(rig.serve().call("ops.count", json!({}))["reason"], "scope-user");
    database(&rig).execute("ALTER TABLE tickets RENAME TO gone", []).unwrap();
    let failed = server.call("ops.count", json!({}));
    assert_eq!((&failed["outcome"], &failed["result"]["isError"]), (&json!("error"), &json!(true)));
    assert!(
        failed["result"]["structuredContent"]["status"] == "failed"
            && failed["result"]["structuredContent"]["rows"].is_null()
    );
    rig.assert_log_holds();
}

#[test]
fn no_user_ever_gets_a_row_or_a_count_from_another_site() {
    let rig = operations(MIRROR);
    rig.ok(&["mirror", "sync"]);
    let server = std::cell::RefCell::new(rig.serve());
    let config = Config { cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let named: Vec<_> = SITES.iter().flatten().copied().filter(|site| !site.is_empty()).collect();
    let inputs =
        (subsequence(named, 1..4), 0..45_usize, select(&["", "1", "%", "') OR ('1'='1", "_"][..]), 0..12_usize);
    let outcome = TestRunner::new(config).run(&inputs, |(sites, id, text, skip)| {
        let flags: Vec<_> = sites.iter().map(|site| format!("--attribute=sites={site}")).collect();
        server.borrow_mut().token =
            rig.token(&[&["--user", "anna"], &*flags.iter().map(String::as_str).collect::<Vec<_>>()].concat());
        let (server, is_own) =
            (server.borrow(), |id: &usize| *id < 42 && SITES[id % 7].is_some_and(|site| sites.contains(&site)));
        let ids = |result: Value| {
            result["rows"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["id"].as_u64().unwrap() as usize)
                .collect::<Vec<_>>()
        };
        for source in ["ops", "copy"] {
            prop_assert_eq!(&result(&server, &format!("{source}.count"), json!({}))["rows"][0]["n"], sites.len() * 6);
            let found = result(&server, &format!("{source}.ticket"), json!({ "id": id }));
            prop_assert!(found["notes"].is_null(), "a dropped row must look like no row");
            prop_assert_eq!(ids(found), Vec::from_iter(Some(id).filter(is_own)));
        }
        let matches = |id: &usize| ["", "%", "_"].contains(&text) || id.to_string().contains(text);
        let page: Vec<_> = (0..42).filter(is_own).filter(matches).skip(skip).take(3).collect();
        prop_assert_eq!(ids(result(&server, "ops.tickets", json!({ "text": text, "skip": skip }))), page);
        Ok(())
    });
    outcome.unwrap();
    rig.assert_log_holds();
}

#[test]
fn every_value_has_a_lossless_form() {
    let statement = "SELECT 9007199254740993 AS big, -5 AS small, 0.1 AS real, 1e999 AS huge, x'00ff' AS bytes, NULL AS none, 'ż\\\"' AS t, :n AS t, typeof(:n) AS bound";
    let rig = operations(&format!(
        "[upstream.ops.tool.all]\neffect = \"read\"\nparams.n.type = \"integer\"\nstatement = \"{statement}\""
    ));
    let row = result(&rig.serve(), "ops.all", json!({ "n": 18446744073709551615_u64 }))["rows"][0].take();
    let expected = json!({
        "big": "9007199254740993", "small": -5, "real": 0.1, "huge": "Infinity", "bytes": { "base64": "AP8=" }, "none": null,
        "t": "ż\"", "t_2": "18446744073709551615", "bound": "text",
    });
    assert_eq!(row, expected);
}

#[test]
fn free_sql_is_granted_by_name_passes_the_data_gate_and_is_capped_and_timed() {
    let rig = operations("[upstream.ops.tool.sql]\neffect = \"read\"\nfree_sql = true\ntimeout = \"300ms\"");
    let (server, before) = (rig.serve(), std::fs::read(rig.dir.join("ops.db")).unwrap());
    let run = |sql: &str| server.call("ops.sql", json!({ "sql": sql }));
    assert_eq!(run("SELECT 1")["reason"], "scope-tool");
    rig.edit("callgate.toml", |text| text.replace("tools = [\"*\"]", "tools = [\"ops.sql\"]"));
    rig.ok(&["reload"]);
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    assert_eq!(
        run(&format!("/* first */ {endless} SELECT i FROM n -- last"))["result"]["structuredContent"]["row_count"],
        5
    );
    assert!(run(&format!("{endless} SELECT count(*) FROM n")).to_string().contains("did not answer in time"));
    assert!(run("SELECT \"titel\" FROM tickets").to_string().contains("no such column"));
    for write in [
        "DELETE FROM tickets",
        "VACUUM INTO 'copy.db'",
        "ATTACH 'x.db' AS x",
        "SELECT 1; DROP TABLE tickets",
        "PRAGMA user_version = 2",
    ] {
        assert_eq!(run(write)["decision"], "deny", "{write}");
    }
    assert_eq!(std::fs::read(rig.dir.join("ops.db")).unwrap(), before);
}

#[test]
fn a_write_is_another_source_and_each_call_to_it_is_approved_by_itself() {
    let writer = "[upstream.desk]\nsqlite = \"ops.db\"\nwrites = true\n[upstream.desk.tool.close]\neffect = \"write\"\nparams.id.type = \"integer\"\nscope.attribute = \"sites\"\nstatement = \"DELETE FROM tickets WHERE id = :id AND site IN (:sites)\"";
    let rig = operations(writer);
    let server = serve_anna(&rig);
    for (ticket, changed, left) in [(1, 0, 12), (0, 1, 11)] {
        let asked = server.call("desk.close", json!({ "id": ticket }));
        assert_eq!(rig.run(&["approvals", "approve", id(&asked), "--for", "1h"]).status.code(), Some(2));
        rig.ok(&["approvals", "approve", id(&asked)]);
        let done = result(&server, "desk.close", json!({ "id": ticket }));
        assert_eq!((&done["status"], &done["changed"]), (&json!("done"), &json!(changed)));
        assert_eq!(result(&server, "ops.count", json!({}))["rows"][0]["n"], left);
    }
}

#[test]
fn a_fixed_statement_draws_on_the_budget_and_is_masked_and_found_by_its_table() {
    let rig = operations("");
    rig.edit("callgate.toml", |text| text.replace("max_rows = 5", "sensitive_tables = [\"tickets\"]\nbudget.rows = 4"));
    database(&rig).execute("UPDATE tickets SET title = 'PESEL 44051401359'", []).unwrap();
    let server = serve_anna(&rig);
    assert!(
        result(&server, "ops.tickets", json!({}))["rows"][0]["title"].as_str().unwrap().contains("[[masked:pesel:")
    );
    assert_eq!(server.call("ops.tickets", json!({}))["outcome"], "withheld");
    assert_eq!(rig.ok(&["log", "search", "--table", "tickets", "--json"]).lines().count(), 2);
}

#[test]
fn a_source_is_served_over_mcp_and_no_tool_may_open_its_file() {
    let rig = Rig::new();
    rig.edit("callgate.toml", |text| text + "[upstream.ops]\nsqlite = \"docs/ops.db\"\ntool.one = { effect = \"read\", statement = \"SELECT 1 AS one\" }");
    rig.write("docs/ops.db", "");
    let mut client = rig.mcp();
    assert!(client.ask("tools/list", json!({})).to_string().contains("\"one\""));
    assert_eq!(
        client.ask("tools/call", json!({ "name": "one" }))["result"]["structuredContent"]["rows"],
        json!([{ "one": 1 }])
    );
    for path in ["docs/ops.db", "docs/ops.db-wal"] {
        assert!(
            client
                .ask("tools/call", json!({ "name": "read", "arguments": { "path": path } }))
                .to_string()
                .contains("scope-protected")
        );
    }
}

#[test]
fn an_mcp_tool_gets_the_clamped_value_and_its_caller_is_told() {
    let rig = Rig::new();
    rig.edit("callgate.toml", |text| {
        text.replace("tool.echo = {", "tool.echo = { params.amount = { maximum = 100, clamp = true, coerce = true },")
    });
    let answer = rig.serve().call("up.echo", json!({ "amount": "900" }));
    assert!(answer["result"]["content"][0]["text"].as_str().unwrap().contains("`amount` was lowered to 100"));
    assert_eq!(rig.upstream.received()[0]["arguments"], json!({ "amount": 100 }));
    let shown = rig.ok(&["log", "show", answer["record"].as_str().unwrap()]);
    assert!(shown.contains(r#"{"amount":"900"}"#) && shown.contains(r#"{"amount":100}"#));
    rig.assert_log_holds();
}
