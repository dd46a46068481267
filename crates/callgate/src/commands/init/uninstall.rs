//! `callgate uninstall`.

use serde_json::{Value, json};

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
        let Some((_, entry)) =
            now.iter().find(|(own, entry)| *own == server.path && callgate_setup::Server::is_wrapped(entry))
        else {
            continue;
        };
        // A secret that was moved into a variable, and changed there since, goes back with its new value.
        let mut before = Value::from(server.before.clone());
        for (name, old) in server.after.get("env").and_then(Value::as_object).into_iter().flatten() {
            if let Some(new) = entry.get("env").and_then(|env| env.get(name)).filter(|_| name.starts_with("CALLGATE_"))
            {
                swap(&mut before, old, new);
            }
        }
        before.as_object().and_then(|before| settings.replace(&server.path, &server.after, before));
    }
    settings.remove_hooks(&changed.hooks);
    Ok(settings.render())
}

fn swap(value: &mut Value, old: &Value, new: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| swap(item, old, new)),
        Value::Object(members) => members.values_mut().for_each(|member| swap(member, old, new)),
        same if same == old => same.clone_from(new),
        _ => {}
    }
}
