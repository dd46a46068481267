use callgate_policy::{Bundle, Call};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;

fn forbidding(condition: &str, properties: Value) -> Bundle {
    let rules = format!("{PERMIT}@id(\"r\") forbid (principal, action, resource) when {{ {condition} }};");
    one_tool("effect = \"write\"", takes(properties), "", Some(&rules)).unwrap()
}

fn number() -> Value {
    json!({ "type": "number" })
}

#[test]
fn with_no_rule_file_the_manifest_decides_and_with_one_a_permit_is_needed() {
    let under = |rules| reason(&one_tool("effect = \"read\"", json!({}), "", rules).unwrap(), json!({}));
    assert_eq!(under(None), "allowed");
    assert_eq!(under(Some("// nothing yet")), "policy-no-permit");
    assert_eq!(under(Some("permit (principal, action in Action::\"write\", resource);")), "policy-no-permit");
    assert_eq!(under(Some("permit (principal, action in Action::\"read\", resource);")), "allowed");
}

#[test]
fn a_rule_that_errors_denies() {
    let bundle = forbidding("context.args.n + 1 < 0", json!({ "n": number() }));
    assert_eq!(reason(&bundle, json!({ "n": 1 })), "allowed");
    let decision = judge(&bundle, &call("up.t", json!({ "n": i64::MAX })));
    assert_eq!((decision.reason().as_str(), &*decision.rules[0]), ("policy-error", "r"));
}

#[test]
fn approval_is_asked_only_for_what_the_other_rules_allow() {
    let ask = "@approval(\"finance\") @reason(\"It is large.\") forbid (principal, action, resource) when { context.args.n > 500 };";
    let under = |rules: &str| one_tool("effect = \"write\"", takes(json!({ "n": number() })), "", Some(rules)).unwrap();
    let bundle = under(&format!("{PERMIT}{ask}"));
    assert_eq!(
        [reason(&bundle, json!({ "n": 500 })), reason(&bundle, json!({ "n": 500.01 }))],
        ["allowed", "approval-pending"]
    );
    assert!(message(&bundle, json!({ "n": 501 })).contains("Rule `rules.cedar:2` asks for approval: It is large."));
    assert_eq!(reason(&under(ask), json!({ "n": 501 })), "policy-no-permit");
}

#[test]
fn consequential_effects_need_approval_unless_the_tool_says_otherwise() {
    let under = |settings: &str| reason(&one_tool(settings, json!({}), "", None).unwrap(), json!({}));
    for effect in ["delete", "send", "execute"] {
        assert_eq!(under(&format!("effect = \"{effect}\"")), "approval-pending");
        assert_eq!(under(&format!("effect = \"{effect}\", approval = false")), "allowed");
    }
    assert_eq!(
        [under("effect = \"write\""), under("effect = \"read\", approval = true")],
        ["allowed", "approval-pending"]
    );
}

