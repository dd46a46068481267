//! The part of the plan that asks servers for their tools, and adds them to the bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callgate_ledger::Store;
use callgate_mcp::Endpoint;
use callgate_mcp::wire::Object;
use callgate_policy::manifest::Manifest;
use callgate_policy::{Lock, Source};
use callgate_setup::draft::{self, Presets};
use callgate_setup::{EDITOR, Editor};

use super::plan::{Candidate, Planner, Report};
use crate::failure::Failure;
use crate::{commands, process};

/// What a server says of itself and its tools, or why it did not answer.
type Offered = Result<(callgate_policy::Server, Object), String>;

const RULES_FILE: &str = "rules.cedar";

impl Planner<'_> {
    /// Gives the upstreams that can take their servers' place.
    pub(super) fn draft(&mut self, candidates: &[Candidate], presets: &Presets) -> Result<BTreeSet<String>, Failure> {
        let known = Manifest::parse(&self.location.manifest, &self.plan.source.manifest)?;
        let mut ready = BTreeSet::from_iter(
            known.upstream.iter().filter(|(_, entry)| !entry.tool.is_empty()).map(|(name, _)| name.get_ref().clone()),
        );
        let wanted = BTreeMap::from_iter(
            candidates.iter().rev().filter(|one| !ready.contains(&one.upstream)).map(|one| (&one.upstream, one)),
        );
        let (answers, owner) = (self.survey(&wanted)?, owner(&self.location.dir));
        let mut lock = self
            .plan
            .source
            .lock
            .as_deref()
            .map(Lock::parse)
            .transpose()
            .map_err(callgate_policy::Problems::from)?
            .unwrap_or_default();
        let (mut upstreams, mut rules, mut granted) = (String::new(), String::new(), vec![".".to_owned()]);
        for ((name, Candidate { server, file, path, .. }), answer) in wanted.into_iter().zip(answers) {
            let (file, is_new) = (
                self.files.get(*file).map(|file| file.path.clone()).unwrap_or_default(),
                !known.upstream.contains_key(name.as_str()),
            );
            let report = self.plan.servers.push_mut(Report {
                name: path.last().cloned().unwrap_or_default(),
                file,
                ..Report::default()
            });
            let (identity, tools) = match answer {
                Ok(offered) => offered,
                Err(cause) if cause.contains("callgate login") => {
                    upstreams.extend(is_new.then(|| draft::upstream(name, server)));
                    report.left = Some(format!(
                        "it needs a sign-in of its own; run `callgate login {name}`, and then `callgate init` again"
                    ));
                    continue;
                }
                Err(cause) => {
                    report.left = Some(format!("it did not list its tools: {cause}"));
                    continue;
                }
            };
            let mut drafted = presets.draft(name, server, &tools, owner.as_deref());
            // An editor, which gets each upstream alone, still sees the names as they are.
            if lock.tools.values().any(|others| tools.keys().any(|tool| others.contains_key(tool))) {
                drafted.settings += &format!("prefix = \"{}_\"\n", name.replace(|c: char| !c.is_ascii(), "_"));
            }
            let head = draft::upstream(name, server);
            match is_new {
                true => upstreams.extend([head, drafted.settings]),
                false => {
                    self.plan.source.manifest =
                        self.plan.source.manifest.replacen(&head, &format!("{head}{}", drafted.settings), 1)
                }
            }
            upstreams += &drafted.tools;
            rules += &drafted.rules;
            let folders = server
                .words()
                .into_iter()
                .skip(1)
                .filter(|_| drafted.grants_arguments)
                .filter_map(|word| self.folder(word));
            granted.extend(folders.collect::<Vec<_>>());
            if let Some(report) = self.plan.servers.last_mut() {
                (report.preset, report.effects, report.unsure) = (drafted.preset, drafted.effects, drafted.unsure);
            }
            lock.servers.insert(name.clone(), identity);
            lock.tools.insert(name.clone(), tools);
            ready.insert(name.clone());
        }
        granted.extend(
            ["~/.claude/plans", "~/.claude/projects/*/memory/**"]
                .map(str::to_owned)
                .into_iter()
                .filter(|_| self.plan.editors.contains(&Editor::Claude)),
        );
        granted.dedup();
        let Source { manifest, rules: files, lock: pinned } = &mut self.plan.source;
        let added = Vec::from_iter(
            granted
                .iter()
                .skip(1)
                .map(|folder| format!("{folder:?}"))
                .filter(|folder| !manifest.contains(folder.as_str())),
        );
        if known.agent.contains_key(EDITOR) && !added.is_empty() {
            self.plan
                .notes
                .push(format!("To reach the new folders, add {} to `paths` in [agent.{EDITOR}].", added.join(", ")));
        }
        manifest.extend(manifest.is_empty().then_some(draft::HEAD));
        manifest.extend((!known.agent.contains_key(EDITOR)).then(|| presets.agent(&granted)));
        manifest.extend((!known.upstream.values().any(|upstream| upstream.editor)).then(draft::editor));
        *manifest += &upstreams;
        if !rules.is_empty() {
            let permit = if files.is_empty() { draft::PERMIT } else { "" };
            files.entry(RULES_FILE.to_owned()).or_default().extend([permit, &rules]);
            lock.rule_files.insert(RULES_FILE.to_owned());
        }
        *pinned = Some(lock.render());
        Ok(ready)
    }

    /// A folder in a server's arguments, as the agent's `paths` would name it. A whole home folder or disk is not granted.
    fn folder(&self, word: &str) -> Option<String> {
        let path =
            PathBuf::from(callgate_policy::absolute_path(word, &self.location.site()).ok()?).canonicalize().ok()?;
        let is_narrow = path.is_dir() && !path.starts_with(&self.location.dir) && !self.folders.home.starts_with(&path);
        let text = path
            .strip_prefix(&self.folders.home)
            .map_or_else(|_| path.display().to_string(), |rest| format!("~/{}", rest.display()));
        Some(text).filter(|text| is_narrow && !text.contains(['*', '?', '[', '{', ',', '\\']))
    }

    fn survey(&self, wanted: &BTreeMap<&String, &Candidate>) -> Result<Vec<Offered>, Failure> {
        let store = self.location.home().ok().and_then(|home| Store::open_existing(home).ok()).map(Arc::new);
        let ask = |(name, Candidate { server, .. }): (&&String, &&Candidate)| {
            let fault = |problems: callgate_policy::Problems| {
                Vec::from_iter(problems.0.into_iter().map(|problem| problem.message)).join("; ")
            };
            let endpoint = Manifest::parse("", &draft::upstream(name, server)).map_err(fault).and_then(|manifest| {
                let endpoint =
                    manifest.upstream.values().find_map(|entry| Endpoint::of(name, entry, &self.location.site(), None));
                Ok(endpoint
                    .ok_or("it is no MCP server")?
                    .given(server.values(&self.folders, &|name| std::env::var(name).ok())))
            });
            let store = store.clone();
            tokio::spawn(async move { commands::pin::list(endpoint?, store).await })
        };
        if !wanted.is_empty() {
            eprintln!("Starting {} to ask for their tools…", crate::failure::count(wanted.len(), "server"));
        }
        Ok(process::run(1, async {
            let mut answers = Vec::new();
            for asked in Vec::from_iter(wanted.iter().map(ask)) {
                answers.push(asked.await.unwrap_or_else(|error| Err(error.to_string())));
            }
            answers
        })?)
    }
}

/// The owner of the project's repository on GitHub.
fn owner(project: &Path) -> Option<String> {
    let config = std::fs::read_to_string(project.join(".git/config")).ok()?;
    let (_, rest) = config.split_once("[remote \"origin\"]")?.1.split("\n[").next()?.split_once("github.com")?;
    rest.split([':', '/']).nth(1).map(str::to_owned)
}
