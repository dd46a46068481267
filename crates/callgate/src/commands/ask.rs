//! `callgate ask`.

use std::sync::Arc;

use callgate_assistant::{Asking, Assistant};
use callgate_evidence::exchange::{Complaint, Flag, Verdict};
use callgate_gateway::Identity;
use callgate_ledger::record::Door;
use callgate_policy::Bundle;
use callgate_policy::manifest::Language;
use callgate_policy::text::{listed, quoted, suggestion, visible};
use clap::Args;
use serde_json::json;

use super::{exchange, serve};
use crate::cli::{Cli, Who};
use crate::failure::{Failure, Found, say};
use crate::process;

#[derive(Args)]
#[command(after_help = "Example: callgate ask --user anna \"What is down at my site?\"")]
pub struct Flags {
    /// In English or Polish; with --flag, a note on what was wrong
    #[arg(required_unless_present = "flag")]
    question: Vec<String>,
    /// The agent whose tools are used; the assistant's `agent`, or the only one, if left out
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The person who asks
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// One of the agent's tasks, which narrows its scope
    #[arg(long)]
    task: Option<String>,
    /// en or pl; told from the question if left out
    #[arg(long)]
    language: Option<Language>,
    /// Ask nothing, and mark an earlier answer as wrong-tool or wrong-answer
    #[arg(long, value_name = "REASON", requires = "exchange")]
    flag: Option<Complaint>,
    /// The exchange to mark
    #[arg(long, value_name = "ID", requires = "flag")]
    exchange: Option<String>,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let location = cli.location()?;
    let bundle = location.compile()?;
    let who = Who { agent: agent(&bundle, flags.agent.as_ref())?, user: flags.user.clone(), task: flags.task.clone() };
    let (identity, text) = (Identity::fixed(who.caller(&bundle)?), flags.question.join(" "));
    if let Some(user) = flags.user.as_ref().filter(|user| bundle.attributes_of(user).is_empty()) {
        let known = bundle.manifest().user.keys().map(|name| name.get_ref().as_str());
        if known.len() > 0 {
            eprintln!("The manifest gives {} no attributes; {}", quoted(user), suggestion(user, known));
        }
    }
    process::run(1, async {
        let stop = process::stop_signal()?;
        serve::check_follows(&location, &bundle)?;
        let gate = serve::open_gate(&location, bundle).await?;
        let assistant = Assistant::new(Arc::clone(&gate));
        let work = async {
            let Some((reason, id)) = flags.flag.zip(flags.exchange.as_ref()) else {
                return ask(
                    cli,
                    &assistant,
                    &identity,
                    Asking { question: text, language: flags.language, earlier: Vec::new() },
                )
                .await;
            };
            let record = assistant.flag(&identity, id, Flag { reason, note: text }).await?;
            if cli.json {
                say!("{}", json!({ "record": record }))
            } else {
                say!("Marked for review, in record {record}.")
            }?;
            Ok(Found::Nothing)
        };
        let done = tokio::select! {
            done = work => done,
            () = stop => Err(Failure::Usage("stopped before there was an answer".to_owned())),
        };
        gate.close().await;
        done
    })?
}

async fn ask(cli: &Cli, assistant: &Assistant, identity: &Identity, asking: Asking) -> Result<Found, Failure> {
    let waiting = indicatif::ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    waiting.enable_steady_tick(std::time::Duration::from_millis(100));
    let reply = assistant.ask(identity, asking, Door::Assistant).await?;
    drop(waiting);
    if cli.json {
        say!("{}", json!(reply))?;
    } else {
        exchange::print_delivered(&reply.delivered)?;
        exchange::print_calls(reply.language, &reply.calls, Some(&reply.delivered))?;
        say!("\ncallgate log show {}", visible(&reply.exchange))?;
    }
    Ok(Found::when(reply.delivered.verdict != Verdict::Grounded))
}

/// The one that is named, or else the assistant's, or else the only one.
pub(super) fn agent(bundle: &Bundle, named: Option<&String>) -> Result<String, Failure> {
    let usual = bundle.manifest().assistant.as_ref().ok_or(callgate_assistant::Error::NoModel)?.agent.as_ref();
    let only = bundle.agents().next().filter(|_| bundle.agents().count() == 1).map(|agent| &agent.name);
    named.or(usual.map(|name| name.get_ref())).or(only).cloned().ok_or_else(|| {
        let names = listed(bundle.agents().map(|agent| quoted(&agent.name)));
        Failure::Usage(format!("name the agent, or set `agent` in [assistant]; the choices are: {names}"))
    })
}
