//! The flags of `log search` and `log tail`.

use std::collections::BTreeSet;

use callgate_evidence::Query;
use callgate_evidence::parse_time;
use callgate_policy::Reason;
use callgate_policy::text::suggestion;
use clap::Args;
use jiff::Timestamp;

#[derive(Args)]
pub struct Search {
    #[command(flatten)]
    pub filters: Filters,
    /// The most records to list; 0 for all
    #[arg(long, value_name = "N", default_value = "50")]
    pub limit: usize,
    /// List every record that matches
    #[arg(long, conflicts_with = "limit")]
    pub all: bool,
}

#[derive(Args)]
pub struct Tail {
    #[command(flatten)]
    pub filters: Filters,
    /// How many records to start with
    #[arg(short = 'n', long, value_name = "N", default_value = "10")]
    pub lines: usize,
    /// Go on listing records as they are written
    #[arg(short, long)]
    pub follow: bool,
    /// Start with every record after this sequence number or id
    #[arg(long, value_name = "SEQ", conflicts_with = "lines")]
    pub after: Option<String>,
}

#[derive(Args)]
pub struct Filters {
    /// A whole value of any of the filters below, such as a user, a folder or a rule
    text: Option<String>,
    /// The agent, as the manifest names it
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The person that the agent acted for, by name or pseudonym
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// One of the agent's tasks
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// A session's pseudonym, or the id that the caller sent
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// A tool's id, or upstream.*
    #[arg(long, value_name = "ID")]
    tool: Option<String>,
    /// A path or a folder that holds it, a URL or its host, an address or its domain, or a name
    #[arg(long)]
    target: Option<String>,
    /// A table, in any case and any schema
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// allow, deny or pending
    #[arg(long, value_name = "WORD", value_parser = decision)]
    decision: Option<String>,
    /// A reason code, or its first word, such as scope or dlp
    #[arg(long, value_name = "CODE", value_parser = reason)]
    reason: Option<String>,
    /// A rule that matched; with --kind bundle, a rule that was added, changed or removed
    #[arg(long, value_name = "ID")]
    rule: Option<String>,
    /// A request for approval
    #[arg(long, value_name = "ID")]
    approval: Option<String>,
    /// A policy version
    #[arg(long, value_name = "VERSION")]
    policy: Option<String>,
    /// A kind of record, such as bundle, approval, control, token or exchange, or all [default: decision]
    #[arg(long)]
    pub(super) kind: Option<String>,
    /// From this time on: 2026-05-01T12:00:00Z, a date in UTC, or a length of time ago such as 7d
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, 0))]
    since: Option<Timestamp>,
    /// Before this time; a date includes that day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, 24))]
    until: Option<Timestamp>,
    /// Report in CSV
    #[arg(long)]
    pub(super) csv: bool,
    /// Add the user's name and the targets to JSON and CSV
    #[arg(long)]
    pub(super) payloads: bool,
}

impl Filters {
    pub(super) fn query(&self) -> Query {
        Query {
            kind: self.kind.clone(),
            agent: self.agent.clone(),
            user: self.user.clone(),
            task: self.task.clone(),
            session: self.session.clone(),
            tool: self.tool.clone(),
            target: self.target.clone(),
            table: self.table.clone(),
            decision: self.decision.clone(),
            reason: self.reason.clone(),
            rule: self.rule.clone(),
            approval: self.approval.clone(),
            policy: self.policy.clone(),
            text: self.text.clone(),
            since: self.since,
            until: self.until,
            before: None,
            limit: 0,
        }
    }
}

fn decision(word: &str) -> Result<String, String> {
    one_of(word, ["allow", "deny", "pending"].into())
}

fn reason(word: &str) -> Result<String, String> {
    let codes = Reason::ALL.iter().map(|reason| reason.as_str());
    one_of(word, codes.clone().filter_map(|code| code.split('-').next()).chain(codes).collect())
}

fn one_of(word: &str, choices: BTreeSet<&str>) -> Result<String, String> {
    if choices.contains(word) { Ok(word.to_owned()) } else { Err(suggestion(word, choices)) }
}
