//! Walks the history in order, and notes where the candidate's decision or result differs from the one before.

use std::collections::BTreeSet;
use std::sync::Arc;

use callgate_ledger::record::{self, Outcome, Status};
use callgate_ledger::{Entry, Payload};
use callgate_policy::text::listed;
use callgate_policy::{Ask, Bundle, Decision, Gate, Reason, decide, masked};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::Read;
use super::inspected::Inspected;
use super::report::{Change, Example, Report};
use super::results::{self, Shown};
use super::world::{ERASED, Flight, Foreseen, World};
use crate::Active;
use crate::traffic::Event;

type Header<'a> = record::Record<'a, &'a serde_json::value::RawValue>;

pub(super) struct Comparison {
    pub report: Report,
    examples: usize,
    /// The candidate's, then the base's if there is one.
    worlds: Vec<World>,
    /// By the decision's id.
    flights: HashMap<String, Running>,
}

struct Running {
    session: String,
    agent: String,
    recorded: Active,
    was_sensitive: bool,
    /// For each world; nothing where it goes as recorded, or does not surely run.
    flights: Vec<Option<Flight>>,
    /// Whether the call runs on both sides, so that their results can be compared.
    comparable: bool,
}

/// One side's decision on a call.
struct Side<'a> {
    reason: Reason,
    rules: &'a [Arc<str>],
    foreseen: Option<&'a Foreseen>,
}

impl Comparison {
    pub fn new(report: Report, examples: usize) -> Self {
        let worlds = std::iter::repeat_with(World::default).take(1 + report.base.iter().len()).collect();
        Self { report, examples, worlds, flights: HashMap::default() }
    }

    pub fn start_late(&mut self) {
        self.worlds.iter_mut().for_each(|world| world.partial = true);
    }

    pub fn take(
        &mut self,
        Event { entry, record, unix_ms, active, .. }: &Event<'_>,
        read: &Read<'_>,
        bundles: &[Arc<Bundle>],
    ) {
        match (read, active) {
            (Read::Decision(body, Some(read)), Some(recorded)) => {
                self.decision(record, body, recorded, &read.0, &read.1)
            }
            (Read::Decision(body, _), _) => {
                self.report.unexported += u64::from(entry.erased.is_none());
                self.worlds.iter_mut().zip(bundles).for_each(|(world, bundle)| world.lose(body, bundle, *unix_ms));
                self.erased(record, body);
            }
            (Read::Outcome(outcome), _) => {
                if let Some((id, running)) = record.links.decision.as_ref().and_then(|id| self.flights.remove_entry(id))
                {
                    self.result((&id, &record.time), &running, (outcome, entry), *unix_ms);
                }
            }
            (Read::Control(control), _) => self.worlds.iter_mut().for_each(|world| world.control(control, *unix_ms)),
        }
    }

    fn erased(&mut self, record: &Header<'_>, body: &record::Decision<'_>) {
        if self.report.base.as_deref().unwrap_or(&body.policy) != self.report.candidate {
            self.report.erased += 1;
            let example = || example(record, body, body.reason);
            self.report.add(Change::Unknown, ERASED, pair(&body.agent, body.tool.as_deref()), self.examples, example);
        }
    }

    fn decision(
        &mut self,
        record: &Header<'_>,
        body: &record::Decision<'_>,
        recorded: &Active,
        payload: &Payload<'_>,
        inspected: &[Inspected],
    ) {
        let decide_in = |(world, inspected): (&mut World, _)| {
            world.decide((body, record.links.approval.as_deref()), payload, inspected)
        };
        let foreseen: Vec<_> = self.worlds.iter_mut().zip(inspected).map(decide_in).collect();
        let (Some(candidate), Ok(bundle), true) =
            (inspected.first(), &**recorded, foreseen.iter().any(Option::is_some))
        else {
            return;
        };
        let [after, before] = [0, 1].map(|at| match foreseen.get(at).and_then(Option::as_ref) {
            Some(one) => Side { reason: one.decision.reason(), rules: &one.decision.rules, foreseen: Some(one) },
            None => Side { reason: body.reason, rules: &body.rules, foreseen: None },
        });
        let comparable = [&before, &after].iter().all(|side| side.reason == Reason::Allowed && side.doubt().is_none());
        if let Some((change, cause)) = difference(&before, &after, || decide(bundle, &payload.case()).0)
            && !self.report.is_idle()
        {
            let newly = after.reason == Reason::Allowed && before.reason != Reason::Allowed;
            self.report.likely_allowed += u64::from(change == Change::Unknown && newly);
            let mask = |value: &Value| {
                let mut value = masked(&candidate.bundle, &masked(bundle, value));
                payload.call.caller.user.iter().for_each(|user| without_name(&mut value, user));
                value
            };
            let told = after.foreseen.and_then(|one| one.decision.refusal.as_ref());
            self.report.add(change, &cause, pair(&body.agent, body.tool.as_deref()), self.examples, || Example {
                arguments: Some(mask(&payload.call.arguments)),
                after: Some(after.reason.to_string()),
                message: told.and_then(|refusal| Some(mask(&refusal.message.as_str().into()).as_str()?.to_owned())),
                ..example(record, body, before.reason)
            });
        }
        let flights: Vec<_> = foreseen.into_iter().map(|one| one?.flight).collect();
        if flights.iter().any(Option::is_some) {
            let (session, agent, was_sensitive) =
                (body.session.to_string(), body.agent.to_string(), payload.findings.data.sensitive);
            let running =
                Running { session, agent, recorded: Arc::clone(recorded), was_sensitive, flights, comparable };
            self.flights.insert(record.id.to_string(), running);
        }
    }

