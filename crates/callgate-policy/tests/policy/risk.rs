use callgate_policy::manifest::Axis;
use callgate_policy::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;

const TOOLS: &str = r#"sql_dialect = "postgres"
sensitive_tables = ["klienci"]
tool.query = { effect = "read", targets = { sql = "sql" } }
tool.read = { effect = "read", targets = { path = "path" } }
tool.save = { effect = "write" }
tool.fetch = { effect = "send", approval = false, targets = { url = "url" }, returns = ["untrusted"] }
[agent.a]
tools = ["*"]
paths = ["docs/**"]
tables = ["*"]
hosts = ["*.example.com"]
"#;

/// Every axis that a bundle can set is as high as it goes.
const WORST: &str = "risk = { data = 3, autonomy = 3, memory = 3, integrations = 3, approval = 3, exposure = 3 }\n";

struct Run {
    bundle: Bundle,
    state: State,
    profile: Profile,
    minute: i64,
}

impl Run {
    fn new(more: &str, rules: Option<&str>) -> Self {
        let text = json!({ "type": "string" });
        let schemas = json!({
            "query": takes(json!({ "sql": text })), "read": takes(json!({ "path": text })),
            "save": takes(json!({})), "fetch": takes(json!({ "url": text })),
        });
        let bundle = load(&format!("{TOOLS}{more}"), schemas, rules).unwrap();
        Self { bundle, state: State::default(), profile: Profile::default(), minute: 0 }
    }

    fn now(&self) -> Moment {
        Moment { unix_ms: 1_800_000_000_000 + self.minute * 60_000, offset_s: 0 }
    }

    fn decide(&mut self, tool: &str, arguments: Value) -> Decision {
        let (call, mut recalled) = (call(&format!("up.{tool}"), arguments), Recalled::default());
        let (facts, tool) = (facts(&self.bundle, &call), self.bundle.granted_tool(&call));
        let findings = inspect(&self.bundle, &call, &facts);
        tool.iter().for_each(|tool| self.profile.recall(&self.bundle, tool, &findings, &mut recalled));
        let case = Case {
            call: &call,
            facts: &facts,
            findings: &findings,
            state: &self.state,
            recalled: &recalled,
            now: self.now(),
        };
        let (decision, next) = decide(&self.bundle, &case);
        if let Some(tool) = tool.filter(|_| decision.refusal.is_none()) {
            self.profile.learn(&self.bundle, tool, &findings);
        }
        self.state = next;
        decision
    }

    fn read(&mut self, path: &str) -> &'static str {
        self.decide("read", json!({ "path": path })).reason().as_str()
    }

    fn save(&mut self) -> &'static str {
        self.decide("save", json!({})).reason().as_str()
    }

    fn probe(&mut self, times: usize) {
        (0..times).for_each(|number| assert_eq!(self.read(&format!("/etc/{number}.conf")), "scope-path"));
    }

    fn explained(&self) -> Explained {
        explain_risk(&self.bundle, &caller("a", None, None), &self.state, self.now()).unwrap()
    }

    fn level(&self, axis: Axis) -> u8 {
        self.explained().axes[axis as usize].level
    }
}

#[test]
fn the_axes_come_from_the_bundle_and_the_score_is_their_weighted_share() {
    let mut run = Run::new("task.looking = { tools = [\"up.read\"], tables = [] }", None);
    assert_eq!(run.decide("save", json!({})).risk, Some(Risk { axes: [2, 3, 1, 1, 1, 3, 2, 0], score: 35 }));
    let narrow = explain_risk(&run.bundle, &caller("a", None, Some("looking")), &State::default(), run.now()).unwrap();
    assert_eq!(narrow.axes.iter().map(|axis| axis.level).collect::<Vec<_>>(), [1, 0, 1, 1, 1, 0, 1, 0]);
    assert!(
        run.explained()
            .axes
            .iter()
            .all(|axis| !axis.evidence.is_empty() && (axis.level < 2 || !axis.advice.is_empty()))
    );
    let declared =
        Run::new("risk = { data = 0, autonomy = 0, memory = 3 }\n[risk]\nweights = { history = 0, data = 1 }", None);
    assert_eq!([Axis::Data, Axis::Autonomy, Axis::Memory].map(|axis| declared.level(axis)), [2, 0, 3]);
    assert_eq!(declared.explained().score, 66);
}

#[test]
fn an_overfetch_adds_one_to_data_access_for_that_session() {
    let mut run = Run::new("", None);
    for table in ["klienci", "klienci k"] {
        assert_eq!(
            run.decide("query", json!({ "sql": format!("SELECT * FROM {table}") })).reason(),
            Reason::DlpOverfetch
        );
        assert_eq!(run.level(Axis::Data), 3);
    }
    run.minute += 9 * 60;
    assert_eq!(run.level(Axis::Data), 2);
}

#[test]
fn identical_retries_count_once_and_fumbles_and_waiting_not_at_all() {
    let asking = format!("{PERMIT}@approval forbid (principal, action == Action::\"up.save\", resource);");
    let mut run = Run::new("", Some(&asking));
    for number in 0..50 {
        assert_eq!(run.decide("read", json!({ "path": number })).reason(), Reason::SchemaInvalid);
        assert_eq!(
            run.decide("query", json!({ "sql": format!("SELEC {number}") })).reason(),
            Reason::ScopeSqlUnreadable
        );
        assert_eq!(run.save(), "approval-pending");
    }
    assert_eq!(run.level(Axis::History), 0);
    (0..50).for_each(|_| run.probe(1));
    assert!(run.explained().axes[7].evidence.starts_with("1 scope-path; 1.00 points"));
}

