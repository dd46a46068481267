//! callgate as an MCP server, in either era and whatever the transport.

mod calls;
mod client;
mod flights;
mod lists;
mod notices;
mod rounds;
mod routing;

use std::sync::Arc;

use bytes::Bytes;
use callgate_ledger::record::Door;
use callgate_mcp::wire::{self, Malformed, Object, Reply, Revision, RpcError, meta, object};
use callgate_mcp::{Event, Listener, Listing, Origin};
use callgate_policy::Method;
use callgate_policy::text::quoted;
use serde_json::{Value, json};
use tokio::sync::mpsc;

pub(crate) use self::client::Client;
use self::client::{Level, Profile};
pub(crate) use self::notices::serve_notices;
pub(crate) use self::rounds::OpenRounds;
use crate::gate::Via;
use crate::{Gate, Identity, Rejected};

/// Where whole messages for a client go.
pub(crate) type Output = mpsc::Sender<Bytes>;

/// Who sends requests, and how.
#[derive(Clone)]
pub(crate) struct Sender {
    pub gate: Arc<Gate>,
    pub identity: Identity,
    pub door: Door,
    pub client: Arc<Client>,
    /// See [`Via::presence`].
    pub presence: Option<std::sync::Weak<()>>,
}

pub(crate) struct Request {
    from: Sender,
    /// From the request itself in 2026-07-28, and from the handshake before.
    profile: Profile,
    pub modern: bool,
    pub id: Value,
    pub method: String,
    pub params: Object,
}

/// Why a request has no result.
enum Stop {
    Invalid(RpcError),
    Unavailable(RpcError),
    Rejected(Rejected),
}

impl From<Rejected> for Stop {
    fn from(rejected: Rejected) -> Self {
        Self::Rejected(rejected)
    }
}

fn invalid(message: impl Into<String>) -> Stop {
    Stop::Invalid(RpcError::new(RpcError::INVALID_PARAMS, message))
}

impl Sender {
    /// `expect_modern` is what the transport says of the era, if it says anything.
    pub fn request(
        self,
        id: Value,
        method: String,
        mut params: Object,
        expect_modern: bool,
    ) -> Result<Request, Malformed> {
        let revision = meta::take(&mut params, meta::REVISION);
        let modern = revision.is_some() || expect_modern || method == "server/discover";
        let stated = [meta::CAPABILITIES, meta::LOG_LEVEL, meta::CLIENT].map(|key| meta::take(&mut params, key));
        // At once, so that a request which follows without waiting for the reply already has it.
        if method == "initialize" && !modern {
            let capabilities = params.swap_remove("capabilities").map(object).unwrap_or_default();
            self.client.set_profile(
                self.profile(capabilities, Some(Level::LOWEST), || self.gate.seat(&self.identity.caller, false)),
            );
        }
        let profile = if modern { self.stated_profile(revision, stated) } else { Ok(self.client.profile()) };
        match profile {
            Ok(profile) => Ok(Request { from: self, profile, modern, id, method, params }),
            Err(error) => Err(Malformed { id, error }),
        }
    }

    fn stated_profile(
        &self,
        revision: Option<Value>,
        [capabilities, level, _]: [Option<Value>; 3],
    ) -> Result<Profile, RpcError> {
        let missing = |key| RpcError::new(RpcError::INVALID_PARAMS, format!("`_meta` needs a valid `{key}`"));
        let revision = revision.filter(Value::is_string).ok_or_else(|| missing(meta::REVISION))?;
        if revision != Revision::MODERN.as_str() {
            let data = json!({ "supported": [Revision::MODERN.as_str()], "requested": revision });
            return Err(
                RpcError::new(RpcError::UNSUPPORTED_REVISION, "this protocol version is not supported").with_data(data)
            );
        }
        let capabilities = object(capabilities.filter(Value::is_object).ok_or_else(|| missing(meta::CAPABILITIES))?);
        let level = level.map(|level| Level::parse(&level).ok_or_else(|| missing(meta::LOG_LEVEL))).transpose()?;
        Ok(self.profile(capabilities, level, || self.gate.lease_seat(&self.identity.caller)))
    }

    fn profile(
        &self,
        capabilities: Object,
        level: Option<Level>,
        new_seat: impl FnOnce() -> Arc<crate::gate::Seat>,
    ) -> Profile {
        let can_be_asked = callgate_mcp::can_be_asked(&capabilities);
        let seat = can_be_asked.then(|| self.client.lasting_seat.clone().unwrap_or_else(new_seat));
        Profile { capabilities: can_be_asked.then(|| Arc::new(capabilities)), level, seat }
    }

