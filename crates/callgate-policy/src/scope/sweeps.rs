//! A call that takes in a whole folder, as a search or `git add` does, must not take in what is excluded.

use callgate_shell::{Access, Ignores, Operand, Script, Sweep};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lists::{self, Answer};
use super::shell::Touch;
use super::{Inspection, Standing, protected};
use crate::manifest::Effect;
use crate::text::{clipped, quoted};
use crate::{Bundle, Caller, ResolvedPath, Tool};

/// What the gateway met in the folders that a call takes in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Swept {
    /// The first file that its caller may not read.
    Hidden(String),
    TooMany,
}

impl Bundle {
    /// Whether a caller may not take this file in with its folder. One that git tracks, and that is excluded only by
    /// its name, is in the project's history already.
    pub fn hides(&self, caller: &Caller, file: &ResolvedPath, is_tracked: impl Fn() -> bool) -> bool {
        let Ok(standing) = Standing::of(self, caller) else { return true };
        let admits = |answer: &dyn Fn(&super::paths::PathList) -> Answer| {
            lists::admit(standing.scopes(), |scope| &scope.paths, &file.real, answer).is_ok()
        };
        // Nearly every project has an editor's settings, which are meant to be shared.
        let is_exempt = || protected::is_editor_setting(&file.real) || is_tracked();
        self.protected.check(file, Effect::Read, false).is_err()
            || !(admits(&|list| list.admits(&file.real, file, false))
                || (admits(&|list| list.admits_by_place(&file.real)) && is_exempt()))
    }
}

impl Tool {
    /// The arguments that `takes_in` names, as the operands of a script.
    pub(super) fn intake(&self, arguments: &Value) -> Option<Script> {
        let values = self.takes_in.iter().flat_map(|field| field.values(arguments, false).unwrap_or_default());
        let operand = |name: &str| {
            let name = match self.working_folder(arguments) {
                Some(folder) if !name.starts_with(['/', '~']) => format!("{folder}/{name}"),
                _ => name.to_owned(),
            };
            let (path, sweep) = self.sweep_of(&name);
            Operand { path, is_pattern: false, access: Access::Read, is_sure: true, into: None, sweep: Some(sweep) }
        };
        let paths =
            Vec::from_iter(values.filter_map(|(_, value)| value.as_str()).take(super::MAX_TARGETS + 1).map(operand));
        (!paths.is_empty() && !self.remote_paths).then(|| Script { paths, ..Script::default() })
    }

    /// A read is taken to search as ripgrep does, and any other tool to stage as git does.
    fn sweep_of(&self, name: &str) -> (String, Sweep) {
        // Web frameworks name folders `[id]`, which only git would read as a choice of letters.
        let wildcards = if self.effect == Effect::Read { ['*', '?', '{'] } else { ['*', '?', '['] };
        let start =
            name.find(wildcards).and_then(|wild| name.get(..wild)).map(|plain| plain.rfind('/').map_or(0, |at| at + 1));
        let (folder, glob) = name.split_at_checked(start.unwrap_or(name.len())).unwrap_or((name, ""));
        let mut sweep = Sweep::like(if self.effect == Effect::Read { Ignores::Ripgrep } else { Ignores::Git });
        sweep.whole_repository = self.effect != Effect::Read && name.contains(':');
        if self.effect == Effect::Read && !glob.is_empty() {
            sweep.globs.insert(0, glob.to_owned());
        }
        (if folder.is_empty() { "." } else { folder }.to_owned(), sweep)
    }
}

impl Inspection<'_> {
    pub(super) fn doubt_about_sweeps(&self, touched: &[Touch]) -> Option<String> {
        let obeys_lists = |touch: &Touch| touch.sweep.as_ref().is_some_and(|sweep| sweep.ignores != Ignores::Nobody);
        let edits_list = |touch: &Touch| {
            touch.changes()
                && [".gitignore", ".ignore", ".rgignore", "info/exclude"].iter().any(|name| touch.path.ends_with(name))
        };
        let is_folder = |touch: &Touch| matches!(self.facts.paths.get(&touch.path), Some(Ok(path)) if path.folder);
        let moves_folder = |touch: &Touch| touch.displaces() && touch.sweep.is_none() && is_folder(touch);
        match &self.facts.swept {
            Some(Swept::Hidden(file)) => Some(format!(
                "it would take in {}, which is excluded, so name other files or a narrower folder",
                quoted(&clipped(file, 200))
            )),
            Some(Swept::TooMany) => {
                Some("it takes in more files than can be looked at, so name a narrower folder".to_owned())
            }
            None if touched.iter().any(moves_folder) && touched.iter().any(|touch| touch.sweep.is_some()) => {
                Some("it moves a folder, and takes one in".to_owned())
            }
            None => (touched.iter().any(obeys_lists) && touched.iter().any(edits_list))
                .then(|| "it changes which files are ignored, and takes in a folder".to_owned()),
        }
    }
}
