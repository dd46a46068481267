//! How the rules and grants of the bundle that was active last have been used.

mod asks;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use callgate_ledger::record::{self, Answer};
use callgate_ledger::{Line, parallel_map};
use callgate_policy::{Bundle, Gate, ListKey, Need, Reason, RuleKind, RuleOutline, Verdict};
use foldhash::{HashMap, HashSet};

use self::asks::Asks;
pub use self::asks::{Answers, Cause};
pub use self::report::{Asked, HolderUse, Report, RuleUse, Unused};
use crate::traffic::{Event, Traffic};
use crate::{Coverage, Holder, Selection};

/// What stays the same about a rule from one version to the next: its `@id`, or else its text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RuleKey {
    Named(Arc<str>),
    Unnamed(Arc<str>),
}

impl RuleKey {
    fn of(rule: RuleOutline<'_>) -> Self {
        if rule.is_named() { Self::Named(rule.id.into()) } else { Self::Unnamed(words(rule.text).into()) }
    }
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// A tool's id, or an entry of another list.
type Grant = (Holder, ListKey, String);

struct Life {
    since: i64,
    changed: i64,
    text: String,
}

#[derive(Default)]
struct Traces {
    decisions: u64,
    hits: HashMap<RuleKey, u64>,
    used: HashSet<(ListKey, String)>,
    /// Lists that a call without a payload may have used.
    blind: BTreeSet<ListKey>,
}

/// Takes a log's lines in order.
#[derive(Default)]
pub struct Usage {
    traffic: Traffic,
    /// The active bundle's rules, by the ids that its decisions give them.
    keys: HashMap<String, Vec<(RuleKind, RuleKey)>>,
    rules: HashMap<RuleKey, Life>,
    granted: HashMap<Grant, i64>,
    holders: BTreeMap<Holder, Traces>,
    last_hits: HashMap<RuleKey, i64>,
    asks: Asks,
    without_payload: u64,
}

impl Usage {
    pub fn new(selection: Selection) -> Self {
        Self { traffic: Traffic::new(selection), ..Self::default() }
    }

    pub fn feed(&mut self, lines: &[Line]) {
        let events = self.traffic.feed(lines);
        for (event, used) in events.iter().zip(parallel_map(&events, entries_used)) {
            if let Some(decision) = &event.decision {
                self.count(event, decision, used);
            } else if event.is_activation() {
                self.activate(event.bundle(), event.unix_ms);
            } else if let Some((id, answer)) = event.record.links.approval.as_ref().zip(event.body::<Answer>()) {
                self.asks.answer(id, answer.status);
            }
        }
    }

    pub fn coverage(&self) -> &Coverage {
        &self.traffic.coverage
    }

    fn activate(&mut self, bundle: Option<&Bundle>, now: i64) {
        self.keys.clear();
        let (lives, granted) = (std::mem::take(&mut self.rules), std::mem::take(&mut self.granted));
        let Some(bundle) = bundle else { return };
        for rule in bundle.outline() {
            let (key, text) = (RuleKey::of(rule), words(rule.text));
            self.keys.entry(rule.id.to_owned()).or_default().push((rule.kind, key.clone()));
            let since = lives.get(&key).map_or(now, |life| life.since);
            let changed = lives.get(&key).filter(|life| life.text == text).map_or(now, |life| life.changed);
            self.rules.insert(key, Life { since, changed, text });
        }
        for holder in Holder::all(bundle) {
            for (list, entry) in grants_of(bundle, &holder) {
                let grant = (holder.clone(), list, entry.to_owned());
                let since = granted.get(&grant).copied().unwrap_or(now);
                self.granted.insert(grant, since);
            }
        }
    }