#[test]
fn values_that_no_rule_reads_never_get_a_call_refused() {
    let bundle = forbidding("context.args.n > 5", json!({ "n": number(), "other": {} }));
    for other in [
        "null",
        "1.5",
        "1e400",
        "[1, \"a\", null]",
        r#"{"__entity":{"type":"Agent","id":"a"}}"#,
        r#"{"__extn":{"fn":"x"}}"#,
    ] {
        assert_eq!(reason(&bundle, exact(&format!(r#"{{"n":5.0,"other":{other}}}"#))), "allowed");
    }
}

#[test]
fn an_argument_cannot_pose_as_an_entity_and_null_reads_as_absent() {
    let bundle = forbidding("context.args.v like \"*__entity*\"", json!({ "v": {} }));
    assert_eq!(reason(&bundle, json!({ "v": { "__entity": { "type": "Agent", "id": "a" } } })), "policy-forbid");
    let bundle =
        forbidding("context.args has v && context.args.v > 1", json!({ "v": { "type": ["integer", "null"] } }));
    assert_eq!(
        [reason(&bundle, json!({ "v": null })), reason(&bundle, json!({ "v": 2 }))],
        ["allowed", "policy-forbid"]
    );
}

#[test]
fn fractions_and_huge_numbers_are_compared_with_all_their_digits() {
    let under =
        |condition, n: &str| reason(&forbidding(condition, json!({ "n": number() })), exact(&format!("{{\"n\":{n}}}")));
    assert_eq!(under("context.args.n > 500", "500.000000000000000000001"), "policy-forbid");
    assert_eq!(under("context.args.n >= 500", "499.999999999999999999999"), "allowed");
    assert_eq!(under("context.args.n > 0 && context.args.n < 1", "0.5"), "policy-forbid");
    assert_eq!(under("context.args.n > 500", "18446744073709551616"), "policy-forbid");
    assert_eq!(under("context.args.n == 9007199254740993", "9007199254740992"), "allowed");
    assert_eq!(under("context.args.n == 500", "5e2"), "policy-forbid");
    assert_eq!(under("![0, 1].contains(context.args.n)", "0.5"), "policy-forbid");
    assert_eq!(under("(if context.task == \"\" then context.args.n else 0) > 1", "0.5"), "policy-error");
}

#[test]
fn rules_see_the_caller_the_tool_and_its_targets() {
    let manifest = r#"tool.t = { effect = "read", category = "web", targets = { url = "url" } }
        [agent.a]
        tools = ["up.t"]
        hosts = ["*"]
        groups = ["bots"]
        task.nightly = {}
        [user.anna]
        groups = ["interns"]"#;
    let conditions = [
        "principal in Group::\"bots\" && principal == Agent::\"a\"",
        "resource in Category::\"web\" && resource in Upstream::\"up\" && resource.effect == \"read\"",
        "action == Action::\"up.t\" && action in Action::\"read\"",
        "context.user.name == \"anna\" && context.user.groups.contains(\"interns\") && context.task == \"nightly\"",
        "context.targets.hosts == [\"example.com\"] && context.environment == \"production\" && !context.session.elevated",
    ];
    for condition in conditions {
        let rules = format!("permit (principal, action, resource) when {{ {condition} }};");
        let bundle = load(manifest, json!({ "t": takes(json!({ "url": {} })) }), Some(&rules)).unwrap();
        let call = Call {
            caller: caller("a", Some("anna"), Some("nightly")),
            ..call("up.t", json!({ "url": "https://EXAMPLE.com/a" }))
        };
        assert_eq!(judge(&bundle, &call).reason().as_str(), "allowed", "{condition}");
    }
}

#[test]
fn time_is_local_to_the_named_zone_in_winter_and_summer() {
    let bundle = forbidding("context.time.weekday == \"saturday\" && context.time.hour == 0", json!({}));
    let at = |time| judge_at(&bundle, &call("up.t", json!({})), time).0.reason().as_str();
    assert_eq!([at("2027-01-01T22:30:00Z"), at("2027-01-01T23:30:00Z")], ["allowed", "policy-forbid"]);
    assert_eq!([at("2027-07-02T22:30:00Z"), at("2027-07-02T23:30:00Z")], ["policy-forbid", "allowed"]);
}

#[test]
fn a_rule_judges_an_absent_argument_by_its_default() {
    let schema = json!({ "properties": { "env": { "type": "string", "default": "production" } } });
    let under = |condition| {
        let rules = format!("{PERMIT}forbid (principal, action, resource) when {{ {condition} }};");
        reason(&one_tool("effect = \"write\"", schema.clone(), "", Some(&rules)).unwrap(), json!({}))
    };
    assert_eq!(under("context.args has env && context.args.env == \"production\""), "policy-forbid");
    assert_eq!(under("context.args has env"), "allowed");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn arithmetic_on_cents_agrees_with_integers(cents in -300_i64..300, count in 0_i64..4, limit in -3_i64..4, operator in 0_usize..6) {
        let (left, right) = (cents * count, limit * 100);
        let (symbol, holds) = [("<", left < right), ("<=", left <= right), (">", left > right), (">=", left >= right), ("==", left == right), ("!=", left != right)][operator];
        let bundle = forbidding(&format!("context.args.price * context.args.count {symbol} {limit}"), json!({ "price": number(), "count": number() }));
        let arguments = exact(&format!(r#"{{"price":{cents}e-2,"count":{count}}}"#));
        prop_assert_eq!(reason(&bundle, arguments), if holds { "policy-forbid" } else { "allowed" });
    }

    /// A new bundle has nothing remembered, so its ruling is Cedar's own.
    #[test]
    fn a_remembered_ruling_is_the_one_that_cedar_would_make(conditions in prop::collection::vec(condition(), 1..4), calls in prop::collection::vec(arguments(), 12)) {
        let forbid = |condition: &String| format!("forbid (principal, action, resource) when {{ {condition} }};\n");
        let rules = format!("{PERMIT}@approval {}", conditions.iter().map(forbid).collect::<String>());
        let mut schema = takes(json!({ "n": number(), "m": number(), "s": { "type": "string" }, "any": {}, "flag": { "type": "boolean" }, "tags": { "type": "array", "items": { "type": "string" } } }));
        schema["properties"]["o"] = json!({ "type": ["object", "null"], "properties": { "k": { "type": ["integer", "null"] } } });
        let warm = one_tool("effect = \"read\"", schema, "[agent.b]\ntools = [\"*\"]", Some(&rules)).unwrap();
        for (agent, arguments) in calls {
            let call = Call { caller: caller(agent, None, None), ..call("up.t", arguments) };
            let cold = Bundle::restore(warm.source().clone(), warm.site().clone()).unwrap();
            prop_assert_eq!(judge(&warm, &call), judge(&cold, &call));
        }
    }
}

fn condition() -> impl Strategy<Value = String> {
    let test = prop_oneof![
        "context\\.args\\.n (<|<=|>|>=|==|!=) (-1|0|1|context\\.args\\.m|context\\.args\\.m \\+ 1)",
        "(0|1) (<|==) context\\.args\\.n",
        "context\\.args\\.(s|any) (like \"(a|b|\\*|\\\\\\*){0,4}\"|== \"[ab1]{0,2}\")",
        "\\[\"a\", \"ab\"\\]\\.(contains\\(context\\.args\\.s\\)|containsAll\\(context\\.args\\.tags\\))",
        "context\\.args\\.tags\\.(contains\\(\"[ab]\"\\)|contains(Any|All)\\(\\[\"a\", \"b\"\\]\\)|isEmpty\\(\\))",
        "context\\.args has o( && context\\.args\\.o has k( && context\\.args\\.o\\.k > 0)?)?",
        "context\\.args has o\\.k|context\\.args\\.flag|principal == Agent::\"b\"",
    ];
    (test.clone(), "&&|\\|\\|", "!?", test)
        .prop_map(|(left, operator, not, right)| format!("({left}) {operator} {not}({right})"))
}

fn arguments() -> impl Strategy<Value = (&'static str, Value)> {
    let text = r#"\{"n":(-1|0|0\.5|1|1\.0|2),"m":(0|1),"s":"[ab*]{0,3}","any":("a"|1|"1"),"flag":(true|false),"tags":\[("[abc]"(,"b")?)?\](,"o":(null|\{\}|\{"k":(0|1|null)\}))?\}"#;
    (prop::sample::select(vec!["a", "b"]), text.prop_map(|text| exact(&text)))
}
