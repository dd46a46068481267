//! The asker's rights, which travel with a call to a scoped tool. They come from the credential or the manifest.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::manifest::TargetKind;
use crate::text::{closest, quoted, suggestion};
use crate::{Attributes, Bundle, Call, Caller, Facts, Findings, Problem, Problems, Reason, Refusal, Target, Tool};

/// Binds the user's values, and names the tables that the statement reads.
pub(crate) fn inspect(
    bundle: &Bundle,
    tool: &Tool,
    call: &Call,
    facts: &Facts,
    findings: &mut Findings,
) -> Result<(), Refusal> {
    let Some(declared) = &tool.runs else {
        let is_personal =
            || bundle.manifest().upstream.get(tool.upstream.as_str()).is_some_and(|entry| entry.per_user().is_some());
        let nobody =
            || Refusal::new(Reason::ScopeUser, "This tool runs only as a named user, and your credential names none.");
        return if call.caller.user.is_none() && is_personal() { Err(nobody()) } else { Ok(()) };
    };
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
    findings.bound = match facts.attributes.get(&scope.attribute) {
        _ if scope.attribute == "groups" => {
            bundle.groups_of(user, &facts.attributes).into_iter().map(Value::from).collect()
        }
        given => given.cloned().unwrap_or_else(|| bundle.attribute(user, &scope.attribute)),
    };
    if findings.bound.is_empty() {
        return Err(refuse(format!("Your user has been given no {}.", quoted(&scope.attribute))));
    }
    // Asked about another's site, the source would say that nothing is there.
    let name = scope.column.as_deref().or_else(|| scope.attribute.strip_suffix('s'));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    match name.and_then(|name| call.arguments.get(name)).filter(|value| value.is_string() || value.is_number()) {
        Some(asked) if !findings.bound.iter().any(|own| text(own) == text(asked)) => {
            let own = crate::text::listed(
                findings.bound.iter().map(|own| own.as_str().map_or_else(|| own.to_string(), str::to_owned)),
            );
            Err(refuse(format!("That is none of your user's {}, which are: {own}.", quoted(&scope.attribute))))
        }
        _ => Ok(()),
    }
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

    /// A user's groups, by the manifest and by their credential.
    pub fn groups_of<'a>(&'a self, user: &str, attributes: &'a Attributes) -> BTreeSet<&'a str> {
        let own = self.manifest().user.get(user).into_iter().flat_map(|user| &user.groups).map(String::as_str);
        own.chain(attributes.get("groups").into_iter().flatten().filter_map(Value::as_str)).collect()
    }

    /// Whether a token may be issued for this caller with these attributes.
    pub fn check_credential(&self, caller: &Caller, attributes: &Attributes) -> Result<(), String> {
        self.check_caller(caller)?;
        let known = BTreeSet::from_iter(self.scope_attributes().chain(["groups"]));
        let is_plain = |value: &Value| value.is_number() || value.as_str().is_some_and(|text| !text.is_empty());
        match attributes.keys().find(|name| !known.contains(name.as_str())) {
            Some(name) => Err(format!("no tool is scoped by {}; {}", quoted(name), suggestion(name, known))),
            None if caller.user.as_ref().is_some_and(|user| user.is_empty() || user.contains('\0')) => {
                Err("the user's name is empty, or holds a NUL".to_owned())
            }
            None if caller.user.is_none() && !attributes.is_empty() => Err("attributes need a user".to_owned()),
            None if !attributes.values().flatten().all(is_plain) => {
                Err("an attribute holds text or numbers".to_owned())
            }
            None => Ok(()),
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
