//! Test cases for a bundle: calls and sessions with the decisions that they should get.

mod capture;
mod case;
mod disguise;
mod file;
mod rehearsal;

use callgate_policy::{Bundle, Problems, Reason, Trace};
use serde::Serialize;

pub use self::capture::{Captured, capture};
use self::case::{Case, Step};
pub(crate) use self::rehearsal::resolve_paths;
use self::rehearsal::{Played, Rehearsal};

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub name: String,
    pub file: String,
    pub line: usize,
    /// How many calls were made. A case ends at its first failure.
    pub calls: u64,
    pub failure: Option<Failure>,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub line: usize,
    pub caller: String,
    pub tool: String,
    pub arguments: serde_json::Value,
    pub expected: String,
    pub got: String,
    pub reason: Reason,
    pub gates: Trace,
    pub rules: Vec<String>,
    pub risk: Option<String>,
    pub labels: Vec<String>,
    /// What the agent would be told.
    pub message: Option<String>,
}

/// Runs the cases in one file's text. None runs if the file has a fault.
pub fn run(bundle: &Bundle, file: &str, text: &str) -> Result<Vec<Verdict>, Problems> {
    Ok(file::parse(bundle, file, text)?.iter().map(|case| run_case(bundle, file, case)).collect())
}

fn run_case(bundle: &Bundle, file: &str, case: &Case) -> Verdict {
    let (mut rehearsal, mut calls) = (Rehearsal::new(bundle), 0);
    let mut steps = case.steps.iter().flat_map(|step| std::iter::repeat_n(step, step.repeat));
    let failure = steps.find_map(|step| {
        calls += 1;
        compare(step, rehearsal.play(step))
    });
    Verdict { name: case.name.clone(), file: file.to_owned(), line: case.line, calls, failure }
}

fn compare(step: &Step, played: Played) -> Option<Failure> {
    let Played { decision, asked, outcome, withheld, masked, labels } = played;
    let (wanted, reason) = (&step.expected, decision.reason());
    let (mut expected, mut got) = (wanted.decision.to_string(), format!("{} ({reason})", decision.word()));
    let mut holds = wanted.decision.as_str() == decision.word();
    if let Some(wanted) = wanted.reason {
        expected += &format!(" ({wanted})");
        holds &= wanted == withheld.as_ref().map_or(reason, |refusal| refusal.reason);
    }
    let mut part = |fits: bool, wanted: String, instead: String| {
        expected += &format!(", {wanted}");
        got += &format!(", {}", if fits { wanted } else { instead });
        holds &= fits;
    };
    if step.approve.is_some() {
        part(asked, "once a person is asked".to_owned(), "and nobody is asked".to_owned());
    }
    if let Some(rule) = &wanted.rule {
        part(decision.rules.iter().any(|id| **id == **rule), format!("by rule {rule}"), "not by that rule".to_owned());
    }
    if let Some(wanted) = wanted.outcome {
        let instead = outcome.map_or_else(|| "not run".to_owned(), |outcome| format!("outcome {outcome}"));
        part(outcome == Some(wanted), format!("outcome {wanted}"), instead);
    }
    if let Some(wanted) = &wanted.masked {
        let masks = |classes| format!("masking {}", callgate_policy::text::listed(classes));
        part(*wanted == masked, masks(wanted), masks(&masked));
    }
    (!holds).then(|| Failure {
        line: step.line,
        caller: step.call.caller.to_string(),
        tool: step.call.tool.as_str().to_owned(),
        arguments: step.call.arguments.clone(),
        expected,
        got,
        reason,
        gates: decision.trace,
        rules: decision.rules.iter().map(ToString::to_string).collect(),
        risk: decision.risk.map(|risk| risk.to_string()),
        labels: labels.iter().map(ToString::to_string).collect(),
        message: decision.refusal.or(withheld).map(|refusal| refusal.message),
    })
}
