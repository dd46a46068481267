//! Host patterns. They are compared with the parsed scheme, host and port of a URL, never with its text.

use url::{Host, Position, Url};

use super::lists::{Answer, List};
use crate::manifest::TargetKind;

pub(crate) type HostList = List<HostPattern>;

#[derive(Debug)]
pub(crate) struct HostPattern {
    /// With none, http and https.
    scheme: Option<String>,
    host: HostMatch,
    port: PortMatch,
}

#[derive(Debug)]
enum HostMatch {
    Any,
    Exact(String),
    /// Starts with the dot.
    Below(String),
}

#[derive(Debug)]
enum PortMatch {
    Default,
    Any,
    Exact(u16),
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme.to_lowercase()), rest));
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) =
            rest.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or((rest, None), |(h, p)| (h, Some(p)));
        let form = || {
            "write a host such as `example.com`, `*.example.com` or `https://example.com:8443`, with no path".to_owned()
        };
        let name = |host: &str| {
            Host::parse(host).ok().filter(|_| !host.contains('*')).map(|host| canonical(&host)).ok_or_else(form)
        };
        let host = match host.strip_prefix("*.") {
            _ if host == "*" => HostMatch::Any,
            Some(parent) => HostMatch::Below(format!(".{}", name(parent)?)),
            None => HostMatch::Exact(name(host)?),
        };
        let port = match (port, &host) {
            (Some("*"), _) | (None, HostMatch::Any) => PortMatch::Any,
            (Some(port), _) => PortMatch::Exact(port.parse().map_err(|_| form())?),
            (None, _) => PortMatch::Default,
        };
        Ok(Self { scheme, host, port })
    }

    /// What a pattern leaves unsaid is narrow in a grant and wide in an exclusion.
    pub(super) fn matches(&self, address: &Address, wide: bool) -> bool {
        let url = &address.url;
        let scheme = match &self.scheme {
            Some(scheme) => scheme == url.scheme() || address.bare,
            None => wide || matches!(url.scheme(), "http" | "https"),
        };
        let host = match &self.host {
            HostMatch::Any => true,
            HostMatch::Exact(name) => *name == address.host,
            HostMatch::Below(parent) => address.host.ends_with(parent),
        };
        let port = match self.port {
            PortMatch::Any => true,
            PortMatch::Exact(port) => url.port_or_known_default() == Some(port),
            PortMatch::Default => wide || url.port().is_none(),
        };
        scheme && host && port
    }

    /// The part of this pattern that is one address's. Nothing if it names one host and port already.
    pub(super) fn narrowed(&self, address: &Address) -> Option<String> {
        let scheme = self.scheme.as_deref().unwrap_or(address.url.scheme());
        let port = match (&self.host, &self.port) {
            (_, PortMatch::Any) => address.url.port(),
            (HostMatch::Exact(_), _) => return None,
            (_, PortMatch::Exact(port)) => Some(*port),
            (_, PortMatch::Default) => None,
        };
        Some(format!("{scheme}://{}{}", address.host, port.map(|port| format!(":{port}")).unwrap_or_default()))
    }
}

impl HostList {
    pub fn is_open(&self) -> bool {
        self.allow.iter().any(|pattern| matches!(pattern.host, HostMatch::Any))
    }

    pub fn admits(&self, address: &Address) -> Answer {
        self.answer(|pattern| pattern.matches(address, false), |pattern| pattern.matches(address, true))
    }
}

pub(crate) struct Address {
    url: Url,
    pub host: String,
    /// Only a host was given, perhaps with a port.
    bare: bool,
}

impl Address {
    pub fn parse(text: &str, kind: TargetKind) -> Result<Self, &'static str> {
        let bare = kind == TargetKind::Host;
        // Parsers disagree on where such a host ends.
        if text.contains(char::is_control) || text.split(['?', '#']).next().is_some_and(|start| start.contains('\\')) {
            return Err("holds a backslash or a control character. Percent-encode it");
        }
        let (url, fault) = if bare {
            let plain = !text.contains(['/', '\\', '@', '?', '#', '%']) && !text.contains(char::is_whitespace);
            (Url::parse(&format!("https://{text}")).ok().filter(|_| plain), "is not a host name")
        } else {
            (Url::parse(text).ok(), "is not a full URL with a host, such as https://example.com/page")
        };
        // Schemes that the URL standard does not know keep their host as opaque text, so it is parsed once more.
        let host = url.as_ref().and_then(|url| Host::parse(url.host_str()?).ok()).ok_or(fault)?;
        Ok(Self { url: url.ok_or(fault)?, host: canonical(&host), bare })
    }

    pub fn origin(&self) -> String {
        let authority = &self.url[Position::BeforeHost..Position::AfterPort];
        if self.bare { authority.to_owned() } else { format!("{}://{authority}", self.url.scheme()) }
    }

    pub fn judged(&self) -> String {
        if self.bare { self.origin() } else { self.url.to_string() }
    }

    /// The parsed form, where another parser might find another host in the text as written.
    pub fn replacement(&self, text: &str) -> Option<String> {
        let rest = text.strip_prefix(&self.origin());
        let plain = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
        (!plain).then(|| self.judged())
    }
}

/// One spelling for each host: no final dot, and an IPv4 address even where it was written inside an IPv6 one.
fn canonical(host: &Host) -> String {
    match host {
        Host::Domain(name) => name.trim_end_matches('.').to_owned(),
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or_else(|| host.to_string(), |address| address.to_string()),
        Host::Ipv4(address) => address.to_string(),
    }
}
