//! What common programs do with their arguments. Of any other, each argument may be a file that it changes.

use crate::sweep::names_a_file;
use crate::walk::Walker;
use crate::words::{Form, Word};
use crate::{Access, Command, Sweep, is_among};

const SYSTEM_FOLDERS: [&str; 4] = ["/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/"];

const NO_FILES: &str =
    "echo printf true false : pwd sleep which type whoami uname date basename dirname tr seq set exit";
const READERS: &str = "cat head tail less more wc ls stat file diff cmp cut du df realpath readlink test [ nl od base64 \
    sha256sum shasum md5sum column comm paste tac";
const SEARCHERS: &str = "grep egrep fgrep rg jq";
const MAKERS: &str = "touch mkdir tee truncate";
const REMOVERS: &str = "rm rmdir unlink shred chmod chown chgrp";
const COPIERS: &str = "cp mv ln install";
const SHELLS: &str = "sh bash zsh dash ksh";

const NETWORK: &str = "curl wget http https ssh scp sftp rsync nc ncat netcat socat telnet ftp ping dig nslookup host gh glab aws \
    gcloud az kubectl helm mail sendmail twine npx uvx pipx";
const PACKAGERS: &str = "npm pnpm yarn bun pip pip3 uv poetry cargo go gem docker podman brew apt apt-get";
const PACKAGE_NETWORK: &str = "install i ci add update upgrade publish push pull login download get sync dlx search";

/// With these options, a program that only reads or builds runs something else, or reads the names of files from one.
const RISKY_OPTIONS: &str = "--pre --compress-program --files0-from --hostname-bin --config --eval -toolexec -exec --script-shell \
    --node-options --files-from";

/// Options whose value is text, and no file.
const TEXT_OPTIONS: &str =
    "--message --grep --author --format --pretty --exclude --exclude-dir --include --glob --regexp --title --body";

/// Each runs the command that follows its options. Those that take a value are listed.
const WRAPPERS: &[(&str, &str)] = &[
    ("env", "-u"),
    ("command", ""),
    ("builtin", ""),
    ("exec", ""),
    ("nohup", ""),
    ("time", ""),
    ("nice", "-n"),
    ("timeout", "-s -k"),
    ("stdbuf", "-i -o -e"),
    ("xargs", "-n -P -L -d"),
    ("sudo", "-u -g"),
];

