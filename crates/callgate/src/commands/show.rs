//! `callgate log show`: one record, explained for an operator.

use std::sync::Arc;

use callgate_evidence::exchange::Trail;
use callgate_evidence::{History, describe_outcome, remedy};
use callgate_ledger::record::{self, Body, Outcome, Record};
use callgate_ledger::{Entry, Payload, Store};
use callgate_policy::Reason;
use callgate_policy::text::{quoted, visible};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::failure::{Failure, say};
use crate::trace::{self, row};

pub fn run(store: &Arc<Store>, id: &str, json: bool) -> Result<(), Failure> {
    let missing = || Failure::Usage(format!("this log has no record {}", quoted(id)));
    let seq = super::log::seq_of(store, id)?;
    let entry = store.entries(seq, seq, true).next().ok_or_else(missing)??;
    let unreadable = |error| Failure::Usage(format!("record {seq} cannot be read: {error}; run `callgate log verify`"));
    let record = entry.parse().map_err(unreadable)?;
    if record.kind == record::Exchange::KIND
        && let Some(trail) = Trail::read(store, seq)?
    {
        return Ok(if json { say!("{}", json!(trail)) } else { super::exchange::print_trail(&trail) }?);
    }
    let decision = (record.kind == record::Decision::KIND)
        .then(|| serde_json::from_str::<record::Decision<'_>>(record.body.get()));
    let decision = decision.transpose().map_err(unreadable)?;
    let awaits_outcome = decision.as_ref().is_some_and(|decision| decision.reason == Reason::Allowed);
    let outcome = if awaits_outcome { History::open(Arc::clone(store))?.outcome_of(seq)? } else { None };
    let result = outcome.as_ref().map(|outcome| kept_result(store, outcome)).transpose()?.flatten();
    if json {
        return Ok(print_json(&entry, outcome.as_ref(), result.as_deref())?);
    }
    say!("Record {} ({}), {}", visible(&record.id), visible(&record.kind), visible(&record.time))?;
    match decision {
        Some(decision) => {
            let payload = entry.payload.as_deref().and_then(|payload| serde_json::from_str(payload).ok());
            explain(&record.id, &decision, payload.as_ref())?;
            row("approval", record.links.approval.as_deref().unwrap_or_default())?;
            let approval = record.links.approval.as_deref().map(|id| store.approval(id)).transpose()?.flatten();
            let votes = approval.iter().filter(|_| awaits_outcome).flat_map(|approval| &approval.request.votes);
            row("approved by", &Vec::from_iter(votes.map(|vote| vote.by.name.as_str())).join(", "))?;
            row("exchange", record.links.exchange.as_deref().unwrap_or_default())?;
            let outcome = outcome.and_then(|entry| {
                serde_json::from_str::<Record<'_, Outcome>>(&entry.record).ok().map(|record| record.body)
            });
            row("outcome", &describe_outcome(&decision, outcome))?;
            row("result", &result.unwrap_or_default())?;
        }
        None => list_members(&record, &entry)?,
    }
    Ok(row("erased", &entry.erased.map(|erasure| format!("by record {erasure}")).unwrap_or_default())?)
}

fn kept_result(store: &Store, outcome: &Entry) -> Result<Option<String>, Failure> {
    let payload = outcome.parse().map_or(Ok(None), |record| store.payload(record.seq))?;
    Ok(payload.and_then(|text| Some(serde_json::from_str::<Value>(&text).ok()?.get("result")?.as_str()?.to_owned())))
}

fn print_json(entry: &Entry, outcome: Option<&Entry>, result: Option<&str>) -> std::io::Result<()> {
    let (payload, outcome) =
        (entry.payload.as_deref().filter(|payload| !payload.is_empty()), outcome.map(|entry| entry.record.as_str()));
    say!(
        r#"{{"record":{},"signature":{},"payload":{},"outcome":{},"result":{},"erased":{}}}"#,
        entry.record,
        json!(entry.signature),
        payload.unwrap_or("null"),
        outcome.unwrap_or("null"),
        json!(result),
        json!(entry.erased)
    )
}

fn explain(id: &str, decision: &record::Decision<'_>, payload: Option<&Payload<'_>>) -> std::io::Result<()> {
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
    row("to allow it", &remedy(id, decision))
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
