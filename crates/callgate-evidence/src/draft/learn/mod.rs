//! Gathers what the allowed calls of a log needed, and checks a narrower manifest against the same calls.

mod manifest;
mod narrow;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use callgate_ledger::{Line, parallel_map};
use callgate_policy::manifest::Effect;
use callgate_policy::{Bundle, ListKey, Method, Narrow, Need, Reason, Site, Source, Tool, inspect};
use serde::Serialize;

pub use self::manifest::Note;
use self::narrow::Use;
use super::Disk;
use crate::traffic::{Event, Traffic, check_agent};
use crate::{Coverage, Holder, Selection};

/// What one agent or task has used.
#[derive(Default)]
struct Habits {
    calls: u64,
    writes: bool,
    tools: BTreeSet<Arc<str>>,
    /// Upstreams whose prompts it used, which come with their tools.
    prompts: BTreeSet<String>,
    /// By the entry that granted it: its own, or its agent's where a task has no such list.
    uses: BTreeMap<ListKey, BTreeMap<String, Use>>,
    /// Lists that a call without a payload may have used.
    blind: BTreeSet<ListKey>,
}

#[derive(Serialize)]
pub struct Learnt {
    #[serde(flatten)]
    pub coverage: Coverage,
    /// The allowed calls that the draft covers.
    pub learnt_from: u64,
    /// Those of them whose targets are unknown.
    pub without_payload: u64,
    /// Allowed calls that the present manifest refuses already.
    pub no_longer_granted: u64,
    pub notes: Vec<Note>,
    #[serde(skip)]
    pub source: Source,
}

/// One bundle, compiled for the site of the calls at hand.
struct Sited<'a> {
    disk: Disk<'a>,
    source: Source,
    last: Option<(Site, Option<Arc<Bundle>>)>,
}

impl Sited<'_> {
    fn for_call(&mut self, event: &Event<'_>) -> Option<Arc<Bundle>> {
        event.decision.as_ref().filter(|decision| decision.reason == Reason::Allowed)?;
        let site = event.bundle().map_or(self.disk.site, Bundle::site);
        if self.last.as_ref().is_none_or(|(last, _)| last != site) {
            self.last = Some((site.clone(), self.disk.at(&self.source, site).ok().map(Arc::new)));
        }
        self.last.as_ref()?.1.clone()
    }
}

/// An allowed call that a bundle grants.
struct Granted<'a> {
    tool: &'a Tool,
    /// Nothing without a payload.
    parts: Option<Vec<Part<'a>>>,
}

/// The entry of a list that grants one target, and the part of it that was used, if a pattern can name that.
type Part<'a> = (Holder, ListKey, &'a str, Option<Narrow>);

fn granted<'a>(bundle: &'a Bundle, event: &Event<'_>) -> Option<Granted<'a>> {
    let decision = event.decision.as_ref()?;
    let (agent, task) = (&*decision.agent, decision.task.as_deref());
    let tool = bundle.tool(decision.tool.as_deref()?)?;
    bundle.grants(agent, task).filter(|grants| grants.has(tool))?;
    let Some(payload) = event.payload() else { return Some(Granted { tool, parts: None }) };
    let unchanged = event.bundle().is_some_and(|active| active.digest() == bundle.digest());
    let inspected = (!unchanged).then(|| inspect(bundle, &payload.call, &payload.facts));
    let findings = inspected.as_ref().unwrap_or(&payload.findings);
    bundle.granted_tool(&payload.call).filter(|_| findings.schema.is_none() && findings.scope.is_none())?;
    let mut parts = Vec::new();
    for need in Need::all(tool, &payload.facts, findings).into_iter().filter(|need| need.list() != ListKey::Tools) {
        for holder in Holder::of(agent, task) {
            let own = holder.grants(bundle).filter(|grants| grants.entries(need.list()).is_some());
            let grants = own.or_else(|| bundle.grants(agent, None))?;
            let entry = grants.covering(need).next()?;
            parts.push((holder, need.list(), entry, grants.narrowed(entry, need)));
        }
    }
    Some(Granted { tool, parts: Some(parts) })
}

/// Takes a log's lines in order.
pub struct Learner<'a> {
    traffic: Traffic,
    present: Bundle,
    sited: Sited<'a>,
    habits: BTreeMap<Holder, Habits>,
    without_payload: u64,
    no_longer_granted: u64,
}

