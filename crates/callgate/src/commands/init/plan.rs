//! Works out all that `init` would write, and writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use callgate_gateway::files::Location;

use callgate_mcp::wire::Object;
use callgate_policy::manifest::{Effect, Manifest};
use callgate_policy::{LOCK_FILE, Source};
use callgate_setup::draft::{self, Presets};
use callgate_setup::{EDITOR, Editor, Folders, Place, Server, Settings};
use serde::Serialize;

use super::journal::{self, Journal, Wrapped};
use super::{Edit, Flags};
use crate::failure::Failure;

#[derive(Default)]
pub struct Plan {
    pub source: Source,
    pub bundle: Vec<Edit>,
    pub settings: Vec<Edit>,
    pub journal: Journal,
    pub editors: BTreeSet<Editor>,
    pub servers: Vec<Report>,
    pub notes: Vec<String>,
}

/// What became of one server.
#[derive(Default, Serialize)]
pub struct Report {
    pub name: String,
    pub file: PathBuf,
    /// Why it stays as it is.
    pub left: Option<String>,
    pub preset: Option<String>,
    pub effects: Vec<Effect>,
    pub unsure: Vec<String>,
}

pub struct File {
    pub path: PathBuf,
    old: Option<String>,
    settings: Settings,
}

pub struct Candidate {
    pub file: usize,
    pub path: Vec<String>,
    entry: Object,
    pub server: Server,
    pub upstream: String,
}

