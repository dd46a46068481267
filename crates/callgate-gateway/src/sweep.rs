//! Looks through a folder as the program that is given it will, for a file that the caller may not read.

use std::cell::LazyCell;
use std::fs;
use std::path::Path;

use callgate_policy::{Ignores, ResolvedPath, Sweep, Swept};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

/// Takes a file, and a way to learn whether git tracks it.
pub(crate) type Hides<'a> = &'a dyn Fn(&ResolvedPath, &dyn Fn() -> bool) -> bool;

/// `room` is how many more entries may be looked at.
pub(crate) fn first_hidden(folder: &Path, sweep: &Sweep, hides: Hides<'_>, room: &mut usize) -> Option<Swept> {
    let repository = folder.ancestors().find(|folder| folder.join(".git").exists());
    if sweep.ignores == Ignores::Git && repository.is_none() {
        return None;
    }
    let root = repository.filter(|_| sweep.whole_repository).unwrap_or(folder);
    let index = LazyCell::new(|| repository.and_then(|top| fs::read(top.join(".git/index")).ok()).unwrap_or_default());
    for entry in walk(root, sweep).build().flatten() {
        let Some(left) = room.checked_sub(1) else { return Some(Swept::TooMany) };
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
    match sweep.globs.iter().try_for_each(|glob| globs.add(glob).map(drop)).and_then(|()| globs.build()) {
        Ok(globs) => walk.overrides(globs),
        Err(_) => walk.standard_filters(false),
    };
    walk
}

/// An entry of git's index ends with the length of its name, the name and a NUL. In a form of the index that
/// shortens names, none is found, and the call asks.
fn lists(index: &[u8], name: &Path) -> bool {
    let name = name.as_os_str().as_encoded_bytes();
    let length = u16::try_from(name.len()).unwrap_or(u16::MAX).to_be_bytes();
    memchr::memmem::find(index, &[&length, name, b"\0"].concat()).is_some()
}
