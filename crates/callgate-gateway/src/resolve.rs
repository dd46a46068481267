//! Follows a path as the operating system would, including one that does not exist yet.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::ErrorKind;

use callgate_policy::{Bundle, Caller, Facts, Matches, ResolvedPath, Tool, absolute_path, touches};
use icu_normalizer::ComposingNormalizerBorrowed;

use crate::sweep;

/// Linux's own limits.
const MAX_LENGTH: usize = 4096;
const MAX_LINKS: usize = 40;

/// All of one call's resolved paths together, which links can make much longer than the call.
const MAX_TOTAL: usize = 8 << 20;

/// Of the files that one call's patterns match, and of the entries that are looked at for them and in its folders.
const MAX_MATCHES: usize = 2000;
const MAX_LOOKED_AT: usize = 100_000;

/// The entries of each folder that was searched, by their composed names.
type Listings = HashMap<String, HashMap<String, String>>;

/// Sets the facts about the files that a call names.
pub(crate) fn gather(bundle: &Bundle, caller: &Caller, tool: &Tool, arguments: &serde_json::Value, facts: &mut Facts) {
    let mut sweeps = Vec::new();
    let (mut paths, mut listings, mut total) = (BTreeMap::new(), Listings::new(), 0);
    let (mut wanted, mut matches, mut room) =
        (tool.local_paths(arguments), Matches::new(), [MAX_MATCHES, MAX_LOOKED_AT]);
    for script in tool.scripts(arguments) {
        for pattern in script.paths.iter().filter(|operand| operand.is_pattern) {
            matches.entry(pattern.path.clone()).or_insert_with_key(|pattern| expand(pattern, bundle, &mut room));
        }
        // As it will resolve once the script has made the folders that it passes through.
        let exists = |path: &str| {
            absolute_path(path, bundle.site())
                .and_then(|path| self::path(&path))
                .is_ok_and(|path| path.link.is_some() || fs::symlink_metadata(path.real).is_ok())
        };
        for touch in touches(&script, &matches).into_iter().filter(|touch| touch.is_sure || exists(&touch.path)) {
            sweeps.extend(touch.sweep.map(|sweep| (touch.path.clone(), sweep)));
            wanted.push(touch.path);
        }
    }
    for given in wanted {
        paths.entry(given).or_insert_with_key(|given: &String| {
            if total > MAX_TOTAL {
                return Err("this call's paths are too long together".to_owned());
            }
            let resolved = follow(&absolute_path(given, bundle.site())?, &mut listings)?;
            total += resolved.aliases.iter().chain([&resolved.real]).map(String::len).sum::<usize>();
            Ok(resolved)
        });
    }
    let ([_, room], hides) =
        (&mut room, |file: &ResolvedPath, is_tracked: &dyn Fn() -> bool| bundle.hides(caller, file, is_tracked));
    let deadline = std::time::Instant::now() + sweep::PATIENCE;
    facts.swept = sweeps.iter().find_map(|(given, how)| {
        let folder = paths.get(given)?.as_ref().ok().filter(|path| path.folder || how.whole_repository)?;
        // One that is not granted is refused without a look.
        (!hides(folder, &|| false)).then_some(())?;
        sweep::first_hidden(folder.real.as_ref(), how, &hides, (room, deadline))
    });
    (facts.paths, facts.matches) = (paths, matches);
}

/// The files that a shell would put in a pattern's place. `**` reaches into folders, as it does in zsh.
fn expand(pattern: &str, bundle: &Bundle, [files, entries]: &mut [usize; 2]) -> Option<Vec<String>> {
    let (root, rest) = match pattern.split_at_checked(1)? {
        ("/", rest) => (String::new(), rest),
        ("~", rest) => (bundle.site().home.clone()?, rest),
        _ => (bundle.site().dir.clone(), pattern),
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let parts = Vec::from_iter(rest.split('/').filter(|part| !part.is_empty()));
    // A wildcard may yet come to match a folder that the script makes.
    parts.iter().skip_while(|part| !part.contains(['*', '?', '['])).all(|part| *part != "..").then_some(())?;
    let (mut pending, mut found) = (vec![(root, parts.as_slice())], Vec::new());
    while let Some((path, parts)) = pending.pop() {
        let [part, later @ ..] = parts else {
            *files = files.checked_sub(1)?;
            found.extend(fs::symlink_metadata(&path).is_ok().then_some(path));
            continue;
        };
        (*part != ".." || std::path::Path::new(&format!("{path}/")).is_dir()).then_some(())?;
        if !part.contains(['*', '?', '[']) {
            pending.push((format!("{path}/{part}"), later));
            continue;
        }
        // Classes such as `[[:alpha:]]` are not understood.
        let glob = glob::Pattern::new(&part.replace("[^", "[!"))
            .ok()
            .filter(|_| !["[:", "[=", "[."].iter().any(|class| part.contains(class)))?;
        pending.extend((*part == "**").then(|| (path.clone(), later)));
        pending.extend(
            [".", ".."]
                .into_iter()
                .filter(|dots| part.starts_with('.') && glob.matches(dots))
                .map(|dots| (format!("{path}/{dots}"), later)),
        );
        for entry in fs::read_dir(format!("{path}/")).into_iter().flatten().flatten() {
            *entries = entries.checked_sub(1)?;
            let name = entry.file_name().into_string().ok()?;
            let goes_deeper = *part == "**" && entry.file_type().is_ok_and(|kind| kind.is_dir());
            pending.extend(
                glob.matches_with(&name, options)
                    .then(|| (format!("{path}/{name}"), if goes_deeper { parts } else { later })),
            );
        }
    }
    Some(found)
}

pub(crate) fn path(absolute: &str) -> Result<ResolvedPath, String> {
    follow(absolute, &mut Listings::new())
}

fn follow(absolute: &str, listings: &mut Listings) -> Result<ResolvedPath, String> {
    if absolute.len() > MAX_LENGTH || absolute.contains('\0') {
        return Err(format!("it holds a NUL or is longer than {MAX_LENGTH} bytes"));
    }
    let mut resolved = ResolvedPath { real: String::new(), aliases: Vec::new(), link: None, folder: true };
    let mut pending: Vec<_> = components(absolute).collect();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if links > MAX_LINKS {
            return Err("it goes through too many links".to_owned());
        }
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
                    .and_then(|dir| equivalent_entry(dir, &name, listings));
                if let Some(twin) = twin {
                    // Counted as a link, so that a folder which changes meanwhile cannot keep this going.
                    links += 1;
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
            let target = fs::read_link(&resolved.real).map_err(|error| error.kind().to_string())?;
            let target = target.to_str().ok_or("it goes through a link whose target is not valid text")?;
            note_link(&mut resolved, &pending);
            resolved.real.truncate(if target.starts_with('/') { 0 } else { parent });
            resolved.folder = true;
            pending.extend(components(target));
        }
    }
    // A final slash follows a link, even for a tool that would otherwise act on the link itself.
    if absolute.ends_with('/') || absolute.ends_with("/.") {
        resolved.link = None;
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
fn equivalent_entry(dir: &str, name: &str, listings: &mut Listings) -> Option<String> {
    // Only these ASCII characters are the composed form of another.
    if name.is_ascii() && !name.contains(['K', ';', '`']) {
        return None;
    }
    let nfc = ComposingNormalizerBorrowed::new_nfc();
    let listing = listings.entry(dir.to_owned()).or_insert_with(|| {
        let names =
            fs::read_dir(dir).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.map(|name| (nfc.normalize(&name).into_owned(), name)).collect()
    });
    listing.get(&*nfc.normalize(name)).filter(|other| *other != name).cloned()
}
