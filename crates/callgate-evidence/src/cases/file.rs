//! Reads a file of cases, and checks every name in it against the bundle.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;

use callgate_policy::manifest::{Label, Span, from_toml};
use callgate_policy::text::{quoted, suggestion};
use callgate_policy::{Bundle, Call, Caller, Method, Problem, Problems, Reason, ToolRef, json};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

use super::case::{Case, Expected, Outcome, Step, Word};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    #[serde(default)]
    case: Vec<Spanned<Written>>,
}

/// A case of one call, a case with its calls, or one of those calls.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    name: Option<String>,
    agent: Option<Spanned<String>>,
    user: Option<String>,
    task: Option<Spanned<String>>,
    time: Option<Spanned<toml::Value>>,
    call: Vec<Spanned<Written>>,
    wait: Option<Span>,
    elevate: Option<Span>,
    labels: BTreeSet<Label>,
    tool: Option<Spanned<String>>,
    arguments: Option<Spanned<toml::Value>>,
    approve: Option<Spanned<toml::Value>>,
    result: Option<Spanned<toml::Value>>,
    rows: Option<Spanned<u16>>,
    repeat: Option<NonZeroU16>,
    expect: Option<Word>,
    reason: Option<Spanned<Reason>>,
    rule: Option<Spanned<String>>,
    outcome: Option<Spanned<Outcome>>,
    masked: Option<Vec<Spanned<String>>>,
}

struct Reader<'a> {
    bundle: &'a Bundle,
    file: &'a str,
    text: &'a str,
    /// Where each line starts.
    lines: Vec<usize>,
}

