//! Derives every recorded decision again, with the same pure functions that made it.

use callgate_ledger::record;
use callgate_ledger::{Line, Payload, parallel_map};
use callgate_policy::{Bundle, EVALUATOR, decide, inspect};
use serde::Serialize;

use crate::traffic::{Coverage, Event, Traffic};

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
    traffic: Traffic,
    report: Report,
}

impl Replay {
    pub fn feed(&mut self, lines: &[Line]) {
        let events = self.traffic.feed(lines);
        let findings = parallel_map(&events, |event| event.decision.as_ref().map(|body| replay(event, body)));
        findings.into_iter().flatten().for_each(|finding| self.report.add(finding));
    }

    pub fn finish(mut self) -> Report {
        let Coverage { records, decisions, unreadable_lines, fault, closed, .. } = self.traffic.coverage;
        let unreadable = fault.map(|message| Difference { record: "unreadable".to_owned(), drift: false, message });
        self.report.differences.splice(..0, unreadable);
        Report { records, decisions, unreadable_lines, closed, ..self.report }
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
                self.differences.extend((self.differences.len() < EXAMPLES).then_some(difference));
            }
        }
    }
}

fn replay(Event { entry, record, active, .. }: &Event<'_>, body: &record::Decision<'_>) -> Finding {
    let differs = |drift, message: &str| {
        Finding::Differs(Difference { record: record.id.to_string(), drift, message: message.to_owned() })
    };
    let Some(payload) = &entry.payload else {
        return entry.erased.map_or(Finding::WithoutPayload, |_| Finding::Erased);
    };
    if !entry.payload_fits(record) {
        return differs(false, "its payload was edited");
    }
    let payload = match serde_json::from_str(payload) {
        Ok(payload) => payload,
        Err(error) => return differs(false, &format!("it cannot be read: {error}")),
    };
    match active.as_deref() {
        Some(Ok(bundle)) if **bundle.version() == *body.policy => match compare(bundle, body, &payload) {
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
