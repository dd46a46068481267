//! Runs the tools that a manifest declares: fixed statements and requests, on their source or on a local mirror of it.

mod collect;
mod http;
mod link;
pub mod mirror;
mod rows;
mod source;
mod sql;

pub use link::Link;
pub use rows::{Cell, Sink};
pub use source::{Answer, Source};

/// Why a source gave no rows. No text here holds a credential.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Nothing was sent.
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    /// Nothing was sent, because the transport would not carry it. The caller may be told why.
    #[error("it was not sent: {0}")]
    Refused(String),
    /// Nothing was sent. Each item says what the account can do, and how to take that away.
    #[error("its account can write, so it is not used. To mend that:\n  {}", .0.join("\n  "))]
    CanWrite(Vec<String>),
    /// The source answered with an error. `detail` may quote rows, so only `summary` is for every caller.
    #[error("{summary}: {detail}")]
    Failed { summary: String, detail: String },
    #[error("it did not answer in time")]
    TimedOut,
    /// A write may have happened.
    #[error("the connection failed: {0}")]
    Lost(String),
}

impl Fault {
    fn failed(summary: &str, detail: impl ToString) -> Self {
        Self::Failed { summary: summary.to_owned(), detail: detail.to_string() }
    }
}
