//! One call that served a question, with its result as a table.

use std::borrow::Cow;

use callgate_policy::{json, words};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Map, Value};

/// Objects with more different keys than this are no table, and each is shown whole.
const MOST_COLUMNS: usize = 100;

words! {
    Standing { Rows = "rows", Empty = "empty", Cut = "cut", Stale = "stale", Failed = "failed", Denied = "denied" }
}

#[derive(Debug, Clone, Serialize)]
pub struct Lookup {
    /// Absent for a tool that the caller does not have, whose name is only the model's word.
    pub tool: Option<String>,
    pub record: Option<String>,
    pub status: Standing,
    pub reason: String,
    /// As they were judged and sent. A refused call has none.
    pub arguments: Map<String, Value>,
    /// Those that were cut to their limits.
    pub narrowed: Vec<String>,
    pub scope: Map<String, Value>,
    pub as_of: Option<String>,
    pub age_seconds: Option<u64>,
    /// Whether these are all the rows that there are.
    pub complete: bool,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// What a result holds besides its rows.
    pub rest: Map<String, Value>,
    /// The words that came with the rows, or in their place.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Lookup {
    /// From the payload of a result's record.
    pub fn of(payload: &Value) -> Self {
        let at = |pointer| payload.pointer(pointer).unwrap_or(&Value::Null);
        let text = |pointer| at(pointer).as_str().map(str::to_owned);
        let object = |pointer| at(pointer).as_object().cloned().unwrap_or_default();
        let texts = |pointer| items(at(pointer)).iter().filter_map(Value::as_str).map(str::to_owned).collect();
        let outcome = text("/summary/outcome");
        let mut lookup = Self {
            tool: text("/tool/id"),
            record: text("/summary/record"),
            status: if at("/summary/decision") == "allow" { Standing::Failed } else { Standing::Denied },
            reason: text("/summary/reason").unwrap_or_default(),
            arguments: object("/arguments"),
            narrowed: texts("/clamped"),
            scope: Map::new(),
            as_of: None,
            age_seconds: None,
            complete: outcome.as_deref() == Some("ok"),
            columns: Vec::new(),
            rows: Vec::new(),
            rest: Map::new(),
            notes: Vec::from_iter(text("/summary/message")),
        };
        // Only callgate's own sources are believed when they say how they stand.
        let is_declared = at("/tool/declared") == true;
        if is_declared {
            lookup.notes.extend::<Vec<_>>(texts("/result/structuredContent/notes"));
            lookup.scope = object("/result/structuredContent/scope");
            lookup.as_of = text("/result/structuredContent/as_of");
            lookup.age_seconds = at("/result/structuredContent/age_seconds").as_u64();
        }
        if !matches!(outcome.as_deref(), Some("ok" | "cut")) {
            if lookup.notes.is_empty() {
                lookup.notes.push(words_in(at("/result")));
            }
            return lookup;
        }
        match is_declared {
            true => lookup.tabulate(items(at("/result/structuredContent/rows"))),
            false => lookup.read_any(at("/result"), lookup.notes.len()),
        }
        lookup.status = match () {
            () if is_declared && at("/result/structuredContent/status") == "stale" => Standing::Stale,
            () if !lookup.complete => Standing::Cut,
            () if lookup.rows.is_empty() => Standing::Empty,
            () => Standing::Rows,
        };
        lookup
    }

    pub fn has_data(&self) -> bool {
        !matches!(self.status, Standing::Failed | Standing::Denied)
    }

    /// A row as the tool gave it.
    pub fn object(&self, row: &[Value]) -> Value {
        self.columns.iter().cloned().zip(row.iter().cloned()).collect()
    }

    /// An MCP tool's result, whose last `notes` parts are callgate's own.
    fn read_any(&mut self, result: &Value, notes: usize) {
        let parts = result.get("content").map(items).unwrap_or_default();
        let parts = parts.get(..parts.len().saturating_sub(notes)).unwrap_or_default();
        let texts = Vec::from_iter(
            parts.iter().filter_map(|part| part.get("text").or(part.pointer("/resource/text"))?.as_str()),
        );
        let parsed = || texts.iter().map(|text| json::parse_result(text).ok()).collect::<Option<Vec<_>>>();
        // A server that must send an object puts text into one.
        let is_wrapper =
            |value: &&Value| value.as_object().is_some_and(|all| all.len() == 1 && all.values().all(Value::is_string));
        let structured = result.get("structuredContent").filter(|value| texts.is_empty() || !is_wrapper(value));
        let Some(mut values) = structured.map(|value| vec![value.clone()]).or_else(parsed) else {
            let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().is_empty());
            return self.tabulate(&Vec::from_iter(lines.map(Value::from)));
        };
        let is_table = |value: &Value| value.as_array().is_some_and(|rows| rows.iter().all(Value::is_object));
        match values.as_mut_slice() {
            [Value::Array(rows)] => self.tabulate(rows),
            [Value::Object(members)] if members.len() == 1 && members.values().all(Value::is_array) => {
                members.values().for_each(|rows| self.tabulate(items(rows)));
            }
            [Value::Object(members)] if members.values().filter(|value| is_table(value)).count() == 1 => {
                let (rows, rest): (Vec<_>, _) =
                    std::mem::take(members).into_iter().partition(|(_, value)| is_table(value));
                rows.iter().for_each(|(_, rows)| self.tabulate(items(rows)));
                self.rest = rest.into_iter().collect();
            }
            rows => self.tabulate(rows),
        }
    }

    fn tabulate(&mut self, rows: &[Value]) {
        let names = IndexSet::<&String>::from_iter(rows.iter().filter_map(Value::as_object).flat_map(Map::keys));
        if names.len() > MOST_COLUMNS || !rows.iter().all(Value::is_object) {
            self.columns = vec!["value".to_owned()];
            self.rows = rows.iter().map(|row| vec![row.clone()]).collect();
            return;
        }
        let cells = |row: &Value| names.iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect();
        self.rows = rows.iter().map(cells).collect();
        self.columns = names.into_iter().cloned().collect();
    }
}

/// As a table shows it.
pub fn cell_text(cell: &Value) -> Cow<'_, str> {
    match cell {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Of a failed result, or of a JSON-RPC error.
fn words_in(result: &Value) -> String {
    result.pointer("/content/0/text").or(result.get("message")).and_then(Value::as_str).unwrap_or_default().to_owned()
}
