//! What can be told about a rule without a call: where it stands, what it does, and whom it can concern.

use std::ops::Range;

use cedar_policy::PrincipalConstraint as Principal;

use super::parse::Rule;
use super::reads::Reads;
use crate::{Bundle, Grants, words};

words! {
    RuleKind { Permit = "permit", Forbid = "forbid", Approval = "approval" }
}

#[derive(Clone, Copy)]
pub struct RuleOutline<'a> {
    pub id: &'a str,
    pub kind: RuleKind,
    pub file: &'a str,
    pub text: &'a str,
    rule: &'a Rule,
    bundle: &'a Bundle,
}

impl Bundle {
    /// In the order of the rule files.
    pub fn outline(&self) -> impl DoubleEndedIterator<Item = RuleOutline<'_>> + Clone {
        self.rules.rules.iter().map(|rule| RuleOutline {
            id: &rule.id,
            kind: match rule.policy.effect() {
                cedar_policy::Effect::Permit => RuleKind::Permit,
                cedar_policy::Effect::Forbid if rule.approval.is_some() => RuleKind::Approval,
                cedar_policy::Effect::Forbid => RuleKind::Forbid,
            },
            file: &rule.file,
            text: self.source().rules.get(&rule.file).and_then(|text| text.get(rule.span.clone())).unwrap_or_default(),
            rule,
            bundle: self,
        })
    }
}

impl RuleOutline<'_> {
    /// Its bytes in its file.
    pub fn span(self) -> Range<usize> {
        self.rule.span.clone()
    }

    /// Without an `@id`, its id is its place, which can be another rule's in the next version.
    pub fn is_named(self) -> bool {
        self.rule.policy.annotation("id") == Some(self.id)
    }

    /// False only where its head rules out every call under these grants.
    pub fn concerns(self, grants: Grants<'_>) -> bool {
        let principal = match self.rule.policy.principal_constraint() {
            Principal::Eq(uid) | Principal::In(uid) | Principal::IsIn(_, uid) => match uid.type_name().basename() {
                "Group" => grants.agent.groups.iter().any(|group| group == uid.id().unescaped()),
                _ => grants.agent.name == uid.id().unescaped(),
            },
            Principal::Any | Principal::Is(_) => true,
        };
        principal && self.bundle.tools().iter().any(|tool| grants.has(tool) && self.rule.applies_to(tool))
    }

    /// The members of `context` that it reads, such as `["args", "amount"]`.
    pub fn reads(self) -> Vec<Vec<String>> {
        let mut reads = Reads::default();
        self.rule.tree().iter().filter_map(|tree| tree.get("conditions")).for_each(|tree| reads.extend(tree));
        reads.paths().into_iter().map(|path| path.into_iter().map(str::to_owned).collect()).collect()
    }
}
