//! Opens the addresses that commands listen on.

use std::net::{SocketAddr, ToSocketAddrs};

use callgate_gateway::http::{Listener, Tls};
use tokio::net::TcpSocket;

use crate::failure::Failure;

/// `beyond` says why the address must be on loopback, if it must.
pub fn on(text: &str, tls: Option<Tls>, beyond: Option<&str>) -> Result<Listener, Failure> {
    let failed = |cause: &str| Failure::Usage(format!("cannot listen on {text}: {cause}"));
    let form = "write an address and a port, such as 127.0.0.1:8787";
    let address = text.to_socket_addrs().ok().and_then(|mut all| all.next()).ok_or_else(|| failed(form))?;
    match beyond {
        Some(why) if !address.ip().is_loopback() => Err(failed(why)),
        _ => Ok(Listener { socket: bind(address).map_err(|error| failed(&error.to_string()))?, tls }),
    }
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}
