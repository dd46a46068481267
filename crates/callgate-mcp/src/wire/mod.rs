//! JSON-RPC messages, and the framings that carry them.

mod abridge;
mod frame;
mod lines;
mod message;
pub mod meta;
mod reply;
mod sse;

pub use frame::Frame;
pub(crate) use lines::outline;
pub use lines::{Line, Lines};
pub use message::{Malformed, Message, RpcError, notification, request};
pub use reply::{Kind, Members, Reply};
pub use sse::Events;

pub type Object = serde_json::Map<String, serde_json::Value>;

/// The members of a value, or none if it is no object.
pub fn object(value: serde_json::Value) -> Object {
    if let serde_json::Value::Object(members) = value { members } else { Object::new() }
}

/// A revision of the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

impl Revision {
    pub const ALL: [Self; 5] =
        [Self::MODERN, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];

    /// The newest that starts with `initialize`.
    pub const HANDSHAKE: Self = Self::V2025_11_25;

    /// The one that has no handshake and no sessions.
    pub const MODERN: Self = Self::V2026_07_28;

    pub fn is_modern(self) -> bool {
        self >= Self::MODERN
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }
}

/// How callgate introduces itself, as a client and as a server.
pub fn implementation() -> serde_json::Value {
    serde_json::json!({ "name": "callgate", "version": env!("CARGO_PKG_VERSION") })
}
