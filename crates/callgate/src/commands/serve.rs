//! `callgate mcp` and `callgate serve`.

use std::net::ToSocketAddrs;
use std::sync::Arc;

use callgate_assistant::Assistant;
use callgate_gateway::files::Location;
use callgate_gateway::{Gate, Identity, activate, http, stdio, vet_sources};
use callgate_ledger::Store;
use callgate_policy::Bundle;
use callgate_policy::text::{quoted, suggestion};

use crate::cli::{Cli, Serve, Who};
use crate::failure::{Failure, Found};
use crate::{place, process};

/// More threads than this would only wait for the log's one writer.
const MOST_THREADS: usize = 8;

pub fn stdio(cli: &Cli, who: &Who, only: Option<&str>) -> Result<Found, Failure> {
    let location = cli.location()?;
    let bundle = compile(&location, only)?;
    let caller = who.caller(&bundle)?;
    process::run(1, async {
        let stop = process::stop_signal()?;
        let gate = open(location, bundle, only).await?;
        stdio::serve(Arc::clone(&gate), Identity::fixed(caller), only.map(str::to_owned), stop).await;
        gate.close().await;
        Ok(Found::Nothing)
    })?
}

pub fn http(cli: &Cli, flags: &Serve) -> Result<Found, Failure> {
    let location = cli.location()?;
    let bundle = compile(&location, None)?;
    let anonymous =
        flags.anonymous.clone().map(|agent| Who { agent, user: None, task: None }.caller(&bundle)).transpose()?;
    process::run(MOST_THREADS, async {
        let stop = process::stop_signal()?;
        // Before the bundle becomes active, so that a start which fails changes nothing for other processes.
        let listener = listen(flags)?;
        let console = super::console::listen_beside(flags).await?;
        let gate = open(location, bundle, None).await?;
        let _console = console.map(|listener| super::console::start_beside(&gate, listener, flags)).transpose()?;
        tracing::info!("listening on http://{}", listener.local_addr()?);
        if gate.bundle().manifest().assistant.is_some() {
            tracing::info!("the chat is at http://{}/chat", listener.local_addr()?);
        }
        gate.warm();
        // Each node that indexes a shared log reads all of it, so only one with a console does.
        let indexes = flags.console.is_some() || !gate.ledger().store().home().is_shared();
        let _upkeep = indexes.then(|| super::search::Upkeep::start(gate.ledger().store())).transpose()?;
        let (hosts, origins) = (flags.allow_host.clone(), flags.allow_origin.clone());
        let options =
            http::Options { routes: Some(Arc::new(Assistant::new(Arc::clone(&gate)))), anonymous, hosts, origins };
        http::serve(Arc::clone(&gate), listener, options, stop).await;
        gate.close().await;
        Ok(Found::Nothing)
    })?
}

fn compile(location: &Location, only: Option<&str>) -> Result<Bundle, Failure> {
    let bundle = location.compile()?;
    let names: Vec<_> = bundle.upstreams().filter(|(_, upstream)| !upstream.in_process).map(|(name, _)| name).collect();
    match only {
        Some(name) if !names.contains(&name) => {
            return Err(Failure::Usage(format!(
                "the manifest has no MCP upstream {}; {}",
                quoted(name),
                suggestion(name, names)
            )));
        }
        Some(_) => {}
        None => bundle.check_names()?,
    }
    Ok(bundle)
}

/// Makes the bundle the active one.
pub(super) async fn open_gate(location: &Location, bundle: Bundle) -> Result<Arc<Gate>, Failure> {
    vet_sources(&bundle).await?;
    let gate = Gate::open(bundle, Store::open(location.home()?)?, &place::operator())?;
    gate.start_mirrors().await;
    Ok(gate)
}

/// Opens the gate, and reads the bundle again on every SIGHUP.
async fn open(location: Location, bundle: Bundle, only: Option<&str>) -> Result<Arc<Gate>, Failure> {
    let mut hang_ups = process::HangUps::catch()?;
    let gate = open_gate(&location, bundle).await?;
    gate.keep_log(super::removal::forgetting(gate.ledger().store()));
    let (store, only) = (Arc::clone(gate.ledger().store()), only.map(str::to_owned));
    let reload = Arc::new(move || {
        let reloaded = compile(&location, only.as_deref())
            .and_then(|bundle| Ok((activate(&bundle, &store, &place::operator())?, bundle)));
        match reloaded {
            Ok((changed, bundle)) => tracing::info!(
                "reloaded: policy {} {}",
                bundle.version(),
                if changed { "is active" } else { "was already active" }
            ),
            Err(failure) => {
                tracing::error!("nothing was reloaded, and the policy that was active stays active: {failure}")
            }
        }
    });
    tokio::spawn(async move {
        loop {
            hang_ups.next().await;
            let reload = Arc::clone(&reload);
            drop(tokio::task::spawn_blocking(move || reload()).await);
        }
    });
    Ok(gate)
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
