//! What is measured, and how each is configured and started.

pub mod callgate;
pub mod nginx;
pub mod opa;
pub mod peer;

use crate::client::Endpoint;
use crate::process::Launch;

/// A server ready to be started, and where it will answer.
#[derive(Clone)]
pub struct Service {
    pub launch: Launch,
    pub endpoint: Endpoint,
}

/// A running subject.
#[derive(Clone)]
pub struct Subject {
    pub name: String,
    pub endpoint: Endpoint,
    pub pid: Option<u32>,
}
