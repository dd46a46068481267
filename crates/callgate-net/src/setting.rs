//! Reads a value that the manifest gives, or names by where it is kept.

use callgate_policy::manifest::Setting;
use callgate_policy::{Site, absolute_path};

/// With its file named from the bundle's folder.
pub fn anchored(setting: &Setting, site: &Site) -> Setting {
    match setting {
        Setting::File { path, prefix } => {
            Setting::File { path: absolute_path(path, site).unwrap_or_else(|_| path.clone()), prefix: prefix.clone() }
        }
        other => other.clone(),
    }
}

/// Secrets are read when a connection is made, so a rotated one is picked up by the next.
pub fn read_setting(setting: &Setting) -> Result<String, String> {
    let (prefix, value) = match setting {
        Setting::Text(text) => return Ok(text.clone()),
        Setting::Env { name, prefix } => {
            (prefix, std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))?)
        }
        Setting::File { path, prefix } => {
            (prefix, std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?)
        }
    };
    Ok(format!("{prefix}{}", value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])))
}
