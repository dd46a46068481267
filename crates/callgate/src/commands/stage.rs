//! A gate for a command that checks the bundle on disk, which must not become the active one by being checked.

use std::sync::Arc;

use callgate_gateway::Gate;
use callgate_gateway::files::Location;
use callgate_ledger::Store;
use callgate_policy::Bundle;
use tempfile::TempDir;

use crate::failure::Failure;
use crate::place;

/// Its calls go into the real log if the bundle is the active one, and otherwise into a scratch one.
pub(super) struct Stage {
    store: Store,
    bundle: Bundle,
    scratch: Option<TempDir>,
}

impl Stage {
    pub fn set(location: &Location, bundle: &Bundle) -> Result<Self, Failure> {
        let (store, own) = (Store::open(location.home()?)?, location.compile_source(bundle.source().clone())?);
        if store.active()?.is_none_or(|active| active.is(bundle)) {
            return Ok(Self { store, bundle: own, scratch: None });
        }
        let scratch = tempfile::tempdir()?;
        Ok(Self { store: Store::open(scratch.path())?, bundle: own, scratch: Some(scratch) })
    }

    pub fn is_live(&self) -> bool {
        self.scratch.is_none()
    }

    /// The scratch log lasts as long as its folder is kept.
    pub fn open(self) -> Result<(Arc<Gate>, Option<TempDir>), Failure> {
        Ok((Gate::open(self.bundle, self.store, &place::operator())?, self.scratch))
    }
}
