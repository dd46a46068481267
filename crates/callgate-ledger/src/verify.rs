//! Checks a log against a public key: every signature, every link of the chain, every payload and bundle.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::keys::Purpose;
use crate::record::{Activation, Body, Checkpoint, Decision, FORMAT, NO_HASH, Outcome, Record};
use crate::{Entry, Line, PublicKey, parallel_map, sha256};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize)]
pub struct Verified {
    pub records: u64,
    pub decisions: u64,
    pub signatures: u64,
    pub payloads: u64,
}

/// The first place at which a log is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("record {seq}: {message}")]
pub struct Fault {
    pub seq: i64,
    pub message: String,
}

pub struct Verifier<'a> {
    key: &'a PublicKey,
    seq: i64,
    hash: [u8; 32],
    /// Whether a signature covers the chain up to here.
    covered: bool,
    closed: bool,
    /// The first record that came without its payload.
    bare: Option<i64>,
    bundles: HashSet<String>,
    counts: Verified,
}

/// What can be told from one entry alone.
struct Checked<'a> {
    record: Record<'a, &'a RawValue>,
    hash: [u8; 32],
    fault: Option<&'static str>,
}

impl<'a> Verifier<'a> {
    pub fn new(key: &'a PublicKey) -> Self {
        Self {
            key,
            seq: 0,
            hash: NO_HASH,
            covered: false,
            closed: false,
            bare: None,
            bundles: HashSet::new(),
            counts: Verified::default(),
        }
    }

    pub fn feed(&mut self, lines: &[Line]) -> Result<(), Fault> {
        let key = self.key;
        let checked = parallel_map(lines, |line| match line {
            Line::Entry(entry) => Some(check_alone(entry, key)),
            _ => None,
        });
        for (line, checked) in lines.iter().zip(checked) {
            match (line, checked) {
                _ if self.closed => return Err(self.next_fault("something follows the closing checkpoint")),
                (Line::Entry(entry), Some(Ok(checked))) => self.link(entry, &checked)?,
                (Line::Checkpoint { checkpoint, signature }, _) => self.close(checkpoint, signature)?,
                (Line::Unreadable(fault), _) => return Err(self.next_fault(fault)),
                (Line::Entry(_), _) => return Err(self.next_fault("it was edited: it cannot be read as a record")),
            }
        }
        Ok(())
    }

    /// An export must end with its checkpoint; the store has none.
    pub fn finish(self, is_export: bool) -> Result<Verified, Fault> {
        if is_export && !self.closed {
            return Err(self.next_fault("the export was cut off here: its closing checkpoint is missing"));
        }
        if let Some(seq) = self.bare.filter(|_| !is_export) {
            return Err(Fault { seq, message: "its payload was removed".to_owned() });
        }
        if !self.covered {
            return Err(self.next_fault("the log was cut off here: it does not end with a signed record"));
        }
        Ok(self.counts)
    }

    fn next_fault(&self, message: &str) -> Fault {
        Fault { seq: self.seq + 1, message: message.to_owned() }
    }

    fn link(&mut self, entry: &Entry, checked: &Checked<'_>) -> Result<(), Fault> {
        let record = &checked.record;
        if record.seq != self.seq + 1 && checked.fault.is_none() {
            return Err(self.next_fault(&format!("it was removed or moved: record {} stands in its place", record.seq)));
        }
        if let Some(fault) = checked.fault {
            return Err(self.next_fault(fault));
        }
        self.follow(&record.prev, record.signed)?;
        if record.kind == Activation::KIND {
            self.check_bundle(entry, record)?;
        } else if entry.bundle.is_some() {
            return Err(self.next_fault("a bundle was attached to it"));
        }
        (self.seq, self.hash, self.covered) = (record.seq, checked.hash, record.signed);
        self.bare = self.bare.or((record.payload.is_some() && entry.payload.is_none()).then_some(record.seq));
        self.counts.records += 1;
        self.counts.decisions += u64::from(record.kind == Decision::KIND);
        self.counts.signatures += u64::from(record.signed);
        self.counts.payloads += u64::from(entry.payload.is_some());
        Ok(())
    }

    /// Where a link breaks, the end without a signature is the one that was changed.
    fn follow(&self, previous: &str, signed: bool) -> Result<(), Fault> {
        if previous == const_hex::encode(self.hash) {
            Ok(())
        } else if self.covered || self.seq == 0 {
            Err(self.next_fault("it was edited or replaced: it does not follow the record before it"))
        } else {
            let message = if signed { "it was edited" } else { "it or the next record was edited" };
            Err(Fault { seq: self.seq, message: format!("{message}: the chain breaks after it") })
        }
    }

    fn check_bundle(&mut self, entry: &Entry, record: &Record<'_, &RawValue>) -> Result<(), Fault> {
        let digest = serde_json::from_str::<Activation>(record.body.get()).map(|body| body.digest).unwrap_or_default();
        match &entry.bundle {
            Some(source) if source.digest() != digest => Err(self.next_fault("its bundle was edited")),
            None if !self.bundles.contains(&digest) => Err(self.next_fault("its bundle is missing")),
            _ => {
                self.bundles.insert(digest);
                Ok(())
            }
        }
    }

    fn close(&mut self, text: &str, signature: &str) -> Result<(), Fault> {
        let signed = self.key.has_signed(Purpose::Checkpoint, &sha256(text.as_bytes()), signature);
        let Some(checkpoint) = serde_json::from_str::<Checkpoint>(text).ok().filter(|_| signed) else {
            return Err(self.next_fault("the closing checkpoint was edited or forged"));
        };
        if checkpoint.seq != self.seq {
            return Err(
                self.next_fault(&format!("it was removed: the closing checkpoint is for {} records", checkpoint.seq))
            );
        }
        self.follow(&checkpoint.hash, true)?;
        if checkpoint.payloads != self.counts.payloads {
            let message =
                format!("the export was made with {} payloads and holds {}", checkpoint.payloads, self.counts.payloads);
            return Err(Fault { seq: self.seq, message });
        }
        self.closed = true;
        Ok(())
    }
}

fn check_alone<'a>(entry: &'a Entry, key: &PublicKey) -> Result<Checked<'a>, serde_json::Error> {
    let record = entry.parse()?;
    let hash = sha256(entry.record.as_bytes());
    let fault = match &entry.signature {
        _ if record.key != key.id() => Some("it names another key than the one given"),
        Some(signature) if !key.has_signed(Purpose::Record, &hash, signature) => {
            Some("it was edited or forged: its signature does not fit")
        }
        None if record.signed || record.kind != Outcome::KIND => Some("its signature is missing"),
        _ if record.v != FORMAT => Some("it has a format that this callgate does not know"),
        _ if !entry.payload_fits(&record) => Some("its payload was edited"),
        _ => None,
    };
    Ok(Checked { record, hash, fault })
}
