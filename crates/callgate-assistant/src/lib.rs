//! An assistant that answers only from its caller's tools. The model proposes calls and words; the gate judges the calls,
//! and code checks the words before anyone reads them.

mod conclude;
mod converse;
pub mod ground;
mod http;
mod intent;
pub mod language;
mod markdown;
mod model;
mod trail;

use std::sync::Arc;

use callgate_evidence::exchange::{Delivered, Lookup};
use callgate_gateway::{Gate, Rejected};
use callgate_policy::manifest::Language;
use serde::Serialize;
use tokio::sync::Semaphore;

pub use self::trail::Asking;

/// Further questions are turned away, since a model's queue would only make them all late.
const MOST_AT_ONCE: usize = 64;

pub struct Assistant {
    gate: Arc<Gate>,
    connection: model::Connection,
    places: Semaphore,
    /// Exchanges share these, by their number.
    submitting: [tokio::sync::Mutex<()>; 16],
}

/// All that a user is shown.
#[derive(Debug, Serialize)]
pub struct Reply {
    pub exchange: String,
    pub language: Language,
    #[serde(flatten)]
    pub delivered: Delivered,
    pub calls: Vec<Lookup>,
    /// For an operator, so it is not sent.
    #[serde(skip)]
    pub fault: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the manifest has no [assistant]; add one with the model server's `url` and the `model`'s name")]
    NoModel,
    #[error("{MOST_AT_ONCE} questions are being answered; try again soon")]
    Busy,
    #[error("nothing is answered, because it could not be recorded: {0}")]
    Unrecorded(String),
    #[error(transparent)]
    Rejected(#[from] Rejected),
}

impl Assistant {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self {
            gate,
            connection: model::Connection::default(),
            places: Semaphore::new(MOST_AT_ONCE),
            submitting: Default::default(),
        }
    }
}
