//! One commit: what is written in it, and who is told what afterwards.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use callgate_policy::{Caller, Case, Decision, EVALUATOR, Reason, Refusal, decide_in_laps, settle};

use super::queue::{Queue, Settling, Work};
use super::states::States;
use super::{Answer, Decided, Ended, Settlement, Submission};
use crate::chain::{Extras, Transaction};
use crate::payload::Salt;
use crate::people::approvals;
use crate::record::{self, Links, RecordId, Status};
use crate::{Error, Payload, Permit, Phase, Store, Timings, vault};

pub(super) struct Writer {
    store: Arc<Store>,
    queue: Arc<Queue>,
    work: Work,
    states: States,
}

struct Written {
    decision: Decision,
    record: RecordId,
    salt: Salt,
}

impl Writer {
    pub fn new(store: Arc<Store>, queue: Arc<Queue>) -> Self {
        Self { store, queue, work: Work::default(), states: States::default() }
    }

    pub fn run(mut self) {
        while self.queue.take(&mut self.work) {
            self.commit();
        }
        // Permits that nobody collected leave outcomes behind, hence the second round.
        for _ in 0..2 {
            if !self.work.is_empty() {
                self.commit();
            }
            self.queue.take(&mut self.work);
        }
    }

    fn commit(&mut self) {
        let (began, mut written, timings) = (Instant::now(), None, &self.queue.timings);
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            self.store.chain.lock().transaction(|log| {
                write(log, &self.work, &mut self.states, timings).inspect(|_| written = Some(Instant::now()))
            })
        }));
        if let Some(written) = written {
            timings.flushes.observe(written.elapsed().as_secs_f64());
            timings.commits.observe(began.elapsed().as_secs_f64());
        }
        let disk_is_full = matches!(&attempt, Ok(Err(error)) if error.is_disk_full());
        let result = attempt
            .map_err(|_| "the log's writer failed".to_owned())
            .and_then(|result| result.map_err(|error| error.to_string()));
        if result.is_err() {
            self.states = States::default();
        }
        self.note_health(result.as_ref().err());
        match result {
            Ok((verdicts, said, written)) => {
                self.work.utterances.drain(..).zip(said).for_each(|((_, answer), id)| drop(answer.send(Ok(id))));
                self.work.outcomes.clear();
                self.work
                    .settlings
                    .drain(..)
                    .zip(verdicts)
                    .for_each(|(settling, verdict)| drop(settling.verdict.send(verdict)));
                for ((submission, answer), written) in self.work.calls.drain(..).zip(written) {
                    // If the caller has left, the permit is dropped here and records that the call did not run.
                    if let Err(Answer::Decided(decided)) = answer.send(conclude(submission, written, &self.queue))
                        && decided.decision.refusal.is_none()
                        && decided.permit.is_none()
                    {
                        let outcome = record::Outcome::caller_left();
                        self.queue.push_outcome(Ended { decision: decided.record, outcome, result: None });
                    }
                }
            }
            Err(cause) => {
                // Their callers learn from the closed channel that the result is withheld.
                let withheld = |Settling { ended, .. }| Ended {
                    outcome: ended.outcome.withheld(Reason::RecordUnavailable),
                    ..ended
                };
                self.work.outcomes.extend(self.work.settlings.drain(..).map(withheld));
                if disk_is_full {
                    // They would take the first room that is freed, or keep every later commit from fitting.
                    self.work.outcomes.iter_mut().for_each(|ended| ended.result = None);
                }
                self.work.utterances.drain(..).for_each(|(_, answer)| drop(answer.send(Err(cause.clone()))));
                self.work.calls.drain(..).for_each(|(_, answer)| drop(answer.send(Answer::Unavailable(cause.clone()))))
            }
        }
        self.work.rejections.clear();
    }

    fn note_health(&self, fault: Option<&String>) {
        let mut known = self.queue.fault.lock();
        if known.as_ref() != fault {
            *known = fault.cloned();
            drop(known);
            match fault {
                Some(fault) => tracing::error!("calls are refused, because {fault}"),
                None => tracing::info!("the log can be written again"),
            }
        }
    }
}

/// Whether each settled result may be released, each utterance's record, and each call's decision, or nothing for a call that is stale.
type Committed = (Vec<Result<(), Refusal>>, Vec<RecordId>, Vec<Option<Written>>);

fn write(log: &mut Transaction<'_>, work: &Work, states: &mut States, timings: &Timings) -> Result<Committed, Error> {
    let settling = work.settlings.iter().map(|settling| &settling.settlement.caller);
    states.begin(log, work.calls.iter().map(|(submission, _)| &submission.call.caller).chain(settling))?;
    let epoch = log.epoch();
    // Outcomes go first, so that a decision's signature covers them and they need none of their own.
    let covered = !work.rejections.is_empty()
        || !work.utterances.is_empty()
        || work.calls.iter().any(|(call, _)| call.epoch == epoch);
    let mut left = work.outcomes.len() + work.settlings.len();
    let mut link = |decision| {
        left -= 1;
        Extras::linked_to(decision, covered || left > 0)
    };
    for ended in &work.outcomes {
        if ended.outcome.status == Status::NotRun {
            approvals::refund(log, ended.decision.seq)?;
        }
        ended.append(log, &ended.outcome, link(&ended.decision))?;
    }
    let verdicts =
        work.settlings.iter().map(|settling| write_settled(log, settling, link(&settling.ended.decision), states));
    let verdicts = verdicts.collect::<Result<_, _>>()?;
    for (rejection, detail, _) in &work.rejections {
        let payload = serde_json::json!({ "salt": log.salt()?.as_str(), "message": detail });
        log.append_with_payload(rejection, Extras::default(), &payload)?;
    }
    let said = work.utterances.iter().map(|(utterance, _)| utterance.append(log)).collect::<Result<_, _>>()?;
    let written = work
        .calls
        .iter()
        .map(|(call, _)| (call.epoch == epoch).then(|| write_decision(log, call, states, timings)).transpose());
    let written = written.collect::<Result<_, _>>()?;
    states.save(log, work.calls.is_empty() && work.settlings.is_empty()).map(|()| (verdicts, said, written))
}

