//! The one path from any front door to a tool: prepare, inspect, decide and record, dispatch.

mod announce;
mod auth;
mod checkpoints;
mod crowd;
mod exchange;
mod hold;
mod hook;
mod lanes;
mod life;
mod live;
mod metrics;
mod personal;
mod reach;
mod release;
mod reload;
mod reply;
mod rounds;
mod run;
mod sources;
mod sso;
mod traces;
mod upkeep;

use std::sync::{Arc, Weak};
use std::time::Duration;

use callgate_ledger::record::{Door, Rejection, Status};
use callgate_ledger::{Answer, Decided, Ledger, Permit, Phase, Store, Submission};
use callgate_mcp::{Hub, Notice, Origin, Upstream};
use callgate_policy::{
    Bundle, Call, Decision, Facts, Findings, Reason, Refusal, Step, inspect_in_laps, placeholders_in,
};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;

pub use self::auth::{Identity, Rejected};
pub use self::exchange::MAX_TURNS;
pub use self::hook::screen_output;
pub(crate) use self::lanes::Seat;
pub(crate) use self::live::Live;
pub(crate) use self::release::mask_event;
pub use self::reload::activate;
pub use self::reply::{Judged, Ran};
pub(crate) use self::rounds::InputRequired;
pub(crate) use self::run::Admitted;
use self::run::Route;
pub use self::sources::vet_sources;
pub use self::sso::verify_token;
pub(crate) use self::traces::Parent;
use crate::mcp::OpenRounds;
use crate::webhook::Outbox;
use crate::{Error, resolve};

/// How long a list waits for a slow upstream before it goes on without.
pub(crate) const LIST_PATIENCE: Duration = Duration::from_secs(3);

pub struct Gate {
    ledger: Ledger,
    live: RwLock<Arc<Live>>,
    hub: Hub,
    lanes: Arc<lanes::Lanes>,
    personal: personal::Personal,
    metrics: Arc<metrics::Metrics>,
    tracer: Option<traces::Tracer>,
    crowd: Arc<crowd::Crowd>,
    holders: Arc<hold::Holders>,
    outbox: Outbox,
    pub(crate) alarms: upkeep::Alarms,
    failures: Mutex<auth::Failures>,
    pub(crate) open_rounds: OpenRounds,
    /// Becomes true at shutdown, so that requests which would never end do.
    pub(crate) draining: watch::Sender<bool>,
}

/// How a request came.
#[derive(Clone, Copy)]
pub struct Via<'a> {
    pub(crate) door: Door,
    pub(crate) origin: Origin<'a>,
    pub(crate) who: Option<&'a Identity>,
    pub(crate) seat: Option<&'a Seat>,
    /// Loses its owner when a client hangs up on a request that goes on without it.
    pub(crate) presence: Option<&'a Weak<()>>,
    /// A later round of a request that has been charged.
    pub(crate) continued: bool,
    /// A round that only hands input to a call under way, which holds the place for both.
    pub(crate) joining: bool,
    /// Only to look: no lane is opened or kept open for it.
    pub(crate) glancing: bool,
    /// A call that needs a person is held for the answer.
    pub(crate) waits: bool,
}

impl From<Door> for Via<'_> {
    fn from(door: Door) -> Self {
        Self {
            door,
            origin: Origin::default(),
            who: None,
            seat: None,
            presence: None,
            continued: false,
            joining: false,
            glancing: false,
            waits: matches!(door, Door::McpStdio | Door::McpHttp),
        }
    }
}

/// The arguments that an answer may cite, for a call that serves a question.
fn evidence(permit: &Permit) -> Option<Value> {
    let Submission { call, facts, findings, .. } = permit.submission();
    // What a placeholder stands for is not the caller's to see.
    let effective = findings.effective.as_ref().filter(|_| facts.placeholders.is_empty());
    call.claims.exchange.is_some().then(|| effective.unwrap_or(&call.arguments).clone())
}

impl Gate {
    /// Validates the bundle, records it as the active one, and starts the log's writer.
    pub fn open(bundle: Bundle, store: Store, operator: &str) -> Result<Arc<Self>, Error> {
        activate(&bundle, &store, operator)?;
        Self::join(bundle.into(), store)
    }

