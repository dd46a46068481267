//! Derives every recorded decision again, with the same pure functions that made it.

use callgate_ledger::record::{self, Activation, Body, Record};
use callgate_ledger::{Entry, Line, Payload, parallel_map};
use callgate_policy::{Bundle, EVALUATOR, decide, inspect};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::Activations;

/// How many differences a report spells out.
const EXAMPLES: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub records: u64,
    pub decisions: u64,
    pub matched: u64,
    /// Decisions that the evaluator which made them does not make again.
    pub mismatched: u64,
    /// Decisions of another evaluator that this one would make differently.
    pub drifted: u64,
    pub without_payload: u64,
    /// Decisions whose payloads were erased, on record. They are no finding.
    pub erased: u64,
    pub unreadable_lines: u64,
    /// Whether a checkpoint ended the log, as one ends every export.
    #[serde(skip)]
    pub closed: bool,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub record: String,
    pub drift: bool,
    pub message: String,
}

enum Finding {
    Matched,
    WithoutPayload,
    Erased,
    Differs(Difference),
}

/// Takes a log's lines in order.
#[derive(Default)]
pub struct Replay {
    activations: Activations,
    report: Report,
}

impl Replay {
    pub fn feed(&mut self, lines: &[Line]) {
        let parsed = parallel_map(lines, |line| match line {
            Line::Entry(entry) => entry.parse().map(|record| Some((entry, record))).map_err(|error| error.to_string()),
            Line::Checkpoint { .. } => Ok(None),
            Line::Unreadable(fault) => Err(fault.clone()),
        });
        self.report.closed = matches!(lines.last(), Some(Line::Checkpoint { .. }));
        let mut decisions = Vec::new();
        for line in parsed {
            self.report.records += u64::from(matches!(line, Ok(Some(_))));
            match line {
                Ok(Some((entry, record))) if record.kind == Activation::KIND => {
                    self.activations.feed(entry, record.body);
                }
                Ok(Some((entry, record))) if record.kind == record::Decision::KIND => {
                    decisions.push((entry, record, self.activations.active().cloned()))
                }
                Ok(_) => {}
                Err(message) => {
                    self.report.unreadable_lines += 1;
                    self.report.note(Difference { record: "unreadable".to_owned(), drift: false, message });
                }
            }
        }
        self.report.decisions += decisions.len() as u64;
        for finding in parallel_map(&decisions, |(entry, record, bundle)| replay(entry, record, bundle.as_deref())) {
            self.report.add(finding);
        }
    }

    pub fn finish(self) -> Report {
        self.report
    }
}

impl Report {
    fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Matched => self.matched += 1,
            Finding::WithoutPayload => self.without_payload += 1,
            Finding::Erased => self.erased += 1,
            Finding::Differs(difference) => {
                *if difference.drift { &mut self.drifted } else { &mut self.mismatched } += 1;
                self.note(difference);
            }
        }
    }

    fn note(&mut self, difference: Difference) {
        if self.differences.len() < EXAMPLES {
            self.differences.push(difference);
        }
    }
}

fn replay(entry: &Entry, record: &Record<'_, &RawValue>, bundle: Option<&Result<Bundle, String>>) -> Finding {
    let differs = |drift, message: &str| {
        Finding::Differs(Difference { record: record.id.to_string(), drift, message: message.to_owned() })
    };
    let Some(payload) = &entry.payload else {
        return entry.erased.map_or(Finding::WithoutPayload, |_| Finding::Erased);
    };
    if !entry.payload_fits(record) {
        return differs(false, "its payload was edited");
    }
    let (body, payload) =
        match (serde_json::from_str::<record::Decision<'_>>(record.body.get()), serde_json::from_str(payload)) {
            (Ok(body), Ok(payload)) => (body, payload),
            (Err(error), _) | (_, Err(error)) => return differs(false, &format!("it cannot be read: {error}")),
        };
    match bundle {
        Some(Ok(bundle)) if **bundle.version() == *body.policy => match compare(bundle, &body, &payload) {
            Ok(()) => Finding::Matched,
            Err(message) => differs(body.evaluator != EVALUATOR, &message),
        },
        Some(Err(fault)) => differs(body.evaluator != EVALUATOR, fault),
        _ => differs(false, "it was not decided under the bundle that was active"),
    }
}

fn compare(bundle: &Bundle, recorded: &record::Decision<'_>, payload: &Payload<'_>) -> Result<(), String> {
    let (decision, _) = decide(bundle, &payload.case());
    if decision.word() != recorded.decision || decision.reason() != recorded.reason {
        return Err(format!(
            "recorded as {} ({}), replayed as {} ({})",
            recorded.decision,
            recorded.reason,
            decision.word(),
            decision.reason()
        ));
    }
    if decision.trace != recorded.gates || decision.rules != *recorded.rules {
        return Err(format!(
            "the same decision, by other gates or rules: recorded {:?}, replayed {:?}",
            recorded.rules, decision.rules
        ));
    }
    if decision.risk != recorded.risk {
        return Err(format!(
            "the same decision, at another risk: recorded {:?}, replayed {:?}",
            recorded.risk, decision.risk
        ));
    }
    // Messages may be reworded between versions; what was found may not.
    let findings = inspect(bundle, &payload.call, &payload.facts);
    let reasons = |findings: &callgate_policy::Findings| {
        [&findings.schema, &findings.scope, &findings.data.refusal]
            .map(|found| found.as_ref().map(|refusal| refusal.reason))
    };
    let recorded = &*payload.findings;
    if reasons(&findings) != reasons(recorded)
        || findings.targets != recorded.targets
        || findings.effective != recorded.effective
        || (&findings.sql, &findings.bound) != (&recorded.sql, &recorded.bound)
        || (&findings.data.detected, findings.data.sensitive) != (&recorded.data.detected, recorded.data.sensitive)
    {
        return Err("inspecting the call again gives other findings than the recorded ones".to_owned());
    }
    Ok(())
}
