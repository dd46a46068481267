//! Rewrites each agent's and task's lists to what it has used.

use std::collections::{BTreeMap, BTreeSet};

use callgate_policy::text::quoted;
use callgate_policy::{Bundle, Grants, ListKey, Need, absolute_path, normalise_path};
use serde::Serialize;

use super::Habits;
use super::narrow::{Kept, Use};
use crate::Holder;
use crate::draft::Disk;
use crate::draft::edit::{Table, string};

/// Something that was left wider than its use, and why.
#[derive(Debug, Serialize)]
pub struct Note {
    #[serde(flatten)]
    pub holder: Holder,
    pub text: String,
}

/// What takes the place of each entry that grants.
type Plan<'a> = Vec<(&'a str, Vec<String>)>;

struct Narrowing<'a> {
    bundle: &'a Bundle,
    disk: Disk<'a>,
    text: String,
    notes: Vec<Note>,
}

pub(super) fn narrow(
    bundle: &Bundle,
    disk: Disk<'_>,
    habits: &BTreeMap<Holder, Habits>,
    only: Option<&str>,
) -> Option<(String, Vec<Note>)> {
    let mut narrowing = Narrowing { bundle, disk, text: bundle.source().manifest.clone(), notes: Vec::new() };
    for holder in Holder::all(bundle).filter(|holder| only.is_none_or(|only| holder.agent == only)) {
        match (habits.get(&Holder { task: None, ..holder.clone() }), habits.get(&holder)) {
            (Some(agent), Some(own)) => narrowing.holder(&holder, own, agent)?,
            (Some(agent), None) => narrowing.idle_task(&holder, agent)?,
            (None, _) if holder.task.is_none() => {
                narrowing.note(&holder, "made no allowed call, so it is left alone".into())
            }
            (None, _) => {}
        }
    }
    Some((narrowing.text, narrowing.notes))
}

impl<'a> Narrowing<'a> {
    fn holder(&mut self, holder: &Holder, own: &Habits, agents: &Habits) -> Option<()> {
        let (grants, agent) = (holder.grants(self.bundle)?, self.bundle.grants(&holder.agent, None)?);
        let path = holder.table();
        for list in ListKey::ALL.iter().copied() {
            if agent.entries(list).is_none() {
                continue;
            }
            if own.blind.contains(&list) {
                self.note(
                    holder,
                    format!("`{list}` is left alone: some calls have no payload, so their targets are unknown"),
                );
                continue;
            }
            let inherits = grants.entries(list).is_none();
            let (plan, notes) = self.plan(if inherits { agent } else { grants }, list, own)?;
            notes.into_iter().for_each(|text| self.note(holder, text));
            if inherits {
                // A task gets a list of its own only where it needs less than its agent, and could use more.
                let entries = |plan: Plan<'_>| plan.into_iter().flat_map(|(_, parts)| parts).collect::<BTreeSet<_>>();
                let (mine, theirs) = (entries(plan), entries(self.plan(agent, list, agents)?.0));
                let mut tools = own.tools.iter().filter_map(|id| self.bundle.tool(id));
                let matters = list == ListKey::Tools || tools.any(|tool| tool.target_lists().any(|its| its == list));
                if matters && (mine != theirs || agents.blind.contains(&list)) {
                    let entries: Vec<_> = mine.iter().map(|entry| string(entry)).collect();
                    Table { text: &mut self.text, path: &path }.append(list.as_str(), &entries)?;
                }
            } else if !plan.is_empty() {
                let mut seen = BTreeSet::new();
                Table { text: &mut self.text, path: &path }.replace(list.as_str(), |entry| {
                    let (_, parts) = plan.iter().find(|(old, _)| *old == entry)?;
                    Some(parts.iter().filter(|part| seen.insert(*part)).cloned().collect())
                })?;
            }
        }
        if holder.task.is_none() && !own.writes {
            Table { text: &mut self.text, path: &path }.set("read_only", "true")?;
        }
        Some(())
    }

