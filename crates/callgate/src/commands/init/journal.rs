//! What `init` has done to editors' settings, kept in the state folder so that `uninstall` can undo it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use callgate_gateway::files::Location;
use callgate_setup::{Server, Settings};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::place;

type Object = Map<String, Value>;

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    pub files: BTreeMap<PathBuf, Changed>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Changed {
    /// The file as it was. Absent if there was none.
    pub backup: Option<PathBuf>,
    /// What `init` wrote, while the backup holds all that the user has put there.
    pub written: Option<String>,
    pub servers: Vec<Wrapped>,
    pub hooks: Vec<(String, Value)>,
}

#[derive(Serialize, Deserialize)]
pub struct Wrapped {
    pub upstream: String,
    pub path: Vec<String>,
    pub before: Object,
    pub after: Object,
}

fn file(location: &Location) -> PathBuf {
    location.state.join("setup").join("journal.json")
}

/// Nothing if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>, Failure> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other
            .map(Some)
            .map_err(|error| Failure::Usage(format!("cannot read {} as UTF-8 text: {error}", path.display()))),
    }
}

pub fn settings(path: &Path, text: &str) -> Result<Settings, Failure> {
    let parsed = Settings::parse(text, path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")));
    parsed.map_err(|fault| Failure::Usage(format!("cannot read {}, so nothing was changed: {fault}", path.display())))
}

impl Journal {
    pub fn load(location: &Location) -> Result<Self, Failure> {
        let damaged = |error| Failure::Usage(format!("{} is damaged: {error}", file(location).display()));
        read(&file(location))?.map_or_else(|| Ok(Self::default()), |text| serde_json::from_str(&text).map_err(damaged))
    }

    pub fn save(&self, location: &Location) -> Result<(), Failure> {
        std::fs::create_dir_all(location.state.join("setup"))?;
        place::replace_file(&file(location), &serde_json::to_string(self).map_err(std::io::Error::other)?)
    }

    /// The variables that the editors' settings now give each wrapped server, for a command that no editor started.
    pub fn variables(location: &Location) -> Result<BTreeMap<String, BTreeMap<String, String>>, Failure> {
        let (folders, mut found) = (super::folders(location)?, BTreeMap::new());
        for (path, changed) in Self::load(location)?.files {
            let now = settings(&path, &read(&path)?.unwrap_or_default())?.servers(&location.dir.to_string_lossy());
            for Wrapped { upstream, path, .. } in changed.servers {
                let server =
                    now.iter().find(|(own, _)| *own == path).and_then(|(_, entry)| Server::read(entry, &folders).ok());
                found
                    .extend(server.map(|server| (upstream, server.values(&folders, &|name| std::env::var(name).ok()))));
            }
        }
        Ok(found)
    }
}

/// The values that a settings file passes to its servers, as the file writes them.
pub fn secrets(path: &Path, text: &str) -> Vec<String> {
    let folders = callgate_setup::Folders { project: PathBuf::new(), home: PathBuf::new(), programs: PathBuf::new() };
    let entries = settings(path, text)
        .map(|settings| settings.servers(&std::env::current_dir().unwrap_or_default().to_string_lossy()));
    let values = entries.into_iter().flatten().flat_map(|(_, entry)| Server::secrets(&entry, &folders));
    let written =
        values.filter(|value| value.len() >= 6 && !value.starts_with("${")).map(|value| Value::from(value).to_string());
    written.map(|quoted| quoted.trim_matches('"').to_owned()).collect()
}
