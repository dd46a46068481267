use callgate_policy::{Bundle, Call, ToolRef};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;

/// A tool whose argument `v` is a target of this kind.
fn guarded(effect: &str, kind: &str, lists: &str) -> Bundle {
    let settings = format!("effect = \"{effect}\", approval = false, targets = {{ v = \"{kind}\" }}");
    one_tool(&settings, json!({ "properties": { "v": {} } }), lists, None).unwrap()
}

#[track_caller]
fn assert_all(bundle: &Bundle, expected: &str, values: &[&str]) {
    for value in values {
        assert_eq!(reason(bundle, json!({ "v": value })), expected, "{value}");
    }
}

fn effective(bundle: &Bundle, arguments: Value) -> Option<Value> {
    judge_at(bundle, &call("up.t", arguments), "2027-01-04T10:00:00Z").1.effective
}

#[test]
fn an_unknown_tool_and_an_ungranted_one_get_the_same_refusal_before_any_validation() {
    let manifest =
        "tool.t.effect = \"read\"\ntool.w.effect = \"write\"\n[agent.a]\ntools = [\"up.*\"]\nread_only = true";
    let bundle = load(manifest, json!({ "t": {}, "w": takes(json!({ "x": {} })) }), None).unwrap();
    let unknown = judge(&bundle, &call("up.nothing", json!({})));
    assert_eq!(unknown.reason().as_str(), "scope-tool");
    assert_eq!(judge(&bundle, &call("up.w", json!({}))), unknown);
    assert_eq!(judge(&bundle, &Call { tool: ToolRef::Name("up.t".into()), ..call("", json!({})) }), unknown);
}

#[test]
fn a_task_only_narrows_its_agent() {
    let bundle = guarded(
        "read",
        "path",
        "paths = [\"docs/**\"]\ntask.wide.paths = [\"**\"]\ntask.narrow.paths = [\"docs/a/**\"]\ntask.idle.tools = []",
    );
    let under = |task, path| {
        judge(&bundle, &Call { caller: caller("a", None, Some(task)), ..call("up.t", json!({ "v": path })) })
            .reason()
            .as_str()
    };
    assert_eq!([under("wide", "docs/x.md"), under("wide", "x.md")], ["allowed", "scope-path"]);
    assert_eq!([under("narrow", "docs/a/x.md"), under("narrow", "docs/x.md")], ["allowed", "scope-path"]);
    assert_eq!([under("idle", "docs/x.md"), under("other", "docs/x.md")], ["scope-tool", "scope-caller"]);
}

#[test]
fn the_caller_states_no_rights() {
    let bundle = one_tool("effect = \"read\"", json!({}), "require_user = true", None).unwrap();
    assert_eq!(reason(&bundle, json!({})), "scope-caller");
    let claiming = |change: fn(&mut Call)| {
        let mut call = Call { caller: caller("a", Some("anna"), None), ..call("up.t", json!({})) };
        change(&mut call);
        judge(&bundle, &call).reason().as_str()
    };
    assert_eq!(claiming(|call| call.claims.agent = Some("a".into())), "allowed");
    assert_eq!(claiming(|call| call.claims.agent = Some("admin".into())), "scope-caller");
    assert_eq!(claiming(|call| call.claims.elevated = true), "approval-claim");
    assert_eq!(claiming(|call| call.claims.approval = Some("x".into())), "approval-claim");
}

#[test]
fn a_declared_target_with_no_grant_is_refused() {
    for (kind, value) in [("path", "a.md"), ("url", "https://example.com"), ("email", "a@example.com"), ("name", "a")] {
        assert_all(&guarded("read", kind, ""), "scope-target", &[value]);
    }
}

#[test]
fn paths_match_by_whole_components_and_exclusions_win() {
    let lists = r#"paths = ["docs/**", "src/*.rs", "~/notes", "/data/**", "app/[id]/**", "!**/.env", "!secrets", "!*.{pem,key}", "!docs/café/**"]"#;
    let bundle = guarded("read", "path", lists);
    assert_all(
        &bundle,
        "allowed",
        &["docs", "docs/a/b.md", "src/a.rs", "~/notes/x/y.md", "/data/x.csv", "docs/.envoy", "app/[id]/page.tsx"],
    );
    assert_all(
        &bundle,
        "scope-path",
        &["docs-private/a.md", "docsx", "src/a/b.rs", "src/a.py", "/home/a/notes2", "DOCS/a.md", "/datax"],
    );
    let excluded = [
        "docs/.env",
        "docs/a/.ENV",
        "docs/.env ",
        "docs/.env/x",
        "/data/.env",
        "docs/secrets/x.md",
        "/data/a.pem",
        "docs/cafe\u{301}/a.md",
    ];
    assert_all(&bundle, "scope-path", &excluded);
    assert_eq!(effective(&bundle, json!({ "v": "~/notes/a.md" })), Some(json!({ "v": "/home/a/notes/a.md" })));
}

