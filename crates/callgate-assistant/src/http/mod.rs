//! The assistant's paths on the agents' listener.

mod describe;
mod openai;

use std::sync::Arc;

use callgate_gateway::Identity;
use callgate_gateway::http::{Handling, Request, Response, Routes, json_response, parse_body, problem, read_message};
use callgate_ledger::record::Door;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Assistant, Error, markdown};

const PAGE_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; form-action 'none'; \
         frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("referrer-policy", "same-origin"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submitted {
    answer: String,
}

fn parts(path: &str) -> Vec<&str> {
    path.strip_prefix("/v1/").map(|rest| rest.split('/').collect()).unwrap_or_default()
}

impl Routes for Assistant {
    fn asset(&self, path: &str) -> Option<Response> {
        let (media, text) = match path {
            "/chat" => ("text/html; charset=utf-8", include_str!("../../assets/chat.html")),
            "/chat.css" => ("text/css; charset=utf-8", include_str!("../../assets/chat.css")),
            "/chat.js" => ("text/javascript; charset=utf-8", include_str!("../../assets/chat.js")),
            _ => return None,
        };
        let mut response = json_response(StatusCode::OK, text.into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
        for (name, value) in PAGE_HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        Some(response)
    }

    fn methods(&self, path: &str) -> Option<&'static str> {
        match parts(path).as_slice() {
            ["models"] | ["models", _] | ["whoami"] => Some("GET"),
            ["ask"] | ["chat", "completions"] | ["exchanges"] | ["exchanges", _, "answer" | "flag"] => Some("POST"),
            _ => None,
        }
    }

    fn describe(&self) -> Vec<callgate_gateway::http::openapi::Operation> {
        describe::operations()
    }

    fn refusal(&self, path: &str) -> fn(StatusCode, &str, &str) -> Response {
        if matches!(parts(path).first(), Some(&"models" | &"chat")) { openai::problem } else { problem }
    }

    fn handle(self: Arc<Self>, identity: Identity, request: Request) -> Handling {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let parts = parts(head.uri.path());
            let refuse = self.refusal(head.uri.path());
            let body = match read_message(&identity.caller, &head.headers, body).await {
                Ok(body) => body,
                Err(unread) => return Ok(refuse(unread.status, unread.cause, &unread.message)),
            };
            match self.route(identity, &parts, &body).await {
                Ok(response) => Ok(response),
                Err(Error::Rejected(rejected)) => Err(rejected),
                Err(error) => Ok(refuse(error.status().0, error.status().1, &error.to_string())),
            }
        })
    }
}

impl Assistant {
    async fn route(self: Arc<Self>, identity: Identity, parts: &[&str], body: &[u8]) -> Result<Response, Error> {
        let answer = match parts {
            ["chat", "completions"] => return self.complete(identity, read(body)?).await,
            ["models"] => json!({ "object": "list", "data": [openai::model()] }),
            ["models", openai::MODEL] => openai::model(),
            ["whoami"] => json!(identity.caller),
            ["ask"] => shown(&self.ask(&identity, read(body)?, Door::Assistant).await?, json!({})),
            ["exchanges"] => {
                let (exchange, question) = self.open(&identity, read(body)?, Door::Api).await?;
                json!({ "exchange": exchange, "language": question.language })
            }
            ["exchanges", id, "answer"] => {
                let (reply, concluded) = self.submit(&identity, id, read::<Submitted>(body)?.answer).await?;
                let unsupported = Vec::from_iter(concluded.withheld.iter().flat_map(|draft| &draft.unsupported));
                shown(&reply, json!({ "unsupported": unsupported }))
            }
            ["exchanges", id, _] => json!({ "record": self.flag(&identity, id, read(body)?).await? }),
            _ => return Err(Error::NotFound(format!("the only model is `{}`", openai::MODEL))),
        };
        Ok(json_response(StatusCode::OK, answer.to_string().into()))
    }
}

impl Error {
    fn status(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not-found"),
            Self::NoModel => (StatusCode::NOT_FOUND, "no-assistant"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Self::Unrecorded(_) => (StatusCode::SERVICE_UNAVAILABLE, "record-unavailable"),
            Self::Rejected(rejected) => (StatusCode::UNAUTHORIZED, rejected.code()),
        }
    }
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let value = parse_body(body).map_err(Error::Invalid)?;
    serde_json::from_value(value).map_err(|error| Error::Invalid(format!("the body does not fit: {error}")))
}

/// The reply with its Markdown, and with the members of `more`.
fn shown(reply: &crate::Reply, more: Value) -> Value {
    let mut members = serde_json::Map::new();
    for part in [json!(reply), json!({ "markdown": markdown::render(reply) }), more] {
        if let Value::Object(part) = part {
            members.extend(part);
        }
    }
    members.into()
}
