//! The policy gate: Cedar rules over the call, its caller and its time.

mod context;
mod entities;
mod exact;
mod literals;
mod memo;
mod narrow;
pub(crate) mod outline;
mod parse;
mod reads;
mod validate;
mod written;

use std::sync::{Arc, OnceLock};

use cedar_policy::{AuthorizationError, Authorizer, Entities, PolicyId, PolicySet, Request};

use self::memo::Memo;
pub(crate) use self::narrow::without_rules_for;
use self::parse::Rule;
use self::reads::Reads;
use crate::scope::Grant;
use crate::text::{clipped, quoted};
use crate::{Ask, Bundle, Call, Decision, Findings, Moment, Problems, Reason, Refusal, Risk, Source, State, Tool};

/// Everything that a rule can see.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub bundle: &'a Bundle,
    pub grant: &'a Grant<'a>,
    pub call: &'a Call,
    /// As they will be sent.
    pub arguments: &'a serde_json::Value,
    pub attributes: &'a crate::Attributes,
    pub findings: &'a Findings,
    pub state: &'a State,
    pub risk: Risk,
    pub now: Moment,
}

pub(crate) struct Rules {
    /// With no rule file, the manifest alone decides.
    enforced: bool,
    /// Only an editor's tools are judged.
    for_hooks: bool,
    rules: Vec<Rule>,
    /// Cedar's cost is linear in the rules, so each tool has a set of its own, made when it is first called.
    slices: Vec<OnceLock<Result<Slice, String>>>,
    entities: OnceLock<Result<Entities, String>>,
    authorizer: Authorizer,
}

struct Slice {
    sets: Sets,
    reads: Reads,
    memo: Memo,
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

/// What the rules say about one call.
#[derive(Default)]
struct Ruling {
    rules: Vec<Arc<str>>,
    asks: Vec<Ask>,
    refusal: Option<Refusal>,
}

/// Why the rules have nothing to say.
struct Fault {
    rule: Option<Arc<str>>,
    message: String,
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { rule: None, message }
    }
}

pub(crate) fn warm_up() {
    drop("@id(\"a\") permit (principal, action, resource);".parse::<PolicySet>());
    drop(entities::uid("Agent", ""));
}

pub(crate) fn judge(inputs: &Inputs<'_>, decision: &mut Decision) -> Result<(), Refusal> {
    let rules = &inputs.bundle.rules;
    if !rules.enforced {
        return Ok(());
    }
    let ruling = rules.slice(inputs.grant.tool).map_err(Fault::from).and_then(|slice| {
        let filled = slice
            .reads
            .members
            .get("args")
            .map(|reads| context::with_defaults(inputs.arguments, inputs.grant.tool.schema.shape(), reads));
        let inputs = Inputs { arguments: filled.as_deref().unwrap_or(inputs.arguments), ..*inputs };
        slice.memo.recall(&inputs, || rules.rule_on(slice, &inputs))
    });
    match ruling {
        Ok(ruling) => {
            decision.rules.clone_from(&ruling.rules);
            decision.asks.extend_from_slice(&ruling.asks);
            ruling.refusal.clone().map_or(Ok(()), Err)
        }
        Err(fault) => {
            decision.rules.extend(fault.rule.clone());
            Err(fault.refusal())
        }
    }
}

impl Rules {
    pub fn parse(source: &Source, tools: usize, for_hooks: bool, problems: &mut Problems) -> Self {
        Self {
            enforced: !source.rules.is_empty(),
            for_hooks,
            rules: parse::all(source, problems),
            slices: std::iter::repeat_with(OnceLock::new).take(tools).collect(),
            entities: OnceLock::new(),
            authorizer: Authorizer::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.rules.len()
    }

    pub fn may_ask(&self, tool: &Tool) -> bool {
        self.applying_to(tool).any(|rule| rule.approval.is_some())
    }

    /// Whom each `@approval` rule asks, with its file and its place there.
    pub fn quorums(&self) -> impl Iterator<Item = (&crate::manifest::Quorum, &str, std::ops::Range<usize>)> {
        self.rules.iter().filter_map(|rule| Some((rule.approval.as_ref()?, &*rule.file, rule.span.clone())))
    }

    fn applying_to<'a>(&'a self, tool: &'a Tool) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(move |rule| rule.applies_to(tool))
    }

