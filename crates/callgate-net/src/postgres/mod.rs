//! PostgreSQL's protocol up to a session that is logged in, for sources and for the store.

mod blocking;
mod login;
mod scram;
mod wire;

pub use self::blocking::{log_in_blocking, wait};
pub use self::login::{cancel, log_in};
pub use self::wire::{Complaint, Wire};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No session began.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Lost(String),
    #[error("a row is too large")]
    TooLarge,
}

impl Error {
    pub fn garbled() -> Self {
        Self::Lost("the server's answer is not what PostgreSQL would send".to_owned())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Lost(error.to_string())
    }
}
