//! The seven axes that the bundle sets for an agent or one of its tasks, before it has made any call.

use std::collections::BTreeSet;

use crate::manifest::{Axis, Effect, Label};
use crate::scope::Standing;
use crate::text::{listed, quoted};
use crate::{Bundle, Method, Tool};

/// More read tools than this are not narrow.
const NARROW: usize = 10;

#[derive(Debug)]
pub(crate) struct Basis {
    pub level: u8,
    pub evidence: String,
    pub advice: &'static str,
}

/// In the order of [`Axis::ALL`]. History is always 0 here.
pub(crate) type Baseline = [Basis; 8];

fn basis(level: u8, evidence: impl Into<String>, advice: &'static str) -> Basis {
    Basis { level, evidence: evidence.into(), advice }
}

pub(super) fn derive(bundle: &Bundle, standing: Standing<'_>) -> Baseline {
    let granted = |tool: &&Tool| tool.method == Method::CallTool && standing.has(tool);
    let tools: Vec<_> = bundle.tools().iter().filter(granted).collect();
    let found = [
        (Axis::Data, data(bundle, standing, &tools), 1),
        (Axis::Tools, effects(&tools), 0),
        (Axis::Autonomy, None, 1),
        (Axis::Memory, None, 1),
        (Axis::Integrations, integrations(bundle, &tools), 0),
        (Axis::Approval, approvals(bundle, &tools), 0),
        (Axis::Exposure, exposure(standing, &tools), 1),
        (Axis::History, None, 0),
    ];
    // A declaration takes the place of an assumption, and never lowers what the bundle shows.
    found.map(|(axis, derived, assumed)| match (derived, standing.agent.declared.get(&axis).map(|level| level.0)) {
        (Some(derived), declared) if Some(derived.level) >= declared => derived,
        (_, Some(level)) => basis(level, "declared in the agent's `risk`", ""),
        (_, None) if assumed > 0 => {
            basis(assumed, "assumed; the bundle cannot show it", "declare it in the agent's `risk`")
        }
        (_, None) => basis(0, nothing_on(axis), ""),
    })
}

fn nothing_on(axis: Axis) -> &'static str {
    match axis {
        Axis::Tools => "only narrow reads",
        Axis::Integrations => "no upstream",
        Axis::Approval => "nothing but a read runs without approval",
        _ => "no recent denial or anomaly",
    }
}

/// The ids of the tools that pass a test, if there are any.
fn named(tools: &[&Tool], test: impl Fn(&Tool) -> bool) -> Option<String> {
    let mut ids = tools.iter().filter(|tool| test(tool)).map(|tool| quoted(&tool.id));
    let shown = ids.by_ref().take(4).collect::<Vec<_>>().join(", ");
    match ids.count() {
        0 => Some(shown).filter(|shown| !shown.is_empty()),
        more => Some(format!("{shown} and {more} more")),
    }
}

fn data(bundle: &Bundle, standing: Standing<'_>, tools: &[&Tool]) -> Option<Basis> {
    let guarded = |class: &str| {
        callgate_detect::CLASSES.iter().any(|(name, group)| {
            *name == class && matches!(group, callgate_detect::Group::Secret | callgate_detect::Group::Identity)
        })
    };
    if let Some(ids) = named(tools, |tool| tool.data.reveals.iter().any(|exception| guarded(&exception.class))) {
        return Some(basis(3, format!("secrets or identity numbers are unmasked in {ids}"), "drop `reveals`"));
    }
    let reaches_sensitive = |tool: &Tool| {
        let tables = bundle.manifest().upstream.get(tool.upstream.as_str()).map(|entry| &entry.sensitive_tables);
        tool.data.returns.contains(&Label::Sensitive)
            || tables.into_iter().flatten().any(|table| table.contains('*') || standing.has_table(table))
    };
    let ids = named(tools, reaches_sensitive)?;
    Some(basis(2, format!("sensitive data is reached by {ids}"), "take sensitive tables and tools off its lists"))
}

fn effects(tools: &[&Tool]) -> Option<Basis> {
    if let Some(ids) = named(tools, |tool| tool.effect.is_high_impact()) {
        return Some(basis(3, format!("may delete, send or execute: {ids}"), "move those to another agent or task"));
    }
    if let Some(ids) = named(tools, |tool| tool.effect == Effect::Write) {
        return Some(basis(2, format!("may write: {ids}"), "set `read_only = true`"));
    }
    match named(tools, |tool| tool.data.sql.is_some()) {
        Some(ids) => Some(basis(1, format!("reads with free SQL: {ids}"), "grant fixed queries instead")),
        None => (tools.len() > NARROW).then(|| basis(1, format!("{} read tools", tools.len()), "grant at most 10")),
    }
}

fn integrations(bundle: &Bundle, tools: &[&Tool]) -> Option<Basis> {
    let names: BTreeSet<_> = tools.iter().map(|tool| tool.upstream.as_str()).collect();
    let critical = |name: &&&str| bundle.manifest().upstream.get(**name).is_some_and(|entry| entry.critical);
    if let Some(name) = names.iter().find(critical) {
        return Some(basis(3, format!("upstream {} is critical", quoted(name)), "move its tools to another agent"));
    }
    let level = [1, 3, 6].into_iter().map(|from| u8::from(names.len() >= from)).sum();
    let advice = if level > 1 { "split the agent, or narrow it with tasks" } else { "" };
    (level > 0).then(|| basis(level, format!("reaches {}", listed(names.iter().map(|name| quoted(name)))), advice))
}

fn approvals(bundle: &Bundle, tools: &[&Tool]) -> Option<Basis> {
    let unasked = |tool: &Tool| tool.effect != Effect::Read && tool.approval.is_none();
    let ids = named(tools, unasked)?;
    let may_ask = |tool: &&Tool| tool.effect != Effect::Read && (!unasked(tool) || bundle.rules.may_ask(tool));
    let level = match tools.iter().any(may_ask) {
        false => 3,
        true if tools.iter().any(|tool| unasked(tool) && tool.effect.is_high_impact()) => 2,
        true => 1,
    };
    Some(basis(level, format!("may run without approval: {ids}"), "set `approval = true`, or add an `@approval` rule"))
}

fn exposure(standing: Standing<'_>, tools: &[&Tool]) -> Option<Basis> {
    if standing.has_every_host() {
        return Some(basis(3, "may reach any host", "list the hosts that it needs"));
    }
    let ids = named(tools, |tool| tool.data.returns.contains(&Label::Untrusted))?;
    Some(basis(2, format!("untrusted content comes from {ids}"), "move those to an agent with no other rights"))
}
