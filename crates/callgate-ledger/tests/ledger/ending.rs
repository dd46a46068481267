//! What the log says of a call that was allowed.

use callgate_ledger::record::Status;
use callgate_ledger::{Line, Receipt, Settlement, Store, Verifier};
use callgate_policy::{Reason, ResultFindings};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::rig::*;

/// The body of the outcome, without its duration.
async fn outcome_after(end: impl FnOnce(Receipt)) -> Value {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    let decided = decide(&ledger, json!({})).await;
    end(decided.permit.unwrap().spend().2);
    ledger.close();
    let mut outcome = records(ledger.store()).pop().unwrap();
    assert_eq!(outcome["links"]["decision"], decided.record.to_string());
    outcome["body"].as_object_mut().unwrap().remove("micros").unwrap();
    outcome["body"].take()
}

#[tokio::test]
async fn a_call_that_was_sent_and_left_is_not_said_to_have_never_run() {
    assert_eq!(outcome_after(drop).await, json!({ "cause": "caller-left", "status": "unknown" }));
}

#[tokio::test]
async fn a_call_with_no_answer_has_its_cause() {
    let outcome = outcome_after(|receipt| receipt.unanswered(Status::NotRun, "unreachable")).await;
    assert_eq!(outcome, json!({ "cause": "unreachable", "status": "not-run" }));
}

#[tokio::test]
async fn a_released_result_has_its_last_status_its_size_a_digest_and_what_was_found_in_it() {
    let mut outcome = outcome_after(|mut receipt| {
        receipt.answered(Status::Unknown, b"[1,2]");
        receipt.release(Status::Ok, ResultFindings { exposes: true, ..ResultFindings::default() });
    })
    .await;
    assert_eq!(outcome.as_object_mut().unwrap().remove("digest").unwrap().as_str().unwrap().len(), 64);
    assert_eq!(outcome, json!({ "bytes": 5, "findings": { "exposes": true }, "status": "ok" }));
}

#[tokio::test]
async fn a_withheld_result_has_its_reason() {
    let outcome = outcome_after(|mut receipt| {
        receipt.answered(Status::Ok, b"{}");
        receipt.withhold(Reason::RecordUnavailable);
    })
    .await;
    assert_eq!((&outcome["status"], &outcome["reason"]), (&json!("withheld"), &json!("record-unavailable")));
}

#[tokio::test]
async fn outcomes_that_share_a_commit_share_a_signature_and_a_log_that_ends_without_it_is_cut_off() {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    let mut permits = Vec::new();
    for _ in 0..50 {
        permits.push(decide(&ledger, json!({})).await.permit);
    }
    drop(permits);
    drop(ledger);
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(verify_store(&store).unwrap().records, 102);

    let unsigned = records(&store).into_iter().find(|record| record["signed"] == false).unwrap();
    let end = unsigned["seq"].as_i64().unwrap();
    let lines: Vec<_> = store.entries(1, end, true).map(|entry| Line::Entry(entry.unwrap())).collect();
    let mut verifier = Verifier::new(store.public_key());
    verifier.feed(&lines).unwrap();
    let expected = format!("record {}: the log was cut off here: it does not end with a signed record", end + 1);
    assert_eq!(verifier.finish(false).unwrap_err().to_string(), expected);
}

#[tokio::test]
async fn a_result_that_came_before_its_caller_left_is_said_to_have_come() {
    let outcome = outcome_after(|mut receipt| receipt.answered(Status::Ok, b"{}")).await;
    assert_eq!((&outcome["status"], outcome.get("cause")), (&json!("ok"), None));
}

#[tokio::test]
async fn a_result_that_changes_state_is_released_only_with_its_outcome_on_disk() {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    let db = rusqlite::Connection::open(dir.path().join("log.sqlite")).unwrap();
    let settle = async |hindrance| {
        let (bundle, call, receipt) = decide(&ledger, json!({})).await.permit.unwrap().spend();
        db.execute_batch(hindrance).unwrap();
        let settlement =
            Settlement { bundle, caller: call.caller, tool: "app.t".into(), file: None, issued: Default::default() };
        receipt.settle(Status::Cut, ResultFindings::default(), settlement.into()).await.map_err(|no| no.reason)
    };
    let last = || records(ledger.store()).pop().unwrap()["body"].take();
    assert_eq!(settle("").await, Ok(()));
    assert!(last()["status"] == "cut" && last()["state"].is_i64(), "{}", last());

    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON records BEGIN SELECT raise(ABORT, 'no'); END";
    assert_eq!(settle(refuse).await, Err(Reason::RecordUnavailable));
    db.execute_batch("DROP TRIGGER refuse").unwrap();
    ledger.close();
    assert_eq!(last()["status"], "withheld");
}
