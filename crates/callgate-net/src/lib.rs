//! What every way out of callgate shares: the HTTP client, PostgreSQL's protocol, identity providers, which certificates are trusted, and
//! reading secrets.

mod address;
mod client;
pub mod fetch;
mod post;
pub mod postgres;
mod provider;
mod setting;
pub mod tls;

pub use address::Address;
pub use client::{Client, Response};
pub use post::post_json;
pub use provider::{Provider, Unverified};
pub use setting::{anchored, read_setting};

/// The largest message that an upstream may send.
pub const MAX_RESULT_BYTES: usize = 64 << 20;

/// Why a request got no reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The request is known not to have reached the server.
    #[error("{0}")]
    NotSent(String),
    /// The server turned the request away unread, because it no longer knows the connection.
    #[error("the server no longer knows this session")]
    Expired,
    /// The server turned the request away, and would do so again.
    #[error("{0}")]
    Refused(String),
    /// The request may have run.
    #[error("{0}")]
    Lost(String),
    #[error("no answer within {0:?}")]
    TimedOut(std::time::Duration),
    /// The request ran, and its answer cannot be passed on.
    #[error("the answer is larger than {} MiB", MAX_RESULT_BYTES >> 20)]
    TooLarge,
    #[error("the answer is not valid JSON")]
    Unreadable,
}