pub struct Planner<'a> {
    pub location: &'a Location,
    pub folders: Folders,
    program: String,
    manifest: String,
    pub files: Vec<File>,
    pub plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn plan(location: &'a Location, flags: &Flags) -> Result<Plan, Failure> {
        let (folders, path) = (super::folders(location)?, location.dir.join(&location.manifest));
        let source = if path.exists() { location.source()? } else { Source::default() };
        let plan = Plan { source: source.clone(), journal: Journal::load(location)?, ..Plan::default() };
        let (program, manifest) =
            (std::env::current_exe()?.to_string_lossy().into_owned(), path.to_string_lossy().into_owned());
        let mut planner = Self { location, folders, program, manifest, files: Vec::new(), plan };
        planner.find_files(flags.from.as_deref())?;
        let candidates = planner.candidates()?;
        let drafted = planner.draft(&candidates, &Presets::load(!flags.no_presets).map_err(Failure::Usage)?)?;
        planner.wrap(candidates.into_iter().filter(|candidate| drafted.contains(&candidate.upstream)));
        planner.add_hooks(!flags.no_hooks)?;
        planner.finish(&source)
    }

    fn open(&mut self, path: &Path) -> Result<usize, Failure> {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(at) = self.files.iter().position(|file| file.path == path) {
            return Ok(at);
        }
        let old = journal::read(&path)?;
        self.files.push(File { settings: journal::settings(&path, old.as_deref().unwrap_or_default())?, path, old });
        Ok(self.files.len() - 1)
    }

    fn find_files(&mut self, named: Option<&Path>) -> Result<(), Failure> {
        let mut places = self.folders.places();
        if let Some(named) = named {
            let file = named
                .canonicalize()
                .map_err(|error| Failure::Usage(format!("cannot read {}: {error}", named.display())))?;
            let editor = places
                .iter()
                .find(|place| place.file.canonicalize().is_ok_and(|own| own == file))
                .and_then(|place| place.editor);
            places = vec![Place { editor, file }];
        }
        for Place { editor, file } in places {
            // An editor that has a folder of its own is in use, even with no server.
            let has_folder = file.parent().is_some_and(|folder| {
                folder.ends_with(format!(".{}", editor.map_or("", Editor::as_str))) && folder.is_dir()
            });
            self.plan.editors.extend(editor.filter(|_| has_folder || file.is_file()));
            file.is_file().then(|| self.open(&file)).transpose()?;
        }
        self.plan
            .editors
            .extend((named.is_none() && self.folders.home.join(".claude").is_dir()).then_some(Editor::Claude));
        let nothing = "no editor's settings were found here or in your home folder; name a file with --from";
        (!self.files.is_empty() || !self.plan.editors.is_empty())
            .then_some(())
            .ok_or_else(|| Failure::Usage(nothing.to_owned()))
    }

    fn candidates(&mut self) -> Result<Vec<Candidate>, Failure> {
        let (known, mut found) =
            (Manifest::parse(&self.location.manifest, &self.plan.source.manifest)?, Vec::<Candidate>::new());
        let mut moved = Vec::new();
        for (at, file) in self.files.iter().enumerate() {
            for (path, entry) in file.settings.servers(&self.location.dir.to_string_lossy()) {
                let name = path.last().cloned().unwrap_or_default();
                let [bundle, upstream] = Server::wrapped_by(&entry);
                let read = match Server::is_wrapped(&entry) {
                    true if bundle == self.manifest => {
                        let named = known
                            .upstream
                            .get(upstream)
                            .into_iter()
                            .flat_map(|own| own.env.keys().map(|name| name.get_ref()));
                        let given = entry.get("env").and_then(|env| env.as_object()).into_iter().flat_map(Object::keys);
                        for variable in given
                            .filter(|name| !name.starts_with("CALLGATE_") && !named.clone().any(|own| own == *name))
                        {
                            self.plan.notes.push(format!("{name} is not passed {variable} until [upstream.{upstream}] has `env.{variable} = {{ env = \"{variable}\" }}`."));
                        }
                        moved.extend(entry.get("command").is_some_and(|program| *program != self.program).then_some((
                            at,
                            path,
                            entry.clone(),
                        )));
                        continue;
                    }
                    true if Path::new(bundle).is_absolute() && !Path::new(bundle).exists() => {
                        let file = file.path.display();
                        return Err(Failure::Usage(format!(
                            "{file} was set up for {bundle}, which is gone; move that folder back, and run `callgate uninstall` there first"
                        )));
                    }
                    true => {
                        self.plan.notes.push(format!("{name} stays behind the bundle {bundle}."));
                        continue;
                    }
                    false => Server::read(&entry, &self.folders),
                };
                let server = match read {
                    Ok(server) => server,
                    Err(why) => {
                        self.plan.servers.push(Report {
                            name,
                            file: file.path.clone(),
                            left: Some(why),
                            ..Report::default()
                        });
                        continue;
                    }
                };
                // Editors that start one server in one way share its upstream.
                let stem: String =
                    name.chars().map(|c| if c.is_alphanumeric() || c == '_' { c } else { '-' }).collect();
                let fits = |upstream: &String| match found.iter().find(|other| other.upstream == *upstream) {
                    _ if upstream == EDITOR || upstream.is_empty() => false,
                    Some(other) => other.server.launch == server.launch,
                    None => {
                        !known.upstream.contains_key(upstream.as_str())
                            || self.plan.source.manifest.contains(&draft::upstream(upstream, &server))
                    }
                };
                let upstream =
                    (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") }).find(fits);
                found.push(Candidate { file: at, path, entry, server, upstream: upstream.unwrap_or(stem) });
            }
        }
        // callgate itself is elsewhere now.
        for (at, path, entry) in moved {
            let mut after = entry.clone();
            after.insert("command".to_owned(), self.program.clone().into());
            let Some(file) = self.files.get_mut(at) else { continue };
            file.settings.replace(&path, &entry, &after);
            self.plan.journal.files.entry(file.path.clone()).or_default();
        }
        Ok(found)
    }

    fn wrap(&mut self, candidates: impl Iterator<Item = Candidate>) {
        for Candidate { file, path, entry, server, upstream } in candidates {
            let after = server.wrap(&entry, &self.program, &self.manifest, &upstream);
            let Some(file) = self.files.get_mut(file) else { continue };
            file.settings.replace(&path, &entry, &after);
            let servers = &mut self.plan.journal.files.entry(file.path.clone()).or_default().servers;
            servers.retain(|earlier| earlier.path != path);
            servers.push(Wrapped { upstream, path, before: entry, after });
        }
    }

    fn add_hooks(&mut self, wanted: bool) -> Result<(), Failure> {
        for editor in self.plan.editors.clone().into_iter().filter(|_| wanted) {
            let Some(path) = editor.hook_file(&self.location.dir) else { continue };
            let (at, hooks) = (self.open(&path)?, editor.hooks(&self.program, &self.manifest));
            let Some(file) = self.files.get_mut(at) else { continue };
            let known = &mut self.plan.journal.files.entry(file.path.clone()).or_default().hooks;
            // Those of a callgate that has moved since.
            known.retain(|(event, hook)| !hooks.contains(&(event, hook.clone())));
            file.settings.remove_hooks(known);
            let odd = || {
                Failure::Usage(format!("`hooks` in {} is not a table of lists, so nothing was changed", path.display()))
            };
            file.settings.add_hooks(&hooks, editor == Editor::Cursor).ok_or_else(odd)?;
            *known = hooks.into_iter().map(|(event, hook)| (event.to_owned(), hook)).collect();
        }
        Ok(())
    }

    fn finish(mut self, old: &Source) -> Result<Plan, Failure> {
        let named = |source: &Source| {
            let rules =
                source.rules.clone().into_iter().chain([(self.location.manifest.clone(), source.manifest.clone())]);
            BTreeMap::from_iter(rules.chain(source.lock.clone().map(|text| (LOCK_FILE.to_owned(), text))))
        };
        let before = named(old);
        for (name, text) in named(&self.plan.source).into_iter().filter(|(name, text)| before.get(name) != Some(text)) {
            let path = self.location.dir.join(name);
            let old = journal::read(&path)?;
            let text =
                if old.as_ref().is_some_and(|old| old.contains("\r\n")) { text.replace('\n', "\r\n") } else { text };
            self.plan.bundle.push(Edit { old, path, new: Some(text) });
        }
        let edits =
            self.files.into_iter().map(|File { path, old, settings }| Edit { path, old, new: Some(settings.render()) });
        self.plan.settings =
            edits.filter(|edit| edit.old != edit.new && self.plan.journal.files.contains_key(&edit.path)).collect();
        Ok(self.plan)
    }
}
