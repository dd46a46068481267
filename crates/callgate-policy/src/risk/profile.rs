//! The tools and targets that an agent usually uses, against which a call can be an anomaly.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fingerprint;
use crate::manifest::TargetKind;
use crate::text::quoted;
use crate::{Bundle, Findings, Recalled, Target, Tool};

/// An agent that has used this many targets of a kind uses new ones as a matter of course.
const MAX_TARGETS: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    /// Counted only until there are enough.
    calls: u32,
    tools: BTreeSet<String>,
    targets: BTreeMap<TargetKind, BTreeSet<u64>>,
}

impl Profile {
    pub fn recall(&self, bundle: &Bundle, tool: &Tool, findings: &Findings, recalled: &mut Recalled) {
        recalled.profiled = self.is_formed(bundle);
        recalled.novel = recalled.profiled.then(|| self.novelty(tool, findings)).flatten();
    }

    pub fn is_formed(&self, bundle: &Bundle) -> bool {
        self.calls >= bundle.manifest().risk.profile_after
    }

    /// The first tool or target of a call that the agent never used.
    pub fn novelty(&self, tool: &Tool, findings: &Findings) -> Option<String> {
        if !self.tools.contains(&*tool.id) {
            return Some(format!("tool {}", quoted(&tool.id)));
        }
        let target = findings.targets.iter().find(|target| self.lacks(target).is_some())?;
        Some(format!("{} {}", target.kind, quoted(&neighbourhood(target))))
    }

    /// Takes in an allowed call. Returns whether anything changed.
    pub fn learn(&mut self, bundle: &Bundle, tool: &Tool, findings: &Findings) -> bool {
        let mut changed = !self.is_formed(bundle);
        self.calls += u32::from(changed);
        changed |= !self.tools.contains(&*tool.id) && self.tools.insert(tool.id.to_string());
        for target in &findings.targets {
            changed |= self.lacks(target).is_some_and(|key| self.targets.entry(target.kind).or_default().insert(key));
        }
        changed
    }

    /// Drops what was learnt from an erased call's targets, which are then new again.
    pub fn forget(&mut self, targets: &[Target]) {
        for target in targets {
            self.targets.entry(target.kind).or_default().remove(&fingerprint(&neighbourhood(target)));
        }
    }

    fn lacks(&self, target: &Target) -> Option<u64> {
        let known = self.targets.get(&target.kind);
        let key = known.is_none_or(|known| known.len() < MAX_TARGETS).then(|| fingerprint(&neighbourhood(target)))?;
        known.is_none_or(|known| !known.contains(&key)).then_some(key)
    }
}

/// A new file in a known folder, or a new page of a known host, is nothing new.
fn neighbourhood(Target { kind, value, .. }: &Target) -> Cow<'_, str> {
    match kind {
        TargetKind::Path => value.rsplit_once('/').map_or("", |(folder, _)| folder).into(),
        TargetKind::Url => value.split('/').nth(2).unwrap_or(value).into(),
        TargetKind::Email => value.rsplit('@').next().unwrap_or(value).into(),
        TargetKind::Table => value.to_lowercase().into(),
        TargetKind::Shell => "".into(),
        TargetKind::Host | TargetKind::Name | TargetKind::Sql => value.into(),
    }
}
