//! The one path from any front door to a tool: prepare, inspect, decide and record, dispatch.

mod auth;
mod live;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::record::{Door, Rejection};
use callgate_ledger::{Answer, Decided, Ledger, Store, Submission};
use callgate_mcp::Listener;
use callgate_policy::{Bundle, Call, Caller, Decision, Facts, Findings, Reason, Refusal, Tool, inspect};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::auth::{Identity, Rejected};
pub(crate) use self::live::Live;
pub use self::reply::{Judged, Ran};
use crate::{Error, resolve};

/// How long a list of tools waits for a slow upstream before it shows that upstream's tools as pinned.
const LIST_PATIENCE: Duration = Duration::from_secs(3);

pub struct Gate {
    ledger: Ledger,
    live: RwLock<Arc<Live>>,
    /// Told whenever some caller's list of tools may have changed.
    changed: watch::Sender<()>,
    failures: Mutex<auth::Failures>,
}

impl Gate {
    /// Validates the bundle, records it as the active one, and starts the log's writer.
    pub fn open(bundle: Bundle, store: Store, operator: &str) -> Result<Arc<Self>, Error> {
        activate(&bundle, &store, operator)?;
        let changed = watch::Sender::default();
        let live = Live::first(bundle, &store, &changed)?;
        let gate = Arc::new(Self {
            ledger: Ledger::start(store)?,
            live: RwLock::new(Arc::new(live)),
            changed,
            failures: Mutex::default(),
        });
        tokio::spawn(Self::keep_current(Arc::downgrade(&gate)));
        Ok(gate)
    }

    /// Judges a call, records the decision and, if it is allowed and the door runs tools, runs it.
    pub async fn call(
        &self,
        identity: &Identity,
        door: Door,
        call: Call,
        listener: Option<&Listener>,
    ) -> Result<Judged, Rejected> {
        let mut live = self.live();
        let (bundle, token) = (Arc::clone(&live.bundle), identity.token_id());
        let (facts, findings) = (Facts::default(), Findings::default());
        let mut submission = Box::new(Submission { bundle, epoch: live.epoch, door, token, call, facts, findings });
        loop {
            self.confirm(identity, &live, door)?;
            let upstream = live.prepare(&mut submission).await;
            let policy = Arc::clone(live.bundle.version());
            match self.ledger.decide(submission).await {
                Answer::Decided(decided) => {
                    let Decided { decision, record, permit } = *decided;
                    let ran = match permit {
                        Some(permit) => Some(reply::run(upstream, permit, listener).await),
                        None => None,
                    };
                    return Ok(Judged { decision, record: Some(record), policy, ran });
                }
                Answer::Unavailable(cause) => return Ok(unrecorded(&cause, policy)),
                Answer::Stale(stale) => match self.refresh() {
                    Ok(fresh) => (live, submission) = (fresh, stale),
                    Err(error) => return Ok(unrecorded(&error.to_string(), policy)),
                },
            }
        }
    }

    /// Calls `show` with the tools that a caller can use now.
    pub(crate) async fn tools<T>(
        &self,
        identity: &Identity,
        door: Door,
        show: impl FnOnce(&Bundle, Vec<&Tool>) -> T,
    ) -> Result<T, Rejected> {
        let live = self.current(identity, door)?;
        let deadline = Instant::now() + LIST_PATIENCE;
        let upstreams = live.upstreams_of(&identity.caller);
        upstreams.iter().for_each(|upstream| upstream.refresh());
        for upstream in upstreams {
            drop(timeout_at(deadline, upstream.settle()).await);
        }
        Ok(show(&live.bundle, live.usable_tools(&identity.caller)))
    }

    /// Starts the upstreams that a caller, or with none any agent, can reach, so that the first call need not.
    pub fn warm(&self, caller: Option<&Caller>) {
        let live = self.live();
        match caller {
            Some(caller) => live.upstreams_of(caller).iter().for_each(|upstream| upstream.start()),
            None => live.upstreams().for_each(|upstream| upstream.start()),
        }
    }

