//! nginx as a plain proxy: the floor, since it reads nothing and records nothing.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use super::Service;
use crate::client::Endpoint;
use crate::error::Result;
use crate::process::{Launch, free_address};

pub fn configure(program: &Path, folder: &Path, upstream: SocketAddr) -> Result<Service> {
    let address = free_address(None)?;
    fs::create_dir(folder)?;
    // The defaults would handicap it: they reconnect every 1,000 requests and spill large replies to disk.
    let config = format!(
        "daemon off;
worker_processes 1;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    upstream bench {{
        server {upstream};
        keepalive 64;
        keepalive_requests 1000000000;
    }}
    server {{
        listen {address};
        location / {{
            proxy_pass http://bench;
            proxy_http_version 1.1;
            proxy_set_header Connection \"\";
            proxy_buffer_size 128k;
            proxy_buffers 4 128k;
            proxy_max_temp_file_size 0;
        }}
    }}
}}
"
    );
    fs::write(folder.join("nginx.conf"), config)?;
    let launch = Launch::new(program, Some(folder.join("stderr")));
    let launch = launch.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).args([folder]);
    Ok(Service { launch, endpoint: Endpoint::new(address, "/mcp") })
}
