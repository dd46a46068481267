//! Credentials that the gateway keeps for its upstreams, and tags that let it recognise its own words.

use std::fs::File;

use rusqlite::{OptionalExtension, params};

use crate::chain::Extras;
use crate::record::Login;
use crate::{Error, Store};

impl Store {
    pub fn secret(&self, name: &str) -> Result<Option<String>, Error> {
        let sealed = self.reader.lock().query_row(
            "SELECT sealed FROM secrets WHERE name = ?",
            [self.keys.pseudonym(&[name])],
            |row| row.get(0),
        );
        Ok(sealed.optional()?.and_then(|sealed| self.keys.unseal(sealed).ok()))
    }

    /// A sign-in is recorded; a renewal is not.
    pub fn keep_secret(&self, name: &str, secret: &str, login: Option<&Login>) -> Result<(), Error> {
        self.chain.lock().transaction(|log| {
            let sealed = log.seal(&secret)?;
            log.db().execute(
                "INSERT OR REPLACE INTO secrets VALUES (?, ?)",
                params![self.keys.pseudonym(&[name]), sealed],
            )?;
            login.map_or(Ok(()), |login| log.append(login, Extras::default()).map(drop))
        })
    }

    /// Blocks until no other process is renewing this secret, and keeps them out until the file is dropped.
    pub fn lock_secret(&self, name: &str) -> Result<File, Error> {
        let path = self.dir.join(format!("{}.lock", self.keys.pseudonym(&[name])));
        File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::at(path))
    }

    /// A digest of these values that only this node can make.
    pub fn tag(&self, parts: &[&str]) -> blake3::Hash {
        self.keys.tag(parts)
    }
}