impl<'a> Learner<'a> {
    /// `present` is the bundle on disk.
    pub fn new(present: Bundle, disk: Disk<'a>, selection: Selection) -> Result<Self, String> {
        selection.agent.as_deref().map_or(Ok(()), |agent| check_agent(&present, agent))?;
        let (sited, traffic) = (Sited { disk, source: present.source().clone(), last: None }, Traffic::new(selection));
        Ok(Self { traffic, present, sited, habits: BTreeMap::new(), without_payload: 0, no_longer_granted: 0 })
    }

    pub fn feed(&mut self, lines: &[Line]) {
        let events = self.traffic.feed(lines);
        let calls: Vec<_> = events.iter().filter_map(|event| Some((event, self.sited.for_call(event)?))).collect();
        for ((event, _), granted) in calls.iter().zip(parallel_map(&calls, |(event, bundle)| granted(bundle, event))) {
            let Some((decision, Granted { tool, parts })) = event.decision.as_ref().zip(granted) else {
                self.no_longer_granted += 1;
                continue;
            };
            self.without_payload += u64::from(parts.is_none() && tool.target_lists().next().is_some());
            for holder in Holder::of(&decision.agent, decision.task.as_deref()) {
                let habits = self.habits.entry(holder).or_default();
                habits.calls += 1;
                habits.writes |= tool.effect != Effect::Read;
                habits.blind.extend(tool.target_lists().filter(|_| parts.is_none()));
                match tool.method {
                    Method::CallTool => drop(habits.tools.insert(Arc::clone(&tool.id))),
                    Method::GetPrompt | Method::Complete => drop(habits.prompts.insert(tool.upstream.clone())),
                    Method::ReadResource | Method::Subscribe => {}
                }
            }
            for (holder, list, entry, part) in parts.into_iter().flatten() {
                let uses = self.habits.entry(holder).or_default().uses.entry(list).or_default();
                uses.entry(entry.to_owned()).or_default().add(part);
            }
        }
    }

    /// The draft, which loads, and a check of it that must be fed the same lines again.
    pub fn finish(self) -> Result<(Learnt, Check<'a>), String> {
        let disk = self.sited.disk;
        let only = self.traffic.selection.agent.as_deref();
        let (manifest, notes) =
            manifest::narrow(&self.present, disk, &self.habits, only).ok_or("the manifest cannot be edited")?;
        let source = Source { manifest, ..self.present.source().clone() };
        disk.load(&source).map_err(|problems| format!("the draft does not load, so there is none:\n\n{problems}"))?;
        let agents = self.habits.iter().filter(|(holder, _)| holder.task.is_none());
        let learnt = Learnt {
            coverage: self.traffic.coverage,
            learnt_from: agents.map(|(_, habits)| habits.calls).sum(),
            without_payload: self.without_payload,
            no_longer_granted: self.no_longer_granted,
            notes,
            source: source.clone(),
        };
        let (traffic, left) = (Traffic::new(self.traffic.selection), learnt.learnt_from);
        Ok((
            learnt,
            Check { traffic, present: self.sited, draft: Sited { disk, source, last: None }, left, refused: None },
        ))
    }
}

/// Judges the scope of each call that was learnt from once more, under the draft.
pub struct Check<'a> {
    traffic: Traffic,
    present: Sited<'a>,
    draft: Sited<'a>,
    /// The store may have grown since.
    left: u64,
    refused: Option<String>,
}

impl Check<'_> {
    pub fn feed(&mut self, lines: &[Line]) {
        let events = self.traffic.feed(lines);
        let both = |event| Some((event, self.present.for_call(event)?, self.draft.for_call(event)));
        let calls: Vec<_> = events.iter().filter_map(both).collect();
        let verdicts = parallel_map(&calls, |(event, present, draft)| {
            let admitted = draft.as_ref().is_some_and(|draft| granted(draft, event).is_some());
            (admitted || granted(present, event).is_some()).then_some((&event.record.id, admitted))
        });
        for (id, admitted) in verdicts.into_iter().flatten().take(self.left.try_into().unwrap_or(usize::MAX)) {
            self.left -= 1;
            if !admitted {
                self.refused.get_or_insert_with(|| id.to_string());
            }
        }
    }

    pub fn finish(self) -> Result<(), String> {
        match self.refused {
            Some(id) => Err(format!("the draft would refuse record {id}, which it was learnt from, so there is none")),
            None if self.left > 0 => Err("the log changed while it was read; try again".to_owned()),
            None => Ok(()),
        }
    }
}
