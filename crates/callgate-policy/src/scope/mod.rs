//! The scope gate: the tool, and everything that its arguments point at, must be on the agent's and the task's lists.

pub(crate) mod emails;
pub(crate) mod grants;
pub(crate) mod hosts;
pub(crate) mod limits;
pub(crate) mod lists;
pub(crate) mod need;
pub(crate) mod paths;
pub(crate) mod protected;
pub(crate) mod relayed;
pub(crate) mod shell;
mod sql;
pub(crate) mod sweeps;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::lists::Scope;
use crate::bundle::TargetField;
use crate::manifest::{Effect, TargetKind};
use crate::text::quoted;
use crate::{Agent, Bundle, Call, Caller, Facts, Findings, Frozen, Method, Reason, Refusal, Tool, ToolRef};

/// The most targets that one call may name.
pub const MAX_TARGETS: usize = 10_000;

/// One thing that a call points at, in the form in which it was judged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub kind: TargetKind,
    pub field: String,
    pub value: String,
}

/// A caller's standing in a bundle.
#[derive(Clone, Copy)]
pub(crate) struct Standing<'a> {
    pub agent: &'a Agent,
    task: Option<&'a Scope>,
}

/// Proof that a caller may use a tool.
pub(crate) struct Grant<'a> {
    pub standing: Standing<'a>,
    pub tool: &'a Tool,
}

impl<'a> Standing<'a> {
    pub fn of(bundle: &'a Bundle, caller: &Caller) -> Result<Self, Refusal> {
        let refuse =
            |what: String| Refusal::new(Reason::ScopeCaller, format!("{what} Ask the operator for a new credential."));
        let agent = bundle
            .agent(&caller.agent)
            .ok_or_else(|| refuse(format!("There is no agent {}.", quoted(&caller.agent))))?;
        if agent.require_user && caller.user.is_none() {
            return Err(refuse("This agent acts only for a named user.".to_owned()));
        }
        let task = |name: &String| {
            agent.tasks.get(name).ok_or_else(|| refuse(format!("This agent has no task {}.", quoted(name))))
        };
        Ok(Self { agent, task: caller.task.as_ref().map(task).transpose()? })
    }

    pub fn has(self, tool: &Tool) -> bool {
        self.scopes().all(|scope| scope.tools.contains(&tool.index))
    }

    pub fn has_table(self, table: &str) -> bool {
        lists::admit(self.scopes(), |scope| &scope.tables, table, |list| list.admits_table(table, None)).is_ok()
    }

    pub fn has_every_host(self) -> bool {
        self.agent.scope.hosts.is_some() && self.scopes().flat_map(|scope| &scope.hosts).all(|hosts| hosts.is_open())
    }

    /// The task's scope, or else the agent's.
    pub fn narrowest(self) -> &'a Scope {
        self.task.unwrap_or(&self.agent.scope)
    }

    fn scopes(self) -> impl Iterator<Item = &'a Scope> + Clone {
        std::iter::once(&self.agent.scope).chain(self.task)
    }
}

pub(crate) fn grant<'a>(bundle: &'a Bundle, call: &Call) -> Result<Grant<'a>, Refusal> {
    let standing = Standing::of(bundle, &call.caller)?;
    if call.claims.agent.as_ref().is_some_and(|agent| *agent != call.caller.agent) {
        let message = "The request names another agent than its credential does. Leave `agent` out.";
        return Err(Refusal::new(Reason::ScopeCaller, message));
    }
    let tool = match &call.tool {
        ToolRef::Id(id) => bundle.tool(id).filter(|tool| tool.method == Method::CallTool && standing.has(tool)),
        ToolRef::Relay(id) => bundle.tool(id).filter(|tool| tool.method != Method::CallTool && standing.has(tool)),
        ToolRef::Name(name) => {
            // A name that two tools share means neither.
            let mut named = bundle.tools_named(name).filter(|tool| standing.has(tool));
            named.next().filter(|_| named.next().is_none())
        }
    };
    let unavailable =
        || Refusal::new(Reason::ScopeTool, "This tool is not available to you. Use one from your tool list.");
    Ok(Grant {
        standing,
        tool: tool.filter(|tool| !call.claims.only_reads || tool.only_reads()).ok_or_else(unavailable)?,
    })
}

