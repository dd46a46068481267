//! Which connection a caller reaches a tool over, and how those connections stand.

use std::sync::Arc;

use callgate_mcp::{Health, Upstream};
use callgate_policy::{Caller, Tool, View};
use tokio::time::{Instant, timeout_at};

use super::{Gate, LIST_PATIENCE, Live, Via};

impl Gate {
    /// The connection over which this client reaches a tool.
    pub(crate) fn upstream(&self, live: &Live, tool: &Tool, via: Via<'_>) -> Option<Arc<Upstream>> {
        let shared = match live.upstream(&tool.upstream)? {
            common if common.endpoint().per_user().is_some() => {
                self.personal.of(via.who?, common.endpoint(), live, &self.hub)?
            }
            common => Arc::clone(common),
        };
        let private = via.seat.zip(via.origin.capabilities).and_then(|(seat, capabilities)| {
            seat.lane(shared.endpoint(), capabilities, (!via.glancing).then_some(&self.hub))
        });
        Some(private.unwrap_or(shared))
    }

    /// Waits a moment for the upstreams behind a caller's tools to say what they offer now.
    pub(crate) async fn survey(&self, live: &Live, view: View<'_>, via: Via<'_>) {
        let deadline = Instant::now() + LIST_PATIENCE;
        let upstreams = self.upstreams_in(live, view, via);
        upstreams.values().for_each(|upstream| upstream.refresh());
        for upstream in upstreams.values() {
            drop(timeout_at(deadline, upstream.settle()).await);
        }
    }

    /// The tools that a caller can use now.
    pub(crate) fn usable_tools<'a>(&self, live: &'a Live, view: View<'a>, via: Via<'_>) -> Vec<&'a Tool> {
        let upstreams = self.upstreams_in(live, view, via);
        let held = |tool: &Tool| {
            upstreams.get(tool.upstream.as_str()).is_some_and(|upstream| upstream.holds(&live.bundle, tool))
        };
        view.granted(callgate_policy::Method::CallTool).filter(|tool| tool.is_usable() && !held(tool)).collect()
    }

    fn upstreams_in<'a>(
        &self,
        live: &Live,
        view: View<'a>,
        via: Via<'_>,
    ) -> std::collections::BTreeMap<&'a str, Arc<Upstream>> {
        let one_tool_each: std::collections::BTreeMap<_, _> =
            view.everything().map(|tool| (tool.upstream.as_str(), tool)).collect();
        one_tool_each.into_iter().filter_map(|(name, tool)| Some((name, self.upstream(live, tool, via)?))).collect()
    }

    /// Starts every upstream, so that the first call need not.
    pub fn warm(&self) {
        self.live().upstreams().for_each(|upstream| upstream.start());
    }

    /// Each upstream's name, and how this process's shared connection to it stands.
    pub fn health(&self) -> Vec<(String, Health)> {
        let live = self.live();
        live.upstreams()
            .map(|upstream| (upstream.name().to_owned(), upstream.health(&live.bundle)))
            .chain(self.source_health())
            .collect()
    }

    pub(crate) fn warm_for(&self, caller: &Caller, only: Option<&str>, via: Via<'_>) {
        let live = self.live();
        live.bundle
            .view(caller, only)
            .iter()
            .flat_map(|view| self.upstreams_in(&live, *view, via).into_values())
            .for_each(|upstream| upstream.start());
    }
}
