//! A database server: PostgreSQL, MySQL or MariaDB.

use std::path::PathBuf;

use callgate_policy::manifest::{Setting, SourceKind};

use super::Query;
use crate::{Fault, Sink};

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub kind: SourceKind,
    pub url: Setting,
    pub ca: Option<PathBuf>,
    pub connections: usize,
    /// Transactions are committed, and the account is expected to write.
    pub writes: bool,
}

pub(crate) struct Server;

impl Server {
    /// Connects when it is first used.
    pub fn new(_settings: &Settings) -> Self {
        Self
    }

    /// Dropping the future cancels the statement at the server.
    pub async fn query<S: Sink>(&self, _query: Query, _sink: S) -> Result<S, Fault> {
        Err(Fault::Refused("this kind of source is not supported".to_owned()))
    }

    /// What the account could change, each with the statement that takes it away.
    pub async fn write_rights(&self) -> Result<Vec<String>, Fault> {
        Err(Fault::Refused("this kind of source is not supported".to_owned()))
    }

    /// Tries writes that would change nothing even if they ran. Names those that the transaction did not refuse.
    pub async fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        Err(Fault::Refused("this kind of source is not supported".to_owned()))
    }
}
