//! The approval gate, for each thing that the store can hold about a call.

use callgate_policy::RequestStatus::{Approved, Cancelled, Pending, Rejected, Used, Withdrawn};
use callgate_policy::*;
use serde_json::json;

use crate::rig::*;

const NOW: i64 = 1_800_000_000_000;
const ASKS: &str = "true";
const FREE: &str = "false";

/// One call, and all that its decision rests on.
#[derive(Clone)]
struct Scene {
    approval: &'static str,
    call: Call,
    facts: Facts,
    recalled: Recalled,
}

fn bundle(approval: &str) -> Bundle {
    let people = "owners = [\"olek\"]\n[user.ewa]\ngroups = [\"finance\"]\n[user.jan]\ngroups = [\"finance\"]\n[user.olek]\ngroups = [\"finance\"]";
    one_tool(&format!("effect = \"write\", approval = {approval}"), takes(json!({})), people, None).unwrap()
}

fn vote(name: &str) -> Vote {
    Vote { by: Person { name: name.to_owned(), local: false, groups: Vec::new() }, at_ms: NOW, for_ms: None }
}

impl Scene {
    fn new(approval: &'static str) -> Self {
        Self { approval, call: call("up.t", json!({})), facts: Facts::default(), recalled: Recalled::default() }
    }

    fn decide(&self) -> (Decision, State) {
        let (bundle, Self { call, facts, recalled, .. }) = (bundle(self.approval), self);
        let (findings, now) = (&inspect(&bundle, call, facts), Moment { unix_ms: NOW, offset_s: 0 });
        decide(&bundle, &Case { call, facts, findings, state: &State::default(), recalled, now })
    }

    /// The request that the call opens, as `r`, with one person's approval if it has been given.
    fn request(&self, status: RequestStatus) -> Request {
        let Some(Step::Open(opened)) = Self::new(self.approval).decide().0.step else { panic!("nothing asks") };
        let votes = Vec::from_iter(matches!(status, Approved | Used).then(|| vote("ewa")));
        Request { id: "r".to_owned(), status, votes, ..*opened }
    }

    fn holding(&self, request: Request) -> Self {
        Self { recalled: Recalled { request: Some(request.into()), ..self.recalled.clone() }, ..self.clone() }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut scene = self.clone();
        change(&mut scene);
        scene
    }

    /// The reason, what is done to a request, and the request that the record names.
    fn outcome(&self) -> String {
        let decision = self.decide().0;
        let step = decision.step.as_ref().map(|step| format!("{step:?}")).unwrap_or_default();
        let verb = step.split(['(', ' ']).next().unwrap();
        format!("{} {verb} {}", decision.reason(), decision.approval().unwrap_or_default()).trim().to_owned()
    }
}

#[test]
fn what_becomes_of_a_call_follows_from_its_request() {
    let asking = Scene::new(ASKS);
    for (status, repeated, named, expired, unneeded) in [
        (Pending, "approval-pending Cite r", "approval-pending Cite r", "approval-expired Cite r", "allowed Drop"),
        (Approved, "allowed Redeem r", "allowed Redeem r", "approval-expired Cite r", "allowed Redeem r"),
        (
            Rejected,
            "approval-rejected Cite r",
            "approval-rejected Cite r",
            "approval-rejected Cite r",
            "approval-rejected Cite r",
        ),
        (Used, "approval-pending Open", "approval-used Cite r", "approval-used Cite r", "allowed"),
        (Withdrawn, "approval-pending Reopen r", "approval-pending Reopen r", "approval-cancelled Cite r", "allowed"),
        (Cancelled, "approval-pending Open", "approval-cancelled Cite r", "approval-cancelled Cite r", "allowed"),
    ] {
        let request = asking.request(status);
        let naming = asking.with(|scene| scene.call.claims.approval = Some("r".to_owned()));
        assert_eq!(asking.holding(request.clone()).outcome(), repeated, "{status}");
        assert_eq!(naming.holding(request.clone()).outcome(), named, "{status}");
        assert_eq!(naming.holding(Request { expires_ms: NOW, ..request.clone() }).outcome(), expired, "{status}");
        assert_eq!(Scene::new(FREE).holding(request.clone()).outcome(), unneeded, "{status}");
        for stale in [Request { expires_ms: NOW, ..request.clone() }, Request { session_ms: NOW - 1, ..request }] {
            assert_eq!(asking.holding(stale).outcome(), "approval-pending Open", "{status}");
        }
    }
}

