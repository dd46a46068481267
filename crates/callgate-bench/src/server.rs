//! The minimal MCP server's transports: Streamable HTTP and stdio, each on one thread.

mod answer;

use std::io::{self, BufRead, Write};
use std::net::Ipv4Addr;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use self::answer::answer;
use crate::error::{Context, Result};
use crate::http::Reader;

/// `/mcp` lists `tools` tools and `/mcp/N` lists N, so that one process serves every row.
pub async fn serve_http(port: u16, tools: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context(format_args!("port {port}"))?;
    writeln!(io::stdout(), "serving http://{}/mcp", listener.local_addr()?)?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(converse(stream, tools));
    }
}

pub fn serve_stdio(tools: u16) -> Result<()> {
    let (mut stdin, mut stdout) = (io::stdin().lock(), io::stdout().lock());
    let (mut line, mut reply) = (Vec::new(), Vec::new());
    while stdin.read_until(b'\n', &mut line)? > 0 {
        answer(&line, tools, &mut reply)?;
        if !reply.is_empty() {
            reply.push(b'\n');
            stdout.write_all(&reply)?;
        }
        line.clear();
        reply.clear();
    }
    Ok(())
}

async fn converse(mut stream: TcpStream, tools: u16) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = Reader::default();
    let (mut body, mut reply) = (Vec::new(), Vec::new());
    loop {
        body.clear();
        reply.clear();
        let request = reader.read(&mut stream).await?;
        let status = match request.posted_to() {
            Some(path) => {
                let tools = path.strip_prefix("/mcp/").and_then(|count| count.parse().ok()).unwrap_or(tools);
                answer(request.body, tools, &mut body)?;
                if body.is_empty() { "202 Accepted" } else { "200 OK\r\nContent-Type: application/json" }
            }
            None => "405 Method Not Allowed\r\nAllow: POST",
        };
        write!(reply, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len())?;
        reply.extend_from_slice(&body);
        stream.write_all(&reply).await?;
    }
}
