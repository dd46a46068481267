use callgate_policy::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;

fn source(settings: &str, tool: &str) -> Result<Bundle, Problems> {
    let manifest = format!(
        "timezone = \"Europe/Warsaw\"\n[agent.a]\ntools = [\"*\"]\n[upstream.up]\n{settings}\n[upstream.up.tool.t]\n{tool}"
    );
    compile(Source { manifest, ..Source::default() })
}

fn reading(statement: &str, more: &str) -> Result<Bundle, Problems> {
    source("postgres = { env = \"URL\" }", &format!("effect = \"read\"\nstatement = '''{statement}'''\n{more}"))
}

/// At noon on Monday 2027-03-29, the day after the clocks go forward.
fn effective(bundle: &Bundle, arguments: Value) -> Result<(Value, usize), Reason> {
    let noon = "2027-03-29T09:59:59Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let call = call("up.t", arguments);
    let findings = inspect(bundle, &call, &Facts { received_ms: Some(noon), ..Facts::default() });
    findings.schema.map_or(Ok((findings.effective.unwrap_or(call.arguments), findings.clamped.len())), |refusal| {
        Err(refusal.reason)
    })
}

#[test]
fn a_tool_that_could_write_does_not_exist() {
    for statement in [
        "DELETE FROM t",
        "WITH x AS (UPDATE t SET a = 1 RETURNING a) TABLE x",
        "SELECT 1 INTO u",
        "SELECT * FROM t FOR UPDATE",
    ] {
        assert_fails(reading(statement, ""), &["writes or may write"]);
    }
    assert_fails(reading("SELECT 1; COMMIT; DELETE FROM t", ""), &["more than one"]);
    assert_fails(reading("SELECT * FROM pg_read_file('x')", ""), &["not known to only read"]);
    assert_fails(source("sqlite = \"a.db\"", "effect = \"write\"\nstatement = \"SELECT 1\""), &["only reads"]);
    let writer = |more: &str| source("sqlite = \"a.db\"\nwrites = true", &format!("effect = \"write\"\n{more}"));
    assert_fails(writer("statement = \"DELETE FROM t\"\napproval = false"), &["cannot do without approval"]);
    assert_fails(writer("statement = \"DROP TABLE t\""), &["more than rows"]);
    assert_fails(writer("free_sql = true"), &["free SQL"]);
    let shared = "postgres = { env = \"URL\" }\nwrites = true\n[upstream.r]\npostgres = { env = \"URL\" }";
    assert_fails(
        source(shared, "effect = \"write\"\nstatement = \"DELETE FROM t\""),
        &["credentials of one that only reads"],
    );
    assert_fails(source("postgres = \"postgres://a:secret@db/ops\"", "effect = \"read\""), &["is a credential"]);
}

#[test]
fn a_scope_that_could_be_escaped_does_not_load() {
    let scope = "scope = { attribute = \"sites\", column = \"site\" }";
    for statement in [
        "SELECT site, count(*) FROM t GROUP BY site",
        "SELECT site FROM t LIMIT 5",
        "SELECT site, (SELECT a FROM t) FROM t",
    ] {
        assert_fails(reading(statement, scope), &["outside the user's scope"]);
    }
    assert_fails(reading("SELECT a FROM t", "scope.attribute = \"sites\""), &["outside the user's scope"]);
    assert_fails(
        reading("SELECT 1 WHERE a IN (:sites)", &format!("{scope}\nparams.sites.type = \"string\"")),
        &["must not set it"],
    );
    assert_fails(reading("SELECT 1", "scope = { attribute = \"a\", setting = \"role\" }"), &["one of your own"]);
    let mirrored = |table: &str, tool: &str| {
        source(
            &format!("sqlite = \"a.db\"\nmirror.table.t = {{ statement = \"SELECT * FROM t\"{table} }}"),
            &format!("effect = \"read\"\n{tool}"),
        )
    };
    assert_fails(mirrored("", &format!("statement = \"SELECT site FROM t\"\n{scope}")), &["no scoped table"]);
    assert_fails(mirrored(", scope.attribute = \"sites\"", "statement = \"SELECT 1\""), &["does not survive a copy"]);
    assert_fails(mirrored(&format!(", {scope}"), "free_sql = true"), &["scoped tables"]);
    assert_fails(
        mirrored(&format!(", {scope}"), "statement = 'WITH t AS (SELECT * FROM \"copy:t\") SELECT * FROM t'"),
        &["not mirrored"],
    );
    assert_fails(
        reading("SELECT 1 WHERE a IN (:sites)", &format!("{scope}\n[user.anna]\nsite = \"waw\"")),
        &["did you mean `sites`"],
    );
}

#[test]
fn parameters_are_found_outside_strings_comments_and_casts_and_must_match_their_declarations() {
    let statement =
        "SELECT ':a', \":b\", $$:c$$, 'ż'::text /* :d */ FROM t -- :e\r\nWHERE x = :x::int AND y IN ( :ys ) AND z = :x";
    let bundle =
        reading(statement, "params.x.type = \"integer\"\nparams.ys = { type = \"array\", items.type = \"string\" }")
            .unwrap();
    let Some(Declared { action: Action::Statement(template), .. }) = &bundle.tools()[0].runs else { panic!() };
    let (text, values) = template.bind(|slot| if slot.spreads { vec![2, 3] } else { vec![1] });
    assert_eq!((text, values), (statement.replace(":x", "$1").replace(":ys )", "$2, $3)"), vec![1, 2, 3]));
    assert_eq!(effective(&bundle, json!({ "x": 1, "ys": [1] })), Err(Reason::SchemaInvalid));
    assert_eq!(effective(&bundle, json!({ "x": 1 })), Err(Reason::SchemaInvalid), "a parameter is required by default");
    assert_fails(reading("SELECT :stauts", "params.status.type = \"string\""), &["did you mean `status`"]);
    assert_fails(reading("SELECT 1", "params.status.type = \"string\""), &["never uses"]);
    assert_fails(reading("SELECT $1", ""), &["positional"]);
    assert_fails(
        reading("SELECT :n", "params.n = { type = \"integer\", maximum = 1, default = 2 }"),
        &["`default` does not fit"],
    );
}

