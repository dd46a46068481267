//! Multi-round-trip requests from clients of 2026-07-28.
//!
//! The `requestState` that a client gets is callgate's own, bound to the caller and the exact request. It wraps the
//! server's state, or names a call to an older server that is still running while it waits for the client's input.

use std::pin::Pin;
use std::time::{Duration, Instant};

use callgate_ledger::Tag;
use callgate_mcp::wire::{self, Object, Reply, RpcError, object};
use callgate_mcp::{Ask, Event};
use callgate_policy::{Call, Method};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::calls::EVENT_QUEUE;
use super::{Output, Request, Stop, invalid};
use crate::gate::Via;
use crate::{Judged, Rejected};

const LIFETIME: Duration = Duration::from_mins(10);

/// Beyond this, a round that holds no running call is not remembered, and the next one is charged.
const MAX_OPEN: usize = 100_000;

/// The rounds that this process has ended with a request for input, by their nonce. Each can be continued once.
#[derive(Default)]
pub(crate) struct OpenRounds(Mutex<HashMap<String, (Instant, Option<Running>)>>);

struct Running {
    call: Pin<Box<dyn Future<Output = Result<Judged, Rejected>> + Send>>,
    events: Option<mpsc::Receiver<Event>>,
    /// What the server has asked and the client has not answered, by the key that the client was given.
    asks: Vec<(String, Ask)>,
    asked: u64,
}

/// What a `requestState` says, after its tag.
struct State<'a> {
    expires: i64,
    nonce: &'a str,
    /// `R` for a running call, `S` and the server's own state, or nothing.
    inner: &'a str,
}

impl OpenRounds {
    pub fn sweep(&self) {
        self.0.lock().retain(|_, (opened, _)| opened.elapsed() < LIFETIME);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Request {
    pub(super) async fn round(
        &self,
        method: Method,
        mut call: Call,
        token: Option<Value>,
        output: Option<&Output>,
    ) -> Result<Reply, Stop> {
        let bound = (call.tool.as_str().to_owned(), call.arguments.clone());
        let (continued, parked) = self.redeem(&mut call, &bound)?;
        let mut running = match parked {
            None => self.begin(call, continued, output.is_some()),
            Some(mut running) => {
                let responses = call.envelope.get("inputResponses").cloned().map(object).unwrap_or_default();
                let via = Via { continued, joining: true, ..self.from.via(&self.profile, None) };
                if let Err(refused) = self.from.gate.admit(&self.from.identity, call, via).await?.hand_over() {
                    return Ok(refused.reply(method, true));
                }
                running.take_in(responses);
                running
            }
        };
        let Some(judged) = self.follow(&mut running, token.as_ref(), output).await.transpose()? else {
            let request =
                |(key, ask): &(String, Ask)| (key.clone(), json!({ "method": ask.method, "params": ask.params }));
            let requests: Object = running.asks.iter().map(request).collect();
            let state = self.issue(&bound, "R", Some(running.in_background()))?;
            return Ok(Reply::result(
                &json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state }),
            ));
        };
        let reply = judged.reply(method, true);
        let Some(input) = judged.input_required() else { return Ok(reply) };
        let missing = input.undeclared(self.profile.capabilities.as_deref());
        if !missing.is_empty() {
            let error = RpcError::new(
                RpcError::MISSING_CAPABILITY,
                "the server needs a capability that the client has not declared",
            );
            return Ok(error.with_data(json!({ "requiredCapabilities": missing })).into());
        }
        let state =
            self.issue(&bound, &input.request_state.map(|state| format!("S{state}")).unwrap_or_default(), None)?;
        let masked = |(key, mut request): (String, Value)| {
            let method = request.get("method")?.as_str()?.to_owned();
            if let Some(Value::Object(params)) = request.get_mut("params") {
                *params = self.from.gate.screen_message(&self.from.identity.caller, &method, std::mem::take(params))?;
            }
            Some((key, request))
        };
        let requests = input.input_requests.map(|requests| requests.into_iter().filter_map(masked).collect::<Object>());
        // Nothing else of such a result is passed on, since nothing else of it is screened.
        let mut result = object(json!({ "resultType": "input_required", "requestState": state }));
        result.extend(requests.map(|requests| ("inputRequests".to_owned(), requests.into())));
        Ok(Reply::result(&result))
    }

    fn begin(&self, call: Call, continued: bool, listens: bool) -> Running {
        let (listener, events) = listens.then(|| mpsc::channel(EVENT_QUEUE)).unzip();
        let (from, profile) = (self.from.clone(), self.profile.clone());
        let call = Box::pin(async move {
            let via = Via { continued, ..from.via(&profile, listener.as_ref()) };
            Ok(from.gate.admit(&from.identity, call, via).await?.run(via).await)
        });
        Running { call, events, asks: Vec::new(), asked: 0 }
    }