    /// A task's list may name no tool that its agent has lost.
    fn idle_task(&mut self, holder: &Holder, agents: &Habits) -> Option<()> {
        self.note(holder, "made no allowed call, so it keeps what its agent keeps".to_owned());
        let grants = holder.grants(self.bundle)?;
        let Some(entries) = grants.entries(ListKey::Tools) else { return Some(()) };
        let kept = agents.tools.iter().filter_map(|id| self.bundle.tool(id));
        let kept: BTreeSet<_> = kept.flat_map(|tool| grants.covering(Need::of_tool(tool))).collect();
        let lost: BTreeSet<_> = entries.filter(|entry| !kept.contains(entry)).collect();
        Table { text: &mut self.text, path: &holder.table() }
            .replace("tools", |entry| lost.contains(entry).then(Vec::new))
    }

    fn plan(&self, grants: Grants<'a>, list: ListKey, habits: &Habits) -> Option<(Plan<'a>, Vec<String>)> {
        let of_tools = (list == ListKey::Tools).then(|| self.tool_uses(grants, habits));
        let uses = of_tools.as_ref().or(habits.uses.get(&list));
        let (mut plan, mut notes) = (Plan::new(), Vec::new());
        for entry in grants.entries(list)? {
            let moved = |part: &str| list == ListKey::Paths && self.leads_elsewhere(entry, part);
            let used = uses.and_then(|uses| uses.get(entry));
            let parts =
                used.map_or(Ok(Vec::new()), |used| used.parts(list != ListKey::Tools, moved)).unwrap_or_else(|why| {
                    let why = match why {
                        Kept::Unwritable if list == ListKey::Tools => "the prompts that were used come with it",
                        Kept::Unwritable => "no narrower pattern can name one of the values that it was used for",
                        Kept::TooMany => "it was used for too many different values to list",
                        Kept::Link => "a path that it was used for goes through a link",
                    };
                    notes.push(format!("{} stays in `{list}`: {why}", quoted(entry)));
                    vec![entry.to_owned()]
                });
            plan.push((entry, parts));
        }
        Some((plan, notes))
    }

    fn tool_uses(&self, grants: Grants<'_>, habits: &Habits) -> BTreeMap<String, Use> {
        let mut uses = BTreeMap::<_, Use>::new();
        let used = || habits.tools.iter().filter_map(|id| self.bundle.tool(id));
        for need in used().map(Need::of_tool) {
            if let Some(entry) = grants.covering(need).next() {
                uses.entry(entry.to_owned()).or_default().add(grants.narrowed(entry, need));
            }
        }
        for upstream in habits.prompts.iter().filter(|upstream| !used().any(|tool| tool.upstream == **upstream)) {
            let tools = self.bundle.tools().iter().filter(|tool| tool.upstream == *upstream);
            for entry in tools.flat_map(|tool| grants.covering(Need::of_tool(tool))) {
                uses.entry(entry.to_owned()).or_default().add(None);
            }
        }
        uses
    }

    /// A pattern's root is followed when it is loaded, so a link put in a used file's place would grant its target.
    fn leads_elsewhere(&self, entry: &str, part: &str) -> bool {
        let root = |pattern: &str| {
            let plain: Vec<_> =
                pattern.trim().split('/').take_while(|name| !name.contains(['*', '?', '[', '{'])).collect();
            let plain = if plain == [""] { "/".to_owned() } else { plain.join("/") };
            normalise_path(&absolute_path(&plain, self.disk.site).unwrap_or(plain))
        };
        let (wide, narrow) = (root(entry), root(part));
        // The entry's own root in braces starts above it, and is no longer followed if it is a link.
        let (upper, lower) = if narrow.starts_with(&wide) { (wide, narrow) } else { (narrow, wide) };
        let rest = lower.strip_prefix(&upper).unwrap_or_default();
        (self.disk.real)(&lower) != normalise_path(&format!("{}/{rest}", (self.disk.real)(&upper)))
    }

    fn note(&mut self, holder: &Holder, text: String) {
        self.notes.push(Note { holder: holder.clone(), text });
    }
}
