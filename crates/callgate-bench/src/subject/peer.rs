//! Other gateways, which the user starts and names on the command line.

use std::net::SocketAddr;

use super::Subject;
use crate::client::Endpoint;
use crate::error::{Error, Result};
use crate::figures::{CALLGATE, DIRECT, FLUSH, NGINX};
use crate::options::Options;

pub fn from_options(options: &Options) -> Result<Vec<Subject>> {
    let mut peers: Vec<Subject> = Vec::new();
    for (name, url) in &options.peer {
        if [CALLGATE, DIRECT, FLUSH, NGINX].contains(&name.as_str()) || peers.iter().any(|peer| peer.name == *name) {
            return Err(Error::Failed(format!("the name {name} is taken")));
        }
        let endpoint = loopback_endpoint(url)
            .ok_or_else(|| Error::Failed(format!("{url} is not on loopback, like http://127.0.0.1:3000/mcp")))?;
        peers.push(Subject { name: name.clone(), endpoint, pid: None });
    }
    for (name, header) in &options.peer_header {
        named(&mut peers, name)?.endpoint.headers.push(header.clone());
    }
    for (name, pid) in &options.peer_pid {
        named(&mut peers, name)?.pid = Some(*pid);
    }
    Ok(peers)
}

fn named<'a>(peers: &'a mut [Subject], name: &str) -> Result<&'a mut Subject> {
    peers.iter_mut().find(|peer| peer.name == name).ok_or_else(|| Error::Failed(format!("no --peer is named {name}")))
}

/// A peer elsewhere would not share the cores, and a mistyped URL must not flood someone's server.
fn loopback_endpoint(url: &str) -> Option<Endpoint> {
    let rest = url.strip_prefix("http://")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let address: SocketAddr = authority.replace("localhost", "127.0.0.1").parse().ok()?;
    address.ip().is_loopback().then(|| Endpoint::new(address, &format!("/{path}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_urls_are_accepted() {
        assert_eq!(loopback_endpoint("http://localhost:3000/a/mcp").unwrap().path, "/a/mcp");
        assert!(loopback_endpoint("http://[::1]:3000").is_some());
        assert!(loopback_endpoint("http://192.0.2.1:3000/mcp").is_none());
        assert!(loopback_endpoint("http://localhost.example:3000/mcp").is_none());
    }
}
