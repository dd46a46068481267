//! What data that is derived from the log, such as the search index, needs to know of its store.

use std::path::Path;

use crate::{Error, Store};

impl Store {
    pub fn folder(&self) -> &Path {
        &self.home.dir
    }

    /// What stands for this user in records.
    pub fn user_pseudonym(&self, user: &str) -> String {
        self.keys.pseudonym(&[user])
    }

    /// The sequence numbers of the oldest and the newest record.
    pub fn extent(&self) -> Result<(i64, i64), Error> {
        let query = "SELECT coalesce((SELECT min(seq) FROM records), 1), coalesce((SELECT max(seq) FROM records), 0)";
        self.reader.lock().one(query, &[])
    }

    /// On a shared store, where another node may have erased them: the first and last record whose payloads went after
    /// the record `seen`, and the newest such erasure.
    pub fn erased_since(&self, seen: i64) -> Result<Option<(i64, i64, i64)>, Error> {
        let query = "SELECT min(first), max(last), max(erasure) FROM erased WHERE erasure > ? HAVING count(*) > 0";
        if self.home.is_shared() { self.reader.lock().first(query, &[&seen]) } else { Ok(None) }
    }
}
