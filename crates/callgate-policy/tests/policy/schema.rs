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
    for refused in [
        exact(r#"{"n":10.0000000000000000001}"#),
        json!({ "mode": "b" }),
        json!({ "tags": ["a", "b", "c"] }),
        json!({ "tags": ["abcd"] }),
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
