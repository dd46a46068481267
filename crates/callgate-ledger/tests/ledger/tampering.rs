use std::path::Path;

use callgate_ledger::{Entry, Fault, Line, PublicKey, Store, Verifier, read_export};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::tempdir;

use crate::rig::*;
use crate::story::Story;

#[tokio::test]
async fn any_changed_byte_of_an_export_is_detected() {
    let dir = tempdir().unwrap();
    let store = filled(dir.path()).await;
    let export = export(&store, true).trim_end().to_owned().into_bytes();
    assert_eq!(verify(&export, store.public_key()).unwrap().decisions, 8);
    let mut runner = TestRunner::new(Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    });
    let check = |(at, byte): (usize, u8)| {
        let mut altered = export.clone();
        altered[at] = byte;
        prop_assert!(altered == export || verify(&altered, store.public_key()).is_err());
        Ok(())
    };
    runner.run(&(0..export.len(), b'!'..=b'~'), check).unwrap();
}

#[tokio::test]
async fn a_removed_moved_or_edited_record_is_named() {
    let dir = tempdir().unwrap();
    let store = filled(dir.path()).await;
    let export = export(&store, true);
    let lines: Vec<_> = export.lines().map(str::to_owned).collect();
    let fault = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        verify(lines.join("\n").as_bytes(), store.public_key()).unwrap_err().seq
    };
    for at in 0..lines.len() - 1 {
        let seq = i64::try_from(at).unwrap() + 1;
        assert_eq!(fault(&|lines| drop(lines.remove(at))), seq);
        assert_eq!(fault(&|lines| lines.swap(at, at + 1)), seq);
        assert_eq!(fault(&|lines| lines.truncate(at)), seq);
        assert_eq!(fault(&|lines| lines[at] = lines[at].replacen("\"time\":\"2", "\"time\":\"3", 1)), seq);
    }
}

#[tokio::test]
async fn an_export_verifies_as_windows_saves_it_and_only_with_its_own_key() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    let store = filled(dir.path()).await;
    let saved = format!("\u{feff}{}\r\n", export(&store, false).replace('\n', "\r\n"));
    assert!(verify(saved.as_bytes(), &store.public_key().to_string().parse().unwrap()).is_ok());
    assert_eq!(verify(saved.as_bytes(), Store::open(other.path()).unwrap().public_key()).unwrap_err().seq, 1);
}

#[tokio::test]
async fn the_store_refuses_changes_and_one_that_is_forced_is_detected() {
    let dir = tempdir().unwrap();
    let store = filled(dir.path()).await;
    let db = rusqlite::Connection::open(dir.path().join("log.sqlite")).unwrap();
    assert!(db.execute("DELETE FROM records WHERE seq = 3", []).is_err());
    assert!(db.execute("UPDATE records SET signature = NULL", []).is_err());
    db.execute(
        "UPDATE payloads SET sealed = (SELECT sealed FROM payloads ORDER BY seq DESC LIMIT 1) WHERE seq = 3",
        [],
    )
    .unwrap();
    let lines: Vec<_> = store.entries(1, i64::MAX, true).map(|entry| Line::Entry(entry.unwrap())).collect();
    assert_eq!(
        Verifier::new(store.public_key()).feed(&lines).unwrap_err().to_string(),
        "record 3: its payload was edited"
    );
}

async fn pruned_exports(dir: &Path) -> ([Vec<Line>; 2], PublicKey) {
    let story = Story::begin(dir);
    story.tell().await;
    let lines = |payloads| read_export(export(&story.store, payloads).as_bytes()).map(Result::unwrap).collect();
    ([false, true].map(lines), story.store.public_key().clone())
}

fn fault_of(lines: &[Line], key: &PublicKey) -> Fault {
    let mut verifier = Verifier::new(key);
    verifier.feed(lines).and_then(|()| verifier.finish(true)).unwrap_err()
}

#[tokio::test]
async fn a_signature_or_payload_that_was_taken_off_or_a_payload_that_was_added_is_named() {
    let dir = tempdir().unwrap();
    let ([plain, full], key) = pruned_exports(dir.path()).await;
    let mut tried = [0; 2];
    for (at, line) in full.iter().enumerate() {
        let Line::Entry(entry) = line else { continue };
        let said = |lines: &[Line], entry| {
            fault_of(&[&lines[..at], &[Line::Entry(entry)], &lines[at + 1..]].concat(), &key).to_string()
        };
        let about = |flaw| format!("record {}: {flaw}", entry.parse().unwrap().seq);
        if entry.signature.is_some() {
            assert_eq!(said(&full, Entry { signature: None, ..entry.clone() }), about("its signature is missing"));
            tried[0] += 1;
        }
        if entry.payload.is_some() {
            assert_eq!(said(&full, Entry { payload: None, ..entry.clone() }), about("its payload was removed"));
            assert_eq!(said(&plain, entry.clone()), about("a payload was added to it"));
            tried[1] += 1;
        }
    }
    assert!(tried[0] > 30 && tried[1] > 5, "{tried:?}");
}

#[tokio::test]
async fn a_record_that_was_removed_after_a_pruning_is_named() {
    let dir = tempdir().unwrap();
    let ([lines, _], key) = pruned_exports(dir.path()).await;
    for (at, line) in lines.iter().enumerate() {
        if let Line::Entry(entry @ Entry { kept: false, .. }) = line {
            assert_eq!(fault_of(&[&lines[..at], &lines[at + 1..]].concat(), &key).seq, entry.parse().unwrap().seq);
        }
    }
}
