//! The tools that an upstream offers right now, set against the ones that were pinned.

use std::collections::BTreeMap;
use std::sync::Arc;

use callgate_policy::{Bundle, Tool, changed_parts};
use foldhash::HashSet;
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Catalogue {
    /// A server may list one name twice; then both must be as pinned.
    live: BTreeMap<String, Vec<Value>>,
    /// The held tools, worked out once for each version of the bundle.
    held: Mutex<(Arc<str>, HashSet<String>)>,
}

impl Catalogue {
    pub fn new(definitions: Vec<Value>) -> Self {
        let mut live = BTreeMap::<_, Vec<_>>::new();
        for definition in definitions {
            if let Some(name) = definition.get("name").and_then(Value::as_str) {
                live.entry(name.to_owned()).or_default().push(definition);
            }
        }
        Self { live, held: Mutex::default() }
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.live == other.live
    }

    /// Whether the server has dropped this tool, or defines it differently from the lock.
    pub fn holds(&self, bundle: &Bundle, tool: &Tool) -> bool {
        let mut held = self.held.lock();
        if held.0 != *bundle.version() {
            let pinned = bundle.lock().tools.get(&tool.upstream).into_iter().flatten();
            let differing = pinned.filter(|(name, pinned)| self.differs(&tool.upstream, name, pinned));
            *held = (Arc::clone(bundle.version()), differing.map(|(name, _)| name.clone()).collect());
        }
        held.1.contains(&tool.own_name)
    }

    fn differs(&self, upstream: &str, name: &str, pinned: &Value) -> bool {
        let change = match self.live.get(name) {
            Some(live) => live
                .iter()
                .flat_map(|live| changed_parts(pinned, live))
                .next()
                .map(|part| format!("its {part} has changed")),
            None => Some("the server no longer lists it".to_owned()),
        };
        change
            .inspect(|change| {
                tracing::warn!("{upstream}.{name} is held: {change}. `callgate pin` shows and accepts the change")
            })
            .is_some()
    }
}
