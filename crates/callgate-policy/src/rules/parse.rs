//! Reads the rule files into rules that know their id, their place and the tools that they apply to.

use std::num::NonZeroU8;
use std::ops::Range;
use std::sync::Arc;

use cedar_policy::{ActionConstraint, EntityUid, Policy, PolicyId, PolicySet, ResourceConstraint};
use foldhash::HashSet;
use miette::Diagnostic;
use serde_json::Value;

use crate::manifest::Quorum;
use crate::source::File;
use crate::text::{closest, quoted};
use crate::{Ask, Problem, Problems, Source, Tool};

pub(super) struct Rule {
    pub index: usize,
    /// Its `@id`, or else `file:line`.
    pub id: Arc<str>,
    pub file: String,
    pub span: Range<usize>,
    pub reason: Option<String>,
    pub approval: Option<Quorum>,
    pub policy: Policy,
    /// With none, every action.
    actions: Option<Vec<String>>,
    resource: Option<EntityUid>,
}

pub(super) fn all(source: &Source, problems: &mut Problems) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut ids = HashSet::default();
    for (name, text) in &source.rules {
        let file = File { name, text };
        let set = match text.parse::<PolicySet>() {
            Ok(set) => set,
            Err(errors) => {
                errors.iter().take(5).for_each(|error| problems.push(from_diagnostic(file, 0..0, error)));
                continue;
            }
        };
        if let Some(template) = set.templates().next() {
            let at = text.find(&template.to_string()).unwrap_or_default();
            problems.push(
                file.problem(at..at, "templates are not supported")
                    .help("name the principal or resource in place of `?`"),
            );
        }
        let (mut cursor, mut line) = (0, 1);
        // Cedar numbers a file's rules in order, and keeps each one's text as it was written.
        for policy in (0..).map_while(|number| set.policy(&PolicyId::new(format!("policy{number}")))) {
            let written = policy.to_string();
            let start = locate(text, cursor, &written);
            line += text.get(cursor..start).unwrap_or_default().matches('\n').count();
            let rule = Rule::new(policy, rules.len(), name, line, start..start + written.len());
            (cursor, line) = (rule.span.end, line + written.matches('\n').count());
            if let Err(problem) = rule.check_annotations(file) {
                problems.push(problem);
            }
            if !ids.insert(Arc::clone(&rule.id)) && policy.annotation("id").is_some() {
                problems.push(
                    rule.problem(file, &rule.id, format!("two rules have the id {}", quoted(&rule.id)))
                        .help("give each its own"),
                );
            }
            rules.push(rule);
        }
    }
    rules
}

/// Where a rule's text stands, at or after `from`, leaving aside a copy in a comment.
fn locate(text: &str, from: usize, written: &str) -> usize {
    let mut at = from;
    while let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty() && !rest.starts_with(written)) {
        at += if rest.starts_with("//") { rest.find('\n').unwrap_or(rest.len()) } else { rest.ceil_char_boundary(1) };
    }
    if at < text.len() { at } else { from }
}

pub(super) fn from_diagnostic(file: File<'_>, fallback: Range<usize>, error: &dyn Diagnostic) -> Problem {
    let label = error.labels().and_then(|mut labels| labels.next());
    let span = label.as_ref().map_or(fallback, |label| label.offset()..label.offset() + label.len());
    // Cedar starts with "for policy `7`, ", a number that means nothing to the reader.
    let plain = |text: String| match text.strip_prefix("for policy `").and_then(|rest| rest.split_once("`, ")) {
        Some((_, rest)) => rest.to_owned(),
        None => text,
    };
    let help = error.help().map(|help| help.to_string()).or_else(|| Some(label?.label()?.to_owned()));
    let (at, before) =
        (file.text.get(span.start..).unwrap_or_default(), file.text.get(..span.start).unwrap_or_default());
    let help = match error.to_string() {
        _ if at.starts_with('#') => Some("a comment starts with `//`".to_owned()),
        _ if before.strip_suffix('.').is_some_and(|rest| rest.ends_with(|c: char| c.is_ascii_digit())) => {
            Some("Cedar has no fractions; scale both sides, as in `context.args.rate * 10 > 15`".to_owned())
        }
        message if message.contains("With") && message.contains("method") => {
            Some("use a pattern, as in `like \"*.sh\"`".to_owned())
        }
        _ => help,
    };
    let problem = file.problem(span, plain(error.to_string()));
    match help {
        Some(help) => problem.help(plain(help)),
        None => problem,
    }
}