#[test]
fn a_folder_that_leads_to_an_excluded_path_cannot_be_moved() {
    let lists = r#"paths = ["**", "!docs/private/**", "!teams/*/hr", "!**/.env"]"#;
    assert_all(&guarded("write", "path", lists), "scope-path", &["docs", "teams", "teams/red"]);
    assert_all(&guarded("write", "path", lists), "allowed", &["docs/public", "teams/list.md", "src"]);
    assert_all(&guarded("read", "path", lists), "allowed", &["docs", "teams/red"]);
}

#[test]
fn no_grant_reaches_callgates_own_files() {
    let own =
        ["callgate.toml", "callgate.lock", "new.cedar", "NEW.CEDAR", "/home/a/secrets/app", "/home/a/secrets", "/home"];
    for effect in ["write", "delete", "execute"] {
        assert_all(&guarded(effect, "path", "paths = [\"/**\"]"), "scope-protected", &own);
        assert_all(&guarded(effect, "path", "paths = [\"/**\"]"), "allowed", &["docs/x.cedar", "notes.md"]);
    }
    let reader = guarded("read", "path", "paths = [\"/**\"]");
    assert_all(&reader, "allowed", &own);
    assert_all(&reader, "scope-protected", &["~/state", "~/state/secret.key"]);
    let undeclared = one_tool("effect = \"write\"", takes(json!({ "path": { "type": "string" } })), "", None).unwrap();
    assert_eq!(reason(&undeclared, json!({ "path": "callgate.toml" })), "scope-protected");
    assert_eq!(
        (reason(&undeclared, json!({ "path": "a.md" })), effective(&undeclared, json!({ "path": "a.md" }))),
        ("allowed", None)
    );
    let git = one_tool(
        r#"effect = "write", targets = { repo_path = "path" }"#,
        takes(json!({ "repo_path": {} })),
        "paths = [\".\"]",
        None,
    );
    assert_eq!(reason(&git.unwrap(), json!({ "repo_path": "/home/a/secrets/app" })), "allowed");
}

#[test]
fn paths_on_another_machine_are_judged_by_their_text() {
    let manifest = "remote_paths = true\ntool.t = { effect = \"read\", targets = { v = \"path\" } }\n[agent.a]\ntools = [\"*\"]\npaths = [\"**\", \"/srv/**\", \"!**/.env\"]";
    let bundle = load(manifest, json!({ "t": { "properties": { "v": {} } } }), None).unwrap();
    assert_all(&bundle, "allowed", &["README.md", "/srv/a", "."]);
    assert_all(&bundle, "scope-path", &["/srv/../etc/hosts", "~/x", "C:/x", "a/.env", "/srv/.env", ".env"]);
    assert_all(&bundle, "scope-target", &["a/../../b", "a\\b"]);
    assert_eq!(effective(&bundle, json!({ "v": "a/./b/../c" })), Some(json!({ "v": "a/c" })));
}

#[test]
fn urls_are_judged_by_parsed_scheme_host_and_port() {
    let bundle = guarded(
        "send",
        "url",
        r#"hosts = ["*.example.com", "https://example.org:8443", "żółw.example", "!admin.example.com"]"#,
    );
    assert_all(
        &bundle,
        "allowed",
        &["https://a.example.com", "http://A.b.Example.com:80/x", "https://example.org:8443/", "https://żółw.example/"],
    );
    let outside = [
        "https://example.com/",
        "https://badexample.com/",
        "https://a.example.com.example.net/",
        "https://a.example.com@example.net/",
        "https://example.net/a.example.com",
        "https://a.example.com:8080/",
        "ftp://a.example.com/",
        "http://example.org:8443/",
        "https://example.org/",
        "https://admin.example.com./",
        "https://ADMIN.example.com/",
    ];
    assert_all(&bundle, "scope-host", &outside);
    assert_all(&bundle, "scope-target", &["a.example.com/x", "file:///etc/hosts", ""]);
    assert_eq!(effective(&bundle, json!({ "v": "https://a.example.com?q=é" })), None);
    assert_eq!(
        effective(&bundle, json!({ "v": "HTTPS://A.example.com:443" })),
        Some(json!({ "v": "https://a.example.com/" }))
    );
    assert_all(
        &bundle,
        "scope-target",
        &["https://a.example.com\\@example.net/", "https://a.example.com\t.example.net/"],
    );
}

