use callgate_policy::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;

const PESEL: &str = "44051401359";

fn database(settings: &str, effect: &str, tables: &str, rules: Option<&str>) -> Bundle {
    let manifest = format!(
        "sql_dialect = \"postgres\"\n{settings}\ntool.t = {{ effect = \"{effect}\", targets = {{ sql = \"sql\" }} }}\n[agent.a]\ntools = [\"*\"]\ntables = {tables}"
    );
    load(&manifest, json!({ "t": takes(json!({ "sql": { "type": "string" } })) }), rules).unwrap()
}

#[track_caller]
fn assert_sql(bundle: &Bundle, cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        assert_eq!(reason(bundle, json!({ "sql": sql })), *expected, "{sql}");
    }
}

fn screened(bundle: &Bundle, sensitive: bool, result: &Value) -> Result<(Value, Screened), Refusal> {
    let tag = |class: &str, value: &str| {
        format!(
            "{:016x}",
            class.bytes().chain(value.bytes()).fold(7_u64, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte))
        )
    };
    let screened = screen(
        bundle,
        &Screening {
            tool: bundle.tool("up.t"),
            sensitive,
            known: &[],
            columns: &["pesel".to_owned()][..usize::from(sensitive)],
            tag: &tag,
        },
        &result.to_string(),
    )?;
    Ok((screened.changed.as_deref().map_or_else(|| result.clone(), exact), screened))
}

