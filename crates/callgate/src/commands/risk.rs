//! `callgate risk`.

use callgate_ledger::{Control, Store};
use callgate_policy::text::{listed, visible};
use callgate_policy::{Bundle, Caller, Explained, State, Verdict, explain_risk};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::place;
use crate::trace::paint;

#[derive(Args)]
pub struct Flags {
    /// The agent, as the manifest names it
    agent: String,
    /// Only its callers for this user
    #[arg(long)]
    user: Option<String>,
    /// Only its callers with this task
    #[arg(long)]
    task: Option<String>,
    /// Clear the denials and anomalies that count against these callers
    #[arg(long)]
    reset: bool,
    /// A note for the log
    #[arg(long, requires = "reset")]
    reason: Option<String>,
}

/// Of an agent's callers, the one with the highest score is explained.
pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let store = match cli.existing_store() {
        Err(Failure::Ledger(callgate_ledger::Error::NoLog(_))) if !flags.reset => None,
        store => Some(store?),
    };
    let active = store.as_ref().and_then(|store| store.active_bundle().ok());
    let bundle = active.map_or_else(|| Ok::<_, Failure>(cli.location()?.compile()?.into()), Ok)?;
    let asked = Caller { agent: flags.agent.clone(), user: flags.user.clone(), task: flags.task.clone() };
    bundle.check_caller(&Caller { user: Some(String::new()), ..asked.clone() }).map_err(Failure::Usage)?;
    if let Some(store) = store.as_ref().filter(|_| flags.reset) {
        let (callers, operator) = (callers(store, &asked)?, place::signed_in(store)?);
        for (caller, _) in &callers {
            store.control(
                &Control::ResetHistory(caller.clone()),
                &operator,
                flags.reason.as_deref().unwrap_or_default(),
            )?;
        }
        eprintln!("The history of {} is reset.", count(callers.len(), "caller"));
    }
    let mut callers = store.as_ref().map(|store| callers(store, &asked)).transpose()?.unwrap_or_default();
    callers.retain(|(caller, _)| bundle.check_caller(caller).is_ok());
    if callers.is_empty() {
        callers.push((asked, State::default()));
    }
    let now = bundle.moment(Timestamp::now());
    let explain = |(caller, state)| Some((explain_risk(&bundle, &caller, &state, now).ok()?, caller));
    let mut scored: Vec<_> = callers.into_iter().filter_map(explain).collect();
    scored.sort_by_key(|(risk, _)| std::cmp::Reverse(risk.score));
    report(&bundle, &scored, cli.json)?;
    Ok(Found::Nothing)
}

fn callers(store: &Store, asked: &Caller) -> Result<Vec<(Caller, State)>, Failure> {
    let fits = |wanted: &Option<String>, own: &Option<String>| wanted.is_none() || wanted == own;
    let all = store.callers(Some(&asked.agent), u32::MAX)?.into_iter().map(|kept| (kept.caller, kept.state));
    Ok(all.filter(|(caller, _)| fits(&asked.user, &caller.user) && fits(&asked.task, &caller.task)).collect())
}

fn report(bundle: &Bundle, scored: &[(Explained, Caller)], json: bool) -> std::io::Result<()> {
    let Some(((risk, caller), others)) = scored.split_first() else { return Ok(()) };
    if json {
        let callers =
            scored.iter().map(|(risk, who)| json!({ "user": who.user, "task": who.task, "score": risk.score }));
        let report = json!({
            "agent": caller.agent, "user": caller.user, "task": caller.task, "policy_version": bundle.version(),
            "score": risk.score, "axes": risk.axes, "thresholds": risk.thresholds, "callers": callers.collect::<Vec<_>>(),
        });
        return say!("{report}");
    }
    say!("{}\n", paint("1", &format!("{}: risk {} of 100", visible(&caller.to_string()), risk.score)))?;
    for axis in &risk.axes {
        let bar = format!("{:.<3}", "#".repeat(axis.level.into()));
        say!("  {:13}{bar} {} x{:<3} {}", axis.axis, axis.level, axis.weight, visible(&axis.evidence))?;
        if !axis.advice.is_empty() {
            say!("  {:24}{}", "", paint("2", &format!("to lower it: {}", axis.advice)))?;
        }
    }
    say!("")?;
    for limit in &risk.thresholds {
        let above = |score| if score < 100 { format!("above {score}") } else { "never".to_owned() };
        let now = match limit.verdict {
            Verdict::Pass => paint("32", "passes"),
            Verdict::Ask => paint("33", "ASKS  "),
            Verdict::Deny => paint("1;31", "DENIED"),
        };
        say!("  {:13}{now}  asks {}, denies {}", limit.effect, above(limit.ask), above(limit.deny))?;
    }
    if !others.is_empty() {
        let scores = listed(others.iter().map(|(risk, caller)| format!("{} ({caller})", risk.score)));
        say!("\nThis is the highest of {}. The others: {}.", count(scored.len(), "caller"), visible(&scores))?;
    }
    Ok(())
}
