//! What a candidate bundle changes, grouped by cause, with examples.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::Coverage;

/// Callers and tools beyond this many in one group are counted together.
const MAX_PAIRS: usize = 50;

callgate_policy::words! {
    /// What loosens comes first.
    Change {
        Allowed = "allowed", Unmasked = "unmasked", Released = "released", Approvers = "approvers", Pending = "pending",
        Denied = "denied", Withheld = "withheld", Unknown = "unknown",
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Policy versions. With no base, the candidate is held against the record.
    pub candidate: String,
    pub base: Option<String>,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// Each change that occurs, with how often.
    pub counts: BTreeMap<Change, u64>,
    /// Of the unknown ones, those whose payload is gone.
    pub erased: u64,
    /// Of the unknown ones, those that were not allowed and probably are now.
    pub likely_allowed: u64,
    pub groups: Vec<Group>,
    /// Settings that changed, and that bear on more than decisions.
    pub unmeasured: Vec<String>,
    /// Decisions that have no payload, although none was erased.
    #[serde(skip)]
    pub unexported: u64,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub change: Change,
    /// The rules or the reason code behind it, or what keeps it from being told.
    pub cause: String,
    pub count: u64,
    /// By agent and tool.
    pub calls: BTreeMap<String, u64>,
    pub examples: Vec<Example>,
}

/// Holds no user's name, and nothing that the detectors find.
#[derive(Debug, Serialize)]
pub struct Example {
    pub record: String,
    pub time: String,
    pub agent: String,
    pub tool: String,
    pub arguments: Option<Value>,
    /// Reason codes. For an unknown change, `after` is a guess.
    pub before: String,
    pub after: Option<String>,
    pub message: Option<String>,
}

impl Change {
    pub fn title(self) -> &'static str {
        match self {
            Self::Allowed => "Newly allowed",
            Self::Unmasked => "Results newly unmasked",
            Self::Released => "Results that show more",
            Self::Approvers => "Asks other approvers",
            Self::Pending => "Newly needs approval",
            Self::Denied => "Newly denied",
            Self::Withheld => "Results withheld or cut further",
            Self::Unknown => "Cannot be told",
        }
    }

    pub fn loosens(self) -> bool {
        self <= Self::Released
    }
}

impl Report {
    /// Erased payloads alone are no finding, or retention would fail every run.
    pub fn found_any(&self) -> bool {
        self.counts.values().sum::<u64>() > self.erased
    }

    /// A bundle against itself, where even a doubt is the same on both sides.
    pub(super) fn is_idle(&self) -> bool {
        self.base.as_ref() == Some(&self.candidate)
    }

    pub fn found_allowed(&self) -> bool {
        self.likely_allowed > 0 || self.counts.keys().any(|change| change.loosens())
    }

    /// `example` is made only while the group has room for one.
    pub(super) fn add(
        &mut self,
        change: Change,
        cause: &str,
        pair: String,
        most: usize,
        example: impl FnOnce() -> Example,
    ) {
        *self.counts.entry(change).or_default() += 1;
        let at = self.groups.binary_search_by(|group| (group.change, &*group.cause).cmp(&(change, cause)));
        let at = at.unwrap_or_else(|at| {
            let group =
                Group { change, cause: cause.to_owned(), count: 0, calls: BTreeMap::new(), examples: Vec::new() };
            self.groups.insert(at, group);
            at
        });
        let Some(group) = self.groups.get_mut(at) else { return };
        let pair =
            if group.calls.len() < MAX_PAIRS || group.calls.contains_key(&pair) { pair } else { "others".into() };
        let calls = group.calls.entry(pair).or_default();
        (group.count, *calls) = (group.count + 1, *calls + 1);
        if group.examples.len() < most {
            group.examples.push(example());
        } else if *calls == 1 {
            // A first call of another agent or tool says more than a repeat.
            let same = |pair: &[Example]| matches!(pair, [a, b] if (&a.agent, &a.tool) == (&b.agent, &b.tool));
            if let Some(repeat) = group.examples.windows(2).position(same) {
                group.examples.remove(repeat + 1);
                group.examples.push(example());
            }
        }
    }

    /// Each change with its count and its groups, the largest first.
    pub fn sections(&self) -> impl Iterator<Item = (Change, u64, Vec<&Group>)> {
        self.counts.iter().map(|(change, count)| {
            let mut groups: Vec<_> = self.groups.iter().filter(|group| group.change == *change).collect();
            groups.sort_by_key(|group| std::cmp::Reverse(group.count));
            (*change, *count, groups)
        })
    }

    /// What was compared, and whether there is anything more to read.
    pub fn scope(&self) -> String {
        let against = self.base.as_ref().map_or("the record".to_owned(), |base| format!("policy {base}"));
        let verdict = match self.coverage.decisions {
            decisions if decisions == self.erased => " Nothing could be measured.",
            _ if self.counts.is_empty() => " Nothing changes.",
            _ => "",
        };
        format!("Policy {} against {against}, on {}.{verdict}", self.candidate, self.coverage)
    }

    pub fn caveat(&self) -> Option<String> {
        (!self.unmeasured.is_empty()).then(|| callgate_policy::text::listed(&self.unmeasured))
    }
}

impl Group {
    /// Who called what, the most frequent first.
    pub fn callers(&self) -> String {
        let mut calls: Vec<_> = self.calls.iter().collect();
        calls.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let shown: Vec<_> = calls.iter().take(5).map(|(pair, count)| format!("{pair} ({count})")).collect();
        shown.join(", ") + if calls.len() > 5 { ", …" } else { "" }
    }
}

impl Example {
    pub fn call(&self) -> String {
        let arguments = self.arguments.as_ref().map(Value::to_string).unwrap_or_default();
        format!("{} {}", self.tool, callgate_policy::text::clipped(&arguments, 200))
    }

    pub fn shift(&self, change: Change) -> String {
        match &self.after {
            Some(after) if change == Change::Unknown => format!("was {}, probably {after}", self.before),
            Some(after) if *after != self.before => format!("{} → {after}", self.before),
            _ => format!("was {}", self.before),
        }
    }
}
