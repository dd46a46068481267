//! The bundle and the pure steps of a decision. Nothing here does I/O or reads a clock, so the live gate and a replay
//! run the very same code.

mod approval;
mod bundle;
mod call;
mod data;
mod decision;
mod declared;
mod forecast;
pub mod json;
mod lock;
pub mod manifest;
mod problem;
mod risk;
mod rules;
mod schema;
mod scope;
mod source;
mod state;
pub mod text;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use approval::{Ask, Binding, MAX_PENDING, Person, REMEMBERED_MS, Request, RequestStatus, Step, Vote};
pub use bundle::{Agent, Bundle, Method, Tool, View, likely_targets};
pub use call::{Attributes, Call, Caller, Claims, Facts, Moment, ResolvedPath, ToolRef};
pub use callgate_detect::Detector;
pub use callgate_shell::{Ignores, Sweep, analyse as analyse_shell};
pub use data::placeholders::{Kept, Masked, placeholders_in};
pub use data::screen::{ResultFindings, Screened, Screening, screen, unreadable};
pub use data::{DataFindings, masked, settle};
pub use decision::{Decision, Gate, Reason, Refusal, Trace, Verdict};
pub use declared::{Action, Declared, SQL_ARGUMENT};
pub use forecast::{Bounds, Forecast};
pub use lock::{Lock, Server, changed_parts};
pub use problem::{Problem, Problems};
pub use risk::{Explained, ExplainedAxis, Profile, Risk, Threshold, explain_risk};
pub use rules::outline::{RuleKind, RuleOutline};
pub use schema::adjust::Clamped;
pub use schema::mirror::Mirrored;
pub use scope::Target;
pub use scope::grants::{Grants, Narrow};
pub use scope::need::{ListKey, Need};
pub use scope::paths::{absolute_path, normalise as normalise_path};
pub use scope::shell::{Matches, ShellFindings, touches};
pub use scope::sweeps::Swept;
pub use source::{LOCK_FILE, RULE_EXTENSION, Site, Source};
pub use state::{Frozen, Recalled, Session, State};

/// Names this build's judgement in every record. It changes whenever the same input could be judged differently, so
/// that a replay can tell drift from a mismatch.
pub const EVALUATOR: u32 = 1;

/// What [`inspect`] learned about a call without looking at any state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Refusal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Refusal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Target>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sql: Vec<callgate_sql::Analysis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<Box<ShellFindings>>,
    #[serde(skip_serializing_if = "DataFindings::is_empty")]
    pub data: DataFindings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clamped: Vec<Clamped>,
    /// The user's values of the attribute that the tool is scoped by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bound: Vec<Value>,
    /// The arguments as they are judged and sent, where that differs from what the caller wrote.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "json::exact_option")]
    pub effective: Option<Value>,
}

impl Findings {
    /// The columns of the call's SQL that are named like identity numbers. Any of a sensitive table's could be a PESEL.
    pub fn identity_columns(&self) -> Vec<String> {
        let telling = |column: &&String| {
            text::words_of(column)
                .iter()
                .any(|word| matches!(word.as_str(), "pesel" | "nip" | "regon" | "ssn" | "national" | "melli"))
        };
        let unnamed =
            (self.data.sensitive && self.sql.iter().any(|analysis| analysis.wildcard)).then(|| "pesel".to_owned());
        self.sql.iter().flat_map(|analysis| &analysis.columns).filter(telling).take(8).cloned().chain(unnamed).collect()
    }
}

