//! Which files of a folder a program takes in, when it is given the folder alone.

use crate::walk::Walker;
use crate::words::{Form, Word};
use crate::{Access, is_among};

/// Where an option is not understood, this covers more files than the program would read, and never fewer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sweep {
    pub ignores: Ignores,
    pub skips_hidden: bool,
    pub follows_links: bool,
    /// It starts at the top of the repository that holds the folder.
    pub whole_repository: bool,
    /// As ripgrep's `--glob` takes them: `!` leaves out, and the last that matches wins.
    pub globs: Vec<String>,
}

/// Whose lists of files to ignore it obeys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ignores {
    #[default]
    Nobody,
    Git,
    Ripgrep,
}

/// The long options of grep and ripgrep that take a value.
const VALUED: &str = "--regexp --file --include --exclude --exclude-dir --exclude-from --glob --iglob --directories --devices --label \
    --binary-files --type --type-not --type-add --max-count --max-depth --max-columns --max-filesize --context --after-context \
    --before-context --replace --sort --sortr --threads --colors --encoding --engine --ignore-file --group-separator --context-separator";

/// Whether a search is told where to look. If not, it takes in the working folder.
pub(crate) fn names_a_file(name: &str, arguments: &[Word]) -> bool {
    let letters = if name == "rg" { "efgABCmtTdEjMr" } else { "efABCmdD" };
    let (mut words, mut operands, mut has_pattern) = (arguments.iter().map(|word| word.text.as_str()), 0, false);
    while let Some(word) = words.next() {
        let takes_next = match word.strip_prefix('-').filter(|option| !option.is_empty()) {
            Some("-") => break,
            Some(long) if long.starts_with('-') => {
                has_pattern |= is_among(word.split('=').next().unwrap_or_default(), "--regexp --file");
                VALUED.split_whitespace().any(|valued| valued.starts_with(word) && word != "--color")
                    || (name == "rg" && word == "--color")
            }
            Some(group) => {
                group.find(|letter| letters.contains(letter)).and_then(|at| group.get(at..)).is_some_and(|valued| {
                    has_pattern |= valued.starts_with(['e', 'f']);
                    valued.len() == 1
                })
            }
            None => {
                operands += 1;
                false
            }
        };
        if takes_next {
            words.next();
        }
    }
    operands + words.count() > usize::from(!has_pattern)
}

impl Sweep {
    pub fn like(ignores: Ignores) -> Self {
        Self { ignores, globs: vec!["!.git/".to_owned()], ..Self::default() }
    }

    /// Nothing if the program does not enter folders.
    pub(crate) fn of(name: &str, arguments: &[Word]) -> Option<Self> {
        let options = Options(arguments);
        match name {
            "rg" if options.has("", "--files") => None,
            "rg" => Some(Self::of_ripgrep(&options)),
            "grep" | "egrep" | "fgrep" => {
                let follows_links = options.has("RS", "--dereference-recursive");
                let sweep = || Self { follows_links, globs: globs_of_grep(&options), ..Self::default() };
                options.has("rRd", "--recursive --dereference-recursive --directories").then(sweep)
            }
            "diff" => Some(Self { follows_links: true, ..Self::default() }),
            "cp" => options
                .has("rRa", "--recursive --archive")
                .then(|| Self { follows_links: options.has("L", "--dereference"), ..Self::default() }),
            _ => None,
        }
    }

    fn of_ripgrep(options: &Options<'_>) -> Self {
        let names = || options.0.iter().map(|word| word.text.as_str());
        let is_unrestricted = options.has("u", "--unrestricted --iglob --glob-case-insensitive --ignore-file")
            || names().any(|name| name.starts_with("--no-ignore"));
        let globs = options.values("-g --glob").map(|(_, glob)| glob.map(str::to_owned)).collect::<Option<Vec<_>>>();
        // A glob that is written onto its option is not read here, and may bring in any file.
        let is_joined = names().any(|name| name != "-g" && Options(&[Word::plain(name)]).has("g", ""));
        match globs.filter(|_| !is_unrestricted && !is_joined) {
            Some(mut globs) => {
                let (has_hidden, has_type) = (options.has(".", "--hidden"), options.has("t", "--type"));
                // A file of the type that is asked for is searched even if it is hidden, though not in a hidden folder.
                globs.splice(..0, (has_type && !has_hidden).then(|| "!.*/".to_owned()));
                Self {
                    ignores: Ignores::Ripgrep,
                    skips_hidden: !has_hidden && !has_type,
                    globs,
                    ..Self::following(options)
                }
            }
            None => Self::following(options),
        }
    }