    fn slice(&self, tool: &Tool) -> Result<&Slice, String> {
        let make = || {
            let (mut sets, mut reads, mut memo) = (Sets::default(), Reads::default(), Memo::default());
            for rule in self.applying_to(tool) {
                let tree = rule.tree()?;
                sets.add(rule, rule.policy.clone())?;
                tree.get("conditions").into_iter().for_each(|conditions| reads.extend(conditions));
                memo.add_rule(&tree);
            }
            let (action, resource) = (entities::uid("Action", &tool.id)?, entities::uid("Tool", &tool.id)?);
            Ok(Slice { sets, reads, memo, action, resource, exact: OnceLock::new() })
        };
        self.slices.get(tool.index).ok_or("no such tool")?.get_or_init(make).as_ref().map_err(String::clone)
    }

    fn rule_on(&self, slice: &Slice, inputs: &Inputs<'_>) -> Result<Ruling, Fault> {
        let (sets, request) = self.request(slice, inputs)?;
        let (allowed, mut matched) = self.evaluate(inputs.bundle, &sets.main, &request)?;
        let mut ruling = Ruling { refusal: (!allowed).then(|| denial(&matched)), ..Ruling::default() };
        // Only after an allow, so that an approval never grants what nothing permits.
        if allowed && !sets.approval.is_empty() {
            let (_, asking) = self.evaluate(inputs.bundle, &sets.approval, &request)?;
            ruling.asks = asking.iter().filter_map(|rule| rule.ask()).collect();
            matched.extend(asking);
        }
        Ok(Ruling { rules: matched.iter().map(|rule| Arc::clone(&rule.id)).collect(), ..ruling })
    }

    fn request<'a>(&self, slice: &'a Slice, inputs: &Inputs<'_>) -> Result<(&'a Sets, Request), String> {
        let mut context = context::Builder::new(inputs, &slice.reads)?;
        let mut sets = &slice.sets;
        if context.inexact {
            let rewritten = slice.exact.get_or_init(|| exact::Rewritten::new(self.applying_to(inputs.grant.tool)));
            let rewritten = rewritten.as_ref().map_err(String::clone)?;
            context.add(exact::ATTRIBUTE, rewritten.answers(inputs)?);
            sets = &rewritten.sets;
        }
        let principal = entities::principal(inputs.grant.standing.agent)?;
        let request = Request::new(principal, slice.action.clone(), slice.resource.clone(), context.finish()?, None);
        Ok((sets, request.map_err(|error| error.to_string())?))
    }

    /// Whether the set allows the request, and the rules that settled it.
    fn evaluate(&self, bundle: &Bundle, set: &PolicySet, request: &Request) -> Result<(bool, Vec<&Rule>), Fault> {
        let entities = self.entities.get_or_init(|| self.gather_entities(bundle)).as_ref().map_err(String::clone)?;
        let response = self.authorizer.is_authorized(request, set, entities);
        // Cedar skips a rule that fails, even a `forbid`.
        let failures = response
            .diagnostics()
            .errors()
            .map(|AuthorizationError::PolicyEvaluationError(error)| (self.rule(error.policy_id()), error));
        if let Some((rule, error)) = failures.min_by_key(|(rule, _)| rule.map(|rule| rule.index)) {
            return Err(Fault { rule: rule.map(|rule| Arc::clone(&rule.id)), message: error.inner().to_string() });
        }
        let mut matched: Vec<_> = response.diagnostics().reason().filter_map(|id| self.rule(id)).collect();
        matched.sort_by_key(|rule| rule.index);
        Ok((response.decision() == cedar_policy::Decision::Allow, matched))
    }

    /// A rule reaches a tool only as the one that is called, or by naming it.
    fn gather_entities(&self, bundle: &Bundle) -> Result<Entities, String> {
        let named =
            Vec::from_iter(self.rules.iter().filter(|_| self.for_hooks).flat_map(|rule| rule.policy.entity_literals()));
        let is_editors = |tool: &Tool| {
            bundle.manifest().upstream.get(tool.upstream.as_str()).is_some_and(|upstream| upstream.editor)
        };
        entities::all(bundle, |tool| {
            !self.for_hooks || is_editors(tool) || named.iter().any(|uid| uid.id().unescaped() == &*tool.id)
        })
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

impl Fault {
    fn refusal(&self) -> Refusal {
        let subject = self.rule.as_ref().map_or_else(|| "The rules".to_owned(), |id| format!("Rule {}", quoted(id)));
        let cause = clipped(&self.message, 200);
        Refusal::new(
            Reason::PolicyError,
            format!("{subject} could not be evaluated for this call: {cause}. Try other values, or tell the user."),
        )
    }
}

impl std::fmt::Debug for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.rules.iter().map(|rule| &rule.id)).finish()
    }
}
