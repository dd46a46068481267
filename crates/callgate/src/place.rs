//! Finds the bundle and the state folder that a command works on.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callgate_gateway::files::Location;
use callgate_ledger::{Home, Operator, Store, Via};
use callgate_policy::{Bundle, Caller, Source};
use etcetera::BaseStrategy;

use crate::cli::{Cli, Who};
use crate::failure::Failure;

/// `config` is a manifest, or the folder of a `callgate.toml`.
pub fn locate(config: &Path) -> Result<Location, Failure> {
    let missing = |path: &Path| Failure::Usage(format!("there is no manifest at {}", path.display()));
    let file = manifest_path(config);
    if file.exists() { site_of(&file) } else { Err(missing(&file)) }
}

fn manifest_path(config: &Path) -> PathBuf {
    if config.is_dir() { config.join("callgate.toml") } else { config.to_owned() }
}

/// The same for a manifest that may not exist yet.
pub fn site_of(config: &Path) -> Result<Location, Failure> {
    let config = manifest_path(config);
    let missing = || Failure::Usage(format!("there is no folder for {}", config.display()));
    let manifest = config.file_name().ok_or_else(missing)?.to_string_lossy().into_owned();
    let dir = std::path::absolute(&config)?.parent().and_then(|dir| dir.canonicalize().ok()).ok_or_else(missing)?;
    let state = chosen_state().map_or_else(|| default_state(&dir, &manifest), Ok)?;
    Ok(Location { dir, manifest, state })
}

impl Cli {
    pub fn location(&self) -> Result<Location, Failure> {
        locate(&self.config).map_err(|failure| match failure {
            Failure::Usage(fault)
                if let Some(above) = manifest_above().filter(|_| self.config == Path::new("callgate.toml")) =>
            {
                Failure::Usage(format!("{fault}; run this in {}, or name that folder with --config", above.display()))
            }
            Failure::Usage(fault) if !self.config.is_file() => {
                Failure::Usage(format!("{fault}; run `callgate init`, write one, or name it with --config"))
            }
            other => other,
        })
    }

    /// Where the state folder is named outright, commands on the log need no manifest.
    pub fn home(&self) -> Result<Home, Failure> {
        match chosen_state() {
            Some(state) if locate(&self.config).is_err() => Ok(Home::from(&state)),
            _ => Ok(self.location()?.home()?),
        }
    }

    pub fn existing_store(&self) -> Result<Arc<Store>, Failure> {
        Ok(Store::open_existing(self.home()?)?.into())
    }
}

fn manifest_above() -> Option<PathBuf> {
    std::env::current_dir().ok()?.ancestors().find(|dir| dir.join("callgate.toml").is_file()).map(Path::to_owned)
}

fn chosen_state() -> Option<PathBuf> {
    std::env::var_os("CALLGATE_STATE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// One folder for each manifest, named so that a person can tell whose it is.
fn default_state(dir: &Path, manifest: &str) -> Result<PathBuf, Failure> {
    let base = etcetera::choose_base_strategy()
        .map_err(|_| Failure::Usage("there is no home folder; set CALLGATE_STATE".to_owned()))?;
    let digest = Source { manifest: dir.join(manifest).to_string_lossy().into_owned(), ..Source::default() }.digest();
    let name: String = dir.file_name().unwrap_or_default().to_string_lossy().chars().take(40).collect();
    Ok(base.data_dir().join("callgate").join(format!("{name}-{digest:.12}")))
}

/// A process that starts meanwhile reads the old file or the new one, never half of either. A link stays a link.
pub fn replace_file(path: &Path, text: &str) -> Result<(), Failure> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft =
        path.with_file_name(format!(".{}.{}", path.file_name().unwrap_or_default().display(), std::process::id()));
    let write = || {
        let mut file = std::fs::File::create(&draft)?;
        path.metadata().map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).and_then(|()| std::fs::rename(&draft, &path))
    };
    write().map_err(|error| {
        drop(std::fs::remove_file(&draft));
        Failure::Usage(format!("cannot write {}: {error}", path.display()))
    })
}

impl Who {
    pub fn as_given(&self) -> Caller {
        Caller { agent: self.agent.clone(), user: self.user.clone(), task: self.task.clone() }
    }

    /// The caller, if the bundle has one like it.
    pub fn caller(&self, bundle: &Bundle) -> Result<Caller, Failure> {
        bundle.check_caller(&self.as_given()).map(|()| self.as_given()).map_err(Failure::Usage)
    }
}

const OPERATOR_TOKEN: &str = "CALLGATE_OPERATOR_TOKEN";

/// The operator whose token is in the environment, or else the person who holds the state folder.
pub fn signed_in(store: &Store) -> Result<Operator, Failure> {
    let Some(token) = std::env::var(OPERATOR_TOKEN).ok().filter(|token| !token.is_empty()) else {
        return Ok(Operator::local(operator(), Via::Cli));
    };
    let unknown = || Failure::Usage(format!("{OPERATOR_TOKEN} is no operator's token, or has expired or was revoked"));
    store.operator(token.trim().as_bytes(), Via::Cli)?.ok_or_else(unknown)
}

/// Tells someone who showed no token how to.
pub fn advise(error: callgate_ledger::Error, operator: &Operator) -> Failure {
    match error {
        callgate_ledger::Error::Forbidden(why) if operator.local => {
            Failure::Usage(format!("{why}; set {OPERATOR_TOKEN} to a token from `callgate operator issue NAME`"))
        }
        other => other.into(),
    }
}

/// The name under which an operator's action is recorded.
pub fn operator() -> String {
    ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or_else(account)
}

#[cfg(unix)]
fn account() -> String {
    format!("uid {}", rustix::process::getuid().as_raw())
}

#[cfg(not(unix))]
fn account() -> String {
    "unknown".to_owned()
}
