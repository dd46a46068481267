//! A request for approval: why it asks, who may answer, and what they said.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::manifest::Quorum;
use crate::text::{listed, quoted, same_name};
use crate::words;
use crate::{Bundle, Caller};

/// One reason why a person must agree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// `tool`, `flow`, `risk`, or `rule:` and a rule's id.
    pub cause: String,
    pub text: String,
    pub quorum: Quorum,
}

words! {
    RequestStatus {
        Pending = "pending", Approved = "approved", Rejected = "rejected", Used = "used", Expired = "expired",
        Withdrawn = "withdrawn", Cancelled = "cancelled",
    }
}

/// A person, as far as the store could tell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    /// They hold the state folder and showed no token, so their name is only their own word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// Those that the identity provider vouched for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub by: Person,
    pub at_ms: i64,
    /// With none, the approval is for one call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_ms: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    /// Never `expired`, which only [`Request::status_at`] can tell.
    pub status: RequestStatus,
    /// When the session that it belongs to began.
    pub session_ms: i64,
    pub opened_ms: i64,
    pub expires_ms: i64,
    pub asks: Vec<Ask>,
    /// The approvals so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub votes: Vec<Vote>,
    /// Until then, it covers every call to the same tool with the same targets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass_until_ms: Option<i64>,
    /// Why it was rejected or cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// When it was used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_ms: Option<i64>,
    /// When an identical call last ran before this request was opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran_before_ms: Option<i64>,
}

impl Ask {
    pub(crate) fn by_default(cause: &str, text: impl Into<String>) -> Self {
        Self { cause: cause.to_owned(), text: text.into(), quorum: Quorum::default() }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let Self { cause, text, quorum: Quorum { group, approvers, independent } } = self;
        serde_json::json!({ "cause": cause, "text": text, "group": group, "approvers": approvers, "independent": independent })
    }

    pub(super) fn is_among(&self, asks: &[Self]) -> bool {
        asks.iter().any(|other| (&other.cause, &other.quorum) == (&self.cause, &self.quorum))
    }
}

impl Request {
    pub fn status_at(&self, now_ms: i64) -> RequestStatus {
        match self.status {
            RequestStatus::Pending | RequestStatus::Approved if now_ms >= self.expires_ms => RequestStatus::Expired,
            status => status,
        }
    }

    /// Whether it can still let a call run.
    pub fn is_live(&self, now_ms: i64) -> bool {
        matches!(self.status_at(now_ms), RequestStatus::Pending | RequestStatus::Approved) || self.is_pass(now_ms)
    }

    /// Whether it is a rejection that still stands in this session.
    pub fn rejects(&self, session_ms: i64, now_ms: i64) -> bool {
        self.status == RequestStatus::Rejected && self.session_ms == session_ms && now_ms < self.expires_ms
    }

    pub fn is_pass(&self, now_ms: i64) -> bool {
        self.pass_until_ms.is_some_and(|until| now_ms < until)
    }

    /// Whether the votes answer each of these reasons, with the groups as the bundle has them now.
    pub fn answers(&self, asks: &[Ask], bundle: &Bundle, caller: &Caller) -> bool {
        asks.iter().all(|ask| ask.is_among(&self.asks) && self.missing(&ask.quorum, bundle, caller) == 0)
    }

    /// How many more people must agree.
    pub fn missing(&self, quorum: &Quorum, bundle: &Bundle, caller: &Caller) -> usize {
        let counted = self.votes.iter().filter(|vote| quorum.admits(&vote.by, bundle, caller).is_ok());
        let people: BTreeSet<_> = counted.map(|vote| vote.by.name.to_lowercase()).collect();
        usize::from(quorum.approvers.get()).saturating_sub(people.len())
    }
}

impl Person {
    pub fn is(&self, name: &str) -> bool {
        same_name(&self.name, name)
    }
}

impl Quorum {
    /// Says why a person's approval would not count.
    pub fn admits(&self, person: &Person, bundle: &Bundle, caller: &Caller) -> Result<(), String> {
        if person.local && self.needs_tokens() {
            return Err(format!("it needs {self}, so each must show an operator's token"));
        }
        let owners = bundle.manifest().agent.get(caller.agent.as_str()).into_iter().flat_map(|agent| &agent.owners);
        if self.independent && caller.user.iter().chain(owners).any(|name| person.is(name)) {
            return Err("nobody may approve a call of their own agent here".to_owned());
        }
        self.has_member(person, bundle)
    }

    pub(crate) fn needs_tokens(&self) -> bool {
        self.independent || self.approvers.get() > 1
    }

    /// A group with no members is answered by whoever holds the keys, who could add one.
    pub fn has_member(&self, person: &Person, bundle: &Bundle) -> Result<(), String> {
        let Some(group) = &self.group else { return Ok(()) };
        let members: Vec<_> = bundle.manifest().members(group).collect();
        let is_providers = bundle.manifest().provider_groups().contains(group);
        match members.as_slice() {
            _ if is_providers && person.groups.contains(group) => Ok(()),
            [] if is_providers => {
                Err(format!("it needs a member of group {}, signed in with the identity provider", quoted(group)))
            }
            [] if person.local => Ok(()),
            [] => Err(format!("it needs group {}, which has no members in the manifest", quoted(group))),
            _ if person.local => Err(format!("it needs a member of group {}, who must show a token", quoted(group))),
            _ if members.iter().any(|name| person.is(name)) => Ok(()),
            _ => Err(format!(
                "it needs group {} ({}), and {} is not in it",
                quoted(group),
                listed(members.iter().map(|name| quoted(name))),
                quoted(&person.name)
            )),
        }
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.approvers.get() {
            1 => f.write_str("one approver")?,
            more => write!(f, "{more} approvers")?,
        }
        self.group.iter().try_for_each(|group| write!(f, " from group {}", quoted(group)))?;
        f.write_str(if self.independent { " other than the agent's user and owners" } else { "" })
    }
}
