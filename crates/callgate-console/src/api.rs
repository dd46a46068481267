//! The operator API. It takes a bearer token and never a cookie, so no web page can borrow a browser's standing.

use callgate_evidence::Hit;
use callgate_gateway::http::bearer;
use callgate_ledger::{Approval, CallerState, Role, Via};
use callgate_policy::{Bundle, Session};
use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::exchange::{self, Fields, Problem, Request, Response};
use crate::index::FILTERS;
use crate::{Console, reads_requests, risk};

pub const MOST_ITEMS: u32 = 1000;

pub fn handle(console: &Console, request: &Request, parts: &[&str]) -> Result<Response, Problem> {
    let unknown = || crate::sso::refused("send `Authorization: Bearer TOKEN` with a valid operator token");
    let operator = match bearer(request.headers()) {
        Some(token) if callgate_net::Provider::could_issue(token) => console.operator_by_token(token),
        Some(secret) => console.store.operator(secret, Via::Api)?.ok_or_else(unknown),
        None => Err(unknown()),
    };
    let operator = operator.inspect_err(|_| console.note_failure())?;
    if parts.first() != Some(&"tokens") {
        crate::signin::uses_console(&operator)?;
    }
    let (role, store) = (operator.role, &console.store);
    let query = |known: &[&str]| Fields::of_query(request).only(known);
    let body = || query(&[]).and_then(|_| Fields::of_json(request.body()));
    let cancelled = |count: usize| json!({ "cancelled": count });
    let answer = match (request.method(), parts) {
        (&Method::GET, ["approvals"]) => {
            let query = query(&["all", "limit"])?;
            let all = store.approvals(!query.parsed("all")?.unwrap_or(false), limit(&query)?)?;
            json!({ "approvals": Vec::from_iter(all.iter().map(|one| approval(one, role))) })
        }
        (&Method::GET, ["approvals", id]) => approval_in_full(console, id, role)?,
        (&Method::POST, ["approvals", id, verb]) => approval(&console.vote(&operator, id, verb, body()?)?, role),
        (&Method::GET, ["sessions"]) => {
            let (query, bundle) = (query(&["agent", "skip", "limit"])?, store.active_bundle()?);
            let callers = store.callers_from(query.get("agent"), query.parsed("skip")?.unwrap_or(0), limit(&query)?)?;
            json!({ "sessions": Vec::from_iter(callers.iter().map(|kept| session(&bundle, kept, role))) })
        }
        (&Method::POST, ["sessions", session, verb]) => cancelled(console.steer(&operator, session, verb, body()?)?),
        (&Method::POST, ["tokens"]) => console.mint(&operator, request.body())?,
        (&Method::POST, ["tokens", id, "revoke"]) => console.revoke(&operator, id)?,
        (&Method::GET, ["freezes"]) => json!({ "freezes": freezes(console, role)? }),
        (&Method::POST, [verb @ ("freeze" | "unfreeze")]) => {
            cancelled(console.freeze(&operator, *verb == "freeze", body()?)?)
        }
        (&Method::GET, ["agents", agent, "risk"]) => {
            let (risk, kept) = console.risk(&*store.active_bundle()?, agent, query(&["session"])?.get("session"))?;
            let session = Some(kept.session).filter(|_| kept.version > 0);
            with(json!(risk), [("agent", json!(agent)), ("session", json!(session))])
        }
        (&Method::GET, ["decisions"]) => search(console, &query(&[FILTERS, &["limit"]].concat())?, role)?,
        (&Method::GET, ["records", id]) => return Ok(record_in_full(&console.settled_record(id)?, role)),
        _ => return Err(Problem::missing("endpoint for this method")),
    };
    Ok(exchange::json(StatusCode::OK, &answer))
}

fn limit(query: &Fields) -> Result<u32, Problem> {
    let limit = Some(query.parsed("limit")?.unwrap_or(100)).filter(|limit| (1..=MOST_ITEMS).contains(limit));
    limit.ok_or_else(|| Problem::malformed(format!("`limit` must be from 1 to {MOST_ITEMS}")))
}

fn approval(approval: &Approval, role: Role) -> Value {
    let withheld = ["user", "reason"].into_iter().filter(|_| !reads_requests(role));
    with(approval.to_json(), withheld.map(|name| (name, Value::Null)))
}

fn approval_in_full(console: &Console, id: &str, role: Role) -> Result<Value, Problem> {
    let found = console.store.approval(id)?.ok_or_else(|| Problem::missing("request"))?;
    let opening = console.record(found.seq)?.filter(|_| reads_requests(role));
    let payload = opening.as_ref().and_then(Hit::payload);
    Ok(payload.map_or_else(|| approval(&found, role), |payload| found.to_json_with(Some(&payload))))
}

fn session(bundle: &Bundle, kept: &CallerState, role: Role) -> Value {
    let (state, caller) = (kept.state.at(bundle.moment(Timestamp::now())), &kept.caller);
    let time = |ms: Option<i64>| Some(format!("{:.3}", Timestamp::from_millisecond(ms?).ok()?));
    json!({
        "session": kept.session, "agent": caller.agent, "task": caller.task,
        "user": caller.user.as_ref().filter(|_| role.reads_payloads()),
        "since": time(state.session.map(|session| session.since_ms)), "ends": time(state.session.map(Session::ends_ms)),
        "labels": state.labels, "elevated_until": time(state.elevated_until_ms),
        "risk": risk::of_caller(bundle, kept).map(|risk| risk.score),
    })
}

fn freezes(console: &Console, role: Role) -> Result<Vec<Value>, Problem> {
    let shown = |freeze: callgate_ledger::Freeze| {
        let private: &[_] =
            if freeze.kind == callgate_policy::Frozen::User { &["name", "reason"] } else { &["reason"] };
        with(json!(freeze), private.iter().filter(|_| !role.reads_payloads()).map(|name| (*name, Value::Null)))
    };
    Ok(console.store.freezes()?.into_iter().map(shown).collect())
}

fn search(console: &Console, fields: &Fields, role: Role) -> Result<Value, Problem> {
    let query = console.query(fields, role, limit(fields)? as usize)?;
    let (mut found, mut last) = (Vec::new(), None);
    for hit in console.index.ready()?.stream(&query)? {
        let hit = hit?;
        last = Some(hit.seq);
        found.push(record(&hit));
    }
    Ok(json!({ "before": last.filter(|_| found.len() == query.limit), "decisions": found }))
}

fn record(hit: &Hit) -> Value {
    json!({ "record": hit.entry.record.parse::<Value>().ok(), "outcome": hit.outcome })
}

/// The record and its payload keep their exact bytes, which the signature covers.
fn record_in_full(hit: &Hit, role: Role) -> Response {
    let (record, signature, outcome) = (&hit.entry.record, json!(hit.entry.signature), json!(hit.outcome));
    let payload =
        hit.entry.payload.as_deref().filter(|text| role.reads_payloads() && !text.is_empty()).unwrap_or("null");
    let text = format!(r#"{{"record":{record},"signature":{signature},"outcome":{outcome},"payload":{payload}}}"#);
    exchange::respond(StatusCode::OK, "application/json", text)
}

fn with<'a>(mut object: Value, members: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    if let Some(object) = object.as_object_mut() {
        object.extend(members.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }
    object
}
