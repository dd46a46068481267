//! What needs no token: health, readiness, where tokens come from, and on a listener of its own, metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use url::Url;

use super::{Guard, Listener, Request, Response, json_response, problem};
use crate::Gate;

pub(super) const METADATA: &str = "/.well-known/oauth-protected-resource";

const MAX_CONNECTIONS: usize = 64;

/// Whether the process serves. A log that cannot be written is reported, and mends without a restart.
pub(super) fn health(gate: &Gate) -> Response {
    let log = if gate.ledger().fault().is_some() { "unavailable" } else { "ok" };
    let disk = if gate.alarms.disk_is_low.load(Ordering::Relaxed) { "low" } else { "ok" };
    let retention = if gate.alarms.retention_is_paused.load(Ordering::Relaxed) { "paused" } else { "ok" };
    let health = json!({ "status": "ok", "log": log, "disk": disk, "retention": retention });
    json_response(StatusCode::OK, health.to_string().into())
}

pub(super) fn readiness(gate: &Gate) -> Response {
    match gate.unreadiness() {
        None => json_response(StatusCode::OK, r#"{"status":"ready"}"#.into()),
        Some(why) => problem(StatusCode::SERVICE_UNAVAILABLE, "not-ready", why),
    }
}

/// This server's address, by the audience that names it or else by the request. A client checks that it is the one it called.
fn resource(audience: &str, request: &Request, is_tls: bool) -> Option<Url> {
    let header = |name: &str| request.headers().get(name)?.to_str().ok();
    let scheme = if is_tls || header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let named = Url::parse(audience).ok().filter(|url| url.scheme().starts_with("http"));
    named.or_else(|| Url::parse(&format!("{scheme}://{}", header("host")?.parse::<http::uri::Authority>().ok()?)).ok())
}

/// RFC 9728.
pub(super) fn resource_metadata(gate: &Gate, request: &Request, is_tls: bool) -> Option<Response> {
    let live = gate.live();
    let oidc = live.bundle.manifest().oidc.as_ref()?;
    let audience = oidc.audience.as_ref()?;
    let url = resource(audience, request, is_tls)?;
    let name = if audience.starts_with("http") { audience.clone() } else { url.origin().ascii_serialization() };
    let mut document =
        json!({ "resource": name, "authorization_servers": [oidc.issuer()], "bearer_methods_supported": ["header"] });
    document
        .as_object_mut()?
        .extend((!oidc.scopes.is_empty()).then(|| ("scopes_supported".to_owned(), json!(oidc.scopes))));
    Some(json_response(StatusCode::OK, document.to_string().into()))
}

/// The parameters of a 401's challenge that lead a client to the provider.
pub(super) fn challenge(gate: &Gate, request: &Request, is_tls: bool) -> Option<String> {
    let live = gate.live();
    let oidc = live.bundle.manifest().oidc.as_ref()?;
    let url = resource(oidc.audience.as_ref()?, request, is_tls)?;
    let scope = if oidc.scopes.is_empty() { String::new() } else { format!(", scope=\"{}\"", oidc.scopes.join(" ")) };
    let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    Some(format!("resource_metadata=\"{origin}{METADATA}{path}\"{scope}"))
}

/// Serves `/metrics`, `/healthz` and `/readyz` until the future is dropped.
pub async fn serve_metrics(gate: Arc<Gate>, listener: Listener) {
    let on_loopback = listener.socket.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let guard = Arc::new(Guard::new(on_loopback, Vec::new(), Vec::new()));
    let serve = move |stream| {
        let (gate, guard) = (Arc::clone(&gate), Arc::clone(&guard));
        async move {
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(route(&gate, &guard, request).await)
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(75));
            drop(builder.serve_connection(TokioIo::new(stream), service).await);
        }
    };
    listener.accept(MAX_CONNECTIONS, &mut tokio::task::JoinSet::new(), serve).await;
}

async fn route(gate: &Arc<Gate>, guard: &Guard, request: Request) -> Response {
    match (guard.check(&request), request.uri().path()) {
        (Err((cause, message)), _) => problem(StatusCode::FORBIDDEN, cause, &message),
        (_, "/healthz") => health(gate),
        (_, "/readyz") => readiness(gate),
        (_, "/metrics") => {
            let gate = Arc::clone(gate);
            let text = tokio::task::spawn_blocking(move || gate.metrics()).await.unwrap_or_default();
            let (mut response, media) = (
                json_response(StatusCode::OK, text.into()),
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            );
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
            response
        }
        _ => problem(StatusCode::NOT_FOUND, "not-found", "the paths are /metrics, /healthz and /readyz"),
    }
}
