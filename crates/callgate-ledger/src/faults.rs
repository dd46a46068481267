//! Fails each step of the store in turn: every statement, and every commit before and after it takes effect. This test
//! lives here because it needs the writer's own connection.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use callgate_policy::{Bundle, Call, Caller, Facts, Masked, ResultFindings, Site, Source, ToolRef, inspect};
use jiff::Timestamp;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization, TransactionOperation};
use serde_json::Value;

use crate::record::{Door, Status};
use crate::*;

const MANIFEST: &str = r#"
[upstream.app]
in_process = true
tool.read = { effect = "read" }
tool.pay = { effect = "write", approval = true }
[agent.a]
tools = ["*"]
"#;

/// Calls that were refused although their records were committed.
static UNCERTAIN: AtomicUsize = AtomicUsize::new(0);

/// Fails the step with this number. Returns the count of steps so far.
fn sabotage(store: &Store, failing: usize) -> Arc<AtomicUsize> {
    let (steps, committed) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let counter = Arc::clone(&steps);
    let fails = move || counter.fetch_add(1, SeqCst) == failing;
    let mut chain = store.chain.lock();
    let db = chain.connection().unwrap();
    // Statements are authorised only when they are prepared.
    db.set_prepared_statement_cache_capacity(0);
    let statement_fails = fails.clone();
    db.authorizer(Some(move |context: AuthContext<'_>| match context.action {
        AuthAction::Transaction { operation: TransactionOperation::Rollback } => Authorization::Allow,
        AuthAction::Transaction { .. }
        | AuthAction::Select
        | AuthAction::Insert { .. }
        | AuthAction::Update { .. }
        | AuthAction::Delete { .. }
            if statement_fails() =>
        {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    }))
    .unwrap();
    let misreport = Arc::clone(&committed);
    let before_commit = move || {
        let refused = fails();
        misreport.store(!refused && fails(), SeqCst);
        refused
    };
    db.commit_hook(Some(before_commit)).unwrap();
    db.progress_handler(1, Some(move || committed.swap(false, SeqCst))).unwrap();
    steps
}

struct Run {
    ledger: Ledger,
    /// Another process's view, which has only what is committed.
    witness: Store,
    bundle: Arc<Bundle>,
    caller: Arc<Caller>,
}

impl Run {
    /// Makes a call, and runs it if it may. Returns its request for approval, and whether it ran.
    async fn call(&self, tool: &str) -> (Option<String>, bool) {
        let (bundle, facts) = (Arc::clone(&self.bundle), Facts::default());
        let call = Call::new(Arc::clone(&self.caller), ToolRef::Id(tool.into()), None);
        let (findings, epoch) = (inspect(&bundle, &call, &facts), self.witness.epoch().unwrap());
        let submission = Submission { bundle, epoch, door: Door::Api, token: None, call, facts, findings };
        let last = self.witness.last_seq().unwrap();
        let Answer::Decided(decided) = self.ledger.decide(submission.into()).await else {
            UNCERTAIN.fetch_add((self.witness.last_seq().unwrap() > last).into(), SeqCst);
            return (None, false);
        };
        let approval = decided.decision.approval().map(str::to_owned);
        let Some(permit) = decided.permit else { return (approval, false) };
        let seq = decided.record.seq;
        let recorded: Value =
            serde_json::from_str(&self.witness.entries(seq, seq, false).next().unwrap().unwrap().record).unwrap();
        assert_eq!([&recorded["body"]["decision"], &recorded["body"]["tool"]], ["allow", tool]);

        let (bundle, _, mut receipt) = permit.spend();
        receipt.keep(b"{}").await;
        let placeholder = format!("p{seq}");
        let issued =
            [(placeholder.clone(), Masked { class: "email".into(), value: "v".into(), was_number: false })].into();
        let settlement = Settlement { bundle, caller: Arc::clone(&self.caller), tool: tool.into(), file: None, issued };
        let findings = ResultFindings { exposes: true, ..ResultFindings::default() };
        if receipt.settle(Status::Ok, findings, settlement.into()).await.is_ok() {
            assert!(self.witness.placeholder(&self.caller, &placeholder).unwrap().is_some());
            assert!(!self.witness.caller(&self.caller).unwrap().state.labels.is_empty());
        }
        (approval, true)
    }

    async fn play(&self) {
        let (store, operator) = (self.ledger.store(), Operator::local("operator".into(), Via::Cli));
        self.call("app.read").await;
        let (request, ran) = self.call("app.pay").await;
        assert!(!ran);
        let request = request.unwrap_or_default();
        drop(store.vote(&request, &operator, Choice::Once, ""));
        let votes = self.witness.approval(&request).unwrap().map_or(0, |approval| approval.request.votes.len());
        let runs = [self.call("app.pay").await.1, self.call("app.pay").await.1];
        assert!(runs.iter().filter(|ran| **ran).count() <= votes);
        drop(store.rotate_key(&operator));
        let keeper = store.keeper(Some(&operator)).unwrap();
        drop(keeper.erase(&Erase::User("anna".into()), drop));
        drop(keeper.prune(Timestamp::MAX, drop));
    }
}

/// Returns how many steps there were.
async fn fail_at(step: usize, bundle: &Arc<Bundle>) -> usize {
    let dir = tempfile::tempdir().unwrap();
    let (store, witness) = (Store::open(dir.path()).unwrap(), Store::open(dir.path()).unwrap());
    store.activate(bundle, "operator").unwrap();
    let steps = sabotage(&store, step);
    let caller = Caller { agent: "a".into(), user: Some("anna".into()), task: None }.into();
    let run = Run { ledger: Ledger::start(store).unwrap(), witness, bundle: Arc::clone(bundle), caller };
    run.play().await;
    let steps = steps.fetch_add(usize::MAX / 4, SeqCst);
    assert!(run.call("app.read").await.1, "no recovery from step {step}");
    run.ledger.close();

    let reopened = Store::open(dir.path()).unwrap();
    let mut verifier = Verifier::new(run.witness.public_key());
    let lines: Vec<_> = reopened.entries(1, i64::MAX, true).map(|entry| Line::Entry(entry.unwrap())).collect();
    assert_eq!(verifier.feed(&lines).and_then(|()| verifier.finish(false)).err(), None, "after step {step}");
    steps
}

#[tokio::test]
async fn a_failure_at_any_step_of_the_store_dispatches_nothing_unrecorded_and_the_log_verifies() {
    let bundle =
        Bundle::restore(Source { manifest: MANIFEST.into(), ..Source::default() }, Site::default()).unwrap().into();
    let steps = fail_at(usize::MAX, &bundle).await;
    println!("{steps} steps");
    assert!(steps > 100);
    // Most of the time is spent waiting.
    std::thread::scope(|scope| {
        for first in 0..4 {
            let (bundle, runtime) = (&bundle, tokio::runtime::Handle::current());
            scope.spawn(move || (first..steps).step_by(4).for_each(|step| _ = runtime.block_on(fail_at(step, bundle))));
        }
    });
    assert!(UNCERTAIN.load(SeqCst) > 0);
}
