//! A shell script as a target: each command against the agent's `commands`, and each path and address like any other.

use std::collections::{BTreeMap, BTreeSet};

use callgate_shell::{Access, Command, Script, Sweep};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lists::{self, Answer, List};
use super::{Inspection, Target, hosts};
use crate::manifest::{Effect, TargetKind};
use crate::text::{clipped, listed, matches_pieces, quoted};
use crate::{Ask, Reason, Refusal, Tool};

/// Programs that start one that they are given by name.
const LAUNCHERS: [&str; 10] = ["uvx", "uv", "pipx", "npx", "python", "python3", "setsid", "watch", "script", "open"];

/// What a call's scripts would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellFindings {
    pub programs: BTreeSet<String>,
    pub sends: bool,
    /// For each command that `commands` does not list, an entry that would.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unlisted: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<String>,
}

/// The files that each of a script's patterns matches, or nothing where they are too many.
pub type Matches = BTreeMap<String, Option<Vec<String>>>;

/// A path that a script may use.
pub struct Touch {
    pub path: String,
    access: Access,
    /// If not, it counts only if it exists.
    pub is_sure: bool,
    pub sweep: Option<Sweep>,
}

/// The words that a command starts with, each of which may hold `*`.
#[derive(Debug)]
pub(crate) struct CommandPattern(Vec<String>);

impl CommandPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.contains(['|', '&', ';', '"', '\'', '$', '<', '>', '(']) {
            true => Err("give one command's first words, with no quotes, such as \"git status\"".to_owned()),
            false => Ok(Self(text.split_whitespace().map(str::to_owned).collect())),
        }
    }

    /// An exclusion holds for a program in any folder, and whatever stands between its words.
    fn matches(&self, command: &Command, excludes: bool) -> bool {
        let fits = |pattern: &String, word: &str| matches_pieces(pattern.split('*'), word);
        let ([program, wanted @ ..], [written, given @ ..]) = (self.0.as_slice(), command.words.as_slice()) else {
            return false;
        };
        let mut given = given.iter();
        let follows = |pattern| {
            if excludes {
                given.any(|word| fits(pattern, word))
            } else {
                given.next().is_some_and(|word| fits(pattern, word))
            }
        };
        ((fits(program, written) && program.matches('/').count() == written.matches('/').count())
            || (excludes && fits(program, command.program())))
            && wanted.iter().all(follows)
    }
}

impl Touch {
    pub fn is_entered(&self) -> bool {
        self.access == Access::Enter
    }

    pub(super) fn displaces(&self) -> bool {
        self.access == Access::Displace
    }

    pub(super) fn changes(&self) -> bool {
        !matches!(self.access, Access::Read | Access::Enter)
    }
}

impl List<CommandPattern> {
    fn admits(&self, command: &Command) -> Answer {
        let is_excluded = self.deny.iter().any(|pattern| pattern.matches(command, true));
        Answer::of(is_excluded || self.allow.iter().any(|pattern| pattern.matches(command, false)), is_excluded)
    }
}

impl Tool {
    /// The scripts in a call, for the gateway to find what their paths lead to.
    pub fn scripts(&self, arguments: &Value) -> Vec<Script> {
        let fields = self.declared.iter().filter(|target| target.kind == TargetKind::Shell);
        let values = fields.flat_map(|target| target.field.values(arguments, false).unwrap_or_default());
        values
            .filter_map(|(_, value)| Some(self.script(value.as_str()?, arguments)))
            .chain(self.intake(arguments))
            .collect()
    }

    /// It starts in the folder that the call names, or else in the bundle's.
    fn script(&self, text: &str, arguments: &Value) -> Script {
        let folders = self.declared.iter().filter(|target| target.kind == TargetKind::Path && !self.displaces(target));
        let mut folders = folders.flat_map(|target| target.field.values(arguments, false).unwrap_or_default());
        callgate_shell::analyse(
            text,
            folders.find_map(|(_, value)| value.as_str()).filter(|folder| !folder.is_empty()).unwrap_or("."),
        )
    }
}

/// Every path of a script, once its patterns are expanded. A pattern that matches nothing stands for itself.
pub fn touches(script: &Script, matches: &Matches) -> Vec<Touch> {
    let mut all = Vec::new();
    for operand in &script.paths {
        let found = matches.get(&operand.path).filter(|_| operand.is_pattern).and_then(Option::as_ref);
        for path in found.filter(|found| !found.is_empty()).map_or(std::slice::from_ref(&operand.path), Vec::as_slice) {
            all.push(Touch {
                path: path.clone(),
                access: operand.access,
                is_sure: operand.is_sure,
                sweep: operand.sweep.clone(),
            });
            let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            let copy = |folder: &String| Touch {
                path: format!("{folder}/{name}"),
                access: Access::Displace,
                is_sure: true,
                sweep: None,
            };
            all.extend(operand.into.as_ref().map(copy));
        }
    }
    all
}