#[test]
fn a_time_range_is_read_in_the_manifests_zone_and_cut_to_its_span() {
    let bundle = reading("SELECT :from, :to", "range = { from = \"from\", to = \"to\", max = \"7d\" }").unwrap();
    for (given, from, to, cut) in [
        (json!({}), "03-22T10:00:00", "03-29T10:00:00", 1),
        (json!({ "from": null, "to": "now" }), "03-22T10:00:00", "03-29T10:00:00", 1),
        (json!({ "from": "5y" }), "03-22T10:00:00", "03-29T10:00:00", 1),
        (json!({ "from": "24h" }), "03-28T10:00:00", "03-29T10:00:00", 0),
        (json!({ "from": "yesterday", "to": "Yesterday" }), "03-27T23:00:00", "03-28T22:00:00", 0),
        (json!({ "from": "2022-01-01", "to": "2027-01-10" }), "01-03T23:00:00", "01-10T23:00:00", 1),
        (
            json!({ "from": "2027-03-29 08:30", "to": "2027-03-29T09:00:00+01:00" }),
            "03-29T06:30:00",
            "03-29T08:00:00",
            0,
        ),
    ] {
        let (arguments, clamped) = effective(&bundle, given.clone()).unwrap();
        assert_eq!(
            (arguments, clamped),
            (json!({ "from": format!("2027-{from}Z"), "to": format!("2027-{to}Z") }), cut),
            "{given}"
        );
    }
    for bad in [
        json!({ "from": "01/02/2027" }),
        json!({ "from": 5 }),
        json!({ "from": "today", "to": "yesterday" }),
        json!({ "from": "now", "to": "1h" }),
    ] {
        assert_eq!(effective(&bundle, bad), Err(Reason::SchemaInvalid));
    }
}

#[test]
fn coercion_is_opt_in_and_never_guesses() {
    let with = |param: &str| reading("SELECT 1 WHERE a IN (:v)", &format!("params.v = {{ {param} }}")).unwrap();
    let coerced = |param: &str, value: Value| {
        effective(&with(&format!("{param}, coerce = true")), json!({ "v": value }))
            .ok()
            .map(|(mut all, _)| all["v"].take())
    };
    assert!(effective(&with("type = \"integer\""), json!({ "v": "5" })).is_err());
    for text in ["05", " 5", "5.5", "0x5", "5 ", "five", "null", "1,5"] {
        assert_eq!(coerced("type = \"integer\"", json!(text)), None, "{text}");
    }
    assert_eq!(coerced("type = \"boolean\"", json!("true")), Some(json!(true)));
    assert_eq!(coerced("type = \"string\"", exact("1.50")), Some(json!("1.50")));
    let list = "type = \"array\", items.type = \"integer\", maxItems = 2, clamp = true";
    assert_eq!(
        [json!("7"), json!("[1, 2]"), json!(["1", 2, 3])].map(|value| coerced(list, value).unwrap()),
        [json!([7]), json!([1, 2]), json!([1, 2])]
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_coerced_number_keeps_every_digit_and_a_clamped_one_is_within_its_limits(number: i128) {
        let bundle = reading("SELECT :a, :b", "params.a = { type = \"integer\", coerce = true }\nparams.b = { type = \"integer\", minimum = -9, maximum = 9, clamp = true }").unwrap();
        let (arguments, clamped) = effective(&bundle, exact(&format!(r#"{{"a":"{number}","b":{}}}"#, number % 20))).unwrap();
        prop_assert_eq!(arguments.to_string(), format!(r#"{{"a":{number},"b":{}}}"#, (number % 20).clamp(-9, 9)));
        prop_assert_eq!(clamped, usize::from((number % 20).abs() > 9));
    }
}

#[test]
fn a_range_on_sqlite_must_say_how_times_are_stored() {
    let with = |format: &str| {
        let range = format!("range = {{ from = \"from\", to = \"to\", max = \"7d\"{format} }}");
        source("sqlite = \"a.db\"", &format!("effect = \"read\"\nstatement = \"SELECT :from, :to\"\n{range}"))
    };
    assert!(with("").is_err());
    assert!(with(", format = \"sql\"").is_ok());
}

#[test]
fn null_for_an_optional_parameter_leaves_it_out() {
    let bundle = reading("SELECT :n", "params.n = { type = \"integer\", required = false }").unwrap();
    assert_eq!(effective(&bundle, json!({ "n": null })), Ok((json!({}), 0)));
}

#[test]
fn a_question_about_another_site_is_refused_and_not_answered_with_nothing() {
    let settings = "params.site.type = \"string\"\nscope.attribute = \"sites\"\n[user.anna]\nsites = [\"waw\"]";
    let bundle = reading("SELECT count(*) FROM t WHERE site IN (:sites) AND site = :site", settings).unwrap();
    let about = |site| {
        judge(&bundle, &Call { caller: caller("a", Some("anna"), None), ..call("up.t", json!({ "site": site })) })
            .reason()
    };
    assert_eq!([about("waw"), about("WAW"), about("krk")], [Reason::Allowed, Reason::Allowed, Reason::ScopeUser]);
}
