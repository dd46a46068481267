//! Random bundles and sessions through the live gate: the log replays, `diff` finds nothing against the same bundle, and
//! against another it agrees with a live run under that one wherever it claims to know.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::rig::{Rig, Server};

const RULES: [&str; 6] = [
    r#"@id("large") forbid (principal, action == Action::"up.echo", resource) when { context.args has amount && context.args.amount > 700 };"#,
    r#"@id("medium") @approval forbid (principal, action == Action::"up.echo", resource) when { context.args has amount && context.args.amount > 300 };"#,
    r#"@id("tainted") forbid (principal, action == Action::"up.write", resource) when { context.session.labels.contains("untrusted") };"#,
    r#"@id("one-label") forbid (principal, action == Action::"up.remove", resource) when { context.session.labels.contains("sensitive") && !context.session.labels.contains("untrusted") };"#,
    r#"@id("elevated") forbid (principal, action == Action::"up.query", resource) when { context.risk.history > 1 && !context.session.elevated };"#,
    r#"@id("anna") forbid (principal, action in Action::"delete", resource) unless { context.user.name == "anna" };"#,
];

/// Each setting's choices. A bundle takes one of each, for the `{N}` of its place here.
const SETTINGS: [&[&str]; 10] = [
    &["", "budget.rows = 120", "budget.rows = 60\nmax_rows = 30", "max_rows = 20"],
    &["\"klienci\"", "\"klienci\", \"orders\"", "\"orders\""],
    &["effect = \"write\"", "effect = \"send\", approval = false", "effect = \"write\", approval = true"],
    &[
        "",
        ", returns = [\"untrusted\"]",
        ", reveals = [\"pesel\"]",
        ", returns = [\"untrusted\"], reveals = [\"pesel\"]",
    ],
    &["", ", keep_result = true"],
    &["", ", \"!up.read\"", ", \"!up.query\"", ", \"!up.write\", \"!up.echo\""],
    &["\"docs/**\"", "\"docs/**\", \"notes/**\"", "\"notes/**\""],
    &["\"*\"", "\"klienci\"", "\"orders\", \"klienci\""],
    &["", "rate = \"15/1000h\""],
    &["", "write.ask = 45\nsend.deny = 60", "profile_after = 5\nread.ask = 48"],
];

const MANIFEST: &str = r#"
[upstream.up]
url = "http://ADDRESS/mcp"
sql_dialect = "postgres"
{0}
sensitive_tables = [{1}]
tool.echo = { {2} }
tool.read = { effect = "read", targets = { path = "path" }{3} }
tool.query = { effect = "read", targets = { sql = "sql" }{4} }
tool.write = { effect = "write", targets = { path = "path" } }
tool.remove = { effect = "delete", approval = false, targets = { path = "path" } }
[agent.a]
tools = ["*"{5}]
paths = [{6}]
tables = [{7}]
{8}
[risk]
{9}
"#;

#[derive(Debug, Clone)]
struct Policy {
    choices: [usize; 10],
    rules: Vec<&'static str>,
}

