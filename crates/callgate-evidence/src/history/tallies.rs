//! Counts of decisions, rolled up by hour, day and longer, so that reading them does not depend on how many there were.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::fields::Body;
use super::{History, Result};

const HOUR_MS: i64 = 3_600_000;

/// In hours. Each is a multiple of the one before, and the last holds all of time.
const WIDTHS: [i64; 6] = [1, 6, 24, 24 * 6, 24 * 36, ALL_TIME];
const ALL_TIME: i64 = 24 * 36 * (1 << 20);

/// Callers choose the names of the tools that they are refused, so there can be any number.
const MOST_NAMES: i64 = 1000;

const SUMS: &str = "sum(allow), sum(deny), sum(pending), max(last), sum(scored), sum(risk_sum), max(risk_max)";
const ADD: &str = "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO UPDATE SET
    allow = allow + ?5, deny = deny + ?6, pending = pending + ?7, last = max(last, ?8),
    scored = scored + ?9, risk_sum = risk_sum + ?10, risk_max = max(risk_max, ?11)";

/// Each list starts with the name that has the most decisions, and holds at most 1,000.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tallies {
    pub allow: u64,
    pub deny: u64,
    pub pending: u64,
    pub rules: Vec<Tally>,
    pub agents: Vec<Tally>,
    pub tools: Vec<Tally>,
    pub reasons: Vec<Tally>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tally {
    pub name: String,
    pub allow: u64,
    pub deny: u64,
    pub pending: u64,
    /// The time of the latest of these decisions.
    pub last: Timestamp,
}

