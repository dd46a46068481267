//! The policy gate: Cedar rules over the call, its caller and its time.

mod context;
mod entities;
mod exact;
mod parse;
mod reads;
mod validate;

use std::sync::{Arc, OnceLock};

use cedar_policy::{AuthorizationError, Authorizer, Entities, PolicyId, PolicySet, Request};

use self::parse::Rule;
use self::reads::Reads;
use crate::scope::Grant;
use crate::text::{clipped, quoted};
use crate::{Bundle, Call, Decision, Findings, Moment, Problems, Reason, Refusal, Source, State, Tool};

/// Everything that a rule can see.
pub(crate) struct Inputs<'a> {
    pub bundle: &'a Bundle,
    pub grant: &'a Grant<'a>,
    pub call: &'a Call,
    pub findings: &'a Findings,
    pub state: &'a State,
    pub now: Moment,
}

pub(crate) struct Rules {
    /// With no rule file, the manifest alone decides.
    enforced: bool,
    rules: Vec<Rule>,
    /// Cedar's cost is linear in the rules, so each tool has a set of its own, made when it is first called.
    slices: Vec<OnceLock<Result<Slice, String>>>,
    entities: OnceLock<Result<Entities, String>>,
    authorizer: Authorizer,
}

struct Slice {
    sets: Sets,
    reads: Reads,
    action: cedar_policy::EntityUid,
    resource: cedar_policy::EntityUid,
    /// The same rules for a call with a number that Cedar cannot hold.
    exact: OnceLock<Result<exact::Rewritten, String>>,
}

#[derive(Default)]
struct Sets {
    main: PolicySet,
    approval: PolicySet,
}

impl Sets {
    fn add(&mut self, rule: &Rule, policy: cedar_policy::Policy) -> Result<(), String> {
        if rule.approval.is_some() { &mut self.approval } else { &mut self.main }
            .add(policy)
            .map_err(|error| error.to_string())
    }
}

pub(crate) fn judge(inputs: &Inputs<'_>, decision: &mut Decision) -> Result<(), Refusal> {
    let rules = &inputs.bundle.rules;
    if !rules.enforced {
        return Ok(());
    }
    let (sets, request) = rules.request(inputs).map_err(|fault| failure(None, &fault))?;
    let (allowed, matched) = rules.evaluate(inputs.bundle, &sets.main, &request, decision)?;
    if !allowed {
        return Err(denial(&matched));
    }
    // Only now, so that an approval never grants what nothing permits.
    if !sets.approval.is_empty() {
        let (_, asking) = rules.evaluate(inputs.bundle, &sets.approval, &request, decision)?;
        decision.asks.extend(asking.iter().map(|rule| rule.sentence("asks for one")));
    }
    Ok(())
}

impl Rules {
    pub fn parse(source: &Source, tools: usize, problems: &mut Problems) -> Self {
        Self {
            enforced: !source.rules.is_empty(),
            rules: parse::all(source, problems),
            slices: std::iter::repeat_with(OnceLock::new).take(tools).collect(),
            entities: OnceLock::new(),
            authorizer: Authorizer::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.rules.len()
    }

    fn applying_to<'a>(&'a self, tool: &'a Tool) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(move |rule| rule.applies_to(tool))
    }

    fn slice(&self, tool: &Tool) -> Result<&Slice, String> {
        let make = || {
            let (mut sets, mut reads) = (Sets::default(), Reads::default());
            for rule in self.applying_to(tool) {
                sets.add(rule, rule.policy.clone())?;
                reads.extend(&rule.conditions()?);
            }
            let (action, resource) = (entities::uid("Action", &tool.id)?, entities::uid("Tool", &tool.id)?);
            Ok(Slice { sets, reads, action, resource, exact: OnceLock::new() })
        };
        self.slices.get(tool.index).ok_or("no such tool")?.get_or_init(make).as_ref().map_err(String::clone)
    }

    fn request<'a>(&'a self, inputs: &Inputs<'_>) -> Result<(&'a Sets, Request), String> {
        let tool = inputs.grant.tool;
        let slice = self.slice(tool)?;
        let mut context = context::Builder::new(inputs, &slice.reads)?;
        let mut sets = &slice.sets;
        if context.inexact {
            let rewritten = slice.exact.get_or_init(|| exact::Rewritten::new(self.applying_to(tool)));
            let rewritten = rewritten.as_ref().map_err(String::clone)?;
            context.add(exact::ATTRIBUTE, rewritten.answers(inputs)?);
            sets = &rewritten.sets;
        }
        let principal = entities::principal(inputs.grant.standing.agent)?;
        let request = Request::new(principal, slice.action.clone(), slice.resource.clone(), context.finish()?, None);
        Ok((sets, request.map_err(|error| error.to_string())?))
    }

    /// Whether the set allows the request, and the rules that settled it.
    fn evaluate(
        &self,
        bundle: &Bundle,
        set: &PolicySet,
        request: &Request,
        decision: &mut Decision,
    ) -> Result<(bool, Vec<&Rule>), Refusal> {
        let entities =
            self.entities.get_or_init(|| entities::all(bundle)).as_ref().map_err(|fault| failure(None, fault))?;
        let response = self.authorizer.is_authorized(request, set, entities);
        // Cedar skips a rule that fails, even a `forbid`.
        let failures = response.diagnostics().errors().map(|AuthorizationError::PolicyEvaluationError(error)| error);
        if let Some((rule, error)) = failures
            .map(|error| (self.rule(error.policy_id()), error))
            .min_by_key(|(rule, _)| rule.map(|rule| rule.index))
        {
            decision.rules = rule.iter().map(|rule| Arc::clone(&rule.id)).collect();
            return Err(failure(rule, &error.inner().to_string()));
        }
        let mut matched: Vec<_> = response.diagnostics().reason().filter_map(|id| self.rule(id)).collect();
        matched.sort_by_key(|rule| rule.index);
        decision.rules.extend(matched.iter().map(|rule| Arc::clone(&rule.id)));
        Ok((response.decision() == cedar_policy::Decision::Allow, matched))
    }

    /// Inside Cedar, a rule goes by its index.
    fn rule(&self, id: &PolicyId) -> Option<&Rule> {
        self.rules.get(AsRef::<str>::as_ref(id).parse::<usize>().ok()?)
    }
}

fn denial(forbidding: &[&Rule]) -> Refusal {
    if forbidding.is_empty() {
        return Refusal::new(
            Reason::PolicyNoPermit,
            "No rule permits this call. Do the task another way, or tell the user.",
        );
    }
    let sentences: Vec<_> = forbidding.iter().take(5).map(|rule| rule.sentence("forbids this call")).collect();
    Refusal::new(Reason::PolicyForbid, format!("{} Do the task another way, or tell the user.", sentences.join(" ")))
}

fn failure(rule: Option<&Rule>, fault: &str) -> Refusal {
    let subject = rule.map_or_else(|| "The rules".to_owned(), |rule| format!("Rule {}", quoted(&rule.id)));
    let message = format!(
        "{subject} could not be evaluated for this call: {}. Try other values, or tell the user.",
        clipped(fault, 200)
    );
    Refusal::new(Reason::PolicyError, message)
}

impl std::fmt::Debug for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.rules.iter().map(|rule| &rule.id)).finish()
    }
}
