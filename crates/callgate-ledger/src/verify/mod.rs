//! Checks a log against any one of its keys: every signature, every link of the chain, every payload and bundle.

mod bundles;
mod gaps;
mod keys;
mod payloads;
mod witnesses;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use self::bundles::Bundles;
use self::gaps::Gaps;
use self::keys::Succession;
use self::payloads::Payloads;
use self::witnesses::Witnesses;
use crate::record::{Body, Checkpoint, Decision, FORMAT, NO_HASH, Outcome, Record};
use crate::signing::Purpose;
use crate::{Entry, Line, PublicKey, SignedCheckpoint, parallel_map, sha256};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize)]
pub struct Verified {
    pub records: u64,
    pub decisions: u64,
    pub signatures: u64,
    pub payloads: u64,
    pub erased: u64,
    pub keys: usize,
    /// The last record that was pruned, or 0.
    pub pruned: i64,
    pub pruned_before: Option<String>,
    /// The one record that is proved, where the export is not the whole log.
    pub only: Option<i64>,
    /// Of the checkpoints given, those that the log agrees with, those in its pruned past, and those of other logs.
    pub checkpoints: u64,
    pub pruned_checkpoints: u64,
    pub other_checkpoints: u64,
}

/// The first place at which a log is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("record {seq}: {message}")]
pub struct Fault {
    pub seq: i64,
    pub message: String,
}

/// Of one log, whichever nodes wrote it.
pub struct Verifier<'a> {
    trusted: &'a PublicKey,
    keys: Succession,
    node: String,
    seq: i64,
    hash: [u8; 32],
    /// Whether a signature covers the chain up to here.
    covered: bool,
    closing: Option<Checkpoint>,
    gaps: Gaps,
    bundles: Bundles,
    payloads: Payloads,
    witnesses: Witnesses,
    counts: Verified,
}

type Parsed<'a> = Record<'a, &'a RawValue>;

/// What can be told from one entry alone.
struct Checked<'a> {
    record: Parsed<'a>,
    hash: [u8; 32],
    fault: Option<&'static str>,
}

impl<'a> Verifier<'a> {
    pub fn new(trusted: &'a PublicKey) -> Self {
        Self {
            trusted,
            keys: Succession::default(),
            node: String::new(),
            seq: 0,
            hash: NO_HASH,
            covered: false,
            closing: None,
            gaps: Gaps::default(),
            bundles: Bundles::default(),
            payloads: Payloads::default(),
            witnesses: Witnesses::default(),
            counts: Verified::default(),
        }
    }

    /// Also holds the log against checkpoints that were kept elsewhere.
    pub fn against(self, checkpoints: Vec<SignedCheckpoint>) -> Self {
        Self { witnesses: Witnesses::new(checkpoints), ..self }
    }

    pub fn feed(&mut self, mut lines: &[Line]) -> Result<(), Fault> {
        if let Some(Line::Entry(first)) = lines.first().filter(|_| self.seq == 0)
            && let Ok(record) = first.parse()
        {
            self.keys.begin(&record);
            self.node = record.node.into_owned();
        }
        while !lines.is_empty() {
            lines = self.feed_stretch(lines)?;
        }
        Ok(())
    }

    /// An export must end with its checkpoint; the store has none.
    pub fn finish(mut self, is_export: bool) -> Result<Verified, Fault> {
        let export = self.closing.as_ref().and_then(|closing| closing.export.as_ref());
        if is_export && export.is_none() {
            return Err(self.next_fault("the export was cut off here: its closing checkpoint is missing"));
        }
        if !self.covered || self.keys.awaits_proof() {
            return Err(self.next_fault("the log was cut off here: it does not end with a signed record"));
        }
        if !self.keys.all().any(|key| key == self.trusted) {
            return Err(fault(1, "the key given is none of this log's keys, or is newer than this copy of the log"));
        }
        self.counts.pruned = self.gaps.finish(export)?;
        self.counts.pruned_before = self.gaps.pruned_before();
        self.payloads.finish(export)?;
        self.counts.only = export.and_then(|export| export.record);
        self.witnesses.finish(self.seq, self.closing.as_ref(), (&self.node, &self.keys), &mut self.counts)?;
        Ok(Verified { keys: self.keys.all().count(), ..self.counts })
    }

