//! `callgate check` and `callgate reload`.

use callgate_gateway::files::Location;
use callgate_ledger::Store;
use callgate_policy::{Bundle, Method, Problem};
use serde_json::json;

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::place;

pub fn run(cli: &Cli) -> Result<Found, Failure> {
    let location = cli.location()?;
    let Some((bundle, warnings)) = checked(cli, &location)? else { return Ok(Found::Something) };
    let tools = bundle.tools().iter().filter(|tool| tool.method == Method::CallTool).count();
    let (agents, rules) = (bundle.agents().count(), bundle.rule_count());
    let active = Store::open_existing(location.home()?)
        .ok()
        .and_then(|store| store.active().ok()?)
        .map(|active| active.is(&bundle));
    if cli.json {
        let counts = json!({ "ok": true, "policy_version": bundle.version(), "active": active == Some(true), "tools": tools, "agents": agents, "rules": rules, "warnings": warnings });
        say!("{counts}")?;
        return Ok(Found::Nothing);
    }
    warn(&warnings);
    say!(
        "Policy {} is valid: {}, {}, {}.",
        bundle.version(),
        count(tools, "tool"),
        count(agents, "agent"),
        count(rules, "rule")
    )?;
    if active == Some(false) {
        say!("It is not the active one. `callgate reload` applies it to processes that are running.")?;
    }
    Ok(Found::Nothing)
}

pub fn reload(cli: &Cli) -> Result<Found, Failure> {
    let location = cli.location()?;
    let Some((bundle, warnings)) = checked(cli, &location)? else {
        eprintln!("Nothing was reloaded: the policy that was active stays active.");
        return Ok(Found::Something);
    };
    let store = Store::open(location.home()?)?;
    let changed = store.activate(&bundle, &place::signed_in(&store)?.name)?;
    if cli.json {
        say!(
            "{}",
            json!({ "ok": true, "policy_version": bundle.version(), "changed": changed, "warnings": warnings })
        )?;
    } else {
        warn(&warnings);
        say!(
            "Policy {} {}.",
            bundle.version(),
            if changed { "is active from every process's next decision" } else { "was already active" }
        )?;
    }
    Ok(Found::Nothing)
}

/// A fault in the bundle is reported and gives nothing: it is what these commands are there to find.
fn checked(cli: &Cli, location: &Location) -> Result<Option<(Bundle, Vec<Problem>)>, Failure> {
    match location.compile().map_err(Failure::from).and_then(validated) {
        Err(failure @ Failure::Bundle(_)) => {
            failure.report(cli.json);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The bundle and its warnings.
pub fn validated(bundle: Bundle) -> Result<(Bundle, Vec<Problem>), Failure> {
    bundle.check_names()?;
    let mut warnings = bundle.validate()?;
    // It may be checked on a machine that is not the one to run it.
    for (name, upstream) in &bundle.manifest().upstream {
        let path = upstream.ca.as_ref().and_then(|ca| callgate_policy::absolute_path(ca, bundle.site()).ok());
        let fault = path.and_then(|path| callgate_net::tls::trusted(Some(path.as_ref()), false).err());
        let problem = |fault| {
            Problem::new(
                &bundle.site().manifest,
                &bundle.source().manifest,
                name.span(),
                format!("its calls will fail here: {fault}"),
            )
        };
        warnings.extend(fault.map(problem));
    }
    Ok((bundle, warnings))
}

pub fn warn(warnings: &[Problem]) {
    for warning in warnings {
        eprintln!("warning: {warning}\n");
    }
}
