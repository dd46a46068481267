//! One decision, gate by gate.

use askama::Template;
use callgate_evidence::{Hit, describe_outcome, remedy};
use callgate_ledger::{Payload, record};
use callgate_policy::{Gate, Target, Verdict};

use super::rows::{Row, who, word};
use super::{Context, Page};
use crate::chart::Radar;
use crate::exchange::{Problem, link};
use crate::text::{Json, Prose, Text, When};

#[derive(Template)]
#[template(path = "decision.html")]
struct Shown<'a> {
    hit: &'a Hit,
    decision: &'a record::Decision<'a>,
    tool: &'a str,
    who: Text,
    steps: Vec<Step>,
    rules: Vec<(Text, String)>,
    outcome: Prose,
    remedy: Option<Prose>,
    votes: Vec<Row>,
    radar: Option<Radar>,
    private: bool,
    call: Option<Call>,
    told: Option<Text>,
}

struct Step {
    gate: Gate,
    verdict: Option<Verdict>,
    question: &'static str,
}

/// The private part of a call, which a request's page shows too.
pub(super) struct Call {
    pub arguments: Json,
    /// Where the agent wrote something other than what is sent.
    pub written: Option<Json>,
    /// The request's other members, which reach the server too.
    pub extras: Option<Json>,
    pub targets: Vec<Target>,
    pub justification: Option<Text>,
    pub detected: String,
    pub labels: String,
}

impl Call {
    pub fn of(payload: &Payload<'_>) -> Self {
        let Payload { call, findings, state, .. } = payload;
        Self {
            arguments: Json(payload.arguments().clone()),
            written: (*payload.arguments() != call.arguments).then(|| Json(call.arguments.clone())),
            extras: Some(payload.extras()).filter(|extras| !extras.is_empty()).map(|extras| Json(extras.into())),
            targets: findings.targets.clone(),
            justification: call.claims.justification.as_ref().map(Text::of),
            detected: Vec::from_iter(findings.data.detected.iter().map(String::as_str)).join(", "),
            labels: Vec::from_iter(state.labels.iter().map(|label| label.as_str())).join(", "),
        }
    }
}

pub fn show(context: &Context<'_>, id: &str) -> Result<Page, Problem> {
    let (hit, private) = (context.console.settled_record(id)?, context.role().reads_payloads());
    let decision = hit.decision().ok_or_else(|| Problem::missing("decision"))?;
    let payload = private.then(|| hit.payload()).flatten();
    let votes = match &hit.approval {
        Some(approval) => context.console.index.ready()?.votes(approval)?,
        None => Vec::new(),
    };
    let step = |gate: &Gate| {
        // That this record exists is the last gate's verdict.
        let verdict = if *gate == Gate::Record { Some(Verdict::Pass) } else { decision.gates.verdict(*gate) };
        Step { gate: *gate, verdict, question: question(*gate) }
    };
    let rule = |rule: &str| (Text::of(rule), link("decisions", [("rule", Some(rule))]));
    let tool = decision.tool.as_deref().unwrap_or("Unknown tool");
    let shown = Shown {
        hit: &hit,
        decision: &decision,
        tool,
        who: Text::of(payload.as_ref().map_or(decision.agent.to_string(), |payload| who(&payload.call.caller, true))),
        steps: Gate::ALL.iter().map(step).collect(),
        rules: decision.rules.iter().map(|id| rule(id)).collect(),
        outcome: Prose::sentence(describe_outcome(&decision, hit.outcome.clone())),
        remedy: Some(remedy(&hit.id, &decision))
            .filter(|text| !text.is_empty() && hit.approval.is_none())
            .map(Prose::sentence),
        votes: votes.iter().filter_map(|vote| Row::of(vote, private)).collect(),
        radar: decision.risk.map(|risk| Radar::new(risk.axes)),
        private,
        told: payload.as_ref().and_then(|payload| payload.message.as_ref()).map(Text::of),
        call: payload.as_ref().map(Call::of),
    };
    Page::new(tool, &shown)
}

fn question(gate: Gate) -> &'static str {
    match gate {
        Gate::Schema => "Do the arguments fit the pinned definition?",
        Gate::Scope => "May this caller use this tool on these targets?",
        Gate::Policy => "Do the rules permit it?",
        Gate::Data => "Is it free of over-fetch and of data that must not leave?",
        Gate::Risk => "Is the caller's score within the limits for this effect?",
        Gate::Approval => "Has a person agreed, where one must?",
        Gate::Record => "Is the decision signed and on disk?",
    }
}
