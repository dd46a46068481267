//! Plays calls through the pure steps, and keeps in memory what the store would keep.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use callgate_policy::manifest::Label;
use callgate_policy::{
    Bundle, Call, Caller, Case, Decision, Facts, Findings, Kept, Moment, Person, Profile, Recalled, Refusal, Request,
    RequestStatus, ResolvedPath, Screening, State, Tool, Vote, absolute_path, decide, inspect, normalise_path,
    placeholders_in, screen, settle,
};
use foldhash::HashMap;
use jiff::Timestamp;

use super::case::{Outcome, Step};

/// Monday, 4 January 2027, at 10:00 UTC.
const START_MS: i64 = 1_799_056_800_000;

/// How long an approver seems to have thought, since a hasty one raises the risk.
const THOUGHT_MS: i64 = 60_000;

pub(super) struct Rehearsal<'a> {
    bundle: &'a Bundle,
    now_ms: i64,
    callers: HashMap<Arc<Caller>, Memory>,
    profiles: HashMap<String, Profile>,
}

#[derive(Default)]
struct Memory {
    state: State,
    placeholders: BTreeMap<String, Kept>,
    /// Numbered as they come, so that a later call of the case can name a placeholder.
    tags: RefCell<HashMap<(String, String), usize>>,
}

#[derive(Default)]
pub(super) struct Played {
    pub decision: Decision,
    /// The call was pending at first.
    pub asked: bool,
    pub outcome: Option<Outcome>,
    pub withheld: Option<Refusal>,
    pub masked: BTreeSet<String>,
    /// Before the call.
    pub labels: BTreeSet<Label>,
}

/// Resolves the call's paths that `facts` lacks. Only its text says that a path is a folder.
pub(crate) fn resolve_paths(bundle: &Bundle, call: &Call, facts: &mut Facts, real: &dyn Fn(&str) -> String) {
    let Some(tool) = bundle.granted_tool(call) else { return };
    let Ok((arguments, _)) = tool.prepared(bundle, &call.arguments, facts) else { return };
    let mut wanted = Vec::from_iter(tool.local_paths(&arguments).into_iter().map(|path| (path, false)));
    // Every argument of a script is taken to exist, and a pattern to match only itself.
    for script in tool.scripts(&arguments) {
        for pattern in script.paths.iter().filter(|operand| operand.is_pattern) {
            facts.matches.entry(pattern.path.clone()).or_insert(Some(Vec::new()));
        }
        wanted.extend(
            callgate_policy::touches(&script, &facts.matches)
                .into_iter()
                .map(|touch| (touch.path.clone(), touch.is_entered())),
        );
    }
    for (given, is_entered) in wanted {
        facts.paths.entry(given).or_insert_with_key(|given: &String| {
            let folder = is_entered || matches!(given.rsplit('/').next(), Some("" | "." | ".." | "~"));
            let real = normalise_path(&real(&absolute_path(given, bundle.site())?));
            Ok(ResolvedPath { real, aliases: Vec::new(), link: None, folder })
        });
    }
}

impl<'a> Rehearsal<'a> {
    pub fn new(bundle: &'a Bundle) -> Self {
        Self { bundle, now_ms: START_MS, callers: HashMap::default(), profiles: HashMap::default() }
    }

