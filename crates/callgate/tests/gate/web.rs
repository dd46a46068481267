//! Just enough HTTP/1.1 to send bytes that a real client would refuse to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

pub struct Message {
    pub head: String,
    pub body: String,
}

impl Message {
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { head: String::new(), body: String::new() };
        while !message.head.ends_with("\r\n\r\n") {
            if input.read_line(&mut message.head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = message.header("content-length").map_or(0, |length| length.parse().unwrap());
        if input.take(length).read_to_string(&mut message.body)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(message)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// `line` is such as "POST /mcp".
pub fn send(address: &str, line: &str, headers: &[&str], body: &str) -> io::Result<Message> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    let host = if headers.iter().any(|header| header.starts_with("Host:")) {
        String::new()
    } else {
        format!("Host: {address}\r\n")
    };
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    stream.write_all(
        format!("{line} HTTP/1.1\r\n{host}{headers}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )?;
    Message::read(&mut BufReader::new(stream))
}
