//! The private part of a decision, and its encryption at rest.

use std::borrow::Cow;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use callgate_policy::{Call, Case, Facts, Findings, Moment, Recalled, State};
use serde::{Deserialize, Serialize};

use crate::{Error, random};

/// Everything that a replay of one decision needs besides the bundle.
#[derive(Debug, Serialize, Deserialize)]
pub struct Payload<'a> {
    pub salt: Cow<'a, str>,
    pub call: Cow<'a, Call>,
    pub facts: Cow<'a, Facts>,
    pub findings: Cow<'a, Findings>,
    pub state: Cow<'a, State>,
    #[serde(default, skip_serializing_if = "Recalled::is_empty")]
    pub recalled: Cow<'a, Recalled>,
    pub now: Moment,
    /// What the agent was told, if it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Cow<'a, str>>,
}

impl Payload<'_> {
    pub fn case(&self) -> Case<'_> {
        let Self { call, facts, findings, state, recalled, now, .. } = self;
        Case { call, facts, findings, state, recalled, now: *now }
    }

    /// What else the request carries to the server.
    pub fn extras(&self) -> serde_json::Map<String, serde_json::Value> {
        self.call.extras(&self.facts)
    }

    /// The arguments as they were judged, and would be sent.
    pub fn arguments(&self) -> &serde_json::Value {
        self.findings.effective.as_ref().unwrap_or(&self.call.arguments)
    }
}

/// 32 hexadecimal digits, which also key the digest of the call's result.
#[derive(Clone, Copy)]
pub(crate) struct Salt(pub [u8; 32]);

impl Salt {
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }
}

type Run = [u8; 16];

/// Encrypts payloads. Each process derives a key of its own from a random run id and counts its nonces, because
/// random nonces under one key would be exhausted within days at full speed.
pub(crate) struct Sealer {
    run: Run,
    key: LessSafeKey,
    count: u64,
    salts: blake3::OutputReader,
}

impl Sealer {
    pub fn new(master: &[u8; 32]) -> Result<Self, Error> {
        let run = random()?;
        Ok(Self {
            key: run_key(master, &run)?,
            run,
            count: 0,
            salts: blake3::Hasher::new_keyed(&random()?).finalize_xof(),
        })
    }

    pub fn salt(&mut self) -> Result<Salt, Error> {
        let (mut bytes, mut digits) = ([0; 16], [0; 32]);
        self.salts.fill(&mut bytes);
        const_hex::encode_to_slice(bytes, &mut digits).map_err(|_| Error::Crypto)?;
        Ok(Salt(digits))
    }

    /// Turns plain text into: cipher text, tag, run id, nonce counter.
    pub fn seal(&mut self, buffer: &mut Vec<u8>) -> Result<(), Error> {
        self.count += 1;
        let count = self.count.to_be_bytes();
        self.key.seal_in_place_append_tag(nonce(count), Aad::empty(), buffer)?;
        buffer.extend_from_slice(&self.run);
        buffer.extend_from_slice(&count);
        Ok(())
    }
}

/// Decrypts payloads, keeping the key of the last run that it met.
pub(crate) struct Opener<'a> {
    master: &'a [u8; 32],
    last: Option<(Run, LessSafeKey)>,
}

impl<'a> Opener<'a> {
    pub fn new(master: &'a [u8; 32]) -> Self {
        Self { master, last: None }
    }

    pub fn open(&mut self, mut sealed: Vec<u8>) -> Option<String> {
        let (rest, count) = sealed.split_last_chunk_mut::<8>()?;
        let (cipher, run) = rest.split_last_chunk_mut::<16>()?;
        if self.last.as_ref().is_none_or(|(last, _)| last != run) {
            self.last = Some((*run, run_key(self.master, run).ok()?));
        }
        let length = self.last.as_ref()?.1.open_in_place(nonce(*count), Aad::empty(), cipher).ok()?.len();
        sealed.truncate(length);
        String::from_utf8(sealed).ok()
    }
}

fn run_key(master: &[u8; 32], run: &Run) -> Result<LessSafeKey, Error> {
    Ok(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, blake3::keyed_hash(master, run).as_bytes())?))
}

fn nonce(count: [u8; 8]) -> Nonce {
    let mut bytes = [0; 12];
    bytes.split_at_mut(4).1.copy_from_slice(&count);
    Nonce::assume_unique_for_key(bytes)
}
