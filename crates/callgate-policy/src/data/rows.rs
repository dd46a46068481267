//! Counts the rows of a query's result and cuts it to a number of them, in whatever form the server wrote them: JSON,
//! Python's lists, one content block each, or lines of text.

use serde_json::{Map, Value, json};

/// Members that describe a table and are no rows.
const HEADINGS: [&str; 6] = ["columns", "fields", "headers", "column_names", "columnNames", "schema"];

/// Members under which a result set keeps its rows.
const SETS: [&str; 6] = ["rows", "records", "results", "data", "items", "values"];

/// A heading and a closing count, which a result of exactly the allowed size may have besides.
const SPARE_LINES: usize = 2;

/// Cuts a tool result, or an error's data, to `most` rows in each of its forms. Returns how many it had.
pub(super) fn cut_result(result: &mut Value, most: usize) -> usize {
    let mut in_member = |key| result.get_mut(key).map_or(0, |content| cut_value(content, most));
    let structured = in_member("structuredContent").max(in_member("data"));
    // The Python SDK prints a list as one block for each item, or even for each cell. Its structured twin is exact.
    let twin = result.get("structuredContent").filter(|content| content.get("result").is_some_and(Value::is_array));
    let twin = twin.map(|content| json!([{ "type": "text", "text": content.to_string() }]));
    let Some(content) = result.get_mut("content") else { return structured };
    match (twin, content.as_array_mut()) {
        (Some(twin), Some(blocks)) if blocks.len() > 1 && structured > 0 => {
            if structured > most {
                *content = twin;
            }
            structured
        }
        (_, Some(blocks)) => structured.max(cut_blocks(blocks, most)),
        (_, None) => structured,
    }
}

fn cut_blocks(blocks: &mut Vec<Value>, most: usize) -> usize {
    // Beside the rows there may be a remark or two, such as "Query ran in 3 ms".
    let is_remark = |block: &Value| {
        block
            .get("text")
            .and_then(Value::as_str)
            .is_some_and(|text| text.len() < 200 && !text.contains(['\n', '[', '{']))
    };
    let remarks = blocks.iter().filter(|block| is_remark(block)).count();
    let spares_remarks = remarks <= SPARE_LINES && remarks < blocks.len();
    let (several, mut count) = (blocks.len() - remarks > 1, 0);
    blocks.retain_mut(|block| {
        if spares_remarks && is_remark(block) {
            return true;
        }
        let room = most.saturating_sub(count);
        let holder = if block.get("resource").is_some() { block.get_mut("resource") } else { Some(block) };
        let Some(Value::String(text)) = holder.and_then(|holder| holder.get_mut("text")) else { return true };
        let is_record = several && parse(text).is_some_and(|value| value.is_object() && !is_set(&value));
        count += if is_record { 1 } else { cut_text(text, room.max(1)) };
        room > 0
    });
    count
}

fn is_nested(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

/// Whether an item of a list is a whole result set, and not one row.
fn is_set(value: &Value) -> bool {
    let holds_rows = |value: &Value| value.as_array().is_some_and(|items| items.iter().all(is_nested));
    holds_rows(value) || SETS.iter().any(|key| value.get(key).is_some_and(holds_rows))
}

/// `value` is no row itself.
fn cut_value(value: &mut Value, most: usize) -> usize {
    match value {
        Value::String(text) => cut_text(text, most),
        Value::Array(items) if items.iter().all(is_set) || matches!(items.as_slice(), [Value::String(_)]) => {
            let mut count = 0;
            items.retain_mut(|set| {
                let room = most.saturating_sub(count);
                count += cut_value(set, room.max(1));
                room > 0
            });
            count
        }
        Value::Array(items) => {
            let count = items.len();
            items.truncate(most);
            count
        }
        Value::Object(members) => cut_members(members, most),
        _ => 1,
    }
}

fn cut_members(members: &mut Map<String, Value>, most: usize) -> usize {
    let numbered = members.keys().all(|key| key.bytes().all(|byte| byte.is_ascii_digit()));
    if numbered || (members.len() > most && members.values().all(Value::is_object)) {
        let (count, mut kept) = (members.len(), 0..most);
        members.retain(|_, _| kept.next().is_some());
        return count;
    }
    // Text is rows where it is the result itself; otherwise it is a cell.
    let wrapper = members.len() == 1;
    let holds_rows = |key: &str, member: &Value| {
        is_nested(member) || wrapper || SETS.contains(&key) || matches!(key, "result" | "output")
    };
    let inner = members.iter_mut().filter(|(key, member)| !HEADINGS.contains(&key.as_str()) && holds_rows(key, member));
    // Members are columns, or other views of the same rows.
    inner.map(|(_, member)| cut_value(member, most)).max().unwrap_or(1)
}

fn parse(text: &str) -> Option<Value> {
    crate::json::parse_result(text).ok()
}

fn cut_text(text: &mut String, most: usize) -> usize {
    // JSON may stand between a few lines of other text.
    let span = text.find(['[', '{']).zip(text.rfind([']', '}'])).map(|(start, end)| start..end + 1);
    let alone = span.filter(|span| has_little_beside(text, span.start, span.end));
    if let Some((mut value, span)) = alone.and_then(|span| Some((parse(text.get(span.clone())?)?, span))) {
        let count = cut_value(&mut value, most);
        if count > most {
            text.replace_range(span, &value.to_string());
        }
        return count;
    }
    cut_list(text, most).unwrap_or_else(|| cut_lines(text, most))
}

fn has_little_beside(text: &str, start: usize, end: usize) -> bool {
    let lines =
        |part: Option<&str>| part.unwrap_or_default().lines().filter(|line| !line.trim().is_empty()).take(8).count();
    lines(text.get(..start)) + lines(text.get(end..)) <= 6
}

/// A list as Python prints it. Nothing unless it is nearly all of the text, since lines that each hold one are rows.
fn cut_list(text: &mut String, most: usize) -> Option<usize> {
    let start = text.find('[').or_else(|| text.starts_with("((").then_some(0))?;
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
    if !has_little_beside(text, start, end + 1) || text.get(end..)?.contains('[') {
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
    let (mut offset, mut count, mut cut_at) = (0, 0_usize, None);
    for (at, line) in text.split_inclusive('\n').enumerate() {
        if at >= heading && !line.trim().is_empty() && !is_rule(line) {
            cut_at = cut_at.or((count == most).then_some(offset));
            count += 1;
        }
        offset += line.len();
    }
    match cut_at.filter(|_| count > most.saturating_add(SPARE_LINES)) {
        Some(cut_at) => {
            text.truncate(cut_at);
            count
        }
        None => count.min(most),
    }
}
