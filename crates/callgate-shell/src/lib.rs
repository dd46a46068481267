//! What a bash script would do, as far as its text tells. Whatever the text does not tell is a doubt, and never a pass.

mod git;
mod programs;
mod sweep;
mod walk;
mod words;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use sweep::{Ignores, Sweep};

/// A longer script is not parsed.
pub const MAX_BYTES: usize = 256 << 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// With those in pipes, lists and substitutions, and those that `env`, `xargs` or `sh -c` would run.
    pub commands: Vec<Command>,
    pub paths: Vec<Operand>,
    /// The addresses that its network commands name.
    pub urls: Vec<String>,
    /// Each says what could not be told, or what a person should look at.
    pub doubts: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Command {
    /// The program and its arguments, without quotes. One that is known only when it runs is as written.
    pub words: Vec<String>,
    /// It uses the network.
    pub sends: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operand {
    /// With the folder that it is relative to before it. It may start with `~`.
    pub path: String,
    /// It has wildcards, and what only looks like one is in brackets.
    pub is_pattern: bool,
    pub access: Access,
    /// If not, it is an argument that may be no path at all, and counts only if it exists.
    pub is_sure: bool,
    /// A folder into which it is copied, moved or linked under its own name.
    pub into: Option<String>,
    /// How its files are taken in, if it is a folder.
    pub sweep: Option<Sweep>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It becomes the working folder, which the rest of the script relies on.
    Enter,
    Write,
    /// If it exists, the changes to it are thrown away.
    Revert,
    /// A folder may be moved, replaced or deleted with all that it holds.
    Displace,
}

impl Script {
    pub fn sends(&self) -> bool {
        self.commands.iter().any(|command| command.sends)
    }

    fn doubt(&mut self, text: String) {
        if self.doubts.len() < 8 && !self.doubts.contains(&text) {
            self.doubts.push(text);
        }
    }
}

impl Command {
    /// Without its folder.
    pub fn program(&self) -> &str {
        self.words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default()
    }
}

/// `folder` is where it starts.
pub fn analyse(text: &str, folder: &str) -> Script {
    let mut walker = walk::Walker::new(folder);
    // The parser recurses, within the bounds that the walker checks first.
    let walked = stacker::grow(64 << 20, || catch_unwind(AssertUnwindSafe(|| walker.text(text))));
    // It panics on a number that is too large, as in `99999999999>file`.
    if walked.is_err() {
        walker.script.doubt("it cannot be read as bash".to_owned());
    }
    walker.script
}

/// `words` has spaces between them.
pub fn is_among(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}
