//! The search index.

mod model;
mod rig;

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use callgate_evidence::Query;
use callgate_ledger::record::Status;
use serde_json::json;

use self::rig::{Rig, SEGMENT, bundle, found};

#[test]
fn a_target_is_found_by_what_holds_it() {
    let rig = Rig::new();
    let read = rig.call("anna", "app.read", json!({ "path": "/srv/docs/hr/Pay.txt" }));
    let fetch = rig.call("anna", "app.fetch", json!({ "url": "https://wiki.example.com:8443/a?b=c@d" }));
    let mail = rig.call("bob", "app.mail", json!({ "to": "jan@example.org" }));
    let query = rig.call("bob", "app.query", json!({ "sql": r#"SELECT id FROM crm."Klienci" LIMIT 1"# }));
    let history = rig.history();
    let cases: [(&[i64], &[&str]); 4] = [
        (&[read], &["/srv/docs/hr/Pay.txt", "/srv/docs", "/srv/docs/", "/", "docs/hr", "./docs/hr/Pay.txt"]),
        (&[fetch], &["Wiki.example.com", "https://wiki.example.com:8443/a?b=c@d"]),
        (&[mail], &["jan@example.org", "example.org", "@example.org"]),
        (&[], &["/srv/doc", "/srv/docs/hr/pay.txt", "example.com", "d", ""]),
    ];
    for (expected, targets) in cases {
        for target in targets {
            assert_eq!(found(&history, |it| it.target = Some((*target).into())), expected, "{target}");
        }
    }
    for table in ["klienci", "KLIENCI", "public.klienci"] {
        assert_eq!(found(&history, |it| it.table = Some(table.into())), [query]);
        assert_eq!(found(&history, |it| it.text = Some(table.into())), [query]);
    }
    assert_eq!(found(&history, |it| it.user = Some("anna".into())), [fetch, read]);
    assert_eq!(found(&history, |it| it.session = Some("chat-of-bob".into())), [query, mail]);
}

#[test]
fn the_index_is_private_and_holds_no_user_target_or_argument() {
    let rig = Rig::new();
    rig.call("anna.nowak", "app.read", json!({ "path": "/srv/docs/payroll.txt" }));
    rig.call("anna.nowak", "app.query", json!({ "sql": "SELECT salary FROM klienci" }));
    let history = rig.history();
    history.catch_up(|_, _| ()).unwrap();
    assert!(rig.index_holds(b"app.read"));
    for private in ["anna", "payroll", "/srv", "salary", "klienci", &rig.store.user_pseudonym("anna.nowak")] {
        assert!(!rig.index_holds(private.as_bytes()), "{private}");
    }
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(rig.index()).unwrap()) & 0o777, 0o600);
}

#[test]
fn an_erased_payload_leaves_no_term_behind_and_its_record_is_still_found() {
    let rig = Rig::new();
    let (history, other) = (rig.history(), rig.history());
    let seq = rig.call("anna", "app.read", json!({ "path": "/srv/docs/a" }));
    for _ in 0..3 {
        assert_eq!(found(&other, |it| it.target = Some("/srv/docs/a".into())), [seq]);
        rig.call("bob", "app.read", json!({ "path": "/srv/docs/b" }));
    }
    let mut term = *rig.store.tag(&["index", "target", "/srv/docs/a"]).as_bytes().first_chunk::<8>().unwrap();
    term.reverse();
    assert!(rig.index_holds(&term));
    rig.log.execute("DELETE FROM payloads WHERE seq = ?", [seq]).unwrap();
    history.forget(seq, seq).unwrap();
    assert!(!rig.index_holds(&term));
    assert_eq!(found(&other, |it| it.target = Some("/srv/docs/a".into())), [0; 0]);
    let hits = other.search(&Query { user: Some("anna".into()), ..Query::default() }).unwrap();
    assert!(hits[0].payload().is_none() && hits[0].decision().is_some());
    assert_eq!(hits[0].outcome.as_ref().unwrap().status, Status::Ok);
}

#[test]
fn an_index_that_cannot_be_trusted_is_built_again() {
    let (rig, stranger) = (Rig::new(), Rig::new());
    let seq = rig.call("anna", "app.read", json!({ "path": "/srv/docs/a" }));
    stranger.call("bob", "app.read", json!({ "path": "/srv/docs/a" }));
    stranger.history().catch_up(|_, _| ()).unwrap();
    let sql = |sql: &str| rusqlite::Connection::open(rig.index()).unwrap().execute_batch(sql).unwrap();
    let bytes = |change: fn(&mut Vec<u8>)| {
        let mut bytes = fs::read(rig.index()).unwrap();
        change(&mut bytes);
        fs::write(rig.index(), bytes).unwrap();
    };
    let harms: [&dyn Fn(); 7] = [
        &|| (),
        &|| bytes(|bytes| bytes.fill(b'x')),
        &|| bytes(|bytes| bytes[3 * 4096..].fill(0xff)),
        &|| bytes(|bytes| bytes.truncate(5000)),
        &|| sql("DELETE FROM postings; PRAGMA user_version = 99"),
        &|| sql("DROP TABLE postings"),
        &|| fs::copy(stranger.index(), rig.index()).map(drop).unwrap(),
    ];
    for harm in harms {
        harm();
        assert_eq!(found(&rig.history(), |it| it.user = Some("anna".into())), [seq]);
    }
    let running = rig.history();
    assert_eq!(running.lag().unwrap(), 0);
    fs::remove_file(rig.index()).unwrap();
    assert_eq!(found(&rig.history(), |_| ()), [seq]);
    assert_eq!(found(&running, |_| ()), [seq]);
}

#[test]
fn readers_that_catch_up_and_forget_together_count_each_record_once() {
    let rig = Rig::new();
    (3..3003).for_each(|seq| rig.put(seq, seq, "decision", json!({ "decision": "deny" }), json!({})));
    let histories = [rig.history(), rig.history(), rig.history()];
    std::thread::scope(|scope| {
        for history in histories.iter().chain(&histories) {
            scope.spawn(|| {
                assert_eq!(history.tallies(None).unwrap().deny, 3000);
                history.forget(5, 5).unwrap();
                assert_eq!(found(history, |it| it.limit = 2), [3002, 3001]);
            });
        }
    });
    assert_eq!(rig.history().tallies(None).unwrap().deny, 3000);
}

#[test]
fn an_outcome_and_votes_are_found_however_far_they_are() {
    let (rig, request) = (Rig::new(), json!({ "approval": "r1" }));
    rig.put(3, 0, "decision", json!({ "decision": "pending" }), request.clone());
    rig.put(4, 0, "approval", json!({ "action": "approved", "risk": "of another shape" }), request.clone());
    rig.put(5, 0, "decision", json!({ "decision": "allow" }), request);
    rig.put(6, 0, "decision", json!({ "decision": "allow" }), json!({}));
    rig.put(2 * SEGMENT, 0, "outcome", json!({ "micros": 1, "status": "cut" }), json!({ "decision": "n-5" }));
    let history = rig.history();
    assert!(history.outcome_of(5).unwrap().unwrap().record.contains("cut"));
    assert!(history.outcome_of(6).unwrap().is_none());
    history.forget(5, 5).unwrap();
    let hits = history.search(&Query { approval: Some("r1".into()), ..Query::default() }).unwrap();
    assert_eq!(Vec::from_iter(hits.iter().map(|hit| Some(hit.outcome.as_ref()?.status))), [Some(Status::Cut), None]);
    assert_eq!(history.votes("r1").unwrap()[0].body()["action"], "approved");
}

#[test]
fn a_rule_is_traced_to_the_activations_that_touched_it() {
    let rig = Rig::new();
    let rule =
        |id: &str, when: &str| format!("@id(\"{id}\") forbid (principal, action, resource) when {{ {when} }};\n");
    let (first, second) = (rule("r", "context.environment == \"a\""), rule("r", "context.environment == \"b\""));
    let moved = rule("other", "context.environment == \"c\"") + &first;
    for (rules, operator) in [(first, "ada"), (moved, "bob"), (second, "cyd"), (String::new(), "dan")] {
        rig.store.activate(&bundle(&rules), operator).unwrap();
    }
    let query = Query { kind: Some("bundle".into()), rule: Some("r".into()), ..Query::default() };
    let hits = rig.history().search(&query).unwrap();
    let changes = hits.iter().map(|hit| format!("{} {}", hit.body()["operator"], hit.change.as_ref().unwrap().word()));
    assert_eq!(Vec::from_iter(changes), [r#""dan" removed"#, r#""cyd" changed"#, r#""ada" added"#]);
}

#[test]
fn the_index_keeps_up_with_a_quiet_log_unasked() {
    let (rig, stop, started) = (Rig::new(), AtomicBool::new(false), Instant::now());
    let history = rig.history();
    std::thread::scope(|scope| {
        let keeper = scope.spawn(|| history.keep_up(&stop));
        while history.lag().unwrap() > 0 && started.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(Duration::from_millis(50));
        }
        stop.store(true, Ordering::Relaxed);
        keeper.thread().unpark();
    });
    assert_eq!(history.lag().unwrap(), 0);
}
