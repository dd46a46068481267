//! Tables in text: CSV, TSV, Markdown and psql's output. A column's heading labels its cells.

use std::ops::Range;

use crate::bytes::{at, line_end, line_start, part, rest, run_end, trim};
use crate::label::Label;
use crate::search::Search;

/// The delimiter of a table with one column.
pub const NO_DELIMITER: u8 = b'\n';
pub const LONGEST_HEADING: usize = 64;

impl Search<'_> {
    /// Searches the rows below the line that begins at `start`, if its headings say anything. Returns their span.
    pub fn table(&mut self, text: &str, base: usize, start: usize, delimiter: u8) -> Option<Range<usize>> {
        let mut cells = Vec::new();
        let (labels, first) = self.headings(text, start, delimiter, &mut cells)?;
        let mut end = first;
        while end + 1 < text.len() {
            let gap = line_start(text, run_end(text, end + 1, |byte| byte.is_ascii_whitespace()));
            if gap > end + 1 {
                if !self.resumes(text, part(text, start..first), gap, delimiter, labels.len()) {
                    break;
                }
                end = gap - 1;
            }
            let line = part(text, end + 1..line_end(text, end + 1));
            if is_rule(line) {
                end += 1 + line.len();
                continue;
            }
            let row_end = split(text, end + 1, delimiter, &mut cells);
            let footer = line.starts_with('(') && line.trim_end().trim_end_matches([')', 's']).ends_with(" row");
            if line.trim().is_empty() || footer || cells.len() == 1 && labels.len() > 1 {
                break;
            }
            for (index, cell) in cells.iter().enumerate() {
                let value = part(text, cell.clone());
                let label = labels.get(index).filter(|_| !matches!(value, "NULL" | "null")).copied();
                self.cell(value, base + cell.start, label.unwrap_or_default());
            }
            end = row_end;
        }
        (end > first).then_some(first..end)
    }

    /// Whether the line at `start`, which follows blank ones, is a further row rather than prose or another table.
    fn resumes(&self, text: &str, heading: &str, start: usize, delimiter: u8, columns: usize) -> bool {
        let (line, mut cells) = (part(text, start..line_end(text, start)).trim(), Vec::new());
        if columns == 1 {
            return line.starts_with(|c: char| c.is_numeric()) && !line.contains(' ');
        }
        let spaced = |line: &str| line.split(char::from(delimiter)).skip(1).all(|cell| cell.starts_with(' '));
        split(text, start, delimiter, &mut cells);
        delimiter != b'|'
            && cells.len() == columns
            && (spaced(heading) || !spaced(line))
            && self.headings(text, start, delimiter, &mut cells).is_none()
    }

    fn headings(
        &self,
        text: &str,
        start: usize,
        delimiter: u8,
        cells: &mut Vec<Range<usize>>,
    ) -> Option<(Vec<Label>, usize)> {
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b" _-.\"\r#/()*?`".contains(&byte) || !byte.is_ascii();
        let end = run_end(text, start, |byte| byte != b'\n' && (byte == delimiter || is_name(byte)));
        if at(text, end) != b'\n' || at(text, start).is_ascii_digit() {
            return None;
        }
        let line = part(text, start..end);
        let ruled = is_rule(part(text, end + 1..line_end(text, end + 1)));
        // A line in the middle of a list is not a heading, and neither is indented code. A spreadsheet's title, or a
        // heading over several columns, is padded with empty cells to the width of the list.
        let count = |line: &str| line.bytes().filter(|byte| *byte == delimiter).count();
        let empty =
            |line: &str| line.split(char::from(delimiter)).filter(|cell| matches!(cell.trim(), "" | "\"\"")).count();
        let above = part(text, line_start(text, start.saturating_sub(1))..start.saturating_sub(1));
        let code = line.starts_with([' ', '\t']) || line.contains(" | ") && !line.starts_with('|') && start > 0;
        let listed = || count(above) == count(line) && empty(above) <= empty(line) && !is_rule(above);
        if !ruled && (code || delimiter != NO_DELIMITER && listed()) {
            return None;
        }
        if split(text, start, delimiter, cells) != end || cells.iter().any(|cell| cell.len() > LONGEST_HEADING) {
            return None;
        }
        let names = || cells.iter().map(|cell| part(text, cell.clone()).trim_matches(['*', '`']));
        let labels: Vec<_> = names().map(|name| Label::of(name, &self.detector.fields)).collect();
        let headed = if delimiter == NO_DELIMITER {
            // A title above prose looks the same, so a lone heading has to be a single name.
            !line.trim().contains(' ')
                && (!ruled || line.starts_with(' ') || !labels.iter().any(|label| label.is_decisive()))
        } else {
            ruled
                || names().filter(|name| !name.is_empty()).count() > 1
                    && names().all(|name| name.split(' ').count() < 5)
        };
        (headed && labels.iter().any(|label| label.is_telling())).then_some((labels, end))
    }
}

fn is_rule(line: &str) -> bool {
    line.bytes().all(|byte| b"-+|:= \r".contains(&byte))
        && (line.contains("--") || line.contains("|-") || line.contains(":-"))
}

/// Finds the cells of the row that begins at `start`, without their quotes and padding. Returns the row's end.
fn split(text: &str, start: usize, delimiter: u8, cells: &mut Vec<Range<usize>>) -> usize {
    cells.clear();
    let mut index = start;
    loop {
        let open = run_end(text, index, |byte| byte == b' ');
        let close = (delimiter != b'|' && at(text, open) == b'"').then(|| closing(text, open, delimiter)).flatten();
        let mut end = run_end(text, close.unwrap_or(index), |byte| byte != delimiter && byte != b'\n');
        while delimiter == b'|' && at(text, end) == b'|' && part(text, index..end).ends_with('\\') {
            end = run_end(text, end + 1, |byte| byte != delimiter && byte != b'\n');
        }
        cells.push(close.map_or_else(|| trim(text, index..end), |close| open + 1..close));
        if end >= text.len() || at(text, end) == b'\n' {
            return end;
        }
        index = end + 1;
    }
}

/// The quote that closes a cell, in which quotes are doubled and lines may break.
fn closing(text: &str, open: usize, delimiter: u8) -> Option<usize> {
    let mut close = open + 1 + rest(text, open + 1).find('"')?;
    while at(text, close + 1) == b'"' {
        close += 2 + rest(text, close + 2).find('"')?;
    }
    [delimiter, b'\n', b'\r', 0].contains(&at(text, close + 1)).then_some(close)
}
