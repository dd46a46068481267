//! A caller's state under a bundle that was never live.
//!
//! A call that the record denied has no result, and one whose facts were never gathered has no certain decision. From then
//! on the state is known only to lie between two bounds, and a decision is known only if it is the same for both.

use crate::data::{self, budget};
use crate::manifest::Label;
use crate::{Bundle, Case, DataFindings, Decision, Findings, Moment, Reason, Recalled, ResultFindings, State, Tool};
use crate::{decide, risk, scope, settle};

#[derive(Debug, Clone)]
pub struct Bounds {
    /// As if nothing that is in doubt had happened.
    least: State,
    /// As if all of it had, with the largest results. Absent while nothing is in doubt.
    most: Option<State>,
}

pub struct Forecast {
    /// Under the lower bound.
    pub decision: Decision,
    /// Whether every possible state gives the same `allow`, `deny` or `pending`.
    pub certain: bool,
    pub may_run: bool,
}

impl Bounds {
    pub fn exactly(state: State) -> Self {
        Self { least: state, most: None }
    }

    /// For an operator's act, which holds whatever the state is.
    pub fn change(&mut self, change: impl Fn(&mut State)) {
        std::iter::once(&mut self.least).chain(&mut self.most).for_each(change);
    }

    /// `case.state` is not read. `worst` is what the store might hold instead of `case.recalled`, and `unless` is a
    /// refusal that the call might meet in place of any other decision, because its facts are guessed.
    pub fn decide(&mut self, bundle: &Bundle, case: &Case<'_>, worst: &Recalled, unless: Option<Reason>) -> Forecast {
        let (decision, least) = decide(bundle, &Case { state: &self.least, ..*case });
        // These come before anything that a guessed fact bears on.
        let unless = unless.filter(|_| decision.trace.verdict(crate::Gate::Schema) == Some(crate::Verdict::Pass));
        if self.most.is_none() && unless.is_none() && worst == case.recalled {
            self.least = least;
            return Forecast { may_run: decision.refusal.is_none(), decision, certain: true };
        }
        let upper = Case { state: self.most.as_ref().unwrap_or(&self.least), recalled: worst, ..*case };
        let (other, most) = decide(bundle, &upper);
        let mut reasons = vec![decision.reason(), other.reason()];
        // A rule may want one label and not another, so no single order of states covers labels.
        for labels in self.label_sets() {
            for bound in [Case { state: &self.least, ..*case }, upper] {
                let state = State { labels: labels.iter().copied().collect(), ..bound.state.clone() };
                reasons.push(decide(bundle, &Case { state: &state, ..bound }).0.reason());
            }
        }
        reasons.extend(unless.into_iter().flat_map(|refusal| [refusal, Reason::Allowed]));
        let (certain, may_run) =
            (reasons.iter().all(|reason| reason.word() == decision.word()), reasons.contains(&Reason::Allowed));
        (self.least, self.most) = if reasons.iter().all(|reason| *reason == decision.reason()) {
            (least, Some(most))
        } else {
            (self.least.entered(case.now), Some(at_most(bundle, &upper, &reasons)))
        };
        self.most.take_if(|most| *most == self.least);
        Forecast { decision, certain, may_run }
    }

    /// For a call of which only the tool is known: it may have run, with any result, or been refused.
    pub fn blur(&mut self, bundle: &Bundle, tool: Option<&Tool>, now: Moment) {
        let mut most = self.most.as_ref().unwrap_or(&self.least).entered(now);
        self.least = self.least.entered(now);
        risk::suspect(bundle, &mut most, now);
        let upstream = tool.and_then(|tool| bundle.manifest().upstream.get(tool.upstream.as_str()));
        let found = DataFindings {
            sensitive: upstream.is_some_and(|entry| !entry.sensitive_tables.is_empty()),
            ..DataFindings::default()
        };
        tool.into_iter().for_each(|tool| data::label(tool, &found, &mut most));
        self.most = Some(most);
        tool.map(|tool| self.settle_unseen(tool, found.sensitive, now));
    }

    fn label_sets(&self) -> Vec<Vec<Label>> {
        let Some(most) = self.most.as_ref().filter(|most| most.labels != self.least.labels) else { return Vec::new() };
        let certain = vec![self.least.labels.iter().copied().collect()];
        most.labels.difference(&self.least.labels).fold(certain, |sets: Vec<Vec<_>>, label| {
            sets.into_iter().flat_map(|set| [[set.as_slice(), &[*label]].concat(), set]).collect()
        })
    }

