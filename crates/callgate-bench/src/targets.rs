//! The targets. All but idle memory are ratios within one run, since machines differ more than gateways do.

use serde::Serialize;

use crate::figures::Metric::{self, CallsPerSecond, CpuMicros, IdleMib, P50Micros, StartMillis};
use crate::figures::{CALLGATE, DIRECT, FLUSH, Figures, NGINX, OPA, Work};
use crate::options::Row;

/// Half of what agentgateway 1.4.1 holds when idle. It is in no package registry, so it cannot be a baseline.
const IDLE_MIB: f64 = 25.0;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize)]
pub struct Comparison {
    pub row: &'static str,
    pub work: Work,
    pub metric: Metric,
    pub callgate: Option<f64>,
    pub against: String,
    pub baseline: Option<f64>,
    pub ratio: Option<f64>,
    /// A peer is shown without one.
    pub target: Option<Target>,
    pub met: Option<bool>,
}

pub fn compare(row: Row, figures: &Figures, peers: &[&str]) -> Vec<Comparison> {
    use Target::{AtLeast, AtMost};

    let line = |work, metric, callgate: Option<f64>, against: &str, baseline: Option<f64>, target| {
        let both = callgate.zip(baseline);
        // Multiplied, not divided: a baseline that is a difference can come out zero or negative.
        let met = both.zip(target).map(|((callgate, baseline), target)| match target {
            AtLeast(times) => callgate >= times * baseline,
            AtMost(times) => callgate <= times * baseline,
        });
        let ratio = both.filter(|(_, baseline)| *baseline > 0.0).map(|(callgate, baseline)| callgate / baseline);
        Comparison { row: row.name(), work, metric, callgate, against: against.into(), baseline, ratio, target, met }
    };
    let versus = |work, metric, against: &str, baseline, target| {
        line(work, metric, figures.get(work, CALLGATE, metric), against, baseline, Some(target))
    };
    let nginx =
        |work, metric, nginx_work, target| versus(work, metric, NGINX, figures.get(nginx_work, NGINX, metric), target);
    let p50 = |work, subject| figures.get(work, subject, P50Micros);
    let added = |work| Some(p50(work, CALLGATE)? - p50(work, DIRECT)?);
    let rate = |work, subject| figures.get(work, subject, CallsPerSecond);

    let mut lines = match row {
        Row::Throughput => vec![
            nginx(Work::Small, CallsPerSecond, Work::Small, AtLeast(0.55)),
            nginx(Work::Small, CpuMicros, Work::Small, AtMost(3.2)),
            nginx(Work::ManyCallers, CallsPerSecond, Work::Small, AtLeast(0.55)),
            nginx(Work::ManyCallers, CpuMicros, Work::Small, AtMost(3.2)),
        ],
        Row::Latency => {
            let floor = p50(Work::Single, NGINX).zip(p50(Work::Single, FLUSH)).map(|(nginx, flush)| nginx + flush);
            vec![versus(Work::Single, P50Micros, "nginx + one flush", floor, AtMost(1.25))]
        }
        Row::Scale => vec![
            versus(Work::ManyTools, CallsPerSecond, "row 1", rate(Work::Small, CALLGATE), AtLeast(0.9)),
            versus(Work::Decisions, CallsPerSecond, OPA, rate(Work::Decisions, OPA), AtLeast(3.0)),
        ],
        Row::Stdio => {
            let against = "row 2, each less its direct call";
            vec![line(Work::Stdio, P50Micros, added(Work::Stdio), against, added(Work::Single), Some(AtMost(1.0)))]
        }
        Row::Startup => vec![
            nginx(Work::StartHttp, StartMillis, Work::StartHttp, AtMost(1.0)),
            nginx(Work::StartStdio, StartMillis, Work::StartHttp, AtMost(1.0)),
            versus(Work::StartHttp, IdleMib, "half of agentgateway", Some(IDLE_MIB), AtMost(1.0)),
            versus(Work::StartStdio, IdleMib, "half of agentgateway", Some(IDLE_MIB), AtMost(1.0)),
        ],
        Row::Large => vec![nginx(Work::Large, CallsPerSecond, Work::Large, AtLeast(0.55))],
    };

    if row == Row::Throughput && rate(Work::Shared, CALLGATE).is_some() {
        lines.push(versus(Work::Shared, CallsPerSecond, "row 1", rate(Work::Small, CALLGATE), AtLeast(0.5)));
    }
    let (work, metric) = match row {
        Row::Throughput => (Work::Small, CallsPerSecond),
        Row::Latency => (Work::Single, P50Micros),
        Row::Large => (Work::Large, CallsPerSecond),
        Row::Scale | Row::Stdio | Row::Startup => return lines,
    };
    let callgate = figures.get(work, CALLGATE, metric);
    lines.extend(peers.iter().map(|peer| line(work, metric, callgate, peer, figures.get(work, peer, metric), None)));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_is_judged_on_medians_and_only_once_the_flush_is_known() {
        let mut figures = Figures::default();
        for (subject, p50) in [(CALLGATE, 370.0), (CALLGATE, 9000.0), (CALLGATE, 360.0), (NGINX, 100.0)] {
            figures.add(Work::Single, subject, vec![(P50Micros, p50)]);
        }
        assert_eq!(compare(Row::Latency, &figures, &[])[0].met, None);
        figures.add(Work::Single, FLUSH, vec![(P50Micros, 200.0)]);
        assert_eq!(compare(Row::Latency, &figures, &[])[0].met, Some(true));
        figures.add(Work::Single, FLUSH, vec![(P50Micros, 100.0)]);
        assert_eq!(compare(Row::Latency, &figures, &[])[0].met, Some(false));
    }
}
