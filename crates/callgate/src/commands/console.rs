//! `callgate console`, and the console beside `callgate serve`.

use std::io::{IsTerminal, Write, stdin};

use std::path::Path;
use std::sync::Arc;

use callgate_console::{Console, Options};
use callgate_gateway::Gate;
use callgate_gateway::http::Listener;
use callgate_ledger::Store;
use serde_json::json;
use tempfile::NamedTempFile;

use tokio::task::JoinSet;

use crate::cli::{Cli, Serve};
use crate::failure::{Failure, Found, say};
use crate::{place, process};

pub fn run(cli: &Cli, address: &str, use_browser: bool) -> Result<Found, Failure> {
    process::run(1, async {
        let stop = process::stop_signal()?;
        let beyond = "`callgate console` works on loopback only; for other people, use `callgate serve --console`";
        let listener = super::listen::on(address, None, Some(beyond))?;
        let store = open_store(cli)?;
        let folder = std::path::absolute(store.folder())?;
        let console = Console::new(store, listener.socket.local_addr()?, Options::default())?;
        tracing::info!("listening on {}", listener.url()?);
        eprintln!(
            "This link signs you in, once, within two minutes. Enter prints a new one; Ctrl-C stops the console."
        );
        let link = print_link(&console, cli.json)?;
        let _page = use_browser.then(|| open_privately(&link, &folder)).transpose()?;
        let (inviting, json) = (Arc::clone(&console), cli.json);
        if has_keyboard() {
            let on_enter = move || stdin().lines().map_while(Result::ok).all(|_| print_link(&inviting, json).is_ok());
            std::thread::Builder::new().name("keyboard".into()).spawn(on_enter)?;
        }
        tokio::select! {
            () = console.serve(listener) => {}
            () = stop => {}
        }
        Ok(Found::Nothing)
    })?
}

/// A console may be opened before any agent has started, and its pages need an active bundle.
fn open_store(cli: &Cli) -> Result<Store, Failure> {
    match Store::open_existing(cli.home()?) {
        Ok(store) if store.active()?.is_some() => Ok(store),
        Ok(_) | Err(callgate_ledger::Error::NoLog(_)) => {
            let location = cli.location()?;
            let (bundle, store) = (location.compile()?, Store::open(location.home()?)?);
            callgate_gateway::activate(&bundle, &store, &place::operator())?;
            Ok(store)
        }
        Err(error) => Err(error.into()),
    }
}

fn print_link(console: &Console, json: bool) -> Result<String, Failure> {
    let link = console.local_link(place::operator())?;
    if json { say!("{}", json!({ "url": link })) } else { say!("{link}") }?;
    Ok(link)
}

/// Every user of the machine can read a program's arguments, so the browser is given a file that leads to the link.
/// It is in the state folder, which no tool may touch, and lasts until it is dropped.
fn open_privately(link: &str, folder: &Path) -> std::io::Result<NamedTempFile> {
    let mut page = tempfile::Builder::new().prefix("console-").suffix(".html").tempfile_in(folder)?;
    write!(page, r#"<!doctype html><meta http-equiv="refresh" content="0;url={link}"><a href="{link}">Sign in</a>"#)?;
    super::login::open(&page.path().to_string_lossy());
    Ok(page)
}

/// A job in the background would be stopped for reading its terminal.
fn has_keyboard() -> bool {
    #[cfg(unix)]
    if rustix::termios::tcgetpgrp(stdin()).is_ok_and(|front| front != rustix::process::getpgrp()) {
        return false;
    }
    stdin().is_terminal()
}

/// Serves until what it returns is dropped.
pub fn start_beside(gate: &Arc<Gate>, listener: Listener, flags: &Serve) -> Result<JoinSet<()>, Failure> {
    let (hosts, origins) = (flags.allow_host.clone(), flags.allow_origin.clone());
    let (store, address) = (Store::open(gate.ledger().store().home().clone())?, listener.socket.local_addr()?);
    let console = Console::new(
        store,
        address,
        Options { gate: Some(Arc::clone(gate)), hosts, origins, is_tls: listener.tls.is_some() },
    )?;
    tracing::info!("the console is at {}", listener.url()?);
    Ok(JoinSet::from_iter([console.serve(listener)]))
}