impl Inspection<'_> {
    pub(super) fn shell(&mut self, name: &str, text: &str, arguments: &Value) -> Result<(), Refusal> {
        let (tool, scopes) = (self.grant.tool, self.grant.standing.scopes());
        let (script, mut found) = (tool.script(text, arguments), self.shell.take().unwrap_or_default());
        let target = |kind, value: &str| Target { kind, field: name.to_owned(), value: value.to_owned() };
        // An approval for a time covers these very commands, and no others.
        self.targets.push(target(TargetKind::Shell, text));
        found.doubts.extend(script.doubts.iter().cloned());
        for command in &script.commands {
            let is_own = |word: &str| {
                word.rsplit('/')
                    .next()
                    .is_some_and(|name| name.to_lowercase().split(['.', '@', '=']).next() == Some("callgate"))
            };
            if is_own(command.program())
                || (LAUNCHERS.contains(&command.program()) && command.words.iter().any(|word| is_own(word)))
            {
                return Err(Refusal::new(
                    Reason::ScopeProtected,
                    "runs callgate, which only a person may. Tell the user.",
                ));
            }
            let lists = Vec::from_iter(scopes.clone().filter_map(|scope| scope.commands.as_ref()));
            let answers = Vec::from_iter(lists.iter().map(|list| list.admits(command)));
            if answers.iter().any(|answer| matches!(answer, Answer::Excluded)) {
                let message =
                    format!("runs {}, which is excluded from your commands. Do without it.", quoted(&entry(command)));
                return Err(Refusal::new(Reason::ScopeCommand, message));
            }
            if self.grant.standing.agent.scope.commands.is_none()
                || answers.iter().any(|answer| matches!(answer, Answer::NotGranted))
            {
                found.unlisted.insert(entry(command));
            }
            found.programs.insert(command.program().to_owned());
        }
        found.sends |= script.sends();
        if script.sends() && tool.effect != Effect::Send {
            found.doubts.push("it uses the network, which counts as sending".to_owned());
        }
        for url in &script.urls {
            let Ok(address) = hosts::Address::parse(url, TargetKind::Url) else {
                found.doubts.push(format!("{} is no plain address", quoted(&clipped(url, 60))));
                continue;
            };
            self.targets.push(target(TargetKind::Url, &address.judged()));
            lists::admit(scopes.clone(), |scope| &scope.hosts, &address.origin(), |list| list.admits(&address))
                .map_err(|refusal| refusal.about("has an address that"))?;
        }
        self.operands(name, &script, &mut found)?;
        self.shell = Some(found);
        Ok(())
    }

    pub(super) fn operands(&mut self, name: &str, script: &Script, found: &mut ShellFindings) -> Result<(), Refusal> {
        let (tool, scopes) = (self.grant.tool, self.grant.standing.scopes());
        if tool.remote_paths
            || script
                .paths
                .iter()
                .any(|operand| operand.is_pattern && !matches!(self.facts.matches.get(&operand.path), Some(Some(_))))
        {
            found.doubts.push("not all of its files can be looked at".to_owned());
        }
        // A wildcard may yet come to match a file that the script makes, under any name.
        let heaps = script
            .paths
            .iter()
            .filter(|operand| operand.is_pattern)
            .filter_map(|operand| self.facts.paths.get(operand.into.as_ref()?)?.as_ref().ok());
        if heaps.into_iter().any(|folder| self.bundle.protected.check(folder, Effect::Write, true).is_err()) {
            found.doubts.push("it puts files beside callgate's or an editor's own by a wildcard".to_owned());
        }
        let touched = if tool.remote_paths { Vec::new() } else { touches(script, &self.facts.matches) };
        found.doubts.extend(self.doubt_about_sweeps(&touched));
        for touch in touched {
            let effect = if touch.changes() { Effect::Write } else { Effect::Read };
            let Touch { path: written, access, is_sure, .. } = touch;
            let path = match self.facts.paths.get(&written) {
                Some(Ok(path)) if access != Access::Enter || path.folder => path,
                None if !is_sure => continue,
                _ => {
                    found.doubts.push(format!("where {} leads cannot be told", quoted(&clipped(&written, 60))));
                    continue;
                }
            };
            if access == Access::Revert {
                found.doubts.push(format!("it may throw away the changes to {}", quoted(&clipped(&written, 60))));
            }
            let displaces = access == Access::Displace && path.folder;
            self.targets.push(Target { kind: TargetKind::Path, field: name.to_owned(), value: path.real.clone() });
            let admitted = || {
                lists::admit(
                    scopes.clone(),
                    |scope| &scope.paths,
                    &path.real,
                    |list| list.admits(&path.real, path, displaces),
                )
            };
            self.bundle
                .protected
                .check(path, effect, displaces)
                .and_then(|()| admitted())
                .map_err(|refusal| refusal.about("has a path that"))?;
        }
        found.doubts.truncate(8);
        Ok(())
    }
}

/// The program, with its subcommand where it seems to have one.
fn entry(command: &Command) -> String {
    let has_subcommands = ["git", "gh", "npm", "pnpm", "yarn", "cargo", "go", "docker", "kubectl", "pip", "uv", "npx"]
        .contains(&command.program());
    let words = command.words.iter().take(1 + usize::from(has_subcommands));
    clipped(&Vec::from_iter(words.map(String::as_str)).join(" "), 60).into_owned()
}

impl ShellFindings {
    pub(crate) fn ask(&self) -> Option<Ask> {
        let unlisted = (!self.unlisted.is_empty()).then(|| {
            format!(
                "it runs {}, which `commands` does not list",
                listed(self.unlisted.iter().map(|entry| quoted(entry)))
            )
        });
        let reasons = Vec::from_iter(unlisted.iter().chain(&self.doubts).map(String::as_str));
        (!reasons.is_empty())
            .then(|| Ask::by_default("shell", format!("This command needs a look: {}.", reasons.join("; "))))
    }
}
