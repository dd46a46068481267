//! Reads a bundle's files from disk.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use callgate_ledger::Home;
use callgate_policy::{Bundle, LOCK_FILE, Problem, Problems, RULE_EXTENSION, Site, Source, manifest};

use crate::{Error, resolve};

/// Where a bundle and its state are.
#[derive(Debug, Clone)]
pub struct Location {
    /// Absolute, with its links followed.
    pub dir: PathBuf,
    pub manifest: String,
    pub state: PathBuf,
}

impl Location {
    pub fn source(&self) -> Result<Source, Error> {
        let failed = |path: &Path| {
            let path = path.to_owned();
            move |source| Error::Read { path, source }
        };
        let read = |name: &str| read_text(&self.dir.join(name)).map_err(failed(&self.dir.join(name)));
        let mut source = Source { manifest: read(&self.manifest)?, ..Source::default() };
        source.lock = match read(LOCK_FILE) {
            Err(Error::Read { source, .. }) if source.kind() == ErrorKind::NotFound => None,
            other => Some(other?),
        };
        for entry in fs::read_dir(&self.dir).map_err(failed(&self.dir))? {
            let name = entry.map_err(failed(&self.dir))?.file_name().to_string_lossy().into_owned();
            // Editors and macOS leave `.#rules.cedar` and `._rules.cedar` beside the real file.
            if name.to_lowercase().ends_with(RULE_EXTENSION) && !name.starts_with(".#") && !name.starts_with("._") {
                source.rules.insert(name.clone(), read(&name)?);
            } else if name.to_lowercase().ends_with(".cedar.txt") {
                let message = format!("this file would not be read as rules: its name must end with {RULE_EXTENSION}");
                return Err(Problems::from(Problem::new(&name, "", 0..0, message).without_excerpt()).into());
            }
        }
        Ok(source)
    }

    /// Where the manifest says that the log is.
    pub fn home(&self) -> Result<Home, Error> {
        let path = self.dir.join(&self.manifest);
        let text = read_text(&path).map_err(|source| Error::Read { path, source })?;
        let shared = manifest::Store::of(&self.manifest, &text).map_err(Problems::from)?;
        Ok(shared
            .map_or_else(|| Home::from(&self.state), |shared| Home::shared(self.state.clone(), &shared, &self.site())))
    }

    /// The bundle as it is on disk now, not yet validated.
    pub fn compile(&self) -> Result<Bundle, Error> {
        self.compile_source(self.source()?)
    }

    pub fn compile_source(&self, source: Source) -> Result<Bundle, Error> {
        Ok(Bundle::survey(source, self.site(), &real)?)
    }

    /// Without its links, which compiling a bundle finds.
    pub fn site(&self) -> Site {
        Site {
            dir: self.dir.to_string_lossy().into_owned(),
            home: std::env::home_dir().map(|home| home.to_string_lossy().into_owned()),
            links: Vec::new(),
            manifest: self.manifest.clone(),
            state: real(&std::path::absolute(&self.state).unwrap_or_else(|_| self.state.clone()).to_string_lossy()),
        }
    }
}

/// An absolute path with its links followed.
pub fn real(path: &str) -> String {
    resolve::path(path).map_or_else(|_| path.to_owned(), |resolved| resolved.real)
}

/// Without a byte-order mark and with plain line ends, so that a bundle has one version however it was checked out.
pub fn read_text(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
