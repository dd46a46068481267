//! The values behind placeholders. They are encrypted, belong to one caller, and are deleted when its session ends.

use std::collections::BTreeMap;

use callgate_policy::{Caller, Kept, Masked};
use rusqlite::params;

use crate::chain::Transaction;
use crate::payload::Opener;
use crate::{Error, Store};

/// How many of a file's masked values are looked for again when it is read.
const MAX_PER_FILE: i64 = 10_000;

impl Store {
    /// The same for the same caller, class and value.
    pub fn placeholder_tag(&self, caller: &Caller, class: &str, value: &str) -> String {
        let tag = self.keys.tag(&["placeholder", &self.keys.session(caller), class, value]);
        const_hex::encode(tag.as_bytes().split_at(8).0)
    }

    /// Nothing for another caller's placeholder.
    pub fn placeholder(&self, caller: &Caller, placeholder: &str) -> Result<Option<Kept>, Error> {
        let (db, mut opener) = (self.reader.lock(), Opener::new(&self.keys.sealing));
        let mut query = db.prepare_cached("SELECT issued, sealed FROM placeholders WHERE session = ? AND placeholder = ? ORDER BY issued DESC LIMIT 1000")?;
        let mut rows = query.query(params![self.keys.session(caller), placeholder])?;
        let mut kept = None;
        while let Some(row) = rows.next()? {
            let (masked, origin) = open(&mut opener, row.get(1)?)?;
            kept.get_or_insert(Kept { masked, issued_ms: row.get(0)?, origins: Vec::new() }).origins.extend(origin);
        }
        Ok(kept)
    }

    /// The values that were masked for this caller in one file.
    pub fn masked_in(&self, caller: &Caller, file: &str) -> Result<Vec<Masked>, Error> {
        let (db, mut opener) = (self.reader.lock(), Opener::new(&self.keys.sealing));
        let mut query = db.prepare_cached(
            "SELECT sealed FROM placeholders WHERE session = ? AND origin = ? AND origin != '' LIMIT ?",
        )?;
        let sealed = query.query_map(
            params![self.keys.session(caller), self.keys.pseudonym(&["file", file]), MAX_PER_FILE],
            |row| row.get(0),
        )?;
        sealed.map(|sealed| Ok(open(&mut opener, sealed?)?.0)).collect()
    }
}

fn open(opener: &mut Opener<'_>, sealed: Vec<u8>) -> Result<(Masked, Option<String>), Error> {
    let text = opener.open(sealed).ok_or_else(|| Error::Damaged("a masked value cannot be decrypted".to_owned()))?;
    Ok(serde_json::from_str(&text)?)
}

pub(crate) fn keep(
    log: &mut Transaction<'_>,
    session: &str,
    issued: &BTreeMap<String, Masked>,
    file: Option<&str>,
) -> Result<(), Error> {
    let origin = file.map(|file| log.keys().pseudonym(&["file", file])).unwrap_or_default();
    for (placeholder, masked) in issued {
        let sealed = log.seal(&(masked, file))?;
        let values = params![session, placeholder, origin, log.now().as_millisecond(), sealed];
        log.db().prepare_cached("INSERT OR IGNORE INTO placeholders VALUES (?, ?, ?, ?, ?)")?.execute(values)?;
    }
    Ok(())
}

pub(crate) fn forget(log: &Transaction<'_>, session: &str) -> Result<(), Error> {
    log.db().prepare_cached("DELETE FROM placeholders WHERE session = ?")?.execute([session])?;
    Ok(())
}

/// For callers that never came back.
pub(crate) fn forget_ended(log: &Transaction<'_>) -> Result<(), Error> {
    let ended = "DELETE FROM placeholders WHERE session IN (SELECT key FROM states WHERE session_ends < ?)";
    log.db().execute(ended, [log.now().as_millisecond()])?;
    Ok(())
}
