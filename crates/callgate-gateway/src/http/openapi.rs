//! OpenAPI descriptions, built from the words that the code itself uses.

use callgate_policy::{Gate, Reason};
use serde_json::{Map, Value, json};

/// One method on one path. A `{name}` in the path is a parameter.
pub struct Operation {
    method: &'static str,
    path: &'static str,
    details: Map<String, Value>,
}

impl Operation {
    /// `route` is a method and a path, such as `GET /v1/tools`.
    pub fn new(route: &'static str, summary: &str, answer: Value) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let named = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = named.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text() }));
        let responses = json!({
            "200": { "description": "Done", "content": as_json(answer) },
            "default": { "description": "Refused, with the cause", "content": as_json(json!({ "$ref": "#/components/schemas/Error" })) },
        });
        let id = route.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let id = Vec::from_iter(id).join("_").to_lowercase();
        let details = [
            ("operationId", json!(id)),
            ("summary", json!(summary)),
            ("parameters", parameters.collect()),
            ("responses", responses),
        ];
        Self { method, path, details: details.into_iter().map(|(key, value)| (key.to_owned(), value)).collect() }
    }

    #[must_use]
    pub fn body(mut self, mut schema: Value) -> Self {
        schema.as_object_mut().map(|members| members.entry("additionalProperties").or_insert(false.into()));
        self.details.insert("requestBody".to_owned(), json!({ "required": true, "content": as_json(schema) }));
        self
    }

    #[must_use]
    pub fn query<'a>(mut self, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let fields = fields.into_iter().map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }));
        self.details
            .get_mut("parameters")
            .and_then(Value::as_array_mut)
            .into_iter()
            .zip([fields])
            .for_each(|(all, fields)| all.extend(fields));
        self
    }

    /// It may also answer with server-sent events.
    #[must_use]
    pub fn streams(mut self) -> Self {
        if let Some(Value::Object(media)) =
            self.details.get_mut("responses").and_then(|all| all.pointer_mut("/200/content"))
        {
            media.insert("text/event-stream".to_owned(), json!({}));
        }
        self
    }

    /// It needs no token.
    #[must_use]
    pub fn open(mut self) -> Self {
        self.details.insert("security".to_owned(), json!([]));
        self
    }
}

fn as_json(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

pub fn text() -> Value {
    json!({ "type": "string" })
}

pub fn of_type(name: &str) -> Value {
    json!({ "type": name })
}

pub fn or_null(schema: Value) -> Value {
    json!({ "anyOf": [schema, { "type": "null" }] })
}

pub fn one_of(words: impl serde::Serialize) -> Value {
    json!({ "type": "string", "enum": words })
}

pub fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

/// A name that ends in `?` may be absent.
pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let members = Vec::from_iter(members);
    let required = Vec::from_iter(members.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?')));
    let properties =
        Map::from_iter(members.into_iter().map(|(name, schema)| (name.trim_end_matches('?').to_owned(), schema)));
    json!({ "type": "object", "required": required, "properties": properties })
}

pub fn document(title: &str, operations: impl IntoIterator<Item = Operation>) -> Value {
    let mut paths = Map::new();
    for Operation { method, path, details } in operations {
        paths
            .entry(path)
            .or_insert_with(|| json!({}))
            .as_object_mut()
            .map(|item| item.insert(method.to_lowercase(), details.into()));
    }
    let nested = object([("message", text()), ("code", text())]);
    json!({
        "openapi": "3.1.0",
        "info": { "title": title, "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "schemas": { "Error": object([("error", json!({ "anyOf": [text(), nested] })), ("message?", text())]) },
        },
    })
}

pub(super) fn of_agents(more: Vec<Operation>) -> Value {
    let context = object([("approval?", text()), ("elevated?", of_type("boolean"))]);
    let claims = ["session?", "justification?", "agent?", "exchange?"].map(|name| (name, text()));
    let call =
        object([("tool", text()), ("arguments?", of_type("object")), ("context?", context)].into_iter().chain(claims));
    let decision = object([
        ("decision", one_of(["allow", "deny", "pending"])),
        ("gate?", one_of(Gate::ALL)),
        ("reason", one_of(Reason::ALL)),
        ("message?", text()),
        ("approval?", text()),
        ("policy_version", text()),
        ("record?", text()),
        ("arguments?", of_type("object")),
        ("outcome?", one_of(["ok", "error", "cut", "withheld", "unknown"])),
        ("result?", of_type("object")),
    ]);
    let tool = object([
        ("id", text()),
        ("effect", one_of(callgate_policy::manifest::Effect::ALL)),
        ("approval", of_type("boolean")),
        ("inputSchema?", of_type("object")),
    ]);
    let own = [
        Operation::new("POST /v1/calls", "Decide, record and run a call", decision.clone()).body(call.clone()),
        Operation::new("POST /v1/decisions", "Decide and record a call that the caller runs", decision).body(call),
        Operation::new(
            "GET /v1/tools",
            "The caller's tools",
            object([("policy_version", text()), ("tools", list(tool))]),
        ),
        Operation::new(
            "GET /healthz",
            "Whether the process serves",
            object(["status", "log", "disk", "retention"].map(|name| (name, text()))),
        )
        .open(),
        Operation::new("GET /readyz", "Whether calls can be recorded", object([("status", text())])).open(),
    ];
    document("callgate: agents' API", own.into_iter().chain(more))
}
