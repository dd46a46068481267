//! Carries a change over to a file as it is on disk, and shows it as a unified diff.

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

const MARK: char = '\u{feff}';

#[derive(Debug, Serialize)]
pub struct Patch {
    pub file: String,
    pub diff: String,
    /// The whole file once it is changed.
    #[serde(skip)]
    pub text: String,
}

impl Patch {
    /// `new` has plain line ends and no byte-order mark, as a bundle is read. `on_disk` may have either, and keeps them.
    pub fn new(file: &str, on_disk: &str, new: &str) -> Self {
        let body = on_disk.trim_start_matches(MARK);
        let (plain, written) = (body.replace("\r\n", "\n"), lines(body));
        let ending = if written.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
        let mut text = on_disk.strip_suffix(body).unwrap_or_default().to_owned();
        for change in TextDiff::from_slices(&lines(&plain), &lines(new)).iter_all_changes() {
            match change.tag() {
                ChangeTag::Equal => text.extend(change.old_index().and_then(|at| written.get(at)).copied()),
                ChangeTag::Insert => text.push_str(&change.value().replace('\n', ending)),
                ChangeTag::Delete => {}
            }
        }
        // Without the tab, `patch` ends a name at its first space.
        let name = format!("{file}{}", if file.contains(' ') { "\t" } else { "" });
        let diff = (TextDiff::configure().newline_terminated(true).diff_slices(&lines(on_disk), &lines(&text)))
            .unified_diff()
            .header(&format!("a/{name}"), &format!("b/{name}"))
            .to_string();
        Self { file: file.to_owned(), diff, text }
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}
