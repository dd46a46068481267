//! callgate as an OAuth client of a remote upstream: the grant that `login` stores, and its renewal.

mod discovery;
mod login;
mod principal;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use callgate_ledger::{SecretName, Store};
use callgate_net::fetch::{OAuthClient, text};
use callgate_net::read_setting;
use callgate_policy::manifest::PerUser;
use http::HeaderValue;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::login::Login;
pub use self::principal::Principal;
use crate::endpoint::Remote;

const KEEP_TRIES: usize = 600;

/// After a renewal that failed.
const RENEW_AGAIN_SECONDS: u64 = 5;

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
    SecretName {
        name: format!("oauth {upstream} {}", remote.url),
        user: remote.user.0.as_ref().map(|principal| principal.user.clone()),
    }
}

impl Credential {
    /// Nothing if the gateway has not signed in. A user's connection is never made without one.
    pub fn load(store: Arc<Store>, upstream: &str, remote: &Remote) -> Result<Option<Arc<Self>>, String> {
        let name = secret_name(upstream, remote);
        let grant = if remote.user.0.is_some() {
            Some(Grant::default())
        } else {
            Grant::read(&store, &name).map_err(|error| error.to_string())?
        };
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

    pub fn per_user(&self) -> Option<PerUser> {
        self.remote.oauth.per_user.filter(|_| self.remote.user.0.is_some())
    }

    /// The `Authorization` header. `rejected` is one that the server has just turned down.
    pub async fn header(self: &Arc<Self>, rejected: Option<&HeaderValue>) -> Result<HeaderValue, String> {
        // A user may have been erased, or have signed in again.
        if self.per_user() == Some(PerUser::Grant) {
            let stored = Grant::load(&self.store, &self.name).await?;
            *self.grant.lock() = stored.unwrap_or_default();
        }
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
        if let Some(header) = self.grant.lock().usable_header(rejected) {
            return Ok(header);
        }
        let grant = match (self.per_user(), &self.remote.user.0) {
            (Some(PerUser::Exchange), Some(principal)) => principal.exchange(&self.remote).await?,
            _ => match self.refresh(rejected).await {
                Ok(grant) => grant,
                // It is renewed early, so the old token may well hold still. If not, the server says so.
                Err(cause) => {
                    let mut old = self.grant.lock();
                    old.renew_at = Some(now() + RENEW_AGAIN_SECONDS);
                    return old.usable_header(rejected).ok_or(cause);
                }
            },
        };
        let header = grant.header().ok_or("the access token is not valid in a header")?;
        *self.grant.lock() = grant;
        Ok(header)
    }

    async fn refresh(&self, rejected: Option<&HeaderValue>) -> Result<Grant, String> {
        let (store, name) = (Arc::clone(&self.store), self.name.clone());
        let locked =
            tokio::task::spawn_blocking(move || store.lock_secret(&name)).await.map_err(|error| error.to_string())?;
        let _lock = locked.map_err(|error| error.to_string())?;
        // Another task or process may have renewed it meanwhile.
        let mut grant = Grant::load(&self.store, &self.name).await?.ok_or("there is no sign-in")?;
        if grant.usable_header(rejected).is_none() {
            let token = grant.refresh_token.clone().ok_or("the sign-in has expired")?;
            grant
                .obtain(
                    &self.remote,
                    self.remote.ca.as_deref(),
                    &[("grant_type", "refresh_token"), ("refresh_token", &token)],
                )
                .await?;
            let (store, name, text) = (Arc::clone(&self.store), self.name.clone(), grant.to_text());
            // The old refresh token is spent, so the new one waits out an outage of the store.
            let keep = move || {
                let retry = |_| {
                    std::thread::sleep(std::time::Duration::from_secs(1));
                    store.keep_secret(&name, &text, None)
                };
                (0..KEEP_TRIES).fold(store.keep_secret(&name, &text, None), |kept, _| kept.or_else(retry))
            };
            let kept = tokio::task::spawn_blocking(keep).await.map_err(|error| error.to_string())?;
            kept.map_err(|error| error.to_string())?;
        }
        Ok(grant)
    }
}

impl Grant {
    async fn load(store: &Arc<Store>, name: &SecretName) -> Result<Option<Self>, String> {
        let name = name.clone();
        store.look_up(move |store| Self::read(store, &name)).await.map_err(|error| error.to_string())
    }

    fn read(store: &Store, name: &SecretName) -> Result<Option<Self>, callgate_ledger::Error> {
        Ok(store.secret(name)?.and_then(|text| serde_json::from_str(&text).ok()))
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
        let due = self.access_token.is_empty()
            || (self.refresh_token.is_some() && self.renew_at.is_some_and(|time| time <= now()));
        self.header().filter(|header| !due && Some(header) != rejected)
    }

    /// Asks the token endpoint, and takes in its answer.
    async fn obtain(&mut self, remote: &Remote, ca: Option<&Path>, fields: &[(&str, &str)]) -> Result<(), String> {
        let secret =
            remote.oauth.client_secret.as_ref().map(read_setting).transpose()?.or_else(|| self.client_secret.clone());
        let client = OAuthClient { id: &self.client_id, secret, secret_in_body: self.secret_in_body, ca };
        let mut fields = [fields, &[("resource", &self.resource)]].concat();
        fields.retain(|(_, value)| !value.is_empty());
        let answer = client.ask(&self.token_endpoint, &fields).await?;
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
