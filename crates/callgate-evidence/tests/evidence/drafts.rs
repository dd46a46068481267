//! `learn` and `allow`: what their drafts admit, and what they keep of a file.

use callgate_evidence::draft::Patch;
use callgate_policy::{Call, Reason};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::journal::*;

const PERMIT: &str = "permit (principal, action, resource);\n";

/// Refusals must not add up to a risk that would ask.
const CALM: &str = "[risk]\nweights = { history = 0 }\n";

/// Every call of the model's world, with values that a pattern would misread.
fn world(who: &str) -> Vec<Call> {
    let paths = "docs docs/a.md docs/b.md docs/c.md docs/d.md docs/e.md docs/f.md docs/sub docs/sub/x.md docs/.env \
        docs/*.md docs/[ab].md docs/{a,b}.md docs/?.md docs/\"q\".md docs/n\n.md !docs/a.md src/a.rs src/a.rs/in.txt \
        src/b.rs src/deep/c.rs ~/notes/n.md /etc/hosts . ./~/x.md";
    let urls = "https://a.example.com/1 http://a.example.com/ https://a.example.com:8443/ https://b.example.com/ \
        https://*.example.com/ https://other.org/ http://[::1]:81/";
    let mails = "a@example.com b@example.com c@example.com d@example.com e@example.com f@example.com a@other.org";
    let tables = "orders public.orders sales.orders tickets \"*\" pg_class";
    let each = |tool: &'static str, key: &'static str, values: &'static str| {
        let value =
            move |value: &str| if tool == "query" { format!("SELECT 1 FROM {value}") } else { value.to_owned() };
        values.split(' ').map(move |text| call(who, tool, json!({ key: value(text) })))
    };
    (each("read", "path", paths).chain(each("save", "path", "docs/a.md src/a.rs")))
        .chain(each("fetch", "url", urls))
        .chain(each("mail", "to", mails))
        .chain(each("open", "repo", "acme/a acme/b acme/* * !acme/a other/a"))
        .chain(each("query", "sql", tables))
        .collect()
}

fn agents() -> impl Strategy<Value = String> {
    let list = |key: &'static str, entries: &'static [&'static str]| {
        subsequence(entries, 0..=entries.len()).prop_map(move |entries| format!("{key} = {entries:?}"))
    };
    let lists = move || {
        vec![
            list("paths", &["src/*.rs", "docs/**", "~/notes", "**", "!**/.env", "!docs/f.md"]),
            list("hosts", &["https://*.example.com", "a.example.com:*", "*", "!b.example.com"]),
            list("emails", &["*@example.com", "*", "!f@example.com"]),
            list("names", &["acme/*", "*", "!acme/b"]),
            list("tables", &["orders", "public.*", "*", "!tickets"]),
        ]
    };
    let tools = select(&["[\"*\"]", "[\"app.*\", \"!app.save\"]", "[\"app.read\", \"app.query\", \"app.mail\"]"][..]);
    let task = lists().prop_flat_map(|lists| subsequence(lists, 0..3));
    (tools, lists(), task, any::<bool>()).prop_map(|(tools, own, mut task, lists_tools)| {
        task.extend(lists_tools.then(|| "tools = [\"app.read\", \"app.query\"]".to_owned()));
        format!("{CALM}[agent.a]\ntools = {tools}\n{}\ntask.t = {{ {} }}\n", own.join("\n"), task.join(", "))
    })
}

proptest! {
    #![proptest_config(Config { cases: 32, max_shrink_iters: 30, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_learnt_manifest_admits_all_it_learnt_from_and_nothing_new(
        agents in agents(),
        calls in subsequence([world("a"), world("a/t")].concat(), 1..60),
    ) {
        let journal = Journal::new(&source(&agents, ""));
        let allowed: Vec<_> = calls.iter().filter(|call| journal.decide(call).0.refusal.is_none()).collect();
        let draft = compile(&journal.learn(true).source);
        let text = &draft.source().manifest;
        for call in allowed {
            prop_assert!(allows(&draft, call), "{call:?}\n{text}");
        }
        for call in [world("a"), world("a/t")].concat() {
            prop_assert!(!allows(&draft, &call) || allows(&journal.bundle, &call), "{call:?}\n{text}");
        }
        prop_assert_eq!(text.matches("\"!").count(), agents.matches("\"!").count());
    }

    #[test]
    fn an_exception_admits_its_call_and_no_neighbour(
        agents in agents(),
        who in select(&["a", "a/t"][..]),
        rules in select(&[PERMIT, "forbid (principal, action, resource); permit (principal, action, resource);", "// none"][..]),
        picks in subsequence(Vec::from_iter(0..world("a").len()), 6),
    ) {
        let (journal, world) = (Journal::new(&source(&agents, rules)), world(who));
        for call in picks.into_iter().map(|at| &world[at]) {
            let Ok(draft) = journal.allow(call).draft else { continue };
            let bundle = compile(&draft.source);
            prop_assert_eq!(allows(&bundle, call), draft.decision.refusal.is_none());
            let lifts_tool = journal.bundle.granted_tool(call).is_none();
            // A table has two names, and nothing can lie below a file.
            let target = |call: &Call| call.arguments.to_string().replace("public.", "").replace(".rs/in.txt", ".rs");
            for other in world.iter().filter(|other| allows(&bundle, other) && !allows(&journal.bundle, other)) {
                let same = if lifts_tool { other.tool == call.tool } else { target(other) == target(call) };
                prop_assert!(same, "{other:?} with {:?}", draft.grants);
            }
        }
    }
}

