//! What calls have used of one entry of a list, and the entries that would cover just that.

use std::collections::{BTreeMap, BTreeSet};

use callgate_policy::Narrow;

/// This many files or folders in one folder become that folder, and this many addresses their domain.
const MANY: usize = 5;

/// A pattern that would become more entries than this is easier to review as it is.
const MAX_ENTRIES: usize = 40;

/// Bounds the memory for one entry.
const MAX_KEPT: usize = 5_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kept {
    Unwritable,
    TooMany,
    Link,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Use {
    /// Each with its groups, narrowest first.
    parts: BTreeMap<String, Vec<String>>,
    /// What has been seen directly in each group.
    members: BTreeMap<String, BTreeSet<String>>,
    /// Why the entry must stay as it is.
    kept: Option<Kept>,
}

impl Use {
    pub fn add(&mut self, part: Option<Narrow>) {
        let Some(Narrow { entry, groups }) = part else { return self.keep(Kept::Unwritable) };
        if self.kept.is_some() || self.parts.contains_key(&entry) {
            return;
        }
        // Only what is used whole is a member: five folders with a file each do not make their parent.
        let (mut entry, mut groups) = (entry, groups.as_slice());
        if groups.iter().any(|group| self.parts.contains_key(group)) {
            return;
        }
        while let Some((group, wider)) = groups.split_first() {
            let members = self.members.entry(group.clone()).or_default();
            members.insert(entry.clone());
            if members.len() < MANY {
                break;
            }
            self.members.remove(group);
            self.parts.retain(|_, groups| !groups.contains(group));
            (entry, groups) = (group.clone(), wider);
        }
        self.parts.insert(entry, groups.to_vec());
        if self.parts.len() > MAX_KEPT {
            self.keep(Kept::TooMany);
        }
    }

    fn keep(&mut self, why: Kept) {
        *self = Self { kept: self.kept.or(Some(why)), ..Self::default() };
    }

    /// `leads_elsewhere` tells a part that a link has taken out of the entry since it was used.
    pub fn parts(&self, limited: bool, leads_elsewhere: impl Fn(&str) -> bool) -> Result<Vec<String>, Kept> {
        match self.kept {
            Some(why) => Err(why),
            None if limited && self.parts.len() > MAX_ENTRIES => Err(Kept::TooMany),
            None if self.parts.keys().any(|part| leads_elsewhere(part)) => Err(Kept::Link),
            None => Ok(self.parts.keys().cloned().collect()),
        }
    }
}