/// In UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bucket {
    Hour,
    Day,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Point {
    /// The start of the bucket.
    pub time: Timestamp,
    pub allow: u64,
    pub deny: u64,
    pub pending: u64,
    /// Over the decisions that have a risk score.
    pub risk_max: Option<u8>,
    pub risk_mean: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Facet {
    Everything,
    Rule,
    Agent,
    Tool,
    Reason,
}

impl History {
    /// Counts from the start of the hour that `since` is in.
    pub fn tallies(&self, since: Option<Timestamp>) -> Result<Tallies> {
        let pieces = pieces_from(since.map_or(0, hour_of));
        self.covering(self.store.extent()?.1, |db, _| {
            let list = |facet| tally(db, facet, &pieces);
            let all = list(Facet::Everything)?.pop();
            let (allow, deny, pending) = all.map_or((0, 0, 0), |all| (all.allow, all.deny, all.pending));
            let (rules, agents, tools) = (list(Facet::Rule)?, list(Facet::Agent)?, list(Facet::Tool)?);
            Ok(Tallies { allow, deny, pending, rules, agents, tools, reasons: list(Facet::Reason)? })
        })
    }

    /// Oldest first, from the bucket that `since` is in. A bucket with no decision is left out.
    pub fn series(&self, agent: Option<&str>, since: Option<Timestamp>, bucket: Bucket) -> Result<Vec<Point>> {
        let width = if bucket == Bucket::Day { 24 } else { 1 };
        let facet = if agent.is_some() { Facet::Agent } else { Facet::Everything };
        let values = params![width, facet as i64, since.map_or(0, hour_of) / width * width, agent.unwrap_or_default()];
        self.covering(self.store.extent()?.1, |db, _| {
            let mut query = db.prepare_cached(
                "SELECT hour, allow, deny, pending, iif(scored, risk_max, NULL), (risk_sum + scored / 2) / scored
                 FROM totals WHERE width = ? AND facet = ? AND hour >= ? AND name = ? ORDER BY hour",
            )?;
            let points = query.query_map(values, |row| {
                let count = |column| row.get(column).map(i64::unsigned_abs);
                let time = time_at(row.get::<_, i64>(0)?.saturating_mul(HOUR_MS));
                let (risk_max, risk_mean) = (row.get(4)?, row.get(5)?);
                Ok(Point { time, allow: count(1)?, deny: count(2)?, pending: count(3)?, risk_max, risk_mean })
            })?;
            Ok(points.collect::<Result<_, _>>()?)
        })
    }
}

/// The fewest rows that cover all time from this hour on, as each width's first hour and the hour after its last.
fn pieces_from(mut hour: i64) -> Vec<i64> {
    let wider = WIDTHS.into_iter().skip(1).chain([ALL_TIME]);
    let piece = |(width, wider): (i64, i64)| {
        let end = if width == ALL_TIME { i64::MAX } else { (hour + wider - 1) / wider * wider };
        [width, std::mem::replace(&mut hour, end), end]
    };
    WIDTHS.into_iter().zip(wider).flat_map(piece).collect()
}

fn tally(db: &Connection, facet: Facet, pieces: &[i64]) -> Result<Vec<Tally>> {
    let values = ["(?, ?, ?)"; WIDTHS.len()].join(", ");
    let mut query = db.prepare_cached(&format!(
        "SELECT name, {SUMS} FROM (VALUES {values}) CROSS JOIN totals
         WHERE width = column1 AND hour >= column2 AND hour < column3 AND facet = ?
         GROUP BY name ORDER BY sum(allow + deny + pending) DESC, name LIMIT {MOST_NAMES}"
    ))?;
    let rows = query.query_map(rusqlite::params_from_iter(pieces.iter().chain(&[facet as i64])), |row| {
        let count = |column| row.get(column).map(i64::unsigned_abs);
        Ok(Tally {
            name: row.get(0)?,
            allow: count(1)?,
            deny: count(2)?,
            pending: count(3)?,
            last: time_at(row.get(4)?),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn hour_of(time: Timestamp) -> i64 {
    time.as_millisecond().max(0) / HOUR_MS
}

fn time_at(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::UNIX_EPOCH)
}

/// Makes the totals from the shares of the segments that are left.
pub(super) fn sum_again(db: &Connection) -> Result<()> {
    db.execute("DELETE FROM totals", [])?;
    let sum = format!("INSERT INTO totals SELECT ?1, facet, hour / ?1 * ?1, name, {SUMS} FROM shares GROUP BY 2, 3, 4");
    WIDTHS.into_iter().try_for_each(|width| Ok(db.execute(&sum, [width]).map(drop)?))
}

/// The decisions of one batch, by hour and name.
#[derive(Default)]
pub(super) struct Counter(HashMap<(Facet, i64), BTreeMap<String, Sums>>);

#[derive(Default)]
struct Sums {
    allow: i64,
    deny: i64,
    pending: i64,
    last: i64,
    scored: i64,
    risk_sum: i64,
    risk_max: u8,
}

impl Counter {
    pub fn count(&mut self, body: &Body<'_>, time: i64) {
        let single = [(Facet::Agent, &body.agent), (Facet::Tool, &body.tool), (Facet::Reason, &body.reason)];
        let named = single.into_iter().filter_map(|(facet, name)| Some((facet, name.as_deref()?)));
        let rules = body.rules.iter().map(|rule| (Facet::Rule, &**rule));
        for (facet, name) in named.chain(rules).chain([(Facet::Everything, "")]) {
            let names = self.0.entry((facet, time.max(0) / HOUR_MS)).or_default();
            match names.get_mut(name) {
                Some(sums) => sums.add(body, time),
                None => names.entry(name.to_owned()).or_default().add(body, time),
            }
        }
    }

    pub fn write(&self, db: &Connection, segment: i64) -> Result<()> {
        let mut share = db.prepare_cached(&format!("INSERT INTO shares {ADD}"))?;
        let mut total = db.prepare_cached(&format!("INSERT INTO totals {ADD}"))?;
        for ((facet, hour), names) in &self.0 {
            for (name, Sums { allow, deny, pending, last, scored, risk_sum, risk_max }) in names {
                let add = |row: &mut rusqlite::Statement<'_>, key: i64, hour: i64| {
                    let facet = *facet as i64;
                    row.execute(params![key, facet, hour, name, allow, deny, pending, last, scored, risk_sum, risk_max])
                };
                add(&mut share, segment, *hour)?;
                WIDTHS.into_iter().try_for_each(|width| add(&mut total, width, hour / width * width).map(drop))?;
            }
        }
        Ok(())
    }
}

impl Sums {
    fn add(&mut self, body: &Body<'_>, time: i64) {
        match body.decision.as_deref() {
            Some("allow") => self.allow += 1,
            Some("pending") => self.pending += 1,
            _ => self.deny += 1,
        }
        self.last = self.last.max(time);
        if let Some(risk) = &body.risk {
            self.scored += 1;
            self.risk_sum += i64::from(risk.score);
            self.risk_max = self.risk_max.max(risk.score);
        }
    }
}
