//! Fills a state folder with varied, synthetic traffic through the real ledger: `fill FOLDER RECORDS`.
//!
//! The user `early` and the table `archive` occur only among the first thousand calls, and the agent `analyst` never
//! reads a file. Searches for those look through the whole log.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use callgate_ledger::record::{Door, Status};
use callgate_ledger::{Answer, Ledger, Store, Submission};
use callgate_policy::{Bundle, Call, Caller, Facts, ResolvedPath, Site, Source, ToolRef, inspect};
use serde_json::{Value, json};

const MANIFEST: &str = r#"
[upstream.files]
in_process = true
tool.read = { effect = "read", params.path.type = "string", targets = { path = "path" } }
tool.write = { effect = "write", params.path.type = "string", targets = { path = "path" } }

[upstream.db]
in_process = true
sql_dialect = "postgres"
sensitive_tables = ["customers"]
tool.query = { effect = "read", params.sql.type = "string", targets = { sql = "sql" } }

[upstream.web]
in_process = true
tool.fetch = { effect = "read", params.url.type = "string", targets = { url = "url" } }

[upstream.shop]
in_process = true
tool.refund = { effect = "write", params.amount = { type = "integer", required = true } }
tool.mail = { effect = "write", params.to.type = "string", targets = { to = "email" } }

[agent.coder]
tools = ["files.*"]
paths = ["src/**", "!**/.env"]

[agent.analyst]
tools = ["db.query"]
tables = ["tickets", "shop.orders", "customers", "archive"]

[agent.research]
tools = ["web.fetch", "files.read"]
paths = ["docs/**"]
hosts = ["*.example.com"]
task.summarise = { tools = ["files.read"] }

[agent.support]
tools = ["shop.*"]
emails = ["*@example.org"]
"#;

const RULES: &str = r#"@id("granted") permit (principal, action, resource);
@id("large-refund") forbid (principal, action == Action::"shop.refund", resource) when { context.args.amount > 500 };
"#;

/// Enough for every flush to be shared by many.
const CALLERS: usize = 512;

type Failure = Box<dyn Error + Send + Sync>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [folder, records] = arguments.as_slice() else { return Err("usage: fill FOLDER RECORDS".into()) };
    let (records, store) = (records.parse::<i64>()?, Store::open(Path::new(folder))?);
    let source = Source { manifest: MANIFEST.into(), lock: None, rules: [("rules.cedar".into(), RULES.into())].into() };
    let site = Site { dir: "/srv".into(), manifest: "callgate.toml".into(), state: "/state".into(), ..Site::default() };
    let bundle = Arc::new(Bundle::restore(source, site)?);
    store.activate(&bundle, "fill")?;
    let (epoch, calls) = (store.epoch()?, Arc::new(AtomicU64::new(store.last_seq()?.unsigned_abs())));
    let (ledger, mut callers) = (Arc::new(Ledger::start(store)?), tokio::task::JoinSet::new());
    for _ in 0..CALLERS {
        let (ledger, bundle, calls) = (Arc::clone(&ledger), Arc::clone(&bundle), Arc::clone(&calls));
        callers.spawn(async move {
            loop {
                let submission = submission(&bundle, epoch, calls.fetch_add(1, Ordering::Relaxed));
                let decided = match ledger.decide(submission).await {
                    Answer::Decided(decided) => decided,
                    Answer::Stale(_) => return Err("another process changed the bundle".to_owned()),
                    Answer::Unavailable(cause) => return Err(cause),
                };
                if let Some(permit) = decided.permit {
                    let status = if decided.record.seq % 50 == 0 { Status::Error } else { Status::Ok };
                    permit.spend().2.answered(status, b"{}");
                }
                if decided.record.seq >= records {
                    return Ok(());
                }
            }
        });
    }
    callers.join_all().await.into_iter().collect::<Result<(), _>>()?;
    ledger.close();
    println!("{folder} holds {} records.", ledger.store().last_seq()?);
    Ok(())
}

fn submission(bundle: &Arc<Bundle>, epoch: i64, number: u64) -> Box<Submission> {
    let mut dice = Dice(number);
    let (agent, task, tool, arguments) = request(&mut dice, number < 1000);
    // Two throws, so that some users are far busier than others.
    let user = dice.below(1000).min(dice.below(1000));
    let user = if number < 1000 && number.is_multiple_of(10) { "early".to_owned() } else { format!("user{user}") };
    let resolved = |path: &str| {
        (path.to_owned(), Ok(ResolvedPath { real: path.into(), aliases: Vec::new(), link: None, folder: false }))
    };
    let paths = arguments.get("path").and_then(Value::as_str).map(resolved).into_iter().collect();
    let facts = Facts { paths, ..Facts::default() };
    let session = format!("chat-{user}-{}", number / 100_000);
    let caller = Caller { agent: agent.into(), user: Some(user), task: task.map(Into::into) };
    let mut call = Call::new(caller.into(), ToolRef::Id(tool.into()), Some(arguments));
    call.claims.session = Some(session);
    let findings = inspect(bundle, &call, &facts);
    Box::new(Submission { bundle: Arc::clone(bundle), epoch, door: Door::Api, token: None, call, facts, findings })
}

fn request(dice: &mut Dice, early: bool) -> (&'static str, Option<&'static str>, &'static str, Value) {
    let (group, item) = (dice.below(200), dice.below(100_000));
    let path = |path: String| json!({ "path": path });
    let query = |sql: String| ("analyst", None, "db.query", json!({ "sql": sql }));
    match dice.below(100) {
        0..25 => ("coder", None, "files.read", path(format!("/srv/src/module{group}/file{}.rs", item % 50))),
        25..35 => ("coder", None, "files.write", path(format!("/srv/src/module{group}/new{item}.rs"))),
        35..37 => ("coder", None, "files.read", path(format!("/srv/src/module{group}/.env"))),
        37..52 if early => query(format!("SELECT id FROM archive WHERE id = {item}")),
        37..52 => query(format!("SELECT id, title FROM tickets WHERE site = {group} LIMIT 20")),
        52..60 => query(format!("SELECT total FROM shop.orders JOIN customers USING (id) WHERE id = {item} LIMIT 1")),
        60..62 => query("SELECT * FROM customers".to_owned()),
        62 => query("SELECT amount FROM salaries".to_owned()),
        63..75 => ("research", None, "web.fetch", json!({ "url": format!("https://s{group}.example.com/p/{item}") })),
        75..77 => ("research", None, "web.fetch", json!({ "url": format!("https://s{group}.example.net/") })),
        77..85 => ("research", Some("summarise"), "files.read", path(format!("/srv/docs/topic{group}/{item}.md"))),
        85..93 => ("support", None, "shop.refund", json!({ "amount": item % 600 })),
        93..99 => ("support", None, "shop.mail", json!({ "to": format!("client{item}@example.org") })),
        _ => ("support", None, "db.query", json!({ "sql": "SELECT 1" })),
    }
}

/// SplitMix64, so that a call's number decides all of it.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }
}
