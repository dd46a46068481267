//! The authorization-code flow with PKCE, with the browser sent back to a loopback port.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use callgate_ledger::{Store, random_id, record};
use callgate_net::fetch::{ask_for_code, fetch, text, wants_secret_in_body};
use callgate_policy::text::quoted;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use super::discovery::Discovered;
use super::{Grant, secret_name};
use crate::Endpoint;
use crate::endpoint::{Remote, Way};

const PATIENCE: Duration = Duration::from_secs(600);

/// A sign-in that waits for the person at the browser.
pub struct Login {
    /// The page to open.
    pub url: Url,
    upstream: String,
    remote: Remote,
    server: Discovered,
    listener: TcpListener,
    redirect: String,
    state: String,
    verifier: String,
    grant: Grant,
}

impl Login {
    pub async fn begin(endpoint: &Endpoint) -> Result<Self, String> {
        let Way::Url(remote) = &endpoint.way else {
            return Err("only an upstream with a `url` has a sign-in".to_owned());
        };
        let server = Discovered::find(remote).await?;
        let listener = TcpListener::bind(("127.0.0.1", remote.oauth.redirect_port))
            .await
            .map_err(|error| format!("cannot listen for the browser: {error}"))?;
        let redirect = format!("http://{}/callback", listener.local_addr().map_err(|error| error.to_string())?);
        let mut scopes = server.scopes.clone();
        // OpenID providers give a refresh token only for this scope. Asked for alone, it would replace their defaults.
        if !scopes.is_empty()
            && server.supports("scopes_supported", "offline_access")
            && !scopes.iter().any(|scope| scope == "offline_access")
        {
            scopes.push("offline_access".to_owned());
        }
        let scope = scopes.join(" ");
        let mut grant = Grant {
            token_endpoint: server.endpoint(remote, "token_endpoint")?.into(),
            resource: server.resource.clone(),
            secret_in_body: wants_secret_in_body(&server.metadata),
            ..Grant::default()
        };
        match &remote.oauth.client_id {
            Some(id) => grant.client_id.clone_from(id),
            None => register(&mut grant, remote, &server, &redirect, &scope).await?,
        }
        let random = || random_id().map_err(|error| error.to_string());
        let (state, verifier) = (random()?, random()? + &random()?);
        let mut url = server.endpoint(remote, "authorization_endpoint")?;
        let fields = [
            ("client_id", &*grant.client_id),
            ("redirect_uri", &redirect),
            ("state", &state),
            ("resource", &grant.resource),
            ("scope", &scope),
        ];
        ask_for_code(&mut url, &verifier, &fields);
        Ok(Self {
            url,
            upstream: endpoint.name.clone(),
            remote: (**remote).clone(),
            server,
            listener,
            redirect,
            state,
            verifier,
            grant,
        })
    }

    /// Waits for the browser, exchanges its code, and stores the grant.
    pub async fn finish(mut self, store: &Store, operator: String) -> Result<(), String> {
        let answer = tokio::time::timeout(PATIENCE, self.await_browser())
            .await
            .map_err(|_| "nobody signed in within ten minutes")?;
        // RFC 9207: the code must come from the server that it will be shown to.
        let promised = self.server.flag("authorization_response_iss_parameter_supported");
        if answer.get("iss").map_or(promised, |issuer| *issuer != self.server.issuer) {
            return Err("the answer came from another issuer than the one that was asked".to_owned());
        }
        let refusal = || {
            ["error", "error_description"]
                .iter()
                .filter_map(|key| answer.get(*key))
                .map(|text| quoted(text))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let code = answer.get("code").ok_or_else(|| format!("the sign-in was refused: {}", refusal()))?;
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect),
            ("code_verifier", &self.verifier),
        ];
        self.grant.obtain(&self.remote, self.remote.ca.as_deref(), &fields).await?;
        let name = secret_name(&self.upstream, &self.remote);
        let _lock = store.lock_secret(&name).map_err(|error| error.to_string())?;
        store
            .keep_secret(
                &name,
                &self.grant.to_text(),
                Some(&record::Login {
                    operator,
                    upstream: self.upstream,
                    user: name.user.as_deref().map(|user| store.user_pseudonym(user)),
                }),
            )
            .map_err(|error| error.to_string())
    }

    /// The query of the first request that carries this sign-in's `state`. Any other is turned away.
    async fn await_browser(&self) -> HashMap<String, String> {
        let (found, mut answers) = mpsc::channel(1);
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let stream = tokio::select! {
                Ok((stream, _)) = self.listener.accept() => stream,
                Some(answer) = answers.recv() => {
                    // Lets the page reach the browser.
                    drop(tokio::time::timeout(Duration::from_millis(200), connections.join_all()).await);
                    return answer;
                }
            };
            let (state, found) = (self.state.clone(), found.clone());
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(greet(&request, &state, &found)))
            });
            connections.spawn(
                hyper::server::conn::http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(hyper_util::rt::TokioIo::new(stream), service),
            );
        }
    }
}

fn greet<B>(request: &Request<B>, state: &str, found: &mpsc::Sender<HashMap<String, String>>) -> Response<Full<Bytes>> {
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
    let ours = query.get("state").is_some_and(|given| given == state) && found.try_send(query).is_ok();
    let mut response = Response::new(
        if ours {
            "You can close this page and go back to the terminal."
        } else {
            "This is not the sign-in that callgate waits for."
        }
        .into(),
    );
    *response.status_mut() = if ours { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("text/plain"));
    response
}

/// RFC 7591.
async fn register(
    grant: &mut Grant,
    remote: &Remote,
    server: &Discovered,
    redirect: &str,
    scope: &str,
) -> Result<(), String> {
    let endpoint = server
        .endpoint(remote, "registration_endpoint")
        .map_err(|cause| format!("{cause}; register callgate there and set `oauth.client_id`"))?;
    let methods = ["none", "client_secret_post", "client_secret_basic"];
    let method = methods
        .into_iter()
        .find(|method| server.supports("token_endpoint_auth_methods_supported", method))
        .unwrap_or("client_secret_basic");
    let mut client = client_metadata(redirect, method);
    client.extend((!scope.is_empty()).then(|| ("scope".to_owned(), scope.into())));
    let request = Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/json");
    let answer =
        fetch(endpoint.as_str(), remote.ca.as_deref(), request, json!(client).to_string().into()).await?.json()?;
    text(&answer, "client_id").ok_or("the registration gave no client id")?.clone_into(&mut grant.client_id);
    let method = text(&answer, "token_endpoint_auth_method").unwrap_or(method);
    grant.client_secret = text(&answer, "client_secret").filter(|_| method != "none").map(str::to_owned);
    grant.secret_in_body = method == "client_secret_post";
    Ok(())
}

fn client_metadata(redirect: &str, method: &str) -> crate::wire::Object {
    crate::wire::object(json!({
        "client_name": "callgate",
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }))
}
