//! Drafts the narrowest change that lifts one refusal.

use callgate_detect::Group;
use callgate_policy::text::{listed, quoted};
use callgate_policy::{
    Bundle, Case, Decision, Facts, Findings, ListKey, Method, Need, Problems, Reason, RuleKind, Source, Tool, decide,
    inspect,
};

use super::edit::{Table, string};
use super::{Disk, condition};
use crate::cases::resolve_paths;
use crate::{Holder, Recorded};

/// The scope gate stops at the first target that it refuses, so a call with several takes a round for each.
const MAX_ROUNDS: usize = 10;

pub struct Exception {
    /// Under the bundle on disk, which may differ from the record.
    pub before: Decision,
    /// The changed bundle, what it grants in words, and the decision under it. Otherwise why there is none.
    pub draft: Result<(Source, Vec<String>, Decision), String>,
}

struct Judged<'a> {
    recorded: &'a Recorded,
    bundle: Bundle,
    facts: Facts,
    findings: Findings,
    decision: Decision,
}

/// Fails if the bundle on disk does not load.
pub fn exception(source: &Source, disk: Disk<'_>, recorded: &Recorded) -> Result<Exception, Problems> {
    disk.load(source)?;
    let first = Judged::new(source, disk, recorded)?;
    Ok(Exception { before: first.decision.clone(), draft: first.lift(disk) })
}

impl<'a> Judged<'a> {
    fn new(source: &Source, disk: Disk<'_>, recorded: &'a Recorded) -> Result<Self, Problems> {
        let (bundle, payload) = (disk.at(source, &recorded.site)?, &recorded.payload);
        let mut facts = payload.facts.clone().into_owned();
        // The paths of a tool that was not granted were never resolved.
        let real = |path: &str| if recorded.site.dir == disk.site.dir { (disk.real)(path) } else { path.to_owned() };
        resolve_paths(&bundle, &payload.call, &mut facts, &real);
        let findings = inspect(&bundle, &payload.call, &facts);
        let (decision, _) = decide(&bundle, &Case { facts: &facts, findings: &findings, ..payload.case() });
        Ok(Self { recorded, bundle, facts, findings, decision })
    }

    fn lift(mut self, disk: Disk<'_>) -> Result<(Source, Vec<String>, Decision), String> {
        let (reason, mut grants) = (self.decision.reason(), Vec::new());
        for _ in 0..MAX_ROUNDS {
            let mut source = self.bundle.source().clone();
            grants.extend(self.widen(&mut source)?);
            let broken = |problems| format!("the exception would keep the bundle from loading:\n\n{problems}");
            self = disk.load(&source).and_then(|_| Self::new(&source, disk, self.recorded)).map_err(broken)?;
            let asked_otherwise = reason == Reason::ApprovalPending && self.stopping_rules().next().is_none();
            if self.decision.reason() != reason || asked_otherwise {
                return Ok((source, grants, self.decision));
            }
        }
        Err(format!("it would take more than {MAX_ROUNDS} exceptions, so write a pattern or a rule by hand"))
    }

    fn widen(&self, source: &mut Source) -> Result<Vec<String>, String> {
        use Reason as R;
        let tool = self.bundle.named_tool(&self.recorded.payload.call);
        match (self.decision.reason(), tool) {
            (R::ScopeTool, Some(tool)) if tool.method == Method::CallTool => self.add_tool(tool, source),
            (
                R::ScopePath | R::ScopeHost | R::ScopeEmail | R::ScopeName | R::ScopeTable | R::ScopeTarget,
                Some(tool),
            ) => self.add_entries(&Need::all(tool, &self.facts, &self.findings), source),
            (R::ScopeSqlFunction, Some(tool)) => self.add_functions(tool, source),
            (R::DlpSecret | R::DlpIdentity, Some(tool)) => self.accept(tool, source),
            (R::PolicyNoPermit, Some(tool)) => self.permit(tool, source),
            (R::PolicyForbid | R::ApprovalPending, Some(tool)) if self.stopping_rules().next().is_some() => {
                self.except(tool, source)
            }
            _ => Err(self.advice()),
        }
    }

