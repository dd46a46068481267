//! Follows the `bundle` records of a log, to know under which bundle each later record was written.

use std::sync::Arc;

use callgate_ledger::Entry;
use callgate_ledger::record::Activation;
use callgate_policy::{Bundle, Source};
use foldhash::HashMap;
use serde_json::value::RawValue;

/// A bundle as it was recorded, or why it does not load.
pub type Active = Arc<Result<Bundle, String>>;

#[derive(Default)]
pub struct Activations {
    sources: HashMap<String, Source>,
    active: Option<Active>,
}

impl Activations {
    /// Takes a record of kind `bundle` and its body.
    pub fn feed(&mut self, entry: &Entry, body: &RawValue) -> &Active {
        let bundle = self.compile(entry, body);
        self.active.insert(Arc::new(bundle))
    }

    pub fn active(&self) -> Option<&Active> {
        self.active.as_ref()
    }

    fn compile(&mut self, entry: &Entry, body: &RawValue) -> Result<Bundle, String> {
        let activation: Activation = serde_json::from_str(body.get()).map_err(|error| error.to_string())?;
        if let Some(source) = &entry.bundle {
            self.sources.insert(source.digest(), source.clone());
        }
        let source = self.sources.get(&activation.digest).ok_or("its bundle is missing or was edited")?;
        Bundle::restore(source.clone(), activation.site)
            .map_err(|problems| format!("its bundle does not load: {problems}"))
    }
}