    /// Takes lines for as long as one key signs, and returns the rest.
    fn feed_stretch<'l>(&mut self, lines: &'l [Line]) -> Result<&'l [Line], Fault> {
        let (key, keys) = (self.keys.current().unwrap_or(self.trusted), self.keys.all().len());
        let checked = parallel_map(lines, |line| match line {
            Line::Entry(entry) => check_alone(entry, key).ok(),
            _ => None,
        });
        let mut rest = lines.iter();
        for (checked, line) in checked.into_iter().zip(&mut rest) {
            match (line, checked) {
                _ if self.closing.is_some() => Err(self.next_fault("something follows the closing checkpoint")),
                (Line::Entry(entry), Some(checked)) => self.link(entry, &checked),
                (Line::Entry(_), None) => Err(self.next_fault("it was edited: it cannot be read as a record")),
                (Line::Checkpoint { checkpoint, signature }, _) => self.close(checkpoint, signature),
                (Line::Unreadable(fault), _) => Err(self.next_fault(fault)),
            }?;
            if self.keys.all().len() != keys {
                break;
            }
        }
        Ok(rest.as_slice())
    }

    fn next_fault(&self, message: impl Into<String>) -> Fault {
        fault(self.seq.saturating_add(1), message)
    }

    fn link(&mut self, entry: &Entry, Checked { record, hash, fault: flaw }: &Checked<'_>) -> Result<(), Fault> {
        let adjacent = record.seq.checked_sub(1) == Some(self.seq);
        let skips =
            !adjacent && record.seq > self.seq && self.gaps.is_open() && self.covered && !self.keys.awaits_proof();
        if let Some(flaw) = flaw {
            return Err(if skips { fault(record.seq, *flaw) } else { self.next_fault(*flaw) });
        }
        if adjacent {
            self.follow(&record.prev, record.signed)?;
        } else if skips {
            self.witnesses.pass(record.seq - 1, || record.prev.to_string(), (&self.node, &self.keys))?;
        } else {
            return Err(self.next_fault(format!("it was removed or moved: record {} stands in its place", record.seq)));
        }

        self.keys.take(record)?;
        self.gaps.take(entry, record)?;
        self.bundles.take(entry, record)?;
        self.payloads.take(entry, record)?;
        self.witnesses.pass(record.seq, || const_hex::encode(hash), (&self.node, &self.keys))?;
        (self.seq, self.hash, self.covered) = (record.seq, *hash, record.signed);
        self.counts.records += 1;
        self.counts.decisions += u64::from(record.kind == Decision::KIND);
        self.counts.signatures += u64::from(record.signed);
        self.counts.payloads += u64::from(entry.payload.is_some());
        self.counts.erased += u64::from(entry.erased.is_some());
        Ok(())
    }

    /// Where a link breaks, the end without a signature is the one that was changed.
    fn follow(&self, previous: &str, signed: bool) -> Result<(), Fault> {
        if previous == const_hex::Buffer::<32, false>::new().format(&self.hash) {
            Ok(())
        } else if self.covered || self.seq == 0 {
            Err(self.next_fault("it was edited or replaced: it does not follow the record before it"))
        } else {
            let message = if signed { "it was edited" } else { "it or the next record was edited" };
            Err(fault(self.seq, format!("{message}: the chain breaks after it")))
        }
    }

    fn close(&mut self, text: &str, signature: &str) -> Result<(), Fault> {
        let signed = |closing: &SignedCheckpoint| self.keys.current().is_some_and(|key| closing.is_signed_by(key));
        let closing = SignedCheckpoint::new(text, signature).filter(signed).map(|closing| closing.claim);
        let Some(closing) = closing.filter(|closing| closing.node == self.node && closing.v == FORMAT) else {
            return Err(
                self.next_fault("the closing checkpoint was edited or forged, or records before it were removed")
            );
        };
        if closing.export.as_ref().is_none_or(|export| export.record.is_none()) {
            if closing.seq != self.seq {
                return Err(self.next_fault(format!("it was removed: the export went on to record {}", closing.seq)));
            }
            self.follow(&closing.hash, true)?;
        }
        self.closing = Some(closing);
        Ok(())
    }
}

fn fault(seq: i64, message: impl Into<String>) -> Fault {
    Fault { seq, message: message.into() }
}

/// The body, if the record is of its kind.
fn body<B: Body + DeserializeOwned>(record: &Parsed<'_>) -> Result<Option<B>, Fault> {
    let body = (record.kind == B::KIND).then(|| serde_json::from_str(record.body.get()));
    body.transpose().map_err(|error| fault(record.seq, format!("its body cannot be read: {error}")))
}

fn check_alone<'a>(entry: &'a Entry, key: &PublicKey) -> Result<Checked<'a>, serde_json::Error> {
    let record = entry.parse()?;
    let hash = sha256(entry.record.as_bytes());
    let fault = match &entry.signature {
        _ if record.key != key.id() => Some("it was forged or moved: it names another key than the one in use there"),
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
