//! Each limit that state enforces, at the last value that passes and the first that does not.

use callgate_policy::manifest::Label;
use callgate_policy::*;
use serde_json::json;

use crate::rig::*;

const HOUR: i64 = 3_600_000;

fn at(ms: i64) -> Moment {
    Moment { unix_ms: 1_800_000_000_000 + ms, offset_s: 0 }
}

fn bundle(upstream: &str, rest: &str) -> Bundle {
    let manifest = format!(
        "sql_dialect = \"postgres\"\nsensitive_tables = [\"klienci\"]\n{upstream}\ntool.t = {{ effect = \"read\", targets.sql = \"sql\" }}\n\
         [agent.a]\ntools = [\"*\"]\ntables = [\"*\"]\n{rest}"
    );
    load(&manifest, json!({ "t": takes(json!({ "sql": { "type": "string" } })) }), None).unwrap()
}

fn query(bundle: &Bundle, sql: &str, state: &mut State, ms: i64) -> Decision {
    let (call, facts) = (&call("up.t", json!({ "sql": sql })), &Facts::default());
    let findings = &inspect(bundle, call, facts);
    let (decision, next) =
        decide(bundle, &Case { call, facts, findings, state, recalled: &Recalled::default(), now: at(ms) });
    *state = next;
    decision
}

fn release(bundle: &Bundle, found: ResultFindings, state: &mut State, ms: i64) -> bool {
    let (verdict, next) = settle(bundle.tool("up.t").unwrap(), &found, state, at(ms));
    *state = next;
    verdict.is_ok()
}

fn rows(rows: u64, bytes: u64) -> ResultFindings {
    ResultFindings { rows, bytes, sensitive: true, ..ResultFindings::default() }
}

#[test]
fn a_rate_gives_its_calls_at_once_and_then_one_for_each_share_of_its_time() {
    let (bundle, mut state) = (bundle("", "rate = \"2/10s\""), State::default());
    let passes = [0, 0, 0, 4999, 5000, 5000].map(|ms| query(&bundle, "SELECT 1", &mut state, ms).refusal.is_none());
    assert_eq!(passes, [true, true, false, false, true, false]);
}

#[test]
fn a_budget_is_spent_to_its_last_row_or_byte_and_each_draw_comes_back_after_the_window() {
    let bundle = bundle("budget = { rows = 10, bytes = 100, per = \"1h\" }", "");
    for (first, second, too_much, rest) in
        [(rows(4, 1), rows(3, 1), rows(4, 1), rows(3, 1)), (rows(1, 40), rows(1, 30), rows(1, 31), rows(1, 30))]
    {
        let state = &mut State::default();
        assert!(release(&bundle, first, state, 0) && release(&bundle, second, state, 1));
        assert!(!state.overfetched && !release(&bundle, too_much, &mut state.clone(), 2));
        assert!(release(&bundle, rest, state, HOUR / 2));
        let reason = |ms| query(&bundle, "SELECT id FROM klienci LIMIT 1", &mut state.clone(), ms).reason();
        assert_eq!([reason(HOUR), reason(HOUR + 1)], [Reason::DlpBudget, Reason::Allowed]);
        assert_eq!(query(&bundle, "SELECT 1", &mut state.clone(), HOUR).reason(), Reason::Allowed);
        assert!(!release(&bundle, rows(10, 100), state, HOUR + 1));
    }
}

#[test]
fn only_a_sensitive_result_that_was_cut_is_an_overfetch() {
    for (sensitive, cut_from, overfetched) in [(true, Some(9), true), (true, None, false), (false, Some(9), false)] {
        let mut state = State::default();
        assert!(release(&bundle("", ""), ResultFindings { sensitive, cut_from, ..rows(1, 1) }, &mut state, 0));
        assert_eq!(state.overfetched, overfetched);
    }
}

#[test]
fn a_score_must_be_above_a_threshold_to_ask_or_deny() {
    let decide = |rest: &str| query(&bundle("", rest), "SELECT 1", &mut State::default(), 0);
    let score = decide("").risk.unwrap().score;
    let under = |ask, deny| decide(&format!("[risk]\nread = {{ ask = {ask}, deny = {deny} }}"));
    let decisions = [under(score, score), under(score - 1, score), under(score - 1, score - 1)];
    assert_eq!(
        decisions.each_ref().map(Decision::reason),
        [Reason::Allowed, Reason::ApprovalPending, Reason::RiskScore]
    );
    assert_eq!(decisions.map(|decision| json!(decision.trace)["risk"].clone()), ["pass", "ask", "deny"]);
}

#[test]
fn labels_last_for_eight_idle_hours_and_elevation_to_its_end() {
    let (bundle, mut state) = (bundle("", ""), State::default());
    query(&bundle, "SELECT id FROM klienci LIMIT 1", &mut state, 0);
    let is_labelled = |state: &State, ms| state.at(at(ms)).labels.contains(&Label::Sensitive);
    assert_eq!([8 * HOUR + 60_000, 8 * HOUR + 60_001].map(|ms| is_labelled(&state, ms)), [true, false]);
    query(&bundle, "SELECT 1", &mut state, HOUR);
    assert!(is_labelled(&state, 9 * HOUR));
    state.elevate(at(2 * HOUR).unix_ms, at(HOUR));
    assert_eq!([2 * HOUR - 1, 2 * HOUR].map(|ms| state.at(at(ms)).elevated_until_ms.is_some()), [true, false]);
    state.elevate(at(HOUR).unix_ms, at(HOUR));
    state.overfetched = true;
    state.forgive();
    assert_eq!((state.elevated_until_ms, state.overfetched, is_labelled(&state, HOUR)), (None, false, true));
}

