//! A synthetic log with every kind of record and every optional part, from which the format's fixture is made too.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::record::{Door, Login, Rejection, Status};
use callgate_ledger::*;
use callgate_policy::manifest::Span;
use callgate_policy::{Bundle, Call, Caller, Facts, Frozen, Masked, ResultFindings, Site, Source, ToolRef, inspect};
use jiff::Timestamp;
use serde_json::{Value, json};

const MANIFEST: &str = r#"
[upstream.shop]
in_process = true
tool.find = { effect = "read", keep_result = true, targets = { shelf = "name" }, params.shelf.type = "string" }
tool.refund = { effect = "write", approval = true, params.amount.type = "integer" }

[agent."księgowy"]
tools = ["*"]
names = ["*"]
task.audit = {}
"#;

const RULES: &str = r#"permit (principal, action, resource);
@id("large") forbid (principal, action == Action::"shop.refund", resource) when { context.args has amount && context.args.amount > 500 };
"#;

pub const HOUR: Span = Span(Duration::from_hours(1));

pub struct Story {
    pub ledger: Ledger,
    pub store: Store,
    pub operator: Operator,
}

pub fn caller(user: &str) -> Caller {
    Caller { agent: "księgowy".into(), user: Some(user.into()), task: Some("audit".into()) }
}

/// A time that is after every record so far, and before every later one.
pub fn moment() -> Timestamp {
    let pause = || std::thread::sleep(Duration::from_millis(3));
    (pause(), Timestamp::now(), pause()).1
}

impl Story {
    pub fn begin(dir: &Path) -> Self {
        let (ledger, store) = (Ledger::start(Store::open(dir).unwrap()).unwrap(), Store::open(dir).unwrap());
        let story = Self { ledger, store, operator: Operator::local("operator".into(), Via::Cli) };
        story.activate("first");
        story
    }

    pub fn activate(&self, comment: &str) {
        let (manifest, rules) = (format!("# {comment}{MANIFEST}"), [("rules.cedar".into(), RULES.into())].into());
        let (dir, state) = ("/srv/example".into(), "/srv/example-state".into());
        let site = Site { dir, state, manifest: "callgate.toml".into(), ..Site::default() };
        self.store
            .activate(&Bundle::restore(Source { manifest, lock: None, rules }, site).unwrap(), "operator")
            .unwrap();
    }

    pub async fn decide(&self, user: &str, tool: &str, arguments: Value, facts: Facts) -> Decided {
        let (bundle, epoch) = (self.store.active_bundle().unwrap(), self.store.epoch().unwrap());
        let call = Call::new(caller(user).into(), ToolRef::Id(tool.into()), Some(arguments));
        let (findings, token) = (inspect(&bundle, &call, &facts), Some("0123456789ab".into()));
        let submission = Submission { bundle, epoch, door: Door::Api, token, call, facts, findings };
        let Answer::Decided(decided) = self.ledger.decide(submission.into()).await else { panic!("no decision") };
        *decided
    }

    /// A call whose result is kept, and has a value masked under the shelf's name. Returns the decision.
    pub async fn find(&self, user: &str, shelf: &str) -> i64 {
        let decided = self.decide(user, "shop.find", json!({ "shelf": shelf }), Facts::default()).await;
        let (bundle, call, mut receipt) = decided.permit.unwrap().spend();
        let result =
            json!({ "content": [{ "type": "text", "text": format!("{shelf}: jan@example.com") }] }).to_string();
        receipt.answered(Status::Ok, result.as_bytes());
        receipt.keep(result.as_bytes()).await;
        let masked = Masked { class: "email".into(), value: "jan@example.com".into(), was_number: false };
        let (caller, issued) = (Arc::clone(&call.caller), [(shelf.to_owned(), masked)].into());
        let settlement = Settlement { bundle, caller, tool: "shop.find".into(), file: None, issued };
        let (masked, revealed) = ([("email".into(), 1)].into(), ["phone".into()].into());
        let findings =
            ResultFindings { bytes: 9, cut_from: Some(2), exposes: true, masked, revealed, rows: 1, sensitive: true };
        receipt.settle(Status::Cut, findings, settlement.into()).await.unwrap();
        decided.record.seq
    }

    pub async fn refund(&self, user: &str, amount: i64) -> Decided {
        self.decide(user, "shop.refund", json!({ "amount": amount }), Facts::default()).await
    }