fn write_settled(
    log: &mut Transaction<'_>,
    settling: &Settling,
    extras: Extras,
    states: &mut States,
) -> Result<Result<(), Refusal>, Error> {
    let Settlement { bundle, caller, tool, file, issued } = &*settling.settlement;
    let slot = states.read(caller)?;
    let (session, mut outcome) =
        (slot.session.clone(), record::Outcome { state: Some(slot.version), ..settling.ended.outcome.clone() });
    let tool = bundle.tool(tool).ok_or_else(|| Error::Damaged("a result came from no tool".to_owned()))?;
    let (verdict, next) = settle(tool, &outcome.findings, &slot.state, bundle.moment(log.now()));
    states.update(log, caller, next)?;
    match &verdict {
        Ok(()) => vault::keep(log, &session, issued, file.as_deref())?,
        Err(refusal) => outcome = outcome.withheld(refusal.reason),
    }
    settling.ended.append(log, &outcome, extras).map(|()| verdict)
}

fn write_decision(
    log: &mut Transaction<'_>,
    submission: &Submission,
    states: &mut States,
    timings: &Timings,
) -> Result<Written, Error> {
    let Submission { bundle, call, facts, findings, .. } = submission;
    let (now, salt) = (bundle.moment(log.now()), log.salt()?);
    let granted = bundle.granted_tool(call);
    let (recalled, slot) = states.recall(log, submission, granted)?;
    let (mut decision, next) = decide_in_laps(
        bundle,
        &Case { call, facts, findings, state: &slot.state, recalled: &recalled, now },
        &mut timings.laps(Phase::Decide),
    );
    if let Some((step, tool)) = decision.step.as_mut().zip(granted) {
        approvals::take_step(log, step, (&slot.session, tool), submission, &recalled)?;
    }
    let Caller { agent, task, .. } = &*call.caller;
    let asked_for = || Some(call.tool.as_str()).filter(|name| is_tool_name(name, &call.caller));
    let body = record::Decision {
        agent: agent.into(),
        decision: decision.word().into(),
        door: submission.door,
        evaluator: EVALUATOR,
        gates: decision.trace,
        outcome: (submission.door.delegates() && decision.refusal.is_none()).then_some(Status::Delegated),
        policy: (&**bundle.version()).into(),
        reason: decision.reason(),
        risk: decision.risk,
        rules: decision.rules.as_slice().into(),
        session: slot.session.as_str().into(),
        state: Some(slot.version).filter(|version| *version > 0),
        task: task.as_deref().map(Into::into),
        token: submission.token.as_deref().map(Into::into),
        tool: granted.or_else(|| bundle.named_tool(call)).map(|tool| &*tool.id).or_else(asked_for).map(Into::into),
        user: slot.user.as_deref().map(Into::into),
    };
    let payload = Payload {
        salt: salt.as_str().into(),
        call: Cow::Borrowed(call),
        facts: Cow::Borrowed(facts),
        findings: Cow::Borrowed(findings),
        state: Cow::Borrowed(&slot.state),
        recalled: Cow::Borrowed(&recalled),
        now,
        message: decision.refusal.as_ref().map(|refusal| refusal.message.as_str().into()),
    };
    let links = Links {
        approval: decision.approval().map(str::to_owned),
        decision: None,
        exchange: call.claims.exchange.clone(),
    };
    let record = log.append_with_payload(&body, Extras::linked(links), &payload)?;
    states.update(log, &call.caller, next)?;
    if let Some(tool) = granted.filter(|_| decision.refusal.is_none()) {
        states.learn(log, submission, tool)?;
    }
    Ok(Written { decision, record, salt })
}

/// A record cannot be erased, so it quotes a caller's text only where that is plainly a tool's name: with no
/// long number, and not its user's.
fn is_tool_name(text: &str, caller: &Caller) -> bool {
    text.len() <= 64
        && text.bytes().filter(u8::is_ascii_digit).count() <= 4
        && caller.user.as_ref().is_none_or(|user| !text.to_lowercase().contains(&user.to_lowercase()))
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn conclude(submission: Box<Submission>, written: Option<Written>, queue: &Arc<Queue>) -> Answer {
    let Some(Written { decision, record, salt }) = written else { return Answer::Stale(submission) };
    let (permit, submission) = match decision.refusal.is_none() && !submission.door.delegates() {
        true => (Some(Permit::new(submission, record.clone(), salt, Arc::clone(queue))), None),
        false => (None, Some(submission)),
    };
    Answer::Decided(Box::new(Decided { decision, record, permit, submission }))
}