    /// Passes notifications on until the call ends, or gives nothing when the server needs input first.
    async fn follow(
        &self,
        running: &mut Running,
        token: Option<&Value>,
        output: Option<&Output>,
    ) -> Option<Result<Judged, Rejected>> {
        let Some(events) = &mut running.events else { return Some((&mut running.call).await) };
        let mut done = None;
        loop {
            let event = match (events.try_recv(), &done) {
                (Ok(event), _) => event,
                (Err(_), Some(_)) => return done,
                (Err(_), None) if !running.asks.is_empty() => return None,
                (Err(_), None) => tokio::select! {
                    biased;
                    judged = &mut running.call => {
                        done = Some(judged);
                        continue;
                    }
                    Some(event) = events.recv() => event,
                },
            };
            let Some(event) = self.from.screen(event) else { continue };
            match event {
                Event::Ask(mut ask) => {
                    running.asked += 1;
                    ask.params.shift_remove("elicitationId");
                    running.asks.push((format!("input-{}", running.asked), ask));
                }
                Event::Notification { method, mut params } => {
                    // Each round has a token of its own, and this era has no other notifications about a request.
                    let wanted = match (method.as_str(), token) {
                        ("notifications/progress", Some(token)) => {
                            params.insert("progressToken".into(), token.clone()).is_some()
                        }
                        ("notifications/message", _) => self.profile.wants(&method, &params),
                        _ => false,
                    };
                    if let Some(output) = output.filter(|_| wanted) {
                        drop(output.send(wire::notification(&method, &params)).await);
                    }
                }
            }
        }
    }

    fn issue(&self, bound: &(String, Value), inner: &str, running: Option<Running>) -> Result<String, Stop> {
        let nonce = callgate_ledger::random_id()
            .map_err(|error| Stop::Invalid(RpcError::new(RpcError::INTERNAL, error.to_string())))?;
        let body = format!(
            "{}.{nonce}.{inner}",
            jiff::Timestamp::now().as_second().saturating_add_unsigned(LIFETIME.as_secs())
        );
        let mut open = self.from.gate.open_rounds.0.lock();
        if running.is_some() || open.len() < MAX_OPEN {
            open.insert(nonce, (Instant::now(), running));
        }
        drop(open);
        Ok(format!("{}.{body}", self.tag(bound, &body)))
    }

    /// Puts the server's own state back into the call. Returns whether the request has been charged, and its running call.
    fn redeem(&self, call: &mut Call, bound: &(String, Value)) -> Result<(bool, Option<Running>), Stop> {
        let Some(given) = call.envelope.shift_remove("requestState").filter(|state| !state.is_null()) else {
            return Ok((false, None));
        };
        let authentic = given
            .as_str()
            .and_then(|text| text.split_once('.'))
            .filter(|(tag, body)| tag.parse::<Tag>().is_ok_and(|tag| tag == self.tag(bound, body)));
        let state = authentic
            .and_then(|(_, body)| State::parse(body))
            .ok_or_else(|| invalid("`requestState` is not one that was given for this request"))?;
        let open = self.from.gate.open_rounds.0.lock().remove(state.nonce);
        if state.expires < jiff::Timestamp::now().as_second() || (state.inner == "R" && open.is_none()) {
            return Err(invalid(
                "`requestState` has expired or was used; the first round may have had effects, so check before you start again",
            ));
        }
        call.envelope.extend(state.inner.strip_prefix('S').map(|own| ("requestState".to_owned(), own.into())));
        Ok((open.is_some(), open.and_then(|(_, running)| running)))
    }

    fn tag(&self, (tool, arguments): &(String, Value), body: &str) -> Tag {
        let mut arguments = arguments.clone();
        arguments.sort_all_objects();
        let request = json!([*self.from.identity.caller, self.from.client.only, tool, arguments]).to_string();
        self.from.gate.ledger().store().tag(&["request state", &request, body])
    }
}

impl<'a> State<'a> {
    fn parse(body: &'a str) -> Option<Self> {
        let mut parts = body.splitn(3, '.');
        Some(Self { expires: parts.next()?.parse().ok()?, nonce: parts.next()?, inner: parts.next()? })
    }
}

impl Running {
    /// A request that is left unanswered is put to the client again.
    fn take_in(&mut self, mut responses: Object) {
        for (key, ask) in std::mem::take(&mut self.asks) {
            match responses.swap_remove(&key) {
                Some(response) => drop(ask.answer.send(Ok(response))),
                None if ask.answer.is_closed() => {}
                None => self.asks.push((key, ask)),
            }
        }
    }

    /// Keeps the call going, deadline and all, while no request waits for it. Dropping it still cancels it.
    fn in_background(self) -> Self {
        let mut task = JoinSet::new();
        task.spawn(self.call);
        let call = Box::pin(async move {
            let ended = task.join_next().await.and_then(Result::ok);
            ended.unwrap_or_else(|| Err(Rejected::Unavailable("the call was abandoned".to_owned())))
        });
        Self { call, ..self }
    }
}