pub(super) fn parse(bundle: &Bundle, file: &str, text: &str) -> Result<Vec<Case>, Problems> {
    let lines = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let (reader, mut cases, mut problems) = (Reader { bundle, file, text, lines }, Vec::new(), Vec::new());
    for case in from_toml::<Cases>(file, text)?.case {
        match reader.case(case.span(), case.into_inner()) {
            Ok(case) => cases.push(case),
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() { Ok(cases) } else { Err(Problems(problems)) }
}

impl Reader<'_> {
    fn case(&self, span: Range<usize>, mut case: Written) -> Result<Case, Problem> {
        let name = case.name.take().ok_or_else(|| self.fault(span.clone(), "this case has no `name`"))?;
        let (line, calls) = (self.line(&span), std::mem::take(&mut case.call));
        if calls.is_empty() {
            return Ok(Case { name, line, steps: vec![self.step(span, case)?] });
        }
        let (agent, user, task, mut time) = (case.agent.take(), case.user.take(), case.task.take(), case.time.take());
        if case != Written::default() {
            let help = "with [[case.call]], the case itself takes only `name`, `agent`, `user`, `task` and `time`";
            return Err(self.fault(span, "this case has a key that belongs to one of its calls").help(help));
        }
        let steps = calls.into_iter().map(|call| {
            let (span, mut call) = (call.span(), call.into_inner());
            if call.name.is_some() || !call.call.is_empty() {
                return Err(self.fault(span, "a call has no `name` and no calls of its own"));
            }
            // A task belongs to one agent.
            call.task = call.task.or_else(|| task.clone().filter(|_| call.agent.is_none()));
            (call.agent, call.user) = (call.agent.or_else(|| agent.clone()), call.user.or_else(|| user.clone()));
            call.time = call.time.or(time.take());
            self.step(span, call)
        });
        Ok(Case { name, line, steps: steps.collect::<Result<_, _>>()? })
    }

    fn step(&self, span: Range<usize>, step: Written) -> Result<Step, Problem> {
        let lacks = |key| self.fault(span.clone(), format!("this call has no `{key}`"));
        let decision =
            step.expect.ok_or_else(|| lacks("expect").help("add `expect = \"allow\"`, \"deny\" or \"pending\""))?;
        let (agent, id) =
            (step.agent.as_ref().ok_or_else(|| lacks("agent"))?, step.tool.as_ref().ok_or_else(|| lacks("tool"))?);
        let reason = step.reason.as_ref().map(|reason| *reason.get_ref());
        let task = step.task.as_ref().map(|task| task.get_ref().clone()).filter(|task| !task.is_empty());
        let caller =
            Caller { agent: agent.get_ref().clone(), user: step.user.clone().filter(|user| !user.is_empty()), task };
        // A mistyped name would be denied, and so pass for the wrong reason.
        if let Err(fault) = self.bundle.check_caller(&caller)
            && reason != Some(Reason::ScopeCaller)
        {
            let at = step.task.as_ref().filter(|_| self.bundle.agent(&caller.agent).is_some()).unwrap_or(agent);
            return Err(self.fault(at.span(), fault.replace("--user", "`user`")));
        }
        let tool = self.bundle.tool(id.get_ref());
        if !matches!(reason, Some(Reason::ScopeTool | Reason::ScopeCaller)) {
            self.known(id, "tool", self.bundle.tools().iter().map(|tool| &*tool.id))?;
        }
        step.rule.iter().try_for_each(|id| self.known(id, "rule", self.bundle.outline().map(|rule| rule.id)))?;
        step.masked
            .iter()
            .flatten()
            .try_for_each(|class| self.known(class, "class", self.bundle.manifest().classes()))?;
        let outcome = step.outcome.as_ref().map(|outcome| *outcome.get_ref());
        if let Some(reason) = step.reason.as_ref().filter(|_| outcome != Some(Outcome::Withheld))
            && reason.get_ref().word() != decision.as_str()
        {
            return Err(self.fault(
                reason.span(),
                format!("this reason goes with `{}`, not `{decision}`", reason.get_ref().word()),
            ));
        }
        let result = self.result(&step, tool.is_some_and(|tool| tool.runs.is_some()))?;
        if result.is_some() && tool.is_some_and(|tool| tool.in_process) {
            return Err(
                self.fault(id.span(), "this tool runs in its caller's process, so callgate never sees its result")
            );
        }
        if result.is_none() && (outcome.is_some() || step.masked.is_some()) {
            return Err(lacks("result").help("`outcome` and `masked` are about a `result`, or `rows`"));
        }
        let relayed = tool.is_some_and(|tool| tool.method != Method::CallTool);
        let tool = if relayed { ToolRef::Relay(id.get_ref().clone()) } else { ToolRef::Id(id.get_ref().clone()) };
        let arguments = step.arguments.as_ref().map(|arguments| self.arguments(arguments)).transpose()?;
        let masked = step.masked.map(|classes| classes.into_iter().map(Spanned::into_inner).collect());
        Ok(Step {
            line: self.line(&span),
            call: Call::new(Arc::new(caller), tool, arguments),
            time: step.time.map(|time| self.time(&time)).transpose()?,
            wait: step.wait,
            elevate: step.elevate,
            labels: step.labels,
            approve: step.approve.map(|approve| self.approvers(&approve)).transpose()?.flatten(),
            result,
            repeat: step.repeat.map_or(1, |times| times.get().into()),
            expected: Expected { decision, reason, rule: step.rule.map(Spanned::into_inner), outcome, masked },
        })
    }

    fn known<'a>(
        &self,
        name: &Spanned<String>,
        what: &str,
        mut all: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), Problem> {
        let (choices, text) = (all.clone(), name.get_ref());
        let unknown =
            || self.fault(name.span(), format!("unknown {what} {}", quoted(text))).help(suggestion(text, choices));
        all.any(|known| known == text).then_some(()).ok_or_else(unknown)
    }

    fn arguments(&self, written: &Spanned<toml::Value>) -> Result<Value, Problem> {
        match written.get_ref() {
            toml::Value::String(text) => json::parse(text.as_bytes())
                .map_err(|error| self.fault(written.span(), format!("this text is not JSON: {error}"))),
            _ => self.json(written),
        }
    }

    /// A declared source says how many rows its result has.
    fn result(&self, step: &Written, of_source: bool) -> Result<Option<String>, Problem> {
        let value = match (&step.result, &step.rows) {
            (None, None) => return Ok(None),
            (Some(_), Some(rows)) => return Err(self.fault(rows.span(), "give `result` or `rows`, not both")),
            (None, Some(rows)) => Value::from_iter((1..=*rows.get_ref()).map(|row| json!({ "row": row }))),
            (Some(result), None) => self.json(result)?,
        };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (content, rows) = (json!([{ "type": "text", "text": text }]), value.as_array().map_or(1, Vec::len));
        let result = match value.get("content") {
            Some(Value::Array(_)) => value,
            _ if of_source => json!({ "content": content, "structuredContent": { "row_count": rows } }),
            _ => json!({ "content": content }),
        };
        Ok(Some(result.to_string()))
    }

    fn json(&self, written: &Spanned<toml::Value>) -> Result<Value, Problem> {
        to_json(written.get_ref()).ok_or_else(|| self.fault(written.span(), "JSON has no `inf` or `nan`"))
    }

    fn time(&self, written: &Spanned<toml::Value>) -> Result<Timestamp, Problem> {
        let time = self.json(written)?.as_str().and_then(|text| text.parse().ok());
        time.ok_or_else(|| {
            self.fault(written.span(), "this is no time with an offset")
                .help("write 2027-01-04T10:00:00Z, or 2027-01-04T11:00:00+01:00")
        })
    }

    fn approvers(&self, written: &Spanned<toml::Value>) -> Result<Option<Vec<String>>, Problem> {
        let names = |names: &Vec<toml::Value>| names.iter().map(|name| name.as_str().map(str::to_owned)).collect();
        match written.get_ref() {
            toml::Value::Boolean(approves) => Some(approves.then(Vec::new)),
            toml::Value::Array(list) if !list.is_empty() => Option::map(names(list), Some),
            _ => None,
        }
        .ok_or_else(|| self.fault(written.span(), "write `approve = true`, or who does: [\"ewa\"]"))
    }

    fn line(&self, span: &Range<usize>) -> usize {
        self.lines.partition_point(|start| *start <= span.start)
    }

    fn fault(&self, span: Range<usize>, message: impl Into<String>) -> Problem {
        Problem::new(self.file, self.text, span, message)
    }
}

fn to_json(value: &toml::Value) -> Option<Value> {
    Some(match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => serde_json::Number::from_f64(*number)?.into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        toml::Value::Table(members) => {
            members.iter().map(|(key, value)| Some((key.clone(), to_json(value)?))).collect::<Option<_>>()?
        }
    })
}