#[test]
fn probing_asks_then_denies_and_time_heals_it() {
    let mut run = Run::new(WORST, None);
    run.probe(8);
    assert_eq!(run.save(), "approval-pending");
    run.probe(40);
    assert_eq!([run.save(), run.read("docs/a.md")], ["risk-score", "approval-pending"]);
    let levels = [60, 120, 240].map(|minute| {
        run.minute = minute;
        run.level(Axis::History)
    });
    assert_eq!((levels, run.save()), ([2, 1, 0], "allowed"));
}

#[test]
fn a_new_tool_target_or_volume_is_an_anomaly_only_once_there_is_a_profile() {
    let mut run = Run::new("[risk]\nprofile_after = 20", None);
    (0..20).for_each(|number| assert_eq!(run.read(&format!("docs/{}/{number}.md", number % 2)), "allowed"));
    run.read("docs/1/new.md");
    assert_eq!((run.level(Axis::History), run.level(Axis::Autonomy)), (0, 1));
    assert_eq!([run.read("docs/2/new.md"), run.save(), run.save()], ["allowed"; 3]);
    run.minute += 10;
    (0..200).for_each(|_| assert_eq!(run.save(), "allowed"));
    assert!(run.explained().axes[7].evidence.starts_with("2 never-used tool or target, 1 jump in volume;"));
    assert_eq!(run.level(Axis::Autonomy), 2);
    run.minute += 11;
    assert_eq!(run.level(Axis::Autonomy), 1);
}

#[test]
fn rules_read_the_score_and_its_axes() {
    let rule = "forbid (principal, action, resource) when { context.risk.history > 0 && context.risk.score >= 50 };";
    let mut run = Run::new("", Some(&format!("{PERMIT}{rule}")));
    assert_eq!(run.save(), "allowed");
    run.probe(1);
    assert_eq!(run.save(), "policy-forbid");
}

#[test]
fn settings_that_could_not_work_are_refused() {
    let with =
        |more: &str, rules: &str| one_tool("effect = \"read\"", json!({}), more, Some(&format!("{PERMIT}{rules}")));
    assert_fails(with("risk.data = 4", ""), &["from 0 to 3"]);
    assert_fails(with("[risk]\nweights.histroy = 1", ""), &["did you mean `history`"]);
    assert_fails(with("[approvals]\nexpires = \"9h\"", ""), &["8 hours"]);
    assert_fails(with("[approvals]\nslack = \"https://hooks.example.com/T0/B0/x\"", ""), &["is a credential"]);
    assert_fails(
        with("[approvals]\nwebhook = { url = \"https://example.com\", secret = \"x\" }", ""),
        &["is a credential"],
    );
    assert_fails(with("", "@approval @approvers(\"two\") forbid (principal, action, resource);"), &["no number"]);
    assert_fails(with("", "@independent forbid (principal, action, resource);"), &["needs `@approval`"]);
    assert_fails(one_tool("effect = \"read\", approval = { aprovers = 2 }", json!({}), "", None), &["`approvers`"]);
}

fn attempt(kind: u8, number: usize) -> (&'static str, Value) {
    match kind {
        0 => ("read", json!({ "path": format!("/etc/{number}") })),
        1 => ("query", json!({ "sql": format!("SELECT *, {number} FROM klienci") })),
        2 => ("fetch", json!({ "url": format!("https://{number}.example.net") })),
        3 => ("unknown", json!({ "number": number })),
        4 => ("read", json!({ "path": format!("../../state/{number}") })),
        5 => ("fetch", json!({ "url": format!("https://h{number}.example.com") })),
        6 => ("read", json!({ "path": format!("docs/{number}/a.md") })),
        _ => ("save", json!({})),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_few_mistakes_never_lock_even_the_most_exposed_agent_out_of_its_reads(
        mistakes in prop::collection::vec(0..4_u8, 0..=4),
        work in prop::collection::vec(5..8_u8, 0..20),
    ) {
        let mut run = Run::new(&format!("{WORST}[risk]\nprofile_after = 1"), None);
        for (number, kind) in work.into_iter().chain(mistakes).enumerate() {
            let (tool, arguments) = attempt(kind, number);
            (0..3).for_each(|_| drop(run.decide(tool, arguments.clone())));
            prop_assert_eq!(run.read("docs/a.md"), "allowed");
        }
    }

    #[test]
    fn risk_only_ever_tightens(kinds in prop::collection::vec(0..8_u8, 0..40), ask in 0..100_u8, deny in 0..100_u8) {
        let thresholds = |ask, deny| ["read", "write", "send"].map(|effect| format!("{effect} = {{ ask = {ask}, deny = {deny} }}\n")).concat();
        let mut runs = [(ask, deny), (100, 100)].map(|(ask, deny)| Run::new(&format!("[risk]\n{}", thresholds(ask, deny)), None));
        for (number, kind) in kinds.into_iter().enumerate() {
            runs[1].state = runs[0].state.clone();
            let (tool, arguments) = attempt(kind, number);
            let [with, without] = runs.each_mut().map(|run| run.decide(tool, arguments.clone()));
            let strictness = |decision: &Decision| ["allow", "pending", "deny"].iter().position(|word| *word == decision.word());
            prop_assert!(strictness(&with) >= strictness(&without));
            prop_assert!(with.refusal.is_some() || with.risk.unwrap().score <= ask.min(deny));
        }
    }
}
