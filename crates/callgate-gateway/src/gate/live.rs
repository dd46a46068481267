//! What a process keeps in memory for one epoch of the store: the active bundle, its upstreams, and known tokens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use callgate_ledger::{Store, Token};
use callgate_mcp::{Endpoint, Upstream};
use callgate_policy::{Bundle, Caller, Tool};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::Error;

pub(crate) struct Live {
    pub epoch: i64,
    pub bundle: Arc<Bundle>,
    upstreams: BTreeMap<String, Arc<Upstream>>,
    pub(super) tokens: RwLock<HashMap<Box<[u8]>, Arc<Token>>>,
}

impl Live {
    pub fn first(bundle: Bundle, store: &Store, changed: &watch::Sender<()>) -> Result<Self, Error> {
        Self { epoch: 0, bundle: bundle.into(), upstreams: BTreeMap::new(), tokens: RwLock::default() }
            .successor(store, changed)
    }

    /// Keeps the bundle and each connection that still fits. An upstream that is left behind ends with its last call.
    pub fn successor(&self, store: &Store, changed: &watch::Sender<()>) -> Result<Self, Error> {
        // The epoch is read first: whatever changes after it makes this view stale, never wrong.
        let epoch = store.epoch()?;
        let active = store.active()?.ok_or(Error::NoBundle)?;
        let mut bundle = Arc::clone(&self.bundle);
        if !active.is(&bundle) {
            bundle = Bundle::restore(store.source(&active.digest)?, active.site)?.into();
            tracing::info!("deciding under policy {} from {}", bundle.version(), bundle.site().dir);
        }
        let connect = |(name, entry): (&str, _)| {
            let endpoint = Endpoint::of(name, entry, &bundle.site().dir)?;
            let kept = self.upstreams.get(name).filter(|upstream| *upstream.endpoint() == endpoint).cloned();
            Some((name.to_owned(), kept.unwrap_or_else(|| Arc::new(Upstream::new(endpoint, changed.clone())))))
        };
        let upstreams = bundle.upstreams().filter_map(connect).collect();
        Ok(Self { epoch, bundle, upstreams, tokens: RwLock::default() })
    }

    pub fn upstream(&self, tool: &Tool) -> Option<&Upstream> {
        self.upstreams.get(&tool.upstream).map(Arc::as_ref)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.upstreams.values().map(Arc::as_ref)
    }

    pub fn upstreams_of(&self, caller: &Caller) -> Vec<&Upstream> {
        let names: BTreeSet<_> =
            self.bundle.tools_of(caller).into_iter().flatten().map(|tool| &tool.upstream).collect();
        names.into_iter().filter_map(|name| self.upstreams.get(name)).map(Arc::as_ref).collect()
    }

    pub fn usable_tools(&self, caller: &Caller) -> Vec<&Tool> {
        let held = |tool: &Tool| self.upstream(tool).is_some_and(|upstream| upstream.holds(&self.bundle, tool));
        self.bundle.tools_of(caller).into_iter().flatten().filter(|tool| tool.is_usable() && !held(tool)).collect()
    }

    pub async fn close(&self) {
        self.upstreams().for_each(Upstream::stop);
        for upstream in self.upstreams() {
            upstream.stopped().await;
        }
    }
}
