//! Sends messages to the operator's own endpoints, signed as Standard Webhooks describes, without holding up a call.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use callgate_net::{anchored, post_json, read_setting};
use callgate_policy::Site;
use callgate_policy::manifest::{Setting, Webhook};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MAX_UNDER_WAY: u32 = 256;

/// The waits before each attempt, in seconds.
const ATTEMPTS: [u64; 4] = [0, 1, 10, 60];

pub(crate) struct Outbox(Arc<Semaphore>);

pub(crate) struct Message {
    /// For diagnostics, which must not show the address: it may be the secret.
    what: &'static str,
    /// The same in every attempt, so that a receiver can drop repeats.
    id: String,
    url: Setting,
    secret: Option<Setting>,
    body: String,
}

impl Message {
    pub fn signed(what: &'static str, id: String, hook: &Webhook, site: &Site, body: String) -> Self {
        Self { secret: Some(anchored(&hook.secret, site)), ..Self::plain(what, id, &hook.url, site, body) }
    }

    pub fn plain(what: &'static str, id: String, url: &Setting, site: &Site, body: String) -> Self {
        Self { what, id, url: anchored(url, site), secret: None, body }
    }

    pub async fn attempt(&self) -> Result<(), String> {
        let mut headers = Vec::new();
        if let Some(secret) = &self.secret {
            let (secret, time) = (read_setting(secret)?, jiff::Timestamp::now().as_second());
            let key = match secret.strip_prefix("whsec_") {
                Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| "a `whsec_` secret must be base64")?,
                None => secret.into_bytes(),
            };
            let signed = format!("{}.{time}.{}", self.id, self.body);
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
            headers = vec![
                ("webhook-id", self.id.clone()),
                ("webhook-timestamp", time.to_string()),
                ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag))),
            ];
        }
        post_json(read_setting(&self.url)?.trim(), headers, self.body.clone()).await
    }
}

impl Default for Outbox {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UNDER_WAY as usize)))
    }
}

impl Outbox {
    pub fn send(&self, message: Message) {
        let Ok(place) = Arc::clone(&self.0).try_acquire_owned() else {
            return tracing::warn!("{} for {} was not sent: {MAX_UNDER_WAY} are waiting", message.what, message.id);
        };
        tokio::spawn(async move {
            let _place = place;
            for wait in ATTEMPTS {
                sleep(Duration::from_secs(wait)).await;
                match message.attempt().await {
                    Ok(()) => return,
                    Err(cause) => tracing::warn!("{} for {} was not delivered: {cause}", message.what, message.id),
                }
            }
        });
    }

    /// Gives what is under way a moment to arrive.
    pub async fn flush(&self) {
        drop(timeout(Duration::from_secs(2), self.0.acquire_many(MAX_UNDER_WAY)).await);
    }
}
