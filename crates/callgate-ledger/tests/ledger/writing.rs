use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::{Answer, Entry, Line, Store, read_export};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::rig::*;
use crate::story::Story;

#[tokio::test]
async fn every_kind_of_record_is_stored_as_its_canonical_bytes() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    let story = Story::begin(dir.path());
    let [_, checkpoint] = story.tell().await;
    let mut all = Vec::from(export(&story.store, false) + &export(&filled(other.path()).await, false));
    story.store.export_record(&mut all, checkpoint.claim.seq, false).unwrap();
    let mut kinds = std::collections::BTreeSet::new();
    for line in read_export(&all[..]).map(Result::unwrap) {
        let (Line::Entry(Entry { record: text, .. }) | Line::Checkpoint { checkpoint: text, .. }) = line else {
            panic!("{line:?}")
        };
        let record: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(text, serde_json_canonicalizer::to_string(&record).unwrap());
        kinds.extend(record["kind"].as_str().map(str::to_owned));
        kinds.extend(record["body"].get("risk").map(|_| "risk".to_owned()));
    }
    let expected = "approval bundle control decision erasure key login operator outcome prune rejection risk token";
    assert_eq!(Vec::from_iter(kinds).join(" "), expected);
}

#[tokio::test]
async fn arguments_are_in_no_file_and_no_plain_export_and_users_are_pseudonyms() {
    let dir = tempdir().unwrap();
    let store = filled(dir.path()).await;
    for file in std::fs::read_dir(dir.path()).unwrap() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains("private"));
    }
    assert!(!export(&store, false).contains("private") && !export(&store, false).contains("anna"));
    assert!(export(&store, true).contains("private-3"));
}

#[tokio::test]
async fn a_decision_is_readable_by_others_before_its_permit_exists_and_its_outcome_follows_unasked() {
    let dir = tempdir().unwrap();
    let (ledger, other) = (start(dir.path()), Store::open(dir.path()).unwrap());
    tokio::time::sleep(Duration::from_millis(100)).await;
    let decided = decide(&ledger, json!({})).await;
    assert_eq!(records(&other).last().unwrap()["id"], decided.record.to_string());
    tokio::time::sleep(Duration::from_millis(100)).await;
    drop(decided.permit);
    let waited = async {
        while other.last_seq().unwrap() == decided.record.seq {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), waited).await.unwrap();
    assert_eq!(records(&other).last().unwrap()["body"]["status"], "not-run");
}

#[tokio::test]
async fn writers_that_start_together_share_one_chain() {
    let dir = tempdir().unwrap();
    let ledgers = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| Arc::new(start(dir.path())))).map(|thread| thread.join().unwrap())
    });
    let mut calls = tokio::task::JoinSet::new();
    for ledger in ledgers.iter().cycle().take(20).map(Arc::clone) {
        calls.spawn(async move {
            for _ in 0..20 {
                drop(decide(&ledger, json!({})).await);
            }
        });
    }
    calls.join_all().await;
    drop(ledgers);
    let store = Store::open(dir.path()).unwrap();
    let verified = verify(export(&store, true).as_bytes(), store.public_key()).unwrap();
    assert_eq!((verified.decisions, verified.records), (400, 802));
}

#[tokio::test]
async fn a_call_inspected_under_an_older_bundle_is_sent_back_unrecorded() {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    let old = submission(&ledger, json!({}));
    assert!(Store::open(dir.path()).unwrap().activate(&bundle("new"), "operator").unwrap());
    assert!(matches!(ledger.decide(old).await, Answer::Stale(_)));
    assert_eq!(records(ledger.store()).last().unwrap()["kind"], "bundle");
}

#[tokio::test]
async fn a_store_that_is_locked_gives_no_permit_and_recovers() {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    let db = rusqlite::Connection::open(dir.path().join("log.sqlite")).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(matches!(ledger.decide(submission(&ledger, json!({}))).await, Answer::Unavailable(_)));
    db.execute_batch("ROLLBACK").unwrap();
    assert!(decide(&ledger, json!({})).await.permit.is_some());
    assert_eq!(ledger.fault(), None);
}

#[tokio::test]
async fn a_log_whose_file_was_removed_gives_no_permit() {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    std::fs::remove_file(dir.path().join("log.sqlite")).unwrap();
    assert!(
        matches!(ledger.decide(submission(&ledger, json!({}))).await, Answer::Unavailable(cause) if cause.contains("was removed"))
    );
    assert!(ledger.fault().unwrap().contains("was removed"));
}

#[tokio::test]
async fn a_log_that_has_lost_its_key_is_not_given_a_new_one() {
    let dir = tempdir().unwrap();
    drop(start(dir.path()));
    std::fs::remove_file(dir.path().join("secret.key")).unwrap();
    assert!(Store::open(dir.path()).err().unwrap().to_string().contains("secret.key"));
}

#[cfg(unix)]
#[test]
fn the_state_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempdir().unwrap();
    std::fs::set_permissions(dir.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let _ledger = start(dir.path());
    let files = std::fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([dir.path().to_owned()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_stale_call_signs_for_no_outcome() {
    let dir = tempdir().unwrap();
    let ledger = start(dir.path());
    let (decided, old) = (decide(&ledger, json!({})).await, submission(&ledger, json!({})));
    Store::open(dir.path()).unwrap().activate(&bundle("new"), "operator").unwrap();
    drop(decided);
    assert!(matches!(ledger.decide(old).await, Answer::Stale(_)));
    let last = records(ledger.store()).pop().unwrap();
    assert_eq!((&last["kind"], &last["signed"]), (&json!("outcome"), &json!(true)));
}

#[tokio::test]
async fn a_record_quotes_an_unknown_tool_only_if_that_is_plainly_a_name() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let (longest, too_long) = ("x".repeat(64), "x".repeat(65));
    let names = ["shop.find_2-b", "v1234", &longest];
    for text in names.into_iter().chain(["v12345", &too_long, "files.of.ANNA", "two words", "półka"]) {
        story.decide("anna", text, json!({}), Default::default()).await;
        let record = records(&story.store).pop().unwrap();
        assert_eq!(record["body"]["tool"].as_str(), names.contains(&text).then_some(text));
    }
}