fn learnt(agents: &str, calls: &[Call], payloads: bool) -> (String, String) {
    let journal = Journal::new(&source(agents, ""));
    calls.iter().for_each(|call| assert_eq!(journal.decide(call).0.reason(), Reason::Allowed));
    let learnt = journal.learn(payloads);
    (learnt.source.manifest.strip_prefix(TOOLS).unwrap().to_owned(), json!(learnt.notes).to_string())
}

fn reads(who: &str, paths: &str) -> Vec<Call> {
    paths.split(' ').map(|path| call(who, "read", json!({ "path": path }))).collect()
}

#[test]
fn learning_keeps_comments_order_and_idle_agents() {
    let before = r#"
[agent.a] # the writer
tools = ['*']   # all
paths = [
  # first
  "tmp/**",
  "docs/**",  # the manual
  '!**/.env',
  "src/*.rs"
]

[agent.idle]
tools = ["*"]
"#;
    let after = r#"
[agent.a] # the writer
tools = ["app.read"]   # all
paths = [
  # first
  "docs/api/**",
  "docs/x.md",
  "{docs}",  # the manual
  '!**/.env',
  "src/{a.rs}"
]
read_only = true

[agent.idle]
tools = ["*"]
"#;
    let paths = "docs docs/x.md src/a.rs docs/api/1.md docs/api/2.md docs/api/3.md docs/api/4.md docs/api/5.md";
    let (text, notes) = learnt(before, &reads("a", paths), true);
    assert_eq!(text, after);
    assert!(notes.contains("idle") && notes.contains("left alone"), "{notes}");
}

#[test]
fn learning_edits_a_table_however_it_is_written() {
    for agents in [
        "[agent]\na = { tools = [\"*\"], paths = [\"docs\"], task.t = {} }",
        "[agent]\na.tools = [\"*\"]\na.paths = [\"docs\"]\na.task.t.hosts = []",
        "[agent.a]\ntools = [\"*\"]\npaths = [\"docs\"]\nread_only = false\n[agent.a.task.t] # empty\n",
    ] {
        let (text, _) = learnt(agents, &[reads("a", "docs/a.md"), reads("a/t", "docs/b.md")].concat(), true);
        let draft = compile(&source(&text, ""));
        assert!(text.contains("read_only = true") && !allows(&draft, &reads("a/t", "docs/a.md")[0]), "{text}");
    }
}

#[test]
fn unknown_targets_and_values_like_patterns_narrow_nothing() {
    let agents = "[agent.a]\ntools = [\"*\"]\npaths = [\"docs/**\"]\nhosts = [\"*\"]\n";
    for (paths, payloads, note) in [("docs/a.md", false, "no payload"), ("docs/a.md docs/*", true, "no narrower")] {
        let (text, notes) = learnt(agents, &reads("a", paths), payloads);
        assert_eq!(text, "[agent.a]\ntools = [\"app.read\"]\npaths = [\"docs/**\"]\nhosts = []\nread_only = true\n");
        assert!(notes.contains(note), "{notes}");
    }
}

#[test]
fn an_exception_names_the_one_function_class_or_amount() {
    let rules = format!(
        "{PERMIT}@approval forbid (principal, action == Action::\"app.pay\", resource) \
         when {{ context.args has amount && context.args.amount > 500 }} // large\n;"
    );
    let journal = Journal::new(&source(&format!("{CALM}[agent.a]\ntools = [\"*\"]\ntables = [\"*\"]\n"), &rules));
    let (pay, query) = (|arguments| call("a", "pay", arguments), |sql| call("a", "query", json!({ "sql": sql })));
    for (refused, neighbour, added) in [
        (query("SELECT vat(1)"), query("SELECT other(1)"), "sql_functions = [\"vat\"]"),
        (
            pay(json!({ "note": "PESEL 02070803628" })),
            pay(json!({ "note": "4111111111111111" })),
            "accepts = [{ class = \"pesel\", field = \"note\" }]",
        ),
        (pay(json!({ "amount": 500.25 })), pay(json!({ "amount": 500.26 })), "context.args.amount * 100 == 50025"),
        (pay(json!({ "amount": 501, "note": "\"}; //\n" })), pay(json!({ "amount": 501 })), r#"== "\"}; //\n""#),
    ] {
        let draft = journal.allow(&refused).draft.map_err(|why| format!("{added}: {why}")).unwrap().source;
        assert!(format!("{}{}", draft.manifest, draft.rules["rules.cedar"]).contains(added), "{draft:?}");
        assert!(allows(&compile(&draft), &refused) && !allows(&compile(&draft), &neighbour));
    }
}

#[test]
fn where_there_is_no_narrow_exception_it_says_what_to_do() {
    let agents =
        "[agent.a]\ntools = [\"*\"]\npaths = [\"docs\", \"!**/.env\"]\n[agent.r]\ntools = [\"*\"]\nread_only = true";
    let journal = Journal::new(&source(agents, ""));
    for (who, tool, path, advice) in [
        ("a", "read", json!("docs/.env"), "exclusion wins"),
        ("a", "read", json!("other/.env"), "exclusion wins"),
        ("a", "save", json!("callgate.toml"), "own files"),
        ("a", "read", json!("other/*"), "read as a pattern"),
        ("a", "read", json!(7), "arguments are at fault"),
        ("a", "nothing", json!("x"), "no such tool"),
        ("r", "save", json!("x"), "read_only"),
    ] {
        let told = journal.allow(&call(who, tool, json!({ "path": path }))).draft.err().unwrap();
        assert!(told.contains(advice), "{path}: {told}");
    }
}

#[test]
fn a_patch_keeps_the_mark_and_each_line_s_ending() {
    let patch = Patch::new("f", "\u{feff}a\r\nb\nc\r\nd", "a\nb\nnew\nd");
    assert_eq!(patch.text, "\u{feff}a\r\nb\nnew\r\nd");
}
