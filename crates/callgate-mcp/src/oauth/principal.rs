//! The user for whom a connection is made, and the exchange of their token for the upstream's (RFC 8693).

use std::sync::Arc;

use callgate_net::Provider;
use callgate_net::fetch::{text, wants_secret_in_body};
use parking_lot::Mutex;

use super::Grant;
use crate::endpoint::Remote;

const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

/// A user's own token, and the provider that issued it. It is shown to nobody else.
pub type Subject = (Arc<Provider>, Arc<str>);

#[derive(Clone)]
pub struct Principal {
    pub(super) user: String,
    subject: Arc<Mutex<Option<Subject>>>,
}

impl Principal {
    pub fn new(user: &str) -> Self {
        Self { user: user.to_owned(), subject: Arc::default() }
    }

    /// Takes the user's newest token, for the next exchange.
    pub fn present(&self, subject: Option<Subject>) {
        *self.subject.lock() = subject;
    }

    pub(super) async fn exchange(&self, remote: &Remote) -> Result<Grant, String> {
        let (provider, token) = self.subject.lock().clone().ok_or("the user has no token to exchange")?;
        let (metadata, oauth) = (provider.metadata().await?, &remote.oauth);
        let mut grant = Grant {
            token_endpoint: text(&metadata, "token_endpoint").ok_or("the provider has no token endpoint")?.to_owned(),
            resource: if oauth.audience.is_some() { String::new() } else { remote.url.to_string() },
            client_id: oauth.client_id.clone().unwrap_or_default(),
            secret_in_body: wants_secret_in_body(&metadata),
            ..Grant::default()
        };
        let fields = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token", &token),
            ("subject_token_type", ACCESS_TOKEN),
            ("requested_token_type", ACCESS_TOKEN),
            ("audience", oauth.audience.as_deref().unwrap_or_default()),
            ("scope", &oauth.scopes.join(" ")),
        ];
        grant.obtain(remote, provider.ca.as_deref(), &fields).await?;
        // With one, it counts as renewable, and is exchanged again before it expires.
        Ok(Grant { refresh_token: Some(String::new()), ..grant })
    }
}

impl std::fmt::Debug for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Principal")
    }
}
