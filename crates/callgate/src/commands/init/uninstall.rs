//! `callgate uninstall`.

use serde_json::json;

use super::journal::{self, Changed, Journal};
use super::{Edit, agree};
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::place;

pub fn run(cli: &Cli, yes: bool) -> Result<Found, Failure> {
    let location = place::site_of(&cli.config)?;
    let (journal, mut edits) = (Journal::load(&location)?, Vec::new());
    for (path, changed) in &journal.files {
        let Some(now) = journal::read(path)? else { continue };
        let new = match &changed.backup {
            _ if changed.written.as_ref() != Some(&now) => {
                Some(undone(path, &now, changed, &location.dir.to_string_lossy())?)
            }
            Some(backup) => Some(std::fs::read_to_string(backup)?),
            None => None,
        };
        edits.extend((new.as_ref() != Some(&now)).then(|| Edit { path: path.clone(), old: Some(now), new }));
    }
    if !edits.is_empty() {
        edits.iter().filter(|_| !cli.json).try_for_each(Edit::show)?;
        agree(yes, "Put these settings back?")?;
        edits.iter().try_for_each(Edit::apply)?;
        Journal::default().save(&location)?;
    }
    match edits.len() {
        _ if cli.json => say!("{}", json!({ "restored": Vec::from_iter(edits.iter().map(|edit| &edit.path)) })),
        0 => say!("No editor's settings were changed for the bundle in {}.", location.dir.display()),
        _ => say!(
            "The editors' settings are back; restart them. The bundle stays, and so does the log in {}.",
            location.state.display()
        ),
    }?;
    Ok(Found::Nothing)
}

/// For a file that has been edited since: only callgate's own changes are taken back.
fn undone(path: &std::path::Path, text: &str, changed: &Changed, project: &str) -> Result<String, Failure> {
    let mut settings = journal::settings(path, text)?;
    let now = settings.servers(project);
    for server in &changed.servers {
        if now.iter().any(|(own, entry)| *own == server.path && callgate_setup::Server::is_wrapped(entry)) {
            settings.replace(&server.path, &server.after, &server.before);
        }
    }
    settings.remove_hooks(&changed.hooks);
    Ok(settings.render())
}
