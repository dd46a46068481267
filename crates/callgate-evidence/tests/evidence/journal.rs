//! A real log of calls under any bundle, on a disk with no links where a name without a dot is a folder.

use std::sync::Arc;

use callgate_evidence::draft::{Disk, Exception, Learner, Learnt, exception};
use callgate_evidence::{Finder, Recorded, Selection, Wanted};
use callgate_ledger::record::Door;
use callgate_ledger::{Answer, Ledger, Line, Store, Submission};
use callgate_policy::*;
use serde_json::Value;
use tempfile::TempDir;

pub const TOOLS: &str = r#"
[upstream.app]
in_process = true
sql_dialect = "postgres"
tool.read = { effect = "read", params.path.type = "string", targets = { path = "path" } }
tool.save = { effect = "write", params.path.type = "string", targets = { path = "path" } }
tool.fetch = { effect = "read", params.url.type = "string", targets = { url = "url" } }
tool.mail = { effect = "write", params.to.type = "string", targets = { to = "email" } }
tool.open = { effect = "read", params.repo.type = "string", targets = { repo = "name" } }
tool.query = { effect = "read", params.sql.type = "string", targets = { sql = "sql" } }
tool.pay = { effect = "write", params.amount.type = "number", params.note.type = "string" }
"#;

pub fn site() -> Site {
    let (dir, home) = ("/home/anna/app".into(), Some("/home/anna".into()));
    Site { dir, home, manifest: "callgate.toml".into(), state: "/state".into(), links: Vec::new() }
}

pub fn source(agents: &str, rules: &str) -> Source {
    let rules = (!rules.is_empty()).then(|| ("rules.cedar".to_owned(), rules.to_owned())).into_iter().collect();
    Source { manifest: format!("{TOOLS}{agents}"), lock: None, rules }
}

pub fn compile(source: &Source) -> Bundle {
    Bundle::restore(source.clone(), site()).unwrap()
}

/// `who` is `agent` or `agent/task`.
pub fn call(who: &str, tool: &str, arguments: Value) -> Call {
    let (agent, task) = who.split_once('/').map_or((who, None), |(agent, task)| (agent, Some(task.to_owned())));
    let caller = Caller { agent: agent.into(), user: Some("anna".into()), task };
    Call::new(caller.into(), ToolRef::Id(format!("app.{tool}")), Some(arguments))
}

fn facts(bundle: &Bundle, call: &Call) -> Facts {
    let mut facts = Facts::default();
    for given in bundle.granted_tool(call).iter().flat_map(|tool| tool.local_paths(&call.arguments)) {
        let real = normalise_path(&absolute_path(&given, bundle.site()).unwrap());
        let folder = !real.rsplit('/').next().unwrap().contains('.');
        facts.paths.insert(given, Ok(ResolvedPath { real, aliases: Vec::new(), link: None, folder }));
    }
    facts
}

pub fn allows(bundle: &Bundle, call: &Call) -> bool {
    let (facts, state, recalled) = (&facts(bundle, call), &State::default(), &Recalled::default());
    let (findings, now) = (&inspect(bundle, call, facts), Moment { unix_ms: 0, offset_s: 0 });
    decide(bundle, &Case { call, facts, findings, state, recalled, now }).0.refusal.is_none()
}

pub struct Journal {
    pub bundle: Arc<Bundle>,
    pub ledger: Ledger,
    runtime: tokio::runtime::Runtime,
    _dir: TempDir,
}

impl Journal {
    pub fn new(source: &Source) -> Self {
        let (dir, bundle) = (tempfile::tempdir().unwrap(), Arc::new(compile(source)));
        let store = Store::open(dir.path()).unwrap();
        store.activate(&bundle, "operator").unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        Self { bundle, ledger: Ledger::start(store).unwrap(), runtime, _dir: dir }
    }

    pub fn activate(&mut self, source: &Source) {
        self.bundle = Arc::new(compile(source));
        // Records are timed to the millisecond.
        std::thread::sleep(std::time::Duration::from_millis(2));
        self.ledger.store().activate(&self.bundle, "operator").unwrap();
    }

    /// The decision and its sequence number.
    pub fn decide(&self, call: &Call) -> (Decision, i64) {
        let (bundle, facts) = (Arc::clone(&self.bundle), facts(&self.bundle, call));
        let (findings, epoch) = (inspect(&bundle, call, &facts), self.ledger.store().epoch().unwrap());
        let submission =
            Submission { bundle, epoch, door: Door::Decisions, token: None, call: call.clone(), facts, findings };
        let Answer::Decided(decided) = self.runtime.block_on(self.ledger.decide(submission.into())) else {
            panic!("undecided")
        };
        (decided.decision, decided.record.seq)
    }

    pub fn lines(&self, payloads: bool) -> Vec<Line> {
        self.ledger.store().entries(0, i64::MAX - 1, payloads).map(|entry| Line::Entry(entry.unwrap())).collect()
    }

    pub fn learn(&self, payloads: bool) -> Learnt {
        let (site, lines) = (site(), self.lines(payloads));
        let disk = Disk { site: &site, real: &str::to_owned };
        let mut learner = Learner::new(compile(self.bundle.source()), disk, Selection::default()).unwrap();
        learner.feed(&lines);
        let (learnt, mut check) = learner.finish().unwrap();
        check.feed(&lines);
        check.finish().unwrap();
        learnt
    }

    pub fn record(&self, call: &Call) -> Vec<Recorded> {
        let mut finder = Finder::new(Wanted::Record(self.decide(call).1.to_string()), None, Site::default());
        finder.feed(&self.lines(true));
        finder.finish().0
    }

    pub fn allow(&self, call: &Call) -> Exception {
        exception(self.bundle.source(), Disk { site: &site(), real: &str::to_owned }, &self.record(call)[0]).unwrap()
    }
}