#[derive(Debug, Clone)]
enum Act {
    /// With whether a person approves it, should it ask.
    Call(&'static str, Value, bool),
    Operator(&'static str),
}

/// Each decision's record, and its word or `withheld`.
type Run = Vec<(String, String)>;

fn policy() -> impl Strategy<Value = Policy> {
    (SETTINGS.map(|choices| 0..choices.len()), subsequence(RULES.to_vec(), 0..=4))
        .prop_map(|(choices, rules)| Policy { choices, rules })
}

fn act() -> impl Strategy<Value = Act> {
    let path = select(&["docs/a.md", "docs/id.txt", "notes/b.md", "docs/out", "../up.md"][..]);
    let query = (select(&["klienci", "orders", "other"][..]), select(&[5, 20, 30, 60, 5000][..]));
    let call = prop_oneof![
        (select(&["read", "read", "write", "remove"][..]), path)
            .prop_map(|(tool, path)| (tool, json!({ "path": path }))),
        query.prop_map(|(table, rows)| (
            "query",
            json!({ "sql": format!("SELECT id AS sized FROM {table} LIMIT {rows}") })
        )),
        (0..1000).prop_map(|amount| ("echo", json!({ "amount": amount }))),
    ];
    prop_oneof![
        20 => (call, any::<bool>()).prop_map(|((tool, arguments), approve)| Act::Call(tool, arguments, approve)),
        1 => select(&["elevate", "reset"][..]).prop_map(Act::Operator),
    ]
}

fn write(rig: &Rig, folder: &str, policy: &Policy) {
    let chosen = SETTINGS.iter().zip(policy.choices).enumerate();
    let manifest = chosen.fold(MANIFEST.replace("ADDRESS", &rig.upstream.address), |text, (at, (choices, choice))| {
        text.replace(&format!("{{{at}}}"), choices[choice])
    });
    rig.write(&format!("{folder}/callgate.toml"), &manifest);
    rig.write(
        &format!("{folder}/rules.cedar"),
        &format!("permit (principal, action, resource);\n{}", policy.rules.join("\n")),
    );
    rig.ok(&["pin", "--config", folder]);
}

/// `agreed` has the reasons that were approved at each act. The first run fills it, and the second approves no others.
fn play(rig: &Rig, acts: &[(bool, Act)], agreed: &mut HashMap<usize, BTreeSet<String>>, first: bool) -> Run {
    drop(std::fs::remove_dir_all(rig.state()));
    let tokens = ["anna", "jan"].map(|user| rig.token(&["--user", user]));
    let (mut server, mut run): (Server, Run) = (rig.serve(), Vec::new());
    for (number, (is_jan, act)) in acts.iter().enumerate() {
        server.token.clone_from(&tokens[usize::from(*is_jan)]);
        let (tool, arguments, approve) = match act {
            Act::Call(tool, arguments, approve) => (format!("up.{tool}"), arguments, *approve),
            Act::Operator(verb) => {
                rig.run(&["session", verb, "--agent", "a", "--user", if *is_jan { "jan" } else { "anna" }]);
                continue;
            }
        };
        let mut call = || {
            let answer = server.call(&tool, arguments.clone());
            let word = if answer["outcome"] == "withheld" { &answer["outcome"] } else { &answer["decision"] };
            run.push((answer["record"].as_str().unwrap().to_owned(), word.as_str().unwrap().to_owned()));
            answer
        };
        let answer = call();
        if let Some(id) = answer["approval"].as_str().filter(|_| approve && answer["decision"] == "pending") {
            let shown: Value = serde_json::from_str(&rig.ok(&["approvals", "show", id, "--json"])).unwrap();
            let asks: BTreeSet<_> =
                shown["asks"].as_array().unwrap().iter().map(|ask| ask["cause"].to_string()).collect();
            if first {
                agreed.insert(number, asks.clone());
            }
            if agreed.get(&number).is_some_and(|agreed| asks.is_subset(agreed)) {
                rig.ok(&["approvals", "approve", id]);
            }
        }
        if agreed.contains_key(&number) {
            call();
        }
    }
    server.stop();
    run
}

#[test]
fn diff_agrees_with_a_live_run_wherever_it_claims_to_know() {
    let cases = std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        max_shrink_iters: 60,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let (known, changed, all) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let inputs = (policy(), policy(), any::<[bool; 10]>(), prop::collection::vec((any::<bool>(), act()), 30..70));
    let outcome = TestRunner::new(config).run(&inputs, |(old, mut new, kept, acts)| {
        (0..10).filter(|at| kept[*at]).for_each(|at| new.choices[at] = old.choices[at]);
        let (rig, mut agreed) = (Rig::new(), HashMap::new());
        rig.write("docs/id.txt", "PESEL 44051401359");
        std::os::unix::fs::symlink("../private.md", rig.dir.join("docs/out")).unwrap();
        write(&rig, ".", &old);
        write(&rig, "new", &new);
        let recorded = play(&rig, &acts, &mut agreed, true);
        rig.assert_log_holds();
        // A comment makes it another version, so that every decision is really made again.
        write(&rig, "same", &old);
        rig.edit("same/callgate.toml", |text| text + "# the same");
        prop_assert!([".", "same"].iter().all(|folder| rig.ok(&["diff", folder]).contains("Nothing changes")));
        let report: Value =
            serde_json::from_slice(&rig.run(&["diff", "new", "--json", "--examples", "1000"]).stdout).unwrap();
        let mut foretold: HashMap<_, _> =
            recorded.iter().map(|(record, word)| (record.as_str(), word.as_str())).collect();
        for group in report["groups"].as_array().unwrap() {
            let word = match group["change"].as_str().unwrap() {
                "allowed" => "allow or withheld",
                "unknown" if group["cause"].as_str().unwrap().contains("withheld") => "allow or withheld",
                _ if group["cause"].as_str().unwrap().starts_with("cut to") => "allow or withheld",
                "released" => "allow",
                "denied" => "deny",
                "approvers" | "unmasked" => continue,
                other => other,
            };
            foretold.extend(
                group["examples"].as_array().unwrap().iter().map(|one| (one["record"].as_str().unwrap(), word)),
            );
        }
        write(&rig, ".", &new);
        for (at, ((record, before), (_, live))) in
            recorded.iter().zip(play(&rig, &acts, &mut agreed, false)).enumerate()
        {
            let word = foretold[record.as_str()];
            prop_assert!(
                word == "unknown" || word.contains(&live),
                "decision {at}: was {before}, foretold {word}, is {live}"
            );
            known.update(|count| count + usize::from(word != "unknown"));
            changed.update(|count| count + usize::from(word != "unknown" && *before != live));
            all.update(|count| count + 1);
        }
        Ok(())
    });
    outcome.unwrap();
    println!("{} decisions, {} known, {} of them changed", all.get(), known.get(), changed.get());
    assert!(known.get() * 10 > all.get() * 8 && changed.get() * 10 > all.get(), "{known:?} and {changed:?} of {all:?}");
}
