//! Follows a path as the operating system would, including one that does not exist yet.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use callgate_policy::{Bundle, Call, ResolvedPath, Tool, absolute_path};
use icu_normalizer::ComposingNormalizerBorrowed;

/// Linux's own limits.
const MAX_LENGTH: usize = 4096;
const MAX_LINKS: usize = 40;

pub(crate) fn paths_of(bundle: &Bundle, tool: &Tool, call: &Call) -> BTreeMap<String, Result<ResolvedPath, String>> {
    let mut paths = BTreeMap::new();
    for given in tool.local_paths(&call.arguments) {
        paths.entry(given).or_insert_with_key(|given: &String| path(&absolute_path(given, bundle.site())?));
    }
    paths
}

pub(crate) fn path(absolute: &str) -> Result<ResolvedPath, String> {
    if absolute.len() > MAX_LENGTH || absolute.contains('\0') {
        return Err(format!("it holds a NUL or is longer than {MAX_LENGTH} bytes"));
    }
    let mut resolved = ResolvedPath { real: String::new(), aliases: Vec::new(), link: None, folder: true };
    let mut pending: Vec<_> = components(absolute).collect();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        let parent = resolved.real.len();
        if name == ".." {
            resolved.real.truncate(resolved.real.rfind('/').unwrap_or_default());
            resolved.folder = true;
            continue;
        }
        resolved.real.extend(["/", &name]);
        let metadata = match fs::symlink_metadata(&resolved.real) {
            Ok(metadata) => metadata,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                let twin = resolved
                    .real
                    .get(..=parent)
                    .filter(|_| resolved.folder)
                    .and_then(|dir| equivalent_entry(dir, &name));
                if let Some(twin) = twin {
                    resolved.real.truncate(parent);
                    pending.push(twin);
                } else {
                    resolved.folder = false;
                }
                continue;
            }
            Err(error) => return Err(error.kind().to_string()),
        };
        resolved.folder = metadata.is_dir();
        if metadata.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err("it goes through too many links".to_owned());
            }
            let target = fs::read_link(&resolved.real).map_err(|error| error.kind().to_string())?;
            let target = target.to_str().ok_or("it goes through a link whose target is not valid text")?;
            note_link(&mut resolved, &pending);
            resolved.real.truncate(if target.starts_with('/') { 0 } else { parent });
            resolved.folder = true;
            pending.extend(components(target));
        }
    }
    if resolved.real.is_empty() {
        resolved.real.push('/');
    }
    Ok(resolved)
}

/// `resolved` has just reached a link, with `pending` still to follow.
fn note_link(resolved: &mut ResolvedPath, pending: &[String]) {
    if pending.is_empty() {
        resolved.link.get_or_insert_with(|| resolved.real.clone());
    }
    // After `..` the file no longer lies under the link's name.
    if !pending.iter().any(|name| name == "..") {
        resolved.aliases.push(pending.iter().rev().fold(resolved.real.clone(), |alias, name| alias + "/" + name));
    }
}

/// Last first.
fn components(path: &str) -> impl Iterator<Item = String> {
    path.rsplit('/').filter(|name| !matches!(*name, "" | ".")).map(str::to_owned)
}

/// An entry whose name differs only in how its accents are composed. macOS, and the official filesystem server on any
/// system, open that entry in place of a name that does not exist.
fn equivalent_entry(dir: &str, name: &str) -> Option<String> {
    // Only these ASCII characters are the composed form of another.
    if name.is_ascii() && !name.contains(['K', ';', '`']) {
        return None;
    }
    let nfc = ComposingNormalizerBorrowed::new_nfc();
    let composed = nfc.normalize(name);
    let mut names = fs::read_dir(dir).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names.find(|other| other != name && nfc.normalize(other) == composed)
}
