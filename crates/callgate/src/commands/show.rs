//! `callgate log show`: one record, explained for an operator.

use std::sync::Arc;

use callgate_evidence::History;
use callgate_ledger::record::{self, Body, Outcome, Record, Status};
use callgate_ledger::{Entry, Payload, Store};
use callgate_policy::text::{quoted, visible};
use callgate_policy::{Gate, Reason, Verdict};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::failure::{Failure, say};
use crate::trace::{self, row};

pub fn run(store: &Arc<Store>, id: &str, json: bool) -> Result<(), Failure> {
    let missing = || Failure::Usage(format!("this log has no record {}", quoted(id)));
    let seq = store.seq_of(id).ok_or_else(missing)?;
    let entry = store.entries(seq, seq, true).next().ok_or_else(missing)??;
    let unreadable = |error| Failure::Usage(format!("record {seq} cannot be read: {error}; run `callgate log verify`"));
    let record = entry.parse().map_err(unreadable)?;
    let decision = (record.kind == record::Decision::KIND)
        .then(|| serde_json::from_str::<record::Decision<'_>>(record.body.get()));
    let decision = decision.transpose().map_err(unreadable)?;
    let awaits_outcome = decision.as_ref().is_some_and(|decision| decision.reason == Reason::Allowed);
    let outcome = if awaits_outcome { History::open(Arc::clone(store))?.outcome_of(seq)? } else { None };
    if json {
        return Ok(print_json(&entry, outcome.as_ref())?);
    }
    say!("Record {} ({}), {}", visible(&record.id), visible(&record.kind), visible(&record.time))?;
    match decision {
        Some(decision) => {
            let payload = entry.payload.as_deref().and_then(|payload| serde_json::from_str(payload).ok());
            explain(&decision, payload.as_ref())?;
            row("approval", record.links.approval.as_deref().unwrap_or_default())?;
            let outcome = outcome.and_then(|entry| {
                serde_json::from_str::<Record<'_, Outcome>>(&entry.record).ok().map(|record| record.body)
            });
            row("outcome", &describe_outcome(&decision, outcome))?;
        }
        None => list_members(&record, &entry)?,
    }
    Ok(())
}

fn print_json(entry: &Entry, outcome: Option<&Entry>) -> std::io::Result<()> {
    let (payload, outcome) =
        (entry.payload.as_deref().filter(|payload| !payload.is_empty()), outcome.map(|entry| entry.record.as_str()));
    say!(
        r#"{{"record":{},"signature":{},"payload":{},"outcome":{}}}"#,
        entry.record,
        json!(entry.signature),
        payload.unwrap_or("null"),
        outcome.unwrap_or("null")
    )
}

fn explain(decision: &record::Decision<'_>, payload: Option<&Payload<'_>>) -> std::io::Result<()> {
    row("decision", &format!("{} ({})", decision.decision, decision.reason))?;
    row("caller", &payload.map_or_else(|| decision.agent.to_string(), |payload| payload.call.caller.to_string()))?;
    row("tool", decision.tool.as_deref().or(payload.map(|payload| payload.call.tool.as_str())).unwrap_or_default())?;
    row("door", json!(decision.door).as_str().unwrap_or_default())?;
    row("policy", &decision.policy)?;
    say!("  {:14} {}", "gates", trace::line(decision.gates, true))?;
    row("risk", &decision.risk.map(|risk| risk.to_string()).unwrap_or_default())?;
    row("rules", &decision.rules.join(", "))?;
    let Some(Payload { call, findings, state, message, .. }) = payload else { return row("payload", "not available") };
    row("arguments", &call.arguments.to_string())?;
    row("as judged", &findings.effective.as_ref().map(Value::to_string).unwrap_or_default())?;
    findings
        .targets
        .iter()
        .take(20)
        .try_for_each(|target| row("target", &format!("{} = {} ({})", target.field, target.value, target.kind)))?;
    row("detected", &Vec::from_iter(findings.data.detected.iter().map(String::as_str)).join(", "))?;
    row("labels", &Vec::from_iter(state.labels.iter().map(|label| label.as_str())).join(", "))?;
    row("session", call.claims.session.as_deref().unwrap_or_default())?;
    row("justification", call.claims.justification.as_deref().unwrap_or_default())?;
    row("agent was told", message.as_deref().unwrap_or_default())?;
    row("to allow it", &remedy(decision))
}

/// What would lift a refusal. Agents are never told this.
fn remedy(decision: &record::Decision<'_>) -> String {
    let (agent, tool) = (&decision.agent, decision.tool.as_deref().unwrap_or("the tool"));
    let widen =
        |list: &str| format!("add the target to `{list}` in [agent.{agent}], and in its task if that has its own");
    match decision.reason {
        Reason::SchemaChanged => "review the change with `callgate pin`".to_owned(),
        Reason::ScopeTool if !tool.contains('.') => {
            "use the tool's id, `upstream.tool`, in the JSON API; or declare and grant it".to_owned()
        }
        Reason::ScopeSqlFunction => "add the function to the upstream's `sql_functions`, if it only reads".to_owned(),
        Reason::DlpOverfetch => {
            "raise the upstream's `max_rows`, or take the table out of `sensitive_tables`".to_owned()
        }
        Reason::DlpColumn => "take the column out of the upstream's `restricted_columns`".to_owned(),
        Reason::DlpSecret | Reason::DlpIdentity | Reason::DlpPlaceholder => {
            format!("add the class to `accepts` of {tool}")
        }
        Reason::DlpBudget => "raise the upstream's `budget`".to_owned(),
        Reason::ApprovalPending if decision.gates.verdict(Gate::Data) == Some(Verdict::Ask) => {
            format!(
                "answer the request with `callgate approvals`, or set `flow_approval = false` on {tool} if nothing can leave through it"
            )
        }
        Reason::ScopeResource => widen("resources"),
        Reason::ScopePrompt => widen("prompts"),
        Reason::ScopeRate => format!("raise `rate` in [agent.{agent}]"),
        Reason::ScopeConcurrency => format!("raise `concurrency` in [agent.{agent}]"),
        Reason::ScopeTool => format!("declare {tool}, run `callgate pin`, and add it to `tools` in [agent.{agent}]"),
        Reason::ScopePath => widen("paths"),
        Reason::ScopeHost => widen("hosts"),
        Reason::ScopeEmail => widen("emails"),
        Reason::ScopeName => widen("names"),
        Reason::ScopeTable => widen("tables"),
        Reason::PolicyForbid | Reason::PolicyError => format!("change the rule {}", decision.rules.join(", ")),
        Reason::PolicyNoPermit => format!("add a `permit` rule for Action::\"{tool}\""),
        Reason::RiskScore => format!("`callgate risk {agent}` shows why, and `--reset` clears its history"),
        Reason::ScopeFrozen => "`callgate freeze` lists what is frozen, and `callgate unfreeze` lifts it".to_owned(),
        Reason::ApprovalPending => "answer the request with `callgate approvals`".to_owned(),
        _ => String::new(),
    }
}

fn describe_outcome(decision: &record::Decision<'_>, outcome: Option<Outcome>) -> String {
    match outcome {
        _ if decision.reason != Reason::Allowed => "not run".to_owned(),
        None if decision.outcome == Some(Status::Delegated) => "delegated: the caller runs the tool itself".to_owned(),
        None => "outcome unknown: it is still running, or callgate stopped before it was recorded".to_owned(),
        Some(Outcome { status, cause, bytes, micros, reason, findings, .. }) => {
            let cause = cause.or(reason.map(|reason| reason.as_str().into()));
            let masked = findings.masked.iter().map(|(class, count)| format!(", {count} {class} masked"));
            let found: String = findings
                .cut_from
                .map(|total| format!(", {} of {total} rows", findings.rows))
                .into_iter()
                .chain(masked)
                .collect();
            let detail = cause
                .map(|cause| format!(" ({cause})"))
                .or(bytes.map(|bytes| format!(", {bytes} bytes")))
                .unwrap_or_default();
            format!(
                "{}{detail}{found}, after {:.1?}",
                json!(status).as_str().unwrap_or_default(),
                std::time::Duration::from_micros(micros)
            )
        }
    }
}

fn list_members(record: &Record<'_, &RawValue>, entry: &Entry) -> std::io::Result<()> {
    let members = |text: &str| serde_json::from_str::<serde_json::Map<_, _>>(text).unwrap_or_default();
    row("approval", record.links.approval.as_deref().unwrap_or_default())?;
    row("decision", record.links.decision.as_deref().unwrap_or_default())?;
    for (key, value) in
        members(record.body.get()).into_iter().chain(members(entry.payload.as_deref().unwrap_or_default()))
    {
        if key != "salt" && !value.is_null() {
            row(&key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
        }
    }
    Ok(())
}
