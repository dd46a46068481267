//! Looks through a folder as the program that is given it will, for a file that the caller may not read.

use std::cell::LazyCell;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use callgate_policy::{Ignores, ResolvedPath, Sweep, Swept};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

/// Takes a file, and a way to learn whether git tracks it.
pub(crate) type Hides<'a> = &'a dyn Fn(&ResolvedPath, &dyn Fn() -> bool) -> bool;

/// Entries that a filter passes over cannot be counted, so all of a call's looking has a time as well.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// `room` is how many more entries may be looked at.
pub(crate) fn first_hidden(
    folder: &Path,
    sweep: &Sweep,
    hides: Hides<'_>,
    (room, deadline): (&mut usize, Instant),
) -> Option<Swept> {
    let repository = folder.ancestors().find(|folder| folder.join(".git").exists());
    if sweep.ignores == Ignores::Git && repository.is_none() {
        return None;
    }
    let root = repository.filter(|_| sweep.whole_repository).unwrap_or(folder);
    let index = LazyCell::new(|| repository.and_then(index_of).unwrap_or_default());
    for entry in walk(root, sweep).build().flatten() {
        let Some(left) = room.checked_sub(1).filter(|_| Instant::now() < deadline) else { return Some(Swept::TooMany) };
        *room = left;
        let (path, kind) = (entry.path(), entry.file_type());
        if kind.is_some_and(|kind| kind.is_dir() || kind.is_symlink()) {
            continue;
        }
        let real = sweep.follows_links.then(|| path.canonicalize().ok()).flatten();
        let real = real.as_deref().unwrap_or(path);
        let is_tracked =
            || repository.and_then(|top| real.strip_prefix(top).ok()).is_some_and(|name| lists(&index, name));
        if hides(&ResolvedPath::without_links(&real.to_string_lossy()), &is_tracked) {
            return Some(Swept::Hidden(path.to_string_lossy().into_owned()));
        }
    }
    None
}

fn walk(root: &Path, sweep: &Sweep) -> WalkBuilder {
    let (mut walk, mut globs) = (WalkBuilder::new(root), OverrideBuilder::new(root));
    walk.standard_filters(sweep.ignores != Ignores::Nobody)
        .hidden(sweep.skips_hidden)
        .follow_links(sweep.follows_links);
    if sweep.ignores == Ignores::Ripgrep {
        walk.add_custom_ignore_filename(".rgignore");
    } else {
        walk.ignore(false);
    }
    match sweep
        .globs
        .iter()
        .filter_map(|glob| unanchored(glob))
        .try_for_each(|glob| globs.add(glob).map(drop))
        .and_then(|()| globs.build())
    {
        Ok(globs) => walk.overrides(globs),
        Err(_) => walk.standard_filters(false),
    };
    walk
}

/// A glob with folders in it starts wherever the program runs, so only what it says of any folder is used.
fn unanchored(glob: &str) -> Option<&str> {
    match glob.trim_end_matches('/').rsplit_once('/') {
        None => Some(glob),
        Some(_) if glob.starts_with('!') => glob.starts_with("!**/").then_some(glob),
        Some((folders, _)) if folders.contains('{') => Some("*"),
        Some((_, name)) => Some(name),
    }
}

/// In a linked work tree or a submodule, `.git` is a file that names the real folder.
fn index_of(top: &Path) -> Option<Vec<u8>> {
    let link = fs::read_to_string(top.join(".git")).ok();
    let folder = link.as_deref().and_then(|link| link.strip_prefix("gitdir:")).map_or(".git", str::trim);
    fs::read(top.join(folder).join("index")).ok()
}

/// An entry of git's index ends with the length of its name, the name and a NUL. In a form of the index that
/// shortens names, none is found, and the call asks.
fn lists(index: &[u8], name: &Path) -> bool {
    let name = name.as_os_str().as_encoded_bytes();
    let length = u16::try_from(name.len()).unwrap_or(u16::MAX).to_be_bytes();
    memchr::memmem::find(index, &[&length, name, b"\0"].concat()).is_some()
}