#[test]
fn an_answer_counts_only_for_the_reasons_that_were_shown() {
    let asking = Scene::new(ASKS);
    let (approved, pending) = (asking.request(Approved), asking.request(Pending));
    let other = |cause: &str| Ask { cause: cause.to_owned(), ..pending.asks[0].clone() };
    let besides = |cause| Request { asks: vec![pending.asks[0].clone(), other(cause)], ..pending.clone() };
    let naming = asking.with(|scene| scene.facts.awaited = Some("r".to_owned()));
    for changed in [
        Request { asks: vec![other("flow")], ..approved },
        Request { asks: Vec::new(), ..pending.clone() },
        besides("flow"),
    ] {
        assert_eq!(naming.holding(changed).outcome(), "approval-pending Open");
    }
    assert_eq!(asking.holding(besides("risk")).outcome(), "approval-pending Cite r");
}

#[test]
fn only_a_later_round_rests_on_a_used_approval() {
    let (asking, used) = (Scene::new(ASKS).with(|scene| scene.facts.continued = true), Scene::new(ASKS).request(Used));
    assert_eq!(asking.holding(used.clone()).outcome(), "allowed Cite r");
    assert_eq!(asking.holding(Request { votes: Vec::new(), ..used.clone() }).outcome(), "approval-pending Open");
    assert!(Scene::new(ASKS).holding(Request { used_ms: Some(NOW), ..used }).decide().0.already_ran);
}

#[test]
fn a_pass_covers_calls_until_its_end_and_closes_a_waiting_request() {
    let asking = Scene::new(ASKS);
    let pass = |until| Request { id: "p".to_owned(), pass_until_ms: Some(until), ..asking.request(Used) };
    let under = |pass: Request| asking.with(|scene| scene.recalled.passes = vec![pass]);
    assert_eq!(under(pass(NOW + 1)).outcome(), "allowed Cite p");
    assert_eq!(under(pass(NOW + 1)).holding(asking.request(Pending)).outcome(), "allowed Drop p");
    assert_eq!(under(pass(NOW + 1)).with(|scene| scene.approval = FREE).outcome(), "allowed");
    assert_eq!(under(pass(NOW)).outcome(), "approval-pending Open");
    assert_eq!(under(Request { votes: Vec::new(), ..pass(NOW + 1) }).outcome(), "approval-pending Open");
    assert_eq!(
        [pass(NOW + 1), pass(NOW), asking.request(Pending)].map(|request| request.is_live(NOW)),
        [true, false, true]
    );
}

#[test]
fn a_claim_grants_nothing_and_a_full_inbox_opens_nothing() {
    let free = Scene::new(FREE);
    assert_eq!(free.with(|scene| scene.call.claims.elevated = true).outcome(), "approval-claim");
    assert_eq!(free.with(|scene| scene.call.claims.approval = Some("r".to_owned())).outcome(), "approval-claim");
    assert_eq!(free.with(|scene| scene.recalled.inbox_full = true).outcome(), "allowed");
    assert_eq!(Scene::new(ASKS).with(|scene| scene.recalled.inbox_full = true).outcome(), "approval-limit");
}

#[test]
fn a_request_is_looked_for_until_two_days_after_it_opened() {
    let (state, days) = (Scene::new(ASKS).decide().1, 2 * 86_400_000);
    assert_eq!([state.has_asked(NOW + days - 1), state.has_asked(NOW + days)], [true, false]);
    assert!(!Scene::new(FREE).decide().1.has_asked(NOW));
}

#[test]
fn only_distinct_members_who_show_a_token_make_a_quorum() {
    let local = |name| Vote { by: Person { local: true, ..vote(name).by }, ..vote(name) };
    for (approval, votes, runs) in [
        (ASKS, vec![local("anyone")], true),
        (r#"{ group = "finance" }"#, vec![vote("Ewa")], true),
        (r#"{ group = "finance" }"#, vec![vote("stranger")], false),
        (
            r#"{ group = "finance" }"#,
            vec![Vote { by: Person { groups: vec!["finance".into()], ..vote("x").by }, ..vote("x") }],
            false,
        ),
        (r#"{ group = "finance" }"#, vec![local("ewa")], false),
        (r#"{ group = "empty" }"#, vec![local("anyone")], true),
        (r#"{ group = "empty" }"#, vec![vote("ewa")], false),
        ("{ approvers = 2 }", vec![vote("ewa"), vote("jan")], true),
        ("{ approvers = 2 }", vec![vote("ewa"), vote("EWA")], false),
        ("{ approvers = 2 }", vec![vote("ewa"), local("jan")], false),
        ("{ independent = true }", vec![vote("ewa")], true),
        ("{ independent = true }", vec![vote("olek")], false),
        ("{ independent = true }", vec![local("ewa")], false),
    ] {
        let scene = Scene::new(approval);
        let outcome = scene.holding(Request { votes: votes.clone(), ..scene.request(Approved) }).outcome();
        assert_eq!(outcome == "allowed Redeem r", runs, "{approval} {votes:?}");
    }
}
