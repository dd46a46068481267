//! Picks a period's decisions out of a log, each with the bundle that it was made under.

use callgate_ledger::record::{self, Activation, Body, Record};
use callgate_ledger::{Entry, Line, Payload, parallel_map};
use callgate_policy::text::clock;
use callgate_policy::{Bundle, Caller, Grants};
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Activations, Active};

#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub agent: Option<String>,
}

/// What a report rests on.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Coverage {
    /// Of every kind, selected or not.
    pub records: u64,
    pub decisions: u64,
    #[serde(serialize_with = "as_clock")]
    pub from: Option<i64>,
    #[serde(serialize_with = "as_clock")]
    pub to: Option<i64>,
    #[serde(skip)]
    pub unreadable_lines: u64,
    /// What is wrong with the first of them.
    #[serde(skip)]
    pub fault: Option<String>,
    /// Earlier decisions were pruned, or came before the period.
    #[serde(skip)]
    pub starts_late: bool,
    /// It is the export of one record.
    #[serde(skip)]
    pub is_excerpt: bool,
    /// Whether a checkpoint ended the log, as one ends every export.
    #[serde(skip)]
    pub closed: bool,
}

pub(crate) fn as_clock<S: Serializer>(unix_ms: &Option<i64>, output: S) -> Result<S::Ok, S::Error> {
    unix_ms.map(clock).serialize(output)
}

pub(crate) struct Event<'a> {
    pub entry: &'a Entry,
    pub record: Record<'a, &'a RawValue>,
    pub unix_ms: i64,
    pub decision: Option<record::Decision<'a>>,
    /// For a `bundle` record, the one that it activates.
    pub active: Option<Active>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub selection: Selection,
    pub coverage: Coverage,
    pub activations: Activations,
    /// The last record, and whether it was kept from pruning.
    last: (i64, bool),
}

/// "12 decisions from … to …".
impl std::fmt::Display for Coverage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} decision{}", self.decisions, if self.decisions == 1 { "" } else { "s" })?;
        self.from.zip(self.to).map_or(Ok(()), |(from, to)| write!(f, " from {} to {}", clock(from), clock(to)))
    }
}

impl Coverage {
    pub(crate) fn note_unreadable(&mut self, fault: String) {
        self.unreadable_lines += 1;
        self.fault.get_or_insert(fault);
    }
}

impl Traffic {
    pub fn new(selection: Selection) -> Self {
        Self { selection, ..Self::default() }
    }

    /// Every record but the decisions that are not selected.
    pub fn feed<'a>(&mut self, lines: &'a [Line]) -> Vec<Event<'a>> {
        let parsed = parallel_map(lines, |line| match line {
            Line::Entry(entry) => {
                Some(Event::parse(entry).map_err(|error| format!("a record cannot be read: {error}")))
            }
            Line::Unreadable(fault) => Some(Err(fault.clone())),
            _ => None,
        });
        self.coverage.closed = matches!(lines.last(), Some(Line::Checkpoint { .. }));
        let mut events = Vec::with_capacity(lines.len());
        for event in parsed.into_iter().flatten() {
            let mut event = match event {
                Ok(event) => event,
                Err(fault) => {
                    self.coverage.note_unreadable(fault);
                    continue;
                }
            };
            self.coverage.records += 1;
            self.coverage.starts_late |= event.record.seq.unsigned_abs() != self.coverage.records;
            // Only a record that outlived pruning may have a gap after it.
            let (last, was_kept) = std::mem::replace(&mut self.last, (event.record.seq, event.entry.kept));
            if event.record.seq != last + 1 && !was_kept {
                self.coverage.note_unreadable(format!("record {} is missing or out of place", last + 1));
            }
            if event.is_activation() {
                self.activations.feed(event.entry, event.record.body);
            }
            if let Some(decision) = &event.decision {
                let Selection { since, until, agent } = &self.selection;
                let is_before = |time: &Option<Timestamp>| time.map(|time| event.unix_ms < time.as_millisecond());
                self.coverage.starts_late |= is_before(since) == Some(true);
                if is_before(since) == Some(true)
                    || is_before(until) == Some(false)
                    || agent.as_ref().is_some_and(|agent| *agent != decision.agent)
                {
                    continue;
                }
                self.coverage.decisions += 1;
                self.coverage.from.get_or_insert(event.unix_ms);
                self.coverage.to = Some(event.unix_ms);
            }
            event.active = self.activations.active().cloned();
            events.push(event);
        }
        if let Some(Line::Checkpoint { checkpoint, .. }) = lines.last() {
            self.close(serde_json::from_str(checkpoint).ok());
        }
        events
    }

    fn close(&mut self, checkpoint: Option<record::Checkpoint>) {
        self.coverage.is_excerpt =
            checkpoint.as_ref().and_then(|checkpoint| checkpoint.export.as_ref()?.record).is_some();
        if !self.coverage.is_excerpt && checkpoint.is_none_or(|checkpoint| checkpoint.seq != self.last.0) {
            self.coverage.note_unreadable(format!("the records after {} are missing", self.last.0));
        }
    }
}

