//! `callgate login`.

use std::process::{Command, Stdio};

use callgate_ledger::Store;
use callgate_mcp::{Endpoint, Login, Principal};
use callgate_policy::manifest::{Manifest, PerUser};
use callgate_policy::text::{quoted, suggestion, visible};
use serde_json::json;

use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::{place, process};

pub fn run(cli: &Cli, name: &str, user: Option<&str>, use_browser: bool) -> Result<Found, Failure> {
    // Only the manifest is read, since the upstream cannot be pinned before this has run.
    let location = cli.location()?;
    let manifest = Manifest::parse(&location.manifest, &location.source()?.manifest)?;
    let names = manifest.upstream.keys().map(|name| name.get_ref().as_str());
    let endpoint = manifest.upstream.get(name).and_then(|entry| Endpoint::of(name, entry, &location.site(), None));
    let endpoint = endpoint.ok_or_else(|| {
        Failure::Usage(format!("the manifest has no MCP upstream {}; {}", quoted(name), suggestion(name, names)))
    })?;
    if user.is_some() && endpoint.per_user() != Some(PerUser::Grant) {
        return Err(Failure::Usage(format!("--user needs `oauth.per_user = \"grant\"` on upstream {}", quoted(name))));
    }
    let endpoint = user.map(|user| endpoint.for_user(Principal::new(user))).unwrap_or(endpoint);
    let store = Store::open(location.home()?)?;
    let signed_in = process::run(1, async {
        let login = Login::begin(&endpoint).await?;
        eprintln!("Open this address to sign in:");
        if cli.json { say!("{}", json!({ "url": login.url.as_str() })) } else { say!("{}", login.url) }
            .map_err(|error| error.to_string())?;
        if use_browser {
            open(login.url.as_str());
        }
        login.finish(&store, place::operator()).await
    })?;
    match &signed_in {
        Ok(()) => eprintln!("Signed in to {name}."),
        Err(cause) => eprintln!("error: cannot sign in to {}: {}", quoted(name), visible(cause)),
    }
    Ok(Found::when(signed_in.is_err()))
}

/// The address is one argument and starts with `http` or the root, so no program takes it for more. If this fails, it was printed.
pub(super) fn open(address: &str) {
    let usual = if cfg!(target_os = "macos") {
        "open"
    } else if cfg!(windows) {
        "explorer"
    } else {
        "xdg-open"
    };
    let browser = std::env::var_os("BROWSER").unwrap_or_else(|| usual.into());
    drop(Command::new(browser).arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
}
