//! MCP on the wire, and the gateway's side of its connections to upstream servers.
//!
//! Messages are kept as raw JSON wherever they are only passed on, so that unknown fields and exact numbers survive.

mod connection;
mod endpoint;
mod http;
mod oauth;
mod router;
mod stdio;
mod upstream;
pub mod wire;

pub use callgate_net::{Failure, MAX_RESULT_BYTES};
pub use connection::Connection;
pub use endpoint::{Endpoint, can_be_asked, capability_for};
pub use oauth::{Login, Principal};
pub use router::{Ask, Event, Listener, Notice};
pub use upstream::{Health, Hub, Listing, Origin, Subscription, Upstream};
