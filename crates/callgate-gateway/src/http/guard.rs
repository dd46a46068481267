//! Keeps web pages out: a page in the user's browser can reach a loopback port, by its own name after DNS rebinding.

use callgate_policy::manifest::is_loopback_host;
use callgate_policy::text::quoted;
use http::header::{HOST, ORIGIN};
use http::uri::{Authority, Uri};

pub struct Guard {
    /// Beyond loopback every request needs a token, and the names of the machine are not known.
    checks_host: bool,
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Guard {
    pub fn new(on_loopback: bool, hosts: Vec<String>, origins: Vec<String>) -> Self {
        Self { checks_host: on_loopback || !hosts.is_empty(), hosts, origins }
    }

    pub fn check<B>(&self, request: &http::Request<B>) -> Result<(), (&'static str, String)> {
        let text = |value: &http::HeaderValue| quoted(&String::from_utf8_lossy(value.as_bytes()));
        // No page can take over a name that it has no certificate for.
        let host = request.headers().get(HOST).map(http::HeaderValue::as_bytes);
        let is_own = |origin: &[u8]| origin.strip_prefix(b"https://").is_some_and(|named| Some(named) == host);
        if let Some(origin) = request
            .headers()
            .get_all(ORIGIN)
            .iter()
            .find(|origin| !self.knows_origin(origin.as_bytes()) && !is_own(origin.as_bytes()))
        {
            return Err((
                "origin-refused",
                format!("the origin {} is not allowed; see `serve --allow-origin`", text(origin)),
            ));
        }
        match request.headers().get_all(HOST).iter().find(|host| self.checks_host && !self.knows_host(host.as_bytes()))
        {
            Some(host) => {
                Err(("host-refused", format!("the host {} is not allowed; see `serve --allow-host`", text(host))))
            }
            None => Ok(()),
        }
    }

    /// Whether the operator named this origin, which is more than its being on loopback.
    pub fn lists_origin(&self, origin: &[u8]) -> bool {
        self.origins.iter().any(|allowed| allowed.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin))
    }

    fn knows_origin(&self, origin: &[u8]) -> bool {
        self.lists_origin(origin)
            || Uri::try_from(origin).is_ok_and(|uri| uri.scheme().is_some() && uri.host().is_some_and(is_loopback_host))
    }

    fn knows_host(&self, host: &[u8]) -> bool {
        let usual = host.strip_prefix(b"127.0.0.1:").is_some_and(|port| port.iter().all(u8::is_ascii_digit));
        let listed = |name: &str| self.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
        usual
            || Authority::try_from(host)
                .is_ok_and(|host| is_loopback_host(host.host()) || listed(host.host()) || listed(host.as_str()))
    }
}
