//! The data gate: over-fetch, secrets and personal data, budgets, and where data flows. It judges a call's arguments,
//! and runs again on its result.

pub(crate) mod budget;
mod echoes;
mod masker;
pub(crate) mod placeholders;
mod rows;
pub(crate) mod screen;

use std::collections::BTreeSet;

use callgate_detect::Group;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::budget::Draw;
use self::screen::ResultFindings;
use crate::manifest::{Label, TargetKind};
use crate::text::quoted;
use crate::{Ask, Bundle, Call, Decision, Facts, Findings, Moment, Reason, Refusal, State, Tool};

/// What the data gate found in a call without looking at any state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataFindings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// The classes of data in the arguments.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub detected: BTreeSet<String>,
    /// The call names a sensitive table.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
}

impl DataFindings {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub(crate) fn inspect(bundle: &Bundle, tool: &Tool, call: &Call, facts: &Facts, findings: &Findings) -> DataFindings {
    let mut detected = BTreeSet::new();
    let in_arguments = scan_arguments(bundle, tool, call, &mut detected);
    let of_placeholders = placeholders::check(tool, call, facts, findings, &mut detected);
    let refusal =
        findings.sql.iter().find_map(|analysis| sql_refusal(tool, analysis)).or(of_placeholders.err()).or(in_arguments);
    let listed =
        bundle.manifest().upstream.get(tool.upstream.as_str()).map_or(&[][..], |upstream| &upstream.sensitive_tables);
    let own_name = |name: &str| {
        name.rsplit('.')
            .next()
            .unwrap_or(name)
            .trim_matches(|c: char| c.is_whitespace() || "\"`[]".contains(c))
            .to_lowercase()
    };
    let mut tables =
        findings.targets.iter().filter(|target| target.kind == TargetKind::Table && findings.sql.is_empty());
    let sensitive = findings.sql.iter().any(|analysis| !analysis.sensitive_tables.is_empty())
        || tables.any(|table| listed.iter().any(|name| name == "*" || own_name(name) == own_name(&table.value)));
    DataFindings { refusal, detected, sensitive }
}

fn sql_refusal(tool: &Tool, analysis: &callgate_sql::Analysis) -> Option<Refusal> {
    let restricted = |column: &String| {
        let message = format!(
            "The column {} is restricted: it cannot be selected, filtered or sorted on, also through `*`. Name other columns.",
            quoted(column)
        );
        Refusal::new(Reason::DlpColumn, message)
    };
    let unbounded = |table: &String| {
        let advice = format!(
            "Add `LIMIT {}` or less, filter with `column = value`, or ask for counts and sums; an aggregate that packs rows into one value has no bound.",
            tool.data.max_rows
        );
        Refusal::new(
            Reason::DlpOverfetch,
            format!("This query could return any number of rows of the sensitive table {}. {advice}", quoted(table)),
        )
    };
    analysis.unbounded.as_ref().map(unbounded).or_else(|| analysis.restricted.as_ref().map(restricted))
}

/// Scans what the caller wrote, in which a placeholder is no hit.
fn scan_arguments(bundle: &Bundle, tool: &Tool, call: &Call, detected: &mut BTreeSet<String>) -> Option<Refusal> {
    let mut refusal = None;
    let text = serde_json::to_string(&call.arguments).unwrap_or_default();
    // In the shape of a variable, so that what stands around a placeholder is not taken for a value with it.
    let text = placeholders::replace(&text, |_| "${MASKED}".to_owned()).unwrap_or(text);
    let scanned = bundle.detector.scan_json(&text, &mut |hit| {
        if !detected.contains(hit.class) {
            detected.insert(hit.class.to_owned());
        }
        let reason = match hit.group {
            Group::Secret => Reason::DlpSecret,
            Group::Identity => Reason::DlpIdentity,
            Group::Contact | Group::Custom => return None,
        };
        if refusal.is_none() && !tool.data.accepts.iter().any(|exception| exception.covers(hit.class, hit.path)) {
            // A key can be the hit itself, so only a declared argument is named.
            let field = hit
                .path
                .first()
                .filter(|key| tool.schema.shape().member(key).is_some())
                .map_or_else(|| "An argument".to_owned(), |key| quoted(key));
            let message = format!(
                "{field} holds data of the class `{}` ({}), which this tool may not be sent. Leave it out.",
                hit.class, hit.detector
            );
            refusal = Some(Refusal::new(reason, message));
        }
        None
    });
    refusal.or_else(|| {
        scanned
            .err()
            .map(|fault| Refusal::new(Reason::DlpUnreadable, format!("The arguments cannot be scanned: {fault}.")))
    })
}

/// Labels `next` with what the call will expose the session to; it is kept only if the call is allowed.
pub(crate) fn judge(
    tool: &Tool,
    facts: &Facts,
    findings: &DataFindings,
    next: &mut State,
    now: Moment,
    decision: &mut Decision,
) -> Result<(), Refusal> {
    findings.refusal.clone().map_or(Ok(()), Err)?;
    placeholders::check_age(facts, next)?;
    if findings.sensitive {
        budget::check(tool, next, now)?;
    }
    if tool.data.is_outlet && next.labels.contains(&Label::Untrusted) && next.labels.contains(&Label::Sensitive) {
        let text =
            "This session has read both untrusted content and sensitive data, and this call could carry data out.";
        decision.asks.push(Ask::by_default("flow", text));
    }
    // Before the call runs, since progress and errors can carry content too.
    label(tool, findings, next);
    Ok(())
}

pub(crate) fn label(tool: &Tool, findings: &DataFindings, state: &mut State) {
    state.labels.extend(tool.data.returns.iter().copied().chain(findings.sensitive.then_some(Label::Sensitive)));
}

/// Releases a screened result or withholds it. It runs inside the store's transaction, so no race overspends a budget.
pub fn settle(tool: &Tool, found: &ResultFindings, state: &State, now: Moment) -> (Result<(), Refusal>, State) {
    let mut next = state.entered(now);
    next.overfetched |= found.sensitive && found.cut_from.is_some();
    if found.sensitive
        && let Err(refusal) = budget::draw(tool, found, &mut next, now)
    {
        return (Err(refusal), State { overfetched: true, ..next });
    }
    if found.exposes {
        next.labels.insert(Label::Sensitive);
    }
    (Ok(()), next)
}

/// For showing a value outside the log: whatever the detectors find is replaced by its class, as in `[email]`.
pub fn masked(bundle: &Bundle, value: &Value) -> Value {
    match bundle.detector.scan_json(&value.to_string(), &mut |hit| Some(format!("[{}]", hit.class))) {
        Ok(None) => value.clone(),
        Ok(Some(text)) => crate::json::parse_result(&text).unwrap_or_else(|_| "[masked]".into()),
        Err(_) => "[unreadable]".into(),
    }
}
