//! The assistant's part of the OpenAPI description.

use callgate_evidence::exchange::{Complaint, Speaker, Verdict};
use callgate_gateway::http::openapi::{Operation, list, object, of_type, one_of, or_null, text};
use callgate_policy::manifest::Language;

pub(super) fn operations() -> Vec<Operation> {
    let (any, language) = (|| of_type("object"), || one_of(Language::ALL));
    let said = object([("role", one_of(Speaker::ALL)), ("content", text())]);
    let asking = object([("question", text()), ("language?", language()), ("earlier?", list(said.clone()))]);
    let reply = object([
        ("exchange", text()),
        ("language", language()),
        ("verdict", one_of(Verdict::ALL)),
        ("answer?", or_null(text())),
        ("notices?", list(object([("kind", text()), ("text", text())]))),
        ("figures?", list(any())),
        ("calls", list(any())),
        ("markdown", text()),
        ("unsupported?", list(object([("text", text()), ("why", text())]))),
    ]);
    let completion = object([("model?", text()), ("messages", list(said)), ("stream?", of_type("boolean"))]);
    let caller = object([("agent", text()), ("user?", or_null(text())), ("task?", or_null(text()))]);
    vec![
        Operation::new("POST /v1/ask", "Ask the assistant", reply.clone()).body(asking.clone()),
        Operation::new(
            "POST /v1/exchanges",
            "Record a question",
            object([("exchange", text()), ("language", language())]),
        )
        .body(asking),
        Operation::new("POST /v1/exchanges/{id}/answer", "Check an answer's grounding", reply)
            .body(object([("answer", text())])),
        Operation::new("POST /v1/exchanges/{id}/flag", "Mark an answer for review", object([("record", text())]))
            .body(object([("reason", one_of(Complaint::ALL)), ("note?", text())])),
        Operation::new("POST /v1/chat/completions", "Ask in OpenAI's form", object([("choices", list(any()))]))
            .body(completion)
            .streams(),
        Operation::new("GET /v1/models", "The one model, in OpenAI's form", object([("data", list(any()))])),
        Operation::new("GET /v1/whoami", "Who the token stands for", caller),
    ]
}
