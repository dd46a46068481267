//! Counts the rows of a query's result and cuts it to a number of them, in whatever form the server wrote them: JSON,
//! Python's lists, one content block each, or lines of text.

use serde_json::Value;

/// Members that describe a table and are no rows.
const HEADINGS: [&str; 6] = ["columns", "fields", "headers", "column_names", "columnNames", "schema"];

/// A heading and a closing count, which a result of exactly the allowed size may have besides.
const SPARE_LINES: usize = 2;

/// A longer list of plain values is no row, but rows packed into one.
const MAX_CELLS: usize = 256;

/// Cuts a tool result to `most` rows in each of its forms, and returns how many it had.
pub(super) fn cut_result(result: &mut Value, most: usize) -> usize {
    let structured = result.get_mut("structuredContent").map_or(0, |content| cut_value(content, most, false));
    let mut in_text = 0;
    if let Some(Value::Array(blocks)) = result.get_mut("content") {
        let (several, many) = (blocks.len() > 1, blocks.len() > 1 + SPARE_LINES);
        let mut prose = 0;
        blocks.retain_mut(|block| {
            let room = most.saturating_sub(in_text);
            let holder = if block.get("resource").is_some() { block.get_mut("resource") } else { Some(block) };
            let Some(Value::String(text)) = holder.and_then(|holder| holder.get_mut("text")) else { return true };
            // Beside the rows there may be a remark or two, such as "Query ran in 3 ms".
            if !many && prose < SPARE_LINES && in_text > 0 && !text.contains(['\n', '[', '{', '(']) {
                prose += 1;
                return true;
            }
            in_text += cut_text(text, room.max(1), several);
            room > 0
        });
    }
    structured.max(in_text)
}

/// `in_list` is whether the value is an item of a list, where a list of plain values is one row's cells.
fn cut_value(value: &mut Value, most: usize, in_list: bool) -> usize {
    let nested = |value: &Value| value.is_array() || value.is_object();
    match value {
        Value::String(text) if !in_list => cut_text(text, most, false),
        Value::Array(items) if in_list && items.len() <= MAX_CELLS && !items.iter().any(nested) => 1,
        Value::Array(items) => {
            let count = items.len();
            items.truncate(most);
            // A single item may be a whole result set. Lists inside many are cells, which the byte cap bounds.
            if let [only] = items.as_mut_slice()
                && count == 1
            {
                cut_value(only, most, true).max(1)
            } else {
                count
            }
        }
        Value::Object(members) if members.len() > most && members.values().all(Value::is_object) => {
            let (count, mut kept) = (members.len(), 0..most);
            members.retain(|_, _| kept.next().is_some());
            count
        }
        Value::Object(members) => {
            // Text is rows only where it is the whole result, as SDKs wrap it; otherwise it is a cell.
            let wrapper = !in_list && members.len() == 1;
            let counts = members
                .iter_mut()
                .filter(|(key, member)| !HEADINGS.contains(&key.as_str()) && (wrapper || nested(member)));
            counts.map(|(_, member)| cut_value(member, most, in_list)).max().unwrap_or(1)
        }
        _ => 1,
    }
}

fn cut_text(text: &mut String, most: usize, one_of_several: bool) -> usize {
    if let Some(mut value) =
        text.trim_start().starts_with(['[', '{']).then(|| crate::json::parse(text.as_bytes()).ok()).flatten()
    {
        let is_record = value.is_object();
        let count = cut_value(&mut value, most, one_of_several && is_record);
        if count > most {
            *text = value.to_string();
        }
        return count;
    }
    let listed = cut_list(text, most);
    listed.unwrap_or_else(|| cut_lines(text, most))
}

/// A bracketed list of records or tuples inside other text. Nothing unless there is exactly one, since lines that each
/// hold such a list are rows themselves.
fn cut_list(text: &mut String, most: usize) -> Option<usize> {
    let starts_list = |at: &usize| {
        text.get(at + 1..)
            .is_some_and(|rest| rest.trim_start().trim_start_matches(char::is_alphabetic).starts_with(['{', '(', '[']))
    };
    let start = text.match_indices('[').map(|(at, _)| at).find(starts_list)?;
    let (mut depth, mut quote, mut escaped, mut count, mut cut_at) = (0_usize, None, false, 1, None);
    let end = text.bytes().enumerate().skip(start).find_map(|(at, byte)| {
        match (quote, byte) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) => quote = (open != byte).then_some(open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'[' | b'{' | b'(') => depth += 1,
            (None, b']' | b'}' | b')') => depth = depth.saturating_sub(1),
            (None, b',') if depth == 1 => {
                cut_at = cut_at.or((count == most).then_some(at));
                count += 1;
            }
            _ => {}
        }
        (depth == 0).then_some(at)
    })?;
    if text.get(..start)?.lines().count() + text.get(end..)?.lines().count() > 12 {
        return None;
    }
    if let Some(cut_at) = cut_at {
        text.replace_range(cut_at..end, "");
    }
    Some(count)
}

fn cut_lines(text: &mut String, most: usize) -> usize {
    let is_rule = |line: &str| line.contains("--") && line.trim().bytes().all(|byte| b"-+|=: ".contains(&byte));
    // Whatever stands above a rule near the top is the heading.
    let heading = text
        .split_inclusive('\n')
        .take(4)
        .enumerate()
        .filter(|(_, line)| is_rule(line))
        .last()
        .map_or(0, |(at, _)| at + 1);
    let (mut offset, mut count, mut cut_at) = (0, 0, None);
    for (at, line) in text.split_inclusive('\n').enumerate() {
        if at >= heading && !line.trim().is_empty() && !is_rule(line) {
            cut_at = cut_at.or((count == most).then_some(offset));
            count += 1;
        }
        offset += line.len();
    }
    match cut_at.filter(|_| count > most + SPARE_LINES) {
        Some(cut_at) => {
            text.truncate(cut_at);
            count
        }
        None => count.min(most),
    }
}
