//! The values behind placeholders. They are encrypted, belong to one caller, and are deleted when its session ends.

use std::collections::BTreeMap;

use callgate_policy::{Caller, Kept, Masked};

use crate::chain::Transaction;
use crate::payload::Opener;
use crate::sql::values;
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
        let query = "SELECT issued, sealed FROM placeholders WHERE session = ? AND placeholder = ? ORDER BY issued DESC LIMIT 1000";
        let mut kept = None;
        for (issued_ms, sealed) in db.all::<(i64, Vec<u8>)>(query, values![self.keys.session(caller), placeholder])? {
            let (masked, origin) = open(&mut opener, sealed)?;
            kept.get_or_insert(Kept { masked, issued_ms, origins: Vec::new() }).origins.extend(origin);
        }
        Ok(kept)
    }

    /// The values that were masked for this caller in one file.
    pub fn masked_in(&self, caller: &Caller, file: &str) -> Result<Vec<Masked>, Error> {
        let (db, mut opener) = (self.reader.lock(), Opener::new(&self.keys.sealing));
        let query = "SELECT sealed FROM placeholders WHERE session = ? AND origin = ? AND origin != '' LIMIT ?";
        let values = values![self.keys.session(caller), self.keys.pseudonym(&["file", file]), MAX_PER_FILE];
        db.map(query, values, |row| Ok(open(&mut opener, row.get(0)?)?.0))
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
        let values = values![session, placeholder, origin, log.now().as_millisecond(), sealed];
        log.db().change("INSERT INTO placeholders VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values)?;
    }
    Ok(())
}

pub(crate) fn forget(log: &Transaction<'_>, session: &str) -> Result<(), Error> {
    log.db().change("DELETE FROM placeholders WHERE session = ?", values![session])?;
    Ok(())
}

/// For callers that never came back.
pub(crate) fn forget_ended(log: &Transaction<'_>) -> Result<(), Error> {
    let ended = "DELETE FROM placeholders WHERE session IN (SELECT key FROM states WHERE session_ends < ?)";
    log.db().change(ended, values![log.now().as_millisecond()])?;
    Ok(())
}
