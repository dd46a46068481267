//! What a process keeps in memory for one epoch of the store: the active bundle, its upstreams, and known tokens.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use callgate_mcp::{Endpoint, Hub, Upstream};
use callgate_net::Provider;
use callgate_policy::Bundle;
use callgate_sources::Source;
use parking_lot::RwLock;

use super::auth::Known;
use crate::Error;

pub(crate) struct Live {
    pub epoch: i64,
    pub bundle: Arc<Bundle>,
    /// Whether any upstream may send a client more than replies and progress.
    pub talks_back: bool,
    upstreams: BTreeMap<String, Arc<Upstream>>,
    sources: BTreeMap<String, Arc<Source>>,
    pub(super) provider: Option<Arc<Provider>>,
    pub(super) tokens: RwLock<HashMap<Box<[u8]>, Known>>,
}

impl Live {
    pub fn first(bundle: Arc<Bundle>, hub: &Hub) -> Result<Self, Error> {
        Self {
            epoch: 0,
            bundle,
            talks_back: false,
            upstreams: BTreeMap::new(),
            sources: BTreeMap::new(),
            provider: None,
            tokens: RwLock::default(),
        }
        .successor(hub)
    }

    /// Keeps the bundle and each connection that still fits. An upstream that is left behind ends with its last call.
    pub fn successor(&self, hub: &Hub) -> Result<Self, Error> {
        // The epoch is read first: whatever changes after it makes this view stale, never wrong.
        let epoch = hub.store.epoch()?;
        let active = hub.store.active()?.ok_or(callgate_ledger::Error::NoBundle)?;
        let mut bundle = Arc::clone(&self.bundle);
        if !active.is(&bundle) {
            bundle = hub.store.active_bundle()?;
            tracing::info!("deciding under policy {} from {}", bundle.version(), bundle.site().dir);
        }
        let connect = |(name, entry): (&str, _)| {
            let endpoint = Endpoint::of(name, entry, bundle.site(), bundle.lock().servers.get(name))?;
            let kept = self.upstreams.get(name).filter(|upstream| *upstream.endpoint() == endpoint).cloned();
            Some((name.to_owned(), kept.unwrap_or_else(|| Arc::new(Upstream::shared(endpoint, hub.clone())))))
        };
        let upstreams: BTreeMap<_, Arc<Upstream>> = bundle.upstreams().filter_map(connect).collect();
        let talks_back = upstreams.values().any(|upstream| upstream.endpoint().talks_back());
        let open = |(name, entry): (&str, _)| {
            Some((name.to_owned(), Source::of(name, entry, bundle.site(), self.source(name))?))
        };
        let sources = bundle.upstreams().filter_map(open).collect();
        let provider =
            bundle.manifest().oidc.as_ref().map(|oidc| Provider::of(oidc, bundle.site(), self.provider.as_ref()));
        Ok(Self { epoch, provider, bundle, talks_back, upstreams, sources, tokens: RwLock::default() })
    }

    pub fn upstream(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.upstreams.get(name)
    }

    pub fn source(&self, name: &str) -> Option<&Arc<Source>> {
        self.sources.get(name)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.values()
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.upstreams.values()
    }
}
