//! What the rounds measured, and its medians.

use std::collections::BTreeMap;

use serde::Serialize;

pub const CALLGATE: &str = "callgate";
pub const DIRECT: &str = "direct";
pub const FLUSH: &str = "flush";
pub const NGINX: &str = "nginx";
pub const OPA: &str = "opa";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    Small,
    ManyCallers,
    Single,
    Shared,
    ManyTools,
    Decisions,
    Stdio,
    StartHttp,
    StartStdio,
    Large,
}

impl Work {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Small => "small calls, 32 connections",
            Self::ManyCallers => "small calls, 32 callers",
            Self::Single => "small calls, 1 connection",
            Self::Shared => "small calls on PostgreSQL",
            Self::ManyTools => "1,000 tools, 32 connections",
            Self::Decisions => "decisions, 32 connections",
            Self::Stdio => "small calls, stdio",
            Self::StartHttp => "start-up, HTTP",
            Self::StartStdio => "start-up, stdio",
            Self::Large => "100 KB results, 32 connections",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    CallsPerSecond,
    CpuMicros,
    P50Micros,
    StartMillis,
    IdleMib,
}

impl Metric {
    pub const ALL: [Self; 5] =
        [Self::CallsPerSecond, Self::CpuMicros, Self::P50Micros, Self::StartMillis, Self::IdleMib];

    pub fn unit(self) -> &'static str {
        match self {
            Self::CallsPerSecond => "calls/s",
            Self::CpuMicros => "CPU µs a call",
            Self::P50Micros => "p50 µs",
            Self::StartMillis => "start ms",
            Self::IdleMib => "idle MiB",
        }
    }
}

/// One round's figures for one series.
pub type Sample = Vec<(Metric, f64)>;

#[derive(Default, Serialize)]
pub struct Figures(pub Vec<Measured>);

#[derive(Serialize)]
pub struct Measured {
    pub work: Work,
    pub subject: String,
    pub median: BTreeMap<Metric, f64>,
    rounds: BTreeMap<Metric, Vec<f64>>,
}

impl Figures {
    pub fn add(&mut self, work: Work, subject: &str, sample: Sample) {
        let Some(measured) = self.0.iter_mut().find(|measured| measured.is(work, subject)) else {
            let rounds = sample.iter().map(|&(metric, value)| (metric, vec![value])).collect();
            return self.0.push(Measured {
                work,
                subject: subject.into(),
                median: sample.into_iter().collect(),
                rounds,
            });
        };
        for (metric, value) in sample {
            let rounds = measured.rounds.entry(metric).or_default();
            rounds.push(value);
            measured.median.insert(metric, median(rounds.clone()));
        }
    }

    pub fn get(&self, work: Work, subject: &str, metric: Metric) -> Option<f64> {
        self.0.iter().find(|measured| measured.is(work, subject))?.median.get(&metric).copied()
    }
}

impl Measured {
    fn is(&self, work: Work, subject: &str) -> bool {
        self.work == work && self.subject == subject
    }
}

/// NaN if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let middle = values.get(values.len().saturating_sub(1) / 2).zip(values.get(values.len() / 2));
    middle.map_or(f64::NAN, |(low, high)| low.midpoint(*high))
}
