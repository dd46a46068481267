//! Keeps every tool away from callgate's own files, whatever the agent is granted.

use super::paths::{below, fold};
use crate::manifest::Effect;
use crate::{LOCK_FILE, RULE_EXTENSION, Reason, Refusal, ResolvedPath, Site, Source};

#[derive(Debug)]
pub(crate) struct Protected {
    state: String,
    dir: String,
    /// The bundle's files, each also under its real name where it is a link.
    files: Vec<String>,
}

impl Protected {
    /// The absolute names of a bundle's files.
    pub fn names(source: &Source, site: &Site) -> Vec<String> {
        let names = [site.manifest.as_str(), LOCK_FILE].into_iter().chain(source.rules.keys().map(String::as_str));
        names.map(|name| format!("{}/{name}", site.dir.trim_end_matches('/'))).collect()
    }

    pub fn new(source: &Source, site: &Site) -> Self {
        let files = Self::names(source, site).iter().flat_map(|name| [fold(name), fold(site.real(name))]).collect();
        Self { state: fold(&site.state), dir: fold(&site.dir), files }
    }

    pub fn check(&self, path: &ResolvedPath, effect: Effect, displaces: bool) -> Result<(), Refusal> {
        for name in std::iter::once(&path.real).chain(&path.aliases).map(|name| fold(name)) {
            let joins_bundle =
                || below(&name, &self.dir).is_some_and(|rest| !rest.contains('/') && rest.ends_with(RULE_EXTENSION));
            let holds = |inner: &String| below(inner, &name).is_some();
            let fault = if below(&name, &self.state).is_some() {
                "is in callgate's state folder, which no tool may touch"
            } else if effect != Effect::Read && (self.files.contains(&name) || joins_bundle()) {
                "is part of callgate's policy, which no tool may change"
            } else if displaces && (holds(&self.state) || self.files.iter().any(holds)) {
                "is a folder that holds callgate's own files, which no tool may move, replace or delete"
            } else {
                continue;
            };
            return Err(Refusal::new(Reason::ScopeProtected, format!("{fault}. Use another path.")));
        }
        Ok(())
    }
}
