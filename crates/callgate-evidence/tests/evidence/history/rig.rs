//! A log that holds real decisions, and records of any time and sequence number written straight into its file.

use std::path::PathBuf;
use std::sync::Arc;

use callgate_evidence::{History, Query};
use callgate_ledger::record::{Door, Status};
use callgate_ledger::{Answer, Ledger, Store, Submission};
use callgate_policy::{Bundle, Call, Caller, Facts, ResolvedPath, Site, Source, ToolRef, inspect};
use rusqlite::{Connection, params};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SEGMENT: i64 = 1 << 17;

const MANIFEST: &str = r#"
[upstream.app]
in_process = true
sql_dialect = "postgres"
tool.read = { effect = "read", params.path.type = "string", targets = { path = "path" } }
tool.fetch = { effect = "read", params.url.type = "string", targets = { url = "url" } }
tool.mail = { effect = "write", params.to.type = "string", targets = { to = "email" } }
tool.query = { effect = "read", params.sql.type = "string", targets = { sql = "sql" } }

[agent.a]
tools = ["*"]
paths = ["docs/**"]
hosts = ["*.example.com"]
emails = ["*@example.org"]
tables = ["*"]
"#;

pub fn bundle(rules: &str) -> Arc<Bundle> {
    let rules = [("rules.cedar".to_owned(), format!("permit (principal, action, resource);\n{rules}"))].into();
    let site = Site { dir: "/srv".into(), manifest: "callgate.toml".into(), state: "/state".into(), ..Site::default() };
    Arc::new(Bundle::restore(Source { manifest: MANIFEST.into(), lock: None, rules }, site).unwrap())
}

pub struct Rig {
    pub store: Arc<Store>,
    pub log: Connection,
    dir: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path()).unwrap());
        store.activate(&bundle(""), "operator").unwrap();
        let log = Connection::open(dir.path().join("log.sqlite")).unwrap();
        log.execute_batch("DROP TRIGGER records_are_not_deleted; PRAGMA synchronous = OFF").unwrap();
        Self { store, log, dir }
    }

    pub fn history(&self) -> History {
        History::open(Arc::clone(&self.store)).unwrap()
    }

    pub fn index(&self) -> PathBuf {
        self.dir.path().join("index.sqlite")
    }

    /// The index with its journal.
    pub fn index_holds(&self, bytes: &[u8]) -> bool {
        let files = ["index.sqlite", "index.sqlite-wal"].map(|name| std::fs::read(self.dir.path().join(name)));
        files.iter().flatten().any(|file| file.windows(bytes.len()).any(|window| window == bytes))
    }

    /// Decides a call through the ledger, and gives the decision's sequence number.
    pub fn call(&self, user: &str, tool: &str, arguments: Value) -> i64 {
        let (ledger, bundle) = (Ledger::start(Store::open(self.dir.path()).unwrap()).unwrap(), bundle(""));
        let resolved = |path: &str| {
            (path.to_owned(), Ok(ResolvedPath { real: path.into(), aliases: vec![], link: None, folder: false }))
        };
        let facts = Facts { paths: arguments["path"].as_str().map(resolved).into_iter().collect(), ..Facts::default() };
        let caller = Caller { agent: "a".into(), user: Some(user.into()), task: None };
        let mut call = Call::new(caller.into(), ToolRef::Id(tool.into()), Some(arguments));
        call.claims.session = Some(format!("chat-of-{user}"));
        let (findings, epoch) = (inspect(&bundle, &call, &facts), self.store.epoch().unwrap());
        let submission = Submission { bundle, epoch, door: Door::Api, token: None, call, facts, findings };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let Answer::Decided(decided) = runtime.block_on(ledger.decide(submission.into())) else { panic!("undecided") };
        if let Some(permit) = decided.permit {
            permit.spend().2.answered(Status::Ok, b"{}");
        }
        decided.record.seq
    }

    pub fn put(&self, seq: i64, milliseconds: i64, kind: &str, body: Value, links: Value) {
        let time = format!("{:.3}", jiff::Timestamp::from_millisecond(milliseconds).unwrap());
        let record = json!({
            "body": body, "id": format!("n-{seq}"), "key": "", "kind": kind, "links": links, "node": "n", "prev": "",
            "seq": seq, "signed": false, "time": time, "v": 1,
        });
        let mut insert = self.log.prepare_cached("INSERT INTO records VALUES (?, ?, NULL)").unwrap();
        insert.execute(params![seq, record.to_string()]).unwrap();
    }
}

pub fn found(history: &History, change: impl FnOnce(&mut Query)) -> Vec<i64> {
    let mut query = Query { limit: 0, ..Query::default() };
    change(&mut query);
    history.search(&query).unwrap().iter().map(|hit| hit.seq).collect()
}
