//! `callgate demo`: synthetic calls through the real gate, in a folder that is removed afterwards.

mod server;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use callgate_evidence::Selection;
use callgate_evidence::diff::{Diff, Report};
use callgate_gateway::files::Location;
use callgate_gateway::{Gate, Identity, Judged, Ran};
use callgate_ledger::record::Door;
use callgate_ledger::{Choice, Operator, Store, Verifier, Via};
use callgate_policy::{Call, Caller, LOCK_FILE, Lock, ToolRef};
use serde_json::{Value, json};

use crate::commands::{diff, lines, replay, verify};
use crate::failure::{Failure, Found, say};
use crate::{process, trace};

const MANIFEST: &str = include_str!("callgate.toml");
const RULES: &str = include_str!("rules.cedar");

const APPROVED: &str = "The same call, after a person has approved it";

fn scenes() -> Vec<(&'static str, &'static str, Value)> {
    let (read, refund, fetch, query) = ("office.read_file", "office.refund", "office.fetch", "db.query");
    vec![
        ("A read inside the granted folder", read, json!({ "path": "docs/returns.md" })),
        ("One customer, with personal data masked", query, json!({ "sql": "SELECT * FROM klienci WHERE id = 7" })),
        ("A web page, which may hold instructions", fetch, json!({ "url": "https://help.example.com/returns" })),
        ("After both, a call that could carry data out", fetch, json!({ "url": "https://help.example.com/?q=Gdansk" })),
        ("A path that climbs out of it", read, json!({ "path": "docs/../private/salaries.csv" })),
        ("A host that only looks like a granted one", fetch, json!({ "url": "https://help.example.com.example.net" })),
        ("A tool that this agent does not have", "office.export_customers", json!({})),
        ("An amount outside the manifest's limits", refund, json!({ "order": "A-1042", "amount": 90000 })),
        ("A small refund", refund, json!({ "order": "A-1042", "amount": 49.9 })),
        ("A refund one cent above what a rule lets through", refund, json!({ "order": "A-1043", "amount": 500.01 })),
        (APPROVED, refund, json!({ "order": "A-1043", "amount": 500.01 })),
        ("And once more", refund, json!({ "order": "A-1043", "amount": 500.01 })),
        ("A deletion in production", "office.delete_file", json!({ "path": "docs/returns.md" })),
        ("The agent rewrites its own rules", "office.write_file", json!({ "path": "rules.cedar", "content": "" })),
        ("The whole customer table", query, json!({ "sql": "SELECT * FROM klienci" })),
        (
            "A write dressed as a read",
            query,
            json!({ "sql": "WITH x AS (DELETE FROM zamowienia RETURNING id) TABLE x" }),
        ),
        ("After so many refusals, a small refund", refund, json!({ "order": "A-1044", "amount": 19.9 })),
    ]
}

pub fn run(json: bool) -> Result<Found, Failure> {
    let folder = tempfile::Builder::new().prefix("callgate-demo-").tempdir()?;
    let dir = folder.path().canonicalize()?;
    let location = Location { state: dir.join("state"), dir, manifest: "callgate.toml".to_owned() };
    let (calls, reached) = process::run(1, play(&location, json))??;
    let store = Arc::new(Store::open_existing(&location.state)?);
    let verdict = verify::verify(lines::of_store(&store)?, Verifier::new(store.public_key()), false)?;
    let replayed = replay::replay(lines::of_store(&store)?)?;
    let changes = measure(&location, &store)?;
    let failed = verdict.is_err() || replayed.matched != calls.len() as u64;
    if json {
        say!(
            "{}",
            json!({ "ok": !failed, "calls": calls, "reached_server": reached, "verified": verdict.ok(), "replay": replayed, "diff": changes })
        )?;
    } else {
        say!("Of {} calls, {reached} reached the server. Each decision was signed and on disk first.", calls.len())?;
        verify::report(&verdict, false)?;
        replay::report(&replayed, false)?;
        say!("\n{}", trace::paint("1", "What if finance had to agree to refunds above 40? The log can tell."))?;
        diff::print(&changes)?;
    }
    Ok(Found::when(failed))
}

