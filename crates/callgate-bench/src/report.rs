//! The run's result, as Markdown or JSON.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use crate::figures::{Figures, Metric};
use crate::options::Options;
use crate::subject::callgate::Verified;
use crate::targets::{self, Comparison, Target};

#[derive(Serialize)]
pub struct Report {
    rounds: u32,
    seconds: f64,
    cores: usize,
    figures: Figures,
    targets: Vec<Comparison>,
    verified: Vec<Verified>,
}

impl Report {
    pub fn new(options: &Options, figures: Figures, verified: Vec<Verified>) -> Self {
        let peers: Vec<&str> = options.peer.iter().map(|(name, _)| name.as_str()).collect();
        let targets = options.rows.iter().flat_map(|&row| targets::compare(row, &figures, &peers)).collect();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { rounds: options.rounds, seconds: options.seconds.as_secs_f64(), cores, figures, targets, verified }
    }

    pub fn missed(&self) -> bool {
        self.targets.iter().any(|comparison| comparison.met == Some(false))
    }

    fn write_figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | Subject | {} |", Metric::ALL.map(Metric::unit).join(" | "))?;
        writeln!(f, "|---|---|{}", "--:|".repeat(Metric::ALL.len()))?;
        for measured in &self.figures.0 {
            let cells = Metric::ALL.map(|metric| number(measured.median.get(&metric).copied()));
            writeln!(f, "| {} | {} | {} |", measured.work.describe(), measured.subject, cells.join(" | "))?;
        }
        Ok(())
    }

    fn write_targets(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Row | Work | Figure | callgate | Against | Baseline | Ratio | Target | Result |")?;
        writeln!(f, "|---|---|---|--:|---|--:|--:|---|---|")?;
        for line in &self.targets {
            let target = match line.target {
                Some(Target::AtLeast(times)) => format!("at least {times}x"),
                Some(Target::AtMost(times)) => format!("at most {times}x"),
                None => String::new(),
            };
            let result = match (line.met, line.target) {
                (Some(true), _) => "met",
                (Some(false), _) => "**missed**",
                (None, Some(_)) => "not measured",
                (None, None) => "",
            };
            let ratio = line.ratio.map(|ratio| format!("{ratio:.2}x")).unwrap_or_default();
            let (callgate, baseline) = (number(line.callgate), number(line.baseline));
            write!(f, "| {} | {} | {} | {callgate} ", line.row, line.work.describe(), line.metric.unit())?;
            writeln!(f, "| {} | {baseline} | {ratio} | {target} | {result} |", line.against)?;
        }
        Ok(())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { rounds, seconds, cores, .. } = self;
        writeln!(f, "Medians of {rounds} interleaved rounds of {seconds} s on {cores} cores; every reply checked.\n")?;
        self.write_figures(f)?;
        writeln!(f)?;
        self.write_targets(f)?;
        if self.verified.is_empty() {
            return write!(f, "\nNo log was verified.");
        }
        let total = |count: fn(&Verified) -> u64| self.verified.iter().map(count).sum::<u64>();
        write!(f, "\nThe logs verify: {} records, ", total(|log| log.records))?;
        write!(f, "{} decisions for {} calls answered.", total(|log| log.decisions), total(|log| log.answered))
    }
}

fn number(value: Option<f64>) -> String {
    match value {
        Some(value) if value.abs() < 100.0 => format!("{value:.1}"),
        Some(value) => format!("{value:.0}"),
        None => String::new(),
    }
}