/// Builds the tables that a process's first decision needs, so that another thread can do it meanwhile.
pub fn warm_up() {
    rules::warm_up();
    drop(Detector::new(&[], &[]).map(|detector| detector.scan_json(r#"{"token":"a@b 1"}"#, &mut |_| None)));
}

/// The stateless part of a decision. It may be slow, so it runs outside the store's transaction.
pub fn inspect(bundle: &Bundle, call: &Call, facts: &Facts) -> Findings {
    inspect_in_laps(bundle, call, facts, &mut drop)
}

/// Calls `lap` as each gate ends, so that it can be timed.
pub fn inspect_in_laps(bundle: &Bundle, call: &Call, facts: &Facts, lap: &mut dyn FnMut(Gate)) -> Findings {
    let Ok(grant) = scope::grant(bundle, call) else { return Findings::default() };
    let prepared = grant.tool.prepared(bundle, &call.arguments, facts);
    let (arguments, clamped) =
        match prepared.and_then(|ready| schema::inspect(grant.tool, &ready.0, facts).map(|()| ready)) {
            Ok(ready) => ready,
            Err(refusal) => return Findings { schema: Some(refusal), ..Findings::default() },
        };
    lap(Gate::Schema);
    let mut findings = Findings { clamped, ..scope::inspect(bundle, &grant, &arguments, facts) };
    if findings.scope.is_none() {
        findings.scope = declared::rights::inspect(bundle, grant.tool, call, facts, &mut findings).err();
    }
    if let Cow::Owned(restored) = arguments {
        findings.effective.get_or_insert(restored);
    }
    lap(Gate::Scope);
    if findings.scope.is_none() {
        findings.data = data::inspect(bundle, grant.tool, call, facts, &findings);
        lap(Gate::Data);
    }
    findings
}

/// Everything that a decision rests on besides the bundle. A decision's payload holds it.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub call: &'a Call,
    pub facts: &'a Facts,
    pub findings: &'a Findings,
    pub state: &'a State,
    pub recalled: &'a Recalled,
    pub now: Moment,
}

/// Runs the gates in order. The first denial ends the run, and the call is then charged nothing.
pub fn decide(bundle: &Bundle, case: &Case<'_>) -> (Decision, State) {
    decide_in_laps(bundle, case, &mut drop)
}

/// Calls `lap` as each gate ends, so that it can be timed.
pub fn decide_in_laps(bundle: &Bundle, case: &Case<'_>, lap: &mut dyn FnMut(Gate)) -> (Decision, State) {
    let Case { call, facts, findings, now, .. } = *case;
    let mut state = case.state.entered(now);
    risk::decay(bundle, &mut state, now);
    let mut charged = state.clone();
    // An unknown tool and an ungranted one look alike, so this comes before anything that would tell them apart.
    let decision = match scope::unfrozen_grant(bundle, call, case.recalled.frozen) {
        Err(refusal) => {
            let risk = scope::Standing::of(bundle, &call.caller).map(|who| risk::score(bundle, who, &state, now));
            Decision { risk: risk.ok(), ..Decision::refused(refusal) }
        }
        Ok(grant) => {
            risk::observe(bundle, case, &mut charged);
            let (tool, risk) = (grant.tool, risk::score(bundle, grant.standing, &charged, now));
            let arguments = findings.effective.as_ref().unwrap_or(&call.arguments);
            let inputs = rules::Inputs {
                bundle,
                grant: &grant,
                call,
                arguments,
                attributes: &facts.attributes,
                findings,
                state: &state,
                risk,
                now,
            };
            let mut decision = Decision { risk: Some(risk), ..Decision::default() }
                .then(Gate::Schema, lap, |_| findings.schema.clone().map_or(Ok(()), Err))
                .then(Gate::Scope, lap, |decision| {
                    decision.asks.extend(findings.shell.as_ref().and_then(|shell| shell.ask()));
                    findings.scope.clone().map_or_else(|| scope::limits::judge(&grant, facts, &mut charged, now), Err)
                })
                .then(Gate::Policy, lap, |decision| rules::judge(&inputs, decision))
                .then(Gate::Data, lap, |decision| data::judge(tool, facts, &findings.data, &mut charged, now, decision))
                .then(Gate::Risk, lap, |decision| risk::judge(bundle, tool, risk, decision))
                .then(Gate::Approval, lap, |decision| {
                    approval::judge(bundle, tool, case, (&mut state, &mut charged), decision)
                });
            decision
                .refusal
                .iter_mut()
                .for_each(|refusal| data::placeholders::keep_values_out(refusal, tool, call, facts));
            decision
        }
    };
    let Some(refusal) = &decision.refusal else { return (decision, charged) };
    risk::remember(bundle, case, refusal.reason, &mut state);
    (decision, state)
}
