//! Runs an admitted call, and records what became of it.

use std::sync::Arc;

use callgate_ledger::record::Status;
use callgate_ledger::{Permit, Receipt, Store};
use callgate_mcp::wire::{Kind, Reply};
use callgate_mcp::{Event, Failure, Subscription, Upstream};
use callgate_policy::Call;
use callgate_policy::text::quoted;
use callgate_sources::Answer;

use super::crowd::Place;
use super::metrics::Metrics;
use super::release::Plan;
use super::rounds::{InputRequired, put_to_client};
use super::traces::Span;
use super::{Judged, Ran, Via};

/// A call that has been decided, and holds its permit if it was allowed.
#[must_use]
pub(crate) struct Admitted {
    judged: Box<Judged>,
    permit: Option<Permit>,
    route: Route,
    store: Arc<Store>,
    _place: Option<Place>,
    watch: Option<(Arc<Metrics>, Option<Box<Span>>)>,
}

pub(super) enum Route {
    To(Arc<Upstream>),
    Source(Arc<callgate_sources::Source>),
    Down(String),
    /// The user has no connection of their own to this upstream.
    Unlinked(String),
    /// The tool has no upstream that callgate can reach.
    Nowhere,
}

impl Admitted {
    pub(super) fn new(
        judged: Judged,
        permit: Option<Permit>,
        route: Route,
        place: Option<Place>,
        store: Arc<Store>,
    ) -> Self {
        Self { judged: judged.into(), permit, route, store, _place: place, watch: None }
    }

    pub(super) fn watched(self, metrics: Arc<Metrics>, span: Option<Box<Span>>) -> Self {
        Self { watch: Some((metrics, span)), ..self }
    }

    pub(super) fn approval(&self) -> Option<&str> {
        self.judged.decision.approval()
    }

    /// The call as it arrived, if its upstream may want it again with more input.
    pub(super) fn repeatable(&self) -> Option<Call> {
        let (Some(permit), Route::To(upstream)) = (&self.permit, &self.route) else { return None };
        upstream.is_modern().then(|| permit.submission().call.clone())
    }

    pub fn subscription(&self, uri: &str) -> Option<Subscription> {
        let (Some(permit), Route::To(upstream)) = (&self.permit, &self.route) else { return None };
        Some(Subscription::new(upstream, uri, permit))
    }

    /// Spends the permit on handing input to a call that is already running. A refusal comes back.
    pub fn hand_over(self) -> Result<(), Box<Judged>> {
        let Self { mut judged, permit, .. } = self;
        let Some(permit) = permit else {
            judged
                .decision
                .refusal
                .iter_mut()
                .for_each(|refusal| refusal.message.push_str(" The earlier rounds ran and may have had effects."));
            return Err(judged);
        };
        permit.spend().2.unanswered(Status::Continued, "input");
        Ok(())
    }

    pub async fn run(mut self, via: Via<'_>) -> Judged {
        let (watch, judged) = (self.watch.take(), self.dispatch(via).await);
        if let Some((metrics, span)) = watch {
            judged.ran.iter().for_each(|ran| metrics.ran(ran.status));
            span.into_iter().for_each(|span| span.end(&judged));
        }
        judged
    }

