//! The output of the gates: verdicts, reason codes and refusals.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Ask, Risk, Step};

/// Declares an enum whose variants each have one fixed spelling in records, replies and manifests.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$own:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$own])* #[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let words = Self::ALL.iter().map(|word| word.as_str());
                Self::ALL.iter().copied().find(|word| word.as_str() == text).ok_or_else(|| $crate::text::suggestion(text, words))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

words! {
    /// The gates, in the order that a call meets them.
    Gate { Schema = "schema", Scope = "scope", Policy = "policy", Data = "data", Risk = "risk", Approval = "approval", Record = "record" }
}

words! {
    Verdict { Pass = "pass", Ask = "ask", Deny = "deny" }
}

words! {
    /// Why a call was allowed or refused. A refusal's code starts with the name of its gate.
    Reason {
        Allowed = "allowed",
        SchemaInvalid = "schema-invalid",
        SchemaUndeclared = "schema-undeclared",
        SchemaChanged = "schema-changed",
        SchemaUnusable = "schema-unusable",
        ScopeCaller = "scope-caller",
        ScopeFrozen = "scope-frozen",
        ScopeTool = "scope-tool",
        ScopeUser = "scope-user",
        ScopeTarget = "scope-target",
        ScopePath = "scope-path",
        ScopeProtected = "scope-protected",
        ScopeHost = "scope-host",
        ScopeEmail = "scope-email",
        ScopeName = "scope-name",
        ScopeTable = "scope-table",
        ScopeSqlUnreadable = "scope-sql-unreadable",
        ScopeSqlWrite = "scope-sql-write",
        ScopeSqlFunction = "scope-sql-function",
        ScopeResource = "scope-resource",
        ScopePrompt = "scope-prompt",
        ScopeCommand = "scope-command",
        ScopeRate = "scope-rate",
        ScopeConcurrency = "scope-concurrency",
        PolicyForbid = "policy-forbid",
        PolicyNoPermit = "policy-no-permit",
        PolicyError = "policy-error",
        DlpOverfetch = "dlp-overfetch",
        DlpColumn = "dlp-column",
        DlpSecret = "dlp-secret",
        DlpIdentity = "dlp-identity",
        DlpPlaceholder = "dlp-placeholder",
        DlpBudget = "dlp-budget",
        DlpOversize = "dlp-oversize",
        DlpSchema = "dlp-schema",
        DlpUnreadable = "dlp-unreadable",
        RiskScore = "risk-score",
        ApprovalPending = "approval-pending",
        ApprovalRejected = "approval-rejected",
        ApprovalExpired = "approval-expired",
        ApprovalUsed = "approval-used",
        ApprovalCancelled = "approval-cancelled",
        ApprovalLimit = "approval-limit",
        ApprovalClaim = "approval-claim",
        RecordUnavailable = "record-unavailable",
    }
}

impl Reason {
    /// The decision that goes with this reason.
    pub fn word(self) -> &'static str {
        match self {
            Self::Allowed => "allow",
            Self::ApprovalPending => "pending",
            _ => "deny",
        }
    }

    /// The gate that refuses with this reason.
    pub fn gate(self) -> Option<Gate> {
        Gate::ALL
            .iter()
            .copied()
            .find(|gate| self.as_str().starts_with(if *gate == Gate::Data { "dlp" } else { gate.as_str() }))
    }
}

/// A denial, in words that tell the agent what it can do instead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Gives a message that starts with a verb its subject.
    pub(crate) fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject} {}", self.message), ..self }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

/// Each gate's verdict; a gate that was not reached has none. The fields are in the order of the canonical form.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    risk: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<Verdict>,
}

impl Trace {
    pub fn verdict(mut self, gate: Gate) -> Option<Verdict> {
        self.slot(gate).and_then(|slot| *slot)
    }

    /// A record cannot hold the verdict on its own writing.
    fn slot(&mut self, gate: Gate) -> Option<&mut Option<Verdict>> {
        match gate {
            Gate::Schema => Some(&mut self.schema),
            Gate::Scope => Some(&mut self.scope),
            Gate::Policy => Some(&mut self.policy),
            Gate::Data => Some(&mut self.data),
            Gate::Risk => Some(&mut self.risk),
            Gate::Approval => Some(&mut self.approval),
            Gate::Record => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    pub trace: Trace,
    /// The rules that settled the policy gate's verdict, in the order of the rule files.
    pub rules: Vec<Arc<str>>,
    /// Why the gates want a person to agree.
    pub asks: Vec<Ask>,
    /// Absent for a caller that the bundle does not know.
    pub risk: Option<Risk>,
    pub step: Option<Step>,
    /// The call is pending, and an identical one has run before.
    pub already_ran: bool,
    /// Also for a call that is pending.
    pub refusal: Option<Refusal>,
}

impl Decision {
    pub fn refused(refusal: Refusal) -> Self {
        let gate = refusal.reason.gate().unwrap_or(Gate::Record);
        Self::default().then(gate, &mut drop, |_| Err(refusal))
    }

    pub fn reason(&self) -> Reason {
        self.refusal.as_ref().map_or(Reason::Allowed, |refusal| refusal.reason)
    }

    pub fn word(&self) -> &'static str {
        self.reason().word()
    }

    /// The id of the request for approval that this decision opens, joins or rests on.
    pub fn approval(&self) -> Option<&str> {
        match self.step.as_ref()? {
            Step::Open(request) => Some(&request.id),
            Step::Reopen(id) | Step::Redeem(id) | Step::Cite(id) => Some(id),
            Step::Drop { pass, .. } => pass.as_deref(),
        }
    }

    pub(crate) fn then(
        mut self,
        gate: Gate,
        lap: &mut dyn FnMut(Gate),
        judge: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Self {
        if self.refusal.is_some() {
            return self;
        }
        let asked = self.asks.len();
        self.refusal = judge(&mut self).err();
        lap(gate);
        if let Some(slot) = self.trace.slot(gate) {
            *slot = Some(match self.refusal {
                Some(Refusal { reason: Reason::ApprovalPending, .. }) => Verdict::Ask,
                Some(_) => Verdict::Deny,
                None if self.asks.len() > asked && gate != Gate::Approval => Verdict::Ask,
                None => Verdict::Pass,
            });
        }
        self
    }
}
