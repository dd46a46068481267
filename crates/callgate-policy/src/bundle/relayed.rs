//! Relayed reads stand in a bundle as tools of their own, so that they meet the same gates and rules.

use serde_json::{Value, json};

use crate::manifest::Relay;
use crate::words;

words! {
    /// The MCP method that a call is sent as.
    Method {
        CallTool = "tools/call", ReadResource = "resources/read", Subscribe = "resources/subscribe",
        GetPrompt = "prompts/get", Complete = "completion/complete",
    }
}

impl Method {
    pub(super) fn relay(self) -> Option<Relay> {
        match self {
            Self::CallTool => None,
            Self::ReadResource | Self::Subscribe => Some(Relay::Resources),
            Self::GetPrompt => Some(Relay::Prompts),
            Self::Complete => Some(Relay::Completion),
        }
    }

    /// The members of a request's `params` that are judged.
    pub fn members(self) -> &'static [&'static str] {
        match self {
            Self::CallTool | Self::GetPrompt => &["name", "arguments"],
            Self::ReadResource | Self::Subscribe => &["uri"],
            Self::Complete => &["ref", "argument", "context"],
        }
    }

    pub(super) fn schema(self) -> Value {
        let (text, object) = (json!({ "type": "string" }), json!({ "type": ["object", "null"] }));
        let reference = json!({
            "type": "object",
            "properties": { "type": { "enum": ["ref/prompt", "ref/resource"] }, "name": text, "title": text, "uri": text },
            "required": ["type"],
            "additionalProperties": false,
            "not": { "required": ["name", "uri"] },
        });
        let (properties, required) = match self {
            Self::CallTool | Self::GetPrompt => (json!({ "name": text, "arguments": object }), json!(["name"])),
            Self::ReadResource | Self::Subscribe => (json!({ "uri": text }), json!(["uri"])),
            Self::Complete => {
                (json!({ "ref": reference, "argument": object, "context": object }), json!(["ref", "argument"]))
            }
        };
        json!({ "type": "object", "properties": properties, "required": required })
    }
}
