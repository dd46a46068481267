//! callgate as an OAuth client of a remote upstream: the grant that `login` stores, and its renewal.

mod discovery;
mod login;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use callgate_ledger::{SecretName, Store};
use callgate_net::{Client, read_setting};
use callgate_policy::manifest::is_loopback;
use callgate_policy::text::quoted;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};
use url::{Position, Url};

pub use self::login::Login;
use crate::endpoint::Remote;
use crate::wire::Object;

const TIMEOUT: Duration = Duration::from_secs(20);

/// Everything that is needed to use and renew one sign-in. It is stored encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Grant {
    token_endpoint: String,
    resource: String,
    client_id: String,
    /// Only one that registration gave; the manifest's is read when it is needed.
    client_secret: Option<String>,
    secret_in_body: bool,
    access_token: String,
    refresh_token: Option<String>,
    /// A little before the access token expires, in seconds since 1970.
    renew_at: Option<u64>,
}

/// One upstream's grant, shared by every process on the store.
pub(crate) struct Credential {
    store: Arc<Store>,
    name: SecretName,
    remote: Remote,
    grant: Mutex<Grant>,
    renewing: tokio::sync::Mutex<()>,
}

/// A grant is for one address: pointing the upstream elsewhere does not send the token there.
fn secret_name(upstream: &str, remote: &Remote) -> SecretName {
    SecretName { name: format!("oauth {upstream} {}", remote.url), user: None }
}

impl Credential {
    /// Nothing if nobody has signed in.
    pub fn load(store: Arc<Store>, upstream: &str, remote: &Remote) -> Result<Option<Arc<Self>>, String> {
        let name = secret_name(upstream, remote);
        let grant = Grant::load(&store, &name)?;
        Ok(grant.map(|grant| {
            Arc::new(Self {
                store,
                name,
                remote: remote.clone(),
                grant: Mutex::new(grant),
                renewing: tokio::sync::Mutex::default(),
            })
        }))
    }

    /// The `Authorization` header. `rejected` is one that the server has just turned down.
    pub async fn header(self: &Arc<Self>, rejected: Option<&HeaderValue>) -> Result<HeaderValue, String> {
        if let Some(header) = self.grant.lock().usable_header(rejected) {
            return Ok(header);
        }
        // In a task of its own: a refresh token may work only once, so a renewal must not be dropped half-way.
        let (credential, rejected) = (Arc::clone(self), rejected.cloned());
        tokio::spawn(async move { credential.renew(rejected.as_ref()).await })
            .await
            .map_err(|error| error.to_string())?
    }

    async fn renew(&self, rejected: Option<&HeaderValue>) -> Result<HeaderValue, String> {
        let _turn = self.renewing.lock().await;
        let (store, name) = (Arc::clone(&self.store), self.name.clone());
        let locked =
            tokio::task::spawn_blocking(move || store.lock_secret(&name)).await.map_err(|error| error.to_string())?;
        let _lock = locked.map_err(|error| error.to_string())?;
        // Another task or process may have renewed it meanwhile.
        let mut grant = Grant::load(&self.store, &self.name)?.ok_or("the sign-in is gone")?;
        if grant.usable_header(rejected).is_none() {
            let token = grant.refresh_token.clone().ok_or("the sign-in has expired")?;
            grant.obtain(&self.remote, &[("grant_type", "refresh_token"), ("refresh_token", &token)]).await?;
            let (store, name, text) = (Arc::clone(&self.store), self.name.clone(), grant.to_text());
            let kept = tokio::task::spawn_blocking(move || store.keep_secret(&name, &text, None))
                .await
                .map_err(|error| error.to_string())?;
            kept.map_err(|error| error.to_string())?;
        }
        let header = grant.header().ok_or("the access token is not valid in a header")?;
        *self.grant.lock() = grant;
        Ok(header)
    }
}

impl Grant {
    fn load(store: &Store, name: &SecretName) -> Result<Option<Self>, String> {
        Ok(store.secret(name).map_err(|error| error.to_string())?.and_then(|text| serde_json::from_str(&text).ok()))
    }

    fn to_text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    fn header(&self) -> Option<HeaderValue> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.access_token)).ok()?;
        header.set_sensitive(true);
        Some(header)
    }

    fn usable_header(&self, rejected: Option<&HeaderValue>) -> Option<HeaderValue> {
        let due = self.refresh_token.is_some() && self.renew_at.is_some_and(|time| time <= now());
        self.header().filter(|header| !due && Some(header) != rejected)
    }

    /// Asks the token endpoint, and takes in its answer.
    async fn obtain(&mut self, remote: &Remote, fields: &[(&str, &str)]) -> Result<(), String> {
        let secret =
            remote.oauth.client_secret.as_ref().map(read_setting).transpose()?.or_else(|| self.client_secret.clone());
        let mut request =
            Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = [fields, &[("resource", &self.resource), ("client_id", &self.client_id)]].concat();
        match &secret {
            Some(secret) if self.secret_in_body => fields.push(("client_secret", secret)),
            Some(secret) => {
                let pair =
                    [&self.client_id, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>()).join(":");
                request = request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(pair)));
            }
            None => {}
        }
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();
        let answer = fetch(&self.token_endpoint, remote.ca.as_deref(), request, form.into()).await?.json()?;
        self.access_token = text(&answer, "access_token").ok_or("the token endpoint gave no access token")?.to_owned();
        self.refresh_token = text(&answer, "refresh_token").map(str::to_owned).or(self.refresh_token.take());
        let lifetime =
            answer.get("expires_in").and_then(|value| value.as_u64().or_else(|| value.as_str()?.parse().ok()));
        self.renew_at = lifetime.map(|seconds| now().saturating_add(seconds - (seconds / 10).min(60)));
        Ok(())
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}

fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key).and_then(Value::as_str)
}

struct Answer {
    origin: String,
    head: http::response::Parts,
    body: Bytes,
}

impl Answer {
    fn json(&self) -> Result<Object, String> {
        let object = serde_json::from_slice::<Object>(&self.body).ok();
        let error = || {
            object
                .iter()
                .flat_map(|object| ["error", "error_description"].map(|key| text(object, key)))
                .flatten()
                .map(quoted)
        };
        let failure =
            format!("{} answered HTTP {} {}", self.origin, self.head.status, error().collect::<Vec<_>>().join(" "));
        object.filter(|_| self.head.status.is_success()).ok_or_else(|| failure.trim_end().to_owned())
    }
}

/// Codes, tokens and the addresses to send them to never cross a network in the clear.
fn secure(address: &str) -> Result<Url, String> {
    let secure = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    Url::parse(address).ok().filter(secure).ok_or_else(|| format!("{} is not an https address", quoted(address)))
}

async fn fetch(
    address: &str,
    ca: Option<&Path>,
    request: http::request::Builder,
    body: Bytes,
) -> Result<Answer, String> {
    let url = secure(address)?;
    let request = request
        .uri(&url[Position::BeforePath..Position::AfterQuery])
        .header(ACCEPT, "application/json, text/event-stream");
    let request = request.body(body.into()).map_err(|error| error.to_string())?;
    let client = Client::new(&url, ca, true)?;
    let exchange = async {
        let mut response = client.send(request).await?;
        let body = if crate::http::is_event_stream(&response) { Bytes::new() } else { response.bytes(1 << 20).await? };
        Ok(Answer { origin: url.origin().ascii_serialization(), head: response.head, body })
    };
    tokio::time::timeout(TIMEOUT, exchange)
        .await
        .unwrap_or(Err(crate::Failure::TimedOut(TIMEOUT)))
        .map_err(|failure| failure.to_string())
}
