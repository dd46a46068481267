//! Signing keys. Each seed has a file of its own, so that one which is out of use can be destroyed. A shared store
//! holds the one in use, sealed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey, Signature};

use crate::keys::{Keys, read_secret, write_secret};
use crate::sql::{Db, values};
use crate::{Error, random, sha256};

const PREFIX: &str = "signing-";

/// What a signature is for. It is signed with the hash, so that one kind cannot pass for the other.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Record,
    Checkpoint,
}

impl Purpose {
    fn message(self, hash: &[u8; 32]) -> Vec<u8> {
        let label: &[u8] = match self {
            Self::Record => b"callgate record\0",
            Self::Checkpoint => b"callgate checkpoint\0",
        };
        [label, hash].concat()
    }
}

pub(crate) struct Signer {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
}

impl Signer {
    /// Its seed is on disk when this returns. Call it inside a transaction, which keeps [`Signer::destroy_others`] out.
    pub fn create(dir: &Path, db: &Db, keys: &Keys) -> Result<Self, Error> {
        let seed = random()?;
        let signer = Self::of(&seed).ok_or(Error::Crypto)?;
        if db.is_shared() {
            return db.change("UPDATE keys SET seed = ?", values![keys.seal(&seed)?]).map(|()| signer);
        }
        write_secret(dir, &file(dir, signer.public.id()), &seed).map(|()| signer)
    }

    /// The key that the store names.
    pub fn current(dir: &Path, db: &Db, keys: &Keys) -> Result<Self, Error> {
        if db.is_shared() {
            return Self::of(&keys.unseal(db.one("SELECT seed FROM keys", &[])?)?).ok_or(Error::Crypto);
        }
        loop {
            let id = current_id(db)?;
            match Self::read(dir, &id) {
                // Another process has just handed over, and destroyed it.
                Err(_) if current_id(db)? != id => {}
                other => return other,
            }
        }
    }

    pub fn read(dir: &Path, id: &str) -> Result<Self, Error> {
        let path = file(dir, id);
        let signer = Self::of(&read_secret(&path)?).filter(|signer| signer.public.id() == id);
        signer.ok_or_else(|| Error::Damaged(format!("{} is not the key that this log is signed with", path.display())))
    }

    /// Overwrites and removes every other seed: those out of use, and any that a crash left unused.
    pub fn destroy_others(&self, dir: &Path) -> Result<(), Error> {
        for entry in fs::read_dir(dir).map_err(Error::at(dir))? {
            let entry = entry.map_err(Error::at(dir))?;
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with(PREFIX) && path != file(dir, self.public.id()) {
                // A link may lead to the operator's own copy.
                if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                    let seed = fs::OpenOptions::new().write(true).open(&path);
                    drop(seed.and_then(|mut seed| seed.write_all(&[b'-'; 64]).and_then(|()| seed.sync_all())));
                }
                fs::remove_file(&path).map_err(Error::at(&path))?;
            }
        }
        Ok(())
    }

    pub fn sign(&self, purpose: Purpose, hash: &[u8; 32]) -> Result<Signature, Error> {
        Ok(self.pair.try_sign(&purpose.message(hash))?)
    }

    fn of(seed: &[u8; 32]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        Some(Self { public: PublicKey::new(pair.public_key().as_ref())?, pair })
    }
}

pub(crate) fn current_id(db: &Db) -> Result<String, Error> {
    db.one("SELECT key FROM node", &[])
}

fn file(dir: &Path, id: &str) -> PathBuf {
    dir.join(format!("{PREFIX}{id}.key"))
}

/// Written as `ed25519:` and 64 hexadecimal digits.
#[derive(Debug, Clone)]
pub struct PublicKey {
    parsed: ParsedPublicKey,
    text: String,
    id: String,
}

impl PublicKey {
    fn new(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            parsed: ParsedPublicKey::new(&ED25519, bytes).ok()?,
            text: format!("ed25519:{}", const_hex::encode(bytes)),
            id: const_hex::encode(sha256(bytes).split_at(8).0),
        })
    }

    /// The name of this key in records.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn has_signed(&self, purpose: Purpose, hash: &[u8; 32], signature: &str) -> bool {
        let lower_case = signature.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let bytes = const_hex::decode_to_array::<_, 64>(signature).ok().filter(|_| lower_case);
        bytes.is_some_and(|bytes| self.parsed.verify_sig(&purpose.message(hash), &bytes).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes =
            text.trim().strip_prefix("ed25519:").and_then(|digits| const_hex::decode_to_array::<_, 32>(digits).ok());
        bytes
            .and_then(|bytes| Self::new(&bytes))
            .ok_or("a key is `ed25519:` and 64 hexadecimal digits, as `callgate log key` prints it")
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