/// A frozen tool that the caller does not have is refused like any other that it does not have.
pub(crate) fn unfrozen_grant<'a>(
    bundle: &'a Bundle,
    call: &Call,
    frozen: Option<Frozen>,
) -> Result<Grant<'a>, Refusal> {
    match (grant(bundle, call), frozen) {
        (granted, None) | (granted @ Err(_), Some(Frozen::Tool)) => granted,
        (_, Some(what)) => Err(Refusal::new(
            Reason::ScopeFrozen,
            format!("An operator has frozen this {what}. Stop, and tell the user."),
        )),
    }
}

pub(crate) fn inspect(bundle: &Bundle, grant: &Grant<'_>, arguments: &Value, facts: &Facts) -> Findings {
    if grant.tool.method != Method::CallTool {
        return Findings { scope: relayed::inspect(bundle, grant, arguments, facts).err(), ..Findings::default() };
    }
    let mut inspection = Inspection { bundle, grant, facts, targets: Vec::new(), sql: Vec::new(), shell: None };
    let (scope, effective) = match inspection.run(arguments) {
        Ok(effective) => (None, effective),
        Err(refusal) => (Some(refusal), None),
    };
    Findings {
        scope,
        targets: inspection.targets,
        sql: inspection.sql,
        shell: inspection.shell,
        effective,
        ..Findings::default()
    }
}

struct Inspection<'a> {
    bundle: &'a Bundle,
    grant: &'a Grant<'a>,
    facts: &'a Facts,
    targets: Vec<Target>,
    sql: Vec<callgate_sql::Analysis>,
    shell: Option<Box<shell::ShellFindings>>,
}

