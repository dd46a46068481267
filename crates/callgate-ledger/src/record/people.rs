//! The records of what operators do. Like all bodies, these list their fields in sorted order.

use callgate_policy::RequestStatus;
use serde::{Deserialize, Serialize};

use super::Body;
use crate::{Role, Via};

/// A vote on a request for approval, or its withdrawal or cancellation. The reason is in the payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    pub action: RequestStatus,
    pub agent: String,
    /// The operator showed no token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    pub session: String,
    /// Still `pending` after an approval that needs another.
    pub status: RequestStatus,
    pub tool: String,
    /// The end of an approval for a limited time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
}

callgate_policy::words! {
    Action {
        Elevate = "elevate", Lower = "lower", ResetSession = "reset-session", ResetHistory = "reset-history",
        Freeze = "freeze", Unfreeze = "unfreeze",
    }
}

/// The user's name and the reason are in the payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Control {
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    pub operator: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub via: Via,
}

/// An operator's token was issued or revoked.
#[derive(Debug, Serialize)]
pub struct OperatorChange<'a> {
    pub action: &'a str,
    pub expires: String,
    pub name: &'a str,
    pub operator: &'a str,
    pub role: Role,
    pub token: &'a str,
}

impl Body for Answer {
    const KIND: &'static str = "approval";
}

impl Body for Control {
    const KIND: &'static str = "control";
}

impl Body for OperatorChange<'_> {
    const KIND: &'static str = "operator";
}