    fn add_tool(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let agent = &self.recorded.payload.call.caller.agent;
        let read_only = self.bundle.manifest().agent.get(agent.as_str()).is_some_and(|agent| agent.read_only);
        if read_only && tool.effect != callgate_policy::manifest::Effect::Read {
            return Err(format!(
                "agent {} is `read_only`; give this work to another agent, or take that out",
                quoted(agent)
            ));
        }
        self.add_entries(&[Need::of_tool(tool)], source)
    }

    fn add_entries(&self, needs: &[Need<'_>], source: &mut Source) -> Result<Vec<String>, String> {
        let (caller, mut added) = (&self.recorded.payload.call.caller, Vec::new());
        for holder in Holder::of(&caller.agent, caller.task.as_deref()) {
            let Some(grants) = holder.grants(&self.bundle) else { continue };
            let inherited = |need: &Need<'_>| holder.task.is_some() && grants.entries(need.list()).is_none();
            let lacking = needs.iter().find(|need| !inherited(need) && grants.covering(**need).next().is_none());
            let Some(need) = lacking else { continue };
            let (list, value) = (need.list(), quoted(need.value));
            let entry = need.entry(self.bundle.site()).ok_or_else(|| match need.value {
                "*" if list == ListKey::Tables => {
                    "the statement can reach tables that it does not name; use a plain one".into()
                }
                _ => format!("no entry of `{list}` can name {value} alone, since it would be read as a pattern"),
            })?;
            if grants.entries(list).into_iter().flatten().any(|old| old == entry) {
                return Err(format!("{} is a link now, so an entry for it would grant another file", quoted(&entry)));
            }
            append(source, &holder.table(), list.as_str(), &[string(&entry)])?;
            added.push(format!("{} in `{list}` of {holder}", quoted(&entry)));
        }
        if added.is_empty() { Err(self.advice()) } else { Ok(added) }
    }

    fn add_functions(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let functions = || self.findings.sql.iter().flat_map(|sql| &sql.unlisted_functions);
        let names: Vec<_> = functions().map(|name| string(name)).collect();
        append(source, &["upstream", &tool.upstream], "sql_functions", &names)?;
        let names = listed(functions().map(|name| quoted(name)));
        Ok(vec![format!(
            "{names} for every agent that queries {}; make sure that it only reads",
            quoted(&tool.upstream)
        )])
    }

    fn accept(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let upstream = self.bundle.manifest().upstream.get(tool.upstream.as_str());
        let accepts = || {
            upstream
                .and_then(|upstream| upstream.tool.get(tool.own_name.as_str()))
                .into_iter()
                .flat_map(|tool| &tool.accepts)
        };
        let (detector, mut first) = (self.bundle.detector(), None);
        let _ = detector.scan_json(&self.recorded.payload.call.arguments.to_string(), &mut |hit| {
            let accepted = accepts().any(|exception| exception.get_ref().covers(hit.class, hit.path));
            if matches!(hit.group, Group::Secret | Group::Identity) && !accepted {
                let nameable =
                    !hit.path.is_empty() && !hit.path.iter().any(|key| key.contains('.') || key.contains(hit.value));
                first.get_or_insert((hit.class.to_owned(), nameable.then(|| hit.path.join("."))));
            }
            None
        });
        let Some((class, Some(field))) = first else {
            return Err("the value stands in no field that `accepts` can name".into());
        };
        let exception = format!("{{ class = {}, field = {} }}", string(&class), string(&field));
        append(source, &["upstream", &tool.upstream, "tool", &tool.own_name], "accepts", &[exception])?;
        Ok(vec![format!(
            "data of the class `{class}` in {} of {}, for every agent that has it",
            quoted(&field),
            quoted(&tool.id)
        )])
    }

    /// Last first, so that an edit moves no rule that is still to be edited.
    fn stopping_rules(&self) -> impl Iterator<Item = callgate_policy::RuleOutline<'_>> {
        let kind = if self.decision.reason() == Reason::PolicyForbid { RuleKind::Forbid } else { RuleKind::Approval };
        let matched = |id: &str| self.decision.rules.iter().any(|rule| **rule == *id);
        self.bundle.outline().rev().filter(move |rule| rule.kind == kind && matched(rule.id))
    }

