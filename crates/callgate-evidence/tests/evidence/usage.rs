//! `rules`: what is counted for which rule and grant.

use callgate_evidence::Selection;
use callgate_evidence::usage::Usage;
use callgate_ledger::{Choice, Operator, Via};
use serde_json::{Value, json};

use crate::journal::*;

const AGENTS: &str = r#"
[agent.a]
tools = ["app.pay", "app.read", "app.save"]
paths = ["docs", "src", "!**/.env"]
task.t = { tools = ["app.read"] }
[agent.b]
tools = ["app.pay"]
"#;

fn over(amount: u32) -> String {
    let head = "forbid (principal, action == Action::\"app.pay\", resource)";
    format!("{head} when {{ context.args has amount && context.args.amount > {amount} }};\n")
}

fn report(journal: &Journal, payloads: bool) -> Value {
    let mut usage = Usage::new(Selection::default());
    usage.feed(&journal.lines(payloads));
    json!(usage.finish().unwrap())
}

#[test]
fn a_rule_without_an_id_keeps_its_own_hits_when_it_moves() {
    let permit = "permit (principal, action, resource);\n";
    let mut journal = Journal::new(&source(AGENTS, &format!("{permit}{}", over(10))));
    journal.decide(&call("a", "pay", json!({ "amount": 11 })));
    journal.activate(&source(AGENTS, &format!("{permit}{}{}", over(99), over(10))));
    let report = report(&journal, true);
    let (new, moved) = (&report["rules"][1], &report["rules"][2]);
    assert_eq!((&new["id"], &new["hits"], new["added"].is_string()), (&json!("rules.cedar:2"), &json!(0), true));
    assert_eq!((&moved["hits"], &moved["added"]), (&json!(1), &Value::Null));
    assert_eq!(report["callers"][1]["silent_rules"], json!(["rules.cedar:1"]), "the task cannot pay");
    assert_eq!(report["callers"][2]["silent_rules"].as_array().unwrap().len(), 3);
}

#[test]
fn a_grant_is_unused_only_where_the_payloads_show_it() {
    let journal = Journal::new(&source(AGENTS, ""));
    journal.decide(&call("a/t", "read", json!({ "path": "docs/a.md" })));
    let unused = |report: &Value| {
        Vec::from_iter(report["callers"][0]["unused"].as_array().unwrap().iter().map(|one| one["entry"].clone()))
    };
    assert_eq!(unused(&report(&journal, true)), ["app.pay", "app.save", "src"]);
    let blind = report(&journal, false);
    assert_eq!((unused(&blind).len(), &blind["callers"][0]["unknown"]), (2, &json!(["paths"])));
}

#[test]
fn requests_are_counted_once_with_their_answers() {
    let rules = format!("permit (principal, action, resource);\n@id(\"large\") @approval {}", over(10));
    let journal = Journal::new(&source(AGENTS, &rules));
    let answer = |amount: u32, choice| {
        let [_, (retry, _)] = [(); 2].map(|()| journal.decide(&call("a", "pay", json!({ "amount": amount }))));
        let operator = Operator::local("ewa".into(), Via::Cli);
        journal.ledger.store().vote(retry.approval().unwrap(), &operator, choice, "").unwrap();
    };
    (11..14).for_each(|amount| answer(amount, Choice::Once));
    let asked = json!([{ "cause": "rule:large", "requests": 3, "approved": 3, "rejected": 0, "routine": true }]);
    assert_eq!(report(&journal, false)["asks"], asked);
    answer(14, Choice::Reject);
    assert_eq!(report(&journal, false)["asks"][0]["routine"], false);
}
