//! Operators who come from the identity provider: by a token for the API, or by authorization code with PKCE.

use std::sync::Arc;

use callgate_ledger::{Operator, Via, random_id};
use callgate_net::fetch::{OAuthClient, ask_for_code, secure, text, wants_secret_in_body};
use callgate_net::{Provider, Unverified, anchored, read_setting};
use callgate_policy::manifest::{Oidc, Operators};
use callgate_policy::text::quoted;
use callgate_policy::{Bundle, Person};
use http::StatusCode;
use http::header::{LOCATION, SET_COOKIE};
use tokio::runtime::Handle;

use crate::Console;
use crate::exchange::{Fields, Problem, Request, Response, html, link, with_header};
use crate::signin::cookies;
use crate::visits::Credential;

/// Ties a sign-in to the browser that began it.
const COOKIE_NAME: &str = "callgate-signin";
const CALLBACK: &str = "/signin/callback";

struct Sso<'a> {
    oidc: &'a Oidc,
    settings: &'a Operators,
    provider: Arc<Provider>,
}

impl Console {
    fn sso<'a>(&self, bundle: &'a Bundle) -> Option<Sso<'a>> {
        let (oidc, mut kept) = (bundle.manifest().oidc.as_ref()?, self.provider.lock());
        let provider = Provider::of(oidc, bundle.site(), kept.as_ref());
        Some(Sso { oidc, settings: oidc.operators.as_ref()?, provider: Arc::clone(kept.insert(provider)) })
    }

    pub(crate) fn has_sso(&self) -> bool {
        self.store.active_bundle().is_ok_and(|bundle| self.sso(&bundle).is_some())
    }

    /// Their role is that which the active bundle gives their groups.
    pub(crate) fn operator_of(&self, issuer: &str, person: Person, via: Via) -> Result<Operator, Problem> {
        let bundle = self.store.active_bundle()?;
        let oidc = bundle.manifest().oidc.as_ref().filter(|oidc| oidc.issuer() == issuer);
        let (Person { name, groups, .. }, role) = oidc
            .ok_or_else(|| Problem::forbidden("the provider has changed"))?
            .operator(person)
            .map_err(Problem::forbidden)?;
        Ok(Operator { name, role, via, local: false, groups })
    }

    pub(crate) fn operator_by_token(&self, token: &[u8]) -> Result<Operator, Problem> {
        let bundle = self.store.active_bundle()?;
        let sso = self.sso(&bundle);
        let with_audience = sso.as_ref().and_then(|sso| Some((sso, sso.settings.audience.as_ref()?)));
        let (sso, audience) =
            with_audience.ok_or_else(|| refused("[oidc.operators] has no `audience` for the provider's tokens"))?;
        let claims = Handle::current().block_on(sso.provider.verify(token, audience))?;
        let audiences = claims.get("aud").and_then(serde_json::Value::as_array).into_iter().flatten();
        if audiences.into_iter().any(|named| named.as_str() == sso.oidc.audience.as_deref()) {
            return Err(refused("this token is also for agents, so it opens nothing here"));
        }
        self.operator_of(sso.oidc.issuer(), sso.oidc.person(&claims).map_err(refused)?, Via::Api)
    }

    /// Nothing is stored: the verifier and the nonce are derived from the state, so any node can finish the sign-in.
    pub(crate) fn begin_sso(&self, request: &Request) -> Result<Response, Problem> {
        let bundle = self.store.active_bundle()?;
        let Sso { settings, provider, .. } = self.sso(&bundle).ok_or_else(|| Problem::missing("sign-in"))?;
        let metadata = Handle::current().block_on(provider.metadata()).map_err(Unverified::NoKeys)?;
        let mut url =
            secure(text(&metadata, "authorization_endpoint").unwrap_or_default()).map_err(Problem::unavailable)?;
        let state = random_id()?;
        let scope =
            settings.scopes.as_ref().map_or_else(|| "openid profile email".to_owned(), |scopes| scopes.join(" "));
        let fields = [
            ("client_id", settings.client_id.as_str()),
            ("redirect_uri", &callback(settings)),
            ("scope", &scope),
            ("state", &state),
            ("nonce", &self.derived("nonce", &state)),
        ];
        ask_for_code(&mut url, &self.derived("verifier", &state), &fields);
        let kept = link("", [("state", Some(&*state)), ("next", Fields::of_query(request).get("next"))]);
        let secure = if settings.url.starts_with("https") { "; Secure" } else { "" };
        let cookie = format!(
            "{COOKIE_NAME}={}; Path={CALLBACK}; Max-Age=600; HttpOnly; SameSite=Lax{secure}",
            kept.trim_start_matches('?')
        );
        Ok(with_header(
            with_header(html(StatusCode::SEE_OTHER, String::new()), LOCATION, url.as_str()),
            SET_COOKIE,
            &cookie,
        ))
    }

    pub(crate) fn finish_sso(&self, request: &Request) -> Result<Response, Problem> {
        let (bundle, answer) = (self.store.active_bundle()?, Fields::of_query(request));
        let Sso { oidc, settings, provider } = self.sso(&bundle).ok_or_else(|| Problem::missing("sign-in"))?;
        let mut begun = cookies(request, COOKIE_NAME).map(|cookie| Fields::of_form(cookie.as_bytes()));
        let begun = begun.find(|begun| begun.get("state").is_some_and(|state| answer.get("state") == Some(state)));
        let begun = begun.ok_or_else(|| {
            refused(format!(
                "this sign-in was not begun in this browser, or not within ten minutes; start at {}",
                settings.url
            ))
        })?;
        if answer.get("iss").is_some_and(|issuer| issuer != oidc.issuer()) {
            return Err(refused("the answer came from another issuer than the one that was asked"));
        }
        let code = answer
            .get("code")
            .ok_or_else(|| refused(format!("the provider refused: {}", quoted(answer.text("error")))))?;
        let secret = settings.client_secret.as_ref().map(|secret| read_setting(&anchored(secret, bundle.site())));
        let secret = secret.transpose().map_err(Problem::unavailable)?;
        let claims = Handle::current().block_on(async {
            let metadata = provider.metadata().await.map_err(Unverified::NoKeys)?;
            let client = OAuthClient {
                id: &settings.client_id,
                secret,
                secret_in_body: wants_secret_in_body(&metadata),
                ca: provider.ca.as_deref(),
            };
            let fields = [
                ("grant_type", "authorization_code"),
                ("code", code),
                ("redirect_uri", &callback(settings)),
                ("code_verifier", &self.derived("verifier", begun.text("state"))),
            ];
            let tokens =
                client.ask(text(&metadata, "token_endpoint").unwrap_or_default(), &fields).await.map_err(refused)?;
            let token = text(&tokens, "id_token")
                .ok_or_else(|| refused("the provider gave no ID token; `scopes` must hold `openid`"))?;
            Ok::<_, Problem>(provider.verify(token.as_bytes(), &settings.client_id).await?)
        })?;
        if text(&claims, "nonce") != Some(&self.derived("nonce", begun.text("state"))) {
            return Err(refused("the ID token belongs to another sign-in"));
        }
        let person = oidc.person(&claims).map_err(|why| refused(format!("the ID token is refused: {why}")))?;
        crate::signin::uses_console(&self.operator_of(oidc.issuer(), person.clone(), Via::Console)?)?;
        self.admit(
            Credential::Provider(oidc.issuer().to_owned(), person),
            settings.url.starts_with("https"),
            begun.text("next"),
        )
    }

    fn derived(&self, what: &str, state: &str) -> String {
        self.store.tag(&["sign-in", what, state]).to_hex().to_string()
    }
}

fn callback(settings: &Operators) -> String {
    format!("{}{CALLBACK}", settings.url.trim_end_matches('/'))
}

pub(crate) fn refused(message: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}

impl From<Unverified> for Problem {
    fn from(fault: Unverified) -> Self {
        if matches!(fault, Unverified::NoKeys(_)) { Self::unavailable(fault) } else { refused(fault) }
    }
}