    fn following(options: &Options<'_>) -> Self {
        Self { follows_links: options.has("L", "--follow"), ..Self::default() }
    }
}

/// grep's filters of files pass whatever none of them matches, unless the first is an `--include`.
fn globs_of_grep(options: &Options<'_>) -> Vec<String> {
    let is_of =
        |signs: &str, glob: &str| glob.chars().all(|c| c.is_alphanumeric() || signs.contains(c)) && !glob.is_empty();
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for (option, glob) in options.values("--include --exclude --exclude-dir") {
        files.extend((files.is_empty() && option == "--exclude").then(|| "*".to_owned()));
        // To grep a brace is a character, so to read it as a choice is safe only for what is included.
        match (option, glob.filter(|glob| is_of(if option == "--include" { "*?._-{,}" } else { "*?._-" }, glob))) {
            ("--include", glob) => files.push(glob.unwrap_or("*").to_owned()),
            ("--exclude", glob) => files.extend(glob.map(|glob| format!("!{glob}"))),
            (_, glob) => folders.extend(glob.map(|glob| format!("!{glob}/"))),
        }
    }
    let is_shortened = |word: &Word| {
        ["--inc", "--exclude-f"].iter().any(|start| word.text.starts_with(start))
            && word.text.split('=').next() != Some("--include")
    };
    if options.0.iter().any(is_shortened) {
        files.clear();
    }
    files.extend((!files.is_empty()).then(|| "*/".to_owned()));
    [files, folders].concat()
}

struct Options<'a>(&'a [Word]);

impl<'a> Options<'a> {
    /// One of these letters, or any start of one of these long names.
    fn has(&self, letters: &str, names: &str) -> bool {
        self.0.iter().filter_map(|word| word.text.split('=').next()?.strip_prefix('-')).any(|option| {
            match option.strip_prefix('-') {
                Some("") => false,
                Some("glob" | "file") => false,
                Some(start) => names.split_whitespace().any(|name| name.trim_start_matches('-').starts_with(start)),
                None => option.contains(|letter| letters.contains(letter)),
            }
        })
    }

    /// Each of these options with its value, where the shell is sure to pass that on as it is written. After `--`, and
    /// as another option's value, such a word is no option.
    fn values(&self, names: &'a str) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let words = self.0;
        let is_value = move |at: usize| {
            at.checked_sub(1).and_then(|at| words.get(at)).is_some_and(|word| {
                is_among(&word.text, "--regexp --label --replace")
                    || (word.text.starts_with('-') && !word.text.starts_with("--") && word.text.ends_with('e'))
            })
        };
        words
            .iter()
            .enumerate()
            .take_while(|(_, word)| word.text != "--")
            .filter(move |(at, _)| !is_value(*at))
            .filter_map(move |(at, word)| {
                let (name, value) = match word.text.split_once('=') {
                    Some((name, value)) => (name, Some(value).filter(|_| word.form <= Form::Pattern)),
                    None => (word.text.as_str(), words.get(at + 1).and_then(Word::known)),
                };
                is_among(name, names).then_some((name, value))
            })
    }
}

impl Walker {
    /// Marks the paths that were noted since there were `known` of them. With `here`, the working folder is one.
    pub fn sweep(&mut self, known: usize, sweep: &Sweep, here: bool) {
        if here {
            self.touch(&Word::plain("."), Access::Read, true, None);
        }
        let read = self.script.paths.iter_mut().skip(known).filter(|operand| operand.access != Access::Write);
        read.for_each(|operand| operand.sweep = Some(sweep.clone()));
    }
}
