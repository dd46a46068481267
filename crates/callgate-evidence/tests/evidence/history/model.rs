//! Holds the index against a plain scan of the same records.

use std::collections::BTreeMap;

use callgate_evidence::{Bucket, History, Query, Tally};
use jiff::Timestamp;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use super::rig::{Rig, SEGMENT};

const HOUR: i64 = 3_600_000;
const START: i64 = 1_700_000_000_000;
const VERDICTS: &[(&str, &str)] =
    &[("allow", "allowed"), ("deny", "scope-path"), ("deny", "scope-tool"), ("pending", "approval-pending")];

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, bound: i64) -> i64 {
        (self.0.next_u64() % bound as u64) as i64
    }

    /// Low numbers are common and high ones rare, so that terms are stored in both forms.
    fn name(&mut self, prefix: &str) -> String {
        format!("{prefix}{}", (self.0.next_u64() | 1 << 16).trailing_zeros() / 2)
    }

    fn maybe(&mut self, make: impl FnOnce(&mut Self) -> String) -> Option<String> {
        (self.below(4) == 0).then(|| make(self))
    }

    fn verdict(&mut self) -> (&'static str, &'static str) {
        VERDICTS[self.below(4) as usize]
    }
}

struct Known {
    seq: i64,
    time: i64,
    kind: &'static str,
    agent: String,
    user: String,
    tool: String,
    rule: String,
    verdict: (&'static str, &'static str),
    risk: Option<i64>,
}

impl Known {
    fn passes(&self, query: &Query) -> bool {
        let is = |wanted: &Option<String>, values: &[&str]| wanted.as_deref().is_none_or(|it| values.contains(&it));
        let (decision, reason) = self.verdict;
        let (upstream, gate) = (format!("{}.*", &self.tool[..2]), reason.split('-').next().unwrap());
        [self.kind, "all"].contains(&query.kind.as_deref().unwrap_or("decision"))
            && query.before.is_none_or(|before| self.seq < before)
            && query.since.is_none_or(|since| at(self.time) >= since)
            && query.until.is_none_or(|until| at(self.time) < until)
            && is(&query.agent, &[&self.agent])
            && is(&query.user, &[&self.user])
            && is(&query.tool, &[&self.tool, &upstream])
            && is(&query.rule, &[&self.rule])
            && is(&query.decision, &[decision])
            && is(&query.reason, &[reason, gate])
            && is(&query.text, &[&self.agent, &self.user, &self.rule])
    }
}

fn at(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap()
}

fn append(rig: &Rig, dice: &mut Dice, known: &mut Vec<Known>, first: i64, count: i64) {
    rig.log.execute_batch("BEGIN").unwrap();
    for seq in first..first + count {
        let step = if dice.below(500) == 0 { dice.below(900 * HOUR) - 300 * HOUR } else { dice.below(60_000) };
        let one = Known {
            seq,
            time: known.last().map_or(START, |last| last.time) + step,
            kind: if dice.below(10) == 0 { "control" } else { "decision" },
            agent: dice.name("agent"),
            user: dice.name("user"),
            tool: dice.name("u") + &dice.name(".t"),
            rule: dice.name("rule"),
            verdict: dice.verdict(),
            risk: (dice.below(3) > 0).then(|| dice.below(101)),
        };
        let body = json!({
            "agent": one.agent, "decision": one.verdict.0, "reason": one.verdict.1, "rules": [one.rule],
            "risk": one.risk.map(|score| json!({ "axes": [], "score": score })), "tool": one.tool,
            "user": rig.store.user_pseudonym(&one.user),
        });
        rig.put(seq, one.time, one.kind, body, json!({}));
        known.push(one);
    }
    rig.log.execute_batch("COMMIT").unwrap();
}

fn check_search(history: &History, dice: &mut Dice, known: &[Known]) {
    let mut some = || (dice.below(3) == 0).then(|| &known[dice.below(known.len() as i64) as usize]);
    let query = Query {
        since: some().map(|one| at(one.time)),
        until: some().map(|one| at(one.time)),
        before: some().map(|one| one.seq),
        kind: dice.maybe(|dice| ["all", "control"][dice.below(2) as usize].into()),
        agent: dice.maybe(|dice| dice.name("agent")),
        user: dice.maybe(|dice| format!("user{}", dice.below(10))),
        tool: dice.maybe(|dice| dice.name("u") + [".*", ".t0", ".t2"][dice.below(3) as usize]),
        rule: dice.maybe(|dice| dice.name("rule")),
        decision: dice.maybe(|dice| dice.verdict().0.into()),
        reason: dice.maybe(|dice| [dice.verdict().1, "scope"][dice.below(2) as usize].into()),
        text: dice.maybe(|dice| ["agent1", "user2", "rule0"][dice.below(3) as usize].into()),
        limit: 1 + dice.below(300) as usize,
        ..Query::default()
    };
    let expected: Vec<_> = known.iter().filter(|one| one.passes(&query)).map(|one| one.seq).collect();
    let newest: Vec<_> = history.search(&query).unwrap().iter().map(|hit| hit.seq).collect();
    assert_eq!(newest, Vec::from_iter(expected.iter().copied().rev().take(query.limit)), "{query:?}");
    let after = known[dice.below(known.len() as i64) as usize].seq;
    let oldest: Vec<_> = history.after(&query, after).unwrap().take(50).map(|hit| hit.unwrap().seq).collect();
    assert_eq!(oldest, Vec::from_iter(expected.into_iter().filter(|seq| *seq > after).take(50)), "{query:?}");
}

