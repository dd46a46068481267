//! Measures a candidate bundle on recorded history: against the record itself, or against a base bundle.

mod compare;
mod inspected;
mod render;
mod report;
mod results;
mod world;

use std::sync::Arc;

use callgate_ledger::record::{self, Activation, Outcome};
use callgate_ledger::{Line, Payload, parallel_map};
use callgate_policy::{Bundle, EVALUATOR, Site, Source};

use self::compare::Comparison;
use self::inspected::Inspected;
pub use self::report::{Change, Example, Group, Report};
use crate::traffic::{Event, Selection, Traffic};

/// Takes a log's lines in order.
pub struct Diff {
    traffic: Traffic,
    /// The candidate, then the base if there is one.
    sources: Vec<Source>,
    /// Those compiled for where the recorded bundle was deployed, which is where their paths start.
    bundles: Arc<[Arc<Bundle>]>,
    site: Option<Site>,
    comparison: Comparison,
}

/// What can be made of one record without any state.
enum Read<'a> {
    /// With nothing if its payload is gone.
    Decision(&'a record::Decision<'a>, Option<Box<(Payload<'a>, Vec<Inspected>)>>),
    Outcome(Outcome),
    Control(record::Control),
}

impl Diff {
    /// Each caller starts from the state that was recorded at its first selected call. `examples` is the most for a group.
    pub fn new(candidate: &Bundle, base: Option<&Bundle>, selection: Selection, examples: usize) -> Self {
        let version = |bundle: &Bundle| bundle.version().to_string();
        let report = Report { candidate: version(candidate), base: base.map(version), ..Report::default() };
        Self {
            comparison: Comparison::new(report, examples),
            sources: std::iter::once(candidate).chain(base).map(|bundle| bundle.source().clone()).collect(),
            traffic: Traffic::new(selection),
            bundles: Arc::default(),
            site: None,
        }
    }

    pub fn feed(&mut self, lines: &[Line]) {
        let events = self.traffic.feed(lines);
        let staged: Vec<_> = events.iter().map(|event| (event, self.bundles_at(event))).collect();
        if self.traffic.coverage.starts_late {
            self.comparison.start_late();
        }
        for ((event, bundles), read) in
            staged.iter().zip(parallel_map(&staged, |(event, bundles)| read(event, bundles)))
        {
            match read {
                Ok(read) => read.into_iter().for_each(|read| self.comparison.take(event, &read, bundles)),
                Err(fault) => self.traffic.coverage.note_unreadable(format!("record {}: {fault}", event.record.seq)),
            }
        }
    }

    pub fn finish(self) -> Report {
        let recorded =
            self.traffic.activations.active().and_then(|active| active.as_ref().as_ref().ok()).map(Bundle::source);
        let sides = self.sources.first().zip(self.sources.get(1).or(recorded));
        let unmeasured =
            sides.map(|(candidate, before)| candidate.changes_beside_decisions(before)).unwrap_or_default();
        Report { coverage: self.traffic.coverage, unmeasured, ..self.comparison.report }
    }

    fn bundles_at(&mut self, event: &Event<'_>) -> Arc<[Arc<Bundle>]> {
        if let Some(Activation { site, .. }) =
            event.body().filter(|new: &Activation| self.site.as_ref() != Some(&new.site))
        {
            let compile = |source: &Source| Bundle::restore(source.clone(), site.clone()).ok().map(Arc::new);
            self.bundles = self.sources.iter().map(compile).collect::<Option<_>>().unwrap_or_default();
            self.site = Some(site);
        }
        Arc::clone(&self.bundles)
    }
}

fn read<'a>(event: &'a Event<'a>, bundles: &[Arc<Bundle>]) -> Result<Option<Read<'a>>, String> {
    let Some(body) = &event.decision else {
        return Ok(event.body().map(Read::Outcome).or_else(|| event.body().map(Read::Control)));
    };
    if event.entry.payload.is_none() {
        return Ok(Some(Read::Decision(body, None)));
    }
    let payload = event.payload().ok_or("its payload was edited")?;
    let recorded = event.active.as_deref().ok_or("no bundle was active")?.as_ref().map_err(String::clone)?;
    if bundles.is_empty() {
        return Err("the candidate does not load where the recorded bundle was deployed".to_owned());
    }
    let inspect = |bundle| Inspected::new(bundle, recorded, &payload, body.evaluator == EVALUATOR);
    let inspected = bundles.iter().map(inspect).collect();
    Ok(Some(Read::Decision(body, Some(Box::new((payload, inspected))))))
}
