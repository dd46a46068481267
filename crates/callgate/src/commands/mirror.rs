//! `callgate mirror`.

use std::time::Duration;

use callgate_policy::Bundle;
use callgate_policy::text::{clock, listed, quoted, suggestion, visible};
use callgate_sources::mirror::{Mirror, State};
use clap::Subcommand;
use serde_json::json;

use crate::cli::Cli;
use crate::failure::{Failure, Found, say};

#[derive(Subcommand)]
pub enum Command {
    /// Copy the mirrored tables now; exit with 1 if an old copy had to stay
    Sync {
        /// Only this source
        name: Option<String>,
        /// Keep running, and sync each on its schedule
        #[arg(long, conflicts_with = "allow_shrink")]
        watch: bool,
        /// Take the new copy even if a table is much smaller than before
        #[arg(long)]
        allow_shrink: bool,
    },
    /// Show each copy's age and size; exit with 1 if one is stale or its last sync failed
    Status,
}

pub fn run(cli: &Cli, command: &Command) -> Result<Found, Failure> {
    let (bundle, _) = super::check::validated(cli.location()?.compile()?)?;
    let (only, watch, allow_shrink) = match command {
        Command::Status => return report(&chosen(&bundle, None)?, cli.json),
        Command::Sync { name, watch, allow_shrink } => (name.as_deref(), *watch, *allow_shrink),
    };
    let mirrors = chosen(&bundle, only)?;
    std::thread::scope(|scope| {
        for mirror in &mirrors {
            scope.spawn(move || if watch { follow(mirror) } else { drop(mirror.sync(false, allow_shrink)) });
        }
    });
    report(&mirrors, cli.json)
}

fn chosen<'a>(bundle: &'a Bundle, only: Option<&str>) -> Result<Vec<Mirror<'a>>, Failure> {
    let mirrors: Vec<_> = Mirror::all(bundle).filter(|mirror| only.is_none_or(|name| name == mirror.name)).collect();
    match (mirrors.is_empty(), only) {
        (true, Some(name)) => {
            let help = suggestion(name, Mirror::all(bundle).map(|mirror| mirror.name).collect::<Vec<_>>());
            Err(Failure::Usage(format!("no source {} has a mirror; {help}", quoted(name))))
        }
        (true, None) => Err(Failure::Usage("no source in the manifest has a `mirror`".to_owned())),
        (false, _) => Ok(mirrors),
    }
}

fn follow(mirror: &Mirror<'_>) {
    loop {
        if mirror.sync(true, false).is_some() {
            tracing::info!("{}", line(mirror, &mirror.state()));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn report(mirrors: &[Mirror<'_>], json: bool) -> Result<Found, Failure> {
    let states: Vec<_> = mirrors.iter().map(|mirror| (mirror, mirror.state())).collect();
    let found = states.iter().any(|(mirror, state)| mirror.is_stale(state) || state.error().is_some());
    let described = states.iter().map(|(mirror, state)| {
        let rows: serde_json::Map<_, _> = state.rows.iter().map(|(name, rows)| (name.clone(), json!(rows))).collect();
        json!({ "source": mirror.name, "copied": state.copied_ms.map(clock), "stale": mirror.is_stale(state), "rows": rows, "error": state.error() })
    });
    match json {
        true => say!("{}", json!({ "ok": !found, "mirrors": described.collect::<Vec<_>>() })),
        false => states.iter().try_for_each(|(mirror, state)| say!("{}", line(mirror, state))),
    }?;
    Ok(Found::when(found))
}

fn line(mirror: &Mirror<'_>, state: &State) -> String {
    let rows = listed(state.rows.iter().map(|(name, rows)| format!("{name} {rows}")));
    let stale = if mirror.is_stale(state) { ", which is STALE" } else { "" };
    let copy =
        state.copied_ms.map_or("no copy".to_owned(), |ms| format!("copied at {}{stale}; rows: {rows}", clock(ms)));
    let failed =
        state.error().map(|error| format!("\n  The last sync FAILED and changed nothing: {error}")).unwrap_or_default();
    format!("{}: {copy}{failed}", mirror.name).split('\n').map(visible).collect::<Vec<_>>().join("\n")
}
