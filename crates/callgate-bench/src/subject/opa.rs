//! OPA with the same ten rules as callgate, logging every decision.

use std::fs;
use std::path::Path;

use super::Service;
use crate::client::Endpoint;
use crate::error::Result;
use crate::process::{Launch, free_address};
use crate::workload::RULES;

pub fn configure(program: &Path, folder: &Path) -> Result<Service> {
    let address = free_address(None)?;
    let mut policy = String::from("package bench\n\ndefault allow := false\n\nallow if not deny\n\n");
    for (_, condition) in RULES {
        let condition = condition.replace("args.", "input.arguments.");
        policy += &format!("deny if {{ input.tool == \"bench.tool0\"; {condition} }}\n");
    }
    let file = folder.join("rules.rego");
    fs::write(&file, policy)?;

    // Decision logs go to stderr whatever the log level. Discarding them spares OPA the disk that callgate pays for.
    let launch = Launch::new(program, None)
        .args(["run", "--server", "--skip-version-check", "--log-level=error", "--set=decision_logs.console=true"])
        .args([format!("--addr={address}")])
        .args([file]);
    Ok(Service { launch, endpoint: Endpoint::new(address, "/v1/data/bench/allow") })
}
