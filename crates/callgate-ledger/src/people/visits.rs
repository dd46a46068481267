//! Console sign-ins, kept where every node of a shared store finds them.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::values;
use crate::{Error, Store};

impl Store {
    pub fn visit<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let sealed = self.reader.lock().first("SELECT sealed FROM visits WHERE key = ?", values![key])?;
        sealed.map(|sealed| self.keys.unseal(sealed)).transpose()
    }

    pub fn begin_visit(&self, key: &str, visit: &impl Serialize, ends: Timestamp) -> Result<(), Error> {
        let (db, sealed) = (self.reader.lock(), self.keys.seal(visit)?);
        db.change("DELETE FROM visits WHERE ends < ?", values![Timestamp::now().as_millisecond()])?;
        db.change("INSERT INTO visits VALUES (?, ?, ?)", values![key, ends.as_millisecond(), sealed]).map(drop)
    }

    /// One that has ended stays so.
    pub fn change_visit(&self, key: &str, visit: &impl Serialize) -> Result<(), Error> {
        self.reader
            .lock()
            .change("UPDATE visits SET sealed = ? WHERE key = ?", values![self.keys.seal(visit)?, key])
            .map(drop)
    }

    pub fn end_visit(&self, key: &str) -> Result<(), Error> {
        self.reader.lock().change("DELETE FROM visits WHERE key = ?", values![key]).map(drop)
    }
}
