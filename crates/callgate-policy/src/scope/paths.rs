//! Path patterns. They are compared with resolved paths, by whole components.

use globset::GlobMatcher;
use icu_normalizer::ComposingNormalizerBorrowed;

use super::lists::{Answer, List, glob};
use crate::{ResolvedPath, Site};

pub(crate) type PathList = List<PathPattern>;

#[derive(Debug)]
pub(crate) struct PathPattern {
    /// The part before the first wildcard, as written: for paths on another machine.
    written: String,
    /// That part as an absolute path, and with its links followed.
    lexical: String,
    real: String,
    /// What must follow the root. With none, the root and everything below it match.
    rest: Vec<GlobMatcher>,
    /// For an exclusion, the folders below the root that lead to what it covers.
    on_the_way: Vec<GlobMatcher>,
    /// An exclusion such as `**/.env`, which holds outside the bundle's folder too.
    floats: bool,
}

impl PathPattern {
    /// `real` follows the links in an absolute path.
    pub fn parse(text: &str, deny: bool, site: &Site, real: impl FnOnce(&str) -> String) -> Result<Self, String> {
        if text.contains('\\') {
            return Err("patterns use `/` between folders, and no backslash".to_owned());
        }
        if text.contains(", ") || text.starts_with('$') {
            return Err("give each pattern as a string of its own, and write `~` or the folder in place of a variable"
                .to_owned());
        }
        if text.split('/').any(|part| part.contains("**") && part != "**") {
            return Err("`**` stands alone between slashes, as in `docs/**/*.md`".to_owned());
        }
        let bare_name =
            !text.trim_end_matches('/').contains('/') && !text.starts_with('~') && !matches!(text, "." | "..");
        let floats = deny && (bare_name || text.starts_with("**/"));
        let text = if floats && bare_name && text != "**" { &format!("**/{text}") } else { text };
        let parts: Vec<_> = text.trim_end_matches('/').split('/').collect();
        let (root, rest) =
            parts.split_at(parts.iter().position(|part| part.contains(['*', '?', '[', '{'])).unwrap_or(parts.len()));
        if rest.iter().any(|part| matches!(*part, "." | "..")) {
            return Err("`.` and `..` cannot follow a wildcard".to_owned());
        }
        let root = if text.starts_with('/') { format!("/{}", root.join("/")) } else { root.join("/") };
        let lexical = normalise(&absolute_path(&root, site)?);
        let real = real(&lexical);
        let case = |text: &str| if deny { fold(text) } else { text.to_owned() };
        let rest = case(&rest.join("/"));
        let mut forms = Vec::new();
        if !matches!(rest.as_str(), "" | "**") {
            // `x/**` covers `x` itself, so that it can be listed. An exclusion always covers what is below it.
            let stem = rest.strip_suffix("/**");
            forms.extend(
                [Some(rest.clone()), stem.map(str::to_owned), (deny && stem.is_none()).then(|| format!("{rest}/**"))]
                    .into_iter()
                    .flatten(),
            );
            // Web frameworks name folders `[id]`, which a glob would read as a choice of letters.
            let literal = forms.iter().filter(|form| form.contains('[')).map(|form| form.replace('[', "[[]"));
            forms.extend(literal.collect::<Vec<_>>());
        }
        let stems = rest
            .match_indices('/')
            .filter_map(|(at, _)| rest.get(..at))
            .filter(|stem| deny && !(floats && *stem == "**"));
        let on_the_way = stems.map(|stem| glob(stem, false)).collect::<Result<_, _>>()?;
        let rest = forms.iter().map(|form| glob(form, false)).collect::<Result<_, _>>()?;
        Ok(Self {
            written: case(&normalise(&root)),
            lexical: case(&lexical),
            real: case(&real),
            rest,
            on_the_way,
            floats,
        })
    }

    /// The pattern with its root resolved.
    pub fn shown(&self, text: &str) -> String {
        let wild =
            text.split('/').skip_while(|part| !part.contains(['*', '?', '[', '{'])).collect::<Vec<_>>().join("/");
        if wild.is_empty() { self.real.clone() } else { format!("{}/{wild}", self.real.trim_end_matches('/')) }
    }

    /// For a grant that covers `path`: its root as written, and the rest of the path below that.
    pub(super) fn split<'a>(&self, path: &'a str, remote: bool) -> Option<(&str, &'a str)> {
        let root = if remote { &self.written } else { &self.real };
        self.rest_of(root, path).filter(|_| self.covers(root, path)).map(|rest| (self.written.as_str(), rest))
    }

    /// Whether it covers everything below its root.
    pub(super) fn is_tree(&self) -> bool {
        self.rest.is_empty()
    }

    fn rest_of<'a>(&self, root: &str, path: &'a str) -> Option<&'a str> {
        // Folders above the bundle's are not searched, or a project inside `secrets/` would be excluded whole.
        if self.floats { Some(after_common_folder(path, root)) } else { below(path, root) }
    }

    fn covers(&self, root: &str, path: &str) -> bool {
        self.rest_of(root, path).is_some_and(|rest| self.rest.is_empty() || any_match(&self.rest, rest))
    }

    /// Moving or deleting a folder reaches everything in it.
    fn excludes(&self, root: &str, path: &str, displaces: bool) -> bool {
        let leads_there = || {
            (!self.floats && below(root, path).is_some())
                || self.rest_of(root, path).is_some_and(|rest| any_match(&self.on_the_way, rest))
        };
        self.covers(root, path) || (displaces && leads_there())
    }
}

