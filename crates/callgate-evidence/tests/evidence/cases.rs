//! Cases: how they are read and played, and those that are drafted from records.

use callgate_evidence::cases::{capture, run};
use callgate_policy::{Bundle, Lock, Source};
use serde_json::json;

use crate::journal::*;

const MANIFEST: &str = r#"
[upstream.db]
command = ["server"]
sql_dialect = "postgres"
sensitive_tables = ["people"]
max_rows = 10
budget = { rows = 15, per = "1h" }
tool.query = { effect = "read", targets = { sql = "sql" } }
tool.look = { effect = "read", accepts = ["pesel"] }
tool.wipe = { effect = "delete", approval = { group = "dba", approvers = 2 } }

[agent.a]
tools = ["*"]
tables = ["*"]
rate = "50/m"

[user]
ewa.groups = ["dba"]
jan.groups = ["dba"]
"#;

fn bundle() -> Bundle {
    let schema = json!({ "inputSchema": { "type": "object", "properties": { "sql": { "type": "string" }, "v": {} } } });
    let mut lock = Lock::default();
    lock.tools
        .insert("db".into(), ["query", "look", "wipe"].map(|name| (name.into(), schema.clone())).into_iter().collect());
    compile(&Source { manifest: MANIFEST.into(), lock: Some(lock.render()), ..Source::default() })
}

fn session(calls: &[&str]) -> String {
    format!(
        "[[case]]\nname = \"n\"\nagent = \"a\"\ncall = [\n{}]",
        calls.iter().map(|call| format!("{{ {call} }},\n")).collect::<String>()
    )
}

