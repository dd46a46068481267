//! The signed, hash-chained log, and the only source of a [`Permit`].

mod chain;
mod derived;
mod entry;
mod exchange;
mod export;
#[cfg(test)]
mod faults;
mod home;
mod keeping;
mod keyring;
mod keys;
mod opening;
mod payload;
mod people;
mod permit;
pub mod record;
mod secrets;
mod signing;
mod sql;
mod store;
mod timings;
mod tokens;
mod vault;
mod verify;
mod writer;

use std::io;
use std::path::PathBuf;

pub use blake3::Hash as Tag;
pub use entry::{Entry, Line, in_batches, parallel_map, read_export};
pub use exchange::Utterance;
pub use export::SignedCheckpoint;
pub use home::{Home, Lock};
pub use keeping::{
    Chore, ClockDoubt, Disk, Erase, Erased, Forget, Keeper, Pruned, Removed, Retained, Stamp, Status, Stillness,
};
pub use payload::Payload;
pub use people::{Approval, CallerState, Choice, Control, Freeze, Operator, OperatorToken, Role, Via};
pub use permit::{Permit, Receipt};
pub use secrets::SecretName;
pub use signing::PublicKey;
pub use store::{Active, Store};
pub use timings::{Phase, Timings};
pub use tokens::Token;
pub use verify::{Fault, Verified, Verifier};
pub use writer::{Answer, Decided, Ledger, Settlement, Submission};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the log's database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the shared store failed: {0}")]
    Server(String),
    #[error("there is no log in {} yet; `callgate serve` or `callgate mcp` starts one", .0.display())]
    NoLog(PathBuf),
    #[error("the log has format {0}, which this callgate does not know; upgrade callgate")]
    Format(i64),
    #[error("the state folder is damaged: {0}")]
    Damaged(String),
    #[error("a record could not be encoded: {0}")]
    Encoding(#[from] serde_json::Error),
    #[error("a cryptographic operation failed")]
    Crypto,
    #[error("the log names no active bundle; `callgate reload` makes the one on disk active")]
    NoBundle,
    #[error("the active bundle does not load: {0}")]
    Bundle(#[from] callgate_policy::Problems),
    /// This and the next three turn down an operator's act, and change nothing.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Conflict(String),
}

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Crypto
    }
}

impl From<callgate_net::postgres::Error> for Error {
    fn from(error: callgate_net::postgres::Error) -> Self {
        Self::Server(error.to_string())
    }
}

impl Error {
    fn is_disk_full(&self) -> bool {
        matches!(self, Self::Database(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull))
    }

    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::File { path: path.into(), source }
    }
}

fn sha256(bytes: &[u8]) -> [u8; 32] {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    digest.as_ref().try_into().unwrap_or_default()
}

/// 128 bits that nobody can guess, in hexadecimal.
pub fn random_id() -> Result<String, Error> {
    random::<16>().map(const_hex::encode)
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    // The library's own generator takes 20 ms to seed itself.
    getrandom::fill(&mut bytes).map_err(|_| Error::Crypto)?;
    Ok(bytes)
}
