//! The history as it would have gone under another bundle: the same calls, times and operators' acts, with each caller's
//! state folded anew.

use std::sync::Arc;

use callgate_ledger::record::{self, Action, Outcome};
use callgate_ledger::{Freeze, Payload};
use callgate_policy::{
    Bounds, Bundle, Call, Case, Decision, Frozen, Moment, Profile, Reason, Recalled, Refusal, ResultFindings,
    Screening, State, Tool, screen,
};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::inspected::Inspected;
use super::results::Shown;

/// Why a decision cannot be told.
pub(super) const ERASED: &str = "the payload was erased";
pub(super) const EARLIER: &str = "it depends on earlier results that never existed, or were not kept";

#[derive(Default)]
pub(super) struct World {
    /// By pseudonym. A session that is absent has gone exactly as recorded.
    sessions: HashMap<String, Session>,
    /// By agent: what it surely used and what it may have. With none, the record's word on anomalies is taken.
    profiles: HashMap<String, Option<(Profile, Profile)>>,
    /// Some calls were not seen, so no profile can be built.
    pub partial: bool,
    /// Requests for approval that this world would not have opened.
    void: HashSet<String>,
    frozen_tools: Vec<String>,
}

struct Session {
    bounds: Bounds,
    /// It may hold other placeholders than it did.
    read_otherwise: bool,
}

pub(super) struct Foreseen {
    pub decision: Decision,
    /// With one, the decision is only a guess.
    pub doubt: Option<&'static str>,
    /// The call surely runs, and its result bears on the state.
    pub flight: Option<Flight>,
}

/// An allowed call whose outcome is still to come.
pub(super) struct Flight {
    pub bundle: Arc<Bundle>,
    pub tool: Arc<str>,
    sensitive: bool,
    columns: Vec<String>,
}

