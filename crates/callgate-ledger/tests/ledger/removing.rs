//! Erasure, pruning and retention.

use std::collections::HashSet;
use std::path::Path;

use callgate_ledger::*;
use callgate_policy::manifest::Manifest;
use callgate_policy::{Facts, Frozen, Reason};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use rusqlite::Connection;
use serde_json::json;
use tempfile::tempdir;

use crate::rig::{export, records, verify, verify_store};
use crate::story::*;

fn open(dir: &Path) -> Connection {
    Connection::open(dir.join("log.sqlite")).unwrap()
}

/// The start of every encrypted value in the store.
fn sealed(dir: &Path) -> HashSet<Vec<u8>> {
    let tables = ["payloads", "states", "profiles", "freezes", "approvals", "placeholders"];
    let query = tables.map(|table| format!("SELECT substr(sealed, 1, 16) FROM {table}")).join(" UNION ALL ");
    open(dir).prepare(&query).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Read by another process, since closing a file here would drop this one's locks on it.
fn files(dir: &Path) -> Vec<u8> {
    let paths = std::fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    std::process::Command::new("cat").args(paths).output().unwrap().stdout
}

#[cfg(unix)]
#[tokio::test]
async fn an_erased_user_leaves_no_trace_in_any_file_and_stays_frozen() {
    let dir = tempdir().unwrap();
    let (story, mut ever) = (Story::begin(dir.path()), HashSet::new());
    for number in 0..200 {
        let user = ["anna", "zofia.erased", "Zofia.Erased"][number % 3];
        story.find(user, &format!("{user}-{}", "x".repeat(number % 7 * 30))).await;
        ever.extend(sealed(dir.path()));
    }
    let (secret, _) =
        story.store.issue_token(caller("zofia.erased"), Default::default(), Timestamp::MAX, "operator").unwrap();
    story.control(Control::Freeze(Frozen::User, "ZOFIA.erased".into()));
    let request = story.refund("anna", 1).await.decision.approval().unwrap().to_owned();
    ever.extend(sealed(dir.path()));
    let (what, anna) = (Erase::User("zofia.erased".into()), story.store.caller(&caller("anna")).unwrap().state);
    let foreseen = story.keeper().foresee_erasure(&what).unwrap();
    assert_eq!([story.erase(what), foreseen], [Erased { payloads: 133 * 2 + 1, tokens: 1, callers: 2 }; 2]);

    let (gone, files) = (&ever - &sealed(dir.path()), files(dir.path()));
    assert!(gone.len() > 267);
    assert_eq!(files.windows(16).filter(|bytes| gone.contains(*bytes)).count(), 0);
    let readable =
        format!("{}{}{:?}", String::from_utf8_lossy(&files), export(&story.store, true), story.store.freezes());
    assert!(!readable.to_lowercase().contains("zofia") && !readable.contains("private reason"));
    assert!(story.store.token(secret.as_bytes()).unwrap().unwrap().revoked);
    assert_eq!(story.store.caller(&caller("anna")).unwrap().state, anna);
    assert!(story.store.approval(&request).unwrap().is_some());
    assert_eq!(verify_store(&story.store).unwrap().erased, 267);
    assert_eq!(story.refund("Zofia.erased", 1).await.decision.reason(), Reason::ScopeFrozen);
    story.control(Control::Unfreeze(Frozen::User, "zofia.erased".into()));
    assert_eq!(story.refund("zofia.erased", 1).await.decision.reason(), Reason::ApprovalPending);
}

#[tokio::test]
async fn an_erased_call_takes_its_votes_repeats_and_placeholders_and_leaves_budgets() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let (found, _, _) = (story.find("anna", "erased-shelf").await, moment(), story.find("anna", "other").await);
    let kept = story.store.placeholder(&caller("anna"), "erased-shelf").unwrap().unwrap();
    let facts = Facts { placeholders: [("erased-shelf".into(), kept)].into(), ..Facts::default() };
    story.decide("anna", "shop.none", json!({}), facts).await;
    let request = story.refund("anna", 432).await.decision.approval().unwrap().to_owned();
    let repeat = story.refund("anna", 432).await.record.seq;
    story.store.vote(&request, &story.operator, Choice::Once, "erased-note").unwrap();
    let before = story.store.caller(&caller("anna")).unwrap().state;

    assert_eq!([found + 1, repeat].map(|seq| story.erase(Erase::Record(seq)).payloads), [3, 3]);
    let export = export(&story.store, true);
    assert!(
        ["erased-shelf", "erased-note", ":432}"].iter().all(|text| !export.contains(text)) && export.contains("other")
    );
    assert!(story.store.placeholder(&caller("anna"), "erased-shelf").unwrap().is_none());
    assert!(records(&story.store).iter().any(|record| record["body"]["action"] == "cancelled"));
    story.erase(Erase::Before(moment()));
    assert!(story.store.placeholder(&caller("anna"), "other").unwrap().is_none());
    assert_eq!(story.store.caller(&caller("anna")).unwrap().state, before);
    assert!(story.refund("anna", 432).await.permit.is_none());
    verify_store(&story.store).unwrap();
}

