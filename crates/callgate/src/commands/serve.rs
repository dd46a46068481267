//! `callgate mcp` and `callgate serve`.

use std::net::ToSocketAddrs;
use std::sync::Arc;

use callgate_gateway::files::Location;
use callgate_gateway::{Gate, Identity, http, stdio};
use callgate_ledger::Store;
use callgate_policy::Bundle;

use crate::cli::{Cli, Serve, Who};
use crate::failure::{Failure, Found};
use crate::{place, process};

/// More threads than this would only wait for the log's one writer.
const MOST_THREADS: usize = 8;

pub fn stdio(cli: &Cli, who: &Who) -> Result<Found, Failure> {
    let location = cli.location()?;
    let bundle = location.compile()?;
    let caller = who.caller(&bundle)?;
    process::run(1, async {
        let stop = process::stop_signal()?;
        let gate = open(&location, bundle)?;
        gate.warm(Some(&caller));
        stdio::serve(Arc::clone(&gate), Identity::fixed(caller), stop).await;
        gate.close().await;
        Ok(Found::Nothing)
    })?
}

pub fn http(cli: &Cli, flags: &Serve) -> Result<Found, Failure> {
    let location = cli.location()?;
    let bundle = location.compile()?;
    let anonymous =
        flags.anonymous.clone().map(|agent| Who { agent, user: None, task: None }.caller(&bundle)).transpose()?;
    let options = http::Options { anonymous, hosts: flags.allow_host.clone(), origins: flags.allow_origin.clone() };
    process::run(MOST_THREADS, async {
        let stop = process::stop_signal()?;
        // Before the bundle becomes active, so that a start which fails changes nothing for other processes.
        let listener = listen(flags)?;
        let gate = open(&location, bundle)?;
        tracing::info!("listening on http://{}", listener.local_addr()?);
        gate.warm(None);
        http::serve(Arc::clone(&gate), listener, options, stop).await;
        gate.close().await;
        Ok(Found::Nothing)
    })?
}

fn open(location: &Location, bundle: Bundle) -> Result<Arc<Gate>, Failure> {
    Ok(Gate::open(bundle, Store::open(&location.state)?, &place::operator())?)
}

fn listen(flags: &Serve) -> Result<tokio::net::TcpListener, Failure> {
    let failed = |cause: &dyn std::fmt::Display| Failure::Usage(format!("cannot listen on {}: {cause}", flags.listen));
    let form = "write an address and a port, such as 127.0.0.1:8787";
    let address = flags.listen.to_socket_addrs().ok().and_then(|mut all| all.next()).ok_or_else(|| failed(&form))?;
    if !address.ip().is_loopback() && flags.anonymous.is_some() {
        return Err(failed(
            &"--anonymous works on loopback only, since anyone who reaches the port would be that agent",
        ));
    }
    if !address.ip().is_loopback() && !flags.plain_http {
        return Err(failed(
            &"tokens would cross the network unencrypted; put a TLS proxy in front and add --plain-http",
        ));
    }
    let bind = || {
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    bind().map_err(|error| failed(&error))
}