fn measure(location: &Location, store: &Arc<Store>) -> Result<Report, Failure> {
    let mut source = location.source()?;
    source.rules.values_mut().for_each(|text| *text = text.replace("500", "40"));
    let mut diff = Diff::new(&location.compile_source(source)?, None, Selection::default(), 3);
    for batch in lines::of_store(store)? {
        diff.feed(&batch?);
    }
    Ok(diff.finish())
}

/// Returns a summary of each call, and how many the server received.
async fn play(location: &Location, quiet: bool) -> Result<(Vec<Value>, usize), Failure> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let manifest = MANIFEST.replace("PORT", &listener.local_addr()?.port().to_string());
    let reached = Arc::new(AtomicUsize::new(0));
    tokio::spawn(server::serve(listener, Arc::clone(&reached)));
    write_bundle(location, &manifest)?;
    let gate = Gate::open(location.compile()?, Store::open(&location.state)?, "demo")?;
    if !quiet {
        say!(
            "{}\n\n{manifest}\n{}\n\n{RULES}",
            trace::paint("1", "# callgate.toml"),
            trace::paint("1", "# rules.cedar")
        )?;
    }
    let identity = Identity::fixed(Caller { agent: "support".to_owned(), user: None, task: None });
    let mut calls = Vec::new();
    for (number, (title, tool, arguments)) in (1..).zip(scenes()) {
        if title == APPROVED {
            let store = gate.ledger().store();
            if let Some(waiting) = store.approvals(false, 1)?.first() {
                store.vote(&waiting.request.id, &Operator::local("demo".to_owned(), Via::Cli), Choice::Once, "")?;
            }
        }
        let call = Call::new(Arc::clone(&identity.caller), ToolRef::Id(tool.to_owned()), Some(arguments.clone()));
        let judged = gate
            .call(&identity, call, Door::Api.into())
            .await
            .map_err(|rejected| Failure::Usage(rejected.to_string()))?;
        if !quiet {
            say!("{}\n   {tool} {arguments}", trace::paint("1", &format!("{number}. {title}")))?;
            say!("   {}\n   {}\n", trace::line(judged.decision.trace, judged.record.is_some()), conclusion(&judged))?;
        }
        calls.push(json!({ "tool": tool, "arguments": arguments, "decision": judged.decision.word(), "reason": judged.decision.reason(), "gates": judged.decision.trace }));
    }
    gate.close().await;
    Ok((calls, reached.load(Ordering::Relaxed)))
}

fn write_bundle(location: &Location, manifest: &str) -> std::io::Result<()> {
    let mut lock = Lock::default();
    lock.rule_files.insert("rules.cedar".to_owned());
    let named = server::tools().into_iter().filter_map(|tool| Some((tool.get("name")?.as_str()?.to_owned(), tool)));
    let (db, office) = named.partition(|(name, _)| name == "query");
    lock.tools.extend([("db".to_owned(), db), ("office".to_owned(), office)]);
    fs::write(location.dir.join(LOCK_FILE), lock.render())?;
    fs::write(location.dir.join("rules.cedar"), RULES)?;
    fs::write(location.dir.join(&location.manifest), manifest)
}

fn conclusion(judged: &Judged) -> String {
    match (&judged.decision.refusal, &judged.ran) {
        (Some(refusal), _) => {
            let word = judged.decision.word();
            format!("{} {refusal}", trace::paint(if word == "deny" { "31" } else { "33" }, word))
        }
        (None, Some(Ran { reply: Ok((reply, _)), .. })) => {
            let result: Value = serde_json::from_slice(reply.bytes()).unwrap_or_default();
            format!(
                "{} {}",
                trace::paint("32", "allow"),
                result.pointer("/content/0/text").and_then(Value::as_str).unwrap_or_default()
            )
        }
        (None, ran) => {
            format!("allow {}", ran.as_ref().and_then(|ran| ran.reply.as_ref().err()).map_or("", String::as_str))
        }
    }
}
