//! One request to an authorization server, with its whole answer.

use std::path::Path;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use callgate_policy::manifest::is_secure;
use callgate_policy::text::quoted;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use serde_json::{Map, Value};
use url::form_urlencoded::{Serializer, byte_serialize};
use url::{Position, Url};

use crate::{Client, Failure};

const TIMEOUT: Duration = Duration::from_secs(20);

pub type Document = Map<String, Value>;

pub struct Answer {
    origin: String,
    pub head: http::response::Parts,
    body: Bytes,
}

/// How callgate names itself to a token endpoint.
pub struct OAuthClient<'a> {
    pub id: &'a str,
    pub secret: Option<String>,
    pub secret_in_body: bool,
    pub ca: Option<&'a Path>,
}

impl Answer {
    pub fn json(&self) -> Result<Document, String> {
        let object = serde_json::from_slice::<Document>(&self.body).ok();
        let words = object.iter().flat_map(|object| ["error", "error_description"].map(|key| text(object, key)));
        let words = Vec::from_iter(words.flatten().map(quoted)).join(" ");
        let failure = format!("{} answered HTTP {} {words}", self.origin, self.head.status);
        object.filter(|_| self.head.status.is_success()).ok_or_else(|| failure.trim_end().to_owned())
    }
}

impl OAuthClient<'_> {
    pub async fn ask(&self, endpoint: &str, fields: &[(&str, &str)]) -> Result<Document, String> {
        let mut request =
            Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let (mut fields, name) = (fields.to_vec(), ("client_id", self.id));
        match self.secret.as_deref() {
            Some(secret) if self.secret_in_body => fields.extend([name, ("client_secret", secret)]),
            // Some servers take a `client_id` beside this header for a second credential.
            Some(secret) => {
                let pair = [self.id, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>()).join(":");
                request = request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(pair)));
            }
            None => fields.push(name),
        }
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();
        fetch(endpoint, self.ca, request, form.into()).await?.json()
    }
}

pub fn text<'a>(document: &'a Document, key: &str) -> Option<&'a str> {
    document.get(key).and_then(Value::as_str)
}

/// Whether an authorization server's metadata says that a client's secret goes into the form.
pub fn wants_secret_in_body(metadata: &Document) -> bool {
    let methods = metadata.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
    let has = |name: &str| methods.is_some_and(|methods| methods.iter().any(|method| method == name));
    has("client_secret_post") && !has("client_secret_basic")
}

/// Makes an authorization endpoint's address into a request for a code, with PKCE.
pub fn ask_for_code(url: &mut Url, verifier: &str, fields: &[(&str, &str)]) {
    url.query_pairs_mut()
        .extend_pairs([("response_type", "code"), ("code_challenge_method", "S256")])
        .append_pair("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())))
        .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()));
}

/// Codes, tokens and the addresses to send them to never cross a network in the clear.
pub fn secure(address: &str) -> Result<Url, String> {
    Url::parse(address).ok().filter(is_secure).ok_or_else(|| format!("{} is not an https address", quoted(address)))
}

/// The body of an event stream is not read, since it need not end.
pub async fn fetch(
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
        let body = if response.is_event_stream() { Bytes::new() } else { response.bytes(1 << 20).await? };
        Ok(Answer { origin: url.origin().ascii_serialization(), head: response.head, body })
    };
    let answer = tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or(Err(Failure::TimedOut(TIMEOUT)));
    answer.map_err(|failure| failure.to_string())
}