    /// The tests of the agent and of the tool.
    fn head(&self, tool: &Tool) -> [String; 2] {
        let agent = condition::string(&self.recorded.payload.call.caller.agent);
        [format!("principal == Agent::{agent}"), format!("action == Action::{}", condition::string(&tool.id))]
    }

    fn except(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let mut lifted = Vec::new();
        for rule in self.stopping_rules() {
            let terms = condition::like(&self.bundle, &self.recorded.payload.call, &self.findings, &rule.reads())?;
            let terms = [vec![self.head(tool).join(" && ")], terms].concat().join(" &&\n    ");
            let end = rule.span().start + rule.text.rfind(';').unwrap_or(rule.text.len());
            let text = source.rules.get_mut(rule.file).ok_or("its rule file is missing")?;
            text.insert_str(end, &format!("\nunless {{\n    {terms}\n}}"));
            lifted.push(format!("an exception from rule {} for calls like this one", quoted(rule.id)));
        }
        Ok(lifted)
    }

    fn permit(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let terms = condition::like(&self.bundle, &self.recorded.payload.call, &self.findings, &[])?;
        let when =
            if terms.is_empty() { String::new() } else { format!("\nwhen {{\n    {}\n}}", terms.join(" &&\n    ")) };
        let file = self.bundle.outline().rev().find(|rule| rule.kind == RuleKind::Permit).map(|rule| rule.file);
        let (_, text) = (source.rules.iter_mut().find(|(name, _)| file.is_none_or(|file| file == *name)))
            .ok_or("there is no rule file")?;
        let (id, head) = (format!("allow-{}", self.recorded.id), self.head(tool).join(", "));
        let gap = if text.ends_with('\n') { "\n" } else { "\n\n" };
        text.push_str(&format!("{gap}@id({})\npermit ({head}, resource){when};\n", condition::string(&id)));
        Ok(vec![format!("a rule {} that permits calls like this one", quoted(&id))])
    }

    /// What to do where no narrow exception exists.
    fn advice(&self) -> String {
        use Reason as R;
        let (agent, reason) = (&self.recorded.payload.call.caller.agent, self.decision.reason());
        let is_declared = self.bundle.named_tool(&self.recorded.payload.call).is_some();
        let advice = match reason {
            R::Allowed => "it needs none",
            R::ScopeProtected => "nothing lets a tool reach callgate's own files; have it use another path",
            R::ScopeTool if !is_declared => {
                "no such tool is declared; declare it with its effect, and run `callgate pin`"
            }
            R::ScopeTool | R::ScopePath | R::ScopeHost | R::ScopeEmail | R::ScopeName | R::ScopeTable => {
                "a `!` entry excludes it, and an exclusion wins over every grant; narrow that entry by hand if it is too wide"
            }
            R::SchemaInvalid | R::SchemaUndeclared | R::ScopeTarget | R::ScopeSqlUnreadable | R::DlpUnreadable => {
                "the arguments are at fault; the agent should correct them, unless a limit in `params` is too tight"
            }
            R::ScopeSqlWrite => "this tool only reads; declare another, with `effect = \"write\"`, for such statements",
            R::ScopeCaller => "the manifest has no such caller; add it, or issue a token for one that it has",
            R::PolicyError => "a rule fails for this call; correct the rule",
            R::ApprovalPending => {
                "no rule asks, and the other reasons hold for every call; `callgate approvals approve ID --for 1h` covers these targets for a while"
            }
            _ => {
                return crate::explain::remedy_for(reason, agent, self.recorded.tool.as_deref())
                    .unwrap_or_else(|| "the agent should do as it was told, and call again".to_owned());
            }
        };
        advice.to_owned()
    }
}

fn append(source: &mut Source, path: &[&str], list: &str, values: &[String]) -> Result<(), String> {
    Table { text: &mut source.manifest, path }.append(list, values).ok_or_else(|| format!("`{list}` cannot be edited"))
}
