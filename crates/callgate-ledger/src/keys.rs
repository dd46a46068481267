//! The node's lasting secret: one file of random bytes, from which the sealing, tag and pseudonym keys are derived.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use callgate_policy::Caller;
use serde::de::DeserializeOwned;

use crate::payload::{Opener, Sealer};
use crate::{Error, random};

pub(crate) const FILE: &str = "secret.key";

pub(crate) struct Keys {
    pub sealing: [u8; 32],
    pseudonyms: [u8; 32],
    tags: [u8; 32],
}

impl Keys {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        Ok(Self::derive(&read_secret(&dir.join(FILE))?))
    }

    pub fn derive(secret: &[u8; 32]) -> Self {
        let derive = |purpose| blake3::derive_key(purpose, secret);
        Self {
            sealing: derive("callgate sealing key"),
            tags: derive("callgate tag key"),
            pseudonyms: derive("callgate pseudonym key"),
        }
    }

    pub fn create(dir: &Path) -> Result<(), Error> {
        write_secret(dir, &dir.join(FILE), &random()?)
    }

    /// Tells this secret from another, and gives nothing of it away.
    pub fn mark(&self) -> String {
        self.tag(&["secret"]).to_string()
    }

    /// Stands for these values in public records; without the key, it cannot be linked to them by guessing.
    pub fn pseudonym(&self, parts: &[&str]) -> String {
        const_hex::encode(keyed(&self.pseudonyms, parts).as_bytes().split_at(8).0)
    }

    pub fn session(&self, Caller { agent, user, task }: &Caller) -> String {
        self.pseudonym(&[agent, user.as_deref().unwrap_or_default(), task.as_deref().unwrap_or_default()])
    }

    /// Outside a transaction, whose own sealer is faster.
    pub fn seal(&self, value: &impl serde::Serialize) -> Result<Vec<u8>, Error> {
        let mut bytes = serde_json::to_vec(value)?;
        Sealer::new(&self.sealing)?.seal(&mut bytes).map(|()| bytes)
    }

    pub fn unseal<T: DeserializeOwned>(&self, sealed: Vec<u8>) -> Result<T, Error> {
        let text = Opener::new(&self.sealing).open(sealed);
        Ok(serde_json::from_str(&text.ok_or_else(|| Error::Damaged("a stored value cannot be decrypted".to_owned()))?)?)
    }

    pub fn tag(&self, parts: &[&str]) -> blake3::Hash {
        keyed(&self.tags, parts)
    }
}

fn keyed(key: &[u8; 32], parts: &[&str]) -> blake3::Hash {
    let mut hash = blake3::Hasher::new_keyed(key);
    for part in parts {
        // No text holds this byte.
        hash.update(part.as_bytes()).update(&[0xff]);
    }
    hash.finalize()
}

/// The first word of the file. What follows is a note for people.
pub(crate) fn read_secret(path: &Path) -> Result<[u8; 32], Error> {
    let text = fs::read_to_string(path).map_err(Error::at(path))?;
    let secret = const_hex::decode_to_array(text.split_whitespace().next().unwrap_or_default());
    secret.map_err(|_| Error::Damaged(format!("{} does not hold a key", path.display())))
}

/// Of several processes that start at once, one writes the file and all read the same.
pub(crate) fn write_secret(dir: &Path, path: &Path, secret: &[u8; 32]) -> Result<(), Error> {
    let mut file = tempfile::NamedTempFile::new_in(dir).map_err(Error::at(dir))?;
    writeln!(file, "{}", const_hex::encode(secret)).and_then(|()| file.as_file().sync_all()).map_err(Error::at(dir))?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(Error::at(dir)(failure.error)),
        _ if cfg!(unix) => fs::File::open(dir).and_then(|dir| dir.sync_all()).map_err(Error::at(dir)),
        _ => Ok(()),
    }
}
