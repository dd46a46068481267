//! What a listing says of one record.

use callgate_evidence::{History, HistoryError, Hit};
use serde_json::{Map, Value, json};

/// The fields of JSON and CSV, in order. All are read from records, which hold no payload.
pub const PUBLIC: [&str; 22] = [
    "id",
    "seq",
    "time",
    "kind",
    "agent",
    "user",
    "task",
    "session",
    "tool",
    "decision",
    "reason",
    "rules",
    "policy",
    "risk",
    "outcome",
    "outcome_of",
    "approval",
    "approved_by",
    "rejected_by",
    "action",
    "operator",
    "token",
];

pub const PRIVATE: [&str; 2] = ["user_name", "targets"];

pub struct Row(Map<String, Value>);

impl Row {
    pub fn new(history: &History, hit: &Hit, private: bool) -> Result<Self, HistoryError> {
        let mut row = Self(hit.body_as().unwrap_or_default());
        row.set("id", json!(hit.id));
        row.set("seq", json!(hit.seq));
        row.set("time", json!(format!("{:.3}", hit.time)));
        row.set("kind", json!(hit.kind));
        row.set("approval", json!(hit.approval));
        row.set("risk", json!(row.get("risk").get("score")));
        match hit.kind.as_str() {
            "decision" => row.add_fate(history, hit)?,
            "outcome" => {
                row.set("outcome", row.get("status").clone());
                row.set("outcome_of", json!(hit.entry.parse().ok().and_then(|record| record.links.decision)));
            }
            "bundle" => row.set("action", json!(hit.change.as_ref().map_or("activated", |change| change.word()))),
            "rejection" => row.set("reason", row.get("cause").clone()),
            _ => {}
        }
        if private && let Some(payload) = hit.payload() {
            row.set("user_name", json!(payload.call.caller.user));
            row.set("targets", payload.findings.targets.iter().map(|target| target.value.as_str()).collect());
        }
        Ok(row)
    }

    pub fn get(&self, field: &str) -> &Value {
        self.0.get(field).unwrap_or(&Value::Null)
    }

    /// A field as one cell.
    pub fn text(&self, field: &str) -> String {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match self.get(field) {
            Value::Null => String::new(),
            Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
            value => plain(value),
        }
    }

    fn set(&mut self, field: &str, value: Value) {
        self.0.insert(field.to_owned(), value);
    }

    fn add_fate(&mut self, history: &History, hit: &Hit) -> Result<(), HistoryError> {
        match &hit.outcome {
            Some(outcome) => self.set("outcome", json!(outcome.status)),
            None if self.get("decision") != "allow" => self.set("outcome", json!("not-run")),
            None if self.get("outcome").is_null() => self.set("outcome", json!("unknown")),
            None => {}
        }
        let votes = hit.approval.as_deref().map(|request| history.votes(request)).transpose()?.unwrap_or_default();
        let votes = Vec::from_iter(votes.iter().map(|vote| Self(vote.body_as().unwrap_or_default())));
        for (field, action) in [("approved_by", "approved"), ("rejected_by", "rejected")] {
            let cast = votes.iter().filter(|vote| vote.get("action") == action);
            self.set(field, cast.map(|vote| vote.text("operator")).collect());
        }
        Ok(())
    }
}
