//! The manifest's settings for a store that several nodes share.

use serde::Deserialize;
use toml::Spanned;

use super::{Setting, from_toml};
use crate::Problem;
use crate::source::File;

/// `[store]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    postgres: Spanned<Setting>,
    /// What the log's keys are locked with in the database, in place of its password.
    secret: Option<Spanned<Setting>>,
    pub ca: Option<String>,
}

impl Store {
    /// Reads no more of a manifest than this table, so that a fault elsewhere in it keeps nobody from the log.
    pub fn of(name: &str, text: &str) -> Result<Option<Self>, Problem> {
        #[derive(Deserialize)]
        struct Part {
            store: Option<Store>,
        }
        let names_it = |line: &str| line.trim_start_matches([' ', '\t', '[', '"', '\'']).starts_with("store");
        if !text.lines().any(names_it) {
            return Ok(None);
        }
        let store = from_toml::<Part>(name, text)?.store;
        store.iter().try_for_each(|store| store.check(File { name, text })).map(|()| store)
    }

    pub fn postgres(&self) -> &Setting {
        self.postgres.get_ref()
    }

    pub fn secret(&self) -> Option<&Setting> {
        self.secret.as_ref().map(Spanned::get_ref)
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.secret().into_iter().chain([self.postgres()])
    }

    pub(super) fn check(&self, file: File<'_>) -> Result<(), Problem> {
        self.postgres().check_secret(file, self.postgres.span(), "the store's address")?;
        self.secret
            .iter()
            .try_for_each(|secret| secret.get_ref().check_secret(file, secret.span(), "the store's `secret`"))
    }
}
