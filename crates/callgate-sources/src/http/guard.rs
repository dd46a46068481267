//! Judges a request in the form in which it would leave, whatever made it: a tool, a redirect or a next link.

use bytes::Bytes;
use callgate_policy::json;
use callgate_policy::manifest::http::Post;
use callgate_policy::manifest::http::syntax::{is_one_query, is_plain_path, overrides};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use url::Url;

use super::Settings;

pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// It holds credentials, so it cannot be printed.
pub(super) struct Outgoing {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// No reason quotes the request.
type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub(super) fn judge(settings: &Settings, request: &Outgoing) -> Verdict {
    let Outgoing { method, url, headers, body } = request;
    let is_inside = url.origin() == settings.base.origin()
        && url.scheme() == settings.base.scheme()
        && (url.username(), url.password()) == ("", None)
        && is_plain_path(url.path())
        && is_under(url.path(), settings.base.path());
    require(is_inside, "the address is outside the source's")?;
    require(!settings.exposes_credentials, "its credentials would cross the network in the clear")?;
    let overridden = headers.keys().any(|name| overrides(name.as_str())) || query_keys(url).any(|key| overrides(&key));
    require(!overridden, "it asks for another method or route than its own")?;
    let reframes =
        [CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].iter().any(|name| headers.contains_key(name));
    require(!reframes, "a header would change how its body is read")?;
    let mut named = settings.post.iter().map(|(path, post)| (settings.address(path), post));
    match *method {
        Method::GET | Method::HEAD | Method::POST | Method::PUT | Method::PATCH | Method::DELETE if settings.writes => {
            Ok(())
        }
        Method::GET | Method::HEAD => {
            // Some such servers run whatever the query names, however the path is spelled.
            let spelling =
                |url: &Url| percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase().replace(';', "/");
            let is_shared =
                named.any(|(address, post)| post.is_shared() && is_under(&spelling(url), &spelling(&address)));
            require(!is_shared, "this address takes only its named methods or queries")?;
            require(body.is_empty(), "a GET has no body")
        }
        Method::POST => {
            let (_, post) =
                named.find(|(address, _)| address.path() == url.path()).ok_or("this address is not named for POST")?;
            judge_post(settings, post, request)
        }
        _ => Err("this source only reads"),
    }
}

fn is_under(path: &str, base: &str) -> bool {
    path.strip_prefix(base.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Some servers also split at `;`.
fn query_keys(url: &Url) -> impl Iterator<Item = String> {
    let pairs =
        url.query().unwrap_or_default().split(';').flat_map(|part| url::form_urlencoded::parse(part.as_bytes()));
    pairs.map(|(key, _)| key.into_owned())
}

fn judge_post(settings: &Settings, post: &Post, request: &Outgoing) -> Verdict {
    let is_json = |kind: &HeaderValue| {
        kind.to_str().is_ok_and(|kind| kind.split(';').next().is_some_and(|kind| kind.contains("json")))
    };
    let body = json::parse(&request.body).ok().filter(|_| request.headers.get(CONTENT_TYPE).is_some_and(is_json));
    let Some(Value::Object(body)) = body else { return Err("its body is not one JSON object") };
    require(!body.keys().any(|key| overrides(key)), "it asks for another method or route than its own")?;
    if !post.is_shared() {
        return require(!body.contains_key("jsonrpc"), "this address has no named methods");
    }
    require(
        query_keys(&request.url).all(|key| settings.inject.query.contains_key(&key)),
        "this address takes no query",
    )?;
    let text = |key| body.get(key).and_then(Value::as_str).unwrap_or_default();
    if let Some(methods) = &post.methods {
        require(has_only(settings, &body, &["jsonrpc", "id", "method", "params"]), "its body is more than one call")?;
        return require(methods.iter().any(|method| method == text("method")), "its method is not named");
    }
    require(has_only(settings, &body, &["query", "variables"]), "its body is more than one query")?;
    require(post.queries.iter().flatten().any(|(_, query)| query == text("query")), "its query is not named")?;
    require(is_one_query(text("query")), "its document is not one query")
}

/// Another member could be a second spelling of the one that was judged, or name a stored operation.
fn has_only(settings: &Settings, body: &Map<String, Value>, keys: &[&str]) -> bool {
    let is_credential = |key: &str| {
        settings.inject.body.keys().any(|at| at.split('.').next() == Some(key))
            && !keys.iter().any(|own| json::is_lookalike(key, own))
    };
    body.keys().all(|key| keys.contains(&key.as_str()) || is_credential(key))
}

/// Nothing here can reach the network.
pub(super) fn carried_writes(settings: &Settings) -> Vec<String> {
    let probe = |method: &Method, path: &str, body: &Value| Outgoing {
        method: method.clone(),
        url: settings.address(path),
        headers: HeaderMap::from_iter([(CONTENT_TYPE, JSON)]),
        body: if body.is_null() { Bytes::new() } else { body.to_string().into() },
    };
    let (mut probes, unnamed) = (Vec::new(), "/callgate-probe");
    for path in settings.post.keys().map(String::as_str).chain([unnamed]) {
        let methods =
            [Method::PUT, Method::PATCH, Method::DELETE].into_iter().chain((path == unnamed).then_some(Method::POST));
        probes.extend(methods.map(|method| (format!("{method} {path}"), probe(&method, path, &json!({})))));
    }
    let (mut by_header, mut by_query) =
        (probe(&Method::GET, unnamed, &Value::Null), probe(&Method::GET, unnamed, &Value::Null));
    by_header.headers.insert(HeaderName::from_static("x-http-method-override"), HeaderValue::from_static("DELETE"));
    by_query.url.set_query(Some("_method=DELETE"));
    probes.extend([("DELETE by a header".to_owned(), by_header), ("DELETE by `_method`".to_owned(), by_query)]);
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "callgate.delete", "params": {} });
    let bodies = [
        ("a batch", json!([call])),
        ("an unnamed method", call),
        ("a mutation", json!({ "query": "mutation { callgate }" })),
    ];
    for (path, _) in settings.post.iter().filter(|(_, post)| post.is_shared()) {
        probes
            .extend(bodies.iter().map(|(what, body)| (format!("{what} to {path}"), probe(&Method::POST, path, body))));
    }
    probes.into_iter().filter(|(_, probe)| judge(settings, probe).is_ok()).map(|(name, _)| name).collect()
}
