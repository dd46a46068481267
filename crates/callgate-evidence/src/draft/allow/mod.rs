//! Drafts the narrowest change that lifts one refusal.

mod advice;
mod condition;
mod rules;

use callgate_detect::Group;
use callgate_policy::manifest::Effect;
use callgate_policy::text::{listed, quoted};
use callgate_policy::{
    Bundle, Case, Decision, Facts, Findings, ListKey, Method, Need, Problems, Reason, Source, Tool, decide, inspect,
};

use super::Disk;
use super::edit::{Table, string};
use crate::cases::resolve_paths;
use crate::{Holder, Recorded};

/// The scope gate stops at the first target that it refuses, so a call with several takes a round for each.
const MAX_ROUNDS: usize = 10;

pub struct Exception {
    /// Under the bundle on disk, which may differ from the record.
    pub before: Decision,
    /// Or what to do instead.
    pub draft: Result<Draft, String>,
}

pub struct Draft {
    pub source: Source,
    /// What it adds, in words.
    pub grants: Vec<String>,
    pub decision: Decision,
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
        // For a tool that was not granted, neither the time nor the paths were looked up.
        facts.received_ms.get_or_insert(payload.now.unix_ms);
        let real = |path: &str| if recorded.site.dir == disk.site.dir { (disk.real)(path) } else { path.to_owned() };
        resolve_paths(&bundle, &payload.call, &mut facts, &real);
        let findings = inspect(&bundle, &payload.call, &facts);
        let (decision, _) = decide(&bundle, &Case { facts: &facts, findings: &findings, ..payload.case() });
        Ok(Self { recorded, bundle, facts, findings, decision })
    }

    fn lift(mut self, disk: Disk<'_>) -> Result<Draft, String> {
        let (reason, mut grants) = (self.decision.reason(), Vec::new());
        for _ in 0..MAX_ROUNDS {
            let mut source = self.bundle.source().clone();
            grants.extend(self.widen(&mut source)?);
            let broken = |problems| format!("the exception would keep the bundle from loading:\n\n{problems}");
            self = disk.load(&source).and_then(|_| Self::new(&source, disk, self.recorded)).map_err(broken)?;
            let asked_otherwise = reason == Reason::ApprovalPending && self.stopping_rules().next().is_none();
            if self.decision.reason() != reason || asked_otherwise {
                return Ok(Draft { source, grants, decision: self.decision });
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
        if read_only && tool.effect != Effect::Read {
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
}

fn append(source: &mut Source, path: &[&str], list: &str, values: &[String]) -> Result<(), String> {
    Table { text: &mut source.manifest, path }.append(list, values).ok_or_else(|| format!("`{list}` cannot be edited"))
}