impl Inspection<'_> {
    /// Judges every target, and returns the arguments to send if they differ from the given ones.
    fn run(&mut self, given: &Value) -> Result<Option<Value>, Refusal> {
        let tool = self.grant.tool;
        let arguments = tool.with_target_defaults(given);
        let mut effective = matches!(arguments, Cow::Owned(_)).then(|| arguments.as_ref().clone());
        let mut count = 0;
        for field in tool.target_fields() {
            let unreadable = |message: String| Refusal::new(Reason::ScopeTarget, message);
            for (place, value) in field.field.values(&arguments, tool.schema.shape().cut).map_err(unreadable)? {
                count += value
                    .as_str()
                    .filter(|_| field.kind == TargetKind::Email)
                    .map_or(1, |text| text.matches('@').count().max(1));
                if count > MAX_TARGETS {
                    return Err(unreadable(format!("This call has more than {MAX_TARGETS} targets. Split it.")));
                }
                let text = match (value, field.kind) {
                    (Value::String(text), _) if field.declared || !text.is_empty() => text,
                    (Value::Number(number), TargetKind::Name) => number.as_str(),
                    _ if !field.declared => continue,
                    _ => return Err(unreadable(format!("{} must be a string.", quoted(&place.to_string())))),
                };
                let name = place.to_string();
                let replacement =
                    self.judge(field, &name, text, &arguments).map_err(|refusal| refusal.about(&quoted(&name)))?;
                if let Some(replacement) = replacement.filter(|replacement| replacement != text)
                    && let Some(slot) = place.get_mut(effective.get_or_insert_with(|| arguments.as_ref().clone()))
                {
                    *slot = replacement.into();
                }
            }
        }
        if let Some(script) = tool.intake(&arguments) {
            let mut found = self.shell.take().unwrap_or_default();
            self.operands("files", &script, &mut found).map_err(|refusal| refusal.about("This call"))?;
            self.shell = Some(found);
        }
        self.check_omitted_path().map(|()| effective)
    }

    /// A read that is told no place looks where its server started, or wherever that pleases.
    fn check_omitted_path(&self) -> Result<(), Refusal> {
        let tool = self.grant.tool;
        let omitted = tool.declared.iter().find(|target| target.kind == TargetKind::Path).filter(|_| {
            tool.effect == Effect::Read
                && !tool.remote_paths
                && self.targets.iter().all(|target| target.kind != TargetKind::Path)
        });
        let Some(omitted) = omitted else { return Ok(()) };
        let here = crate::ResolvedPath::without_links(&self.bundle.site().dir);
        lists::admit(
            self.grant.standing.scopes(),
            |scope| &scope.paths,
            &here.real,
            |list| list.admits(&here.real, &here, false),
        )
        .map_err(|refusal| {
            refusal.about(&format!("{} is left out, so the place to look", quoted(&omitted.field.to_string())))
        })
    }

    /// A refusal's message continues a sentence that starts with the field's name.
    fn judge(
        &mut self,
        field: &TargetField,
        name: &str,
        text: &str,
        arguments: &Value,
    ) -> Result<Option<String>, Refusal> {
        let unreadable = |fault: &str| Refusal::new(Reason::ScopeTarget, format!("{fault}."));
        let scopes = self.grant.standing.scopes();
        let mut found = |value: &str| {
            self.targets.push(Target { kind: field.kind, field: name.to_owned(), value: value.to_owned() });
        };
        match field.kind {
            TargetKind::Path if self.grant.tool.remote_paths => {
                let path = paths::remote_path(text).map_err(unreadable)?;
                found(&path);
                lists::admit(
                    scopes,
                    |scope| &scope.paths,
                    &path,
                    |list| list.admits_remote(&path, self.grant.tool.displaces(field)),
                )?;
                Ok(Some(path))
            }
            TargetKind::Path => self.local_path(field, name, text),
            TargetKind::Url | TargetKind::Host => {
                let address = hosts::Address::parse(text, field.kind).map_err(unreadable)?;
                found(&address.judged());
                lists::admit(scopes, |scope| &scope.hosts, &address.origin(), |list| list.admits(&address))?;
                Ok(address.replacement(text))
            }
            TargetKind::Email => emails::addresses(text).map_err(unreadable)?.iter().try_fold(None, |_, address| {
                found(address);
                lists::admit(scopes.clone(), |scope| &scope.emails, address, |list| list.admits(address)).map(|()| None)
            }),
            TargetKind::Name => {
                found(text);
                lists::admit(scopes, |scope| &scope.names, text, |list| list.admits(text)).map(|()| None)
            }
            TargetKind::Sql => {
                let analysis = self.sql.push_mut(sql::read(text, self.grant.tool.data.sql.as_ref())?);
                let table =
                    |table: &String| Target { kind: TargetKind::Table, field: name.to_owned(), value: table.clone() };
                self.targets.extend(analysis.tables.iter().map(table));
                sql::judge(self.grant, analysis).map(|()| None)
            }
            TargetKind::Shell => self.shell(name, text, arguments).map(|()| None),
            TargetKind::Table => {
                found(text);
                lists::admit(scopes, |scope| &scope.tables, text, |list| list.admits_table(text, None)).map(|()| None)
            }
        }
    }

    fn local_path(&mut self, field: &TargetField, name: &str, text: &str) -> Result<Option<String>, Refusal> {
        let tool = self.grant.tool;
        let path = match self.facts.paths.get(text) {
            Some(Ok(path)) => path,
            Some(Err(_)) if !field.declared => return Ok(None),
            Some(Err(fault)) => return Err(Refusal::new(Reason::ScopeTarget, format!("cannot be resolved: {fault}."))),
            None => return Err(Refusal::new(Reason::ScopeTarget, "was not resolved.")),
        };
        let displaces = path.folder && tool.displaces(field);
        if !field.declared {
            return self.bundle.protected.check(path, tool.effect, displaces).map(|()| None);
        }
        let link = path.link.as_ref().filter(|_| tool.acts_on_links());
        let sent = link.unwrap_or(&path.real);
        self.targets.push(Target { kind: TargetKind::Path, field: name.to_owned(), value: sent.clone() });
        self.bundle.protected.check(path, tool.effect, displaces)?;
        // A tool that copies would follow the link, so where it leads must be granted too.
        let followed = link.filter(|_| tool.effect != Effect::Delete).map(|_| &path.real);
        for judged in std::iter::once(sent).chain(followed) {
            lists::admit(
                self.grant.standing.scopes(),
                |scope| &scope.paths,
                judged,
                |list| list.admits(judged, path, displaces),
            )?;
        }
        // To a tool that moves or copies, a final slash means "into this folder".
        Ok(Some(if text.ends_with('/') && !sent.ends_with('/') { format!("{sent}/") } else { sent.clone() }))
    }
}
