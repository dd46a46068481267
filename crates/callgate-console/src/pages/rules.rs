//! Allows and denials by rule, by reason and by tool.

use askama::Template;
use callgate_evidence::{Tally, parse_time};

use super::{Context, Page};
use crate::chart::{Counts, Part};
use crate::exchange::{Problem, link};
use crate::text::Text;

const PERIODS: [(&str, &str); 4] = [("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days"), ("all", "All time")];
const MOST_OTHERS: usize = 25;

#[derive(Template)]
#[template(path = "rules.html")]
struct Rules<'a> {
    period: &'a str,
    policy: &'a str,
    total: Counts,
    tables: [Table; 3],
}

struct Table {
    title: &'static str,
    filter: &'static str,
    empty: &'static str,
    lines: Vec<Line>,
}

struct Line {
    name: Text,
    link: String,
    counts: Counts,
    parts: Vec<Part>,
    /// A rule of the active bundle, as it is written.
    source: Option<String>,
}

pub fn show(context: &Context<'_>) -> Result<Page, Problem> {
    let period = context.query.get("since").unwrap_or("7d");
    let recent = Some(period).filter(|period| *period != "all");
    let since = recent.map(|text| parse_time(text, 0)).transpose().map_err(Problem::malformed)?;
    let (bundle, mut tallies) =
        (context.console.store.active_bundle()?, context.console.index.ready()?.tallies(since)?);
    let written = bundle.source().rule_texts();
    for (id, _) in &written {
        if !tallies.rules.iter().any(|tally| tally.name == **id) {
            tallies.rules.push(Tally { name: id.to_string(), allow: 0, deny: 0, pending: 0, last: Default::default() });
        }
    }
    tallies.reasons.retain(|tally| tally.deny > 0);
    tallies.reasons.truncate(MOST_OTHERS);
    tallies.tools.truncate(MOST_OTHERS);
    // A rule may name users and targets.
    let shows_text = crate::reads_requests(context.role());
    let table = |title, filter, empty, tallies: &[Tally]| {
        let most = tallies.iter().map(|tally| counts(tally).total()).max().unwrap_or_default();
        let line = |tally: &Tally| Line {
            name: Text::of(&tally.name),
            link: link("decisions", [(filter, Some(&*tally.name)), ("since", recent)]),
            counts: counts(tally),
            parts: counts(tally).parts(most),
            source: written
                .iter()
                .find(|(id, _)| shows_text && filter == "rule" && **id == tally.name)
                .map(|(_, text)| (*text).into()),
        };
        Table { title, filter, empty, lines: tallies.iter().map(line).collect() }
    };
    let tables = [
        table("By rule", "rule", "This bundle has no rules, so it allows what its manifest grants.", &tallies.rules),
        table("Denials by reason", "reason", "Nothing was denied in this time.", &tallies.reasons),
        table("Busiest tools", "tool", "No tool was called in this time.", &tallies.tools),
    ];
    let total = Counts { allow: tallies.allow, pending: tallies.pending, deny: tallies.deny };
    Page::new("Rules", &Rules { period, policy: bundle.version(), total, tables })
}

fn counts(tally: &Tally) -> Counts {
    Counts { allow: tally.allow, pending: tally.pending, deny: tally.deny }
}
