//! The asker's rights, which travel with a call to a scoped tool. They come from the credential or the manifest.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::manifest::TargetKind;
use crate::text::{closest, quoted};
use crate::{Attributes, Bundle, Call, Facts, Findings, Problem, Problems, Reason, Refusal, Target, Tool};

/// Binds the user's values, and names the tables that the statement reads.
pub(crate) fn inspect(
    bundle: &Bundle,
    tool: &Tool,
    call: &Call,
    facts: &Facts,
    findings: &mut Findings,
) -> Result<(), Refusal> {
    let Some(declared) = &tool.runs else { return Ok(()) };
    let table = |name: &String| Target { kind: TargetKind::Table, field: "statement".to_owned(), value: name.clone() };
    findings.targets.extend(declared.tables.iter().map(table));
    let Some(scope) = &declared.scope else { return Ok(()) };
    let refuse = |why: String| {
        Refusal::new(Reason::ScopeUser, format!("{why} This says nothing about the data. Tell the user."))
    };
    let user = call
        .caller
        .user
        .as_deref()
        .ok_or_else(|| refuse("This tool answers only for a named user, and your credential names none.".into()))?;
    findings.bound =
        facts.attributes.get(&scope.attribute).cloned().unwrap_or_else(|| bundle.attribute(user, &scope.attribute));
    if findings.bound.is_empty() {
        return Err(refuse(format!("Your user has been given no {}.", quoted(&scope.attribute))));
    }
    Ok(())
}

/// Returns warnings of attributes that no tool is scoped by. One that looks like a misspelling is a fault.
pub(crate) fn check_attributes(bundle: &Bundle, problems: &mut Problems) -> Vec<Problem> {
    let (known, mut warnings) = (bundle.scope_attributes().chain(["groups"]).collect::<BTreeSet<_>>(), Vec::new());
    for (user, name) in
        bundle.manifest().user.iter().flat_map(|(user, entry)| entry.attributes.keys().map(move |name| (user, name)))
    {
        let problem =
            || bundle.file().problem(user.span(), format!("no tool is scoped by this user's {}", quoted(name)));
        match closest(name, known.iter().copied()) {
            _ if known.contains(name.as_str()) => {}
            Some(meant) => problems.push(problem().help(format!("did you mean {}?", quoted(meant)))),
            None => warnings.push(problem()),
        }
    }
    warnings
}

impl Bundle {
    /// What the manifest says of a user.
    pub fn attribute(&self, user: &str, name: &str) -> Vec<Value> {
        match self.manifest().user.get(user) {
            Some(user) if name == "groups" => user.groups.iter().map(|group| group.as_str().into()).collect(),
            user => user.and_then(|user| user.attributes.get(name)).map(|values| values.0.clone()).unwrap_or_default(),
        }
    }

    /// Those of a user's that some tool is scoped by.
    pub fn attributes_of(&self, user: &str) -> Attributes {
        let all = self.scope_attributes().map(|name| (name.to_owned(), self.attribute(user, name)));
        all.filter(|(_, values)| !values.is_empty()).collect()
    }

    /// The attributes that some tool is scoped by.
    pub fn scope_attributes(&self) -> impl Iterator<Item = &str> + Clone {
        self.tools().iter().filter_map(|tool| Some(tool.runs.as_ref()?.scope.as_ref()?.attribute.as_str()))
    }
}
