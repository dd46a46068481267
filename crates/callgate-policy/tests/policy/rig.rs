use std::sync::Arc;

use callgate_policy::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

pub const PERMIT: &str = "permit (principal, action, resource);\n";

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// An object schema in which every argument is required.
pub fn takes(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().cloned().collect();
    json!({ "type": "object", "properties": properties, "required": required })
}

/// A bundle whose upstream `up` has these pinned schemas. `manifest` continues the upstream's table.
pub fn load(manifest: &str, schemas: Value, rules: Option<&str>) -> Result<Bundle, Problems> {
    let mut lock = Lock::default();
    let define = |(name, schema): (&String, &Value)| (name.clone(), json!({ "name": name, "inputSchema": schema }));
    lock.tools.insert("up".into(), schemas.as_object().unwrap().iter().map(define).collect());
    let manifest = format!(
        "environment = \"production\"\ntimezone = \"Europe/Warsaw\"\n[upstream.up]\ncommand = [\"server\"]\n{manifest}"
    );
    let rules = rules.map(|text| ("rules.cedar".to_owned(), text.to_owned())).into_iter().collect();
    compile(Source { manifest, lock: Some(lock.render()), rules })
}

pub fn compile(source: Source) -> Result<Bundle, Problems> {
    let site = Site {
        dir: "/home/a/secrets/app".into(),
        home: Some("/home/a".into()),
        links: Vec::new(),
        manifest: "callgate.toml".into(),
        state: "/home/a/state".into(),
    };
    let bundle = Bundle::restore(source, site)?;
    bundle.check_names()?;
    bundle.validate().map(|_| bundle)
}

/// A bundle with the one tool `up.t`, granted to agent `a`.
pub fn one_tool(settings: &str, schema: Value, lists: &str, rules: Option<&str>) -> Result<Bundle, Problems> {
    load(&format!("tool.t = {{ {settings} }}\n[agent.a]\ntools = [\"up.t\"]\n{lists}"), json!({ "t": schema }), rules)
}

pub fn caller(agent: &str, user: Option<&str>, task: Option<&str>) -> Arc<Caller> {
    Arc::new(Caller { agent: agent.into(), user: user.map(Into::into), task: task.map(Into::into) })
}

pub fn call(tool: &str, arguments: Value) -> Call {
    Call::new(caller("a", None, None), ToolRef::Id(tool.into()), Some(arguments))
}

/// Resolves paths as on a disk with no links, where a name without a dot is a folder.
pub fn facts(bundle: &Bundle, call: &Call) -> Facts {
    let mut facts = Facts::default();
    for given in bundle.granted_tool(call).iter().flat_map(|tool| tool.local_paths(&call.arguments)) {
        let real = absolute_path(&given, bundle.site()).unwrap();
        let folder = !real.rsplit('/').next().unwrap().contains('.');
        facts.paths.insert(given, Ok(ResolvedPath { real, aliases: Vec::new(), link: None, folder }));
    }
    facts
}

pub fn judge_at(bundle: &Bundle, call: &Call, time: &str) -> (Decision, Findings) {
    let facts = facts(bundle, call);
    let findings = inspect(bundle, call, &facts);
    let (state, recalled, now) = (&State::default(), &Recalled::default(), bundle.moment(time.parse().unwrap()));
    (decide(bundle, &Case { call, facts: &facts, findings: &findings, state, recalled, now }).0, findings)
}

pub fn judge(bundle: &Bundle, call: &Call) -> Decision {
    judge_at(bundle, call, "2027-01-04T10:00:00Z").0
}

pub fn reason(bundle: &Bundle, arguments: Value) -> &'static str {
    judge(bundle, &call("up.t", arguments)).reason().as_str()
}

pub fn message(bundle: &Bundle, arguments: Value) -> String {
    judge(bundle, &call("up.t", arguments)).refusal.unwrap().message
}

pub fn exact(text: &str) -> Value {
    callgate_policy::json::parse(text.as_bytes()).unwrap()
}

#[track_caller]
pub fn assert_fails(result: Result<Bundle, Problems>, parts: &[&str]) {
    let shown = result.unwrap_err().to_string();
    for part in parts {
        assert!(shown.contains(part), "{part:?} is not in:\n{shown}");
    }
}