    /// Whether a result with these findings is released, if that can be told.
    pub fn settle(&mut self, tool: &Tool, found: &ResultFindings, now: Moment) -> Option<bool> {
        let (verdict, least) = settle(tool, found, &self.least, now);
        let most = self.most.as_ref().map(|most| settle(tool, found, most, now));
        if most.as_ref().is_some_and(|(other, _)| other.is_ok() != verdict.is_ok()) {
            self.settle_up_to(tool, found, now);
            return None;
        }
        (self.least, self.most) = (least, most.map(|(_, most)| most));
        Some(verdict.is_ok())
    }

    /// The same for a result that was never seen.
    pub fn settle_unseen(&mut self, tool: &Tool, sensitive: bool, now: Moment) -> Option<bool> {
        let (rows, bytes) = (tool.data.max_rows.max(tool.data.budget.rows / 4), tool.data.max_bytes);
        let cut_from = sensitive.then_some(u64::MAX);
        let largest = ResultFindings {
            sensitive,
            rows,
            bytes,
            cut_from,
            exposes: tool.may_expose(),
            ..ResultFindings::default()
        };
        self.settle_up_to(tool, &largest, now)
    }

    fn settle_up_to(&mut self, tool: &Tool, found: &ResultFindings, now: Moment) -> Option<bool> {
        let (verdict, mut most) = settle(tool, found, self.most.as_ref().unwrap_or(&self.least), now);
        if verdict.is_err() {
            budget::charge(tool, found, &mut most, now);
            most.labels.extend(found.exposes.then_some(Label::Sensitive));
        }
        self.most = Some(most).filter(|most| *most != self.least);
        verdict.is_ok().then_some(true)
    }
}

/// The state if the call counted both as run and as refused, for whichever of those it may have been.
fn at_most(bundle: &Bundle, case: &Case<'_>, reasons: &[Reason]) -> State {
    let mut state = case.state.entered(case.now);
    risk::decay(bundle, &mut state, case.now);
    if let Some(grant) = scope::grant(bundle, case.call).ok().filter(|_| reasons.contains(&Reason::Allowed)) {
        risk::observe(bundle, case, &mut state);
        scope::limits::charge(&grant, case.facts, &mut state, case.now);
        data::label(grant.tool, &case.findings.data, &mut state);
    }
    reasons.iter().for_each(|reason| risk::remember(bundle, case, *reason, &mut state));
    state
}

impl Tool {
    /// Whether one of its results can change its caller's state, or be withheld for it.
    pub fn may_settle(&self, findings: &Findings) -> bool {
        findings.data.sensitive || self.may_expose()
    }

    fn may_expose(&self) -> bool {
        !self.data.reveals.is_empty() || !self.data.accepts.is_empty()
    }

    /// Whether a result in which the other tool found this would be screened alike by this one.
    pub fn screens_like(&self, other: &Self, found: &ResultFindings) -> bool {
        let settings = |Self { data, .. }: &Self| {
            let charged_by_size =
                found.rows == (found.bytes / data::screen::BYTES_PER_ROW).min(other.data.budget.rows / 4);
            (
                data.caps_rows,
                data.caps_bytes,
                data.max_rows,
                data.max_bytes,
                charged_by_size.then_some(data.budget.rows),
            )
        };
        (&self.data.reveals, &self.data.accepts, settings(self))
            == (&other.data.reveals, &other.data.accepts, settings(other))
    }

    /// The most rows and bytes of a result that are released.
    pub fn caps_when(&self, sensitive: bool) -> (u64, u64) {
        let cap = |set: bool, cap| if set || sensitive || self.runs.is_some() { cap } else { u64::MAX };
        (cap(self.data.caps_rows, self.data.max_rows), cap(self.data.caps_bytes, self.data.max_bytes))
    }
}

impl Bundle {
    /// Whether this bundle's tool may show a value of this class that the other's masks.
    pub fn may_unmask(&self, tool: &Tool, (other, other_tool): (&Self, &Tool), class: &str) -> bool {
        let (own, old) = (&self.manifest().detect, &other.manifest().detect);
        let kept = |field| own.fields.get(class).is_some_and(|fields| fields.contains(field));
        tool.data
            .reveals
            .iter()
            .any(|exception| exception.class == class && !other_tool.data.reveals.contains(exception))
            || old.patterns.get(class).is_some_and(|pattern| own.patterns.get(class) != Some(pattern))
            || !old.fields.get(class).into_iter().flatten().all(kept)
    }
}
