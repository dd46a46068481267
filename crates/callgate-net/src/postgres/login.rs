//! Reaches a PostgreSQL server and logs in.

use bytes::BytesMut;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::scram::Scram;
use super::wire::Stream;
use super::{Complaint, Error, Wire};
use crate::Address;

const VERSION: [u8; 4] = [0, 3, 0, 0];
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const CANCEL_REQUEST: [u8; 4] = [4, 210, 22, 46];

/// Also gives the key that cancels the connection's statements.
pub async fn log_in(address: &Address) -> Result<(Wire, Vec<u8>), Error> {
    greet(dial(address).await?, address).await
}

pub(super) async fn greet(mut wire: Wire, address: &Address) -> Result<(Wire, Vec<u8>), Error> {
    let Address { user, database, .. } = address;
    let names = format!("user\0{user}\0database\0{database}\0application_name\0callgate\0client_encoding\0UTF8\0\0");
    wire.put(None, &[&VERSION, names.as_bytes()]);
    let (method, data) = request(&mut wire).await?;
    if method != 0 {
        prove(&mut wire, address, method, &data).await?;
    }
    let mut key = Vec::new();
    loop {
        match reply(&mut wire).await? {
            (b'K', body) => key = body.to_vec(),
            (b'Z', _) => return Ok((wire, key)),
            _ => return Err(Error::garbled()),
        }
    }
}

pub async fn cancel(address: &Address, key: &[u8]) -> Result<(), Error> {
    let mut wire = dial(address).await?;
    wire.put(None, &[&CANCEL_REQUEST, key]);
    wire.send().await?;
    // The server closes once it has acted.
    wire.receive().await.map(drop)
}

async fn dial(address: &Address) -> Result<Wire, Error> {
    let Address { host, port, .. } = address;
    #[cfg(unix)]
    if address.is_socket() {
        let stream = tokio::net::UnixStream::connect(address.postgres_socket()).await?;
        return Ok(Wire::new(Box::pin(stream)));
    }
    let stream = TcpStream::connect((host.as_str(), *port)).await?;
    stream.set_nodelay(true)?;
    secure(stream, address).await
}

pub(super) async fn secure(mut stream: impl Stream + Unpin + 'static, address: &Address) -> Result<Wire, Error> {
    if !address.tls {
        return Ok(Wire::new(Box::pin(stream)));
    }
    stream.write_all(&TLS_REQUEST).await?;
    // One byte only, so that nothing sent in plain text is taken as protected.
    if stream.read_u8().await? != b'S' {
        return Err(refused("the server offers no TLS; to do without, add `sslmode=disable` to its address"));
    }
    let name =
        ServerName::try_from(address.host.clone()).map_err(|_| refused("its host is no name for a certificate"))?;
    let connector = crate::tls::connector(address.ca.as_deref(), false).map_err(Error::Refused)?;
    Ok(Wire::new(Box::pin(connector.connect(name, stream).await?)))
}

async fn prove(wire: &mut Wire, address: &Address, method: u32, data: &[u8]) -> Result<(), Error> {
    let Address { user, password, .. } = address;
    match method {
        3 | 5 | 10 if password.is_empty() => return Err(refused("the server wants a password, and there is none")),
        3 => wire.put(b'p', &[password.as_bytes(), b"\0"]),
        5 => {
            let stored = format!("{:x}", md5::compute(format!("{password}{user}")));
            wire.put(b'p', &[format!("md5{:x}\0", md5::compute([stored.as_bytes(), data].concat())).as_bytes()]);
        }
        10 => scram(wire, password).await?,
        _ => return Err(refused("the server wants a way of logging in other than a password")),
    }
    if request(wire).await?.0 == 0 { Ok(()) } else { Err(Error::garbled()) }
}

async fn scram(wire: &mut Wire, password: &str) -> Result<(), Error> {
    let scram = Scram::new().ok_or_else(|| refused("this system gives no random numbers"))?;
    let greeting = scram.greeting();
    let size = u32::try_from(greeting.len()).unwrap_or_default();
    wire.put(b'p', &[b"SCRAM-SHA-256\0", &size.to_be_bytes(), greeting.as_bytes()]);
    let (11, challenge) = request(wire).await? else { return Err(Error::garbled()) };
    let answer = scram.answer(&String::from_utf8_lossy(&challenge), password).ok_or_else(Error::garbled)?;
    wire.put(b'p', &[answer.message.as_bytes()]);
    match request(wire).await? {
        (12, proof) if proof == answer.expected.as_bytes() => Ok(()),
        _ => Err(refused("the server did not prove that it knows the password")),
    }
}

/// Sends what is queued, and gives the server's next step of authentication. Zero means that it is done.
async fn request(wire: &mut Wire) -> Result<(u32, Vec<u8>), Error> {
    wire.send().await?;
    let (b'R', body) = reply(wire).await? else { return Err(Error::garbled()) };
    body.split_first_chunk().map(|(step, data)| (u32::from_be_bytes(*step), data.to_vec())).ok_or_else(Error::garbled)
}

async fn reply(wire: &mut Wire) -> Result<(u8, BytesMut), Error> {
    match wire.receive().await? {
        (b'E', body) => Err(Error::Refused(Complaint::read(&body).message)),
        other => Ok(other),
    }
}

fn refused(why: &str) -> Error {
    Error::Refused(why.to_owned())
}