#[test]
fn every_recipient_is_judged() {
    let bundle = guarded("send", "email", r#"emails = ["*@example.com", "!ceo@example.com"]"#);
    assert_all(&bundle, "allowed", &["Anna@Example.com", "a@example.com; \"Nowak, Jan\" <jan+x@example.com>", ""]);
    assert_all(
        &bundle,
        "scope-email",
        &["a@example.com, b@example.net", "a@example.com.example.net", "CEO@example.com", "a@sub.example.com"],
    );
    let unclear = [
        "b@example.net <a@example.com>",
        "b%example.net@example.com",
        "a@example.com\nBcc: b@example.net",
        "b@example.net a@example.com",
        "anna",
    ];
    assert_all(&bundle, "scope-target", &unclear);
}

#[test]
fn names_match_exactly_or_by_pattern() {
    let bundle = guarded("read", "name", r#"names = ["tickets", "acme/*", "!acme/Secret"]"#);
    assert_all(&bundle, "allowed", &["tickets", "acme/site"]);
    assert_all(&bundle, "scope-name", &["Tickets", "tickets2", "acme/a/b", "acme/..", "acme/secret"]);
}

#[test]
fn targets_are_found_in_lists_and_nested_objects_and_in_defaults() {
    let schema = json!({ "properties": { "pages": { "type": "array", "items": { "properties": { "url": {} } } }, "home": { "default": "https://example.net" } } });
    let bundle = one_tool(
        r#"effect = "read", targets = { "pages[].url" = "url", home = "url" }"#,
        schema,
        "hosts = [\"example.com\"]",
        None,
    )
    .unwrap();
    let (good, bad) = ("https://example.com", "https://example.net");
    assert_eq!(reason(&bundle, json!({ "home": good, "pages": [{ "url": good }, {}, { "url": [good] }] })), "allowed");
    assert!(
        message(&bundle, json!({ "home": good, "pages": [{ "url": good }, { "url": bad }] }))
            .starts_with("`pages[1].url` is")
    );
    assert_eq!(reason(&bundle, json!({ "home": good, "pages": [bad] })), "scope-host");
    assert_eq!(reason(&bundle, json!({ "home": good, "pages": [{ "URL": bad }] })), "schema-undeclared");
    assert_eq!(reason(&bundle, json!({ "home": { "href": bad } })), "scope-target");
    assert_eq!(reason(&bundle, json!({})), "scope-host");
}

#[test]
fn an_excluded_name_or_table_is_excluded_in_every_spelling() {
    let names = guarded("read", "name", r#"names = ["*", "!acme/secret", "!corp/*"]"#);
    assert_all(
        &names,
        "scope-name",
        &["acme/./secret", "acme/x/../secret", "acme/secret/", "/acme//secret", "corp/./x", "corp/x/y"],
    );
    assert_all(&names, "allowed", &["acme/secrets", "corporate/x"]);
    assert_all(
        &guarded("read", "table", r#"tables = ["*", "!klienci"]"#),
        "scope-table",
        &["public.klienci", "\"Klienci\"", "db.[klienci]"],
    );
}

#[test]
fn a_target_is_judged_at_every_depth_of_a_recursive_schema() {
    let node =
        json!({ "properties": { "path": { "type": "string" }, "children": { "items": { "$ref": "#/$defs/node" } } } });
    let schema = json!({ "properties": { "tree": { "$ref": "#/$defs/node" } }, "$defs": { "node": node } });
    let bundle =
        one_tool(r#"effect = "write", targets = { "tree.path" = "path" }"#, schema, "paths = [\"docs\"]", None)
            .unwrap();
    let tree = |path| json!({ "tree": { "path": "docs/a.md", "children": [{ "children": [{ "path": path }] }] } });
    assert_eq!([reason(&bundle, tree("docs/b.md")), reason(&bundle, tree("b.md"))], ["allowed", "scope-path"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_folder_grant_covers_exactly_the_paths_that_start_with_its_components(root in "[ab]{1,2}(/[ab]{1,2})?", path in "[ab]{1,2}(/[ab]{1,2}){0,3}") {
        let bundle = guarded("read", "path", &format!("paths = [\"{root}/**\"]"));
        prop_assert_eq!(reason(&bundle, json!({ "v": path })) == "allowed", std::path::Path::new(&path).starts_with(&root));
    }
}
