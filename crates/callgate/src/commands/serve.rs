//! `callgate mcp` and `callgate serve`.

use std::path::PathBuf;
use std::sync::Arc;

use callgate_assistant::Assistant;
use callgate_gateway::files::Location;
use callgate_gateway::{Gate, Identity, activate, http, stdio, vet_sources};
use callgate_ledger::Store;
use callgate_policy::Bundle;
use callgate_policy::text::{quoted, suggestion};

use super::listen;
use crate::cli::{Cli, Serve, Who};
use crate::failure::{Failure, Found};
use crate::{place, process};

/// More threads than this would only wait for the log's one writer.
const MOST_THREADS: usize = 8;

const UNENCRYPTED: &str = "tokens would cross the network unencrypted; add --tls-cert and --tls-key, or put a TLS proxy in front and add --plain-http";
const ANYONE: &str = "--anonymous works on loopback only, since anyone who reaches the port would be that agent";

pub fn stdio(cli: &Cli, who: &Who, only: Option<&str>, this_project: bool) -> Result<Found, Failure> {
    let location = cli.location()?;
    // Desktop programs start servers in a home or root folder, which is no project.
    let is_elsewhere = |here: PathBuf| {
        !here.starts_with(&location.dir) && std::env::home_dir().is_none_or(|home| !home.starts_with(&here))
    };
    if this_project && std::env::current_dir().is_ok_and(is_elsewhere) {
        let project = location.dir.display();
        return Err(Failure::Usage(format!(
            "this server would work in {project}, and not here; list it in this project's own settings, and run `callgate init`"
        )));
    }
    let bundle = compile(&location, only)?;
    let caller = who.caller(&bundle)?;
    process::run(1, async {
        let stop = process::stop_signal()?;
        check_follows(&location, &bundle)?;
        let gate = open(location, bundle, only).await?;
        stdio::serve(Arc::clone(&gate), Identity::fixed(caller), only.map(str::to_owned), stop).await;
        gate.close().await;
        Ok(Found::Nothing)
    })?
}

pub fn http(cli: &Cli, flags: &Serve) -> Result<Found, Failure> {
    let location = cli.location()?;
    let bundle = compile(&location, None)?;
    let connections =
        process::room_for_connections(http::MAX_CONNECTIONS, flags.console.iter().chain(&flags.metrics).count());
    let anonymous =
        flags.anonymous.clone().map(|agent| Who { agent, user: None, task: None }.caller(&bundle)).transpose()?;
    process::run(MOST_THREADS, async {
        let stop = process::stop_signal()?;
        // Before the bundle becomes active, so that a start which fails changes nothing for other processes.
        let tls = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref()).map(|(chain, key)| http::Tls::new(chain, key));
        let tls = tls.transpose().map_err(Failure::Usage)?;
        let exposed = (tls.is_none() && !flags.plain_http).then_some(UNENCRYPTED);
        let listener = listen::on(&flags.listen, tls.clone(), flags.anonymous.as_ref().map(|_| ANYONE).or(exposed))?;
        let console = flags.console.as_ref().map(|address| listen::on(address, tls, exposed)).transpose()?;
        let metrics = flags.metrics.as_ref().map(|address| listen::on(address, None, None)).transpose()?;
        let gate = open(location, bundle, None).await?;
        let _console = console.map(|listener| super::console::start_beside(&gate, listener, flags)).transpose()?;
        if let Some(listener) = metrics {
            tracing::info!("metrics are at {}/metrics", listener.url()?);
            tokio::spawn(http::serve_metrics(Arc::clone(&gate), listener));
        }
        tracing::info!("listening on {}", listener.url()?);
        if gate.bundle().manifest().assistant.is_some() {
            tracing::info!("the chat is at {}/chat", listener.url()?);
        }
        gate.warm();
        // Each node that indexes a shared log reads all of it, so only one with a console does.
        let indexes = flags.console.is_some() || !gate.ledger().store().home().is_shared();
        let _upkeep = indexes.then(|| super::search::Upkeep::start(gate.ledger().store())).transpose()?;
        let (hosts, origins) = (flags.allow_host.clone(), flags.allow_origin.clone());
        let options = http::Options {
            connections,
            routes: Some(Arc::new(Assistant::new(Arc::clone(&gate)))),
            anonymous,
            hosts,
            origins,
        };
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

/// One person's command must not change the policy of every node.
pub(super) fn check_follows(location: &Location, bundle: &Bundle) -> Result<(), Failure> {
    let home = location.home()?;
    let active = home.is_shared().then(|| Store::open(home)?.active()).transpose()?.flatten();
    let other = "the shared store has another bundle active, or has it under another path; `callgate reload` makes this one active for every node";
    active.is_none_or(|active| active.is(bundle)).then_some(()).ok_or_else(|| Failure::Usage(other.to_owned()))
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
    let watched = Arc::downgrade(&gate);
    let reload = Arc::new(move || {
        let reloaded = compile(&location, only.as_deref())
            .and_then(|bundle| Ok((activate(&bundle, &store, &place::operator())?, bundle)));
        watched.upgrade().iter().for_each(|gate| gate.note_reload(reloaded.is_err()));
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