impl Walker {
    /// One command, by its expanded words.
    pub fn run(&mut self, words: &[Word]) {
        let [first, arguments @ ..] = words else { return };
        let Some(written) = first.known() else {
            return self.script.doubt(format!("the program `{:.60}` is known only when it runs", first.text));
        };
        let name =
            SYSTEM_FOLDERS.iter().find_map(|folder| written.strip_prefix(folder)).filter(|name| !name.contains('/'));
        let name = name.unwrap_or(written);
        if let Some((_, valued)) =
            WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name).filter(|_| !arguments.is_empty())
        {
            return self.unwrap(name, valued, arguments);
        }
        match (name, arguments) {
            ("git", _) => return self.apart(|walker| walker.git(arguments)),
            (_, [flag, script])
                if is_among(name, SHELLS) && is_among(&flag.text, "-c -lc -ec") && script.known().is_some() =>
            {
                return self.text(&script.text);
            }
            ("cd" | "pushd", _) => return self.enter(arguments),
            ("export", _) => {
                return arguments.iter().for_each(|word| self.assigns(word.text.split('=').next().unwrap_or_default()));
            }
            // Whoever approves this sees it, and what it plainly does is judged as well.
            ("eval", _) => self.text(&Vec::from_iter(arguments.iter().filter_map(Word::known)).join(" ")),
            _ => {}
        }
        let action = arguments.iter().map(|word| word.text.as_str()).find(|word| !word.starts_with(['-', '+']));
        let sends = is_among(name, NETWORK)
            || (is_among(name, PACKAGERS) && action.is_some_and(|action| is_among(action, PACKAGE_NETWORK)));
        self.note(name, arguments, sends);
        if written.contains('/') && name == written {
            self.touch(first, Access::Read, true, None);
        }
        self.operands(name, arguments);
    }

    pub fn note(&mut self, name: &str, arguments: &[Word], sends: bool) {
        let texts = || arguments.iter().map(|word| word.text.clone());
        self.script
            .urls
            .extend(texts().filter(|text| sends && (text.starts_with("http://") || text.starts_with("https://"))));
        self.script.commands.push(Command { words: [name.to_owned()].into_iter().chain(texts()).collect(), sends });
    }

    fn unwrap(&mut self, name: &str, valued: &str, mut rest: &[Word]) {
        if name == "sudo" || (name == "command" && rest.first().is_some_and(|word| word.text == "-v")) {
            self.note(if name == "sudo" { name } else { "which" }, rest, false);
        }
        while let [word, later @ ..] = rest {
            rest = match word.text.as_str() {
                "-v" if name == "command" => return,
                option if is_among(option, valued) && later.first().is_some_and(|value| value.known().is_some()) => {
                    later.get(1..).unwrap_or_default()
                }
                "--" | "-0" | "-r" | "-p" => later,
                option if option.get(..2).is_some_and(|short| is_among(short, valued)) && word.known().is_some() => {
                    later
                }
                option if option.starts_with('-') => {
                    return self.script.doubt(format!("it runs `{name} {option:.40}`"));
                }
                pair if let Some((variable, _)) = pair.split_once('=').filter(|_| word.form < Form::Unknown) => {
                    self.assigns(variable);
                    later
                }
                time if name == "timeout"
                    && time.starts_with(|c: char| c.is_ascii_digit())
                    && word.known().is_some() =>
                {
                    later
                }
                _ => break,
            };
        }
        let input = (name == "xargs").then(|| Word { text: "the input of xargs".to_owned(), form: Form::Unknown });
        let words = Vec::from_iter(rest.iter().cloned().chain(input));
        let is_wrapper = |word: &&Word| WRAPPERS.iter().any(|(wrapper, _)| word.text.ends_with(wrapper));
        match name {
            _ if words.is_empty() && name == "env" => self.note(name, &[], false),
            _ if words.iter().filter(is_wrapper).count() > 16 => {
                self.script.doubt("it is too deeply nested".to_owned())
            }
            "command" | "builtin" | "time" => self.run(&words),
            _ => self.apart(|walker| walker.run(&words)),
        }
    }

    pub fn enter(&mut self, arguments: &[Word]) {
        let home = Word::plain("~");
        let folder = match arguments {
            [] => &home,
            [folder] if folder.known().is_some_and(|text| !text.is_empty() && !text.starts_with(['-', '+'])) => folder,
            _ => return self.script.doubt("it enters a folder that is known only when it runs".to_owned()),
        };
        // The shell takes `..` from the name by which it came, where a program would follow the link first.
        let climbs_back = folder.text.trim_start_matches("../").split('/').skip(1).any(|part| part == "..");
        if climbs_back {
            self.script.doubt(format!("it enters `{:.60}`, which may lead through a link", folder.text));
        }
        self.touch(folder, if self.is_guard { Access::Read } else { Access::Enter }, true, None);
        self.folders = self.folders.iter().map(|old| folder.under(old)).collect();
    }

    fn operands(&mut self, name: &str, arguments: &[Word]) {
        // Many programs take any start of a long option's name.
        let names = || arguments.iter().filter_map(|word| word.text.split('=').next());
        let is_start = |name: &str, option: &str| {
            name == option || (name.len() > 2 && name.starts_with("--") && option.starts_with(name))
        };
        let has = |options: &str| names().any(|name| options.split_whitespace().any(|option| is_start(name, option)));
        let is_odd = match name {
            "printf" => {
                arguments.first().is_some_and(|format| format.form != Form::Plain || format.text.starts_with('-'))
            }
            "test" | "[" => has("-v -R"),
            "set" => !arguments.iter().all(|word| {
                word.known().is_some_and(|flags| flags == "pipefail" || flags.chars().all(|c| "+-euxo".contains(c)))
            }),
            "date" => {
                !arguments.iter().all(|word| word.known().is_some_and(|text| text.starts_with('+') || text == "-u"))
            }
            _ => false,
        };
        let has_letter = |letters: &[char]| {
            arguments.iter().any(|word| {
                word.text.strip_prefix('-').is_some_and(|short| !short.starts_with('-') && short.contains(letters))
            })
        };
        if is_odd
            || names().any(|name| {
                !is_among(name, "--file --files")
                    && RISKY_OPTIONS.split_whitespace().any(|option| is_start(name, option))
            })
        {
            self.script.doubt(format!("it gives `{name}` an option that can run or read something else"));
        }
        let known = self.script.paths.len();
        match name {
            _ if is_among(name, NO_FILES) => {}
            "find" => self.find(arguments),
            "sed" => self.sed(arguments),
            _ if is_among(name, SEARCHERS) => {
                let has_pattern = has_letter(&['e', 'f'])
                    || has("-- --regexp --file --from-file")
                    || names().any(|name| name == "--files");
                let valued = if name == "rg" { "-e -g -A -B -C -m -t -T" } else { "-e -A -B -C -m" };
                let pattern = operand_positions(arguments, valued).next().filter(|_| !has_pattern);
                let is_text =
                    |at: usize| Some(at) == pattern && arguments.get(at).is_some_and(|word| word.known().is_some());
                let files = Vec::from_iter(
                    arguments.iter().enumerate().filter(|(at, _)| !is_text(*at)).map(|(_, word)| word.clone()),
                );
                self.each(&files, Access::Read, true, if name == "jq" { "" } else { valued });
            }
            _ if is_among(name, READERS) => {
                self.each(arguments, Access::Read, true, if name == "cut" { "-d" } else { "" })
            }
            "sort" | "tree" if !has_letter(&['o']) && !has("--output") => {
                self.each(arguments, Access::Read, true, "-t")
            }
            "uniq" if operand_positions(arguments, "").count() < 2 => self.each(arguments, Access::Read, true, ""),
            _ if is_among(name, MAKERS) || is_among(name, "sort tree uniq") => {
                self.each(arguments, Access::Write, true, "")
            }
            _ if is_among(name, REMOVERS) => self.each(arguments, Access::Displace, true, ""),
            _ if is_among(name, COPIERS)
                && !has_letter(&['t', 'T'])
                && !arguments.iter().any(|word| word.text.starts_with("--")) =>
            {
                self.copy(name, arguments, has_letter(&['l', 's']));
            }
            _ if is_among(name, COPIERS) => self.each(arguments, Access::Displace, true, ""),
            _ => self.each(arguments, Access::Write, false, ""),
        }
        if let Some(sweep) = Sweep::of(name, arguments) {
            self.sweep(known, &sweep, is_among(name, SEARCHERS) && !names_a_file(name, arguments));
        }
    }

    /// Notes each argument, and each option's value, as a path. The value after an option in `texts` is none.
    pub fn each(&mut self, arguments: &[Word], access: Access, is_sure: bool, texts: &str) {
        let (mut words, mut has_options) = (arguments.iter().peekable(), true);
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if !has_options || !text.starts_with('-') || word.form == Form::Unknown {
                self.touch(word, access, is_sure, None);
                // As in `if=file` and `curl -d @file`.
                let inner = text.rsplit_once(['=', '@']).filter(|_| word.form == Form::Plain && !is_sure);
                inner.into_iter().for_each(|(_, inner)| self.touch(&word.part(inner), access, false, None));
                continue;
            }
            match text.split_once('=') {
                _ if text == "--" => has_options = false,
                Some((option, _)) if is_among(option, TEXT_OPTIONS) => {}
                Some((_, value)) => self.touch(&word.part(value), access, is_sure, None),
                None if is_among(text, texts) || is_among(text, TEXT_OPTIONS) => {
                    words.next_if(|value| matches!(value.form, Form::Plain | Form::UnknownText));
                }
                None if text.starts_with("--") && word.form == Form::Plain => {}
                None if text.get(..2).is_some_and(|short| is_among(short, texts)) => {}
                // A value may be written onto any of a group of letters, as in `-rfFILE`.
                None => {
                    let letters = text.bytes().skip(1).take_while(u8::is_ascii_alphanumeric).count().min(8);
                    let values = (2..=letters + 1).filter_map(|at| text.get(at..)).filter(|value| value.len() > 2);
                    values.for_each(|value| {
                        self.touch(&word.part(value), access, is_sure && access == Access::Write, None)
                    });
                }
            }
        }
    }

    fn copy(&mut self, name: &str, arguments: &[Word], links: bool) {
        let operands = Vec::from_iter(operand_positions(arguments, "").filter_map(|at| arguments.get(at)));
        let [sources @ .., target] = operands.as_slice() else { return };
        // A link is another name under which its source can be changed.
        let access = if name == "cp" && !links { Access::Read } else { Access::Displace };
        self.touch(target, Access::Write, true, None);
        sources.iter().for_each(|source| self.touch(source, access, true, Some(target)));
        if sources.is_empty() || target.form == Form::Pattern || name == "ln" || links {
            self.script.doubt(format!("`{name}` makes a link, or its destination is not plain"));
        }
    }

    fn find(&mut self, arguments: &[Word]) {
        let is_option = |word: &&Word| is_among(&word.text, "-H -L -P");
        let roots = arguments.iter().skip_while(is_option).take_while(|word| !word.text.starts_with(['-', '(', '!']));
        let acts = "-delete -exec -execdir -ok -okdir -fprint -fprint0 -fprintf -fls -files0-from";
        let act = arguments.iter().position(|word| is_among(&word.text, acts) || word.form >= Form::UnknownText);
        roots.for_each(|root| self.touch(root, Access::Read, true, None));
        if let Some([action, rest @ ..]) = act.and_then(|at| arguments.get(at..)) {
            self.script.doubt(format!("it runs `find {:.40}` on files that are known only then", action.text));
            let command = Vec::from_iter(rest.iter().take_while(|word| !is_among(&word.text, "; + -exec")).cloned());
            if action.text.starts_with("-exec") {
                self.apart(|walker| walker.run(&command));
            }
        }
    }

    /// Only printing lines and replacing text are understood, since other scripts can read, write and run.
    fn sed(&mut self, arguments: &[Word]) {
        let mut operands = arguments.iter().filter(|word| !word.text.starts_with('-') && !word.text.is_empty());
        let options =
            Vec::from_iter(arguments.iter().map(|word| word.text.as_str()).filter(|text| text.starts_with('-')));
        let is_known = options.iter().all(|option| is_among(option, "-n -E -r -i -e"))
            && options.iter().filter(|option| **option == "-e").count() < 2;
        // After `-e` comes the script, so it must come before every other operand.
        let mut before = arguments.iter().take_while(|word| word.text != "-e");
        let is_known = is_known && (!options.contains(&"-e") || before.all(|word| word.text.starts_with('-')));
        if !operands.next().and_then(Word::known).is_some_and(|script| is_known && is_plain_sed(script)) {
            self.script.doubt("it has a `sed` script that may read, write or run something".to_owned());
        }
        let access = if options.iter().any(|option| option.starts_with("-i") || option.starts_with("--in")) {
            Access::Write
        } else {
            Access::Read
        };
        operands.for_each(|file| self.touch(file, access, true, None));
    }
}

