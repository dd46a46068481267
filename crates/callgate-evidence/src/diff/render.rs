//! A report as Markdown for a pull request, and as one HTML file. Everything that came from the log stays text.

use std::fmt::Write;

use askama::Template;
use callgate_policy::text::visible;

use super::{Change, Report};

/// GitHub takes comments of 65,536 characters.
const MAX_MARKDOWN_BYTES: usize = 60_000;

#[derive(Template)]
#[template(path = "diff.html")]
struct Page<'a> {
    report: &'a Report,
}

impl Report {
    pub fn to_html(&self) -> Result<String, askama::Error> {
        Page { report: self }.render()
    }

    pub fn to_markdown(&self) -> Result<String, std::fmt::Error> {
        let mut text = format!("## What this policy changes\n\n{}\n\n", self.scope());
        self.caveat()
            .iter()
            .try_for_each(|keys| writeln!(text, "Also changed, which history cannot show in full: {}\n", code(keys)))?;
        if self.counts.is_empty() {
            return Ok(text);
        }
        text.push_str("| Change | Calls |\n|---|--:|\n");
        for (change, count, _) in self.sections() {
            let strong = if change.loosens() { "**" } else { "" };
            writeln!(text, "| {strong}{}{strong} | {count} |", change.title())?;
        }
        for (change, _, groups) in self.sections() {
            writeln!(text, "\n### {}", change.title())?;
            for group in groups {
                let mut part =
                    format!("\n**{}** × {}, by {}\n\n", group.count, code(&group.cause), code(&group.callers()));
                for example in &group.examples {
                    writeln!(
                        part,
                        "- {} ({}, record {})",
                        code(&example.call()),
                        example.shift(change),
                        code(&example.record)
                    )?;
                }
                if text.len() + part.len() > MAX_MARKDOWN_BYTES {
                    return Ok(text + "\nThe rest is left out for length. `--format html` has it all.\n");
                }
                text.push_str(&part);
            }
        }
        Ok(text)
    }
}

/// A code span, in which no markup, link or mention is read.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or_default() + 1);
    format!("{fence} {} {fence}", visible(text.trim()))
}

fn tone(change: &Change) -> &'static str {
    match change {
        _ if change.loosens() => "loose",
        Change::Approvers | Change::Pending => "ask",
        Change::Unknown => "unknown",
        _ => "tight",
    }
}
