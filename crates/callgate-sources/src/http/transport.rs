//! A source's only way to the network. It adds the credentials, and sends what the guard admits, once.

use std::sync::OnceLock;

use callgate_net::{Client, Failure};
use callgate_policy::json;
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use url::{Position, Url};

use super::guard::{self, JSON, Outgoing};
use super::secrets::Secrets;
use super::{Settings, fill, place};
use crate::Fault;

const MAX_REDIRECTS: usize = 5;
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(super) struct Transport {
    settings: Settings,
    client: OnceLock<Client>,
    places: Semaphore,
}

/// A request without its credentials.
#[derive(Clone)]
pub(super) struct Draft {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
}

/// Its address and headers may hold an echoed credential, and are never shown. Its body holds none.
pub(super) struct Reply {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Result<Value, &'static str>,
}

impl Transport {
    pub fn new(settings: Settings) -> Self {
        Self { places: Semaphore::new(settings.connections), client: OnceLock::new(), settings }
    }

    /// Follows the redirects of a read.
    pub async fn send(&self, mut draft: Draft) -> Result<Reply, Fault> {
        let _place = self.places.acquire().await;
        for hop in 0..=MAX_REDIRECTS {
            let reply =
                self.exchange(&draft).await.map_err(|fault| if hop == 0 { fault } else { led_astray(fault) })?;
            let location = reply.headers.get(LOCATION).and_then(|to| reply.url.join(to.to_str().ok()?).ok());
            draft = match (reply.status.as_u16(), location.filter(|_| !self.settings.writes)) {
                (307 | 308, Some(url)) => Draft { url, ..draft },
                (303, Some(url)) => Draft { method: Method::GET, url, body: None },
                // A POST that became a GET would lose the filters in its body.
                (301 | 302, Some(url)) if draft.method != Method::POST => Draft { url, ..draft },
                _ => return Ok(reply),
            };
        }
        Err(Fault::failed("it redirects without end", format!("more than {MAX_REDIRECTS} times")))
    }

    async fn exchange(&self, draft: &Draft) -> Result<Reply, Fault> {
        let mut secrets = Secrets::default();
        let outgoing = self.complete(draft.clone(), &mut secrets)?;
        guard::judge(&self.settings, &outgoing).map_err(|why| Fault::Refused(why.to_owned()))?;
        let Outgoing { method, url, headers, body } = outgoing;
        let mut request = http::Request::new(body.into());
        let target = url[Position::BeforePath..Position::AfterQuery].parse();
        *request.uri_mut() = target.map_err(|_| Fault::Refused("its address is too long or not valid".to_owned()))?;
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        let mut response = self.client()?.send(request).await.map_err(|failure| match failure {
            Failure::NotSent(why) => Fault::Unreachable(why),
            other => Fault::Lost(other.to_string()),
        })?;
        let mut body = match response.bytes(MAX_ANSWER_BYTES).await {
            // The parser's own message may quote the answer.
            Ok(bytes) => json::parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
                .map_err(|_| "its answer is not JSON, or is too complex or ambiguous"),
            Err(Failure::TooLarge) => Err("its answer is too large"),
            Err(failure) => return Err(Fault::Lost(failure.to_string())),
        };
        body.iter_mut().for_each(|body| secrets.scrub(body));
        Ok(Reply { url: draft.url.clone(), status: response.head.status, headers: response.head.headers, body })
    }

    /// Credentials are read for each request, so a rotated one is used at once.
    fn complete(&self, draft: Draft, secrets: &mut Secrets) -> Result<Outgoing, Fault> {
        let Draft { method, mut url, body } = draft;
        let mut body = body.or_else(|| (method == Method::POST).then(|| json!({})));
        let mut headers = HeaderMap::from_iter([(ACCEPT, JSON), (USER_AGENT, HeaderValue::from_static("callgate"))]);
        headers.extend(body.as_ref().map(|_| (CONTENT_TYPE, JSON)));
        for (name, setting) in &self.settings.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(secrets.read(setting)?).ok());
            let (name, value) =
                header.ok_or_else(|| Fault::Unreachable(format!("the header `{name}` is not valid")))?;
            headers.insert(name, value);
        }
        for (key, setting) in &self.settings.inject.query {
            fill::replace(&mut url, key, &secrets.read(setting)?);
        }
        for (at, setting) in &self.settings.inject.body {
            let secret = secrets.read(setting)?;
            let placed = body.as_mut().map_or(Some(()), |body| place::put(body, at, secret.into()));
            placed.ok_or_else(|| Fault::Refused("its body has no place for the credential".to_owned()))?;
        }
        Ok(Outgoing { method, url, headers, body: body.map(|body| body.to_string()).unwrap_or_default().into() })
    }

    fn client(&self) -> Result<&Client, Fault> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client =
            Client::new(&self.settings.base, self.settings.ca.as_deref(), false).map_err(Fault::Unreachable)?;
        Ok(self.client.get_or_init(|| client))
    }
}

/// For a request that the server asked for. Others went before it, so the call cannot be said not to have run.
pub(super) fn led_astray(fault: Fault) -> Fault {
    match fault {
        Fault::Refused(why) => Fault::failed("it leads to a request that is not allowed", why),
        other => other,
    }
}
