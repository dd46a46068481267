//! Follows a script's structure, and the folders that each command may run in.

use brush_parser::ast::{
    AndOr, AndOrList, AssignmentName, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    ExtendedTestExpr, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, Pipeline, SeparatorOperator, SimpleCommand,
};
use brush_parser::{ParserOptions, Token};

use crate::words::{Form, Word};
use crate::{Access, MAX_BYTES, Operand, Script, is_among};

/// Of brackets, of compound commands, and of scripts inside scripts.
const MAX_DEPTH: usize = 12;
const MAX_EXPANSIONS: usize = 256;
const MAX_FOLDERS: usize = 8;

/// Of commands and paths together.
const MAX_FOUND: usize = 4096;

/// No program runs other code for these.
const PLAIN_VARIABLES: &str =
    "CI DEBUG FORCE_COLOR LANG LC_ALL NO_COLOR NODE_ENV RUST_BACKTRACE RUST_LOG TERM TZ COLUMNS";

pub(crate) struct Walker {
    pub script: Script,
    pub options: ParserOptions,
    /// Each that the next command may run in.
    pub folders: Vec<String>,
    /// What follows runs only if this command succeeds.
    pub is_guard: bool,
    depth: usize,
}

impl Walker {
    pub fn new(folder: &str) -> Self {
        let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
        Self { script: Script::default(), options, folders: vec![folder.to_owned()], is_guard: false, depth: 0 }
    }

    /// A whole script, in a shell of its own.
    pub fn text(&mut self, text: &str) {
        let steps = text.chars().filter(|c| "([{}])".contains(*c)).map(|c| "([{".contains(c));
        let expansions = ["$(", "${", "$["].iter().map(|start| text.matches(start).count()).sum::<usize>();
        if text.len() > MAX_BYTES || self.depth >= MAX_DEPTH || is_too_deep(steps) || expansions > MAX_EXPANSIONS {
            return self.script.doubt("it is too long or too deeply nested to be read".to_owned());
        }
        let tokens = brush_parser::uncached_tokenize_str(text, &self.options.tokenizer_options()).ok();
        let step = |token: &Token| match token.to_str() {
            word if is_among(word, "if case do ( { [[") => Some(true),
            word => is_among(word, "fi esac done ) } ]]").then_some(false),
        };
        let tokens =
            tokens.filter(|tokens| tokens.len() < 4 * MAX_FOUND && !is_too_deep(tokens.iter().filter_map(step)));
        let Some(program) = tokens.and_then(|tokens| brush_parser::parse_tokens(&tokens, &self.options).ok()) else {
            return self.script.doubt("it cannot be read as bash".to_owned());
        };
        self.depth += 1;
        self.apart(|walker| program.complete_commands.iter().for_each(|list| walker.list(list)));
        self.depth -= 1;
    }

    /// Runs what cannot change the folder of what follows.
    pub fn apart(&mut self, work: impl FnOnce(&mut Self)) {
        let (folders, is_guard) = (self.folders.clone(), std::mem::take(&mut self.is_guard));
        work(self);
        (self.folders, self.is_guard) = (folders, is_guard);
    }

    /// Runs what may be skipped, or repeated.
    fn perhaps(&mut self, work: impl FnOnce(&mut Self)) {
        let before = self.folders.clone();
        work(self);
        if self.folders != before {
            self.script.doubt("it changes folder in a branch or a loop".to_owned());
        }
    }

    fn also_in(&mut self, folders: Vec<String>) {
        self.folders.extend(folders);
        self.folders.sort();
        self.folders.dedup();
        if self.folders.drain(self.folders.len().min(MAX_FOLDERS)..).next().is_some() {
            self.script.doubt("it changes folder too often".to_owned());
        }
    }

    fn list(&mut self, list: &CompoundList) {
        for item in &list.0 {
            match item.1 {
                SeparatorOperator::Async => self.apart(|walker| walker.chain(&item.0)),
                SeparatorOperator::Sequence => self.chain(&item.0),
            }
        }
    }

