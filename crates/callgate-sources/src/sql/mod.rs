//! Database sources. Each runs one prepared statement in a transaction of its own.

pub(crate) mod server;
pub(crate) mod sqlite;

use std::time::Duration;

use serde_json::Value;

#[derive(Debug, Clone)]
pub(crate) struct Query {
    /// With the server's own placeholders.
    pub sql: String,
    /// One for each placeholder. Every digit of a number counts.
    pub values: Vec<Value>,
    /// A name, and the user's values that it stands for during this statement only.
    pub setting: Option<(String, Vec<String>)>,
    /// The tables on whose row-level security the scope rests.
    pub secured: Vec<String>,
    /// Fails where row-level security would filter it.
    pub unfiltered: bool,
    pub timeout: Duration,
    /// The text is a caller's own, and not worth keeping prepared.
    pub free: bool,
}

impl Query {
    pub fn plain(sql: &str, timeout: Duration) -> Self {
        let (values, secured) = (Vec::new(), Vec::new());
        Self { sql: sql.to_owned(), values, setting: None, secured, unfiltered: false, timeout, free: true }
    }
}
