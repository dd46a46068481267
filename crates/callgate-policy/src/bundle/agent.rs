//! An agent's and its tasks' lists, compiled.

use std::collections::BTreeMap;
use std::num::NonZero;

use foldhash::HashSet;
use toml::Spanned;

use super::{Method, Tool};
use crate::manifest::{self, Effect, Manifest};
use crate::scope::emails;
use crate::scope::hosts::HostPattern;
use crate::scope::lists::{List, Scope, Word};
use crate::scope::paths::PathPattern;
use crate::scope::relayed::UriPattern;
use crate::scope::shell::CommandPattern;
use crate::source::File;
use crate::text::{matches_pieces, quoted, suggestion};
use crate::{Problems, Reason, Site};

const DEFAULT_CONCURRENCY: usize = 1024;

#[derive(Debug)]
pub struct Agent {
    pub name: String,
    pub(crate) groups: Vec<String>,
    pub(crate) declared: BTreeMap<manifest::Axis, manifest::Bounded<3>>,
    pub(crate) require_user: bool,
    pub(crate) rate: Option<manifest::Rate>,
    pub concurrency: usize,
    pub(crate) scope: Scope,
    pub(crate) tasks: BTreeMap<String, Scope>,
}

impl Agent {
    pub fn task_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.tasks.keys().map(String::as_str)
    }
}

struct Compiler<'a> {
    file: File<'a>,
    manifest: &'a Manifest,
    tools: &'a [Tool],
    site: &'a Site,
    real: &'a mut dyn FnMut(&str) -> String,
    problems: &'a mut Problems,
}

pub(super) fn compile_all<'a>(
    file: File<'a>,
    manifest: &'a Manifest,
    tools: &'a [Tool],
    site: &'a Site,
    real: &'a mut dyn FnMut(&str) -> String,
    problems: &'a mut Problems,
) -> BTreeMap<String, Agent> {
    let mut compiler = Compiler { file, manifest, tools, site, real, problems };
    manifest.agent.iter().map(|(name, entry)| (name.get_ref().clone(), compiler.agent(name, entry))).collect()
}

