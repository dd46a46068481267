//! `callgate rules`.

use callgate_evidence::usage::{HolderUse, Report, Usage};
use callgate_policy::ListKey;
use callgate_policy::text::{clock, listed, visible};
use serde_json::json;

use super::drafts::{self, Period};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::trace::{paint, row};

pub fn run(cli: &Cli, period: &Period) -> Result<Found, Failure> {
    let mut usage = Usage::new(period.selection());
    drafts::read(cli, period.file.as_deref(), |lines| usage.feed(lines))?;
    drafts::check_whole(usage.coverage(), period.file.as_deref())?;
    let report = usage.finish().map_err(Failure::Usage)?;
    let found = report.found_something();
    if cli.json {
        let mut report = json!(report);
        report.as_object_mut().map(|members| members.shift_insert(0, "ok".into(), (!found).into()));
        say!("{report}")?;
        return Ok(Found::when(found));
    }
    say!("Policy {}, over {}.", report.policy_version, report.coverage)?;
    if report.coverage.decisions > 0 {
        print_rules(&report)?;
        print_asks(&report)?;
        say!("\n{}", paint("1", "Never used, by agent and task"))?;
        report.callers.iter().try_for_each(|caller| print_caller(&report, caller))?;
        if report.callers.iter().any(|caller| caller.decisions > 0 && !caller.unused.is_empty()) {
            say!("\n`callgate learn` drafts a manifest without the unused grants.")?;
        }
    }
    Ok(Found::when(found))
}

fn print_rules(Report { rules, .. }: &Report) -> std::io::Result<()> {
    if rules.is_empty() {
        return say!("\nThere are no rules: the manifest alone decides.");
    }
    let width = rules.iter().map(|rule| visible(&rule.id).chars().count()).max().unwrap_or_default().max(4);
    say!("\n{}", paint("1", &format!("{:>9}  {:width$}  {:8}  Last hit", "Hits", "Rule", "Kind")))?;
    for rule in rules {
        let last = rule.last_hit.map_or_else(|| paint("33", "never"), clock);
        let added = rule.added.map(|at| format!("  (only since {})", clock(at)));
        let changed = rule.changed.map(|at| format!("  (changed {})", clock(at)));
        let age: String = added.into_iter().chain(changed).collect();
        say!("{:>9}  {:width$}  {:8}  {last}{age}", rule.hits, visible(&rule.id), rule.kind)?;
    }
    Ok(())
}

fn print_asks(Report { asks, .. }: &Report) -> std::io::Result<()> {
    if !asks.is_empty() {
        say!("\n{}", paint("1", " Requests  Approved  Rejected  Why a person was asked"))?;
    }
    for asked in asks {
        let (answers, cause) = (asked.answers, visible(&asked.cause).replacen(':', " ", 1));
        let routine = if asked.routine { paint("33", "  (people keep approving these)") } else { String::new() };
        say!("{:>9}  {:>8}  {:>8}  {cause}{routine}", answers.requests, answers.approved, answers.rejected)?;
    }
    Ok(())
}

fn print_caller(report: &Report, caller: &HolderUse) -> std::io::Result<()> {
    say!("{}: {}", visible(&caller.holder.to_string()), count(caller.decisions, "decision"))?;
    if caller.decisions == 0 {
        return row("everything", "it made no call");
    }
    // Those that nobody has hit are in the table above.
    let silent = report.rules.iter().filter(|rule| rule.hits > 0 && caller.silent_rules.contains(&rule.id));
    let mut rows = vec![("rules", silent.map(|rule| rule.id.clone()).collect::<Vec<_>>())];
    for list in ListKey::ALL {
        let unused = caller.unused.iter().filter(|unused| unused.list == *list).map(|unused| match unused.added {
            Some(at) => format!("{} (only since {})", unused.entry, clock(at)),
            None => unused.entry.clone(),
        });
        let unknown = caller.unknown.contains(list).then(|| "unknown, since some calls have no payload".to_owned());
        rows.push((list.as_str(), unused.chain(unknown).collect()));
    }
    rows.retain(|(_, items)| !items.is_empty());
    if rows.is_empty() {
        return row("nothing", "every grant was used");
    }
    rows.into_iter().try_for_each(|(label, items)| row(label, &listed(items)))
}
