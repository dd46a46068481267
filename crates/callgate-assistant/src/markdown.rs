//! A reply as one Markdown text, for chat front ends. Nothing in it can become a link, an image or HTML.

use callgate_evidence::exchange::{Lookup, cell_text};
use callgate_policy::text::{clipped, visible};

use crate::Reply;
use crate::language::Phrases;

/// Parts the answer from its evidence.
pub(crate) const RULE: &str = "\n\n---\n\n";

const MOST_ROWS: usize = 50;
const MOST_FIGURES: usize = 40;
const CELL_CHARS: usize = 300;

pub(crate) fn render(reply: &Reply) -> String {
    let (phrases, delivered) = (Phrases(reply.language), &reply.delivered);
    let notices = delivered.notices.iter().map(|notice| format!("> **{}**", plain(&notice.text)));
    // The model's emphasis and lists stay.
    let answer = delivered.answer.iter().map(|text| escaped(text, "\\[<&"));
    let mut evidence = Vec::from_iter(reply.calls.iter().enumerate().map(|(at, call)| section(phrases, at, call)));
    let figures = delivered.figures.iter().take(MOST_FIGURES);
    let origins = Vec::from_iter(figures.map(|figure| format!("{} → {}", figure.text, phrases.origin(figure))));
    evidence.extend((!origins.is_empty()).then(|| plain(&origins.join("; "))));
    evidence.push(format!("{} `{}`", phrases.pick("Exchange", "Wymiana"), reply.exchange));
    format!("{}{RULE}{}", Vec::from_iter(notices.chain(answer)).join("\n\n"), evidence.join("\n\n"))
}

fn section(phrases: Phrases, at: usize, call: &Lookup) -> String {
    let mut text =
        format!("**\\[{}\\]** {}  \n{}", at + 1, plain(&phrases.heading(call)), plain(&phrases.details(call)));
    if call.rows.is_empty() {
        return text;
    }
    let line = |cells: &mut dyn Iterator<Item = String>| format!("\n| {} |", Vec::from_iter(cells).join(" | "));
    text += "\n";
    text += &line(&mut call.columns.iter().map(|name| plain(name)));
    text += &line(&mut call.columns.iter().map(|_| "---".to_owned()));
    for row in call.rows.iter().take(MOST_ROWS) {
        text += &line(&mut row.iter().map(|cell| plain(&clipped(&cell_text(cell), CELL_CHARS))));
    }
    if call.rows.len() > MOST_ROWS {
        text += &format!("\n\n{}", phrases.more_rows(call.rows.len() - MOST_ROWS));
    }
    text
}

/// One line with no markup at all.
fn plain(text: &str) -> String {
    let text = escaped(&visible(text), "\\`*[]<>|&~$");
    // Between two letters, an underscore is no emphasis.
    let is_inner = |at: usize| {
        [
            text.get(..at).and_then(|before| before.chars().next_back()),
            text.get(at + 1..).and_then(|after| after.chars().next()),
        ]
        .iter()
        .all(|c| c.is_some_and(char::is_alphanumeric))
    };
    text.char_indices().flat_map(|(at, c)| (c == '_' && !is_inner(at)).then_some('\\').into_iter().chain([c])).collect()
}

fn escaped(text: &str, marks: &str) -> String {
    text.chars().flat_map(|c| marks.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
