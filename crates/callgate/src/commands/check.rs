//! `callgate check`.

use callgate_policy::Problem;
use serde_json::json;

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};

pub fn run(cli: &Cli) -> Result<Found, Failure> {
    let checked = cli.location()?.compile().map_err(Failure::from).and_then(|bundle| Ok((bundle.validate()?, bundle)));
    let (warnings, bundle) = match checked {
        Ok(checked) => checked,
        // A fault in the bundle is what this command is there to find.
        Err(failure @ Failure::Bundle(_)) => {
            failure.report(cli.json);
            return Ok(Found::Something);
        }
        Err(failure) => return Err(failure),
    };
    let (tools, agents, rules) = (bundle.tools().len(), bundle.agents().count(), bundle.rule_count());
    if cli.json {
        say!(
            "{}",
            json!({ "ok": true, "policy_version": bundle.version(), "tools": tools, "agents": agents, "rules": rules, "warnings": warnings })
        )?;
    } else {
        warn(&warnings);
        say!(
            "Policy {} is valid: {}, {}, {}.",
            bundle.version(),
            count(tools, "tool"),
            count(agents, "agent"),
            count(rules, "rule")
        )?;
    }
    Ok(Found::Nothing)
}

pub fn warn(warnings: &[Problem]) {
    for warning in warnings {
        eprintln!("warning: {warning}\n");
    }
}
