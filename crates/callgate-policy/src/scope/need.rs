//! What a call needs from its caller's lists, and how to write an entry that grants this and no more.

use super::hosts::Address;
use super::paths::below;
use crate::manifest::{Effect, TargetKind};
use crate::{Facts, Findings, Method, Site, Tool, words};

words! {
    /// A list of an agent or a task, by its key in the manifest.
    ListKey { Tools = "tools", Paths = "paths", Hosts = "hosts", Emails = "emails", Names = "names", Tables = "tables" }
}

impl TargetKind {
    pub fn list(self) -> ListKey {
        match self {
            Self::Path | Self::Shell => ListKey::Paths,
            Self::Url | Self::Host => ListKey::Hosts,
            Self::Email => ListKey::Emails,
            Self::Name => ListKey::Names,
            Self::Table | Self::Sql => ListKey::Tables,
        }
    }
}

/// A tool, or one target of a call to it.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub(super) tool: &'a Tool,
    pub(super) kind: Option<TargetKind>,
    pub value: &'a str,
    folder: bool,
}

impl Tool {
    /// The lists that this tool's targets are judged by.
    pub fn target_lists(&self) -> impl Iterator<Item = ListKey> {
        self.declared.iter().map(|target| target.kind.list())
    }
}

impl<'a> Need<'a> {
    pub fn of_tool(tool: &'a Tool) -> Self {
        Self { tool, kind: None, value: &tool.id, folder: false }
    }

    /// The tool, and each target that was judged. A relayed read is granted by other lists, and needs none of these.
    pub fn all(tool: &'a Tool, facts: &'a Facts, findings: &'a Findings) -> Vec<Self> {
        let need = |kind, value, folder| Self { tool, kind: Some(kind), value, folder };
        let mut needs = Vec::from_iter((tool.method == Method::CallTool).then(|| Self::of_tool(tool)));
        let paths = facts.paths.values().flatten();
        let by_name: foldhash::HashMap<_, _> =
            paths.flat_map(|path| path.link.iter().chain([&path.real]).map(move |name| (name, path))).collect();
        for target in findings.targets.iter().filter(|target| target.kind != TargetKind::Shell) {
            let path = by_name.get(&target.value).filter(|_| target.kind == TargetKind::Path);
            needs.push(need(target.kind, &target.value, path.is_some_and(|path| path.folder)));
            let followed = path.filter(|path| path.real != target.value && tool.effect != Effect::Delete);
            needs.extend(followed.map(|path| need(TargetKind::Path, &path.real, path.folder)));
        }
        // A statement that can reach tables which it does not name needs them all.
        needs.extend(findings.sql.iter().any(|sql| sql.opaque).then(|| need(TargetKind::Table, "*", false)));
        needs
    }

    pub fn list(self) -> ListKey {
        self.kind.map_or(ListKey::Tools, TargetKind::list)
    }

    /// An entry that grants this alone, if the list's patterns can say that.
    pub fn entry(self, site: &Site) -> Option<String> {
        match self.kind {
            Some(TargetKind::Path) => {
                let under = |root: &str, written| Some((written, below(self.value, root)?));
                let local = under(&site.dir, ".").or_else(|| under(site.home.as_deref()?, "~"));
                let local = local.filter(|(_, rest)| !self.tool.remote_paths && !rest.is_empty());
                let (root, rest) = local.or_else(|| under("/", "/")).unwrap_or((".", self.value));
                self.path_entry(root, rest, self.may_be_folder())
            }
            Some(TargetKind::Url | TargetKind::Host) => plain(self.address()?.origin()),
            _ => plain(self.value.to_owned()),
        }
    }

    pub(super) fn address(self) -> Option<Address> {
        Address::parse(self.value, self.kind?).ok()
    }

    /// What does not exist yet, or is on another machine, can be told only by its name.
    pub(super) fn may_be_folder(self) -> bool {
        let name = self.value.rsplit('/').next().unwrap_or_default();
        self.folder || matches!(name.rfind('.'), None | Some(0))
    }

    /// A plain path also grants all that is below it. In braces, its last name is a choice of one, and grants `alone`.
    pub(super) fn path_entry(self, root: &str, rest: &str, alone: bool) -> Option<String> {
        let path = match (root, rest) {
            (root, "") => root.to_owned(),
            (".", rest) if rest.starts_with('~') && !self.tool.remote_paths => return None,
            (".", rest) => rest.to_owned(),
            (root, rest) => format!("{}/{rest}", root.trim_end_matches('/')),
        };
        let path =
            plain(path).filter(|path| !path.contains(['?', '[', ']', '{', '}', ',']) && !path.starts_with('$'))?;
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
        match name {
            _ if !alone => Some(path),
            "" | "." | ".." | "~" => None,
            _ => Some(format!("{folder}{{{name}}}")),
        }
    }
}

/// The text, unless a list would read it as anything but itself. Patterns have no way to escape.
pub(super) fn plain(text: String) -> Option<String> {
    let special = text.contains(['*', '\\']) || text.contains(char::is_control) || text.starts_with('!');
    (!special && !text.is_empty() && text.trim() == text).then_some(text)
}
