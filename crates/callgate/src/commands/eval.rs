//! `callgate eval`: asks the model each case's question, and reports its choice of tools and its grounding.

use std::path::PathBuf;
use std::sync::Arc;

use callgate_assistant::{Asking, Assistant, Reply};
use callgate_evidence::exchange::{CASES_FILE, Case, Trail, Verdict, parse_cases};
use callgate_gateway::files::read_text;
use callgate_gateway::{Gate, Identity, vet_sources};
use callgate_ledger::record::Door;
use callgate_policy::text::{clipped, listed, quoted, visible};
use callgate_policy::{Bundle, Caller, Problems};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{ask, check, stage::Stage};
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::process;
use crate::trace::{paint, row};

/// The user that cases are asked for, so that they count against nobody.
const USER: &str = "callgate-eval";

#[derive(Args)]
pub struct Flags {
    /// Files of cases; callgate.eval.toml beside the manifest if there are none
    #[arg(conflicts_with = "add")]
    files: Vec<PathBuf>,
    /// Run nothing, and add this exchange to callgate.eval.toml as a case
    #[arg(long, value_name = "EXCHANGE")]
    add: Option<String>,
}

#[derive(Serialize)]
struct Outcome {
    question: String,
    exchange: String,
    verdict: Verdict,
    called: Vec<String>,
    /// Absent where the case says nothing of tools.
    right_tools: Option<bool>,
    faults: Vec<String>,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let location = cli.location()?;
    let (bundle, _) = check::validated(location.compile()?)?;
    if let Some(id) = &flags.add {
        return add(cli, &bundle, id);
    }
    let mut cases = Vec::new();
    for file in if flags.files.is_empty() { vec![location.dir.join(CASES_FILE)] } else { flags.files.clone() } {
        let help = "`callgate eval --add EXCHANGE` makes a case of a question";
        let text = read_text(&file)
            .map_err(|error| Failure::Usage(format!("cannot read {}: {error}; {help}", file.display())))?;
        cases.extend(parse_cases(&bundle, &file.to_string_lossy(), &text).map_err(Problems::from)?);
    }
    if cases.is_empty() {
        return Err(Failure::Usage("there is no case to run".to_owned()));
    }
    let identities = cases.iter().map(|case| identity(&bundle, case)).collect::<Result<Vec<_>, _>>()?;
    let outcomes = process::run(1, async {
        vet_sources(&bundle).await?;
        let (gate, _scratch) = Stage::set(&location, &bundle)?.open()?;
        gate.start_mirrors().await;
        let outcomes = play(cli, &gate, cases.into_iter().zip(identities)).await;
        gate.close().await;
        outcomes
    })??;
    report(cli, &bundle, &outcomes)
}

fn identity(bundle: &Bundle, case: &Case) -> Result<Identity, Failure> {
    let caller = Caller {
        agent: ask::agent(bundle, case.agent.as_ref())?,
        user: Some(USER.to_owned()),
        task: case.task.clone(),
    };
    bundle
        .check_caller(&caller)
        .map_err(|fault| Failure::Usage(format!("case {}: {fault}", quoted(case.question.get_ref()))))?;
    let lent = case.user.iter().flat_map(|user| bundle.attributes_of(user.get_ref()));
    Ok(Identity::fixed(caller).with(lent.chain(case.attributes.clone()).collect()))
}

