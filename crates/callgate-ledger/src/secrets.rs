//! Credentials that the gateway keeps for its upstreams, and tags that let it recognise its own words.

use std::time::Duration;

use crate::chain::Extras;
use crate::record::Login;
use crate::sql::values;
use crate::{Error, Lock, Store};

#[derive(Debug, Clone)]
pub struct SecretName {
    pub name: String,
    /// Absent for the gateway's own.
    pub user: Option<String>,
}

impl Store {
    pub fn secret(&self, name: &SecretName) -> Result<Option<String>, Error> {
        let sealed =
            self.reader.lock().first("SELECT sealed FROM secrets WHERE name = ?", values![self.secret_key(name)])?;
        Ok(sealed.and_then(|sealed| self.keys.unseal(sealed).ok()))
    }

    /// A sign-in is recorded; a renewal is not.
    pub fn keep_secret(&self, name: &SecretName, secret: &str, login: Option<&Login>) -> Result<(), Error> {
        self.chain.lock().transaction(|log| {
            let sealed = log.seal(&secret)?;
            log.db().change(
                "INSERT INTO secrets VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed",
                values![self.secret_key(name), sealed],
            )?;
            login.map_or(Ok(()), |login| log.append(login, Extras::default()).map(drop))
        })
    }

    /// Blocks until no other process is renewing this secret, and keeps them out until the lock is dropped.
    pub fn lock_secret(&self, name: &SecretName) -> Result<Lock, Error> {
        let lock = self.home.lock(&self.secret_key(name), true, Duration::from_mins(1))?;
        lock.ok_or_else(|| Error::Conflict("another process has been renewing this sign-in for a minute".to_owned()))
    }

    /// A user's start with their pseudonym, so that erasure finds them.
    fn secret_key(&self, SecretName { name, user }: &SecretName) -> String {
        let owner = user.as_ref().map(|user| self.keys.pseudonym(&[user])).unwrap_or_default();
        owner + &self.keys.pseudonym(&[name])
    }

    /// A digest of these values that only this node can make.
    pub fn tag(&self, parts: &[&str]) -> blake3::Hash {
        self.keys.tag(parts)
    }
}
