//! The node's secrets: one file of random bytes, from which the signing, sealing and pseudonym keys are derived.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey, Signature};
use callgate_policy::Caller;
use serde::de::DeserializeOwned;

use crate::payload::Opener;
use crate::{Error, random, sha256};

pub(crate) const FILE: &str = "secret.key";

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

pub(crate) struct Keys {
    signing: Ed25519KeyPair,
    pub public: PublicKey,
    pub sealing: [u8; 32],
    pseudonyms: [u8; 32],
    tags: [u8; 32],
}

impl Keys {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE);
        let text = fs::read_to_string(&path).map_err(Error::at(&path))?;
        let damaged = || Error::Damaged(format!("{} does not hold a key", path.display()));
        let secret: [u8; 32] = const_hex::decode_to_array(text.trim()).map_err(|_| damaged())?;
        let derive = |purpose| blake3::derive_key(purpose, &secret);
        let signing = Ed25519KeyPair::from_seed_unchecked(&derive("callgate signing key")).map_err(|_| damaged())?;
        Ok(Self {
            public: PublicKey::new(signing.public_key().as_ref()).ok_or_else(damaged)?,
            signing,
            sealing: derive("callgate sealing key"),
            tags: derive("callgate tag key"),
            pseudonyms: derive("callgate pseudonym key"),
        })
    }

    /// Of several processes that start at once, one writes the file and all read the same.
    pub fn create(dir: &Path) -> Result<(), Error> {
        let mut file = tempfile::NamedTempFile::new_in(dir).map_err(Error::at(dir))?;
        writeln!(file, "{}", const_hex::encode(random::<32>()?))
            .and_then(|()| file.as_file().sync_all())
            .map_err(Error::at(dir))?;
        match file.persist_noclobber(dir.join(FILE)) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(Error::at(dir)(failure.error)),
            _ if cfg!(unix) => fs::File::open(dir).and_then(|dir| dir.sync_all()).map_err(Error::at(dir)),
            _ => Ok(()),
        }
    }

    pub fn sign(&self, purpose: Purpose, hash: &[u8; 32]) -> Result<Signature, Error> {
        Ok(self.signing.try_sign(&purpose.message(hash))?)
    }

    /// Stands for these values in public records; without the key, it cannot be linked to them by guessing.
    pub fn pseudonym(&self, parts: &[&str]) -> String {
        const_hex::encode(keyed(&self.pseudonyms, parts).as_bytes().split_at(8).0)
    }

    pub fn session(&self, Caller { agent, user, task }: &Caller) -> String {
        self.pseudonym(&[agent, user.as_deref().unwrap_or_default(), task.as_deref().unwrap_or_default()])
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

/// Written as `ed25519:` and 64 hexadecimal digits.
#[derive(Debug)]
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
