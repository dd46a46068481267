//! Why a run stops. Every error is fatal: figures from a run with a bad reply would mean nothing.

use std::fmt::Display;
use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("bad HTTP: {0}")]
    Http(&'static str),
    #[error("bad reply ({fault}): {excerpt}")]
    Reply { fault: String, excerpt: String },
    #[error("no answer within {0:?}")]
    Stalled(Duration),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Failed(String),
    #[error("{doing}: {cause}")]
    While { doing: String, cause: Box<Error> },
}

impl Error {
    pub fn reply(fault: impl Display, body: &[u8]) -> Self {
        let excerpt = String::from_utf8_lossy(body).chars().take(800).collect();
        Self::Reply { fault: fault.to_string(), excerpt }
    }
}

/// Names what was being done when an error arose.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::While { doing: doing.to_string(), cause: Box::new(cause.into()) })
    }
}

/// Bounds a wait, so that a stuck subject fails the run instead of hanging it.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| Error::Stalled(limit))?
}