fn grouped<K: Ord>(known: &[Known], since: i64, key: impl Fn(&Known) -> K) -> BTreeMap<K, Vec<&Known>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for one in known.iter().filter(|one| one.kind == "decision" && one.time >= since) {
        groups.entry(key(one)).or_default().push(one);
    }
    groups
}

fn counts(group: &[&Known]) -> [u64; 3] {
    ["allow", "deny", "pending"].map(|word| group.iter().filter(|one| one.verdict.0 == word).count() as u64)
}

fn check_counts(history: &History, known: &[Known], since: Option<i64>) {
    let from = |width: i64| since.map_or(0, |since| since / width * width);
    let tallies = history.tallies(since.map(at)).unwrap();
    let check = |mut list: Vec<Tally>, key: fn(&Known) -> String| {
        let tally = |(name, group): (String, Vec<&Known>)| {
            let ([allow, deny, pending], last) = (counts(&group), group.iter().map(|one| one.time).max().unwrap());
            Tally { name, allow, deny, pending, last: at(last) }
        };
        list.sort_by_key(|tally| tally.name.clone());
        assert_eq!(list, Vec::from_iter(grouped(known, from(HOUR), key).into_iter().map(tally)));
    };
    let all = grouped(known, from(HOUR), |_| ()).remove(&()).unwrap_or_default();
    assert_eq!([tallies.allow, tallies.deny, tallies.pending], counts(&all));
    check(tallies.rules, |one| one.rule.clone());
    check(tallies.agents, |one| one.agent.clone());
    check(tallies.tools, |one| one.tool.clone());
    check(tallies.reasons, |one| one.verdict.1.into());
    for (agent, bucket, width) in [(None, Bucket::Hour, HOUR), (Some("agent1"), Bucket::Day, 24 * HOUR)] {
        let key = |one: &Known| (agent.is_none_or(|agent| agent == one.agent), one.time / width * width);
        let expected = grouped(known, from(width), key).into_iter().filter(|(key, _)| key.0).map(|(key, group)| {
            let risks: Vec<_> = group.iter().filter_map(|one| one.risk).collect();
            let mean = (!risks.is_empty()).then(|| (risks.iter().sum::<i64>() as f64 / risks.len() as f64).round());
            (at(key.1), counts(&group), risks.iter().max().map(|max| *max as u8), mean.map(|mean| mean as u8))
        });
        let points = history.series(agent, since.map(at), bucket).unwrap();
        let points = points.iter().map(|it| (it.time, [it.allow, it.deny, it.pending], it.risk_max, it.risk_mean));
        assert_eq!(Vec::from_iter(points), Vec::from_iter(expected));
    }
}

#[test]
fn searches_and_counts_agree_with_a_plain_scan() {
    for seed in 1..=2 {
        let (rig, mut dice) = (Rig::new(), Dice(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])));
        rig.log.execute("DELETE FROM records", []).unwrap();
        let (readers, mut known) = ([rig.history(), rig.history()], Vec::<Known>::new());
        let mut next = SEGMENT - 500;
        for round in 0..14 {
            let count = if round == 3 { 17_000 } else { 1 + dice.below(700) };
            append(&rig, &mut dice, &mut known, next, count);
            next += count;
            if round % 4 == 0 && round > 0 {
                next = (next / SEGMENT + 1) * SEGMENT - dice.below(200);
            }
            let mut some = || known[dice.below(known.len() as i64) as usize].seq;
            if round == 11 {
                let pruned = some();
                rig.log.execute("DELETE FROM records WHERE seq < ?", [pruned]).unwrap();
                readers[0].forget(1, pruned - 1).unwrap();
                known.retain(|one| one.seq >= pruned);
            } else if round % 3 == 0 {
                let first = some();
                readers[0].forget(first, first + dice.below(SEGMENT)).unwrap();
            }
            let history = &readers[dice.below(2) as usize];
            (0..15).for_each(|_| check_search(history, &mut dice, &known));
            let since = known[dice.below(known.len() as i64) as usize].time;
            check_counts(history, &known, (round % 4 > 0).then_some(since));
        }
    }
}
