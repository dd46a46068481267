//! Signs operators in and out, and tells who is behind a request.

use std::time::{Duration, Instant};

use askama::Template;
use callgate_ledger::{Operator, Role, Via};
use http::StatusCode;
use http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use jiff::Timestamp;

use crate::Console;
use crate::exchange::{Fields, Problem, Request, Response, html, redirect, with_header};
use crate::visits::{Credential, Key, Visit};

const COOKIE_NAME: &str = "callgate";

/// A person who is signed in.
pub struct Visitor {
    pub operator: Operator,
    pub key: Key,
    pub visit: Visit,
}

/// Anyone who can reach the listener can fail to sign in, so failures get one record a second at most.
#[derive(Default)]
pub struct Failures {
    reported: Option<Instant>,
    /// Since the last record.
    count: u64,
}

#[derive(Template)]
#[template(path = "signin.html")]
struct Form<'a> {
    next: &'a str,
    failure: Option<&'a str>,
    sso: Option<String>,
}

impl Console {
    pub(crate) fn visitor(&self, request: &Request, root: &str, active: bool) -> Result<Option<Visitor>, Problem> {
        let keys = cookies(request, COOKIE_NAME).map(|cookie| Key { root: root.to_owned(), cookie: cookie.to_owned() });
        let find =
            |key: Key| Some(self.visits.find(&key, active, Timestamp::now()).transpose()?.map(|visit| (visit, key)));
        let Some((visit, key)) = keys.take(8).find_map(find).transpose()? else { return Ok(None) };
        let operator = match &visit.credential {
            Credential::Token(secret) => self.store.operator(secret.as_bytes(), Via::Console)?,
            Credential::Provider(issuer, person) => self.operator_of(issuer, person.clone(), Via::Console).ok(),
            Credential::Local(name) => Some(Operator::local(name.clone(), Via::Console)),
        };
        Ok(operator.filter(|operator| uses_console(operator).is_ok()).map(|operator| Visitor { operator, key, visit }))
    }

    /// Stricter than the guard, for which every loopback origin will do: another port is another program.
    pub(crate) fn check_origin(&self, request: &Request) -> Result<(), Problem> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let own = header(ORIGIN).is_some_and(|origin| {
            origin.strip_prefix(self.scheme).is_some_and(|host| Some(host) == header(HOST))
                || self.guard.lists_origin(origin.as_bytes())
        });
        let message = "this form was not sent from the console's own pages; behind a proxy, see `serve --allow-origin`";
        own.then_some(()).ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "origin-refused", message))
    }

    pub(crate) fn sign_in_page(&self, request: &Request) -> Result<Response, Problem> {
        let query = Fields::of_query(request);
        let Some(code) = query.get("code") else { return self.form(StatusCode::OK, query.text("next"), None) };
        let credential = self.visits.redeem(code, Timestamp::now());
        match credential {
            Some(credential) => self.admit(credential, false, "/"),
            None => {
                self.note_failure();
                self.form(
                    StatusCode::UNAUTHORIZED,
                    "/",
                    Some("This link has been used, or has expired. Press Enter in the terminal for a new one."),
                )
            }
        }
    }

    pub(crate) fn sign_in(&self, request: &Request) -> Result<Response, Problem> {
        let fields = Fields::of_form(request.body());
        let secret = fields.text("token").trim();
        let Some(operator) = self.store.operator(secret.as_bytes(), Via::Console)? else {
            self.note_failure();
            let failure = "This is not a valid operator token. An agent's token opens nothing here.";
            return self.form(StatusCode::UNAUTHORIZED, fields.text("next"), Some(failure));
        };
        uses_console(&operator)?;
        let over_tls = request.headers().get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
        self.admit(Credential::Token(secret.to_owned()), over_tls, fields.text("next"))
    }

    pub(crate) fn sign_out(&self, visitor: &Visitor) -> Result<Response, Problem> {
        self.visits.end(&visitor.key)?;
        let cookie = format!("{COOKIE_NAME}=; Path={}/; Max-Age=0", visitor.key.root);
        Ok(with_header(redirect("", "/signin"), SET_COOKIE, &cookie))
    }

    pub(crate) fn note_failure(&self) {
        let mut failures = self.failures.lock();
        failures.count += 1;
        if failures.reported.is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            return;
        }
        let Failures { count, .. } =
            std::mem::replace(&mut *failures, Failures { reported: Some(Instant::now()), count: 0 });
        drop(failures);
        tracing::warn!("a sign-in to the console failed ({count} since the last such line)");
        if let Err(error) = self.store.record_failed_sign_ins(count) {
            tracing::warn!("the failed sign-in cannot be recorded: {error}");
            self.failures.lock().count += count;
        }
    }

    pub(crate) fn admit(&self, credential: Credential, over_tls: bool, next: &str) -> Result<Response, Problem> {
        let Key { root, cookie } = self.visits.begin(credential, Timestamp::now())?;
        let secure = if over_tls { "; Secure" } else { "" };
        // Lax, so that a link in a chat message finds its reader signed in. No GET changes anything.
        let cookie = format!("{COOKIE_NAME}={cookie}; Path={root}/; HttpOnly; SameSite=Lax{secure}");
        Ok(with_header(redirect(&root, next), SET_COOKIE, &cookie))
    }

    fn form(&self, status: StatusCode, next: &str, failure: Option<&str>) -> Result<Response, Problem> {
        let sso = self.has_sso().then(|| crate::exchange::link("/signin/sso", [("next", Some(next))]));
        Ok(html(status, Form { next, failure, sso }.render()?))
    }
}

pub(crate) fn cookies<'a>(request: &'a Request, name: &'a str) -> impl Iterator<Item = &'a str> {
    let all = request.headers().get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|b| *b == b';'));
    all.filter_map(move |pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

pub(crate) fn uses_console(operator: &Operator) -> Result<(), Problem> {
    (operator.role != Role::Launcher)
        .then_some(())
        .ok_or_else(|| Problem::forbidden("a launcher only mints and revokes tokens"))
}
