//! The [`Gate`] that every call goes through, and the front doors that lead to it.

pub mod desktop;
pub mod files;
mod gate;
pub mod http;
mod mcp;
mod resolve;
pub mod stdio;
mod sweep;
mod webhook;

pub use callgate_mcp::Health;
pub use gate::{
    Gate, Identity, Judged, MAX_TURNS, Ran, Rejected, Via, activate, screen_output, verify_token, vet_sources,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bundle(#[from] callgate_policy::Problems),
    #[error(transparent)]
    Ledger(#[from] callgate_ledger::Error),
    #[error("source `{name}`: {fault}")]
    Source { name: String, fault: callgate_sources::Fault },
    #[error("cannot read {}: {source}", path.display())]
    Read { path: std::path::PathBuf, source: std::io::Error },
}
