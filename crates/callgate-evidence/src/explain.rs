//! A decision in words for an operator: what would lift it, and what became of its call.

use callgate_ledger::record::{self, Outcome, Status};
use callgate_policy::{Gate, Reason, Verdict};
use serde_json::json;

/// What would lift a refusal. Agents are never told this.
pub fn remedy(id: &str, decision: &record::Decision<'_>) -> String {
    let tool = decision.tool.as_deref();
    let by_hand = match decision.reason {
        Reason::ApprovalPending if decision.gates.verdict(Gate::Data) == Some(Verdict::Ask) => Some(format!(
            "answer the request with `callgate approvals`, or set `flow_approval = false` on {} if nothing can leave through it",
            tool.unwrap_or("the tool")
        )),
        Reason::PolicyForbid | Reason::PolicyError => Some(format!("change the rule {}", decision.rules.join(", "))),
        reason => remedy_for(reason, &decision.agent, tool),
    };
    let drafted = has_exception(decision).then(|| format!("`callgate allow {id}` drafts a narrow exception"));
    Vec::from_iter(drafted.into_iter().chain(by_hand)).join("; or ")
}

pub(crate) fn remedy_for(reason: Reason, agent: &str, tool: Option<&str>) -> Option<String> {
    let tool = tool.unwrap_or("the tool");
    let widen =
        |list: &str| format!("add the target to `{list}` in [agent.{agent}], and in its task if that has its own");
    Some(match reason {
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
        Reason::PolicyNoPermit => format!("add a `permit` rule for Action::\"{tool}\""),
        Reason::RiskScore => format!("`callgate risk {agent}` shows why, and `--reset` clears its history"),
        Reason::ScopeFrozen => "`callgate freeze` lists what is frozen, and `callgate unfreeze` lifts it".to_owned(),
        Reason::ApprovalPending => "answer the request with `callgate approvals`".to_owned(),
        _ => return None,
    })
}

/// Whether `callgate allow` can draft an exception for a refusal of this kind.
fn has_exception(decision: &record::Decision<'_>) -> bool {
    use Reason as R;
    let listed = [R::ScopeTool, R::ScopePath, R::ScopeHost, R::ScopeEmail, R::ScopeName, R::ScopeTable, R::ScopeTarget];
    let others = [R::ScopeSqlFunction, R::DlpSecret, R::DlpIdentity, R::PolicyForbid, R::PolicyNoPermit];
    listed.iter().chain(&others).any(|reason| *reason == decision.reason)
        || (decision.reason == R::ApprovalPending && decision.gates.verdict(Gate::Policy) == Some(Verdict::Ask))
}

pub fn describe_outcome(decision: &record::Decision<'_>, outcome: Option<Outcome>) -> String {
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