    fn via<'a>(&'a self, profile: &'a Profile, listener: Option<&'a Listener>) -> Via<'a> {
        let origin = Origin {
            listener,
            capabilities: profile.capabilities.as_deref(),
            log_level: profile.level.map(Level::as_str),
        };
        Via {
            door: self.door,
            origin,
            who: Some(&self.identity),
            seat: profile.seat.as_deref(),
            presence: self.presence.as_ref(),
            continued: false,
            joining: false,
            glancing: false,
            waits: true,
        }
    }

    /// Masks what a server says besides its result.
    fn screen(&self, event: Event) -> Option<Event> {
        crate::gate::mask_event(event, |method, params| self.gate.screen_message(&self.identity.caller, method, params))
    }

    /// Passes an event on to a client of the handshake era.
    async fn forward(&self, event: Event, output: &Output) {
        if let Some(event) = self.screen(event) {
            self.client.send(event, output).await;
        }
    }

    /// Records something that is no valid request, and gives the response to it.
    pub async fn refuse(&self, cause: &'static str, malformed: Malformed) -> Bytes {
        self.gate.reject(&self.identity, self.door, cause, &malformed.error.message).await;
        Reply::from(malformed.error).response(&malformed.id)
    }
}

impl Request {
    /// Whether anything but the reply can come of this request.
    pub fn may_stream(&self) -> bool {
        self.progress_token().is_some() || self.method == "subscriptions/listen" || self.from.gate.live().talks_back
    }

    fn progress_token(&self) -> Option<&Value> {
        self.params.get("_meta")?.get("progressToken")
    }

    /// The request's caller counts as present for as long as the result is kept.
    pub fn attend(&mut self) -> Arc<()> {
        let presence = Arc::new(());
        self.from.presence = Some(Arc::downgrade(&presence));
        presence
    }

    pub fn sender(&self) -> &Sender {
        &self.from
    }

    /// Gives nothing if the client cancels the request first.
    pub fn answer(self, output: Option<Output>) -> impl Future<Output = Option<Result<Reply, Rejected>>> {
        // Registered at once, so that a cancellation which follows the request closely still finds it.
        let flight = self.from.client.flights.begin(self.id.clone());
        async move { flight.run(std::pin::pin!(self.settle(output))).await }
    }

    async fn settle(mut self, output: Option<Output>) -> Result<Reply, Rejected> {
        let answer = match Method::ALL.iter().find(|method| method.as_str() == self.method) {
            Some(Method::Subscribe) | None => Box::pin(self.other(output)).await,
            Some(method) => self.relay(*method, output.as_ref()).await,
        };
        match answer {
            Ok(reply) => Ok(reply),
            Err(Stop::Unavailable(error)) => Ok(error.into()),
            Err(Stop::Rejected(rejected)) => Err(rejected),
            Err(Stop::Invalid(error)) => {
                let cause = if error.code == RpcError::METHOD_NOT_FOUND { "unknown-method" } else { "malformed" };
                self.from.gate.reject(&self.from.identity, self.from.door, cause, &error.message).await;
                Ok(error.into())
            }
        }
    }

    /// The methods that reach no tool.
    async fn other(&mut self, output: Option<Output>) -> Result<Reply, Stop> {
        let live = self.from.gate.current(&self.from.identity, self.from.door).await?;
        let done = || Ok(Reply::result(&Object::new()));
        match (self.method.as_str(), self.modern) {
            ("initialize", false) => Ok(self.initialize(&live)),
            ("server/discover", true) => {
                self.warm();
                let mut result = self.introduction(&live);
                result.insert("supportedVersions".into(), json!([Revision::MODERN.as_str()]));
                Ok(self.listing(result))
            }
            ("ping", false) => done(),
            ("tools/list", _) => self.list_tools(&live).await,
            ("logging/setLevel", false)
                if self.introduction(&live).get("capabilities").is_some_and(|all| all.get("logging").is_some()) =>
            {
                self.from.client.set_level(
                    self.params
                        .get("level")
                        .and_then(Level::parse)
                        .ok_or_else(|| invalid("`level` is no log level"))?,
                );
                done()
            }
            ("resources/subscribe", false) => self.subscribe_client().await,
            ("resources/unsubscribe", false) => {
                self.from
                    .client
                    .subscriptions
                    .lock()
                    .retain(|subscription| self.params.get("uri").is_none_or(|uri| uri != subscription.uri()));
                done()
            }
            ("subscriptions/listen", true) => self.listen(output.ok_or_else(|| self.not_offered())?).await,
            (method, _) => match Listing::ALL.into_iter().find(|listing| listing.method() == method) {
                Some(listing) => self.list_relayed(&live, listing).await,
                None => Err(self.not_offered()),
            },
        }
    }

    fn initialize(&self, live: &crate::gate::Live) -> Reply {
        self.warm();
        let asked = self.params.get("protocolVersion").and_then(Value::as_str).and_then(Revision::parse);
        let revision = asked.filter(|revision| !revision.is_modern()).unwrap_or(Revision::HANDSHAKE);
        let mut result = object(json!({ "protocolVersion": revision.as_str(), "serverInfo": wire::implementation() }));
        result.extend(self.introduction(live));
        Reply::result(&result)
    }

    /// A client on stdio has the process to itself, and only now is it known which connections it needs.
    fn warm(&self) {
        let Sender { gate, identity, door, client, .. } = &self.from;
        if *door == Door::McpStdio {
            gate.warm_for(&identity.caller, client.only.as_deref(), self.from.via(&self.profile, None));
        }
    }

    fn not_offered(&self) -> Stop {
        Stop::Invalid(RpcError::new(
            RpcError::METHOD_NOT_FOUND,
            format!("the method {} is not offered", quoted(&self.method)),
        ))
    }
}
