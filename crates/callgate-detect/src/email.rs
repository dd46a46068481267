//! What stands around an `@`: an e-mail address, or the password in a URL.

use std::ops::Range;

use crate::bytes::{at, back, follows_escape, part, rest, run_start};
use crate::cues::Cues;
use crate::found::{Found, Kind};
use crate::password;

/// Endings of file names, such as `icon@2x.png`, of systemd's units, and of hosts that take no mail.
const NOT_DOMAINS: &[&str] = &[
    "png",
    "jpg",
    "jpeg",
    "gif",
    "svg",
    "webp",
    "avif",
    "ico",
    "js",
    "mjs",
    "ts",
    "css",
    "json",
    "html",
    "txt",
    "yaml",
    "yml",
    "toml",
    "lock",
    "patch",
    "tgz",
    "gz",
    "service",
    "socket",
    "timer",
    "slice",
    "target",
    "localdomain",
];
/// Words with which a work names those who made it. They published the address themselves.
const CREDITS: &[&str] = &["author", "maintainer", "committer", "contribut", "written by", "maintained by", "credits"];
/// The same, where the word is enough however the address is written.
const NOTICES: &[&str] = &["copyright", "©", "__author", "@author"];

pub fn find(text: &str, sign: usize, field: Cues, in_source: bool) -> Option<Found> {
    if let Some(user) = url_user(text, sign) {
        let start = user.start + part(text, user).find(':')? + 1;
        let found = Found::new(start..sign, Kind::Password("url-password"));
        // Code explains URLs with `user:password@`. Anywhere else, that may well be the password.
        let is_stand_in = if in_source { password::is_stand_in } else { password::is_template };
        return (!is_stand_in(part(text, start..sign))).then_some(found);
    }
    let span = local_start(text, sign)?..domain_end(text, sign + 1)?;
    // In a source file, an address is data only where it is a whole value. Elsewhere it credits or illustrates.
    let whole = matches!(back(text, span.start, 1), 0 | b'"' | b'\'' | b'`' | b'=');
    ((whole || !in_source) && !is_machine_address(text, &span, sign) && !is_credit(text, &span, field))
        .then(|| Found::new(span, Kind::Plain("email")))
}

/// The part of a URL between `://` and `sign`. A password may hold an `@` of its own.
fn url_user(text: &str, sign: usize) -> Option<Range<usize>> {
    let start = run_start(text, sign, 256, |byte| byte > b' ' && !matches!(byte, b'/' | b'"' | b'\\'));
    let (user, _) = part(text, start..sign).split_once(':').unwrap_or((part(text, start..sign), ""));
    (part(text, 0..start).ends_with("://") && !user.contains([',', '?', '\'', '|', ';'])).then_some(start..sign)
}

/// Latin letters with accents count. Other scripts do not, as some of them put no space before an address.
fn is_letter(character: char) -> bool {
    character.is_ascii_alphanumeric() || ('\u{c0}'..'\u{250}').contains(&character)
}

fn local_start(text: &str, sign: usize) -> Option<usize> {
    let mut start = sign;
    for (index, character) in part(text, 0..sign).char_indices().rev().take(128) {
        let apostrophe = character == '\'' && back(text, index, 1).is_ascii_alphabetic() && {
            let name = part(text, run_start(text, index, 2, |byte| byte.is_ascii_alphabetic())..index);
            matches!(name, "o" | "O" | "d" | "D")
        };
        if is_letter(character) || character == '_' {
            start = index;
        } else if !apostrophe && !matches!(character, '.' | '-' | '+' | '%') {
            break;
        }
    }
    start += usize::from(follows_escape(text, start + 1));
    (start < sign).then_some(start)
}

fn domain_end(text: &str, start: usize) -> Option<usize> {
    let tail = rest(text, start);
    let length = tail.find(|character| !is_letter(character) && !matches!(character, '.' | '-')).unwrap_or(tail.len());
    let domain = part(tail, 0..length);
    let domain = domain.split_once("..").map_or(domain, |(first, _)| first).trim_end_matches(['.', '-']);
    let (name, ending) = domain.rsplit_once('.')?;
    let ending = if ending.starts_with("xn--") { ending } else { ending.split('-').next()? };
    let valid = name.starts_with(is_letter)
        && !name.starts_with(['v', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9']) | !is_version(name)
        && (ending.len() >= 2 && ending.bytes().all(|byte| byte.is_ascii_alphabetic()) || ending.starts_with("xn--"))
        && !NOT_DOMAINS.contains(&ending);
    valid.then_some(start + name.len() + 1 + ending.len())
}

/// `1.2.3`, as in `package@1.2.3.final`.
fn is_version(name: &str) -> bool {
    let number = |part: &str| part.parse::<u32>().is_ok();
    name.trim_start_matches('v').split_once('.').is_some_and(|(major, _)| number(major))
}

/// Logins, the names of SSH algorithms, senders that nobody reads, and matrix products in code.
fn is_machine_address(text: &str, span: &Range<usize>, sign: usize) -> bool {
    matches!(part(text, span.start..sign), "git" | "noreply" | "no-reply")
        || matches!(part(text, sign + 1..span.end), "openssh.com" | "libssh.org")
        || sign - span.start > 64
        || matches!(at(text, span.end), b'(' | b'_')
        || at(text, span.end) == b':'
            && matches!(at(text, span.end + 1), b'/' | b'~' | b'.')
            && at(text, span.end + 2) != b'.'
        || part(text, 0..span.start).ends_with("ssh ")
}

/// An address in a copyright notice, in a comment in code, or after a word such as "author".
fn is_credit(text: &str, span: &Range<usize>, field: Cues) -> bool {
    let start = run_start(text, span.start, 120, |byte| byte != b'\n');
    let line = part(text, start..span.start);
    let bracketed = line.ends_with(['<', '(']);
    // In Markdown, `#` and `*` begin headings and lists, so they count only beside another sign.
    let hashed =
        |line: &str| line.trim_start().strip_prefix('#').is_some_and(|tail| tail.is_empty() || tail.starts_with(' '));
    let above =
        || part(text, run_start(text, start.saturating_sub(1), 120, |byte| byte != b'\n')..start.saturating_sub(1));
    let comment = ["// ", "///", "//!", "/*"].iter().any(|mark| line.trim_start().starts_with(mark))
        || hashed(line) && (bracketed || hashed(above()))
        || bracketed && line.starts_with(" * ");
    let line = line.to_ascii_lowercase();
    let opening = line.trim_start_matches(|mark: char| !mark.is_alphabetic());
    let credited =
        CREDITS.iter().any(|word| opening.starts_with(word)) || line.contains("-by:") || field.has(Cues::CREDIT);
    comment || NOTICES.iter().any(|word| line.contains(word)) || credited && (bracketed || hashed(&line))
}
