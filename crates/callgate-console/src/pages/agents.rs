//! Agents with their risk, and what is frozen.

use askama::Template;
use callgate_evidence::{Bucket, History};
use callgate_ledger::{CallerState, Freeze};
use callgate_policy::{Explained, Frozen, Verdict};
use jiff::{SignedDuration, Timestamp};

use super::rows::who;
use super::{Context, Page, sessions};
use crate::chart::{Counts, Radar, Trend};
use crate::exchange::Problem;
use crate::text::{Prose, Text, When};

#[derive(Template)]
#[template(path = "agents.html")]
struct List<'a> {
    agents: Vec<Agent>,
    freezes: Vec<Freeze>,
    private: bool,
    controls: bool,
    csrf: &'a str,
}

#[derive(Template)]
#[template(path = "agent.html")]
struct Shown<'a> {
    agent: Agent,
    who: Text,
    monthly: bool,
    other_period: String,
    trend: Result<(Trend, When), Problem>,
    listed: sessions::Listed,
    controls: bool,
    csrf: &'a str,
}

struct Agent {
    name: String,
    risk: Explained,
    radar: Radar,
    /// The caller whose risk it is.
    kept: CallerState,
    frozen: bool,
}

impl Agent {
    fn new((risk, kept): (Explained, CallerState), freezes: &[Freeze]) -> Self {
        let (name, radar) = (kept.caller.agent.clone(), Radar::new(risk.axes.iter().map(|axis| axis.level)));
        let frozen = freezes.iter().any(|freeze| freeze.kind == Frozen::Agent && freeze.name == name);
        Self { name, risk, radar, kept, frozen }
    }

    /// A class and its words.
    fn standing(&self) -> (&'static str, &'static str) {
        match self.risk.thresholds.iter().map(|threshold| threshold.verdict).max() {
            _ if self.frozen => ("bad", "frozen"),
            Some(Verdict::Deny) => ("bad", "risk denies calls"),
            Some(Verdict::Ask) => ("warn", "risk asks for approval"),
            _ => ("good", "within limits"),
        }
    }
}

pub fn list(context: &Context<'_>) -> Result<Page, Problem> {
    let console = context.console;
    let (bundle, freezes) = (console.store.active_bundle()?, console.store.freezes()?);
    let agents = bundle.agents().map(|agent| Ok(Agent::new(console.risk(&bundle, &agent.name, None)?, &freezes)));
    let mut agents = agents.collect::<Result<Vec<_>, Problem>>()?;
    agents.sort_by_key(|agent| std::cmp::Reverse(agent.risk.score));
    let (private, controls, csrf) = (context.role().reads_payloads(), context.controls(), context.csrf());
    Page::new("Agents", &List { agents, freezes, private, controls, csrf })
}

pub fn show(context: &Context<'_>, name: &str) -> Result<Page, Problem> {
    let (console, monthly) = (context.console, context.query.get("by") == Some("day"));
    let bundle = console.store.active_bundle()?;
    let agent = Agent::new(console.risk(&bundle, name, context.query.get("session"))?, &console.store.freezes()?);
    let shown = Shown {
        who: Text::of(who(&agent.kept.caller, context.role().reads_payloads())),
        agent,
        monthly,
        other_period: context.query.link(&format!("agents/{name}"), "by", (!monthly).then_some("day")),
        trend: console.index.ready().and_then(|history| trend(history, name, monthly)),
        listed: sessions::listed(context, &bundle, Some(name))?,
        controls: context.controls(),
        csrf: context.csrf(),
    };
    Page::new(name, &shown)
}

/// No score is over 100.
fn threshold(score: u8) -> String {
    if score < 100 { score.to_string() } else { "never".to_owned() }
}

/// With the time at which it starts.
fn trend(history: &History, agent: &str, monthly: bool) -> Result<(Trend, When), Problem> {
    let (bucket, length, count) = if monthly { (Bucket::Day, 86_400, 30) } else { (Bucket::Hour, 3600, 48) };
    let first = Timestamp::now().as_second() / length - (count - 1);
    let since = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(first * length);
    let points = history.series(Some(agent), Some(since), bucket)?;
    let slot = |number| match points.iter().find(|point| point.time.as_second() / length == number) {
        Some(point) => (Counts { allow: point.allow, pending: point.pending, deny: point.deny }, point.risk_max),
        None => (Counts::default(), None),
    };
    Ok((Trend::new(&Vec::from_iter((first..first + count).map(slot))), When::at(since)))
}