    pub fn play(&mut self, step: &Step) -> Played {
        let (bundle, call) = (self.bundle, &step.call);
        let start = step.time.map_or(self.now_ms, Timestamp::as_millisecond);
        self.now_ms = start.saturating_add(step.wait.map_or(0, |wait| wait.millis()));
        let now = bundle.moment(Timestamp::from_millisecond(self.now_ms).unwrap_or(Timestamp::MAX));
        let (memory, tool) = (self.callers.entry(Arc::clone(&call.caller)).or_default(), bundle.granted_tool(call));
        if let Some(span) = step.elevate {
            memory.state.elevate(now.unix_ms.saturating_add(span.millis()), now);
        }
        if !step.labels.is_empty() {
            memory.state = memory.state.at(now);
            memory.state.labels.extend(&step.labels);
        }
        let kept = |name: &str| Some((name.to_owned(), memory.placeholders.get(name)?.clone()));
        let mut facts = Facts {
            delegated: tool.is_some_and(|tool| tool.in_process),
            received_ms: Some(now.unix_ms),
            placeholders: placeholders_in(&call.arguments).into_iter().filter_map(kept).collect(),
            ..Facts::default()
        };
        resolve_paths(bundle, call, &mut facts, &str::to_owned);
        let (findings, mut recalled) = (inspect(bundle, call, &facts), Recalled::default());
        let profile = self.profiles.entry(call.caller.agent.clone()).or_default();
        tool.inspect(|tool| profile.recall(bundle, tool, &findings, &mut recalled));
        let mut played = Played { labels: memory.state.at(now).labels, ..Played::default() };
        loop {
            let case =
                Case { call, facts: &facts, findings: &findings, state: &memory.state, recalled: &recalled, now };
            (played.decision, memory.state) = decide(bundle, &case);
            match (&played.decision.step, &step.approve) {
                (Some(callgate_policy::Step::Open(request)), Some(names)) if !played.asked => {
                    recalled.request = Some(answered(bundle, &call.caller, request, names).into());
                    played.asked = true;
                }
                _ => break,
            }
        }
        let Some(tool) = tool.filter(|_| played.decision.refusal.is_none()) else { return played };
        profile.learn(bundle, tool, &findings);
        if let Some(result) = &step.result {
            (played.outcome, played.masked) = match memory.release(bundle, (tool, &facts, &findings), result, now) {
                Ok((outcome, masked)) => (Some(outcome), masked),
                Err(refusal) => return Played { outcome: Some(Outcome::Withheld), withheld: Some(refusal), ..played },
            };
        }
        played
    }
}

impl Memory {
    fn release(
        &mut self,
        bundle: &Bundle,
        (tool, facts, findings): (&Tool, &Facts, &Findings),
        result: &str,
        now: Moment,
    ) -> Result<(Outcome, BTreeSet<String>), Refusal> {
        let files: Vec<_> = tool.files(findings).collect();
        let in_files = self.placeholders.values().filter(|kept| kept.origins.iter().any(|file| files.contains(file)));
        let known: Vec<_> = facts.placeholders.values().chain(in_files).map(|kept| kept.masked.clone()).collect();
        let tag = |class: &str, value: &str| {
            let mut tags = self.tags.borrow_mut();
            let next = tags.len() + 1;
            format!("{:04}", tags.entry((class.to_owned(), value.to_owned())).or_insert(next))
        };
        let (sensitive, columns) = (findings.data.sensitive, &findings.identity_columns());
        let screened =
            screen(bundle, &Screening { tool: Some(tool), sensitive, known: &known, columns, tag: &tag }, result)?;
        let (verdict, next) = settle(tool, &screened.findings, &self.state, now);
        self.state = next;
        verdict?;
        for (name, masked) in screened.issued {
            let kept = self.placeholders.entry(name).or_insert(Kept { masked, issued_ms: 0, origins: Vec::new() });
            kept.issued_ms = now.unix_ms;
            kept.origins.extend(tool.origin(findings));
        }
        let outcome = if screened.findings.cut_from.is_some() { Outcome::Cut } else { Outcome::Ok };
        Ok((outcome, screened.findings.masked.into_keys().collect()))
    }
}

/// The request once these people have approved it, or with no names, everyone who could.
fn answered(bundle: &Bundle, caller: &Caller, request: &Request, names: &[String]) -> Request {
    let person = |name: String| Person { name, local: false, groups: bundle.manifest().provider_groups().to_vec() };
    let mut people: Vec<_> = names.iter().cloned().map(person).collect();
    if people.is_empty() {
        let most = request.asks.iter().map(|ask| ask.quorum.approvers.get()).max().unwrap_or_default();
        people.extend(bundle.manifest().user.keys().map(|name| person(name.get_ref().clone())));
        people.extend((0..most).map(|number| person(format!("approver {number}"))));
        people.push(Person { name: "whoever holds the keys".to_owned(), local: true, groups: Vec::new() });
    }
    let votes = people.into_iter().map(|by| Vote { by, at_ms: request.opened_ms, for_ms: None }).collect();
    let request = Request { votes, opened_ms: request.opened_ms - THOUGHT_MS, ..request.clone() };
    let status = if request.answers(&request.asks, bundle, caller) { RequestStatus::Approved } else { request.status };
    Request { status, ..request }
}
