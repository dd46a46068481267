//! Gathers a tool's rows as JSON, within its caps, and drops each that is outside the user's scope.

use std::ops::ControlFlow;

use crate::{Cell, Fault, Sink};

/// Room for a result's other members, in both its forms.
const ENVELOPE_BYTES: usize = 2048;

pub(crate) struct Collector {
    /// The rows as JSON objects, with commas between them.
    pub rows: Vec<u8>,
    pub count: u64,
    pub cut: bool,
    pub changed: Option<u64>,
    /// For the operator only: to the caller it would be a count from another site.
    pub dropped: u64,
    most_rows: u64,
    bytes_left: usize,
    /// The scope's column and the user's values.
    scope: Option<(String, Vec<String>)>,
    /// The columns that have the scope's name. A join may return several, and each must pass.
    scoped: Vec<usize>,
    /// Each column's name as a JSON key.
    keys: Vec<String>,
}

impl Collector {
    pub fn new((most_rows, most_bytes): (u64, u64), scope: Option<(String, Vec<String>)>) -> Self {
        let most_bytes = usize::try_from(most_bytes).unwrap_or(usize::MAX);
        let bytes_left = most_bytes - ENVELOPE_BYTES.min(most_bytes / 2);
        let (rows, scoped, keys) = (Vec::new(), Vec::new(), Vec::new());
        Self { rows, count: 0, cut: false, changed: None, dropped: 0, most_rows, bytes_left, scope, scoped, keys }
    }

    fn is_in_scope(&self, cells: &[Cell<'_>]) -> bool {
        let Some((_, values)) = &self.scope else { return true };
        self.scoped.iter().all(|at| match cells.get(*at) {
            Some(Cell::Text(text) | Cell::Decimal(text)) => values.iter().any(|value| value == text),
            Some(Cell::Padded(text)) => values.iter().any(|value| value == text.trim_end_matches(' ')),
            Some(Cell::Int(number)) => values.contains(&number.to_string()),
            _ => false,
        })
    }
}

impl Sink for Collector {
    fn columns(&mut self, names: Vec<String>) -> Result<(), Fault> {
        if let Some((column, _)) = self.scope.as_ref().filter(|_| !names.is_empty()) {
            self.scoped =
                (0..).zip(&names).filter(|(_, name)| name.eq_ignore_ascii_case(column)).map(|(at, _)| at).collect();
            if self.scoped.is_empty() {
                return Err(Fault::failed(
                    "its rows cannot be checked against your scope",
                    format!("they have no column `{column}`"),
                ));
            }
        }
        for name in names {
            // A repeated key would hide one of the values.
            let spellings = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
            let key = spellings
                .map(|name| format!("{}:", serde_json::Value::from(name)))
                .find(|key| !self.keys.contains(key));
            self.keys.extend(key);
        }
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> Result<ControlFlow<()>, Fault> {
        if self.keys.len() != cells.len() {
            return Err(Fault::failed("its rows cannot be read", "one does not fit the columns"));
        }
        let is_no_name = |at: &usize| matches!(cells.get(*at), Some(Cell::Json(_) | Cell::Bool(_) | Cell::Bytes(_)));
        if self.scoped.iter().any(is_no_name) {
            return Err(Fault::failed(
                "its rows cannot be checked against your scope",
                "the column is no text or number",
            ));
        }
        if !self.is_in_scope(cells) {
            self.dropped += 1;
            return Ok(ControlFlow::Continue(()));
        }
        let start = self.rows.len();
        self.rows.extend(if self.count == 0 { &b"{"[..] } else { b",{" });
        for (at, (key, cell)) in self.keys.iter().zip(cells).enumerate() {
            self.rows.extend((at > 0).then_some(b',').iter().chain(key.as_bytes()));
            serde_json::to_writer(&mut self.rows, cell)
                .map_err(|error| Fault::failed("a value has no JSON form", error))?;
        }
        self.rows.push(b'}');
        // Each row is sent twice: as structure, and escaped as text.
        let row = self.rows.get(start..).unwrap_or_default();
        let cost = 2 * row.len() + row.iter().filter(|byte| matches!(byte, b'"' | b'\\' | b'\t')).count();
        if self.count == self.most_rows || cost > self.bytes_left {
            self.rows.truncate(start);
            self.cut = true;
            return Ok(ControlFlow::Break(()));
        }
        (self.count, self.bytes_left) = (self.count + 1, self.bytes_left - cost);
        Ok(ControlFlow::Continue(()))
    }

    fn incomplete(&mut self) {
        self.cut = true;
    }

    fn scope_column(&self) -> Option<&str> {
        self.scope.as_ref().map(|(column, _)| column.as_str())
    }

    fn changed(&mut self, rows: u64) {
        self.changed = Some(rows);
    }

    /// One beyond the cap, which shows that there are more.
    fn enough(&self) -> Option<u64> {
        self.most_rows.checked_add(1)
    }
}