    /// After `&&` the folder is the one that was entered. After anything else, it may be any that the chain was in.
    fn chain(&mut self, chain: &AndOrList) {
        let later = chain.additional.iter().map(|next| match next {
            AndOr::And(pipeline) => (true, pipeline),
            AndOr::Or(pipeline) => (false, pipeline),
        });
        let (mut all, mut passed) = ([(true, &chain.first)].into_iter().chain(later).peekable(), Vec::new());
        while let Some((follows_success, pipeline)) = all.next() {
            self.also_in(if follows_success { Vec::new() } else { passed.clone() });
            if !chain.additional.is_empty() {
                passed
                    .extend(self.folders.iter().filter(|folder| !passed.contains(folder)).cloned().collect::<Vec<_>>());
            }
            self.is_guard = all.peek().is_some() && !pipeline.bang;
            self.pipeline(pipeline);
        }
        self.also_in(passed);
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        match pipeline.seq.as_slice() {
            [only] => self.command(only),
            // Some shells run the last command of a pipe in their own process.
            several => {
                several.iter().for_each(|command| self.apart(|walker| walker.perhaps(|walker| walker.command(command))))
            }
        }
    }

    fn command(&mut self, command: &Command) {
        if self.script.commands.len() + self.script.paths.len() > MAX_FOUND {
            return self.script.doubt("it has too many commands and paths".to_owned());
        }
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => {
                redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
                self.compound(compound);
            }
            Command::ExtendedTest(test, redirects) => {
                redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
                self.test(&test.expr);
            }
            Command::Function(function) => {
                self.script.doubt("it defines a function".to_owned());
                self.apart(|walker| walker.compound(&function.body.0));
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        let lists = match compound {
            CompoundCommand::BraceGroup(group) => return self.list(&group.list),
            CompoundCommand::Subshell(shell) => return self.apart(|walker| walker.list(&shell.list)),
            CompoundCommand::ForClause(each) => {
                self.assigns(&each.variable_name);
                each.values.iter().flatten().for_each(|word| drop(self.words(&word.value)));
                vec![&each.body.list]
            }
            CompoundCommand::CaseClause(case) => {
                let patterns = case.cases.iter().flat_map(|item| &item.patterns);
                patterns.chain([&case.value]).for_each(|word| drop(self.words(&word.value)));
                case.cases.iter().flat_map(|item| &item.cmd).collect()
            }
            CompoundCommand::IfClause(branch) => {
                let others =
                    branch.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&branch.condition, &branch.then].into_iter().chain(others).collect()
            }
            CompoundCommand::WhileClause(repeat) | CompoundCommand::UntilClause(repeat) => {
                vec![&repeat.0, &repeat.1.list]
            }
            CompoundCommand::Arithmetic(_)
            | CompoundCommand::ArithmeticForClause(_)
            | CompoundCommand::Coprocess(_) => {
                return self.script.doubt("it has arithmetic or a coprocess, which can run commands".to_owned());
            }
        };
        lists.into_iter().for_each(|list| self.perhaps(|walker| walker.list(list)));
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        let mut pending = vec![test];
        while let Some(test) = pending.pop() {
            let words = match test {
                ExtendedTestExpr::And(one, other) | ExtendedTestExpr::Or(one, other) => {
                    pending.extend([&**one, other]);
                    continue;
                }
                ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => {
                    pending.push(inner);
                    continue;
                }
                // These evaluate a name, and with it a subscript in its value.
                ExtendedTestExpr::UnaryTest(test, _) if is_among(&test.to_string(), "-v -R") => {
                    return self.script.doubt("it tests a variable".to_owned());
                }
                ExtendedTestExpr::BinaryTest(test, one, other)
                    if test.to_string().starts_with('-')
                        && [one, other].iter().any(|word| word.value.parse::<i64>().is_err()) =>
                {
                    return self.script.doubt("it has arithmetic, which can run commands".to_owned());
                }
                ExtendedTestExpr::UnaryTest(_, word) => vec![word],
                ExtendedTestExpr::BinaryTest(_, one, other) => vec![one, other],
            };
            for word in words {
                if self.words(&word.value).iter().any(|word| word.form == Form::Unknown) {
                    self.script.doubt("it tests a value that is known only when it runs".to_owned());
                }
            }
        }
    }