impl World {
    /// Gives nothing where the decision is the recorded one, because the bundle and the state are.
    pub fn decide(
        &mut self,
        (record, approval): (&record::Decision<'_>, Option<&str>),
        payload: &Payload<'_>,
        inspected: &Inspected,
    ) -> Option<Foreseen> {
        let (bundle, findings) = (&inspected.bundle, inspected.findings(payload));
        let (tool, ran) = (bundle.granted_tool(&payload.call), record.reason == Reason::Allowed);
        if !self.sessions.contains_key(&*record.session) {
            if inspected.is_recorded {
                self.learn(record, inspected, payload, tool.filter(|_| ran), true);
                return None;
            }
            let session = Session { bounds: Bounds::exactly(payload.state.as_ref().clone()), read_otherwise: false };
            self.sessions.insert(record.session.to_string(), session);
        }
        let (recalled, worst) = self.recall(record, payload, inspected, tool);
        let unnamed = payload.call.claims.approval.as_ref().filter(|id| self.void.contains(*id)).map(|_| {
            let mut call = Call::clone(&payload.call);
            call.claims.approval = None;
            call
        });
        let session = self.sessions.get_mut(&*record.session)?;
        let (call, now) = (unnamed.as_ref().unwrap_or(&payload.call), moment(bundle, payload.now.unix_ms));
        let case = Case { call, facts: inspected.facts(payload), findings, recalled: &recalled, now, ..payload.case() };
        let stale = (session.read_otherwise && !case.facts.placeholders.is_empty())
            .then_some((EARLIER, Reason::DlpPlaceholder));
        let gap = inspected.gap.or(stale);
        let forecast = session.bounds.decide(bundle, &case, worst.as_ref().unwrap_or(&recalled), gap.map(|gap| gap.1));
        let runs = forecast.certain && forecast.may_run;
        session.read_otherwise |= runs != ran || !forecast.certain;
        let mut flight = None;
        if let Some(tool) = tool.filter(|_| forecast.may_run && !record.door.delegates()) {
            if runs && ran {
                let (bundle, sensitive, columns) =
                    (Arc::clone(bundle), findings.data.sensitive, findings.identity_columns());
                flight = Some(Flight { bundle, tool: Arc::clone(&tool.id), sensitive, columns });
            } else if tool.may_settle(findings) {
                session.bounds.settle_unseen(tool, findings.data.sensitive, now);
            }
        }
        self.learn(record, inspected, payload, tool.filter(|_| forecast.may_run), runs);
        let opened = approval.filter(|id| payload.recalled.request.as_ref().is_none_or(|request| request.id != *id));
        if record.reason == Reason::ApprovalPending && forecast.decision.reason() != Reason::ApprovalPending {
            self.void.extend(opened.map(str::to_owned));
        } else if record.reason == Reason::ApprovalPending {
            approval.map(|id| self.void.remove(id));
        }
        let doubt = (!forecast.certain).then(|| gap.map_or(EARLIER, |gap| gap.0));
        Some(Foreseen { decision: forecast.decision, doubt, flight })
    }

    /// What the store would hold, and what it might hold instead.
    fn recall(
        &self,
        record: &record::Decision<'_>,
        payload: &Payload<'_>,
        inspected: &Inspected,
        tool: Option<&Tool>,
    ) -> (Recalled, Option<Recalled>) {
        let mut recalled = Recalled { inbox_full: false, ..payload.recalled.as_ref().clone() };
        recalled.request.take_if(|request| self.void.contains(&request.id));
        recalled.passes.retain(|pass| !self.void.contains(&pass.id));
        let Some(tool) = tool else { return (recalled, None) };
        let frozen = self.frozen_tools.iter().any(|name| Freeze::names_tool(name, &tool.id));
        recalled.frozen = recalled.frozen.or(frozen.then_some(Frozen::Tool));
        let Some((sure, possible)) = self.profiles.get(&*record.agent).and_then(Option::as_ref) else {
            return (recalled, None);
        };
        let (bundle, findings) = (&inspected.bundle, inspected.findings(payload));
        let reading = |formed: &Profile, known: &Profile| {
            let profiled = formed.is_formed(bundle);
            (profiled, profiled.then(|| known.novelty(tool, findings)).flatten())
        };
        let (best, worst) = (reading(sure, possible), reading(possible, sure));
        let worst = (worst != best).then(|| Recalled { profiled: worst.0, novel: worst.1, ..recalled.clone() });
        (Recalled { profiled: best.0, novel: best.1, ..recalled }, worst)
    }

    fn learn(
        &mut self,
        record: &record::Decision<'_>,
        inspected: &Inspected,
        payload: &Payload<'_>,
        tool: Option<&Tool>,
        surely: bool,
    ) {
        if !self.profiles.contains_key(&*record.agent) {
            self.profiles.insert(record.agent.to_string(), (!self.partial).then(Default::default));
        }
        if let Some((tool, (sure, possible))) = tool.zip(self.profiles.get_mut(&*record.agent).and_then(Option::as_mut))
        {
            for profile in std::iter::once(possible).chain(surely.then_some(sure)) {
                profile.learn(&inspected.bundle, tool, inspected.findings(payload));
            }
        }
    }

    /// For a decision that cannot be read.
    pub fn lose(&mut self, record: &record::Decision<'_>, bundle: &Bundle, unix_ms: i64) {
        if let Some(session) = self.sessions.get_mut(&*record.session) {
            session.read_otherwise = true;
            session.bounds.blur(bundle, record.tool.as_ref().and_then(|id| bundle.tool(id)), moment(bundle, unix_ms));
        }
        self.profiles.insert(record.agent.to_string(), None);
    }

    pub fn settle<'a>(
        &mut self,
        session: &str,
        flight: &'a Flight,
        (recorded, was_sensitive): (&Bundle, bool),
        (outcome, result): (&Outcome, Option<&str>),
        unix_ms: i64,
    ) -> Option<Shown<'a>> {
        let (bundle, now) = (&flight.bundle, moment(&flight.bundle, unix_ms));
        let (tool, bounds) = (bundle.tool(&flight.tool)?, &mut self.sessions.get_mut(session)?.bounds);
        let alike = flight.sensitive == was_sensitive
            && bundle.manifest().detect == recorded.manifest().detect
            && recorded.tool(&flight.tool).is_some_and(|other| tool.screens_like(other, &outcome.findings));
        let screened: Option<Result<ResultFindings, Reason>> = match (outcome.reason, result) {
            (None | Some(Reason::DlpBudget), _) if alike => Some(Ok(outcome.findings.clone())),
            (Some(reason), _) if alike => Some(Err(reason)),
            (_, Some(result)) => {
                let tag = |_: &str, _: &str| "0".repeat(16);
                let how = Screening {
                    tool: Some(tool),
                    sensitive: flight.sensitive,
                    known: &[],
                    columns: &flight.columns,
                    tag: &tag,
                };
                Some(
                    screen(bundle, &how, result)
                        .map(|screened| screened.findings)
                        .map_err(|Refusal { reason, .. }| reason),
                )
            }
            _ => None,
        };
        let released = match &screened {
            Some(Err(_)) => Some(false),
            Some(Ok(found)) if !found.changes_state() => Some(true),
            Some(Ok(found)) => bounds.settle(tool, found, now),
            None => bounds
                .settle_unseen(tool, flight.sensitive, now)
                .filter(|_| outcome.reason.is_none_or(|reason| reason == Reason::DlpBudget)),
        };
        let reason =
            screened.as_ref().and_then(|screened| screened.as_ref().err()).map_or(Reason::DlpBudget, |reason| *reason);
        let verdict = released.map(|released| released.then_some(()).ok_or(reason));
        Some(Shown { bundle, tool, sensitive: flight.sensitive, verdict, found: screened.and_then(Result::ok) })
    }

    pub fn control(&mut self, control: &record::Control, unix_ms: i64) {
        let now = Moment { unix_ms, offset_s: 0 };
        let until = control.until.as_ref().and_then(|time| time.parse().ok()).map_or(0, Timestamp::as_millisecond);
        let change = |state: &mut State| match control.action {
            Action::Elevate => state.elevate(until, now),
            Action::Lower => state.elevated_until_ms = None,
            Action::ResetSession => state.end_session(),
            Action::ResetHistory => state.forgive(),
            Action::Freeze | Action::Unfreeze => {}
        };
        if let Some(session) = control.session.as_ref().and_then(|session| self.sessions.get_mut(session)) {
            session.bounds.change(change);
        }
        if let Some(tool) = &control.tool {
            self.frozen_tools.retain(|name| name != tool);
            self.frozen_tools.extend((control.action == Action::Freeze).then(|| tool.clone()));
        }
    }
}

fn moment(bundle: &Bundle, unix_ms: i64) -> Moment {
    bundle.moment(Timestamp::from_millisecond(unix_ms).unwrap_or_default())
}