#[tokio::test]
async fn a_result_that_arrives_after_its_call_was_erased_is_not_kept() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let decided = story.decide("anna", "shop.find", json!({}), Facts::default()).await;
    story.erase(Erase::Record(decided.record.seq));
    decided.permit.unwrap().spend().2.keep(b"late").await;
    story.ledger.close();
    assert_eq!(verify_store(&story.store).unwrap().payloads, 0);
}

#[tokio::test]
async fn a_removed_payload_does_not_pass_for_an_erased_one() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let (erased, removed) = (story.find("anna", "a").await, story.find("anna", "b").await);
    story.erase(Erase::Record(erased));
    let (db, erasure) = (open(dir.path()), story.store.last_seq().unwrap());
    db.execute("DELETE FROM payloads WHERE seq = ?", [removed]).unwrap();
    assert_eq!(
        verify_store(&story.store).unwrap_err().to_string(),
        format!("record {removed}: its payload was removed")
    );
    db.execute("UPDATE erased SET last = ?", [removed]).unwrap();
    assert_eq!(verify_store(&story.store).unwrap_err().seq, erasure);
}

#[tokio::test]
async fn a_journal_that_cannot_be_emptied_is_reported_and_emptied_later() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let (seq, reader, keeper) = (story.find("anna", "a").await, open(dir.path()), story.keeper());
    reader.execute_batch("BEGIN; SELECT 1 FROM records").unwrap();
    keeper.erase(&Erase::Record(seq), drop).unwrap();
    assert!(keeper.sweep(&|_, _| Ok(())).unwrap().unwrap().contains("journal"));
    drop(reader);
    let forget = |first, last| (first..last).contains(&seq).then_some(()).ok_or_else(String::new);
    assert_eq!(keeper.sweep(&forget).unwrap(), None);
    assert!(!story.store.status().unwrap().unswept);
}

#[tokio::test]
async fn any_order_of_calls_and_removals_verifies_and_keeps_the_active_bundle() {
    let (dir, mut random) = (tempdir().unwrap(), TestRunner::deterministic());
    let (story, mut times, mut calls) = (Story::begin(dir.path()), vec![moment()], vec![1]);
    for (act, pick) in prop::collection::vec((0..10, 0..6_usize), 120).new_tree(&mut random).unwrap().current() {
        let (user, time) = (["anna", "ewa"][pick % 2], times[times.len().saturating_sub(pick * 3 + 1)]);
        match act {
            0 => drop(story.store.rotate_key(&story.operator).unwrap()),
            1 => story.activate(user),
            2 => _ = story.erase(Erase::User(user.into())),
            3 => _ = story.erase(Erase::Before(time)),
            4 => drop(story.keeper().erase(&Erase::Record(calls[calls.len().saturating_sub(pick + 1)]), drop)),
            5 => _ = story.keeper().prune(time, drop).unwrap(),
            6 => calls.push(story.refund(user, 1).await.record.seq),
            _ => calls.push(story.find(user, "a").await),
        }
        times.push(moment());
        verify(export(&story.store, true).as_bytes(), story.store.public_key()).unwrap();
    }
    let active = story.store.active().unwrap().unwrap().digest;
    story.keeper().prune(moment(), drop).unwrap();
    assert_eq!(story.store.active().unwrap().unwrap().digest, active);
    assert_eq!(verify_store(&story.store).unwrap().decisions, 0);
    let db = open(dir.path());
    assert_eq!(db.query_row("SELECT count(*) FROM bundles", [], |row| row.get(0)), Ok(1));
    assert!(db.execute("DELETE FROM records", []).is_err() && db.execute("DELETE FROM kept", []).is_err());
}

#[tokio::test]
async fn retention_waits_out_an_idle_spell_and_erases_nothing_under_a_clock_years_ahead() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    story.find("anna", "a").await;
    let (keeper, start) = (story.keeper(), Timestamp::now());
    let at = |hours| start.checked_add(SignedDuration::from_hours(hours)).unwrap();
    let retain = |settings: &str, hours, leapt| {
        let manifest = Manifest::parse("callgate.toml", &format!("[log]\n{settings}")).unwrap();
        match keeper.retain(&manifest.log, at(hours), leapt).unwrap() {
            Retained::Off => "off".to_owned(),
            Retained::Paused(doubt) => format!("paused {}", if doubt.until.is_some() { "for now" } else { "for good" }),
            Retained::Done(Removed { payloads, records }) => format!("{payloads} {records}"),
        }
    };
    let (keep, years) = ("keep_payloads = \"4d\"\nkeep_records = \"2y\"", 3 * 365 * 24);
    assert_eq!(retain("", years, false), "off");
    assert_eq!([years, years + 9000].map(|hours| retain(keep, hours, false)), ["paused for good"; 2]);
    assert_eq!(retain(keep, 12, false), "0 0");
    assert_eq!([retain(keep, 20, true), retain(keep, 21, false)], ["paused for now", "0 0"]);
    assert_eq!([100, 101, 104].map(|hours| retain(keep, hours, false)), ["paused for now", "paused for now", "2 0"]);
    assert_eq!(retain(keep, 0, false), "paused for good");
    keeper.believe_clock(at(years)).unwrap();
    assert_eq!(retain(keep, years, false), "0 5");
    assert!(Manifest::parse("callgate.toml", "log.keep_records = \"6m\"").is_err());
}
