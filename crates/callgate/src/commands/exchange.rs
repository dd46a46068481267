//! An exchange in a terminal: as `ask` delivers it, and as `log show` rebuilds it.

use callgate_assistant::language::Phrases;
use callgate_evidence::exchange::{Delivered, Lookup, Trail, cell_text};
use callgate_policy::manifest::Language;
use callgate_policy::text::{clipped, visible};

use crate::failure::say;
use crate::trace::{paint, row};

const CELL_CHARS: usize = 60;

/// Beside an answer. All rows are shown where they stand in for one.
const MOST_ROWS: usize = 20;

pub fn print_delivered(delivered: &Delivered) -> std::io::Result<()> {
    for notice in &delivered.notices {
        say!("{}", paint("1;33", &format!("! {}", visible(&notice.text))))?;
    }
    delivered
        .answer
        .iter()
        .flat_map(|text| text.lines())
        .try_for_each(|line| say!("{}", visible(&line.replace('\t', "  "))))
}

pub fn print_calls(language: Language, calls: &[Lookup], delivered: Option<&Delivered>) -> std::io::Result<()> {
    let phrases = Phrases(language);
    let most = if delivered.is_some_and(|delivered| delivered.answer.is_some()) { MOST_ROWS } else { usize::MAX };
    for (at, call) in calls.iter().enumerate() {
        say!("\n{}", paint("1", &format!("[{}] {}", at + 1, visible(&phrases.heading(call)))))?;
        say!("    {}", visible(&phrases.details(call)))?;
        let cited = |row: usize| {
            delivered.iter().flat_map(|all| &all.figures).any(|figure| figure.call == at && figure.rows == [row])
        };
        let shown = Vec::from_iter((0..call.rows.len()).filter(|row| *row < most || cited(*row)));
        print_table(call, &shown)?;
        if shown.len() < call.rows.len() {
            say!("    {}", phrases.more_rows(call.rows.len() - shown.len()))?;
        }
    }
    let figures = delivered.map_or(&[][..], |delivered| &delivered.figures);
    figures.iter().enumerate().try_for_each(|(at, figure)| {
        say!("{}{} → {}", if at == 0 { "\n" } else { "" }, visible(&figure.text), visible(&phrases.origin(figure)))
    })
}

fn print_table(call: &Lookup, shown: &[usize]) -> std::io::Result<()> {
    // A lone column has the whole line.
    let most = if call.columns.len() > 1 { CELL_CHARS } else { 2000 };
    let cell = |text: &str| visible(&clipped(text, most)).into_owned();
    let head = Vec::from_iter([String::new()].into_iter().chain(call.columns.iter().map(|name| cell(name))));
    let rows = shown.iter().filter_map(|at| {
        let cells = call.rows.get(*at)?.iter().map(|value| cell(&cell_text(value)));
        Some(Vec::from_iter([(at + 1).to_string()].into_iter().chain(cells)))
    });
    let lines = Vec::from_iter([head].into_iter().chain(rows));
    let width =
        |at: usize| lines.iter().filter_map(|line| line.get(at)).map(|text| text.chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..=call.columns.len()).map(width));
    lines.iter().filter(|_| !shown.is_empty()).try_for_each(|line| {
        let padded = line.iter().zip(&widths).map(|(text, width)| format!("{text:width$}"));
        say!("    {}", Vec::from_iter(padded).join("  ").trim_end())
    })
}

pub fn print_trail(trail: &Trail) -> std::io::Result<()> {
    say!("Exchange {}, {:.3}", visible(&trail.exchange), trail.time)?;
    row("caller", &trail.question.caller.to_string())?;
    trail.question.earlier.iter().try_for_each(|said| row("earlier", &format!("{}: {}", said.role, said.content)))?;
    row("question", &trail.question.question)?;
    for concluded in &trail.answers {
        for draft in &concluded.withheld {
            row("withheld", &draft.text)?;
            draft.unsupported.iter().try_for_each(|one| row("", &format!("{} {}", one.text, one.why.explained())))?;
        }
        row("fault", concluded.fault.as_deref().unwrap_or_default())?;
    }
    row("verdict", trail.delivered().map_or("none: no answer was delivered", |delivered| delivered.verdict.as_str()))?;
    trail.flags.iter().try_for_each(|flag| row("flagged", format!("{} {}", flag.reason, flag.note).trim_end()))?;
    say!("")?;
    trail.delivered().map_or(Ok(()), print_delivered)?;
    print_calls(trail.question.language, &trail.calls, None)
}
