//! One kept-alive HTTP connection to a subject, with one call in flight.

use std::borrow::Cow;
use std::io::Write;
use std::net::SocketAddr;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::check::{self, Verdict};
use super::{INITIALIZED, initialize};
use crate::error::{Error, Result};
use crate::http::{Message, Reader};
use crate::workload::Call;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: String,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
}

impl Endpoint {
    pub fn new(address: SocketAddr, path: &str) -> Self {
        Self { address, path: path.to_owned(), headers: Vec::new() }
    }
}

#[derive(Clone, Copy)]
pub enum Dialect {
    /// `tools/call`, spread over this many tools.
    Mcp { tools: u16, large: bool },
    /// callgate's `/v1/decisions`.
    Decisions,
    /// OPA's data API.
    Opa,
}

pub struct Connection {
    stream: TcpStream,
    dialect: Dialect,
    reader: Reader,
    /// The request line and every header but the length.
    head: String,
    body: Vec<u8>,
    request: Vec<u8>,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, dialect: Dialect) -> Result<Self> {
        let mut connection = Self::over(TcpStream::connect(endpoint.address).await?, endpoint, dialect)?;
        if let Dialect::Mcp { .. } = dialect {
            connection.initialize().await?;
            connection.body = INITIALIZED.into();
            connection.post(202).await?;
        }
        Ok(connection)
    }

    /// Wraps a stream without sending anything.
    pub fn over(stream: TcpStream, endpoint: &Endpoint, dialect: Dialect) -> Result<Self> {
        stream.set_nodelay(true)?;
        let mut head = format!("POST {} HTTP/1.1\r\nHost: {}\r\n", endpoint.path, endpoint.address);
        head += "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
        head.extend(endpoint.headers.iter().flat_map(|header| [header, "\r\n"]));
        Ok(Self { stream, dialect, reader: Reader::default(), head, body: Vec::new(), request: Vec::new() })
    }

    pub async fn initialize(&mut self) -> Result<()> {
        self.body = initialize().into();
        let reply = self.post(200).await?;
        let mut headers = format!("MCP-Protocol-Version: {}\r\n", check::initialize_result(&payload(&reply))?);
        headers.extend(reply.header("mcp-session-id").map(|session| format!("Mcp-Session-Id: {session}\r\n")));
        self.head += &headers;
        Ok(())
    }

    pub async fn call(&mut self) -> Result<()> {
        let large = matches!(self.dialect, Dialect::Mcp { large: true, .. });
        self.exchange(&Call::next(large), Verdict::Allowed).await
    }

    /// Shows that the rules are in force: a subject that skipped them would look fast.
    pub async fn be_refused(&mut self) -> Result<()> {
        self.exchange(&Call::forbidden(), Verdict::Refused).await
    }

    async fn exchange(&mut self, call: &Call, expected: Verdict) -> Result<()> {
        let dialect = self.dialect;
        self.body.clear();
        match dialect {
            Dialect::Mcp { tools, .. } => call.write_mcp(tools, &mut self.body)?,
            Dialect::Decisions => call.write_question(&mut self.body)?,
            Dialect::Opa => {
                self.body.extend_from_slice(br#"{"input":"#);
                call.write_question(&mut self.body)?;
                self.body.push(b'}');
            }
        }
        let reply = self.post(200).await?;
        let verdict = match dialect {
            Dialect::Mcp { .. } => check::tool_result(&payload(&reply), call)?,
            Dialect::Decisions => check::callgate_decision(reply.body)?,
            Dialect::Opa => check::opa_decision(reply.body)?,
        };
        verdict.must_be(expected, reply.body)
    }

    async fn post(&mut self, status: u16) -> Result<Message<'_>> {
        self.request.clear();
        write!(self.request, "{}Content-Length: {}\r\n\r\n", self.head, self.body.len())?;
        self.request.extend_from_slice(&self.body);
        self.stream.write_all(&self.request).await?;
        let reply = self.reader.read(&mut self.stream).await?;
        match reply.status().unwrap_or_default() {
            found if found == status => Ok(reply),
            found => Err(Error::reply(format_args!("status {found}, not {status}"), reply.body)),
        }
    }
}

fn payload<'a>(reply: &Message<'a>) -> Cow<'a, [u8]> {
    let streamed = reply.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
    if streamed { check::last_event(reply.body) } else { Cow::Borrowed(reply.body) }
}