#[test]
fn a_change_of_state_may_wait_to_be_written_only_if_it_is_a_count() {
    let (bundle, mut state) = (bundle("", ""), State::default());
    (0..500).for_each(|_| drop(query(&bundle, "SELECT 1", &mut state, 0)));
    let may_wait = |sql| {
        let mut next = state.clone();
        query(&bundle, sql, &mut next, 0);
        state.only_counts_on_to(&next)
    };
    assert_eq!(["SELECT 1", "SELECT id FROM klienci LIMIT 1", "DROP TABLE t"].map(may_wait), [true, false, false]);
    let mut elevated = state.clone();
    query(&bundle, "SELECT 1", &mut elevated, 0);
    elevated.elevate(at(HOUR).unix_ms, at(0));
    assert!(!state.only_counts_on_to(&elevated));
}

#[test]
fn a_querys_columns_say_which_bare_numbers_may_be_identities() {
    let columns = |sql: &str| {
        judge_at(&bundle("", ""), &call("up.t", json!({ "sql": sql })), "2027-01-04T10:00:00Z").1.identity_columns()
    };
    assert_eq!(columns("SELECT id, nr_nip FROM firms"), ["nr_nip"]);
    assert_eq!(columns("SELECT * FROM klienci LIMIT 1"), ["pesel"]);
    assert!(columns("SELECT * FROM firms").is_empty() && columns("SELECT id FROM klienci LIMIT 1").is_empty());
}

#[test]
fn a_call_may_name_ten_thousand_targets_and_no_more() {
    let schema = takes(json!({ "all": { "type": "array", "items": { "type": "string" } } }));
    let bundle = one_tool(r#"effect = "read", targets.all = "name""#, schema, "names = [\"*\"]", None).unwrap();
    assert_eq!(
        [10_000, 10_001].map(|count| reason(&bundle, json!({ "all": vec!["a"; count] }))),
        ["allowed", "scope-target"]
    );
}

#[test]
fn a_declared_path_that_cannot_be_resolved_is_refused() {
    let schema = takes(json!({ "path": { "type": "string" } }));
    let bundle = one_tool(r#"effect = "read", targets.path = "path""#, schema, "paths = [\".\"]", None).unwrap();
    let facts = Facts { paths: [("a".to_owned(), Err("it loops".to_owned()))].into(), ..Facts::default() };
    let refusal = inspect(&bundle, &call("up.t", json!({ "path": "a" })), &facts).scope.unwrap();
    assert_eq!((refusal.reason, refusal.message.contains("it loops")), (Reason::ScopeTarget, true));
}

#[test]
fn a_payload_leaves_out_only_a_recollection_that_is_empty() {
    assert!(Recalled::default().is_empty() && !Recalled { inbox_full: true, ..Recalled::default() }.is_empty());
}

#[test]
fn a_spent_budget_says_when_its_oldest_draw_comes_back() {
    let (bundle, state) = (bundle("budget = { rows = 10, bytes = 100, per = \"1h\" }", ""), &mut State::default());
    assert!(release(&bundle, rows(10, 1), state, 0));
    let refusal = query(&bundle, "SELECT id FROM klienci LIMIT 1", state, HOUR / 4).refusal.unwrap();
    assert!(refusal.message.contains("free in 45 min"), "{}", refusal.message);
}

#[test]
fn untrusted_content_lifts_the_memory_axis_unless_the_agent_has_no_memory() {
    let memory = |declared: u8| {
        let (bundle, mut state) = (bundle("", &format!("risk.memory = {declared}")), State::default());
        query(&bundle, "SELECT 1", &mut state, 0);
        state.labels.insert(Label::Untrusted);
        query(&bundle, "SELECT 1", &mut state, 0).risk.unwrap().to_string()
    };
    for (declared, lifted) in [(0, 0), (1, 2), (2, 3), (3, 3)] {
        assert!(memory(declared).contains(&format!("memory {lifted}")), "{}", memory(declared));
    }
}

#[test]
fn a_result_beyond_the_budget_is_an_overfetch() {
    let (bundle, state) = (bundle("budget = { rows = 10, bytes = 100, per = \"1h\" }", ""), &mut State::default());
    assert!(!release(&bundle, rows(11, 1), state, 0) && state.overfetched);
}

#[test]
fn a_decision_names_its_rules_and_has_a_score_even_for_an_unknown_tool() {
    let rules = "@id(\"all\") permit (principal, action, resource);";
    let bundle = one_tool("effect = \"read\"", takes(json!({})), "", Some(rules)).unwrap();
    let [known, unknown] = ["up.t", "up.none"].map(|tool| judge(&bundle, &call(tool, json!({}))));
    assert_eq!(json!(known.rules), json!(["all"]));
    assert_eq!((unknown.reason(), unknown.risk.is_some()), (Reason::ScopeTool, true));
}
