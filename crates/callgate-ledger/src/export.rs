//! What leaves the store as evidence: checkpoints, the whole log, and one record with what proves it.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;

use jiff::Timestamp;
use serde_json::Value;

use crate::chain::Head;
use crate::record::{Checkpoint, Export, FORMAT, Place, time_text};
use crate::signing::{Purpose, Signer};
use crate::{Entry, Error, PublicKey, Store, sha256};

/// It displays as its line of JSON.
#[derive(Debug, Clone)]
pub struct SignedCheckpoint {
    pub claim: Checkpoint,
    text: String,
    signature: String,
}

/// The end of the chain, and the key that was signing there.
struct End {
    head: Head,
    signer: Signer,
    written: String,
}

impl Store {
    pub fn checkpoint(&self) -> Result<SignedCheckpoint, Error> {
        self.end()?.sign(&self.id, None)
    }

    /// Writes the whole log as JSON Lines, closed by a signed checkpoint.
    pub fn export(&self, out: &mut impl Write, payloads: bool, mut progress: impl FnMut()) -> Result<(), Error> {
        let (_stillness, end) = (self.hold_still(), self.end()?);
        for entry in self.entries(1, end.head.seq, payloads) {
            entry?.write(out)?;
            progress();
        }
        writeln!(out, "{}", end.sign(&self.id, Some(Export { kept: Vec::new(), payloads, record: None }))?)?;
        Ok(out.flush()?)
    }

    /// Writes one record, every key record, and the record and files of the bundle that was active. Returns the entry.
    pub fn export_record(&self, out: &mut impl Write, seq: i64, payloads: bool) -> Result<Entry, Error> {
        let (_stillness, end) = (self.hold_still(), self.end()?);
        let entry = |seq, payloads| {
            let missing = || Error::NotFound(format!("this log has no record {seq}"));
            self.entries(seq, end.head.seq.min(seq), payloads).next().ok_or_else(missing)?
        };
        let subject = entry(seq, payloads)?;
        let query = "SELECT seq FROM landmarks WHERE digest IS NULL AND seq <= ?2
            OR seq = (SELECT max(seq) FROM landmarks WHERE digest IS NOT NULL AND seq <= ?1)";
        let mut wanted: BTreeSet<i64> = self.reader.lock().all(query, &[&seq, &end.head.seq])?.into_iter().collect();
        // An outcome with no signature of its own needs the records up to the one that covers it.
        for next in seq.. {
            wanted.insert(next);
            if entry(next, false)?.signature.is_some() {
                break;
            }
        }
        let mut kept = Vec::new();
        for at in wanted {
            let line = Entry { erased: None, kept: true, ..entry(at, payloads && at == seq)? };
            kept.push(Place::of(at, &line.record));
            line.write(out)?;
        }
        let export = Export { kept, payloads: subject.payload.is_some(), record: Some(seq) };
        writeln!(out, "{}", end.sign(&self.id, Some(export))?)?;
        Ok(out.flush().map(|()| subject)?)
    }

    fn end(&self) -> Result<End, Error> {
        let db = self.reader.lock();
        loop {
            let (signer, head) = (Signer::current(&self.home.dir, &db, &self.keys)?, Head::read(&db)?);
            if crate::signing::current_id(&db)? == signer.public.id() {
                let query = "SELECT record ->> 'time' FROM records WHERE seq = ?";
                return Ok(End { written: db.one(query, &[&head.seq])?, head, signer });
            }
        }
    }
}

impl End {
    fn sign(&self, node: &str, export: Option<Export>) -> Result<SignedCheckpoint, Error> {
        let claim = Checkpoint {
            export,
            hash: const_hex::encode(self.head.hash),
            key: self.signer.public.id().to_owned(),
            node: node.to_owned(),
            seq: self.head.seq,
            time: time_text(Timestamp::now()),
            v: FORMAT,
            written: self.written.clone(),
        };
        let text = serde_json::to_string(&claim)?;
        let signature = const_hex::encode(self.signer.sign(Purpose::Checkpoint, &sha256(text.as_bytes()))?);
        Ok(SignedCheckpoint { claim, text, signature })
    }
}

impl SignedCheckpoint {
    pub(crate) fn new(text: &str, signature: &str) -> Option<Self> {
        Some(Self { claim: serde_json::from_str(text).ok()?, text: text.to_owned(), signature: signature.to_owned() })
    }

    /// Takes a checkpoint's line or the webhook's message, however its receiver has spaced and ordered it.
    pub fn parse(line: &str) -> Option<Self> {
        let mut line: Value = serde_json::from_str(line.trim_start_matches('\u{feff}')).ok()?;
        line.sort_all_objects();
        let line = line.get("data").unwrap_or(&line);
        Self::new(&line.get("checkpoint")?.to_string(), line.get("signature")?.as_str()?)
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.claim.key == key.id()
            && key.has_signed(Purpose::Checkpoint, &sha256(self.text.as_bytes()), &self.signature)
    }
}

impl fmt::Display for SignedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"{{"checkpoint":{},"signature":"{}"}}"#, self.text, self.signature)
    }
}