    async fn dispatch(self, via: Via<'_>) -> Judged {
        let Some(permit) = self.permit else { return *self.judged };
        let clamped = &permit.submission().findings.clamped;
        // A source's result has its notes inside.
        let notes = if matches!(self.route, Route::To(_)) {
            clamped.iter().map(|one| one.note.clone()).collect()
        } else {
            Vec::new()
        };
        let ran = match &self.route {
            Route::Source(source) => {
                let plan = Plan::of(permit.submission());
                let (Answer { status, result }, receipt) = Box::pin(source.dispatch(permit)).await;
                let kind = Kind::Complete { failed: !matches!(status, Status::Ok | Status::Cut), labelled: false };
                plan.release(&self.store, receipt, (Reply::Result(result.into()), kind), status).await
            }
            Route::Nowhere => {
                not_run(permit.spend().2, "in-process", "this tool runs in your own process. Ask /v1/decisions instead")
            }
            Route::Down(name) => unavailable(permit.spend().2, name),
            Route::Unlinked(name) => {
                let why = format!(
                    "upstream {} is unavailable, or your user is not signed in to it. Tell the user",
                    quoted(name)
                );
                not_run(permit.spend().2, "unavailable", &why)
            }
            Route::To(upstream) => {
                if via.seat.is_some() {
                    Box::pin(clear_backlog(via)).await;
                }
                let plan = Plan::of(permit.submission());
                match plan.dispatch(&self.store, upstream, permit, via.origin).await {
                    (Ok(reply), receipt) => match reply.kind() {
                        Kind::InputRequired => input_required(receipt, reply, upstream),
                        Kind::Unknown => withheld(
                            receipt,
                            "unknown-result",
                            "it is a task, or of another kind that cannot be inspected",
                        ),
                        kind => {
                            let succeeded = matches!(kind, Kind::Complete { failed: false, .. });
                            plan.release(
                                &self.store,
                                receipt,
                                (reply, kind),
                                if succeeded { Status::Ok } else { Status::Error },
                            )
                            .await
                        }
                    },
                    (Err(failure), receipt) => failed(receipt, &failure, upstream),
                }
            }
        };
        Judged { ran: Some(Ran { notes, ..ran }), ..*self.judged }
    }
}

/// A server may have asked for the client's roots as it started. A client that can only be asked during a request is
/// asked now, before the call that depends on the answer.
async fn clear_backlog(via: Via<'_>) {
    let Some(mut inbox) = via.seat.and_then(|seat| seat.inbox.try_lock().ok()) else { return };
    while let Ok(event) = inbox.try_recv() {
        if let Event::Ask(ask) = event
            && !ask.answer.is_closed()
            && let Ok(answer) = put_to_client(via.origin, ask.method, ask.params).await
        {
            drop(ask.answer.send(answer));
            // Nothing says when the server has taken the answer in.
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
}

fn input_required(mut receipt: Receipt, reply: Reply, upstream: &Upstream) -> Ran {
    if !InputRequired::parse(&reply).is_some_and(|input| input.is_relayed_by(upstream.endpoint())) {
        return withheld(
            receipt,
            "not-relayed",
            "the server asks for input that is not relayed, or does not say what. Tell the user",
        );
    }
    receipt.answered(Status::InputRequired, reply.bytes());
    Ran::new(Status::InputRequired, Ok((reply, Kind::InputRequired)))
}

fn failed(receipt: Receipt, failure: &Failure, upstream: &Upstream) -> Ran {
    // The details may quote the server's own output, so they are for the operator.
    let name = quoted(upstream.name());
    tracing::warn!("a call to upstream {name} failed: {}", upstream.endpoint().hide_secrets(&failure.to_string()));
    match failure {
        Failure::NotSent(_) | Failure::Expired => unavailable(receipt, upstream.name()),
        Failure::Refused(_) => {
            not_run(receipt, "turned-away", &format!("upstream {name} turned the request away. Tell the user"))
        }
        Failure::Lost(_) => unknown(receipt, "lost", &format!("upstream {name} failed before it answered")),
        Failure::TimedOut(_) => unknown(receipt, "deadline", &format!("upstream {name} gave {failure}")),
        Failure::Unreadable => withheld(receipt, "unreadable", &failure.to_string()),
        Failure::TooLarge => withheld(receipt, "too-large", &format!("{failure}. Ask for less")),
    }
}

fn unavailable(receipt: Receipt, upstream: &str) -> Ran {
    not_run(receipt, "unavailable", &format!("upstream {} is unavailable. Try again later", quoted(upstream)))
}

fn not_run(receipt: Receipt, cause: &'static str, why: &str) -> Ran {
    unanswered(receipt, Status::NotRun, cause, format!("This call was allowed but did not run: {why}."))
}

fn unknown(receipt: Receipt, cause: &'static str, why: &str) -> Ran {
    unanswered(
        receipt,
        Status::Unknown,
        cause,
        format!("The call may have run, outcome unknown: {why}. Check before you repeat it."),
    )
}

fn withheld(receipt: Receipt, cause: &'static str, why: &str) -> Ran {
    receipt.unanswered(Status::Withheld, cause);
    Ran::without_result(why)
}

fn unanswered(receipt: Receipt, status: Status, cause: &'static str, message: String) -> Ran {
    receipt.unanswered(status, cause);
    Ran::new(status, Err(message))
}
