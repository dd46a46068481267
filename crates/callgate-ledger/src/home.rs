//! Where a log is: in a state folder, or in a database that several nodes share.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use callgate_net::anchored;
use callgate_policy::{Site, absolute_path, manifest};

use crate::Error;
use crate::sql::{Db, Server, values};

#[derive(Debug, Clone)]
pub struct Home {
    /// Holds what is derived, such as the search index, even where the log is elsewhere.
    pub(crate) dir: PathBuf,
    pub(crate) server: Option<Server>,
}

/// Keeps every other process on the log out, on any node, until it is dropped.
#[allow(dead_code, reason = "the lock ends when its file or connection is closed")]
pub struct Lock(Held);

#[allow(dead_code, reason = "as above")]
enum Held {
    File(File),
    Session(Box<Db>),
}

impl Home {
    pub fn shared(dir: PathBuf, settings: &manifest::Store, site: &Site) -> Self {
        let ca = settings.ca.as_ref().map(|path| absolute_path(path, site).unwrap_or_else(|_| path.clone()).into());
        let (url, secret) =
            (anchored(settings.postgres(), site), settings.secret().map(|secret| anchored(secret, site)));
        Self { dir, server: Some(Server { url, ca, secret }) }
    }

    pub fn is_shared(&self) -> bool {
        self.server.is_some()
    }

    pub fn folder(&self) -> &Path {
        &self.dir
    }

    /// Nothing if it cannot be had within `patience`. Any number may hold one that is not `exclusive`.
    pub fn lock(&self, name: &str, exclusive: bool, patience: Duration) -> Result<Option<Lock>, Error> {
        let held = match self.server {
            Some(_) => Held::Session(Db::open(self)?.into()),
            None => Held::File(open_private(&self.dir.join(format!("{name}.lock")))?),
        };
        let asked = Instant::now();
        while !held.try_lock(name, exclusive)? {
            if asked.elapsed() > patience {
                return Ok(None);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Some(Lock(held)))
    }
}

impl Held {
    fn try_lock(&self, name: &str, exclusive: bool) -> Result<bool, Error> {
        match (self, exclusive) {
            (Self::File(file), true) => Ok(file.try_lock().is_ok()),
            (Self::File(file), false) => Ok(file.try_lock_shared().is_ok()),
            (Self::Session(db), true) => db.one("SELECT pg_try_advisory_lock(hashtextextended(?, 0))", values![name]),
            (Self::Session(db), false) => {
                db.one("SELECT pg_try_advisory_lock_shared(hashtextextended(?, 0))", values![name])
            }
        }
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Home {
    fn from(dir: &P) -> Self {
        Self { dir: dir.as_ref().to_owned(), server: None }
    }
}

pub(crate) fn open_private(path: &Path) -> Result<File, Error> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path).map_err(Error::at(path))
}
