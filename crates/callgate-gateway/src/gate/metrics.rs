//! What a process reports of itself: metrics for Prometheus, and whether it is ready for calls.

use std::sync::atomic::{AtomicU64, Ordering};

use callgate_ledger::record::Status;
use callgate_mcp::Health;
use callgate_policy::{Decision, Reason};
use callgate_sources::mirror::Mirror;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Gate;

type Counters<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

#[derive(Default)]
pub(super) struct Metrics {
    decisions: Counters<3>,
    outcomes: Counters<1>,
    strangers: Counters<1>,
}

impl Metrics {
    pub fn decided(&self, decision: &Decision) {
        let reason = decision.reason();
        let gate = reason.gate().filter(|_| reason != Reason::Allowed).map_or("", callgate_policy::Gate::as_str);
        self.decisions
            .get_or_create(&[("decision", decision.word()), ("gate", gate), ("reason", reason.as_str())])
            .inc();
    }

    pub fn ran(&self, status: Status) {
        self.outcomes.get_or_create(&[("outcome", status.as_str())]).inc();
    }

    pub fn turned_away(&self, cause: &'static str) {
        self.strangers.get_or_create(&[("cause", cause)]).inc();
    }
}

impl Gate {
    /// In the OpenMetrics text format. It reads the store, so it may block.
    pub fn metrics(&self) -> String {
        let (mut registry, timings, own) = (Registry::with_prefix("callgate"), self.ledger.timings(), &self.metrics);
        registry.register("decisions", "Decisions, with the gate that refused", own.decisions.clone());
        registry.register("outcomes", "What became of allowed calls", own.outcomes.clone());
        registry.register("unauthenticated", "Requests that were turned away undecided", own.strangers.clone());
        registry.register("gate_seconds", "Time in each gate, of one call in 16", timings.gates.clone());
        registry.register("flush_seconds", "Time to get a commit onto disk", timings.flushes.clone());
        registry.register(
            "commit_seconds",
            "Time of a whole commit, with its wait for other writers",
            timings.commits.clone(),
        );
        let mut gauge = |name: &str, help: &str, label: &'static str, values: Vec<(String, f64)>| {
            let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
            for (key, value) in values {
                family.get_or_create(&Vec::from_iter((!label.is_empty()).then_some((label, key)))).set(value);
            }
            registry.register(name, help, family);
        };
        let (flag, alone) = (|holds: bool| f64::from(u8::from(holds)), |value| (String::new(), value));
        let (live, is_ready) = (self.live(), self.store_fault().is_none());
        let pending = is_ready.then(|| self.hub.store.pending_approvals().ok()).flatten();
        let is_local = !self.hub.store.home().is_shared();
        let is_up = |(name, health)| (name, flag(!matches!(health, Health::Down { .. })));
        let age = |mirror: Mirror<'_>| {
            let seconds = mirror.state().copied_ms.map(|ms| (Timestamp::now().as_millisecond() - ms) as f64 / 1000.0);
            (mirror.name.to_owned(), seconds.unwrap_or(f64::INFINITY))
        };
        gauge("store_up", "Whether calls can be recorded", "", vec![alone(flag(is_ready))]);
        gauge(
            "disk_low",
            "Whether the log's disk is nearly full",
            "",
            Vec::from_iter(is_local.then(|| alone(flag(self.alarms.disk_is_low.load(Ordering::Relaxed))))),
        );
        gauge(
            "reload_failed",
            "Whether the last reload was refused",
            "",
            vec![alone(flag(self.alarms.reload_failed.load(Ordering::Relaxed)))],
        );
        let failing = is_ready.then(|| self.hub.store.failing_under(&live.bundle.manifest().log).ok()).flatten();
        gauge(
            "upkeep_failed",
            "Whether the last checkpoint or round of retention failed",
            "",
            Vec::from_iter(failing.map(|chores| alone(flag(!chores.is_empty())))),
        );
        gauge(
            "pending_approvals",
            "Requests that wait for a person, on all nodes",
            "",
            Vec::from_iter(pending.map(|count| alone(count as f64))),
        );
        gauge(
            "upstream_up",
            "Whether an upstream's last contact worked",
            "upstream",
            self.health().into_iter().map(is_up).collect(),
        );
        gauge(
            "mirror_age_seconds",
            "The age of a mirror's copy",
            "source",
            Mirror::all(&live.bundle).map(age).collect(),
        );
        gauge("policy_info", "The active policy", "version", vec![(live.bundle.version().to_string(), 1.0)]);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