    /// Records a request from a known caller that could not be taken as a call.
    pub(crate) async fn reject(&self, identity: &Identity, door: Door, cause: &'static str, detail: &str) {
        let (agent, token) = (Some(identity.caller.agent.clone()), identity.token_id().map(|id| id.to_string()));
        let rejection = Rejection { agent, cause: cause.into(), count: 1, door, token };
        self.ledger.reject(rejection, callgate_policy::text::clipped(detail, 1000).into_owned()).await;
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Ends every upstream and writes the last outcomes.
    pub async fn close(&self) {
        self.live().close().await;
        self.record_failures(true);
        self.ledger.close();
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn live(&self) -> Arc<Live> {
        Arc::clone(&self.live.read())
    }

    /// For requests that make no decision, and so would not find out by themselves that they are out of date.
    pub(crate) fn current(&self, identity: &Identity, door: Door) -> Result<Arc<Live>, Rejected> {
        let live = self.refresh().map_err(|error| Rejected::Unavailable(error.to_string()))?;
        self.confirm(identity, &live, door).map(|()| live)
    }

    /// Takes in what other processes have changed.
    fn refresh(&self) -> Result<Arc<Live>, Error> {
        let store = self.ledger.store();
        let live = self.live();
        if store.epoch()? == live.epoch {
            return Ok(live);
        }
        let mut live = self.live.write();
        *live = Arc::new(live.successor(store, &self.changed)?);
        self.changed.send_replace(());
        Ok(Arc::clone(&live))
    }

    async fn keep_current(gate: std::sync::Weak<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let Some(gate) = gate.upgrade() else { return };
            // A failure here is met again, and reported, by the next call.
            drop(gate.refresh());
            gate.record_failures(false);
        }
    }
}

impl Live {
    /// Gathers the facts and inspects the call under this bundle. Returns where an allowed call would go.
    async fn prepare(&self, submission: &mut Submission) -> reply::Route<'_> {
        let (bundle, mut facts) = (&self.bundle, Facts::default());
        let mut route = reply::Route::Nowhere;
        if let Some(tool) = bundle.granted_tool(&submission.call) {
            if let Some(upstream) = self.upstream(tool).filter(|_| submission.door != Door::Decisions) {
                route = match upstream.is_settled()
                    || matches!(timeout(tool.timeout, upstream.settle()).await, Ok(Ok(())))
                {
                    true => reply::Route::To(upstream),
                    false => reply::Route::Down(&tool.upstream),
                };
            }
            facts.definition_changed = self.upstream(tool).is_some_and(|upstream| upstream.holds(bundle, tool));
            // After any wait, so that the paths are as fresh as they can be.
            resolve::paths_of(bundle, tool, &submission.call, &mut facts);
        }
        submission.findings = inspect(bundle, &submission.call, &facts);
        (submission.bundle, submission.epoch, submission.facts) = (Arc::clone(bundle), self.epoch, facts);
        route
    }
}

/// A bundle that this evaluator has already validated and recorded is not validated again.
fn activate(bundle: &Bundle, store: &Store, operator: &str) -> Result<bool, Error> {
    if store.active()?.is_some_and(|active| active.is(bundle) && active.evaluator == callgate_policy::EVALUATOR) {
        return Ok(false);
    }
    for warning in bundle.validate()? {
        tracing::warn!("{}:{}: {}", warning.file, warning.line, warning.message);
    }
    Ok(store.activate(bundle, operator)?)
}

fn unrecorded(cause: &str, policy: Arc<str>) -> Judged {
    let message =
        format!("This call was not run, because it could not be recorded: {cause}. Try again later, or tell the user.");
    Judged {
        decision: Decision::refused(Refusal::new(Reason::RecordUnavailable, message)),
        record: None,
        policy,
        ran: None,
    }
}