impl Rule {
    fn new(policy: &Policy, index: usize, file: &str, line: usize, span: Range<usize>) -> Self {
        let annotation = |key| policy.annotation(key).map(str::to_owned);
        let name = |uid: &EntityUid| uid.id().unescaped().to_owned();
        Self {
            index,
            id: annotation("id").filter(|id| !id.is_empty()).unwrap_or_else(|| format!("{file}:{line}")).into(),
            file: file.to_owned(),
            span,
            reason: annotation("reason"),
            approval: annotation("approval").map(|group| Quorum {
                group: Some(group).filter(|group| !group.is_empty()),
                approvers: annotation("approvers").and_then(|count| count.parse().ok()).unwrap_or(NonZeroU8::MIN),
                independent: annotation("independent").is_some(),
            }),
            actions: match policy.action_constraint() {
                ActionConstraint::Any => None,
                ActionConstraint::Eq(uid) => Some(vec![name(&uid)]),
                ActionConstraint::In(uids) => Some(uids.iter().map(name).collect()),
            },
            resource: match policy.resource_constraint() {
                ResourceConstraint::Eq(uid) | ResourceConstraint::In(uid) | ResourceConstraint::IsIn(_, uid) => {
                    Some(uid)
                }
                ResourceConstraint::Any | ResourceConstraint::Is(_) => None,
            },
            policy: policy.new_id(PolicyId::new(index.to_string())),
        }
    }

    /// False only where the rule's head cannot match a call to this tool.
    pub fn applies_to(&self, tool: &Tool) -> bool {
        let action = |name: &String| *name == *tool.id || name == tool.effect.as_str();
        let resource = |uid: &EntityUid| match (uid.type_name().basename(), uid.id().unescaped()) {
            ("Tool", id) => id == &*tool.id,
            ("Upstream", name) => name == tool.upstream,
            ("Category", name) => Some(name) == tool.category.as_deref(),
            _ => true,
        };
        self.actions.as_ref().is_none_or(|names| names.iter().any(action))
            && self.resource.as_ref().is_none_or(resource)
    }

    /// The rule in Cedar's JSON form.
    pub fn tree(&self) -> Result<Value, String> {
        self.policy.to_json().map_err(|error| error.to_string())
    }

    pub fn sentence(&self, verb: &str) -> String {
        match self.reason.as_deref().map(|reason| reason.trim_end_matches('.')) {
            Some(reason) => format!("Rule {} {verb}: {reason}.", quoted(&self.id)),
            None => format!("Rule {} {verb}.", quoted(&self.id)),
        }
    }

    pub fn ask(&self) -> Option<Ask> {
        let (cause, text) = (format!("rule:{}", self.id), self.sentence("asks for approval"));
        self.approval.clone().map(|quorum| Ask { cause, text, quorum })
    }

    /// Points at `word` inside this rule, or else at the rule's start.
    pub fn problem(&self, file: File<'_>, word: &str, message: impl Into<String>) -> Problem {
        let found = file.text.get(self.span.clone()).and_then(|text| text.rfind(word)).filter(|_| !word.is_empty());
        let span = found.map_or(self.span.clone(), |at| self.span.start + at..self.span.start + at + word.len());
        file.problem(span, message)
    }

    fn check_annotations(&self, file: File<'_>) -> Result<(), Problem> {
        for (key, _) in self.policy.annotations() {
            if matches!(key, "expires" | "until") {
                let problem = self.problem(file, &format!("@{key}"), "an annotation cannot end a rule");
                return Err(problem.help("add a condition, such as `when { context.time.date <= 20270630 }`"));
            }
            if let Some(meant) =
                closest(key, ["id", "reason", "approval", "approvers", "independent"]).filter(|meant| *meant != key)
            {
                let written = format!("@{key}");
                return Err(self
                    .problem(file, &written, format!("unknown annotation `{written}`"))
                    .help(format!("did you mean `@{meant}`?")));
            }
        }
        let (count, independent) = (self.policy.annotation("approvers"), self.policy.annotation("independent"));
        if count.is_some_and(|count| count.parse::<NonZeroU8>().is_err()) {
            return Err(self
                .problem(file, "@approvers", "this is no number of people")
                .help("write `@approvers(\"2\")`"));
        }
        if independent.is_some_and(|value| !matches!(value, "" | "true")) {
            return Err(self
                .problem(file, "@independent", "this takes no value")
                .help("write it alone, or leave it out"));
        }
        if self.approval.is_none() && count.or(independent).is_some() {
            let written = if count.is_some() { "@approvers" } else { "@independent" };
            return Err(self.problem(file, written, format!("`{written}` needs `@approval` on the same rule")));
        }
        if self.approval.is_some() && self.policy.effect() == cedar_policy::Effect::Permit {
            let problem = self.problem(file, "@approval", "`@approval` on a `permit` would ask nobody");
            return Err(problem.help("put it on a `forbid`, which then asks instead of denying"));
        }
        Ok(())
    }
}