    fn result(
        &mut self,
        (id, time): (&str, &str),
        running: &Running,
        (outcome, entry): (&Outcome, &Entry),
        unix_ms: i64,
    ) {
        #[derive(Deserialize)]
        struct Kept {
            result: String,
        }
        // Only a result that arrived whole is screened.
        let screened = outcome.digest.is_some() && outcome.status != Status::InputRequired;
        let Some(recorded) = running.recorded.as_ref().as_ref().ok().filter(|_| screened) else { return };
        let kept = entry.payload.as_ref().and_then(|text| serde_json::from_str::<Kept>(text).ok());
        let result = (outcome, kept.as_ref().map(|kept| kept.result.as_str()));
        let Some(name) = running.flights.iter().flatten().next().map(|flight| &*flight.tool) else { return };
        let sides = [0, 1].map(|at| match (self.worlds.get_mut(at), running.flights.get(at)) {
            (Some(world), Some(Some(flight))) => {
                world.settle(&running.session, flight, (recorded, running.was_sensitive), result, unix_ms)
            }
            _ => Some(Shown {
                bundle: recorded,
                tool: recorded.tool(name)?,
                sensitive: running.was_sensitive,
                verdict: Some(outcome.reason.map_or(Ok(()), Err)),
                found: Some(outcome.findings.clone()),
            }),
        });
        let ([Some(after), Some(before)], true) = (sides, running.comparable && !self.report.is_idle()) else { return };
        let Some((change, cause, likely)) = results::difference(&before, &after, outcome) else { return };
        self.report.likely_allowed += u64::from(likely);
        self.report.add(change, &cause, pair(&running.agent, Some(name)), self.examples, || Example {
            record: id.to_owned(),
            time: time.to_owned(),
            agent: running.agent.clone(),
            tool: name.to_owned(),
            arguments: None,
            before: before.word().unwrap_or_else(|| "unknown".to_owned()),
            after: after.word(),
            message: None,
        });
    }
}

impl Side<'_> {
    fn doubt(&self) -> Option<&'static str> {
        self.foreseen?.doubt
    }
}

/// `recorded` makes the recorded decision again, for the reasons to ask that its record does not list.
fn difference(before: &Side<'_>, after: &Side<'_>, recorded: impl Fn() -> Decision) -> Option<(Change, String)> {
    if let Some(doubt) = after.doubt().or(before.doubt()) {
        return Some((Change::Unknown, doubt.to_owned()));
    }
    let asks = |side: &Side<'_>| side.foreseen.map_or_else(|| recorded().asks, |one| one.decision.asks.clone());
    let cause = |side: &Side<'_>| match side.reason {
        Reason::ApprovalPending => listed(asks(side).iter().map(describe)),
        reason if reason.gate() == Some(Gate::Policy) && !side.rules.is_empty() => {
            format!("rule {}", listed(side.rules))
        }
        reason => reason.to_string(),
    };
    let quorums = |side| listed(asks(side).iter().map(|ask| ask.quorum.to_string()).collect::<BTreeSet<_>>());
    match (before.reason.word(), after.reason.word()) {
        ("pending", "pending") => {
            let (old, new) = (quorums(before), quorums(after));
            (old != new).then(|| (Change::Approvers, format!("{old} → {new}")))
        }
        (old, new) if old == new => None,
        (_, "allow") => Some((Change::Allowed, format!("no longer stopped by {}", cause(before)))),
        (_, "pending") => Some((Change::Pending, cause(after))),
        _ => Some((Change::Denied, cause(after))),
    }
}

fn describe(ask: &Ask) -> String {
    match ask.cause.as_str() {
        "tool" => "the tool's `approval`".to_owned(),
        "shell" => "the shell command".to_owned(),
        "flow" => "flow labels".to_owned(),
        "risk" => "the risk score".to_owned(),
        rule => rule.replacen(':', " ", 1),
    }
}

/// The detectors find no names, but the caller's own is known.
fn without_name(value: &mut Value, user: &str) {
    match value {
        Value::String(text) => {
            let (lower, name) = (text.to_ascii_lowercase(), user.to_ascii_lowercase());
            let places: Vec<_> = lower.match_indices(&name).map(|(at, _)| at..at + name.len()).collect();
            places.into_iter().rev().for_each(|place| text.replace_range(place, "[user]"));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| without_name(item, user)),
        Value::Object(members) => members.values_mut().for_each(|member| without_name(member, user)),
        _ => {}
    }
}

fn pair(agent: &str, tool: Option<&str>) -> String {
    format!("{agent}: {}", tool.unwrap_or("?"))
}

fn example(record: &Header<'_>, body: &record::Decision<'_>, before: Reason) -> Example {
    Example {
        record: record.id.to_string(),
        time: record.time.to_string(),
        agent: body.agent.to_string(),
        tool: body.tool.as_deref().unwrap_or("?").to_owned(),
        arguments: None,
        before: before.to_string(),
        after: None,
        message: None,
    }
}
