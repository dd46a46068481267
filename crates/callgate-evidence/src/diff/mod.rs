//! Measures a candidate bundle on recorded history: against the record itself, or against a base bundle.

mod compare;
mod inspected;
mod render;
mod report;
mod world;

use std::sync::Arc;

use callgate_ledger::record::{self, Activation, Body, Outcome, Record};
use callgate_ledger::{Entry, Line, Payload, parallel_map};
use callgate_policy::{Bundle, EVALUATOR, Site, Source};
use jiff::Timestamp;
use serde_json::value::RawValue;

use self::compare::Comparison;
use self::inspected::Inspected;
pub use self::report::{Change, Example, Group, Report};
use crate::{Activations, Active};

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Earlier calls are passed over, and each caller starts from its recorded state.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub agent: Option<String>,
    /// The most for each group.
    pub examples: usize,
}

/// Takes a log's lines in order.
pub struct Diff {
    options: Options,
    activations: Activations,
    /// The candidate, then the base if there is one.
    sources: Vec<Source>,
    stage: Option<Arc<Stage>>,
    comparison: Comparison,
}

/// The bundles that a stretch of records is judged under. Paths in each start where the recorded one was deployed.
struct Stage {
    recorded: Active,
    site: Option<Site>,
    bundles: Vec<Arc<Bundle>>,
}

type Header<'a> = Record<'a, &'a RawValue>;

/// What can be made of one record without any state.
enum Event<'a> {
    Decision(record::Decision<'a>, Option<Box<(Payload<'a>, Vec<Inspected>)>>),
    Outcome(Outcome),
    Control(record::Control),
    /// A decision before the period.
    Missed,
    Other,
    Unreadable(String),
}

impl Diff {
    pub fn new(candidate: &Bundle, base: Option<&Bundle>, options: Options) -> Self {
        let version = |bundle: &Bundle| bundle.version().to_string();
        let report = Report { candidate: version(candidate), base: base.map(version), ..Report::default() };
        Self {
            comparison: Comparison::new(report, options.examples),
            sources: std::iter::once(candidate).chain(base).map(|bundle| bundle.source().clone()).collect(),
            options,
            activations: Activations::default(),
            stage: None,
        }
    }

    pub fn feed(&mut self, lines: &[Line]) {
        let parsed = parallel_map(lines, |line| match line {
            Line::Entry(entry) => entry.parse().map(|record| Some((entry, record))).map_err(|error| error.to_string()),
            Line::Checkpoint { .. } => Ok(None),
            Line::Unreadable(fault) => Err(fault.clone()),
        });
        self.comparison.report.closed = matches!(lines.last(), Some(Line::Checkpoint { .. }));
        let mut records = Vec::with_capacity(parsed.len());
        for line in parsed {
            match line {
                Ok(Some((entry, record))) => {
                    self.comparison.follow(record.seq);
                    if record.kind == Activation::KIND {
                        self.activate(entry, record.body);
                    }
                    records.extend(self.stage.clone().map(|stage| (entry, record, stage)));
                }
                Ok(None) => {}
                Err(fault) => drop(self.comparison.report.unreadable.get_or_insert(fault)),
            }
        }
        let options = &self.options;
        let events = parallel_map(&records, |(entry, record, stage)| {
            read(entry, record, stage, options)
                .unwrap_or_else(|fault| Event::Unreadable(format!("record {}: {fault}", record.seq)))
        });
        for ((entry, record, stage), event) in records.iter().zip(&events) {
            self.comparison.take(entry, record, &stage.recorded, event);
        }
    }

    pub fn finish(self) -> Report {
        self.comparison.report
    }

    fn activate(&mut self, entry: &Entry, body: &RawValue) {
        let recorded = Arc::clone(self.activations.feed(entry, body));
        let site = serde_json::from_str::<Activation>(body.get()).ok().map(|activation| activation.site);
        let bundles = match self.stage.as_ref().filter(|stage| stage.site == site) {
            Some(stage) => stage.bundles.clone(),
            None => {
                let compile = |source: &Source| Bundle::restore(source.clone(), site.clone()?).ok().map(Arc::new);
                self.sources.iter().map(compile).collect::<Option<_>>().unwrap_or_default()
            }
        };
        self.stage = Some(Arc::new(Stage { recorded, site, bundles }));
    }
}

fn read<'a>(entry: &'a Entry, record: &Header<'a>, stage: &Stage, options: &Options) -> Result<Event<'a>, String> {
    let unreadable = |error: serde_json::Error| error.to_string();
    match &*record.kind {
        Outcome::KIND => return serde_json::from_str(record.body.get()).map(Event::Outcome).map_err(unreadable),
        record::Control::KIND => {
            return serde_json::from_str(record.body.get()).map(Event::Control).map_err(unreadable);
        }
        record::Decision::KIND => {}
        _ => return Ok(Event::Other),
    }
    let body: record::Decision<'_> = serde_json::from_str(record.body.get()).map_err(unreadable)?;
    let time = || record.time.parse::<Timestamp>().unwrap_or_default();
    if options.agent.as_ref().is_some_and(|agent| *agent != body.agent)
        || options.until.is_some_and(|until| time() >= until)
    {
        return Ok(Event::Other);
    }
    if options.since.is_some_and(|since| time() < since) {
        return Ok(Event::Missed);
    }
    let Some(text) = &entry.payload else { return Ok(Event::Decision(body, None)) };
    let payload: Payload<'_> = serde_json::from_str(text).map_err(unreadable)?;
    let recorded = stage.recorded.as_ref().as_ref().map_err(String::clone)?;
    if stage.bundles.is_empty() {
        return Err("the candidate does not load where the recorded bundle was deployed".to_owned());
    }
    let inspect = |bundle| Inspected::new(bundle, recorded, &payload, body.evaluator == EVALUATOR);
    let inspected = stage.bundles.iter().map(inspect).collect();
    Ok(Event::Decision(body, Some(Box::new((payload, inspected)))))
}
