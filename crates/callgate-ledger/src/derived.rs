//! What data that is derived from the log, such as the search index, needs to know of its store.

use std::path::Path;

use crate::{Error, Store};

impl Store {
    pub fn folder(&self) -> &Path {
        &self.dir
    }

    /// What stands for this user in records.
    pub fn user_pseudonym(&self, user: &str) -> String {
        self.keys.pseudonym(&[user])
    }

    /// The sequence numbers of the oldest and the newest record.
    pub fn extent(&self) -> Result<(i64, i64), Error> {
        let query = "SELECT ifnull((SELECT min(seq) FROM records), 1), ifnull((SELECT max(seq) FROM records), 0)";
        Ok(self.reader.lock().prepare_cached(query)?.query_row([], |row| Ok((row.get(0)?, row.get(1)?)))?)
    }
}