    fn count(&mut self, event: &Event<'_>, decision: &record::Decision<'_>, used: Option<Vec<Grant>>) {
        let denied = decision.gates.verdict(Gate::Policy) == Some(Verdict::Deny);
        // Two rules on one line share an id, so the verdict tells which kind it was.
        let fits = |kind: RuleKind| decision.reason == Reason::PolicyError || denied == (kind == RuleKind::Forbid);
        let ids: BTreeSet<_> = decision.rules.iter().collect();
        let rules = ids.into_iter().filter_map(|id| self.keys.get(&**id)).flatten().filter(|(kind, _)| fits(*kind));
        let rules: Vec<_> = rules.collect();
        let tool = event.bundle().zip(decision.tool.as_deref()).and_then(|(bundle, id)| bundle.tool(id));
        let allowed = decision.reason == Reason::Allowed;
        self.without_payload += u64::from(used.is_none());
        for holder in Holder::of(&decision.agent, decision.task.as_deref()) {
            let traces = self.holders.entry(holder).or_default();
            traces.decisions += 1;
            rules.iter().for_each(|(_, key)| *traces.hits.entry(key.clone()).or_default() += 1);
            traces.used.extend(decision.tool.iter().filter(|_| allowed).map(|id| (ListKey::Tools, id.to_string())));
            match tool {
                _ if used.is_some() => {}
                Some(tool) => traces.blind.extend(tool.target_lists()),
                None => traces.blind.extend(ListKey::ALL.iter().filter(|list| **list != ListKey::Tools)),
            }
        }
        for (holder, list, entry) in used.into_iter().flatten() {
            self.holders.entry(holder).or_default().used.insert((list, entry));
        }
        self.last_hits.extend(rules.iter().map(|(_, key)| (key.clone(), event.unix_ms)));
        if let Some(id) = event.record.links.approval.as_ref().filter(|_| decision.reason == Reason::ApprovalPending) {
            let asked = |gate| decision.gates.verdict(gate) == Some(Verdict::Ask);
            let asking = rules.iter().filter(|(kind, _)| *kind == RuleKind::Approval);
            let causes = (asking.map(|(_, key)| Cause::Rule(key.clone())))
                .chain(tool.filter(|tool| tool.approval.is_some()).map(|tool| Cause::Tool(Arc::clone(&tool.id))))
                .chain(asked(Gate::Scope).then_some(Cause::Shell))
                .chain(asked(Gate::Data).then_some(Cause::Flow))
                .chain(asked(Gate::Risk).then_some(Cause::Risk));
            self.asks.open(id, causes.collect(), event.unix_ms);
        }
    }
}

/// Each tool that a holder has, and each entry of its other lists.
fn grants_of<'a>(bundle: &'a Bundle, holder: &Holder) -> Vec<(ListKey, &'a str)> {
    let Some(grants) = holder.grants(bundle) else { return Vec::new() };
    let lists = ListKey::ALL.iter().filter(|list| **list != ListKey::Tools);
    let entries = lists.flat_map(|list| grants.entries(*list).into_iter().flatten().map(|entry| (*list, entry)));
    grants.tools().map(|tool| (ListKey::Tools, &*tool.id)).chain(entries).collect()
}

/// The entries that an allowed call's targets fell under. Nothing where that cannot be told.
fn entries_used(event: &Event<'_>) -> Option<Vec<Grant>> {
    let mut used = Vec::new();
    let Some(decision) = event.decision.as_ref().filter(|decision| decision.reason == Reason::Allowed) else {
        return Some(used);
    };
    let bundle = event.bundle()?;
    let tool = bundle.tool(decision.tool.as_deref()?)?;
    if tool.target_lists().next().is_none() {
        return Some(used);
    }
    let payload = event.payload()?;
    let needs = Need::all(tool, &payload.facts, &payload.findings);
    for holder in Holder::of(&decision.agent, decision.task.as_deref()) {
        let grants = holder.grants(bundle)?;
        for need in needs.iter().filter(|need| need.list() != ListKey::Tools) {
            used.extend(grants.covering(*need).map(|entry| (holder.clone(), need.list(), entry.to_owned())));
        }
    }
    Some(used)
}
