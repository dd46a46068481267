//! Connections that carry one user's identity. No two callers share one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callgate_mcp::{Endpoint, Hub, Principal, Upstream};
use callgate_policy::Caller;
use callgate_policy::manifest::PerUser;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Identity, Live};

const MAX_OPEN: usize = 10_000;
const MAX_IDLE: Duration = Duration::from_mins(10);

/// By upstream and caller, with when each was last used.
type Open = HashMap<(String, Arc<Caller>), (Arc<Upstream>, Instant)>;

#[derive(Default)]
pub(super) struct Personal(Mutex<Open>);

impl Personal {
    /// Nothing for a caller who has nothing to show there. Nothing is sent until the connection is needed.
    pub fn of(&self, identity: &Identity, endpoint: &Endpoint, live: &Live, hub: &Hub) -> Option<Arc<Upstream>> {
        let user = identity.caller.user.as_ref()?;
        let subject = match endpoint.per_user()? {
            PerUser::Exchange => Some((Arc::clone(live.provider.as_ref()?), identity.provider_token()?)),
            PerUser::Grant => None,
        };
        let (mut open, key) = (self.0.lock(), (endpoint.name().to_owned(), Arc::clone(&identity.caller)));
        if open.len() >= MAX_OPEN && !open.contains_key(&key) {
            let oldest = open.iter().min_by_key(|(_, (_, used))| *used).map(|(key, _)| key.clone())?;
            open.remove(&oldest);
        }
        let kept = open.get(&key).map(|(upstream, _)| Arc::clone(upstream)).filter(|kept| kept.endpoint() == endpoint);
        let upstream =
            kept.unwrap_or_else(|| Arc::new(Upstream::shared(endpoint.for_user(Principal::new(user)), hub.clone())));
        upstream.endpoint().principal()?.present(subject);
        open.insert(key, (Arc::clone(&upstream), Instant::now()));
        Some(upstream)
    }

    pub fn sweep(&self, live: &Live) {
        self.0.lock().retain(|(name, _), (upstream, used)| {
            let is_wanted = used.elapsed() < MAX_IDLE || Arc::strong_count(upstream) > 1;
            is_wanted && live.upstream(name).is_some_and(|shared| shared.endpoint() == upstream.endpoint())
        });
    }

    pub fn drain(&self) -> Vec<Arc<Upstream>> {
        self.0.lock().drain().map(|(_, (upstream, _))| upstream).collect()
    }
}