async fn play(
    cli: &Cli,
    gate: &Arc<Gate>,
    cases: impl Iterator<Item = (Case, Identity)>,
) -> Result<Vec<Outcome>, Failure> {
    let (assistant, mut outcomes) = (Assistant::new(Arc::clone(gate)), Vec::new());
    for (case, identity) in cases {
        let asking =
            Asking { question: case.question.get_ref().clone(), language: None, earlier: case.earlier.clone() };
        let outcome = judge(&case, assistant.ask(&identity, asking, Door::Eval).await?);
        if !cli.json {
            let mark = if outcome.faults.is_empty() { paint("32", "pass") } else { paint("1;31", "FAIL") };
            say!("{mark} {}", visible(&clipped(&outcome.question, 100)))?;
            outcome.faults.iter().try_for_each(|fault| row(&outcome.exchange, fault))?;
        }
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

fn judge(case: &Case, reply: Reply) -> Outcome {
    let called = Vec::from_iter(reply.calls.iter().filter(|call| call.has_data()).filter_map(|call| call.tool.clone()));
    let (verdict, expected) = (reply.delivered.verdict, case.expect.unwrap_or(Verdict::Grounded));
    let lacking = case.tools.iter().map(|id| id.get_ref()).filter(|id| !called.contains(id));
    let unwanted = case.not_tools.iter().map(|id| id.get_ref()).filter(|id| called.contains(id));
    let mut faults = Vec::from_iter(lacking.map(|id| format!("{id} gave no result; it called: {}", listed(&called))));
    faults.extend(unwanted.map(|id| format!("it called {id}")));
    let refused = reply.calls.iter().filter(|call| !call.has_data() && !faults.is_empty());
    let refused = Vec::from_iter(refused.map(|call| {
        let help = if call.reason == "scope-user" { "; give the case a `user` or `attributes`" } else { "" };
        format!("{} was tried, and gave {}{help}", call.tool.as_deref().unwrap_or("an unknown tool"), call.reason)
    }));
    // A model that cannot be reached has chosen nothing.
    let right_tools =
        (case.tools.len() + case.not_tools.len() > 0 && verdict != Verdict::Failed).then_some(faults.is_empty());
    faults.extend(refused);
    let cause = reply.fault.map(|fault| format!(": {fault}")).unwrap_or_default();
    faults.extend((verdict != expected).then(|| format!("expected {expected}, got {verdict}{cause}")));
    let answer = reply.delivered.answer.unwrap_or_default().to_lowercase();
    let absent = case.contains.iter().filter(|text| !answer.contains(&text.to_lowercase()));
    faults.extend(absent.map(|text| format!("the answer lacks {}", quoted(text))));
    Outcome {
        question: case.question.get_ref().clone(),
        exchange: reply.exchange,
        verdict,
        called,
        right_tools,
        faults,
    }
}

fn report(cli: &Cli, bundle: &Bundle, outcomes: &[Outcome]) -> Result<Found, Failure> {
    let share = |of: &dyn Fn(&Outcome) -> Option<bool>| {
        [outcomes.iter().filter_map(of).filter(|holds| *holds).count(), outcomes.iter().filter_map(of).count()]
    };
    let is_worded = |one: &Outcome| matches!(one.verdict, Verdict::Grounded | Verdict::Ungrounded);
    let [passed, cases] = share(&|one| Some(one.faults.is_empty()));
    let [right, chosen] = share(&|one| one.right_tools);
    let [grounded, answered] = share(&|one| is_worded(one).then_some(one.verdict == Verdict::Grounded));
    let model = bundle.manifest().assistant.as_ref().map_or("", |assistant| &assistant.model);
    if cli.json {
        let (tools, grounding) =
            (json!({ "right": right, "of": chosen }), json!({ "grounded": grounded, "of": answered }));
        say!(
            "{}",
            json!({ "ok": passed == cases, "model": model, "passed": passed, "failed": cases - passed, "tool_choice": tools, "grounding": grounding, "cases": outcomes })
        )?;
    } else {
        say!("\nModel {}: {passed} of {cases} cases pass.", visible(model))?;
        say!("Right tools in {right} of {chosen} cases that name any. Grounded: {grounded} of {answered} answers.")?;
    }
    Ok(Found::when(passed < cases))
}

fn add(cli: &Cli, bundle: &Bundle, id: &str) -> Result<Found, Failure> {
    let store = cli.existing_store()?;
    let trail = Trail::read(&store, super::log::seq_of(&store, id)?)?;
    let trail =
        trail.ok_or_else(|| Failure::Usage(format!("record {} belongs to no exchange, or was erased", quoted(id))))?;
    let (case, file) = (trail.as_case(bundle), trail.save_case(bundle).map_err(Failure::Usage)?);
    if cli.json { say!("{}", json!({ "case": case, "file": file })) } else { say!("{}", case.trim_end()) }?;
    eprintln!("It is in {}. Check its `tools`, and read it before you share it.", file.display());
    Ok(Found::Nothing)
}