impl Compiler<'_> {
    fn agent(&mut self, name: &Spanned<String>, entry: &manifest::Agent) -> Agent {
        let mut tools = self.tools(&entry.tools, None);
        tools
            .retain(|index| !entry.read_only || self.tools.get(*index).is_some_and(|tool| tool.effect == Effect::Read));
        let mut tasks = BTreeMap::new();
        for (name, task) in &entry.task {
            let own = task.tools.as_ref().map_or_else(|| tools.clone(), |patterns| self.tools(patterns, Some(&tools)));
            let lists = [
                &task.paths,
                &task.hosts,
                &task.emails,
                &task.names,
                &task.tables,
                &task.resources,
                &task.prompts,
                &task.commands,
            ];
            tasks.insert(name.get_ref().clone(), self.scope(own, lists));
        }
        let lists = [
            &entry.paths,
            &entry.hosts,
            &entry.emails,
            &entry.names,
            &entry.tables,
            &entry.resources,
            &entry.prompts,
            &entry.commands,
        ];
        Agent {
            name: name.get_ref().clone(),
            groups: entry.groups.clone(),
            declared: entry.risk.clone(),
            require_user: entry.require_user,
            rate: entry.rate,
            concurrency: entry.concurrency.map_or(DEFAULT_CONCURRENCY, NonZero::get),
            scope: self.scope(tools, lists),
            tasks,
        }
    }

    fn scope(
        &mut self,
        tools: HashSet<usize>,
        [paths, hosts, mails, names, tables, resources, prompts, commands]: [&Option<manifest::List>; 8],
    ) -> Scope {
        let Self { file, site, real, problems, .. } = self;
        let mut lists = Lists { file: *file, problems };
        Scope {
            tools,
            baseline: std::sync::OnceLock::new(),
            paths: lists.compile(paths, "paths", Reason::ScopePath, |text, deny| {
                PathPattern::parse(text, deny, site, &mut **real).map(|pattern| (Some(pattern.shown(text)), pattern))
            }),
            hosts: lists.compile(hosts, "hosts", Reason::ScopeHost, |text, _| Ok((None, HostPattern::parse(text)?))),
            emails: lists.compile(mails, "emails", Reason::ScopeEmail, |text, _| {
                Ok((None, Word::parse(&emails::pattern(text)?, false)?))
            }),
            names: lists.compile(names, "names", Reason::ScopeName, |text, deny| Ok((None, Word::parse(text, deny)?))),
            resources: lists.compile(resources, "resources", Reason::ScopeResource, |text, deny| {
                Ok((None, UriPattern::parse(text, deny)?))
            }),
            prompts: lists
                .compile(prompts, "prompts", Reason::ScopePrompt, |text, deny| Ok((None, Word::parse(text, deny)?))),
            commands: lists.compile(commands, "commands", Reason::ScopeCommand, |text, _| {
                Ok((None, CommandPattern::parse(text)?))
            }),
            tables: lists.compile(tables, "tables", Reason::ScopeTable, |text, _| Ok((None, Word::parse(text, true)?))),
        }
    }

    /// The tools that a list of ids and patterns selects. A task's list is `within` its agent's.
    fn tools(&mut self, patterns: &manifest::List, within: Option<&HashSet<usize>>) -> HashSet<usize> {
        let (mut granted, mut excluded) = (HashSet::default(), HashSet::default());
        for pattern in patterns {
            let (deny, text) = split_sign(pattern.get_ref());
            let found: Vec<_> = self
                .tools
                .iter()
                .filter(|tool| tool.method == Method::CallTool && matches_pieces(text.split('*'), &tool.id))
                .filter(|tool| deny || within.is_some() || !tool.takes_free_sql() || text == &*tool.id)
                .map(|tool| tool.index)
                .collect();
            let whole_upstream =
                text == "*" || text.strip_suffix(".*").is_some_and(|name| self.manifest.upstream.contains_key(name));
            if found.is_empty() && !whole_upstream {
                let help = match self.tools.iter().find(|tool| tool.own_name == text) {
                    Some(tool) => format!("a tool id starts with its upstream: {}", quoted(&tool.id)),
                    None => suggestion(text, self.tools.iter().map(|tool| &*tool.id)),
                };
                self.problems.push(
                    self.file.problem(pattern.span(), format!("{} matches no declared tool", quoted(text))).help(help),
                );
            } else if !deny
                && !whole_upstream
                && within.is_some_and(|agent| !found.iter().any(|index| agent.contains(index)))
            {
                let problem = self.file.problem(pattern.span(), format!("the agent does not have {}", quoted(text)));
                self.problems.push(problem.help("a task can only narrow its agent's tools"));
            }
            if deny { &mut excluded } else { &mut granted }.extend(found);
        }
        granted.retain(|index| !excluded.contains(index));
        // Resources are granted by URI, wherever they are. Prompts come with an upstream's tools.
        let whole = |upstream: &str, sign: bool| {
            patterns
                .iter()
                .map(|pattern| split_sign(pattern.get_ref()))
                .any(|(deny, text)| deny == sign && (text == "*" || text.strip_suffix(".*") == Some(upstream)))
        };
        let reached: HashSet<_> =
            granted.iter().filter_map(|index| Some(self.tools.get(*index)?.upstream.as_str())).collect();
        let relayed = self.tools.iter().filter(|tool| match tool.method {
            Method::CallTool => false,
            _ if whole(&tool.upstream, true) => false,
            Method::GetPrompt => reached.contains(tool.upstream.as_str()) || whole(&tool.upstream, false),
            Method::ReadResource | Method::Subscribe | Method::Complete => true,
        });
        granted.extend(relayed.map(|tool| tool.index));
        granted
    }
}

struct Lists<'a> {
    file: File<'a>,
    problems: &'a mut Problems,
}

impl Lists<'_> {
    /// `parse` gives a pattern and, where it differs from the text, the way to show it.
    fn compile<P>(
        &mut self,
        entries: &Option<manifest::List>,
        key: &'static str,
        reason: Reason,
        mut parse: impl FnMut(&str, bool) -> Result<(Option<String>, P), String>,
    ) -> Option<List<P>> {
        let mut list = List { allow: Vec::new(), deny: Vec::new(), shown: Vec::new(), key, reason };
        for entry in entries.as_ref()? {
            let (deny, text) = split_sign(entry.get_ref());
            match if text.is_empty() { Err("it is empty".to_owned()) } else { parse(text, deny) } {
                Ok((_, pattern)) if deny => list.deny.push(pattern),
                Ok((shown, pattern)) => {
                    list.shown.push(quoted(shown.as_deref().unwrap_or(text)));
                    list.allow.push(pattern);
                }
                Err(fault) => self
                    .problems
                    .push(self.file.problem(entry.span(), format!("this is no pattern for `{key}`")).help(fault)),
            }
        }
        Some(list)
    }
}

pub(crate) fn split_sign(entry: &str) -> (bool, &str) {
    entry.trim().strip_prefix('!').map_or((false, entry.trim()), |rest| (true, rest.trim_start()))
}
