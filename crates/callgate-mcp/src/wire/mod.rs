//! JSON-RPC messages, and the framings that carry them.

mod frame;
mod lines;
mod message;
pub(crate) mod sse;

pub(crate) use frame::Frame;
pub use frame::Reply;
pub use lines::{Line, Lines};
pub use message::{Malformed, Message, RpcError, notification, request};

pub type Object = serde_json::Map<String, serde_json::Value>;

/// A revision of the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
}

impl Revision {
    pub const ALL: [Self; 4] = [Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];

    /// The newest that starts with `initialize`.
    pub const HANDSHAKE: Self = Self::V2025_11_25;

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
        }
    }
}

/// How callgate introduces itself, as a client and as a server.
pub fn implementation() -> serde_json::Value {
    serde_json::json!({ "name": "callgate", "version": env!("CARGO_PKG_VERSION") })
}
