//! The records of a question and of what came of it. Their words are all in their payloads.

use serde::{Deserialize, Serialize};

use super::{Body, Door};

callgate_policy::words! {
    Turn { Question = "question", Result = "result", Answer = "answer", Flag = "flag" }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub agent: String,
    pub door: Door,
    /// Starts with the turn, as in `answer-grounded` and `flag-wrong-tool`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub session: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    pub turn: Turn,
    /// A keyed pseudonym.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl Body for Exchange {
    const KIND: &'static str = "exchange";
}
