//! One request to an OpenAI-compatible server, tried again if that may help.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use callgate_net::{Client, Failure, anchored, read_setting};
use callgate_policy::manifest::Assistant;
use callgate_policy::text::clipped;
use callgate_policy::{Site, absolute_path};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use url::{Position, Url};

use super::Fault;
use crate::language::Mishap;

const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const MAX_REPLY_BYTES: usize = 4 << 20;

type Destination = (Url, Option<PathBuf>);

/// Kept while the manifest names the same server.
#[derive(Default)]
pub(crate) struct Connection(Mutex<Option<(Destination, Arc<Client>)>>);

impl Connection {
    /// Asking a model changes nothing, so a request may be repeated.
    pub(super) async fn complete(&self, settings: &Assistant, site: &Site, body: &Value) -> Result<Value, Fault> {
        let (mut pauses, mut body) = (PAUSES.into_iter(), body.clone());
        loop {
            match (self.attempt(settings, site, &body).await, pauses.next()) {
                // OpenAI's reasoning models take neither of these, and name the one that they want.
                (Err((fault, _)), Some(_))
                    if fault.detail.contains("max_completion_tokens")
                        && let Some(members) = body.as_object_mut()
                        && let Some(most) = members.shift_remove("max_tokens") =>
                {
                    members.shift_remove("temperature");
                    members.insert("max_completion_tokens".to_owned(), most);
                }
                (Err((_, true)), Some(pause)) => tokio::time::sleep(pause).await,
                (done, _) => return done.map_err(|(fault, _)| fault),
            }
        }
    }

    /// A fault comes with whether it may pass.
    async fn attempt(&self, settings: &Assistant, site: &Site, body: &Value) -> Result<Value, (Fault, bool)> {
        let unusable = |detail: String| (Fault::new(Mishap::Unreachable, detail), false);
        let url = settings.endpoint().ok_or_else(|| unusable("its `url` is not valid".to_owned()))?;
        let key = settings.key.as_ref().map(|key| read_setting(&anchored(key, site))).transpose().map_err(unusable)?;
        let mut request =
            Request::post(&url[Position::BeforePath..Position::AfterQuery]).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &key {
            request = request.header(AUTHORIZATION, format!("Bearer {}", key.trim_start_matches("Bearer ")));
        }
        let request =
            request.body(body.to_string().into()).map_err(|_| unusable("its `key` cannot be sent".to_owned()))?;
        let ca = settings.ca.as_ref().map(|path| absolute_path(path, site).unwrap_or_else(|_| path.clone()).into());
        let client = self.client((url, ca)).map_err(unusable)?;
        let lost = |failure| match failure {
            Failure::TooLarge => {
                (Fault::new(Mishap::Garbled, format!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20)), false)
            }
            other => (Fault::new(Mishap::Unreachable, other.to_string()), true),
        };
        let mut response = client.send(request).await.map_err(lost)?;
        let (status, bytes) = (response.head.status, response.bytes(MAX_REPLY_BYTES).await.map_err(lost)?);
        match serde_json::from_slice::<Value>(&bytes) {
            Ok(reply) if status.is_success() && reply.pointer("/choices/0/message").is_some() => Ok(reply),
            _ => {
                let text = String::from_utf8_lossy(&bytes);
                let text =
                    key.filter(|key| !key.is_empty()).map_or(text.clone(), |key| text.replace(&key, "[key]").into());
                Err(refusal(status, &clipped(text.trim(), 500), body.get("tools").is_some()))
            }
        }
    }

    fn client(&self, destination: Destination) -> Result<Arc<Client>, String> {
        let mut kept = self.0.lock();
        if let Some((_, client)) = kept.as_ref().filter(|(known, _)| *known == destination) {
            return Ok(Arc::clone(client));
        }
        let client = Arc::new(Client::new(&destination.0, destination.1.as_deref(), false)?);
        Ok(Arc::clone(&kept.insert((destination, client)).1))
    }
}

fn refusal(status: StatusCode, text: &str, offered_tools: bool) -> (Fault, bool) {
    let words = text.to_lowercase();
    let (mishap, advice) = match status {
        _ if status.is_success() => (Mishap::Garbled, "; this is no chat completion"),
        _ if words.contains("context") && ["length", "size", "window"].iter().any(|word| words.contains(word)) => {
            (Mishap::TooLarge, "; lower `max_context`, or give the server a larger context")
        }
        _ if offered_tools && words.contains("tool") => {
            (Mishap::Erred, "; for a model with no tool calls, set `tool_calls = \"json\"`")
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (Mishap::Erred, "; check the assistant's `key`"),
        StatusCode::NOT_FOUND => (Mishap::Erred, "; check the assistant's `url` and `model`"),
        _ => (Mishap::Erred, ""),
    };
    let may_pass = status.is_success()
        || (advice.is_empty() && (status.is_server_error() || [408, 429].contains(&status.as_u16())));
    (Fault::new(mishap, format!("the model's server answered {status}: {text}{advice}")), may_pass)
}
