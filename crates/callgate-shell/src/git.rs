//! What git does with its arguments, and which of its uses deserve a look.

use crate::walk::Walker;
use crate::words::{Form, Word};
use crate::{Access, Ignores, Sweep, is_among};

const NETWORK: &str = "push pull fetch clone ls-remote submodule send-email";

/// These change no file of the work tree that they are given.
const READS: &str =
    "status diff log show blame grep ls-files ls-tree rev-parse shortlog describe add commit branch tag cat-file";

const DEFAULT_BRANCHES: &str = "main master trunk develop HEAD @";

/// With these, git runs another program, writes a file of any name, or throws work away. It takes any start of a long name.
const RISKY: &str = "--output --upload-pack --receive-pack --exec --ext-diff --open-files-in-pager --force --force-with-lease \
    --hard --delete --mirror --all --tags --prune --discard-changes --pathspec-from-file --repo --no-index --include-untracked --untracked --no-exclude-standard";

impl Walker {
    pub fn git(&mut self, mut arguments: &[Word]) {
        let (action, rest) = loop {
            arguments = match arguments {
                [option, folder, rest @ ..] if option.text == "-C" => {
                    self.is_guard = true;
                    self.enter(std::slice::from_ref(folder));
                    rest
                }
                [option, rest @ ..] if is_among(&option.text, "--no-pager -P") => rest,
                [action, rest @ ..] => break (action.text.as_str(), rest),
                [] => break ("", arguments),
            };
        };
        self.note("git", arguments, is_among(action, NETWORK) || action.starts_with('-') && action != "--version");
        if action.starts_with('-') && action != "--version" {
            self.script.doubt(format!("it gives git the option `{action:.40}`"));
        }
        let letters = match action {
            "branch" | "tag" => "dDfMC",
            "checkout" | "switch" => "fBC",
            "push" => "fd",
            "grep" => "O",
            "stash" => "ua",
            "add" => "f",
            _ => "",
        };
        let is_risky = |word: &&Word| match word.text.split('=').next().unwrap_or_default() {
            "--all" | "--tags" | "--prune" => is_among(action, "push stash"),
            "--untracked" | "--include-untracked" if action == "status" => false,
            long if long.starts_with("--") => {
                long.len() > 3 && RISKY.split_whitespace().any(|risky| risky.starts_with(long))
            }
            short => short.starts_with('-') && short.contains(|c| letters.contains(c)),
        };
        let operands = Vec::from_iter(rest.iter().filter(|word| !word.text.starts_with('-')));
        let drops = action == "stash" && operands.first().is_some_and(|word| is_among(&word.text, "drop clear"));
        let discards = action == "checkout"
            && (rest.iter().any(|word| {
                word.text == "--" || word.text.contains(['*', '?', '[']) || word.text.starts_with(['.', ':'])
            }) || operands.len() > 1 + usize::from(rest.iter().any(|word| word.text == "-b")));
        if let Some(word) = rest.iter().find(is_risky).or(rest.first().filter(|_| drops || discards)) {
            self.script.doubt(format!("`git {action} {:.40}` can lose work, or run another program", word.text));
        }
        // A remote is named plainly, so that it is one that a person has set up.
        let is_name = |word: &&Word| {
            word.form == Form::Plain && word.text.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        let is_side_branch = |word: &&Word| {
            let branch = word
                .text
                .rsplit(':')
                .next()
                .unwrap_or_default()
                .trim_start_matches("refs/")
                .trim_start_matches("heads/");
            word.form == Form::Plain
                && !word.text.starts_with(['+', ':'])
                && !branch.contains('*')
                && !is_among(branch, DEFAULT_BRANCHES)
        };
        let has_plain_options =
            rest.iter().all(|word| !word.text.starts_with('-') || is_among(&word.text, "-u --set-upstream -q -v"));
        match (action, operands.as_slice()) {
            ("push", [remote, branches @ ..])
                if has_plain_options
                    && is_name(remote)
                    && !branches.is_empty()
                    && branches.iter().all(is_side_branch) => {}
            ("push", _) => self.script.doubt("it may push to the default branch".to_owned()),
            ("fetch" | "pull", [remote, ..]) if !is_name(remote) => {
                self.script.doubt("it fetches from an address".to_owned())
            }
            _ => {}
        }
        let access = match action {
            "rm" | "mv" | "clean" | "restore" => Access::Displace,
            "checkout" if !rest.iter().any(|word| word.text == "-b") => Access::Revert,
            _ if is_among(action, READS) => Access::Read,
            _ => Access::Write,
        };
        let known = self.script.paths.len();
        self.each(
            rest,
            access,
            access == Access::Displace,
            if is_among(action, "commit tag stash") { "-m -am" } else { "-S -G -e" },
        );
        // Some options keep it to the files that git tracks.
        if action == "add" && !rest.iter().any(|word| is_among(&word.text, "-u --update -p --patch")) {
            // git expands wildcards by itself, below the folder in which they start.
            for (word, plain) in
                operands.iter().filter_map(|word| Some((word, word.text.split_once(['*', '?', '['])?.0)))
            {
                let folder = plain.rsplit_once('/').map_or(".", |(folder, _)| folder);
                self.touch(&Word { form: Form::Plain, ..word.part(folder) }, Access::Read, true, None);
            }
            let whole_repository = operands.is_empty() || operands.iter().any(|word| word.text.starts_with(':'));
            self.sweep(known, &Sweep { whole_repository, ..Sweep::like(Ignores::Git) }, whole_repository);
        }
        // As in `git show HEAD:.env`.
        for (word, (_, path)) in operands.iter().filter_map(|word| Some((word, word.known()?.rsplit_once(':')?))) {
            self.touch(&word.part(path), Access::Read, is_among(action, "show cat-file"), None);
        }
    }
}
