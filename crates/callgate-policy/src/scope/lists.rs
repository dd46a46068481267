//! An agent's or a task's lists, and the rule that they share: a value must be granted and not excluded by any.

use foldhash::HashSet;
use globset::{GlobBuilder, GlobMatcher};

use super::hosts::HostList;
use super::paths::{PathList, normalise};
use super::relayed::UriPattern;
use crate::text::{listed, quoted};
use crate::{Reason, Refusal};

#[derive(Debug)]
pub(crate) struct Scope {
    pub tools: HashSet<usize>,
    pub paths: Option<PathList>,
    pub hosts: Option<HostList>,
    pub emails: Option<List<Word>>,
    pub names: Option<List<Word>>,
    pub tables: Option<List<Word>>,
    pub resources: Option<List<UriPattern>>,
    pub prompts: Option<List<Word>>,
    pub commands: Option<List<super::shell::CommandPattern>>,
    /// Derived when it is first needed.
    pub baseline: std::sync::OnceLock<crate::risk::Baseline>,
}

#[derive(Debug)]
pub(crate) struct List<P> {
    pub allow: Vec<P>,
    pub deny: Vec<P>,
    /// The grants as an agent is told them.
    pub shown: Vec<String>,
    /// The manifest key, such as "paths".
    pub key: &'static str,
    pub reason: Reason,
}

pub(crate) enum Answer {
    Granted,
    NotGranted,
    Excluded,
}

impl Answer {
    pub fn of(granted: bool, excluded: bool) -> Self {
        match (granted, excluded) {
            (false, _) => Self::NotGranted,
            (true, true) => Self::Excluded,
            (true, false) => Self::Granted,
        }
    }
}

impl<P> List<P> {
    pub fn answer(&self, allows: impl Fn(&P) -> bool, denies: impl Fn(&P) -> bool) -> Answer {
        Answer::of(self.allow.iter().any(allows), self.deny.iter().any(denies))
    }
}

/// The agent's list must admit the value, and so must the task's where it has one.
pub(crate) fn admit<'a, P: 'a>(
    scopes: impl Iterator<Item = &'a Scope>,
    list: impl Fn(&'a Scope) -> &'a Option<List<P>>,
    value: &str,
    answer: impl Fn(&List<P>) -> Answer,
) -> Result<(), Refusal> {
    let mut refusal = None;
    for (at, scope) in scopes.enumerate() {
        let Some(list) = list(scope) else {
            if at > 0 {
                continue;
            }
            let message =
                format!("is {}, and you are granted no target of that kind. Use another tool.", quoted(value));
            return Err(Refusal::new(Reason::ScopeTarget, message));
        };
        // The task's refusal replaces the agent's, since its list is the one that says what would work.
        let fault = match answer(list) {
            Answer::Granted => continue,
            Answer::Excluded => format!("which is excluded from your {}. Do without it", list.key),
            Answer::NotGranted => format!("which is outside your {}. You may use: {}", list.key, listed(&list.shown)),
        };
        refusal = Some(Refusal::new(list.reason, format!("is {}, {fault}.", quoted(value))));
    }
    refusal.map_or(Ok(()), Err)
}

/// A pattern for a name, a table or a mail address. `*` alone is everything; elsewhere it stops at a `/`.
#[derive(Debug)]
pub(crate) enum Word {
    Any,
    Exact(String),
    Glob(GlobMatcher),
}

impl Word {
    pub fn parse(text: &str, ignore_case: bool) -> Result<Self, String> {
        Ok(match text {
            "*" => Self::Any,
            _ if !text.contains('*') && !ignore_case => Self::Exact(text.to_owned()),
            _ => Self::Glob(glob(&text.split('*').map(globset::escape).collect::<Vec<_>>().join("*"), ignore_case)?),
        })
    }

    pub fn matches(&self, value: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(text) => text == value,
            // A dot segment would lead out of what the pattern covers once a server puts the name into a URL.
            Self::Glob(glob) => glob.is_match(value) && !value.split('/').any(|part| matches!(part, "." | "..")),
        }
    }
}

impl List<Word> {
    /// An exclusion covers what is below it, and every spelling that a server might tidy into it.
    pub fn admits(&self, value: &str) -> Answer {
        let tidy = || normalise(value.trim().trim_start_matches('/'));
        let excluded = |word: &Word| {
            let tidy = tidy();
            word.matches(value)
                || tidy
                    .match_indices('/')
                    .filter_map(|(at, _)| tidy.get(..at))
                    .chain([&*tidy])
                    .any(|name| word.matches(name))
        };
        self.answer(|word| word.matches(value), excluded)
    }
}

pub(crate) fn glob(pattern: &str, ignore_case: bool) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).case_insensitive(ignore_case).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| error.kind().to_string())
}