    pub fn control(&self, control: Control) {
        self.store.control(&control, &self.operator, "a private reason").unwrap();
    }

    pub fn keeper(&self) -> Keeper<'_> {
        self.store.keeper(Some(&self.operator)).unwrap()
    }

    pub fn erase(&self, what: Erase) -> Erased {
        let keeper = self.keeper();
        let erased = keeper.erase(&what, drop).unwrap();
        assert_eq!(keeper.sweep(&|_, _| Ok(())).unwrap(), None);
        erased
    }

    /// Returns a checkpoint of the past that is then pruned, and one of the end.
    pub async fn tell(&self) -> [SignedCheckpoint; 2] {
        let Self { store, operator, ledger } = self;
        self.find("anna", "old").await;
        let early = store.checkpoint().unwrap();
        self.find("anna", "old").await;
        store.rotate_key(operator).unwrap();
        self.activate("second");
        self.find("anna", "old").await;
        let pruned = moment();
        self.find("anna", "aged").await;
        let aged = moment();
        for user in ["anna", "żaneta", "anna", "żaneta"] {
            self.find(user, "półka 🗄").await;
        }
        let request = self.refund("anna", 40).await.decision.approval().unwrap().to_owned();
        store.vote(&request, operator, Choice::For(HOUR), "checked").unwrap();
        self.refund("anna", 40).await.permit.unwrap().spend().2.unanswered(Status::Unknown, "deadline");
        let denied = self.refund("anna", 900).await.record.seq;
        self.refund("anna", 901).await;
        self.refund("żaneta", 50).await;
        self.activate("third");
        let (agent, token, user) =
            (Some("księgowy".into()), Some("0123456789ab".into()), Some(store.user_pseudonym("anna")));
        ledger
            .reject(Rejection { agent, cause: "malformed".into(), count: 1, door: Door::Api, token, user }, "{".into())
            .await;
        store.issue_token(caller("żaneta"), Default::default(), Timestamp::UNIX_EPOCH, "operator").unwrap();
        store.issue_operator("ewa", Role::Approver, Timestamp::UNIX_EPOCH, "operator").unwrap();
        store
            .keep_secret(
                &callgate_ledger::SecretName { name: "shop".into(), user: None },
                "none",
                Some(&Login { operator: "operator".into(), upstream: "shop".into(), user: None }),
            )
            .unwrap();
        self.control(Control::Elevate(caller("anna"), HOUR));
        self.control(Control::Freeze(Frozen::User, "żaneta".into()));
        self.control(Control::Freeze(Frozen::Tool, "shop.refund".into()));
        self.erase(Erase::Before(aged));
        self.erase(Erase::Record(denied));
        self.erase(Erase::User("żaneta".into()));
        self.keeper().prune(pruned, drop).unwrap();
        self.keeper().sweep(&|_, _| Ok(())).unwrap();
        store.rotate_key(operator).unwrap();
        self.find("anna", "new").await;
        [early, store.checkpoint().unwrap()]
    }
}

#[tokio::test]
#[ignore = "rewrites tests/fixtures/format-1"]
async fn write_the_fixture() {
    let (dir, fixture) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/format-1"));
    let write = |name: &str, bytes: &[u8]| std::fs::write(fixture.join(name), bytes).unwrap();
    drop(std::fs::remove_dir_all(fixture.join("state")));
    std::fs::create_dir_all(fixture.join("state")).unwrap();
    let story = Story::begin(dir.path());
    let [early, last] = story.tell().await;
    write("checkpoints.jsonl", format!("{early}\n{last}\n").as_bytes());
    write("first-key.pub", format!("{}\n", story.store.public_key()).as_bytes());
    write("export.jsonl", crate::rig::export(&story.store, true).as_bytes());
    let mut one = Vec::new();
    story.store.export_record(&mut one, last.claim.seq - 1, true).unwrap();
    write("record.jsonl", &one);
    drop(story);
    for file in std::fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
        let (name, bytes) = (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap());
        let note = b"THROWAWAY TEST KEY. It is public and protects nothing.\n";
        match name.rsplit('.').next() {
            Some("key") => write(&format!("state/{name}"), &[&bytes[..], note].concat()),
            Some("sqlite") => write(&format!("state/{name}"), &bytes),
            _ => {}
        }
    }
}
