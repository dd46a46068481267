//! Finds an upstream's authorization server, by RFC 9728 and RFC 8414 as MCP prescribes.

use bytes::Bytes;
use callgate_net::fetch::{fetch, secure, text};
use callgate_policy::manifest::is_loopback;
use callgate_policy::text::quoted;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{Method, Request};
use serde_json::{Value, json};
use url::Url;

use crate::endpoint::Remote;
use crate::wire::{self, Object, Revision};

pub(super) struct Discovered {
    /// The name under which the authorization server knows the upstream.
    pub resource: String,
    pub scopes: Vec<String>,
    pub issuer: String,
    pub metadata: Object,
}

impl Discovered {
    pub async fn find(remote: &Remote) -> Result<Self, String> {
        let challenge = challenge(remote).await?;
        let origin = remote.url.origin().ascii_serialization();
        let well_known = [remote.url.path().trim_end_matches('/'), ""]
            .map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"));
        let described =
            first_document(remote, parameter(&challenge, "resource_metadata").into_iter().chain(well_known))
                .await
                .unwrap_or_default();
        let resource = text(&described, "resource").map_or_else(|| remote.url.to_string(), str::to_owned);
        // Or this server could obtain a token that is meant for another.
        let covers = |url: Url| {
            url.origin() == remote.url.origin()
                && format!("{}/", remote.url.path()).starts_with(&format!("{}/", url.path().trim_end_matches('/')))
        };
        if !Url::parse(&resource).is_ok_and(covers) {
            return Err(format!("the server asks for a token for {}, which is another address", quoted(&resource)));
        }
        // Servers of the 2025-03-26 revision are their own authorization server.
        let issuer = strings(&described, "authorization_servers").into_iter().next().unwrap_or(origin);
        let metadata = first_document(remote, metadata_addresses(&secure(&issuer)?))
            .await
            .ok_or_else(|| format!("{} publishes no OAuth metadata", quoted(&issuer)))?;
        let Some(issuer) =
            text(&metadata, "issuer").filter(|named| named.trim_end_matches('/') == issuer.trim_end_matches('/'))
        else {
            return Err(format!("the metadata of {} names another issuer", quoted(&issuer)));
        };
        let asked = parameter(&challenge, "scope").map(|scopes| scopes.split_whitespace().map(str::to_owned).collect());
        let scopes = Some(remote.oauth.scopes.clone())
            .filter(|scopes| !scopes.is_empty())
            .or(asked)
            .unwrap_or_else(|| strings(&described, "scopes_supported"));
        let found = Self { resource, scopes, issuer: issuer.to_owned(), metadata };
        if !found.supports("code_challenge_methods_supported", "S256") {
            return Err("the authorization server does not offer PKCE with S256".to_owned());
        }
        Ok(found)
    }

    pub fn endpoint(&self, remote: &Remote, key: &str) -> Result<Url, String> {
        let address = text(&self.metadata, key).ok_or_else(|| format!("the authorization server has no {key}"))?;
        secure(address).and_then(|url| {
            reachable(remote, url.as_str()).then_some(url).ok_or_else(|| format!("its {key} is on this machine"))
        })
    }

    pub fn supports(&self, key: &str, value: &str) -> bool {
        strings(&self.metadata, key).iter().any(|offered| offered == value)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.metadata.get(key) == Some(&Value::Bool(true))
    }
}

/// A remote server does not get to point callgate at this machine's own ports.
fn reachable(remote: &Remote, address: &str) -> bool {
    is_loopback(&remote.url) || Url::parse(address).is_ok_and(|url| !is_loopback(&url))
}

/// The `WWW-Authenticate` header with which the server turns away a request that has no token.
async fn challenge(remote: &Remote) -> Result<String, String> {
    let params = json!({ "protocolVersion": Revision::HANDSHAKE.as_str(), "capabilities": {}, "clientInfo": wire::implementation() });
    let request = Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/json");
    let answer =
        fetch(remote.url.as_str(), remote.ca.as_deref(), request, wire::request(1, "initialize", &params)).await?;
    Ok(answer
        .head
        .headers
        .get_all(WWW_AUTHENTICATE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .collect::<Vec<_>>()
        .join(", "))
}

fn parameter(challenge: &str, name: &str) -> Option<String> {
    let rest = [' ', ','].into_iter().find_map(|before| Some(challenge.split_once(&format!("{before}{name}="))?.1))?;
    rest.strip_prefix('"')
        .map_or_else(|| rest.split([',', ' ']).next(), |quoted| quoted.split('"').next())
        .map(str::to_owned)
}

fn metadata_addresses(issuer: &Url) -> [String; 3] {
    let (origin, path) = (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
    [
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ]
}

async fn first_document(remote: &Remote, addresses: impl IntoIterator<Item = String>) -> Option<Object> {
    for address in addresses.into_iter().filter(|address| reachable(remote, address)) {
        match fetch(&address, remote.ca.as_deref(), Request::builder(), Bytes::new())
            .await
            .and_then(|answer| answer.json())
        {
            Ok(document) => return Some(document),
            Err(cause) => tracing::debug!("no metadata at {address}: {cause}"),
        }
    }
    None
}

fn strings(object: &Object, key: &str) -> Vec<String> {
    object
        .get(key)
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}
