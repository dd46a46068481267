//! Holds what was counted against the bundle that was active last.

use std::cmp::Reverse;

use callgate_policy::{Bundle, ListKey, RuleKind};
use serde::Serialize;

use super::{Answers, Cause, RuleKey, Traces, Usage, grants_of};
use crate::traffic::as_clock;
use crate::{Coverage, Holder};

#[derive(Debug, Serialize)]
pub struct Report {
    pub policy_version: String,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// Allowed calls whose targets are unknown.
    pub without_payload: u64,
    pub rules: Vec<RuleUse>,
    pub asks: Vec<Asked>,
    pub callers: Vec<HolderUse>,
}

#[derive(Debug, Serialize)]
pub struct RuleUse {
    pub id: String,
    pub kind: RuleKind,
    pub hits: u64,
    #[serde(serialize_with = "as_clock")]
    pub last_hit: Option<i64>,
    /// When it came, if that is within the period.
    #[serde(serialize_with = "as_clock")]
    pub added: Option<i64>,
    /// When its text last changed, likewise.
    #[serde(serialize_with = "as_clock")]
    pub changed: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct Asked {
    /// `flow`, `risk`, `tool:` and a tool's id, or `rule:` and a rule's.
    pub cause: String,
    #[serde(flatten)]
    pub answers: Answers,
    pub routine: bool,
}

/// An agent's includes the calls of its tasks.
#[derive(Debug, Serialize)]
pub struct HolderUse {
    #[serde(flatten)]
    pub holder: Holder,
    pub decisions: u64,
    /// Rules that can concern its tools, and never matched a call of its.
    pub silent_rules: Vec<String>,
    pub unused: Vec<Unused>,
    /// Lists whose use cannot be told, for want of payloads.
    pub unknown: Vec<ListKey>,
}

#[derive(Debug, Serialize)]
pub struct Unused {
    pub list: ListKey,
    pub entry: String,
    #[serde(serialize_with = "as_clock")]
    pub added: Option<i64>,
}

impl Report {
    pub fn found_something(&self) -> bool {
        let idle =
            self.rules.iter().any(|rule| rule.hits == 0) || self.callers.iter().any(|caller| !caller.unused.is_empty());
        (idle && self.coverage.decisions > 0) || self.asks.iter().any(|ask| ask.routine)
    }
}

impl Usage {
    /// Fails, with the reason, if there is no bundle to report on.
    pub fn finish(self) -> Result<Report, String> {
        let active = self.traffic.activations.active().ok_or("this log names no bundle; is it an export?")?;
        let bundle =
            active.as_ref().as_ref().map_err(|fault| format!("the last activation cannot be read: {fault}"))?;
        let only = self.traffic.selection.agent.as_deref();
        only.map_or(Ok(()), |agent| crate::traffic::check_agent(bundle, agent))?;
        let holders: Vec<_> =
            Holder::all(bundle).filter(|holder| only.is_none_or(|only| holder.agent == only)).collect();
        let agents = || self.holders.iter().filter(|(holder, _)| holder.task.is_none());
        let concerned = only.and_then(|agent| bundle.grants(agent, None));
        let rules = bundle.outline().filter(|rule| concerned.is_none_or(|grants| rule.concerns(grants))).map(|rule| {
            let key = RuleKey::of(rule);
            let life = self.rules.get(&key);
            RuleUse {
                id: rule.id.to_owned(),
                kind: rule.kind,
                hits: agents().filter_map(|(_, traces)| traces.hits.get(&key)).sum(),
                last_hit: self.last_hits.get(&key).copied(),
                added: self.in_period(life.map(|life| life.since)),
                changed: self.in_period(life.filter(|life| life.changed > life.since).map(|life| life.changed)),
            }
        });
        Ok(Report {
            policy_version: bundle.version().to_string(),
            coverage: self.traffic.coverage.clone(),
            without_payload: self.without_payload,
            rules: rules.collect(),
            asks: self.asked(bundle),
            callers: holders.into_iter().map(|holder| self.holder_use(bundle, holder)).collect(),
        })
    }

    fn in_period(&self, unix_ms: Option<i64>) -> Option<i64> {
        unix_ms.filter(|unix_ms| self.traffic.coverage.from.is_some_and(|from| *unix_ms > from))
    }

    fn asked(&self, bundle: &Bundle) -> Vec<Asked> {
        let asked = self.asks.answers.iter().filter_map(|(cause, answers)| {
            let cause = match cause {
                Cause::Rule(key) => format!("rule:{}", bundle.outline().find(|rule| RuleKey::of(*rule) == *key)?.id),
                Cause::Tool(id) => format!("tool:{id}"),
                Cause::Shell => "shell".to_owned(),
                Cause::Flow => "flow".to_owned(),
                Cause::Risk => "risk".to_owned(),
            };
            Some(Asked { cause, answers: *answers, routine: answers.is_routine() })
        });
        let mut asked: Vec<_> = asked.collect();
        asked.sort_by_key(|asked| Reverse(asked.answers.requests));
        asked
    }

    fn holder_use(&self, bundle: &Bundle, holder: Holder) -> HolderUse {
        let none = Traces::default();
        let traces = self.holders.get(&holder).unwrap_or(&none);
        let silent = bundle.outline().filter(|rule| {
            holder.grants(bundle).is_some_and(|grants| rule.concerns(grants))
                && !traces.hits.contains_key(&RuleKey::of(*rule))
        });
        let (mut unused, mut unknown) = (Vec::new(), Vec::new());
        for (list, entry) in grants_of(bundle, &holder) {
            let entry = entry.to_owned();
            if traces.used.contains(&(list, entry.clone())) {
            } else if traces.blind.contains(&list) {
                unknown.push(list);
            } else {
                let added = self.in_period(self.granted.get(&(holder.clone(), list, entry.clone())).copied());
                unused.push(Unused { list, entry, added });
            }
        }
        unknown.dedup();
        let silent_rules = silent.map(|rule| rule.id.to_owned()).collect();
        HolderUse { holder, decisions: traces.decisions, silent_rules, unused, unknown }
    }
}
