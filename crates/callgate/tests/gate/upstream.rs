//! An MCP server on a loopback port.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::web::Message;

/// What `echo` adds to its result: fields and numbers that a careless relay would change.
pub const ODDITIES: &str = r#""x-unknown":{"big":18446744073709551617,"exact":0.10000000000000000001,"trailing":1.50}"#;

#[derive(Clone)]
pub struct Upstream {
    pub address: String,
    calls: Arc<Mutex<Vec<Message>>>,
}

impl Upstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = Self { address: listener.local_addr().unwrap().to_string(), calls: Arc::default() };
        let server = upstream.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(stream));
            }
        });
        upstream
    }

    /// The `params` of every tool call that arrived.
    pub fn received(&self) -> Vec<Value> {
        self.calls.lock().unwrap().iter().map(|call| call.json()["params"].take()).collect()
    }

    pub fn received_heads(&self) -> String {
        self.calls.lock().unwrap().iter().map(|call| call.head.as_str()).collect()
    }

    fn serve(&self, mut stream: TcpStream) -> std::io::Result<()> {
        let mut input = BufReader::new(stream.try_clone()?);
        loop {
            let message = Message::read(&mut input)?;
            let request: Value = serde_json::from_str(&message.body).unwrap_or_default();
            if request["method"] == "tools/call" {
                self.calls.lock().unwrap().push(message);
            }
            let reply = match (request["method"].as_str().unwrap_or_default(), request["params"]["name"].as_str()) {
                ("initialize", _) => r#""result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}"#.to_owned(),
                ("tools/list", _) => format!(r#""result":{}"#, json!({ "tools": tools() })),
                ("tools/call", Some("hang_up")) => return Ok(()),
                ("tools/call", Some("fail")) => r#""result":{"content":[],"isError":true}"#.to_owned(),
                ("tools/call", Some("query")) => text(&json!(vec![json!({ "miasto": "Gdynia" }); rows(&request)]).to_string()),
                ("tools/call", Some("read")) => {
                    text(&std::fs::read_to_string(request["params"]["arguments"]["path"].as_str().unwrap()).unwrap_or_default())
                }
                ("tools/call", _) => format!("\"result\":{{\"content\":[],\n\"structuredContent\":{},{ODDITIES}}}", request["params"]["arguments"]),
                _ => r#""error":{"code":-32601,"message":"no such method"}"#.to_owned(),
            };
            let (status, body) = match &request["id"] {
                Value::Null => ("202 Accepted", String::new()),
                id => ("200 OK", format!(r#"{{"jsonrpc":"2.0","id":{id},{reply}}}"#)),
            };
            stream.write_all(
                format!(
                    "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                )
                .as_bytes(),
            )?;
        }
    }
}

/// A query's `LIMIT` is honoured only if it selects a column as `sized`.
fn rows(request: &Value) -> usize {
    let sql = request["params"]["arguments"]["sql"].as_str().filter(|sql| sql.contains("AS sized"));
    sql.and_then(|sql| sql.rsplit(' ').next()?.parse().ok()).unwrap_or(300).min(300)
}

fn text(text: &str) -> String {
    format!(r#""result":{}"#, json!({ "content": [{ "type": "text", "text": text }] }))
}

fn tools() -> Vec<Value> {
    let tool = |name: &str, properties: Value| json!({ "name": name, "description": "Does it.", "inputSchema": { "type": "object", "properties": properties } });
    let path = json!({ "path": { "type": "string" } });
    vec![
        tool("echo", json!({ "value": {}, "amount": { "type": "number" } })),
        tool("read", path.clone()),
        tool("write", json!({ "path": { "type": "string" }, "content": { "type": "string" } })),
        tool("query", json!({ "sql": { "type": "string" } })),
        tool("remove", path),
        tool("fail", json!({})),
        tool("hang_up", json!({})),
        tool("hidden", json!({})),
    ]
}
