//! Where an upstream is, as its manifest entry says.

use std::path::PathBuf;

use callgate_policy::manifest;
use url::Url;

/// Two equal endpoints can share a connection, which is how an upstream survives a change of bundle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) name: String,
    /// The bundle's folder.
    pub(crate) dir: PathBuf,
    pub(crate) way: Way,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Way {
    Command(Vec<String>),
    Url(Url),
}

impl Endpoint {
    /// Nothing for an upstream that is no MCP server.
    pub fn of(name: &str, entry: &manifest::Upstream, dir: &str) -> Option<Self> {
        let way = entry.command.clone().map(Way::Command).or_else(|| entry.address().map(Way::Url))?;
        Some(Self { name: name.to_owned(), dir: dir.into(), way })
    }
}
