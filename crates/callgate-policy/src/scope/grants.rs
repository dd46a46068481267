//! An agent's or a task's lists entry by entry, for finding those that are unused or wider than their use.

use super::lists::{List, Scope, Word};
use super::need::{ListKey, Need, plain};
use super::sql::other_name;
use crate::bundle::split_sign;
use crate::text::matches_pieces;
use crate::{Bundle, Method, Tool, manifest};

#[derive(Clone, Copy)]
pub struct Grants<'a> {
    bundle: &'a Bundle,
    pub(crate) agent: &'a crate::Agent,
    scope: &'a Scope,
    /// In the order of [`ListKey`].
    written: [Option<&'a manifest::List>; 6],
}

/// An entry that grants a part of another, and nothing outside it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Narrow {
    pub entry: String,
    /// Wider entries that are still within the other, narrowest first: its folders, or its mail domain.
    pub groups: Vec<String>,
}

impl Bundle {
    /// An agent's own lists, or those of one of its tasks.
    pub fn grants(&self, agent: &str, task: Option<&str>) -> Option<Grants<'_>> {
        let (own, agent) = (self.manifest().agent.get(agent)?, self.agent(agent)?);
        let (scope, tools, lists) = match task {
            None => (&agent.scope, Some(&own.tools), [&own.paths, &own.hosts, &own.emails, &own.names, &own.tables]),
            Some(name) => {
                let own = own.task.get(name)?;
                (
                    agent.tasks.get(name)?,
                    own.tools.as_ref(),
                    [&own.paths, &own.hosts, &own.emails, &own.names, &own.tables],
                )
            }
        };
        let [paths, hosts, emails, names, tables] = lists.map(Option::as_ref);
        Some(Grants { bundle: self, agent, scope, written: [tools, paths, hosts, emails, names, tables] })
    }
}

impl<'a> Grants<'a> {
    /// Relayed reads included.
    pub fn has(self, tool: &Tool) -> bool {
        [self.scope, &self.agent.scope].iter().all(|scope| scope.tools.contains(&tool.index))
    }

    pub fn tools(self) -> impl Iterator<Item = &'a Tool> {
        self.bundle.tools().iter().filter(move |tool| tool.method == Method::CallTool && self.has(tool))
    }

    /// A list's entries as they are written, less its exclusions. Nothing if the list is left out.
    pub fn entries(self, list: ListKey) -> Option<impl Iterator<Item = &'a str>> {
        let entries = (*self.written.get(list as usize)?)?.iter().map(|entry| entry.get_ref().as_str());
        Some(entries.filter(|entry| !split_sign(entry).0))
    }

    /// The entries that grant this, whatever is excluded.
    pub fn covering(self, need: Need<'_>) -> impl Iterator<Item = &'a str> {
        let entries = self.entries(need.list()).into_iter().flatten().enumerate();
        entries.filter(move |(at, entry)| self.covers(*at, entry, need).unwrap_or(false)).map(|(_, entry)| entry)
    }

    fn covers(self, at: usize, entry: &str, need: Need<'_>) -> Option<bool> {
        Some(match need.list() {
            ListKey::Tools => matches_pieces(entry.trim().split('*'), need.value),
            ListKey::Paths => nth(&self.scope.paths, at)?.split(need.value, need.tool.remote_paths).is_some(),
            ListKey::Hosts => nth(&self.scope.hosts, at)?.matches(&need.address()?, false),
            ListKey::Emails | ListKey::Names | ListKey::Tables => self.spelling(at, need).is_some(),
        })
    }

    /// The part of a covering entry that this needs. Nothing where no pattern can say that.
    pub fn narrowed(self, entry: &str, need: Need<'_>) -> Option<Narrow> {
        let at = self.entries(need.list())?.position(|other| other == entry)?;
        let alone = |entry| Some(Narrow { entry: plain(entry)?, groups: Vec::new() });
        let unchanged = || Some(Narrow { entry: entry.to_owned(), groups: Vec::new() });
        match need.list() {
            ListKey::Paths => {
                let pattern = nth(&self.scope.paths, at)?;
                let (root, rest) = pattern.split(need.value, need.tool.remote_paths)?;
                let ends = rest.rmatch_indices('/').map(|(at, _)| at).chain((!rest.is_empty()).then_some(0));
                let folders = ends.filter(|_| pattern.is_tree()).filter_map(|end| match end {
                    0 => Some(entry.to_owned()),
                    end => Some(format!("{}/**", need.path_entry(root, rest.get(..end)?, false)?)),
                });
                let entry = need.path_entry(root, rest, need.may_be_folder() || !pattern.is_tree())?;
                Some(Narrow { entry, groups: folders.collect() })
            }
            ListKey::Hosts => nth(&self.scope.hosts, at)?.narrowed(&need.address()?).map_or_else(unchanged, alone),
            _ if !entry.contains('*') => unchanged(),
            ListKey::Tools => alone(need.value.to_owned()),
            ListKey::Emails => {
                let domain = need.value.rsplit('@').next().filter(|_| entry == "*" || entry.starts_with("*@"));
                let groups = domain.map(|domain| format!("*@{domain}")).into_iter().collect();
                Some(Narrow { groups, ..alone(need.value.to_owned())? })
            }
            ListKey::Names | ListKey::Tables => alone(self.spelling(at, need)?),
        }
    }

    /// The name under which an entry grants this. A table has two.
    fn spelling(self, at: usize, need: Need<'_>) -> Option<String> {
        let word: &Word = match need.list() {
            ListKey::Emails => nth(&self.scope.emails, at),
            ListKey::Names => nth(&self.scope.names, at),
            _ => nth(&self.scope.tables, at),
        }?;
        let dialect = need.tool.data.sql.as_ref().map(|settings| settings.dialect);
        let other = || (need.list() == ListKey::Tables).then(|| other_name(need.value, dialect));
        word.matches(need.value).then(|| need.value.to_owned()).or_else(|| other().filter(|name| word.matches(name)))
    }
}

fn nth<P>(list: &Option<List<P>>, at: usize) -> Option<&P> {
    list.as_ref()?.allow.get(at)
}
