//! Probes each source behind an agent's tools: its account, its transport and its mirror.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use callgate_policy::manifest::Upstream;
use callgate_policy::text::{clock, listed, quoted};
use callgate_policy::{Bundle, Tool, absolute_path};
use callgate_sources::mirror::Mirror;
use callgate_sources::{Link, Source};

use super::Line;

fn names<'a>(tools: &[&'a Tool]) -> BTreeSet<&'a str> {
    tools.iter().map(|tool| tool.upstream.as_str()).collect()
}

/// `may_sync` is false for a bundle that is not the active one, whose copy would replace the one in use.
pub(super) fn check_mirrors(bundle: &Bundle, tools: &[&Tool], may_sync: bool) -> Vec<Line> {
    let check = |mirror: Mirror<'_>| {
        if may_sync && !mirror.settings.external {
            drop(mirror.sync(true, false));
        }
        let (name, state) = (quoted(mirror.name), mirror.state());
        let fix = state
            .error()
            .map_or("run `callgate mirror sync`".to_owned(), |error| format!("mend the last sync: {error}"));
        match state.copied_ms.map(clock) {
            None => Line::fail("mirror", format!("{name} has no copy"), fix),
            Some(time) if mirror.is_stale(&state) => {
                Line::fail("mirror", format!("the copy of {name} is stale, from {time}"), fix)
            }
            Some(time) if state.error().is_some() => {
                Line::fail("mirror", format!("the copy of {name} is from {time}, and is not being renewed"), fix)
            }
            Some(time) => {
                Line::pass("mirror", format!("{name} is read from a copy made at {time}; no call reaches the source"))
            }
        }
    };
    Mirror::all(bundle).filter(|mirror| names(tools).contains(mirror.name)).map(check).collect()
}

pub(super) async fn check(bundle: &Bundle, tools: &[&Tool]) -> Vec<Line> {
    let mut lines = Vec::new();
    for (name, entry) in bundle.upstreams().filter(|(name, entry)| names(tools).contains(name) && !entry.writes) {
        let shown = quoted(name);
        let Some((origin, source)) = Link::to(entry, bundle.site()).zip(Source::of(name, entry, bundle.site(), None))
        else {
            lines.push(Line::unknown(
                "account",
                format!("{shown} holds its own credentials, which callgate cannot see"),
            ));
            continue;
        };
        match &entry.mirror {
            Some(mirror) if mirror.external => {
                lines.push(Line::unknown(
                    "account",
                    format!("only the sync has the account of {shown}, and checks it each time"),
                ));
            }
            _ => lines.extend([account(bundle, &shown, entry, &origin).await, transport(&shown, &origin).await]),
        }
        if entry.mirror.is_some() {
            lines.push(transport(&format!("the copy of {shown}"), source.link()).await);
        }
    }
    lines
}

async fn account(bundle: &Bundle, name: &str, entry: &Upstream, link: &Link) -> Line {
    match (link.write_rights().await, &entry.sqlite) {
        (Some(Ok(rights)), _) if rights.is_empty() => {
            let tables = link.visible().await.and_then(Result::ok);
            let reads = tables.map(|count| format!("; tables that it can read: {count}")).unwrap_or_default();
            Line::pass("account", format!("the account of {name} has no right to write{reads}"))
        }
        (Some(Ok(rights)), _) => Line::fail("account", format!("the account of {name} can write"), rights.join("\n")),
        (Some(Err(fault)), _) => Line::unknown("account", format!("{name}: {fault}")),
        (None, Some(path)) => {
            // Asking for the right is enough: with no byte written, not even its time changes. Closing the file would drop
            // this process's locks on it, and there are none yet.
            let path = absolute_path(path, bundle.site()).unwrap_or_default();
            match std::fs::OpenOptions::new().write(true).open(&path).map_err(|error| error.kind()) {
                Err(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
                    Line::pass("account", format!("this process may not write the file of {name}"))
                }
                Err(ErrorKind::NotFound) => {
                    Line::fail("account", format!("{name} has no file at {path}"), "correct `sqlite`")
                }
                _ => Line::unknown(
                    "account",
                    format!("SQLite has no accounts, and this process may write the file of {name}; let it only read"),
                ),
            }
        }
        (None, None) => Line::unknown(
            "account",
            format!("an HTTP API does not say what a credential may do; give {name} one that only reads"),
        ),
    }
}

async fn transport(name: &str, link: &Link) -> Line {
    match link.carried_writes().await {
        Ok(carried) if carried.is_empty() => {
            Line::pass("transport", format!("the connection to {name} refused every write that was tried"))
        }
        Ok(carried) => Line::fail(
            "transport",
            format!("the connection to {name} would carry {}", listed(carried)),
            "do not use this source until that is mended",
        ),
        Err(fault) => Line::unknown("transport", format!("{name}: {fault}")),
    }
}
