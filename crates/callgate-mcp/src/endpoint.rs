//! Where an upstream is and how callgate presents itself there, as the bundle says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use callgate_net::{anchored, read_setting};
use callgate_policy::manifest::{self, OAuth, PerUser, Relay, Setting};
use callgate_policy::text::visible;
use callgate_policy::{Server, Site, absolute_path};
use serde_json::{Value, json};
use url::Url;

use crate::Principal;
use crate::wire::{Object, Revision};

/// Two equal endpoints can share a connection, which is how an upstream survives a change of bundle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) name: String,
    /// The bundle's folder.
    pub(crate) dir: PathBuf,
    pub(crate) way: Way,
    pub(crate) relay: BTreeSet<Relay>,
    /// What it spoke when it was pinned, which is tried first.
    pub(crate) revision: Option<Revision>,
    /// Secrets that it was handed, and does not name.
    given: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Way {
    Command { words: Vec<Setting>, env: Vec<(String, Setting)> },
    Url(Box<Remote>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Remote {
    pub url: Url,
    pub headers: Vec<(String, Setting)>,
    pub ca: Option<PathBuf>,
    pub oauth: OAuth,
    pub user: Whose,
}

/// Every user's connection leads to the same place, so this takes no part in comparisons.
#[derive(Debug, Clone, Default)]
pub(crate) struct Whose(pub Option<Principal>);

impl PartialEq for Whose {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Whose {}

/// Each request that a server may make of a client, with the capability that invites it.
const ASKS: [(Relay, &str); 3] = [
    (Relay::Sampling, "sampling/createMessage"),
    (Relay::Elicitation, "elicitation/create"),
    (Relay::Roots, "roots/list"),
];

impl Endpoint {
    /// Nothing for an upstream that is no MCP server.
    pub fn of(name: &str, entry: &manifest::Upstream, site: &Site, pinned: Option<&Server>) -> Option<Self> {
        if entry.source_kind().is_some() {
            return None;
        }
        let absolute = |path: &String| absolute_path(path, site).unwrap_or_else(|_| path.clone());
        let anchor = |setting: &Setting| anchored(setting, site);
        let settings = |table: &manifest::Table<Setting>| {
            table.iter().map(|(key, setting)| (key.get_ref().clone(), anchor(setting))).collect()
        };
        let way = match &entry.command {
            Some(words) => Way::Command { words: words.iter().map(anchor).collect(), env: settings(&entry.env) },
            None => {
                let mut oauth = entry.oauth.clone().unwrap_or_default();
                oauth.client_secret = oauth.client_secret.as_ref().map(anchor);
                let ca = entry.ca.as_ref().map(|path| absolute(path).into());
                Way::Url(Box::new(Remote {
                    url: entry.address()?,
                    headers: settings(&entry.headers),
                    ca,
                    oauth,
                    user: Whose::default(),
                }))
            }
        };
        let revision = pinned.and_then(|server| Revision::parse(&server.revision));
        Some(Self {
            name: name.to_owned(),
            dir: site.dir.clone().into(),
            way,
            relay: entry.relay.clone(),
            revision,
            given: Vec::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn remote(&self) -> Option<&Remote> {
        if let Way::Url(remote) = &self.way { Some(remote) } else { None }
    }

    pub fn per_user(&self) -> Option<PerUser> {
        self.remote()?.oauth.per_user
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.remote()?.user.0.as_ref()
    }

    /// With these values for the variables that it names, in place of this process's own.
    #[must_use]
    pub fn given(mut self, values: BTreeMap<String, String>) -> Self {
        let settings: Vec<_> = match &mut self.way {
            Way::Command { words, env } => words.iter_mut().chain(env.iter_mut().map(|(_, setting)| setting)).collect(),
            Way::Url(remote) => remote.headers.iter_mut().map(|(_, setting)| setting).collect(),
        };
        for setting in settings {
            if let Setting::Env { name, prefix } = setting
                && let Some(value) = values.get(name)
            {
                *setting = Setting::Text(format!("{prefix}{value}"));
            }
        }
        Self { given: values.into_values().collect(), ..self }
    }

    #[must_use]
    pub fn for_user(&self, principal: Principal) -> Self {
        let mut endpoint = self.clone();
        if let Way::Url(remote) = &mut endpoint.way {
            remote.user = Whose(Some(principal));
        }
        endpoint
    }

    pub fn relays(&self, part: Relay) -> bool {
        self.relay.contains(&part)
    }

    /// The secrets that this upstream is given, longest first.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let settings: Vec<_> = match &self.way {
            Way::Command { words, env } => words.iter().chain(env.iter().map(|(_, setting)| setting)).collect(),
            Way::Url(remote) => {
                remote.headers.iter().map(|(_, setting)| setting).chain(&remote.oauth.client_secret).collect()
            }
        };
        let bare = settings.into_iter().filter_map(|setting| match setting {
            Setting::Text(_) => None,
            Setting::Env { prefix, .. } | Setting::File { prefix, .. } => {
                Some(read_setting(setting).ok()?.strip_prefix(prefix)?.to_owned())
            }
        });
        let parts = |secret: String| {
            let password = Url::parse(&secret).ok().and_then(|url| url.password().map(str::to_owned));
            secret.lines().map(str::to_owned).chain(password).collect::<Vec<_>>()
        };
        let mut secrets: Vec<_> =
            bare.chain(self.given.iter().cloned()).flat_map(parts).filter(|secret| secret.len() >= 4).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// For a server's own words on their way to a log: servers quote their settings, and editors save logs.
    pub fn hide_secrets(&self, text: &str) -> String {
        hide(&self.secrets(), text)
    }

    /// Whether the server may send a client more than replies and progress.
    pub fn talks_back(&self) -> bool {
        self.relays(Relay::Logging) || ASKS.iter().any(|(part, _)| self.relays(*part))
    }

    pub fn is_command(&self) -> bool {
        matches!(self.way, Way::Command { .. })
    }

    /// Whether a client's capabilities belong to a connection, as they did before 2026-07-28, or to each request.
    pub fn has_handshake(&self) -> bool {
        !self.revision.is_some_and(Revision::is_modern)
    }

    /// The part of a client's capabilities that this upstream is told of.
    pub fn relayed(&self, capabilities: &Object) -> Object {
        let offered = |(part, _): &(Relay, _)| {
            Some((
                part.to_string(),
                capabilities.get(part.as_str()).filter(|value| value.is_object() && self.relays(*part))?.clone(),
            ))
        };
        ASKS.iter().filter_map(offered).collect()
    }

    /// Every capability that a client could bring, so that a server lists the tools that depend on one.
    pub fn all_capabilities(&self) -> Object {
        let all = json!({ "sampling": { "tools": {} }, "elicitation": { "form": {}, "url": {} }, "roots": { "listChanged": true } });
        if let Value::Object(all) = all { self.relayed(&all) } else { Object::new() }
    }
}

pub(crate) fn hide(secrets: &[String], text: &str) -> String {
    visible(&secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))).into_owned()
}

/// Whether a client with these capabilities could be asked anything.
pub fn can_be_asked(capabilities: &Object) -> bool {
    ASKS.iter().any(|(part, _)| capabilities.contains_key(part.as_str()))
}

/// The capability that a client needs for this request from a server.
pub fn capability_for(method: &str) -> Option<Relay> {
    ASKS.iter().find(|(_, ask)| *ask == method).map(|(part, _)| *part)
}