    /// Starts the log's writer, under whichever bundle is active. `bundle` is used if it is that one.
    pub fn join(bundle: Arc<Bundle>, store: Store) -> Result<Arc<Self>, Error> {
        let ledger = Ledger::start(store)?;
        let hub = Hub {
            store: Arc::clone(ledger.store()),
            changed: watch::Sender::default(),
            notices: broadcast::Sender::new(256),
        };
        let gate = Arc::new(Self {
            live: RwLock::new(Arc::new(Live::first(bundle, &hub)?)),
            ledger,
            hub,
            lanes: Arc::default(),
            personal: personal::Personal::default(),
            metrics: Arc::default(),
            tracer: traces::Tracer::from_environment(),
            crowd: Arc::default(),
            holders: Arc::default(),
            outbox: Outbox::default(),
            alarms: upkeep::Alarms::default(),
            failures: Mutex::default(),
            open_rounds: OpenRounds::default(),
            draining: watch::Sender::new(false),
        });
        tokio::spawn(Self::keep_house(Arc::downgrade(&gate)));
        Ok(gate)
    }

    /// Judges a call, records the decision and, if it is allowed and the door runs tools, runs it to its end.
    pub async fn call(&self, identity: &Identity, mut call: Call, mut via: Via<'_>) -> Result<Judged, Rejected> {
        let mut rounds = 0;
        loop {
            let admitted = self.admit(identity, call, via).await?;
            let again = admitted.repeatable();
            let judged = admitted.run(via).await;
            let Some(input) = judged.input_required() else { return Ok(judged) };
            rounds += 1;
            let next = match again.filter(|_| rounds < rounds::MAX_ROUNDS) {
                Some(again) => Box::pin(input.gather(via.origin)).await.map(|members| (again, members)),
                None => Err("the server keeps asking for input".to_owned()),
            };
            let members;
            (call, members) = match next {
                Ok(next) => next,
                Err(cause) => {
                    let ran = Ran::new(Status::Error, Err(format!("The call was not completed: {cause}.")));
                    return Ok(Judged { ran: Some(ran), ..judged });
                }
            };
            call.envelope.retain(|key, _| key != "inputResponses" && key != "requestState");
            call.envelope.extend(members);
            via.continued = true;
        }
    }

    /// Judges one request and records the decision. Only what this returns can run it.
    pub(crate) async fn admit(&self, identity: &Identity, mut call: Call, via: Via<'_>) -> Result<Admitted, Rejected> {
        let span = self.tracer.as_ref().and_then(|tracer| {
            let live = self.live();
            let tool = live.bundle.granted_tool(&call);
            tracer.begin(identity.trace, &mut call, tool).map(Box::new)
        });
        let admitted = match self.judge(identity, call, None, via).await? {
            (admitted, Some(call)) if via.waits => Box::pin(self.hold(identity, (admitted, call), via)).await?,
            (admitted, _) => admitted,
        };
        Ok(admitted.watched(Arc::clone(&self.metrics), span))
    }

    /// Makes one decision. A call that is pending comes back with it.
    async fn judge(
        &self,
        identity: &Identity,
        call: Call,
        awaited: Option<String>,
        via: Via<'_>,
    ) -> Result<(Admitted, Option<Call>), Rejected> {
        let (mut live, store) = (self.live(), Arc::clone(&self.hub.store));
        let place = self.crowd.enter(&identity.caller, &live.bundle);
        let (bundle, token) = (Arc::clone(&live.bundle), identity.token_id());
        let facts = Facts {
            crowded: place.is_none() && !via.joining,
            continued: via.continued,
            awaited,
            attributes: identity.attributes().clone(),
            delegated: via.door.delegates(),
            ..Facts::default()
        };
        let mut submission = Box::new(Submission {
            bundle,
            epoch: live.epoch,
            door: via.door,
            token,
            call,
            facts,
            findings: Findings::default(),
        });
        loop {
            self.confirm(identity, &live, via.door)?;
            let route = self.prepare(&live, &mut submission, Via { who: Some(identity), ..via }).await;
            let policy = Arc::clone(live.bundle.version());
            let cause = match self.ledger.decide(submission).await {
                Answer::Decided(decided) => {
                    let Decided { decision, record, permit, submission } = *decided;
                    let (arguments, pending) = match (submission, decision.reason()) {
                        (Some(delegated), Reason::Allowed) => (delegated.findings.effective, None),
                        (Some(pending), Reason::ApprovalPending) => (None, Some(pending.call)),
                        _ => (permit.as_ref().and_then(evidence), None),
                    };
                    if let (Some(Step::Open(request)), Some(call)) = (&decision.step, &pending) {
                        announce::announce(&self.outbox, &live.bundle, call, request);
                    }
                    self.metrics.decided(&decision);
                    let place = place.filter(|_| permit.is_some());
                    let clamped = permit.iter().flat_map(|permit| &permit.submission().findings.clamped);
                    let clamped = clamped.map(|one| one.argument.clone()).collect();
                    let judged = Judged { decision, record: Some(record), policy, arguments, clamped, ran: None };
                    return Ok((Admitted::new(judged, permit, route, place, store), pending));
                }
                Answer::Unavailable(cause) => cause,
                Answer::Stale(stale) => match Box::pin(self.refresh()).await {
                    Ok(fresh) => {
                        (live, submission) = (fresh, stale);
                        continue;
                    }
                    Err(error) => error.to_string(),
                },
            };
            let message = format!(
                "This call was not run, because it could not be recorded: {cause}. Try again later, or tell the user."
            );
            let decision = Decision::refused(Refusal::new(Reason::RecordUnavailable, message));
            self.metrics.decided(&decision);
            let judged = Judged { decision, record: None, policy, arguments: None, clamped: Vec::new(), ran: None };
            return Ok((Admitted::new(judged, None, route, None, store), None));
        }
    }

