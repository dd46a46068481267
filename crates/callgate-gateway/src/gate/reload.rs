//! Changes of bundle: making one active, and taking up the one that another process has.

use std::sync::Arc;

use callgate_ledger::Store;
use callgate_ledger::record::Door;
use callgate_policy::Bundle;

use super::{Gate, Identity, Live, Rejected};
use crate::Error;

/// Validates a bundle and records it as the one that every process decides under. Returns false if it already was, in
/// which case it is not validated again.
pub fn activate(bundle: &Bundle, store: &Store, operator: &str) -> Result<bool, Error> {
    if store.active()?.is_some_and(|active| active.was_validated_as(bundle)) {
        return Ok(false);
    }
    for warning in bundle.validate()? {
        tracing::warn!("{}:{}: {}", warning.file, warning.line, warning.message);
    }
    Ok(store.activate(bundle, operator)?)
}

impl Gate {
    pub(crate) fn live(&self) -> Arc<Live> {
        Arc::clone(&self.live.read())
    }

    pub fn bundle(&self) -> Arc<Bundle> {
        Arc::clone(&self.live().bundle)
    }

    /// For requests that make no decision, and so would not find out by themselves that they are out of date.
    pub(crate) async fn current(&self, identity: &Identity, door: Door) -> Result<Arc<Live>, Rejected> {
        let live = self.refresh().await.map_err(|error| Rejected::Unavailable(error.to_string()))?;
        self.confirm(identity, &live, door).map(|()| live)
    }

    /// Takes in what has changed in the store. Calls that are under way finish under the bundle that allowed them.
    pub(super) async fn refresh(&self) -> Result<Arc<Live>, Error> {
        let epoch = self.hub.store.look_up(Store::epoch).await?;
        let live = self.live();
        if epoch == live.epoch {
            return Ok(live);
        }
        let mut live = self.live.write();
        *live = Arc::new(live.successor(&self.hub)?);
        self.hub.changed.send_replace(());
        Ok(Arc::clone(&live))
    }
}
