//! How long gates and commits take.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use callgate_policy::Gate;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// One call in so many is timed, since reading the clock costs as much as some gates do.
const SAMPLE: u32 = 16;

type Labels = [(&'static str, &'static str); 2];

pub struct Timings {
    /// By gate and phase.
    pub gates: Family<Labels, Histogram>,
    /// From the last record of a commit until it is on disk.
    pub flushes: Histogram,
    /// From a commit's start, which includes waiting for other nodes.
    pub commits: Histogram,
    calls: [AtomicU32; 2],
}

#[derive(Clone, Copy)]
pub enum Phase {
    Inspect,
    Decide,
}

impl Default for Timings {
    fn default() -> Self {
        let slow = || Histogram::new(exponential_buckets(5e-5, 2.0, 17));
        let gates = Family::new_with_constructor((|| Histogram::new(exponential_buckets(1e-6, 4.0, 11))) as fn() -> _);
        Self { gates, flushes: slow(), commits: slow(), calls: Default::default() }
    }
}

impl Timings {
    /// To be called as each gate ends.
    pub fn laps(&self, phase: Phase) -> impl FnMut(Gate) + '_ {
        let (calls, name) = match (phase, &self.calls) {
            (Phase::Inspect, [calls, _]) => (calls, "inspect"),
            (Phase::Decide, [_, calls]) => (calls, "decide"),
        };
        let mut last = calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(SAMPLE).then(Instant::now);
        move |gate| {
            if let Some(last) = &mut last {
                let taken = last.elapsed().as_secs_f64();
                self.gates.get_or_create(&[("gate", gate.as_str()), ("phase", name)]).observe(taken);
                *last = Instant::now();
            }
        }
    }
}
