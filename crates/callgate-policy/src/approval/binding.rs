//! What an approval is bound to.

use serde_json::{Map, Value, json};

use crate::{Bundle, Call, Facts, Findings, Tool, json};

/// Two texts that are equal exactly where one approval may stand for two calls. Neither says who calls.
pub struct Binding {
    /// The tool as it is defined and where it runs, and the resolved targets.
    pub scope: String,
    /// The arguments as they will be sent, with their keys sorted and every digit kept.
    pub arguments: String,
}

impl Binding {
    pub fn of(bundle: &Bundle, tool: &Tool, call: &Call, facts: &Facts, findings: &Findings) -> Self {
        let place = bundle.manifest().upstream.get(tool.upstream.as_str()).map(|upstream| {
            json!([upstream.url.as_ref().map(|url| url.get_ref()), upstream.command, upstream.env, upstream.headers])
        });
        let mut targets: Vec<_> =
            findings.targets.iter().map(|target| (&target.field, target.kind, &target.value)).collect();
        targets.sort();
        // To be allowed to update a table is not to be allowed to drop it.
        let statements: Vec<_> = findings.sql.iter().map(|sql| (&sql.statement, &sql.writes, sql.filtered)).collect();
        let runs = tool.runs.as_ref().map(|runs| &runs.identity);
        let scope = json!([
            tool.id,
            tool.effect,
            tool.definition(&tool.own_name),
            place,
            runs,
            findings.bound,
            targets,
            statements
        ]);
        let arguments = json::sorted(findings.effective.as_ref().unwrap_or(&call.arguments));
        Self { scope: json::sorted(&scope), arguments: arguments + &json::sorted(&call.extras(facts).into()) }
    }
}

impl Call {
    /// The request's members besides the arguments that reach the server, less those that differ between retries,
    /// and between the rounds of one request.
    pub fn extras(&self, facts: &Facts) -> Map<String, Value> {
        let varies =
            |key: &str| key == "_meta" || (facts.continued && matches!(key, "requestState" | "inputResponses"));
        self.envelope.iter().filter(|(key, _)| !varies(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}
