//! What the gate does for declared sources besides running their tools: vets their accounts, and keeps mirrors fresh.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callgate_mcp::Health;
use callgate_policy::Bundle;
use callgate_policy::text::{clock, quoted};
use callgate_sources::mirror::Mirror;
use callgate_sources::{Fault, Link};

use super::Gate;
use crate::Error;

/// A source that takes longer is vetted when it first connects.
const PATIENCE: Duration = Duration::from_secs(3);

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Fails if the account of a source that should only read can write.
pub async fn vet_sources(bundle: &Bundle) -> Result<(), Error> {
    let mut checks = tokio::task::JoinSet::new();
    for (name, entry) in bundle.upstreams().filter(|(_, entry)| !entry.writes && entry.connection().is_some()) {
        let link =
            Link::to(entry, bundle.site()).filter(|_| entry.mirror.as_ref().is_none_or(|mirror| !mirror.external));
        let (Some(link), name) = (link, name.to_owned()) else { continue };
        checks.spawn(async move { (name, tokio::time::timeout(PATIENCE, link.write_rights()).await) });
    }
    for (name, checked) in checks.join_all().await {
        match checked.unwrap_or(Some(Err(Fault::TimedOut))) {
            Some(Ok(rights)) if !rights.is_empty() => {
                return Err(Error::Source { name, fault: Fault::CanWrite(rights) });
            }
            Some(Err(fault)) => tracing::warn!("source {}: {fault}", quoted(&name)),
            _ => {}
        }
    }
    Ok(())
}

impl Gate {
    /// Keeps the mirrors in sync from now on. Gives each that has no copy yet a moment to make its first.
    pub async fn start_mirrors(self: &Arc<Self>) {
        tokio::spawn(Self::keep_mirrors(Arc::downgrade(self)));
        let (bundle, deadline) = (Arc::clone(&self.live().bundle), Instant::now() + PATIENCE);
        let is_awaited = |mirror: Mirror<'_>| {
            let state = mirror.state();
            !mirror.settings.external && state.copied_ms.is_none() && mirror.is_due(&state)
        };
        while Mirror::all(&bundle).any(is_awaited) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Each sync has a thread of its own, since it writes as fast as its source sends, and must not hold up another.
    async fn keep_mirrors(gate: Weak<Self>) {
        let mut running = std::collections::HashMap::<String, std::thread::JoinHandle<()>>::new();
        while let Some(bundle) = gate.upgrade().map(|gate| Arc::clone(&gate.live().bundle)) {
            running.retain(|_, thread| !thread.is_finished());
            for mirror in Mirror::all(&bundle).filter(|mirror| !mirror.settings.external) {
                if !running.contains_key(mirror.name) && mirror.is_due(&mirror.state()) {
                    let (bundle, name) = (Arc::clone(&bundle), mirror.name.to_owned());
                    let thread = std::thread::Builder::new().name("mirror".into()).spawn(move || sync(&bundle, &name));
                    running.extend(thread.ok().map(|thread| (mirror.name.to_owned(), thread)));
                }
            }
            drop(bundle);
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub(super) fn source_health(&self) -> Vec<(String, Health)> {
        let live = self.live();
        let of_mirror = |name: &str| {
            let mirror = Mirror::all(&live.bundle).find(|mirror| mirror.name == name)?;
            let state = mirror.state();
            let copied =
                state.copied_ms.map_or("there is no copy".to_owned(), |ms| format!("the copy is from {}", clock(ms)));
            match (mirror.is_stale(&state), state.attempt.and_then(|attempt| attempt.error)) {
                (_, Some(error)) => {
                    Some(Health::Down { cause: format!("{copied}, and the last sync failed: {error}") })
                }
                (true, None) => Some(Health::Down { cause: copied }),
                (false, None) => Some(Health::Up { held: Vec::new() }),
            }
        };
        let of_source = |last| match last {
            None => Health::Idle,
            Some(Ok(()) | Err(Fault::Failed { .. } | Fault::Refused(_))) => Health::Up { held: Vec::new() },
            Some(Err(fault)) => Health::Down { cause: fault.to_string() },
        };
        let health = live.sources().map(|source| {
            (source.name().to_owned(), of_mirror(source.name()).unwrap_or_else(|| of_source(source.last())))
        });
        health.collect()
    }
}

fn sync(bundle: &Bundle, name: &str) {
    let synced = Mirror::all(bundle).find(|mirror| mirror.name == name).and_then(|mirror| mirror.sync(true, false));
    if let Some(Err(fault)) = synced {
        tracing::warn!("the mirror of {} keeps its old copy, because the sync failed: {fault}", quoted(name));
    }
}
