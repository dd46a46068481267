//! The demo's own MCP server. It has no real files or money, and counts the calls that reach it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use callgate_mcp::wire::{self, Message, Object, Reply, Revision, RpcError};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, calls: Arc<AtomicUsize>) {
    while let Ok((stream, _)) = listener.accept().await {
        let calls = Arc::clone(&calls);
        let service = hyper::service::service_fn(move |request| respond(request, Arc::clone(&calls)));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(hyper_util::rt::TokioIo::new(stream), service),
        );
    }
}

async fn respond(request: Request<Incoming>, calls: Arc<AtomicUsize>) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let mut response = Response::new(Full::default());
    let Ok(Message::Request { id, method, params }) = Message::parse(&body) else {
        *response.status_mut() = StatusCode::ACCEPTED;
        return Ok(response);
    };
    let reply = match method.as_str() {
        "initialize" => Reply::result(
            &json!({ "protocolVersion": Revision::HANDSHAKE.as_str(), "capabilities": { "tools": {} }, "serverInfo": wire::implementation() }),
        ),
        "tools/list" => Reply::result(&json!({ "tools": tools() })),
        "tools/call" => {
            calls.fetch_add(1, Ordering::Relaxed);
            Reply::result(&json!({ "content": [{ "type": "text", "text": answer(&params) }] }))
        }
        _ => RpcError::new(RpcError::METHOD_NOT_FOUND, "no such method").into(),
    };
    Ok(response.map(|_| reply.response(&id).into()))
}

pub fn tools() -> Vec<Value> {
    let tool = |name: &str, properties: Value| {
        let required: Vec<_> = properties.as_object().into_iter().flat_map(|members| members.keys().cloned()).collect();
        json!({ "name": name, "inputSchema": { "type": "object", "properties": properties, "required": required } })
    };
    let text = json!({ "type": "string" });
    vec![
        tool("read_file", json!({ "path": text })),
        tool("write_file", json!({ "path": text, "content": text })),
        tool("delete_file", json!({ "path": text })),
        tool("fetch", json!({ "url": text })),
        tool("refund", json!({ "order": text, "amount": { "type": "number" } })),
        tool("query", json!({ "sql": text })),
        tool("export_customers", json!({})),
    ]
}

fn answer(params: &Object) -> String {
    let argument =
        |name| params.get("arguments").and_then(|arguments| arguments.get(name)).cloned().unwrap_or_default();
    match params.get("name").and_then(Value::as_str) {
        Some("read_file") => "Goods can be returned within 30 days.".to_owned(),
        Some("query") => {
            json!([{ "id": 7, "miasto": "Gdańsk", "email": "klient7@example.com", "pesel": "02070803628" }]).to_string()
        }
        Some("fetch") => "Couriers collect returns on weekdays.".to_owned(),
        Some("refund") => format!("Refunded {} for order {}.", argument("amount"), argument("order")),
        _ => "Done.".to_owned(),
    }
}
