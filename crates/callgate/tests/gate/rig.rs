//! A bundle in a temporary folder, and callgate processes that work on it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::upstream::Upstream;
use crate::web::{self, Message};

const MANIFEST: &str = r#"
[upstream.up]
url = "http://ADDRESS/mcp"
tool.echo = { effect = "write" }
tool.read = { effect = "read", targets = { path = "path" } }
tool.write = { effect = "write", targets = { path = "path" } }
tool.remove = { effect = "delete", approval = false, targets = { path = "path" } }
tool.fail = { effect = "read" }
tool.hang_up = { effect = "write" }

[upstream.app]
in_process = true
tool.pay = { effect = "write", params.amount = { type = "integer", maximum = 10, required = true } }

[agent.a]
tools = ["*"]
paths = ["docs/**", "!**/.env"]
task.reading = { tools = ["up.read"] }
"#;

const RULES: &str = r#"permit (principal, action, resource);
@id("large") forbid (principal, action == Action::"up.echo", resource) when { context.args has amount && context.args.amount > 500 };
"#;

pub struct Rig {
    pub upstream: Upstream,
    /// The bundle's folder, with a space and an accent in its name.
    pub dir: PathBuf,
    root: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let (root, upstream) = (tempfile::tempdir().unwrap(), Upstream::start());
        let rig = Self { dir: root.path().canonicalize().unwrap().join("my café"), root, upstream };
        rig.write("callgate.toml", &MANIFEST.replace("ADDRESS", &rig.upstream.address));
        rig.write("rules.cedar", RULES);
        rig.ok(&["pin"]);
        rig
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.dir.join(name).parent().unwrap()).unwrap();
        std::fs::write(self.dir.join(name), text).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(String) -> String) {
        self.write(name, &change(std::fs::read_to_string(self.dir.join(name)).unwrap()));
    }

    pub fn state(&self) -> PathBuf {
        self.root.path().join("state")
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.dir).env("CALLGATE_STATE", self.state()).env_remove("CALLGATE_LOG");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(BINARY, arguments).output().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn token(&self, flags: &[&str]) -> String {
        self.ok(&[&["token", "issue", "--agent", "a"], flags].concat()).trim_end().to_owned()
    }

    pub fn serve(&self) -> Server {
        Server::start(self.command(BINARY, &["serve", "--listen", "127.0.0.1:0"]), self.token(&[]))
    }

    pub fn mcp(&self) -> Client {
        let mut child = self
            .command(BINARY, &["mcp", "--agent", "a"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Client { output: BufReader::new(child.stdout.take().unwrap()), process: Process(child) }
    }

    /// The bodies of the records of one kind.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let lines = self.ok(&["log", "export"]);
        let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["record"].take());
        records.filter(|record| record["kind"] == kind).map(|mut record| record["body"].take()).collect()
    }

    #[track_caller]
    pub fn assert_log_holds(&self) {
        self.ok(&["log", "verify"]);
        self.ok(&["replay"]);
    }
}

pub const BINARY: &str = env!("CARGO_BIN_EXE_callgate");

/// Killed with SIGKILL when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

pub struct Server {
    pub process: Process,
    pub address: String,
    pub token: String,
}

impl Server {
    pub fn start(mut command: Command, token: String) -> Self {
        let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.find_map(|line| Some(line.split_once("listening on http://")?.1.to_owned())).unwrap();
        std::thread::spawn(|| lines.for_each(drop));
        Self { process, address, token }
    }

    pub fn send(&self, line: &str, headers: &[&str], body: &str) -> Message {
        web::send(
            &self.address,
            line,
            &[&[format!("Authorization: Bearer {}", self.token).as_str()], headers].concat(),
            body,
        )
        .unwrap()
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.send("POST /v1/calls", &[], &json!({ "tool": tool, "arguments": arguments }).to_string()).json()
    }

    /// Stops it as a service manager would.
    pub fn stop(mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process.0), rustix::process::Signal::TERM)
            .unwrap();
        assert!(self.process.0.wait().unwrap().success());
    }
}

pub struct Client {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Client {
    pub fn tell(&mut self, line: &str) {
        self.process.0.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends one line and reads one.
    pub fn exchange(&mut self, line: &str) -> String {
        self.tell(line);
        let mut answer = String::new();
        self.output.read_line(&mut answer).unwrap();
        answer
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        serde_json::from_str(&self.exchange(&request(method, params))).unwrap()
    }

    pub fn close(mut self) {
        drop(self.process.0.stdin.take());
        assert!(self.process.0.wait().unwrap().success());
    }
}

pub fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}