    fn simple(&mut self, command: &SimpleCommand) {
        let mut words = Vec::new();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(assignment, word) => {
                    let name =
                        if let AssignmentName::VariableName(name) = &assignment.name { name } else { &word.value };
                    self.assigns(name);
                    self.words(&word.value);
                }
                other => words.extend(self.item(other)),
            }
        }
        words.extend(command.word_or_name.iter().flat_map(|word| self.words(&word.value)));
        words.extend(command.suffix.iter().flat_map(|suffix| &suffix.0).flat_map(|item| self.item(item)));
        self.run(&words);
    }

    fn item(&mut self, item: &Item) -> Vec<Word> {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect),
            Item::Word(word) | Item::AssignmentWord(_, word) => return self.words(&word.value),
            Item::ProcessSubstitution(_, shell) => {
                self.apart(|walker| walker.list(&shell.list));
                return vec![Word::plain("/dev/null")];
            }
        }
        Vec::new()
    }

    pub fn assigns(&mut self, name: &str) {
        let is_own =
            name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) && !name.ends_with("path");
        if !is_own && !is_among(name, PLAIN_VARIABLES) {
            self.script.doubt(format!("it sets `{name}`, which may change what a command does"));
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        let (word, access) = match redirect {
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(1..)) => return,
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => {
                return self.script.doubt("it copies its standard input".to_owned());
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, shell)) => {
                return self.apart(|walker| walker.list(&shell.list));
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(word)) if is_among(&word.value, "1 2 -") => return,
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(word))
                if word.value.starts_with(|c: char| c.is_ascii_digit()) =>
            {
                return self.script.doubt("it copies a descriptor".to_owned());
            }
            // Through `/dev/stdout`, what was opened for reading could be written.
            IoRedirect::File(Some(1..), IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput, _) => {
                return self.script.doubt("it reads on another descriptor than 0".to_owned());
            }
            IoRedirect::File(_, kind, IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word)) => {
                (word, if matches!(kind, IoFileRedirectKind::Read) { Access::Read } else { Access::Write })
            }
            IoRedirect::OutputAndError(word, _) => (word, Access::Write),
            IoRedirect::HereString(_, word) => return drop(self.words(&word.value)),
            IoRedirect::HereDocument(_, here) if here.requires_expansion => return self.document(&here.doc.value),
            IoRedirect::HereDocument(..) => return,
        };
        self.words(&word.value).iter().for_each(|word| self.touch(word, access, true, None));
    }

    /// Notes a path, from each folder that it may be relative to.
    pub fn touch(&mut self, word: &Word, access: Access, is_sure: bool, into: Option<&Word>) {
        if let Some(unknown) =
            [word].into_iter().chain(into).find(|word| matches!(word.form, Form::Unknown | Form::UnknownText))
        {
            return self.script.doubt(format!("`{:.60}` is known only when it runs", unknown.text));
        }
        if word.text.is_empty()
            || is_among(&word.text, "- /dev/null /dev/stdout /dev/stderr /dev/zero /dev/urandom")
            || (word.text == "/dev/stdin" && access == Access::Read)
        {
            return;
        }
        if self.script.paths.len() > MAX_FOUND {
            return self.script.doubt("it has too many commands and paths".to_owned());
        }
        for folder in &self.folders {
            let (path, into) = (word.under(folder), into.map(|into| into.under(folder)));
            let operand = Operand { path, is_pattern: word.form == Form::Pattern, access, is_sure, into, sweep: None };
            self.script.paths.push(operand);
        }
    }
}

/// Each step is true for an opening.
fn is_too_deep(steps: impl Iterator<Item = bool>) -> bool {
    let mut depth = 0_usize;
    steps.into_iter().any(|opens| {
        depth = if opens { depth + 1 } else { depth.saturating_sub(1) };
        depth > MAX_DEPTH
    })
}
