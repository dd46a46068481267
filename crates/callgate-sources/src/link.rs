//! The way to one source. It runs nothing for a caller by itself: only [`crate::Source`] and the mirror's sync use it so.

use std::num::NonZero;
use std::time::Duration;

use callgate_net::anchored;
use callgate_policy::manifest::{Request, SourceKind, Upstream};
use callgate_policy::{Site, absolute_path};
use serde_json::{Map, Value};

use crate::sql::{Query, server, sqlite};
use crate::{Fault, Sink, http};

const DEFAULT_CONNECTIONS: usize = 8;

pub struct Link(Way);

enum Way {
    File(sqlite::File),
    Server(server::Server),
    Api(Box<http::Api>),
}

/// Two equal settings can share a link, which is how a source survives a change of bundle.
#[derive(Debug, PartialEq)]
pub(crate) enum Settings {
    File(sqlite::Settings),
    Server(server::Settings),
    Api(Box<http::Settings>),
}

pub(crate) enum Job<'a> {
    Query(Query),
    Request(&'a Request, &'a Map<String, Value>, Duration),
}

impl Settings {
    /// Those of the source itself, whether or not it is mirrored.
    pub fn of(entry: &Upstream, site: &Site) -> Option<Self> {
        let path = |text: &String| absolute_path(text, site).unwrap_or_else(|_| text.clone()).into();
        let (connections, writes) = (connections(entry), entry.writes);
        Some(match entry.source_kind()? {
            SourceKind::Sqlite => {
                let mode = if writes { sqlite::Mode::Writes } else { sqlite::Mode::Reads };
                Self::File(sqlite::Settings { path: path(entry.sqlite.as_ref()?), connections, mode })
            }
            SourceKind::Http => Self::Api(http::Settings::of(entry, site)?),
            kind => {
                let (url, ca) = (anchored(entry.connection()?, site), entry.ca.as_ref().map(path));
                Self::Server(server::Settings { kind, url, ca, connections, writes })
            }
        })
    }
}

pub(crate) fn connections(entry: &Upstream) -> usize {
    entry.connections.map_or(DEFAULT_CONNECTIONS, NonZero::get)
}

impl Link {
    /// To the source itself, whether or not it is mirrored. Nothing for an upstream that is no source.
    pub fn to(entry: &Upstream, site: &Site) -> Option<Self> {
        Settings::of(entry, site).as_ref().map(Self::new)
    }

    pub(crate) fn new(settings: &Settings) -> Self {
        Self(match settings {
            Settings::File(settings) => Way::File(sqlite::File::new(settings.clone())),
            Settings::Server(settings) => Way::Server(server::Server::new(settings)),
            Settings::Api(settings) => Way::Api(http::Api::new(settings).into()),
        })
    }

    /// Also gives the time of a mirror's copy.
    pub(crate) async fn run<S: Sink>(&self, job: Job<'_>, sink: S) -> Result<(S, Option<i64>), Fault> {
        match (&self.0, job) {
            (Way::File(file), Job::Query(query)) => file.query(query, sink).await,
            (Way::Server(server), Job::Query(query)) => Ok((server.query(query, sink).await?, None)),
            (Way::Api(api), Job::Request(request, values, timeout)) => {
                Ok((api.fetch(request, values, timeout, sink).await?, None))
            }
            _ => Err(Fault::Refused("this source takes no such call".to_owned())),
        }
    }

    /// What a database server's account could change, each with its remedy. Nothing for a source whose account cannot be
    /// asked.
    pub async fn write_rights(&self) -> Option<Result<Vec<String>, Fault>> {
        let Way::Server(server) = &self.0 else { return None };
        Some(server.write_rights().await)
    }

    /// How many tables a database server's account can read. Nothing for any other source.
    pub async fn visible(&self) -> Option<Result<u64, Fault>> {
        let Way::Server(server) = &self.0 else { return None };
        Some(server.visible().await)
    }

    /// Tries writes that change nothing, and names those that the transport would carry.
    pub async fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        match &self.0 {
            Way::File(file) => file.carried_writes(),
            Way::Server(server) => server.carried_writes().await,
            Way::Api(api) => api.carried_writes().await,
        }
    }
}
