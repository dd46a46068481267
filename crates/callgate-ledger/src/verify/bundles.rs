//! Checks that each bundle that became active is there, as it was.

use std::collections::HashSet;

use serde::Deserialize;

use super::{Fault, Parsed, body, fault};
use crate::Entry;
use crate::record::{Activation, Body};

#[derive(Default)]
pub(super) struct Bundles(HashSet<String>);

/// All that a verifier needs of an activation.
#[derive(serde::Serialize, Deserialize)]
struct Named {
    digest: String,
}

impl Body for Named {
    const KIND: &'static str = Activation::KIND;
}

impl Bundles {
    pub fn take(&mut self, entry: &Entry, record: &Parsed<'_>) -> Result<(), Fault> {
        let flaw = match (body::<Named>(record)?, &entry.bundle) {
            (None, None) => return Ok(()),
            (None, Some(_)) => "a bundle was attached to it",
            (Some(Named { digest }), Some(source)) if source.digest() != digest => "its bundle was edited",
            (Some(Named { digest }), None) if !self.0.contains(&digest) => "its bundle is missing",
            (Some(Named { digest }), _) => {
                self.0.insert(digest);
                return Ok(());
            }
        };
        Err(fault(record.seq, flaw))
    }
}
