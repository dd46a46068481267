//! The operator API's OpenAPI description.

use callgate_gateway::http::openapi::{Operation, document, list, object, of_type, one_of, or_null, text};
use callgate_policy::{Frozen, RequestStatus};
use serde_json::{Value, json};

use crate::api::MOST_ITEMS;
use crate::index::FILTERS;

pub fn describe() -> Value {
    let (any, reason) = (|| of_type("object"), || ("reason?", text()));
    let span = || json!({ "type": "string", "examples": ["15m"] });
    let limit = || ("limit", json!({ "type": "integer", "minimum": 1, "maximum": MOST_ITEMS }));
    let approval = || {
        object([
            ("id", text()),
            ("status", one_of(RequestStatus::ALL)),
            ("agent", text()),
            ("tool", text()),
            ("user?", or_null(text())),
        ])
    };
    let session = object([
        ("session", text()),
        ("agent", text()),
        ("labels", list(text())),
        ("user", or_null(text())),
        ("task", or_null(text())),
    ]);
    let cancelled = || object([("cancelled", of_type("integer"))]);
    let frozen = || object([("kind", one_of(Frozen::ALL)), ("name", text()), reason()]);
    let values = list(json!({ "type": ["string", "number"] }));
    let wanted = [
        ("agent", text()),
        ("user?", text()),
        ("task?", text()),
        ("ttl?", span()),
        ("attributes?", json!({ "type": "object", "additionalProperties": values })),
    ];
    let steer = |route, summary| Operation::new(route, summary, cancelled()).body(object([reason()]));
    let operations = [
        Operation::new("GET /api/approvals", "Requests for approval", object([("approvals", list(approval()))]))
            .query([("all", of_type("boolean")), limit()]),
        Operation::new("GET /api/approvals/{id}", "One request, with its arguments", approval()),
        Operation::new("POST /api/approvals/{id}/approve", "Approve, once or for a time", approval())
            .body(object([("for?", span()), reason()])),
        Operation::new("POST /api/approvals/{id}/reject", "Reject", approval()).body(object([reason()])),
        Operation::new("GET /api/sessions", "Callers' sessions", object([("sessions", list(session))])).query([
            ("agent", text()),
            ("skip", json!({ "type": "integer", "minimum": 0 })),
            limit(),
        ]),
        Operation::new("POST /api/sessions/{session}/elevate", "Elevate for a time", cancelled())
            .body(object([("for", span()), reason()])),
        steer("POST /api/sessions/{session}/lower", "End an elevation"),
        steer("POST /api/sessions/{session}/reset", "Clear the labels and budgets"),
        steer("POST /api/sessions/{session}/reset-history", "Clear the risk history"),
        Operation::new("GET /api/freezes", "What is frozen", object([("freezes", list(any()))])),
        Operation::new("POST /api/freeze", "Freeze an agent, a user or a tool", cancelled()).body(frozen()),
        Operation::new("POST /api/unfreeze", "Lift a freeze", cancelled()).body(frozen()),
        Operation::new(
            "GET /api/agents/{agent}/risk",
            "An agent's risk score",
            object([("agent", text()), ("score", of_type("number"))]),
        )
        .query([("session", text())]),
        Operation::new(
            "GET /api/decisions",
            "Search the decisions",
            object([("decisions", list(any())), ("before", or_null(of_type("integer")))]),
        )
        .query(FILTERS.iter().map(|name| (*name, text())).chain([limit()])),
        Operation::new(
            "GET /api/records/{id}",
            "One record, with its signature",
            object([("record", any()), ("signature", or_null(text())), ("payload", or_null(any()))]),
        ),
        Operation::new(
            "POST /api/tokens",
            "Mint an agent's token",
            object([("token", text()), ("id", text()), ("expires", text())]),
        )
        .body(object(wanted)),
        Operation::new(
            "POST /api/tokens/{id}/revoke",
            "Revoke an agent's token",
            object([("id", text()), ("state", text())]),
        ),
    ];
    document("callgate: operator API", operations)
}