fn operand_positions<'a>(arguments: &'a [Word], valued: &'a str) -> impl Iterator<Item = usize> + 'a {
    let is_value =
        |at: usize| at.checked_sub(1).and_then(|at| arguments.get(at)).is_some_and(|word| is_among(&word.text, valued));
    arguments
        .iter()
        .enumerate()
        .filter(move |(at, word)| (!word.text.starts_with('-') || word.text == "-") && !is_value(*at))
        .map(|(at, _)| at)
}

fn is_plain_sed(script: &str) -> bool {
    let is_lines = |text: &str| text.chars().all(|c| c.is_ascii_digit() || ",$pdq; ".contains(c));
    let replacement = script.trim_start_matches(|c: char| c.is_ascii_digit() || ",$".contains(c)).strip_prefix('s');
    let mark = replacement.and_then(|rest| rest.chars().next()).filter(|mark| "/|#@,".contains(*mark));
    let parts = replacement.zip(mark).map(|(rest, mark)| Vec::from_iter(rest.split(mark)));
    // With exactly three marks, however they are read, nothing but these flags can follow the last.
    let between = Vec::from_iter(script.split('/'));
    let is_range = !script.contains(['\\', '[', '\n'])
        && matches!(between.as_slice(), ["", _, end] | ["", _, ",", _, end] if is_lines(end));
    is_lines(script)
        || is_range
        || parts.is_some_and(
            |parts| matches!(parts.as_slice(), ["", _, _, flags] if flags.chars().all(|c| "gpiI123456789".contains(c))),
        )
}