fn any_match(globs: &[GlobMatcher], rest: &str) -> bool {
    !rest.is_empty() && globs.iter().any(|glob| glob.is_match(rest))
}

impl PathList {
    /// The positions, among the exclusions, of those that lie outside every grant and so do nothing.
    pub fn idle_exclusions(&self) -> impl Iterator<Item = usize> {
        let meets = |deny: &PathPattern| {
            let roots = self.allow.iter().flat_map(|allow| [fold(&allow.real), fold(&allow.lexical)]);
            deny.floats
                || roots.into_iter().any(|root| {
                    [&deny.real, &deny.lexical].iter().any(|own| below(own, &root).or(below(&root, own)).is_some())
                })
        };
        self.deny.iter().enumerate().filter(move |(_, deny)| !meets(deny)).map(|(at, _)| at)
    }

    /// Grants are tested on the one real path.
    pub fn admits(&self, sent: &str, path: &ResolvedPath, displaces: bool) -> Answer {
        Answer::of(self.allow.iter().any(|pattern| pattern.covers(&pattern.real, sent)), self.excludes(path, displaces))
    }

    /// The same without the exclusions that hold in any folder.
    pub fn admits_by_place(&self, real: &str) -> Answer {
        let folded = fold(real);
        self.answer(
            |pattern| pattern.covers(&pattern.real, real),
            |pattern| !pattern.floats && pattern.covers(&pattern.real, &folded),
        )
    }

    /// Exclusions are tested on every name that the file had on the way.
    pub fn excludes(&self, path: &ResolvedPath, displaces: bool) -> bool {
        let mut names =
            std::iter::once(&path.real).chain(&path.aliases).filter(|_| !self.deny.is_empty()).map(|name| fold(name));
        names.any(|name| {
            self.deny.iter().any(|pattern| {
                let excluded = |root| pattern.excludes(root, &name, displaces);
                excluded(&pattern.real) || (pattern.lexical != pattern.real && excluded(&pattern.lexical))
            })
        })
    }

    pub fn admits_remote(&self, path: &str, displaces: bool) -> Answer {
        let folded = fold(path);
        self.answer(
            |pattern| pattern.covers(&pattern.written, path),
            |pattern| pattern.excludes(&pattern.written, &folded, displaces),
        )
    }
}

/// Expands `~` and starts a relative path in the bundle's folder. Dot segments stay, since links give them meaning.
pub fn absolute_path(text: &str, site: &Site) -> Result<String, String> {
    match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => site
            .home
            .as_ref()
            .map(|home| format!("{home}{rest}"))
            .ok_or_else(|| "there is no home folder for `~`".to_owned()),
        _ if text.starts_with('/') => Ok(text.to_owned()),
        _ => Ok(format!("{}/{text}", site.dir)),
    }
}

/// A path on another machine, tidied as far as its text allows.
pub(super) fn remote_path(text: &str) -> Result<String, &'static str> {
    if text.contains(['\\', '\0']) {
        return Err("holds a backslash or a NUL. Use `/` between folders");
    }
    let path = normalise(text);
    let climbs_out = path == ".." || path.starts_with("../") || (text.starts_with('~') && !path.starts_with('~'));
    if climbs_out {
        return Err("climbs out of its starting folder. Leave out `..`");
    }
    Ok(if text.is_empty() { String::new() } else { path })
}

/// Removes dot segments and repeated slashes by text alone.
pub fn normalise(path: &str) -> String {
    let absolute = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if absolute || parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    match (absolute, parts.is_empty()) {
        (true, _) => format!("/{}", parts.join("/")),
        (false, true) => ".".to_owned(),
        (false, false) => parts.join("/"),
    }
}

/// What is left of `path` below `root`, or nothing if it is elsewhere. The root `.` holds every relative path.
pub(super) fn below<'a>(path: &'a str, root: &str) -> Option<&'a str> {
    if root == "." {
        let anchored = path.starts_with(['/', '~']) || path.get(1..2) == Some(":");
        return (!anchored).then_some(if path == "." { "" } else { path });
    }
    match path.strip_prefix(root.trim_end_matches('/'))? {
        "" if !path.is_empty() => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

fn after_common_folder<'a>(path: &'a str, root: &str) -> &'a str {
    let shared = path.split('/').zip(root.split('/')).take_while(|(a, b)| a == b).map(|(part, _)| part.len() + 1).sum();
    path.get(shared..).unwrap_or_default().trim_start_matches('/')
}

/// The form in which exclusions are compared. Some file systems and servers ignore letter case, the composition of
/// accents, and spaces or quotes at the end of a name.
pub(super) fn fold(path: &str) -> String {
    let path = path.trim_end_matches([' ', '"', '\'', '\t', '\r', '\n']);
    if path.is_ascii() {
        return path.to_ascii_lowercase();
    }
    ComposingNormalizerBorrowed::new_nfc().normalize(path).chars().flat_map(char::to_lowercase).collect()
}
