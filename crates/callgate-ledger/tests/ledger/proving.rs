//! Keys, checkpoints and exports of one record.

use std::path::Path;

use callgate_ledger::*;
use tempfile::tempdir;

use crate::rig::{export, verify, verify_store};
use crate::story::*;

fn against(export: &str, key: &PublicKey, checkpoints: &[SignedCheckpoint]) -> Result<Verified, Fault> {
    let mut verifier = Verifier::new(key).against(checkpoints.to_vec());
    verifier.feed(&read_export(export.as_bytes()).map(Result::unwrap).collect::<Vec<_>>())?;
    verifier.finish(true)
}

/// The store as it is now, in the hands of someone who has its keys.
fn copy(from: &Path) -> tempfile::TempDir {
    let to = tempdir().unwrap();
    for file in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), to.path().join(file.file_name())).unwrap();
    }
    to
}

#[tokio::test]
async fn any_key_of_the_chain_verifies_it_and_a_writer_switches_at_once() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    let story = Story::begin(dir.path());
    let mut keys = vec![story.store.public_key().clone()];
    for _ in 0..3 {
        story.find("anna", "a").await;
        keys.push(story.store.rotate_key(&story.operator).unwrap());
    }
    story.find("anna", "a").await;
    let export = export(&story.store, true);
    assert!(keys.iter().all(|key| verify(export.as_bytes(), key).unwrap().keys == 4));
    assert_eq!(verify(export.as_bytes(), Store::open(other.path()).unwrap().public_key()).unwrap_err().seq, 1);
    let names = std::fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        Vec::from_iter(names.filter(|name| name.starts_with("signing"))),
        [format!("signing-{}.key", keys[3].id())]
    );
}

#[tokio::test]
async fn a_stolen_old_key_signs_nothing_after_its_stretch() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let stolen = copy(dir.path());
    let new = story.store.rotate_key(&story.operator).unwrap();
    let thief = Story::begin(stolen.path());
    thief.find("anna", "a").await;
    thief.find("anna", "forged").await;
    let (real, forged) = (export(&story.store, true), export(&thief.store, true));
    assert!(verify(forged.as_bytes(), &new).is_err());
    let spliced: Vec<_> = real.lines().take(4).chain(forged.lines().skip(4)).collect();
    assert_eq!(verify(spliced.join("\n").as_bytes(), story.store.public_key()).unwrap_err().seq, 5);
}

#[tokio::test]
async fn checkpoints_name_a_cut_off_end_a_rewritten_history_and_an_old_export() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    let story = Story::begin(dir.path());
    let (key, first) = (story.store.public_key(), story.store.checkpoint().unwrap());
    let (rolled_back, old) = (copy(dir.path()), export(&story.store, false));
    story.find("anna", "a").await;
    let kept = [first, story.store.checkpoint().unwrap()];
    assert_eq!(against(&export(&story.store, false), key, &kept).unwrap().checkpoints, 2);
    let assert_fault = |export: &str, seq, words| {
        let fault = against(export, key, &kept).unwrap_err();
        assert!(fault.seq == seq && fault.message.contains(words), "{fault}");
    };
    assert_fault(&old, 3, "older than a checkpoint");
    let forger = (moment(), Story::begin(rolled_back.path())).1;
    assert_fault(&export(&forger.store, false), 3, "cut off");
    forger.find("anna", "b").await;
    assert_fault(&export(&forger.store, false), 4, "rewritten between record 3");

    let stranger = Store::open(other.path()).unwrap();
    assert!(
        against(&export(&stranger, false), stranger.public_key(), &kept).unwrap_err().message.contains("another log")
    );
    let edited = SignedCheckpoint::parse(&kept[1].to_string().replace("\"seq\":4", "\"seq\":3")).unwrap();
    assert!(against(&export(&story.store, false), key, &[edited]).unwrap_err().message.contains("forged"));
}