fn text(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

#[test]
fn a_read_tool_admits_only_bounded_reads_of_granted_tables() {
    let settings =
        "sensitive_tables = [\"klienci\"]\nrestricted_columns = [\"users.hash\"]\nsql_functions = [\"st_area\"]";
    let bundle = database(settings, "read", r#"["klienci", "tickets", "users"]"#, None);
    assert_sql(
        &bundle,
        &[
            ("SELECT * FROM tickets", "allowed"),
            ("SELECT st_area(shape) FROM public.Tickets", "allowed"),
            ("SELECT * FROM klienci LIMIT 100", "allowed"),
            ("SELECT count(*) FROM klienci", "allowed"),
            ("SELECT * FROM klienci", "dlp-overfetch"),
            ("SELECT * FROM ONLY klienci WHERE 1=1", "dlp-overfetch"),
            ("SELECT id FROM users ORDER BY hash", "dlp-column"),
            ("SELECT * FROM other.tickets", "scope-table"),
            ("SELECT * FROM tickets WHERE id IN (SELECT id FROM salaries)", "scope-table"),
            ("SELECT relname FROM pg_class", "scope-table"),
            ("WITH gone AS (DELETE FROM tickets RETURNING id) SELECT * FROM gone", "scope-sql-write"),
            ("SELECT * FROM pg_read_file('x')", "scope-sql-function"),
            ("SELECT FROM WHERE", "scope-sql-unreadable"),
            ("SELECT 1; SELECT 2", "scope-sql-unreadable"),
        ],
    );
    assert_sql(
        &database("", "read", r#"["pg_catalog"]"#, None),
        &[("SELECT relname FROM pg_class", "allowed"), ("TABLE pg_catalog.pg_type", "allowed")],
    );
}

#[test]
fn a_write_tool_is_held_to_its_tables_and_rules_see_the_statement() {
    let rules = format!(
        "{PERMIT}forbid (principal, action, resource) when {{ context.sql.statements.contains(\"delete\") && !context.sql.filtered }};"
    );
    assert_sql(
        &database("", "write", r#"["tickets"]"#, Some(&rules)),
        &[
            ("DELETE FROM tickets WHERE id = 1", "allowed"),
            ("DELETE FROM tickets", "policy-forbid"),
            ("UPDATE salaries SET amount = 1", "scope-table"),
            ("DO $$ BEGIN END $$", "scope-table"),
        ],
    );
}

#[test]
fn settings_that_would_protect_nothing_fail_the_load() {
    let with = |upstream: &str, tool: &str| {
        load(
            &format!("{upstream}\ntool.t = {{ effect = \"read\"{tool} }}"),
            json!({ "t": takes(json!({ "q": {} })) }),
            None,
        )
    };
    assert_fails(with("", ", targets = { q = \"sql\" }"), &["sql_dialect"]);
    assert_fails(with("sensitive_tables = [\"klienci\"]", ""), &["no tool whose SQL is checked"]);
    assert_fails(with("sql_dialect = \"postgres\"\nsql_functions = [\"query_to_xml\"]", ""), &["cannot be allowed"]);
    assert_fails(with("", ", accepts = [\"pesle\"]"), &["did you mean `pesel`?"]);
}

#[test]
fn identity_numbers_and_secrets_are_refused_in_arguments_unless_accepted_there() {
    let schema = json!({ "properties": { "note": {}, "pesel": {} } });
    let under = |settings: &str, arguments| {
        reason(&one_tool(&format!("effect = \"write\"{settings}"), schema.clone(), "", None).unwrap(), arguments)
    };
    let (in_field, in_note) = (json!({ "pesel": PESEL }), json!({ "note": [format!("PESEL {PESEL}")] }));
    assert_eq!(
        [under("", in_field.clone()), under("", json!({ "note": format!("ghp_{}", "aB3dE5gH7".repeat(4)) }))],
        ["dlp-identity", "dlp-secret"]
    );
    let narrow = r#", accepts = [{ class = "pesel", field = "pesel" }]"#;
    assert_eq!([under(narrow, in_field.clone()), under(narrow, in_note.clone())], ["allowed", "dlp-identity"]);
    assert_eq!(
        [under(", accepts = [\"pesel\"]", in_note), under(", accepts = [\"card\"]", in_field.clone())],
        ["allowed", "dlp-identity"]
    );
    assert!(!message(&one_tool("effect = \"write\"", schema.clone(), "", None).unwrap(), in_field).contains(PESEL));
}

#[test]
fn contact_details_pass_and_rules_see_them() {
    let (schema, arguments) = (json!({ "properties": { "note": {} } }), json!({ "note": "ask jan@example.com" }));
    let rules =
        format!("{PERMIT}forbid (principal, action, resource) when {{ context.detected.contains(\"email\") }};");
    let under = |rules| reason(&one_tool("effect = \"write\"", schema.clone(), "", rules).unwrap(), arguments.clone());
    assert_eq!([under(None), under(Some(&rules))], ["allowed", "policy-forbid"]);
}

#[test]
fn every_copy_of_a_value_gets_the_same_placeholder() {
    use base64::Engine;
    let (row, base64) = (json!({ "pesel": PESEL }), base64::engine::general_purpose::STANDARD);
    let result = json!({
        "content": [
            { "type": "text", "text": row.to_string() },
            { "type": "text", "text": format!("found {PESEL}") },
            { "type": "resource", "resource": { "uri": "x:1", "blob": base64.encode(format!("PESEL: {PESEL}")) } },
        ],
        "structuredContent": row,
        "_meta": { "twin": { "blob": base64.encode([b"\xb3 PESEL: ", PESEL.as_bytes()].concat()) }, PESEL: 1 },
    });
    let (masked, screened) =
        screened(&one_tool("effect = \"read\"", json!({}), "", None).unwrap(), false, &result).unwrap();
    let placeholder = masked["structuredContent"]["pesel"].as_str().unwrap();
    assert_eq!(screened.issued.keys().collect::<Vec<_>>(), [placeholder]);
    assert_eq!(exact(masked["content"][0]["text"].as_str().unwrap()), masked["structuredContent"]);
    assert_eq!(masked["content"][1]["text"], format!("found {placeholder}"));
    assert_eq!(masked["content"][2]["resource"]["blob"], base64.encode(format!("PESEL: {placeholder}")));
    assert_eq!(
        masked["_meta"],
        json!({ "twin": { "blob": base64.encode([b"\xb3 PESEL: ", placeholder.as_bytes()].concat()) }, placeholder: 1 })
    );
    assert!(!screened.findings.exposes);
}

#[test]
fn a_revealed_class_is_narrow_and_only_identity_data_and_secrets_make_a_session_sensitive() {
    let row = json!({ "author": "anna@example.com", "customer": "jan@example.com", "pesel": PESEL });
    let result = json!({ "content": [{ "type": "text", "text": row.to_string() }], "structuredContent": row });
    let under = |reveals: &str| {
        screened(
            &one_tool(&format!("effect = \"read\", reveals = [{reveals}]"), json!({}), "", None).unwrap(),
            false,
            &result,
        )
        .unwrap()
    };
    let (shown, screened) = under(r#"{ class = "email", field = "author" }"#);
    let shown = shown.to_string();
    assert!(
        shown.matches("anna@").count() == 2
            && !shown.contains("jan@")
            && !shown.contains(PESEL)
            && !screened.findings.exposes
    );
    assert!(under("\"pesel\"").1.findings.exposes);
}

#[test]
fn the_operators_own_patterns_and_fields_are_masked() {
    let detect = "[detect]\npatterns.staff = 'EMP-\\d{4}'\nfields.name = [\"nazwisko\"]";
    let (masked, _) = screened(
        &one_tool("effect = \"read\"", json!({}), detect, None).unwrap(),
        false,
        &text(r#"{"nazwisko":"Nowak","by":"EMP-0042"}"#),
    )
    .unwrap();
    let inner = exact(masked["content"][0]["text"].as_str().unwrap());
    assert!(
        inner["nazwisko"].as_str().unwrap().starts_with("[[masked:name:")
            && inner["by"].as_str().unwrap().starts_with("[[masked:staff:")
    );
}

#[test]
fn a_result_that_masking_would_take_out_of_its_schema_is_withheld() {
    let mut lock = Lock::default();
    let definition =
        json!({ "outputSchema": { "properties": { "pesel": { "type": "integer" }, "note": { "type": "string" } } } });
    lock.tools.insert("up".into(), [("t".to_owned(), definition)].into_iter().collect());
    let manifest = "[upstream.up]\ncommand = [\"s\"]\ntool.t.effect = \"read\"".to_owned();
    let bundle = compile(Source { manifest, lock: Some(lock.render()), ..Source::default() }).unwrap();
    let with = |content: Value| screened(&bundle, false, &json!({ "content": [], "structuredContent": content }));
    assert!(with(json!({ "note": "jan@example.com" })).is_ok());
    assert_eq!(with(exact(&format!("{{\"pesel\":{PESEL}}}"))).unwrap_err().reason, Reason::DlpSchema);
}

#[test]
fn a_result_too_large_in_bytes_keeps_fewer_rows_or_is_withheld() {
    let bundle = database("max_bytes = 1000", "read", "[]", None);
    let rows = |width| text(&json!(vec![json!({ "note": "x".repeat(width) }); 50]).to_string());
    let found = screened(&bundle, true, &rows(100)).unwrap().1.findings;
    assert!(found.cut_from == Some(50) && (1..10).contains(&found.rows) && found.bytes <= 1000, "{found:?}");
    assert_eq!(screened(&bundle, true, &rows(2000)).unwrap_err().reason, Reason::DlpOversize);
    assert!(screened(&bundle, false, &rows(2000)).unwrap().1.changed.is_none());
}

#[test]
fn a_budget_slides_and_outlives_a_session_whose_labels_end_with_it() {
    let bundle =
        database("sensitive_tables = [\"klienci\"]\nbudget = { rows = 150, per = \"24h\" }", "read", "[\"*\"]", None);
    let (call, found) = (call("up.t", json!({ "sql": "SELECT id FROM klienci LIMIT 100" })), |rows| ResultFindings {
        rows,
        sensitive: true,
        ..ResultFindings::default()
    });
    let (tool, findings) = (bundle.tool("up.t").unwrap(), inspect(&bundle, &call, &Facts::default()));
    let hour = |hour: i64| Moment { unix_ms: 1_800_000_000_000 + hour * 3_600_000, offset_s: 0 };
    let ask = |state: &State, at| {
        let (facts, recalled) = (&Facts::default(), &Recalled::default());
        decide(&bundle, &Case { call: &call, facts, findings: &findings, state, recalled, now: hour(at) })
    };
    let (_, state) = settle(tool, &found(100), &ask(&State::default(), 0).1, hour(0));
    assert_eq!(settle(tool, &found(51), &state, hour(2)).0.unwrap_err().reason, Reason::DlpBudget);
    let (released, state) = settle(tool, &found(50), &state, hour(2));
    assert!(released.is_ok() && !ask(&state, 9).1.labels.is_empty());
    let (refused, idle) = ask(&state, 11);
    assert!(refused.reason() == Reason::DlpBudget && idle.labels.is_empty());
    assert_eq!(ask(&state, 25).0.reason(), Reason::Allowed);
}

#[test]
fn a_few_rows_are_not_cut_for_their_cells_and_rows_of_an_unknown_form_are_charged_by_size() {
    let bundle = database("max_rows = 3", "read", "[]", None);
    let cells = json!({ "content": vec![json!({ "type": "text", "text": "1" }); 8], "structuredContent": { "result": [[1, 1, 1, 1], [1, 1, 1, 1]] } });
    for whole in [cells, text(&json!([{ "id": 1, "tags": vec![json!({}); 8] }]).to_string())] {
        assert_eq!(screened(&bundle, true, &whole).unwrap().0, whole);
    }
    assert!(screened(&bundle, true, &text(&"<row>x</row>".repeat(2000))).unwrap().1.findings.rows > 100);
}

#[test]
fn the_querys_columns_stand_in_for_missing_column_names() {
    let (masked, _) =
        screened(&database("", "read", "[]", None), true, &text(&format!("[(1, '{PESEL}'), (2, '44051401358')]")))
            .unwrap();
    assert!(!masked.to_string().contains(PESEL) && masked.to_string().contains("44051401358"));
}

#[test]
fn a_file_that_is_read_and_saved_unchanged_is_unchanged() {
    let schema = takes(json!({ "path": { "type": "string" }, "content": { "type": "string" } }));
    let bundle =
        one_tool(r#"effect = "write", targets = { path = "path" }"#, schema, "paths = [\"**\"]", None).unwrap();
    let files = [
        "DATABASE_URL=postgres://app:Zx81kqPw77@db.internal:5432/app\n".to_owned(),
        format!(r#"{{"a":{{"pesel": {PESEL}}},"b":{{"pesel":"{PESEL}"}},"password":"q\"7Lm\\x92kP"}}"#),
        "POSTGRES_PASSWORD: postgres\nimage: postgres:16\nsee [[masked:email:3f9a1c2e7b4d5a60]]".to_owned(),
    ];
    for file in files {
        let (read, screened) = screened(&bundle, false, &text(&file)).unwrap();
        let call = call("up.t", json!({ "path": "a.conf", "content": read["content"][0]["text"] }));
        let kept = |masked| Kept { masked, issued_ms: 0, origins: vec!["up:/home/a/secrets/app/a.conf".to_owned()] };
        let mut facts = facts(&bundle, &call);
        facts.placeholders =
            screened.issued.into_iter().map(|(placeholder, masked)| (placeholder, kept(masked))).collect();
        let findings = inspect(&bundle, &call, &facts);
        assert!(!facts.placeholders.is_empty() && findings.data.refusal.is_none(), "{read} {findings:?}");
        assert_eq!(findings.effective.unwrap()["content"], file);
        let delegated = inspect(&bundle, &call, &Facts { delegated: true, ..facts });
        assert_eq!(delegated.data.refusal.unwrap().reason, Reason::DlpPlaceholder);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rows_are_counted_and_cut_in_every_form_that_servers_write(count in prop_oneof![1_usize..=10, 13_usize..60], form in 0_usize..17) {
        let names = || (0..count).map(|n| format!("row{n}"));
        let records: Vec<_> = names().map(|name| json!({ "name": name, "tags": ["a", "b"] })).collect();
        let lines = |line: fn(String) -> String| names().map(line).collect::<Vec<_>>();
        let result = match form {
            0 => json!({ "content": [], "structuredContent": { "result": records } }),
            1 => text(&format!("{:#}", json!(records))),
            2 => text(&json!({ "columns": ["name", "n"], "rows": names().map(|name| json!([name, 1])).collect::<Vec<_>>() }).to_string()),
            3 => text(&format!("[{}]", lines(|name| format!("{{'name': '{name}', 'note': \"it's, ]\", 'at': date(2027, 1, 2)}}")).join(", "))),
            4 => text(&format!("Rows:\n[{}]\nDone.", lines(|name| format!("('{name}', 1)")).join(", "))),
            5 => text(&format!("| name |\n|---|\n{}", lines(|name| format!("| {name} |\n")).concat())),
            6 => text(&lines(|name| json!({ "name": name }).to_string()).join("\n")),
            7 => json!({ "content": records.iter().map(|record| json!({ "type": "text", "text": format!("{record:#}") })).collect::<Vec<_>>() }),
            8 => json!({ "content": [], "structuredContent": { "result": json!(records).to_string() } }),
            10 => text(&json!({ "result": lines(|name| format!("{name},1\n")).concat(), "ms": 3 }).to_string()),
            11 => text(&json!([records[..count / 2], records[count / 2..]]).to_string()),
            12 => text(&json!({ "name": (0..count).map(|n| (n.to_string(), json!(format!("row{n}")))).collect::<serde_json::Map<_, _>>() }).to_string()),
            13 => text(&format!("Found: {}", json!({ "columns": [{ "name": "name" }], "data": records }))),
            14 => text(&format!("[{}]", lines(|name| format!("'{name}'")).join(", "))),
            15 => json!({ "content": [{ "type": "text", "text": "Ran in 3 ms" }, { "type": "text", "text": json!(records).to_string() }, { "type": "text", "text": "(done)" }] }),
            16 => json!({ "code": -32000, "message": "failed", "data": records }),
            _ => text(&json!([{ "command": "SELECT", "rows": records }]).to_string()),
        };
        let (released, screened) = screened(&database("max_rows = 10", "read", "[]", None), true, &result).unwrap();
        let kept = released.to_string().matches("row").count() - usize::from(matches!(form, 2 | 9));
        prop_assert_eq!((kept, screened.findings.cut_from), (count.min(10), (count > 10).then_some(count as u64)));
        prop_assert!(screened.findings.rows >= kept as u64 && screened.findings.rows <= kept.max(2) as u64);
    }
}
