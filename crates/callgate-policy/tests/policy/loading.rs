use callgate_policy::{Lock, Source};
use serde_json::json;

use crate::rig::*;

fn with_rules(rules: &str) -> Result<callgate_policy::Bundle, callgate_policy::Problems> {
    let schema = json!({ "properties": { "amount": { "type": "number" }, "path": { "type": "string" }, "note": { "type": "string" } }, "required": ["amount", "path"] });
    one_tool(
        r#"effect = "write", targets = { path = "path" }"#,
        schema,
        "paths = [\"**\"]",
        Some(&format!("{PERMIT}{rules}")),
    )
}

#[test]
fn a_misspelt_key_or_value_is_shown_with_its_line_and_the_fix() {
    assert_fails(
        one_tool(r#"effect = "read", aproval = true"#, json!({}), "", None),
        &["callgate.toml:5:", "did you mean `approval`?"],
    );
    assert_fails(one_tool(r#"effect = "raed""#, json!({}), "", None), &["callgate.toml:5:", "did you mean `read`?"]);
    assert_fails(
        one_tool(r#"effect = "read""#, json!({}), "path = [\"a\"]", None),
        &["callgate.toml:8:", "did you mean `paths`?"],
    );
    assert_fails(one_tool("", json!({}), "", None), &["does not declare its effect"]);
    assert_fails(load("tool.math.hypot = { effect = \"read\" }", json!({}), None), &["needs quotes"]);
}

#[test]
fn the_manifest_can_name_only_tools_and_arguments_that_exist() {
    let schema = takes(json!({ "path": { "type": "string" } }));
    assert_fails(
        one_tool(r#"effect = "read", targets = { pth = "path" }"#, schema, "", None),
        &["no argument `pth`", "did you mean `path`?"],
    );
    let granting = |tools| {
        load(&format!("tool.query = {{ effect = \"read\" }}\n[agent.a]\ntools = {tools}"), json!({ "query": {} }), None)
    };
    assert_fails(granting(r#"["up.qeury"]"#), &["did you mean `up.query`?"]);
    assert_fails(granting(r#"["query"]"#), &["starts with its upstream"]);
    assert_fails(granting("[]\ntask.x.tools = [\"up.query\"]"), &["can only narrow"]);
    assert_fails(
        load("tool.new = { effect = \"read\" }", json!({}), None),
        &["`up.new` is not pinned", "callgate pin"],
    );
}

#[test]
fn a_rule_that_could_never_match_fails_at_load() {
    let forbid = |condition| with_rules(&format!("forbid (principal, action, resource)\nwhen {{ {condition} }};"));
    assert_fails(forbid("context.args.amuont > 5"), &["rules.cedar:3:", "did you mean `amount`?"]);
    assert_fails(forbid("context.args has amuont || context.args.amount > 1"), &["did you mean `amount`?"]);
    assert_fails(forbid("context.enviroment == \"x\""), &["did you mean `environment`?"]);
    assert_fails(forbid("context.args.note == \"x\""), &["rules.cedar:3:", "has"]);
    assert_fails(forbid("context.args.amount like \"5*\""), &["rules.cedar:3:", "String"]);
    assert_fails(forbid("context.time.weekday == \"Sunday\""), &["did you mean `sunday`?"]);
    assert_fails(forbid("context.args.path like \"docs/*\""), &["absolute", "*/docs/*"]);
    assert_fails(forbid("context.args.path like \"~/x/*\""), &["like \"*/x/*\""]);
    assert_fails(forbid("context.targets.paths.contains(\"*.sh\")"), &["only `like`"]);
    assert_fails(forbid("context.args.path like \"*.{sh,py}\""), &["no other wildcard"]);
    assert_fails(forbid("resource.effect == \"wirte\""), &["did you mean `write`?"]);
    assert_fails(forbid("context.args.amount > 1.5"), &["no fractions"]);
    assert_fails(forbid("principal == Agent::\"b\""), &["unknown agent `b`"]);
    assert_fails(
        with_rules("forbid (principal, action == Action::\"up.tt\", resource);"),
        &["rules.cedar:2:", "did you mean `up.t`?"],
    );
    assert_fails(
        with_rules("forbid (principal, action == Action::\"write\", resource);"),
        &["rules.cedar:2:", "action in"],
    );
}

#[test]
fn faults_in_the_rule_file_itself_are_located() {
    assert_fails(with_rules("\nforbid (principal, action resource);"), &["rules.cedar:3:"]);
    assert_fails(with_rules("@aproval forbid (principal, action, resource);"), &["did you mean `@approval`?"]);
    assert_fails(with_rules("@approval permit (principal, action, resource);"), &["would ask nobody"]);
    assert_fails(
        with_rules(&"@id(\"x\") forbid (principal, action, resource);\n".repeat(2)),
        &["rules.cedar:3:", "two rules"],
    );
}

#[test]
fn a_rule_file_that_goes_missing_fails_the_load() {
    let mut lock = Lock::default();
    lock.rule_files.insert("rules.cedar".into());
    assert_fails(compile(Source { lock: Some(lock.render()), ..Source::default() }), &["`rules.cedar` is missing"]);
}

#[test]
fn an_argument_that_is_plainly_a_target_must_be_declared_or_marked_plain() {
    let text = json!({ "type": "string" });
    let cases = [
        (json!({ "outputPath": text }), "outputPath", "paths = []"),
        (json!({ "PDFPath": text }), "PDFPath", "paths = []"),
        (json!({ "outfile": text }), "outfile", "paths = []"),
        (json!({ "url_to_fetch": text }), "url_to_fetch", "hosts = []"),
        (json!({ "toAddresses": text }), "toAddresses", "emails = []"),
        (json!({ "file_name": text }), "file_name", "paths = []"),
        (
            json!({ "edits": { "type": "array", "items": takes(json!({ "file": text })) } }),
            "edits[].file",
            "paths = []",
        ),
        (json!({ "where": { "type": "string", "format": "uri" } }), "where", "hosts = []"),
        (
            json!({ "image_urls": { "anyOf": [{ "type": "array", "items": text }, { "type": "null" }] } }),
            "image_urls[]",
            "task.x.hosts = []",
        ),
        (json!({ "tableName": text }), "tableName", "tables = []"),
    ];
    for (properties, field, lists) in cases {
        let with = |settings: &str, lists| {
            one_tool(&format!("effect = \"read\"{settings}"), takes(properties.clone()), lists, None)
        };
        assert_fails(with("", lists), &[&format!("`{field}`"), "plain"]);
        assert!(with(&format!(", plain = [\"{field}\"]"), lists).is_ok());
        assert!(with("", "").is_ok());
    }
    let harmless =
        takes(json!({ "profile": text, "file_type": text, "direction": text, "max_files": { "type": "integer" } }));
    assert!(one_tool("effect = \"read\"", harmless, "paths = []", None).is_ok());
}

#[test]
fn two_tools_of_one_agent_cannot_share_a_name() {
    let source = |prefix| {
        let mut lock = Lock::default();
        lock.tools
            .extend(["x", "y"].map(|name| (name.to_owned(), [("t".to_owned(), json!({}))].into_iter().collect())));
        let upstream = |name| format!("[upstream.{name}]\ncommand = [\"s\"]\ntool.t.effect = \"read\"\n");
        let manifest = format!("{}{}{prefix}\n[agent.a]\ntools = [\"*\"]", upstream("x"), upstream("y"));
        Source { manifest, lock: Some(lock.render()), ..Source::default() }
    };
    assert_fails(compile(source("")), &["`x.t` and `y.t`", "prefix = \"y_\""]);
    assert_eq!(compile(source("prefix = \"y_\"")).unwrap().tool("y.t").unwrap().name, "y_t");
}

#[test]
fn the_version_follows_the_content_of_every_file() {
    let version = |rules| with_rules(rules).unwrap().version().clone();
    assert_eq!(version(""), version(""));
    assert_ne!(version(""), version(" "));
}

#[test]
fn a_mistyped_exclusion_does_not_load_in_silence() {
    let with = |pattern: &str| {
        one_tool("effect = \"read\"", json!({}), &format!("paths = [\"docs/**\", \"{pattern}\"]"), None)
    };
    for pattern in ["!**/.env, **/*.pem", "!docs/**.md", "!$HOME/x"] {
        assert_fails(with(pattern), &["no pattern for `paths`"]);
    }
    assert!(with("!public/**").unwrap().validate().unwrap()[0].message.contains("excludes nothing"));
    assert_eq!(with("!docs/public/**").unwrap().validate().unwrap(), []);
}

#[test]
fn a_bundle_that_holds_a_credential_does_not_load_or_repeat_it() {
    let upstreams = [
        "url = \"https://a:hunter2@example.com/mcp\"",
        "url = \"https://example.com/mcp?api_key=hunter2\"",
        "url = \"https://example.com/mcp\"\nheaders.Authorization = \"Bearer hunter2\"",
        "command = [\"s\", \"--dsn=postgres://a:hunter2@localhost/db\"]",
        "command = [\"s\"]\nenv.GITHUB_TOKEN = \"hunter2\"",
    ];
    for upstream in upstreams {
        let shown = compile(Source { manifest: format!("[upstream.u]\n{upstream}"), ..Source::default() })
            .unwrap_err()
            .to_string();
        assert!(shown.contains("holds a credential") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn what_would_leave_a_guard_off_does_not_load() {
    assert_fails(with_rules("@expires(\"2027-06-30\") permit (principal, action, resource);"), &["context.time.date"]);
    let source = |manifest: &str, rule: &str| {
        compile(Source {
            manifest: manifest.to_owned(),
            lock: None,
            rules: [("r.cedar".to_owned(), format!("{PERMIT}{rule}"))].into(),
        })
    };
    let rule = "forbid (principal, action, resource) when { context.environment == \"production\" };";
    assert_fails(source("", rule), &["the manifest sets none"]);
    let remote = "[upstream.crm]\nurl = \"http://crm.example/mcp\"\nheaders.Authorization = { env = \"TOKEN\" }\n";
    assert_fails(source(remote, ""), &["in the clear"]);
    source(&format!("{remote}plain_http = true"), "").unwrap();
}

#[test]
fn a_read_that_names_no_path_needs_the_folder_that_its_server_starts_in() {
    let schema = json!({ "properties": { "path": { "type": "string" } } });
    let granted = |paths| one_tool(r#"effect = "read", targets.path = "path""#, schema.clone(), paths, None).unwrap();
    assert_eq!(reason(&granted("paths = [\"docs\"]"), json!({})), "scope-path");
    assert_eq!(reason(&granted("paths = [\".\"]"), json!({})), "allowed");
}
