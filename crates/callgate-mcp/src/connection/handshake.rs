//! Finds out which revision a server speaks, and introduces callgate to it.

use std::sync::Arc;
use std::time::Duration;

use callgate_ledger::Store;
use callgate_policy::Server;
use callgate_policy::manifest::Relay;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Connection, LIST_TIMEOUT, Outgoing, Transport};
use crate::router::Audience;
use crate::wire::{self, Object, Revision, object};
use crate::{Endpoint, Failure};

/// Launchers such as `npx` may first have to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// An older server may ignore a method that it does not know, so after this long `initialize` is sent as well.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

type Greeting = (Revision, Object);

impl Connection {
    pub(crate) async fn open(
        endpoint: &Endpoint,
        store: Option<Arc<Store>>,
        audience: &Audience,
    ) -> Result<Self, String> {
        let mut probe = endpoint.revision.is_none_or(Revision::is_modern);
        loop {
            let mut connection = Self::start(endpoint, store.clone(), audience)?;
            let greeting = if probe { connection.probe().await } else { connection.initialize_or_discover().await };
            let cause = match greeting {
                Ok(greeting) => match connection.settle(greeting, endpoint).await {
                    Ok(()) => return Ok(connection),
                    Err(cause) => cause,
                },
                Err(cause) => cause,
            };
            // Some older servers exit when their first message is not `initialize`.
            let died_of_probe = probe && endpoint.is_command() && connection.router.closed().is_some();
            connection.close().await;
            if !died_of_probe {
                return Err(cause);
            }
            probe = false;
        }
    }

    async fn probe(&self) -> Result<Greeting, String> {
        let mut discover = std::pin::pin!(self.discover());
        if let Ok(answer) = timeout(PROBE_PATIENCE, &mut discover).await {
            return if answer.is_ok() { answer } else { self.initialize().await };
        }
        let mut initialize = std::pin::pin!(self.initialize());
        tokio::select! {
            biased;
            answer = &mut discover => if answer.is_ok() { answer } else { initialize.await },
            answer = &mut initialize => if answer.is_ok() { answer } else { discover.await.or(answer) },
        }
    }

    async fn initialize_or_discover(&self) -> Result<Greeting, String> {
        match self.initialize().await {
            Err(cause) => timeout(PROBE_PATIENCE, self.discover()).await.ok().and_then(Result::ok).ok_or(cause),
            greeting => greeting,
        }
    }

    async fn discover(&self) -> Result<Greeting, String> {
        let result = self.greet(Revision::MODERN, "server/discover", Object::new()).await?;
        let supported = result.get("supportedVersions").and_then(Value::as_array);
        let modern =
            supported.is_some_and(|revisions| revisions.iter().any(|revision| revision == Revision::MODERN.as_str()));
        modern
            .then_some((Revision::MODERN, result))
            .ok_or_else(|| "the server offers no revision of MCP that callgate knows".to_owned())
    }

    async fn initialize(&self) -> Result<Greeting, String> {
        let capabilities = &self.router.audience.capabilities;
        let params = json!({ "protocolVersion": Revision::HANDSHAKE.as_str(), "capabilities": capabilities, "clientInfo": wire::implementation() });
        let result = self.greet(Revision::HANDSHAKE, "initialize", object(params)).await?;
        let offered = result.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
        let revision = Revision::parse(offered).filter(|revision| !revision.is_modern());
        Ok((revision.ok_or_else(|| format!("the server speaks the unknown MCP revision {offered:?}"))?, result))
    }

    async fn greet(&self, revision: Revision, method: &str, mut params: Object) -> Result<Object, String> {
        let reply = self
            .request_as(revision, Outgoing::new(method, &mut params, START_TIMEOUT))
            .await
            .map_err(|failure| failure.to_string())?;
        reply.into_object().map_err(|error| format!("{method} failed: {error}"))
    }

    async fn settle(&mut self, (revision, mut result): Greeting, endpoint: &Endpoint) -> Result<(), String> {
        self.revision = revision;
        self.server = Server {
            revision: revision.as_str().to_owned(),
            capabilities: result.swap_remove("capabilities").map(object).unwrap_or_default(),
            instructions: result.get("instructions").and_then(Value::as_str).map(str::to_owned),
        };
        if let Transport::Http(transport) = &self.transport {
            transport.set_revision(revision);
        }
        if revision.is_modern() {
            return Ok(());
        }
        let initialized = wire::notification("notifications/initialized", &Object::new());
        match &self.transport {
            Transport::Stdio(transport) => transport.tell(initialized),
            Transport::Http(transport) => {
                transport.tell(initialized).await.map_err(|failure: Failure| failure.to_string())?;
                if self.offers("tools", "listChanged") || !endpoint.relay.is_empty() || transport.has_session() {
                    transport.listen().await;
                }
            }
        }
        if endpoint.relays(Relay::Logging) && self.server.capabilities.contains_key("logging") {
            // Clients share the connection, so each one's own level is applied on the way to it.
            drop(
                self.request(Outgoing::new("logging/setLevel", &mut object(json!({ "level": "debug" })), LIST_TIMEOUT))
                    .await,
            );
        }
        Ok(())
    }
}