impl<'a> Event<'a> {
    fn parse(entry: &'a Entry) -> Result<Self, serde_json::Error> {
        let record = entry.parse()?;
        let unix_ms = record.time.parse::<Timestamp>().map_err(serde::de::Error::custom)?.as_millisecond();
        let decision = (record.kind == record::Decision::KIND).then(|| serde_json::from_str(record.body.get()));
        Ok(Self { entry, unix_ms, decision: decision.transpose()?, record, active: None })
    }

    pub fn is_activation(&self) -> bool {
        self.record.kind == Activation::KIND
    }

    pub fn body<B: Body + serde::de::DeserializeOwned>(&self) -> Option<B> {
        (self.record.kind == B::KIND).then(|| serde_json::from_str(self.record.body.get()).ok())?
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        self.active.as_deref()?.as_ref().ok()
    }

    /// The text is searched first, since parsing every payload would take long.
    pub fn claims_session(&self, id: &str) -> bool {
        let written = serde_json::Value::from(id).to_string();
        self.entry.payload.as_ref().is_some_and(|text| text.contains(&written))
            && self.payload().is_some_and(|payload| payload.call.claims.session.as_deref() == Some(id))
    }

    /// Nothing if it was erased, not exported, or edited.
    pub fn payload(&self) -> Option<Payload<'static>> {
        serde_json::from_str(self.entry.payload.as_deref().filter(|_| self.entry.payload_fits(&self.record))?).ok()
    }
}

/// An agent, or one of its tasks: whatever has lists of its own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Holder {
    pub agent: String,
    pub task: Option<String>,
}

impl Holder {
    /// The agent, and then the task if there is one. A call must pass the lists of both.
    pub(crate) fn of(agent: &str, task: Option<&str>) -> impl Iterator<Item = Self> {
        let tasks = std::iter::once(None).chain(task.map(Some));
        tasks.map(move |task| Self { agent: agent.to_owned(), task: task.map(str::to_owned) })
    }

    pub(crate) fn all(bundle: &Bundle) -> impl Iterator<Item = Self> {
        bundle.agents().flat_map(|agent| {
            let tasks = std::iter::once(None).chain(agent.task_names().map(|task| Some(task.to_owned())));
            tasks.map(|task| Self { agent: agent.name.clone(), task })
        })
    }

    pub(crate) fn grants<'a>(&self, bundle: &'a Bundle) -> Option<Grants<'a>> {
        bundle.grants(&self.agent, self.task.as_deref())
    }

    /// The keys of its table in the manifest.
    pub(crate) fn table(&self) -> Vec<&str> {
        ["agent", &self.agent].into_iter().chain(self.task.iter().flat_map(|task| ["task", task])).collect()
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.agent)?;
        self.task.iter().try_for_each(|task| write!(f, ", task {task}"))
    }
}

pub(crate) fn check_agent(bundle: &Bundle, agent: &str) -> Result<(), String> {
    bundle.check_caller(&Caller { agent: agent.to_owned(), user: Some(String::new()), task: None })
}
