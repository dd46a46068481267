use std::path::Path;
use std::sync::Arc;

use callgate_ledger::record::{Door, Status};
use callgate_ledger::*;
use callgate_policy::{Bundle, Call, Caller, Facts, Site, Source, ToolRef, inspect};
use serde_json::{Value, json};

pub fn bundle(comment: &str) -> Arc<Bundle> {
    let manifest = format!(
        "# {comment}\n[upstream.app]\nin_process = true\ntool.t = {{ effect = \"read\", params.text.type = \"string\" }}\n[agent.\"żółw\\u001f\"]\ntools = [\"*\"]"
    );
    Arc::new(Bundle::restore(Source { manifest, ..Source::default() }, Site::default()).unwrap())
}

pub fn caller() -> Caller {
    Caller { agent: "żółw\u{1f}".into(), user: Some("anna.nowak".into()), task: None }
}

pub fn start(dir: &Path) -> Ledger {
    let store = Store::open(dir).unwrap();
    store.activate(&bundle(""), "operator").unwrap();
    Ledger::start(store).unwrap()
}

pub fn submission(ledger: &Ledger, arguments: Value) -> Box<Submission> {
    let (bundle, facts) = (bundle(""), Facts::default());
    let call = Call::new(caller().into(), ToolRef::Id("app.t".into()), Some(arguments));
    let findings = inspect(&bundle, &call, &facts);
    Box::new(Submission {
        bundle,
        epoch: ledger.store().epoch().unwrap(),
        door: Door::Api,
        token: None,
        call,
        facts,
        findings,
    })
}

pub async fn decide(ledger: &Ledger, arguments: Value) -> Decided {
    match ledger.decide(submission(ledger, arguments)).await {
        Answer::Decided(decided) => *decided,
        _ => panic!("no decision"),
    }
}

/// A log that nothing was removed from.
pub async fn filled(dir: &Path) -> Store {
    let ledger = start(dir);
    for number in 0..4 {
        decide(&ledger, json!({ "text": format!("private-{number}") }))
            .await
            .permit
            .unwrap()
            .spend()
            .2
            .answered(Status::Ok, b"{}");
        assert!(decide(&ledger, json!({ "text": number })).await.permit.is_none());
    }
    let rejection = record::Rejection {
        agent: Some("a".into()),
        cause: "malformed".into(),
        count: 1,
        door: Door::Api,
        token: Some("t".into()),
        user: None,
    };
    ledger.reject(rejection, "private detail".into()).await;
    let (_, token) =
        ledger.store().issue_token(caller(), Default::default(), jiff::Timestamp::MAX, "operator").unwrap();
    ledger.store().revoke_token(&token.id, "operator").unwrap();
    drop(ledger);
    Store::open(dir).unwrap()
}

pub fn export(store: &Store, payloads: bool) -> String {
    let mut bytes = Vec::new();
    store.export(&mut bytes, payloads, || ()).unwrap();
    String::from_utf8(bytes).unwrap()
}

pub fn verify(export: &[u8], key: &PublicKey) -> Result<Verified, Fault> {
    let mut verifier = Verifier::new(key);
    verifier.feed(&read_export(export).map(Result::unwrap).collect::<Vec<_>>())?;
    verifier.finish(true)
}

pub fn verify_store(store: &Store) -> Result<Verified, Fault> {
    let mut verifier = Verifier::new(store.public_key());
    verifier.feed(&store.entries(1, i64::MAX, true).map(|entry| Line::Entry(entry.unwrap())).collect::<Vec<_>>())?;
    verifier.finish(false)
}

pub fn records(store: &Store) -> Vec<Value> {
    store.entries(1, i64::MAX, false).map(|entry| serde_json::from_str(&entry.unwrap().record).unwrap()).collect()
}
