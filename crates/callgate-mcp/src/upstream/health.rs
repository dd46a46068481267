//! How an upstream stands, for an operator to see.

use std::sync::Arc;

use callgate_policy::Bundle;

use super::{State, Upstream};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    /// Nothing has needed it yet, or it has been stopped.
    Idle,
    Connecting,
    /// With the tools that are held because their definitions differ from the lock.
    Up {
        held: Vec<Arc<str>>,
    },
    /// The cause has had its secrets hidden.
    Down {
        cause: String,
    },
}

impl Upstream {
    pub fn health(&self, bundle: &Bundle) -> Health {
        match &*self.0.state.borrow() {
            State::Connecting if self.0.started.is_completed() => Health::Connecting,
            State::Connecting | State::Stopped => Health::Idle,
            State::Down { cause, .. } => Health::Down { cause: cause.clone() },
            State::Up(link) => {
                let held =
                    bundle.tools().iter().filter(|tool| tool.upstream == self.name() && link.holds(bundle, tool));
                Health::Up { held: held.map(|tool| Arc::clone(&tool.id)).collect() }
            }
        }
    }
}