#[test]
fn a_session_carries_budgets_placeholders_rates_and_approvals() {
    let query = |rest| format!(r#"tool = "db.query", arguments.sql = "SELECT a FROM people LIMIT 10", {rest}"#);
    let text = session(&[
        &query(r#"rows = 30, expect = "allow", outcome = "cut""#),
        &query(r#"rows = 10, expect = "allow", outcome = "withheld", reason = "dlp-budget""#),
        &query(r#"user = "ewa", rows = 10, expect = "allow", outcome = "ok""#),
        &query(r#"wait = "2h", result = [{ pesel = "44051401359" }], expect = "allow", masked = ["pesel"]"#),
        r#"tool = "db.look", arguments.v = "[[masked:pesel:0001]]", expect = "allow""#,
        r#"tool = "db.look", arguments.v = "[[masked:pesel:0002]]", expect = "deny", reason = "dlp-placeholder""#,
        r#"tool = "db.wipe", approve = ["ewa"], expect = "pending""#,
        r#"tool = "db.wipe", approve = true, expect = "allow""#,
        r#"tool = "db.look", arguments = '{"v": [null, 18446744073709551617]}', wait = "5m", expect = "allow""#,
        r#"tool = "db.look", repeat = 49, expect = "allow""#,
        r#"tool = "db.look", expect = "deny", reason = "scope-rate""#,
        r#"tool = "db.gone", expect = "deny", reason = "scope-tool""#,
    ]);
    let verdict = &run(&bundle(), "f", &text).unwrap()[0];
    assert!(verdict.failure.is_none() && verdict.calls == 60, "{verdict:?}");
}

#[test]
fn every_expectation_can_fail() {
    for call in [
        r#"tool = "db.wipe", expect = "allow""#,
        r#"tool = "db.query", arguments.sql = "DROP TABLE t", expect = "deny", reason = "scope-table""#,
        r#"tool = "db.look", approve = true, expect = "allow""#,
        r#"tool = "db.look", rows = 1, expect = "allow", outcome = "cut""#,
        r#"tool = "db.look", result = "jan@example.com", expect = "allow", masked = []"#,
    ] {
        assert_eq!(run(&bundle(), "f", &session(&[call])).unwrap()[0].failure.as_ref().unwrap().line, 5, "{call}");
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line_and_never_a_denial() {
    for (call, help) in [
        (r#"tool = "db.loook", expect = "deny""#, "did you mean `db.look`?"),
        (r#"tool = "db.look", expct = "deny""#, "did you mean `expect`?"),
        (r#"tool = "db.look", expect = "deny", reason = "scope-tol""#, "did you mean `scope-tool`?"),
        (r#"tool = "db.look", expect = "allow", reason = "scope-tool""#, "goes with `deny`"),
        (r#"tool = "db.look", expect = "deny", agent = "b""#, "no agent `b`"),
        (r#"tool = "db.look", expect = "deny", rule = "r""#, "unknown rule"),
        (r#"tool = "db.look", expect = "deny", arguments = '{"v": 1, "v": 2}'"#, "not JSON"),
        (r#"tool = "db.look", expect = "deny", time = 2027-01-04T10:00:00"#, "offset"),
        (r#"tool = "db.look""#, "no `expect`"),
    ] {
        let told = run(&bundle(), "f", &session(&[call])).unwrap_err().to_string();
        assert!(told.starts_with("f:5:") && told.contains(help), "{told}");
    }
}

#[test]
fn a_drafted_case_passes_and_holds_no_detected_value() {
    let agents = "[agent.a]\ntools = [\"*\"]\npaths = [\"docs\"]\nemails = [\"*@corp.example\"]\n\
        [detect]\npatterns.staff = 'EMP-\\d{6}'\n[risk]\nweights = { history = 0 }\n";
    let journal = Journal::new(&source(agents, ""));
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC".repeat(2)
    );
    let token = format!("ghp_{}", "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zA3");
    let notes = [
        ("PESEL ", "02070803628"),
        ("NIP ", "856-734-62-15"),
        ("REGON ", "192598184"),
        ("ID card ", "ABA 300000"),
        ("national code ", "۰۰۱۲۳۴۵۶۷۹"),
        ("SSN ", "536-90-4399"),
        ("", "3782-822463-10005"),
        ("", "pl61109010140000071219812874"),
        ("", "+48 601 234 567"),
        ("", "EMP-204817"),
        ("password=", "hunter2Secret9"),
        ("signed, ", "Anna"),
        ("", &token),
        ("", &key),
    ];
    let notes =
        notes.map(|(cue, value)| (call("a", "pay", json!({ "note": format!("{cue}{value}"), "amount": 1.5 })), value));
    let others = [
        (call("a", "mail", json!({ "to": "jan.nowak@corp.example" })), "nowak"),
        (call("a", "mail", json!({ "to": "jan@nowak.example" })), "nowak"),
        (call("a", "read", json!({ "path": "/home/anna/app/docs/a.md" })), "/home"),
        (call("a", "read", json!({ "path": "/home/anna/.ssh/id" })), "/home"),
    ];
    for (call, private) in notes.into_iter().chain(others) {
        let case = capture(&journal.bundle, &journal.record(&call));
        assert_eq!(case.fault, None, "{}", case.text);
        assert!(
            private.lines().chain(["anna"]).all(|part| part.starts_with("--") || !case.text.contains(part)),
            "{}",
            case.text
        );
    }
}

#[test]
fn a_case_that_is_untrue_to_its_record_says_so() {
    let journal = Journal::new(&source("[agent.a]\ntools = [\"*\"]\nrate = \"1/h\"\n", ""));
    journal.decide(&call("a", "pay", json!({})));
    let fault = capture(&journal.bundle, &journal.record(&call("a", "pay", json!({})))).fault.unwrap();
    assert!(fault.contains("scope-rate"), "{fault}");
}

#[test]
fn a_declared_source_s_rows_draw_on_its_budget() {
    let declared = "[upstream.ops]\nsqlite = \"ops.db\"\nbudget = { rows = 15 }\nsensitive_tables = [\"people\"]\n\
        tool.all = { effect = \"read\", description = \"All\", statement = \"SELECT a FROM people LIMIT 10\" }\n\
        [agent.a]\ntools = [\"*\"]\n";
    let calls = ["ok", "withheld"]
        .map(|outcome| format!(r#"tool = "ops.all", rows = 10, expect = "allow", outcome = "{outcome}""#));
    let verdict = &run(&compile(&source(declared, "")), "f", &session(&[&calls[0], &calls[1]])).unwrap()[0];
    assert!(verdict.failure.is_none(), "{verdict:?}");
}
