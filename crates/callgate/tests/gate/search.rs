//! `log search` and `log tail`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{BINARY, Process, Rig};

/// Anna reads a file and is refused a large amount; then a user with an awkward name is refused a path.
fn used() -> Rig {
    let rig = Rig::new();
    rig.write("docs/payroll.txt", "");
    let mut server = rig.serve();
    server.token = rig.token(&["--user", "anna.nowak"]);
    server.call("up.read", json!({ "path": "docs/payroll.txt" }));
    server.call("up.echo", json!({ "amount": 501 }));
    server.token = rig.token(&["--user", "=cmd(\"a,b\")\u{1b}[2J"]);
    server.call("up.read", json!({ "path": "docs/.env" }));
    server.stop();
    rig
}

fn rows(rig: &Rig, arguments: &[&str]) -> Vec<Value> {
    let lines = rig.ok(&[&["log"], arguments, &["--json"]].concat());
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(rig: &Rig, arguments: &[&str], field: &str) -> Vec<Value> {
    rows(rig, arguments).iter().map(|row| row[field].clone()).collect()
}

#[test]
fn filters_narrow_the_list_and_each_row_explains_its_call() {
    let rig = used();
    let today = jiff::Timestamp::now().strftime("%F").to_string();
    let all = ["scope-path", "policy-forbid", "allowed"];
    let cases: [(&[&str], &[&str]); 10] = [
        (&[], &all),
        (&["--tool", "up.*", "--since", "1h", "--until", &today, "--all"], &all),
        (&["--limit", "1"], &all[..1]),
        (&["--user", "anna.nowak"], &all[1..]),
        (&["anna.nowak", "--decision", "deny"], &["policy-forbid"]),
        (&["--rule", "large", "--agent", "a"], &["policy-forbid"]),
        (&["--target", "docs"], &["scope-path", "allowed"]),
        (&["--reason", "scope"], &["scope-path"]),
        (&["--until", "2020-01-01T00:00:00+02:00"], &[]),
        (&["--user", "nobody"], &[]),
    ];
    for (flags, reasons) in cases {
        assert_eq!(column(&rig, &[&["search"], flags].concat(), "reason"), reasons, "{flags:?}");
    }
    assert_eq!(column(&rig, &["search"], "outcome"), ["not-run", "not-run", "ok"]);
    let table = rig.ok(&["log", "search", "--decision", "allow"]);
    let policy = rig.records("bundle")[0]["policy"].as_str().unwrap().to_owned();
    for expected in ["anna.nowak", "up.read", "allowed", "rules.cedar:1", &policy, " ok ", "docs/payroll.txt"] {
        assert!(table.lines().nth(1).unwrap().contains(expected), "{expected}: {table}");
    }
}

#[test]
fn json_csv_and_the_index_hold_no_payload_unless_it_is_asked_for() {
    let rig = used();
    let mut texts = ["--json", "--csv"].map(|format| rig.ok(&["log", "search", "--kind", "all", format])).to_vec();
    texts.push(String::from_utf8_lossy(&std::fs::read(rig.state().join("index.sqlite")).unwrap()).into_owned());
    for text in texts {
        assert!(text.contains("up.read") && !text.contains("anna") && !text.contains("payroll"));
    }
    let row = &rows(&rig, &["search", "--decision", "allow", "--payloads"])[0];
    assert_eq!(row["user_name"], "anna.nowak");
    assert_eq!(row["targets"], json!([rig.dir.join("docs/payroll.txt")]));
    assert_eq!(rows(&rig, &["search", "--user", row["user"].as_str().unwrap()]).len(), 2);
}

#[test]
fn a_users_text_stays_text() {
    let rig = used();
    let table = rig.ok(&["log", "search"]);
    assert!(table.contains(r"\u{1b}[2J") && !table.contains('\u{1b}'), "{table}");
    let text = rig.ok(&["log", "search", "--csv", "--payloads", "--limit", "1"]);
    let mut csv = csv::Reader::from_reader(text.as_bytes());
    let name = csv.headers().unwrap().iter().position(|field| field == "user_name").unwrap();
    assert!(csv.records().next().unwrap().unwrap()[name].starts_with("'=cmd(\"a,b\")"), "{text}");
}

#[test]
fn a_mistake_is_an_error_rather_than_an_empty_list() {
    let rig = used();
    let cases: [(&[&str], &str); 7] = [
        (&["search", "--decision", "alow"], "did you mean `allow`?"),
        (&["search", "--reason", "scope-paht"], "did you mean `scope-path`?"),
        (&["search", "--kind", "bundel"], "did you mean `bundle`?"),
        (&["search", "--since", "yesterday"], "such as 7d"),
        (&["search", "--since", "2026-05-01T12:00"], "such as 7d"),
        (&["search", "--csv", "--json"], "either"),
        (&["tail", "--after", "999"], "no record"),
    ];
    for (arguments, expected) in cases {
        let output = rig.run(&[&["log"], arguments].concat());
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
fn a_rules_history_names_who_changed_it() {
    let rig = used();
    for (operator, from, to) in [("ada", "permit", "// moved\npermit"), ("bob", "500", "900")] {
        rig.edit("rules.cedar", |rules| rules.replace(from, to));
        assert!(rig.command(BINARY, &["reload"]).env("USER", operator).output().unwrap().status.success());
    }
    let search = ["search", "--kind", "bundle", "--rule", "large"];
    assert_eq!(column(&rig, &search, "action"), ["changed", "added"]);
    assert_eq!(column(&rig, &search, "operator")[0], "bob");
}

#[test]
fn tail_lists_the_end_in_order_and_follows_without_a_gap() {
    let rig = used();
    assert_eq!(column(&rig, &["tail", "-n", "2"], "reason"), ["policy-forbid", "scope-path"]);
    let first = column(&rig, &["tail"], "seq")[0].to_string();
    assert_eq!(column(&rig, &["tail", "--after", &first], "reason"), ["policy-forbid", "scope-path"]);
    let mut command = rig.command(BINARY, &["log", "tail", "--follow", "-n", "1", "--decision", "deny", "--json"]);
    let mut tail = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(tail.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("scope-path"));
    let server = rig.serve();
    for _ in 0..2 {
        server.call("up.echo", json!({}));
        let refusal = server.call("up.echo", json!({ "amount": 501 }));
        assert_eq!(serde_json::from_str::<Value>(&lines.next().unwrap()).unwrap()["id"], refusal["record"]);
    }
}

#[test]
fn serve_keeps_the_index_unasked() {
    let rig = Rig::new();
    let (server, started) = (rig.serve(), Instant::now());
    while !rig.state().join("index.sqlite").exists() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(50));
    }
    server.stop();
}
