//! callgate, driven only through its command line: a bundle, its state, and the check of its log.

use std::cell::Cell;
use std::fs::{self, DirBuilder};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Service;
use crate::client::Endpoint;
use crate::error::{Error, Result};
use crate::process::{Launch, PATIENCE, free_address};
use crate::workload::{FEW_TOOLS, MANY_TOOLS, RULES};

#[derive(Clone, Copy)]
pub enum Bundle {
    /// 20 tools over HTTP, and ten rules on the one that is called.
    Few { server: SocketAddr, agents: usize },
    /// 1,000 tools over HTTP, with a rule each.
    Many(SocketAddr),
    /// As `Few`, with the server as a child process.
    Child,
    /// As `Few`, with the store in PostgreSQL.
    Shared(SocketAddr),
}

/// One bundle with a state folder of its own.
pub struct Gateway {
    name: &'static str,
    program: PathBuf,
    folder: PathBuf,
    answered: Cell<u64>,
}

/// What a verified log holds, beside what it must.
#[derive(Serialize)]
pub struct Verified {
    pub bundle: &'static str,
    pub records: u64,
    pub decisions: u64,
    pub answered: u64,
}

impl Gateway {
    pub async fn create(name: &'static str, program: &Path, scratch: &Path, bundle: Bundle) -> Result<Self> {
        let gateway = Self { name, program: program.to_owned(), folder: scratch.join(name), answered: Cell::new(0) };
        let files = gateway.folder.join("bundle");
        fs::create_dir_all(&files)?;
        DirBuilder::new().mode(0o700).create(gateway.state())?;
        fs::write(files.join("callgate.toml"), bundle.manifest()?)?;
        fs::write(files.join("rules.cedar"), bundle.rules())?;
        gateway.command("pin", &[]).output(PATIENCE).await?;
        Ok(gateway)
    }

    pub fn state(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// `callgate serve`, as the first agent reaches it.
    pub async fn serve(&self) -> Result<Service> {
        let address = free_address(None)?;
        let launch = self.command("serve", &["--listen", &address.to_string()]);
        Ok(Service { launch, endpoint: self.caller(address, 0).await? })
    }

    pub fn mcp(&self) -> Launch {
        self.command("mcp", &["--agent", "agent0"])
    }

    pub async fn caller(&self, address: SocketAddr, agent: usize) -> Result<Endpoint> {
        let token = self.command("token", &["issue", "--agent", &format!("agent{agent}")]).output(PATIENCE).await?;
        let headers = vec![format!("Authorization: Bearer {}", token.trim())];
        Ok(Endpoint { headers, ..Endpoint::new(address, "/mcp") })
    }

    pub fn count_answered(&self, calls: u64) {
        self.answered.set(self.answered.get() + calls);
    }

    /// Speed counts only if every answered call left a decision in a log that verifies.
    pub async fn verify(&self) -> Result<Verified> {
        #[derive(Deserialize)]
        struct Counts {
            records: u64,
            decisions: u64,
        }
        let (bundle, answered) = (self.name, self.answered.get());
        eprintln!("verifying the log of {bundle}: {answered} calls");
        let limit = PATIENCE + Duration::from_millis(answered);
        let printed = self.command("log", &["verify", "--json"]).output(limit).await?;
        let Counts { records, decisions } =
            serde_json::from_str(&printed).map_err(|fault| Error::reply(fault, printed.as_bytes()))?;
        if decisions < answered {
            return Err(Error::Failed(format!("{bundle} answered {answered} calls but logged {decisions} decisions")));
        }
        Ok(Verified { bundle, records, decisions, answered })
    }

    fn command(&self, command: &str, args: &[&str]) -> Launch {
        Launch::new(&self.program, Some(self.folder.join(format!("{command}.stderr"))))
            .env("CALLGATE_STATE", &self.state())
            .args([command])
            .args(args)
            .args(["--config"])
            .args([self.folder.join("bundle/callgate.toml")])
    }
}

impl Bundle {
    fn manifest(self) -> Result<String> {
        let (source, tools) = match self {
            Self::Few { server, .. } | Self::Shared(server) => (format!("url = \"http://{server}/mcp\""), FEW_TOOLS),
            Self::Many(server) => (format!("url = \"http://{server}/mcp/{MANY_TOOLS}\""), MANY_TOOLS),
            Self::Child => {
                // A JSON array of strings is also a TOML one.
                let command = json!([std::env::current_exe()?.to_string_lossy(), "server", "--stdio"]);
                (format!("command = {command}"), FEW_TOOLS)
            }
        };
        let agents = if let Self::Few { agents, .. } = self { agents } else { 1 };
        let mut manifest = format!("environment = \"sandbox\"\n\n[upstream.bench]\n{source}\n");
        manifest.extend((0..tools).map(|n| format!("tool.tool{n} = {{ effect = \"read\" }}\n")));
        manifest.extend((0..agents).map(|n| format!("\n[agent.agent{n}]\ntools = [\"bench.*\"]\n")));
        manifest.extend(
            matches!(self, Self::Shared(_)).then_some("\n[store]\npostgres = { env = \"CALLGATE_DATABASE\" }\n"),
        );
        Ok(manifest)
    }

    fn rules(self) -> String {
        let forbid = |id: u16, tool: u16, condition: &str| {
            let action = format!("action == Action::\"bench.tool{tool}\"");
            format!("@id(\"r{id}\") forbid (principal, {action}, resource) when {{ {condition} }};\n")
        };
        let [(first, _), ..] = RULES;
        let mut rules = String::from("permit (principal, action, resource);\n");
        match self {
            Self::Many(_) => rules.extend((0..MANY_TOOLS).map(|n| forbid(n, n, first))),
            Self::Few { .. } | Self::Child | Self::Shared(_) => {
                rules.extend((0..).zip(RULES).map(|(n, (cedar, _))| forbid(n, 0, cedar)))
            }
        }
        rules
    }
}
