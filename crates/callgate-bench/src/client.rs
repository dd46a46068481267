//! The calling side: connections that check every reply, and the load that drives them.

mod check;
mod connection;
mod load;
mod stdio;

pub use self::connection::{Connection, Dialect, Endpoint};
pub use self::load::{Load, Timings};
pub use self::stdio::StdioSession;

const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

fn initialize() -> String {
    let client = serde_json::json!({ "name": "callgate-bench", "version": env!("CARGO_PKG_VERSION") });
    let version = crate::workload::PROTOCOL;
    let params = serde_json::json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": client });
    serde_json::json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }).to_string()
}
