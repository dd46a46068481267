//! The bounded queue between the front doors and the writer's thread.

use std::time::{Duration, Instant};

use callgate_policy::Refusal;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::ended::Allowance;
use super::{Answer, Ended, Settlement, Submission};
use crate::Utterance;
use crate::record::{RecordId, Rejection};

const MAX_WAITING: usize = 16_384;

/// Fewer calls than this are not worth a second flush.
const MIN_SHARE: usize = 16;

/// How long an outcome waits for a commit that it can share.
const OUTCOME_DELAY: Duration = Duration::from_millis(40);

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    wake: Condvar,
    pub(super) results: Allowance,
    pub(super) timings: crate::Timings,
    pub(super) fault: Mutex<Option<String>>,
}

#[derive(Default)]
struct State {
    work: Work,
    /// The writer has set no alarm, so even an outcome must wake it.
    asleep: bool,
    closed: bool,
    last_batch: usize,
}

#[derive(Default)]
pub(super) struct Work {
    pub outcomes: Vec<Ended>,
    pub settlings: Vec<Settling>,
    pub rejections: Vec<(Rejection, String, oneshot::Sender<()>)>,
    pub utterances: Vec<(Utterance, oneshot::Sender<Result<RecordId, String>>)>,
    pub calls: Vec<(Box<Submission>, oneshot::Sender<Answer>)>,
}

/// An outcome that must be on disk before its result is released.
pub(crate) struct Settling {
    pub ended: Ended,
    pub settlement: Box<Settlement>,
    pub verdict: oneshot::Sender<Result<(), Refusal>>,
}

impl Work {
    fn is_urgent(&self) -> bool {
        !self.calls.is_empty()
            || !self.rejections.is_empty()
            || !self.settlings.is_empty()
            || !self.utterances.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.is_urgent() && self.outcomes.is_empty()
    }
}

impl Queue {
    pub(super) fn push_call(
        &self,
        submission: Box<Submission>,
        answer: oneshot::Sender<Answer>,
    ) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        if state.closed {
            return Err("callgate is shutting down");
        }
        if state.work.calls.len() >= MAX_WAITING {
            return Err("too many calls are waiting for the log");
        }
        state.work.calls.push((submission, answer));
        drop(state);
        self.wake.notify_one();
        Ok(())
    }

    pub(super) fn push_rejection(&self, rejection: Rejection, detail: String, recorded: oneshot::Sender<()>) {
        let mut state = self.state.lock();
        if state.work.rejections.len() < MAX_WAITING {
            state.work.rejections.push((rejection, detail, recorded));
        }
        drop(state);
        self.wake.notify_one();
    }

    pub(super) fn push_utterance(&self, utterance: Utterance, recorded: oneshot::Sender<Result<RecordId, String>>) {
        let mut state = self.state.lock();
        if !state.closed && state.work.utterances.len() < MAX_WAITING {
            state.work.utterances.push((utterance, recorded));
        }
        drop(state);
        self.wake.notify_one();
    }

    /// There is at most one outcome for each permit, and no permit while the log is down, so these need no bound.
    pub(crate) fn push_outcome(&self, ended: Ended) {
        let mut state = self.state.lock();
        state.work.outcomes.push(ended);
        if state.asleep {
            self.wake.notify_one();
        }
    }

    pub(crate) fn push_settling(&self, settling: Settling) {
        self.state.lock().work.settlings.push(settling);
        self.wake.notify_one();
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.wake.notify_one();
    }

    /// Waits for work and adds it to `work`, which may hold outcomes that could not be written before. Returns false
    /// once the queue is closed and this was the last of it.
    pub(super) fn take(&self, work: &mut Work) -> bool {
        let mut state = self.state.lock();
        let retrying = !work.outcomes.is_empty();
        let mut alarm = Instant::now() + if retrying { Duration::from_secs(1) } else { OUTCOME_DELAY };
        while !state.work.is_urgent() && !state.closed {
            if !self.wake.wait_until(&mut state, alarm).timed_out() {
                continue;
            }
            if retrying || state.work.is_urgent() || state.closed || !state.work.outcomes.is_empty() {
                break;
            }
            state.asleep = true;
            self.wake.wait(&mut state);
            state.asleep = false;
            alarm = Instant::now() + OUTCOME_DELAY;
        }
        work.outcomes.append(&mut state.work.outcomes);
        work.settlings.append(&mut state.work.settlings);
        work.utterances.append(&mut state.work.utterances);
        work.rejections.append(&mut state.work.rejections);
        // Callers that wait for their answers tend to gather into one large batch, during which the front doors have
        // nothing to do. Two batches of like size keep both sides busy.
        let waiting = state.work.calls.len();
        let share =
            if state.closed { waiting } else { (waiting + state.last_batch).div_ceil(2).max(MIN_SHARE).min(waiting) };
        state.last_batch = share;
        work.calls.extend(state.work.calls.drain(..share));
        !state.closed
    }
}
