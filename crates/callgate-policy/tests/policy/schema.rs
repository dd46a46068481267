use serde_json::{Value, json};

use crate::rig::*;

fn tool(schema: Value) -> callgate_policy::Bundle {
    one_tool("effect = \"read\"", schema, "", None).unwrap()
}

#[test]
fn an_undeclared_argument_is_refused_unless_the_schema_invites_it() {
    let with = |extra: Value| {
        let mut schema = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
        schema.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        tool(schema)
    };
    assert_eq!(reason(&with(json!({})), json!({ "x_1": 1 })), "schema-undeclared");
    assert!(message(&with(json!({})), json!({ "cty": 1 })).contains("Did you mean `city`?"));
    assert_eq!(reason(&with(json!({ "additionalProperties": true })), json!({ "x_1": 1 })), "allowed");
    assert_eq!(
        reason(&with(json!({ "additionalProperties": { "type": "string" } })), json!({ "x_1": 1 })),
        "schema-invalid"
    );
    let patterned = with(json!({ "patternProperties": { "^x_": {} } }));
    assert_eq!(reason(&patterned, json!({ "x_1": 1 })), "allowed");
    assert_eq!(reason(&patterned, json!({ "y_1": 1 })), "schema-undeclared");
    assert_eq!(reason(&with(json!({ "allOf": [{ "properties": { "x_1": {} } }] })), json!({ "x_1": 1 })), "allowed");
}

#[test]
fn absent_arguments_read_as_an_empty_object_and_other_types_are_refused() {
    let bundle = tool(json!({ "type": "object" }));
    assert_eq!(reason(&bundle, Value::Null), "allowed");
    assert_eq!(reason(&bundle, json!([])), "schema-invalid");
}

#[test]
fn a_refusal_names_the_field_and_what_would_be_valid_but_not_the_value() {
    let item = takes(
        json!({ "unit": { "enum": ["kg", "l"] }, "count": { "anyOf": [{ "type": "integer" }, { "type": "null" }] } }),
    );
    let bundle = tool(takes(json!({ "items": { "type": "array", "items": item }, "city": { "type": "string" } })));
    let told = message(&bundle, json!({ "items": [{ "unit": "hunter2", "count": "hunter2" }] }));
    for part in [
        "`items[0].unit` must be one of \"kg\", \"l\".",
        "`items[0].count` must be of type integer, or be of type null.",
        "`city` is required (a string).",
    ] {
        assert!(told.contains(part), "{told}");
    }
    assert!(!told.contains("hunter2"));
}

#[test]
fn local_and_recursive_references_work_and_a_remote_one_switches_off_only_its_tool() {
    let tree = json!({ "$ref": "#/$defs/node", "$defs": { "node": { "type": "object", "properties": { "n": { "type": "integer" }, "next": { "$ref": "#/$defs/node" } } } } });
    let remote = json!({ "properties": { "a": { "$ref": "https://example.com/schema.json" } } });
    let manifest = "tool.t.effect = \"read\"\ntool.remote.effect = \"read\"\n[agent.a]\ntools = [\"up.*\"]";
    let bundle = load(manifest, json!({ "t": tree, "remote": remote }), None).unwrap();
    assert_eq!(reason(&bundle, json!({ "next": { "next": { "n": 1 } } })), "allowed");
    assert_eq!(reason(&bundle, json!({ "next": { "next": { "n": "1" } } })), "schema-invalid");
    assert_eq!(judge(&bundle, &call("up.remote", json!({}))).reason().as_str(), "schema-unusable");
    assert!(bundle.validate().unwrap()[0].message.contains("`up.remote` is switched off"));
}

