//! The example policy repository, with the shell steps of its own workflow.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::json;

use crate::rig::{BINARY, Server};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/policy-repo");

/// The `run` of the workflow's step with this name.
fn step(name: &str) -> String {
    let workflow = std::fs::read_to_string(format!("{EXAMPLE}/.github/workflows/policy.yml")).unwrap();
    let script = workflow.split_once(&format!("- name: {name}\n")).unwrap().1.split_once("run: ").unwrap().1;
    let (first, rest) = script.split_once('\n').unwrap();
    let block = rest.lines().take_while(|line| line.starts_with("          "));
    if first == "|" { Vec::from_iter(block).join("\n") } else { first.to_owned() }
}

fn shell(root: &Path, dir: &str, script: &str) -> Command {
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("bash");
    command.args(["-eo", "pipefail", "-c", script]).current_dir(root.join(dir)).env("PATH", path);
    command
        .env("CALLGATE_STATE", root.join("state"))
        .env("RUNNER_TEMP", root)
        .env("GITHUB_STEP_SUMMARY", root.join("summary"));
    command
}

#[test]
fn the_workflow_passes_the_example_and_stops_a_change_that_allows_more() {
    let root = tempfile::tempdir().unwrap();
    let run = |dir: &str, script: &str| shell(root.path(), dir, script).env("EXAMPLE", EXAMPLE).output().unwrap();
    let text = |output: Output| {
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    };
    text(run("", r#"for copy in live base candidate; do cp -R "$EXAMPLE" $copy; done"#));
    text(run("candidate", &step("Check the bundle")));
    assert!(text(run("candidate", &step("Run the cases"))).ends_with("all pass."));
    assert!(!root.path().join("state").exists());

    let token = String::from_utf8(run("live", "callgate token issue --agent reports").stdout).unwrap();
    let server =
        Server::start(shell(root.path(), "live", "exec callgate serve --listen 127.0.0.1:0"), token.trim().into());
    let call = json!({ "tool": "shop.query", "arguments": { "sql": "SELECT name FROM customers LIMIT 1" } });
    assert_eq!(server.send("POST /v1/decisions", &[], &call.to_string()).json()["reason"], "scope-table");
    server.stop();
    let key = text(run("live", "callgate log export --payloads > ../export.jsonl; callgate log key; rm -r ../state"));

    text(shell(root.path(), "", &step("Verify the export")).env("LOG_KEY", key).output().unwrap());
    text(run("", &step("Measure the change")));
    let manifest = root.path().join("candidate/callgate.toml");
    let wider = std::fs::read_to_string(&manifest).unwrap().replace(r#"tables = ["orders"]"#, r#"tables = ["*"]"#);
    std::fs::write(manifest, wider).unwrap();
    assert_eq!(run("candidate", &step("Run the cases")).status.code(), Some(1));
    assert_eq!(run("", &step("Measure the change")).status.code(), Some(1));
    assert!(std::fs::read_to_string(root.path().join("summary")).unwrap().contains("shop.query"));
    text(run("", &step("Delete the export")));
    assert!(!root.path().join("export.jsonl").exists());
}