    /// Gathers the facts and inspects the call under this bundle. Returns where an allowed call would go.
    async fn prepare(&self, live: &Live, submission: &mut Submission, via: Via<'_>) -> Route {
        let bundle = &live.bundle;
        (submission.bundle, submission.epoch) = (Arc::clone(bundle), live.epoch);
        let tool = bundle.granted_tool(&submission.call);
        let named = placeholders_in(&submission.call.arguments);
        if tool.is_some() && !named.is_empty() {
            let (caller, named) =
                (Arc::clone(&submission.call.caller), Vec::from_iter(named.into_iter().map(str::to_owned)));
            // One that cannot be looked up counts as unknown, which refuses the call.
            let kept = self.hub.store.look_up(move |store| {
                Ok(named
                    .into_iter()
                    .map_while(|name| store.placeholder(&caller, &name).ok()?.map(|kept| (name, kept)))
                    .collect())
            });
            submission.facts.placeholders = Box::pin(kept).await.unwrap_or_default();
        }
        let examine = |submission: &mut Submission, upstream: Option<&Arc<Upstream>>| {
            let Submission { call, facts, findings, .. } = submission;
            facts.definition_changed = tool.zip(upstream).is_some_and(|(tool, upstream)| upstream.holds(bundle, tool));
            if let Some(tool) = tool {
                facts.received_ms = tool.reads_clock().then(|| jiff::Timestamp::now().as_millisecond());
                if let Ok((arguments, _)) = tool.prepared(bundle, &call.arguments, facts) {
                    resolve::gather(bundle, &call.caller, tool, &arguments, facts);
                }
            }
            *findings = inspect_in_laps(bundle, call, facts, &mut self.ledger.timings().laps(Phase::Inspect));
            !facts.crowded
                && findings.scope.is_none()
                && findings.data.refusal.is_none()
                && (findings.schema.is_none() || facts.definition_changed)
        };
        let glance = tool.and_then(|tool| self.upstream(live, tool, Via { glancing: true, ..via }));
        // No lane is opened, and nothing is waited for, on behalf of a call that will not run.
        let may_run = examine(submission, glance.as_ref()) && !via.door.delegates();
        let upstream =
            if may_run && via.seat.is_some() { tool.and_then(|tool| self.upstream(live, tool, via)) } else { glance };
        let Some((tool, upstream)) = tool.zip(upstream) else {
            return match tool {
                Some(tool) if let Some(source) = live.source(&tool.upstream) => Route::Source(Arc::clone(source)),
                Some(tool) if live.upstream(&tool.upstream).is_some() => Route::Unlinked(tool.upstream.clone()),
                _ => Route::Nowhere,
            };
        };
        if may_run && !upstream.is_settled() {
            if !matches!(Box::pin(timeout(tool.timeout, upstream.settle())).await, Ok(Ok(()))) {
                let route = if upstream.endpoint().per_user().is_some() { Route::Unlinked } else { Route::Down };
                return route(tool.upstream.clone());
            }
            // The tool's present definition is known only now, and the paths may have changed meanwhile.
            examine(submission, Some(&upstream));
        }
        Route::To(upstream)
    }

    /// Records a request from a known caller that could not be taken as a call.
    pub(crate) async fn reject(&self, identity: &Identity, door: Door, cause: &'static str, detail: &str) {
        let (agent, token) = (Some(identity.caller.agent.clone()), identity.token_id().map(|id| id.to_string()));
        let user = identity.caller.user.as_deref().map(|user| self.hub.store.user_pseudonym(user));
        let rejection = Rejection { agent, cause: cause.into(), count: 1, door, token, user };
        self.ledger.reject(rejection, callgate_policy::text::clipped(detail, 1000).into_owned()).await;
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn changes(&self) -> (watch::Receiver<()>, broadcast::Receiver<Arc<Notice>>) {
        (self.hub.changed.subscribe(), self.hub.notices.subscribe())
    }
}
