//! Follows a chain's keys through their hand-overs. Each signs only its own stretch.

use super::{Fault, Parsed, body, fault};
use crate::PublicKey;
use crate::record::Key;

#[derive(Default)]
pub(super) struct Succession {
    /// Each with the first record of its stretch.
    keys: Vec<(i64, PublicKey)>,
    proved: bool,
}

impl Succession {
    /// The first key is taken on trial: the chain counts only if the trusted key turns up in it.
    pub fn begin(&mut self, first: &Parsed<'_>) {
        let key = body::<Key>(first).ok().flatten().and_then(|key| key.public.parse().ok());
        self.keys = key.map(|key| (1, key)).into_iter().collect();
    }

    /// Takes a record that the current key has signed.
    pub fn take(&mut self, record: &Parsed<'_>) -> Result<(), Fault> {
        let Some(Key { previous, public, .. }) = body(record)? else {
            return if self.proved { Ok(()) } else { Err(fault(record.seq, "a key should have proved itself here")) };
        };
        let current = self.current().map(PublicKey::to_string);
        match public.parse() {
            Ok(_) if !self.proved && previous.is_none() && current.as_ref() == Some(&public) => self.proved = true,
            Ok(next) if self.proved && previous == current => {
                self.keys.push((record.seq.saturating_add(1), next));
                self.proved = false;
            }
            _ => {
                return Err(fault(
                    record.seq,
                    "it is neither a hand-over by the key in use nor the proof of a new one",
                ));
            }
        }
        Ok(())
    }

    pub fn awaits_proof(&self) -> bool {
        !self.proved
    }

    pub fn current(&self) -> Option<&PublicKey> {
        self.keys.last().map(|(_, key)| key)
    }

    pub fn at(&self, seq: i64) -> Option<&PublicKey> {
        self.keys.iter().rfind(|(first, _)| *first <= seq).map(|(_, key)| key)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &PublicKey> {
        self.keys.iter().map(|(_, key)| key)
    }
}