#[tokio::test]
async fn rotation_erasure_and_pruning_raise_no_false_alarm() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let checkpoints = story.tell().await;
    for payloads in [false, true] {
        let verified = against(&export(&story.store, payloads), story.store.public_key(), &checkpoints).unwrap();
        assert_eq!((verified.checkpoints, verified.pruned_checkpoints, verified.keys, verified.pruned), (1, 1, 3, 11));
    }
    verify_store(&story.store).unwrap();
}

#[tokio::test]
async fn each_record_verifies_alone_and_no_part_of_an_export_passes_for_one() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let [_, checkpoint] = story.tell().await;
    let (key, whole) = (story.store.public_key(), export(&story.store, true));
    for entry in story.store.entries(1, i64::MAX, true).map(Result::unwrap) {
        let (seq, mut one) = (entry.parse().unwrap().seq, Vec::new());
        story.store.export_record(&mut one, seq, true).unwrap();
        let verified = verify(&one, key).unwrap();
        assert_eq!((verified.only, verified.payloads), (Some(seq), entry.payload.is_some().into()));
        let lines: Vec<_> = str::from_utf8(&one).unwrap().lines().collect();
        for gone in 0..lines.len() {
            assert!(verify([&lines[..gone], &lines[gone + 1..]].concat().join("\n").as_bytes(), key).is_err());
        }
        let (body, closing) = (lines[..lines.len() - 1].join("\n"), lines[lines.len() - 1]);
        assert!(verify(format!("{body}\n{}", whole.lines().last().unwrap()).as_bytes(), key).is_err());
        assert!(
            verify(format!("{}\n{closing}", whole.trim_end().rsplit_once('\n').unwrap().0).as_bytes(), key).is_err()
        );
    }
    let unclosed = whole.trim_end().rsplit_once('\n').unwrap().0;
    assert!(verify(format!("{unclosed}\n{checkpoint}").as_bytes(), key).is_err());
}

#[tokio::test]
async fn a_rewritten_history_cannot_hide_behind_a_pruning_of_older_records() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let stolen = copy(dir.path());
    let forger = Story::begin(stolen.path());
    forger.find("anna", "harmless").await;
    forger.find("anna", "harmless too").await;
    let before = moment();
    story.find("anna", "telling").await;
    let kept = story.store.checkpoint().unwrap();
    forger.keeper().prune(before, drop).unwrap();
    let (forged, key) = (export(&forger.store, false), story.store.public_key());
    assert!(verify(forged.as_bytes(), key).is_ok());
    let fault = against(&forged, key, &[kept]).unwrap_err();
    assert!(fault.seq == 4 && fault.message.contains("a checkpoint dates it"), "{fault}");
}

#[tokio::test]
async fn a_signed_record_from_another_history_is_named_itself() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let stolen = copy(dir.path());
    let forger = Story::begin(stolen.path());
    story.refund("anna", 901).await;
    forger.refund("anna", 902).await;
    forger.refund("anna", 903).await;
    let (real, forged) = (export(&story.store, false), export(&forger.store, false));
    let spliced: Vec<_> = real.lines().take(3).chain(forged.lines().skip(3)).collect();
    assert_eq!(verify(spliced.join("\n").as_bytes(), story.store.public_key()).unwrap_err().seq, 4);
}

#[tokio::test]
async fn a_log_that_was_cut_off_before_a_rotation_is_shown_by_the_new_keys_checkpoint() {
    let dir = tempdir().unwrap();
    let story = Story::begin(dir.path());
    let (first, rolled_back) = (story.store.checkpoint().unwrap(), copy(dir.path()));
    story.store.rotate_key(&story.operator).unwrap();
    let kept = [first, story.store.checkpoint().unwrap()];
    let cut = export(&Store::open(rolled_back.path()).unwrap(), false);
    assert_eq!(against(&cut, story.store.public_key(), &kept).unwrap_err().seq, 3);
}