#[test]
fn the_manifest_tightens_a_schema_and_clients_are_shown_the_result() {
    let pinned = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": { "n": { "type": "number" } },
        "properties": { "n": { "$ref": "#/definitions/n" }, "mode": { "enum": ["a", "b"], "default": "b" }, "tags": { "type": "array", "items": { "type": "string" } } },
    });
    let params = r#"params = { n.maximum = 10, mode.enum = ["a"], tags.maxItems = 2, "tags[]".maxLength = 3 }"#;
    let bundle = one_tool(&format!("effect = \"read\", {params}"), pinned.clone(), "", None).unwrap();
    assert_eq!(reason(&bundle, json!({ "n": 10, "mode": "a", "tags": ["abc", "d"] })), "allowed");
    assert!(message(&bundle, json!({})).starts_with("`mode` is required"));
    for refused in [
        exact(r#"{"mode":"a","n":10.0000000000000000001}"#),
        json!({ "mode": "b" }),
        json!({ "mode": "a", "tags": ["a", "b", "c"] }),
        json!({ "mode": "a", "tags": ["abcd"] }),
    ] {
        assert_eq!(reason(&bundle, refused), "schema-invalid");
    }
    let shown = &bundle.tool("up.t").unwrap().definition("t")["inputSchema"]["properties"];
    assert_eq!(shown["mode"], json!({ "enum": ["a"] }));
    assert_eq!(shown["tags"], json!({ "type": "array", "items": { "type": "string", "maxLength": 3 }, "maxItems": 2 }));
    assert_fails(one_tool(r#"effect = "read", params.mode.enum = ["c"]"#, pinned, "", None), &["would loosen"]);
}

#[test]
fn formats_are_not_checked_and_look_ahead_patterns_are() {
    let bundle = tool(
        json!({ "$schema": "http://json-schema.org/draft-07/schema#", "properties": { "day": { "format": "date" }, "word": { "pattern": "^(?!x)[a-z]+$" } } }),
    );
    assert_eq!(reason(&bundle, json!({ "day": "tomorrow", "word": "abc" })), "allowed");
    assert_eq!(reason(&bundle, json!({ "word": "xyz" })), "schema-invalid");
}

#[test]
fn a_limit_is_not_evaded_by_type_null_or_letter_case() {
    let pinned = json!({ "properties": { "n": { "type": ["integer", "string", "null"] }, "o": { "properties": { "k": { "type": "integer" } } } } });
    let under =
        |params: &str| one_tool(&format!("effect = \"read\", params = {{ {params} }}"), pinned.clone(), "", None);
    let optional = under(r#"n.maximum = 9, "o.k".maximum = 9"#).unwrap();
    assert_eq!([json!({ "n": 9 }), json!({ "n": null })].map(|arguments| reason(&optional, arguments)), ["allowed"; 2]);
    assert_eq!(
        [json!({ "n": "99" }), json!({ "o": { "K": 99 } })].map(|arguments| reason(&optional, arguments)),
        ["schema-invalid", "schema-undeclared"]
    );
    assert_eq!(reason(&under("n.required = true").unwrap(), json!({ "n": null })), "schema-invalid");
    assert_fails(under(r#""o.k".maxLength = 3"#), &["limits a string"]);
}

#[test]
fn deep_choices_and_long_lists_are_judged_without_blowing_up() {
    let branch = |op| json!({ "type": "object", "properties": { "args": { "items": { "$ref": "#/$defs/n" } }, "op": { "const": op } } });
    let node = json!({ "anyOf": [branch("and"), branch("or"), branch("xor"), { "type": "string" }] });
    let bundle = tool(
        json!({ "properties": { "filter": { "$ref": "#/$defs/n" }, "ids": { "uniqueItems": true } }, "$defs": { "n": node } }),
    );
    for (leaf, expected) in [(json!("a"), "allowed"), (json!(1), "schema-invalid")] {
        let filter = (0..30).fold(leaf, |inner, _| json!({ "args": [inner], "op": "xor" }));
        assert_eq!(reason(&bundle, json!({ "filter": filter })), expected);
    }
    let ids: Vec<_> = (0..20_000).map(|n| format!("1.{n:040}")).collect();
    assert_eq!(reason(&bundle, exact(&format!("{{\"ids\":[{}]}}", ids.join(",")))), "allowed");
    assert!(message(&bundle, exact(r#"{"ids":[{"a":1,"b":2},{"b":2.0,"a":1}]}"#)).contains("no item twice"));
}
