//! Writes recorded decisions as a case, and runs it to see that it is true to them.

use callgate_ledger::record::Status;
use callgate_policy::text::{clock, visible};
use callgate_policy::{Bundle, Reason, RuleKind};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::disguise::Disguise;
use crate::Recorded;
use crate::draft::{key, string};

pub struct Captured {
    pub text: String,
    /// Why the case does not pass, if so.
    pub fault: Option<String>,
}

/// `calls` are in the order of the log.
pub fn capture(bundle: &Bundle, calls: &[Recorded]) -> Captured {
    let attempt = |follow_links| {
        let text = Writer { bundle, disguise: Disguise::new(bundle, follow_links), text: String::new() }.case(calls);
        let fault = match super::run(bundle, "the case", &text) {
            Err(problems) => problems.0.first().map(|problem| problem.message.clone()),
            Ok(verdicts) => verdicts.into_iter().find_map(|verdict| {
                let (failure, call) =
                    (verdict.failure?, calls.get(usize::try_from(verdict.calls).ok()?.checked_sub(1)?)?);
                Some(format!("record {} was {}, and the case gets {}", call.id, failure.expected, failure.got))
            }),
        };
        Captured { text, fault }
    };
    // A case follows no link, so where one decided the call, the case names where it led.
    let as_given = attempt(false);
    as_given.fault.as_ref().map(|_| attempt(true)).filter(|followed| followed.fault.is_none()).unwrap_or(as_given)
}

struct Writer<'a> {
    bundle: &'a Bundle,
    disguise: Disguise<'a>,
    text: String,
}

impl Writer<'_> {
    fn case(mut self, calls: &[Recorded]) -> String {
        let Some(first) = calls.first() else { return self.text };
        let name = match calls.len() {
            1 => format!(
                "{}: {} (record {})",
                first.tool.as_deref().unwrap_or("an unknown tool"),
                first.reason,
                first.id
            ),
            more => format!("a session of {more} calls from record {}", first.id),
        };
        self.text.push_str("[[case]]\n");
        self.put("name", &string(&name));
        self.caller(first, false);
        let now = first.payload.now.unix_ms;
        self.put("time", &Timestamp::from_millisecond(now).map_or_else(|_| clock(now), |time| time.to_string()));
        for (at, call) in calls.iter().enumerate() {
            let earlier = calls.get(..at).unwrap_or_default();
            if calls.len() > 1 {
                self.text.push_str("\n[[case.call]]\n");
            }
            if call.payload.call.caller != first.payload.call.caller {
                self.caller(call, true);
            }
            self.circumstances(call, earlier);
            self.call(call, calls.len() > 1);
        }
        self.text
    }

    fn caller(&mut self, call: &Recorded, overrides: bool) {
        let caller = &call.payload.call.caller;
        self.put("agent", &string(&caller.agent));
        let user = caller.user.as_deref().map(|name| self.disguise.user(name)).or_else(|| overrides.then(String::new));
        user.inspect(|user| self.put("user", &string(user)));
        caller.task.iter().for_each(|task| self.put("task", &string(task)));
    }

    /// What has happened to the session that the calls of the case do not show.
    fn circumstances(&mut self, call: &Recorded, earlier: &[Recorded]) {
        let (now, state) = (call.payload.now.unix_ms, call.payload.state.at(call.payload.now));
        let span = |millis| string(&format!("{:#}", SignedDuration::from_millis(millis)));
        if let Some(waited) = earlier.last().map(|last| now - last.payload.now.unix_ms).filter(|waited| *waited > 0) {
            self.put("wait", &span(waited));
        }
        let last = earlier.iter().rfind(|last| last.payload.call.caller == call.payload.call.caller);
        let known = last.and_then(|last| last.payload.state.elevated_until_ms);
        state
            .elevated_until_ms
            .filter(|until| known != Some(*until))
            .inspect(|until| self.put("elevate", &span(until - now)));
        let exposed = |last: &Recorded| last.outcome.as_ref().is_some_and(|outcome| outcome.findings.exposes);
        if !state.labels.is_empty() && last.is_none_or(exposed) {
            self.put("labels", &inline(&serde_json::json!(state.labels)).unwrap_or_default());
        }
    }

    fn call(&mut self, call: &Recorded, with_result: bool) {
        // Text that is no tool's name is the caller's own, and may hold anything.
        self.put("tool", &string(call.tool.as_deref().unwrap_or("unknown")));
        let arguments = self.disguise.arguments(call);
        if arguments.as_object().is_none_or(|members| !members.is_empty()) {
            let json = arguments.to_string();
            let is_plain = !json.contains('\'') && visible(&json) == json;
            let as_json = || if is_plain { format!("'{json}'") } else { string(&json) };
            self.put("arguments", &inline(&arguments).filter(|_| arguments.is_object()).unwrap_or_else(as_json));
        }
        if call.approved {
            self.put("approve", "true");
        }
        let counted = call.outcome.as_ref().filter(|outcome| with_result && outcome.findings.sensitive);
        let rows = counted.map(|outcome| outcome.findings.cut_from.unwrap_or(outcome.findings.rows));
        rows.inspect(|rows| self.put("rows", &(*rows).min(u16::MAX.into()).to_string()));
        self.put("expect", &string(call.reason.word()));
        if !matches!(call.reason, Reason::Allowed | Reason::ApprovalPending) {
            self.put("reason", &string(call.reason.as_str()));
        }
        // A rule's place, unlike its `@id`, changes with every edit above it.
        let mut rules = self.bundle.outline().filter(|rule| rule.is_named() && rule.kind != RuleKind::Permit);
        rules
            .find(|rule| call.rules.iter().any(|id| **id == *rule.id))
            .inspect(|rule| self.put("rule", &string(rule.id)));
        match counted.map(|outcome| (outcome.status, outcome.reason)) {
            Some((Status::Cut, _)) => self.put("outcome", "\"cut\""),
            Some((Status::Withheld, Some(Reason::DlpBudget))) => self.put("outcome", "\"withheld\""),
            _ => {}
        }
    }

    fn put(&mut self, key: &str, value: &str) {
        self.text.extend([key, " = ", value, "\n"]);
    }
}

/// Nothing for what TOML cannot hold exactly: a null, a fraction or a very large number.
fn inline(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.as_i64()?.to_string(),
        Value::String(text) => string(text),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Object(members) if members.is_empty() => "{}".to_owned(),
        Value::Object(members) => {
            let pairs = members.iter().map(|(name, value)| Some(format!("{} = {}", key(name), inline(value)?)));
            format!("{{ {} }}", pairs.collect::<Option<Vec<_>>>()?.join(", "))
        }
    })
}
