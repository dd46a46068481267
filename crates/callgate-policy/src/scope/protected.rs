//! Keeps every tool away from callgate's own files, whatever the agent is granted.

use super::paths::{absolute_path, below, fold, normalise};
use crate::manifest::{Effect, Manifest};
use crate::{LOCK_FILE, RULE_EXTENSION, Reason, Refusal, ResolvedPath, Site, Source};

/// Where editors are told which hooks and servers to start, in a project or a home folder. A tool that could change
/// one could take callgate out of the way.
const EDITOR_SETTINGS: [&str; 19] = [
    "/.claude",
    "/.claude/settings.json",
    "/.claude/settings.local.json",
    "/.claude.json",
    "/.mcp.json",
    "/claude_desktop_config.json",
    "/.cursor",
    "/.cursor/hooks.json",
    "/.cursor/mcp.json",
    "/.codex",
    "/.codex/config.toml",
    "/.codex/hooks.json",
    "/.gemini",
    "/.gemini/settings.json",
    "/.cursor/cli.json",
    "/.vscode",
    "/.vscode/settings.json",
    "/.vscode/mcp.json",
    "/code/user/mcp.json",
];

/// Files in these can declare hooks, or are run by them.
const EDITOR_FOLDERS: [&str; 4] = ["/.claude/agents/", "/.claude/hooks/", "/.claude/skills/", "/.codex/rules/"];

#[derive(Debug)]
pub(crate) struct Protected {
    dir: String,
    /// The state folder, the file of checkpoints, and the files that hold credentials.
    secrets: Vec<String>,
    /// The bundle's files, and the certificates that it trusts.
    files: Vec<String>,
}

impl Protected {
    /// `real` follows the links in an absolute path. A file is protected under both of its names.
    pub fn new(source: &Source, manifest: &Manifest, site: &Site, real: &mut dyn FnMut(&str) -> String) -> Self {
        let mut both = |names: Vec<&str>| {
            let absolute = names.into_iter().filter_map(|name| absolute_path(name, site).ok());
            absolute.flat_map(|name| [fold(&real(&name)), fold(&normalise(&name))]).collect::<Vec<_>>()
        };
        let own = [site.manifest.as_str(), LOCK_FILE].into_iter().chain(source.rules.keys().map(String::as_str));
        let files = both(own.chain(manifest.upstream.values().filter_map(|upstream| upstream.ca.as_deref())).collect());
        let mut secrets = both(manifest.secret_files().chain(manifest.log.checkpoint_file()).collect());
        secrets.push(fold(&site.state));
        Self { dir: fold(&site.dir), secrets, files }
    }

    pub fn check(&self, path: &ResolvedPath, effect: Effect, displaces: bool) -> Result<(), Refusal> {
        for name in std::iter::once(&path.real).chain(&path.aliases).map(|name| fold(name)) {
            let joins_bundle =
                || below(&name, &self.dir).is_some_and(|rest| !rest.contains('/') && rest.ends_with(RULE_EXTENSION));
            let holds = |inner: &String| below(inner, &name).is_some();
            let fault = if self.secrets.iter().any(|secret| below(&name, secret).is_some() || is_beside(&name, secret))
            {
                "is among callgate's keys, log, credentials and sources, which no tool may touch"
            } else if effect != Effect::Read && (self.files.contains(&name) || joins_bundle()) {
                "is part of callgate's policy, which no tool may change"
            } else if effect != Effect::Read
                && (displaces || !path.folder)
                && (is_editor_setting(&name) || EDITOR_FOLDERS.iter().any(|folder| format!("{name}/").contains(folder)))
            {
                "holds an editor's hooks or servers, which no tool may change"
            } else if displaces && self.secrets.iter().chain(&self.files).any(holds) {
                "is a folder that holds callgate's own files, which no tool may move, replace or delete"
            } else {
                continue;
            };
            return Err(Refusal::new(Reason::ScopeProtected, format!("{fault}. Use another path.")));
        }
        Ok(())
    }
}

pub(super) fn is_editor_setting(path: &str) -> bool {
    EDITOR_SETTINGS.iter().any(|end| path.ends_with(end))
}

/// A database keeps its newest rows in a file beside it.
fn is_beside(name: &str, database: &str) -> bool {
    name.strip_prefix(database)
        .is_some_and(|rest| matches!(rest, "-wal" | "-shm" | "-journal" | ".new" | ".last" | ".lock"))
}
