//! The operators' pages and API, on a listener of their own.
//!
//! A request is read whole, then handled by plain blocking code on one of a few threads. Nothing here is on the way of
//! a call.

mod acts;
mod api;
mod chart;
mod exchange;
mod index;
mod launch;
mod openapi;
mod pages;
mod risk;
mod route;
mod server;
mod signin;
mod sso;
mod text;
mod visits;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use callgate_evidence::HistoryError;
use callgate_gateway::Gate;
use callgate_gateway::http::Guard;
use callgate_ledger::{Role, Store};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use self::openapi::describe;

#[derive(Default)]
pub struct Options {
    /// The gate that runs in this process, which knows how its upstreams stand.
    pub gate: Option<Arc<Gate>>,
    /// Host names to answer to besides loopback ones.
    pub hosts: Vec<String>,
    /// The origins under which a proxy shows the console.
    pub origins: Vec<String>,
    pub is_tls: bool,
}

pub struct Console {
    address: SocketAddr,
    store: Arc<Store>,
    index: index::Index,
    gate: Option<Arc<Gate>>,
    guard: Guard,
    /// How its own origin starts.
    scheme: &'static str,
    at_work: Arc<Semaphore>,
    visits: visits::Visits,
    provider: Mutex<Option<Arc<callgate_net::Provider>>>,
    failures: Mutex<signin::Failures>,
    /// What each waiting request is about, so that a live inbox does not decrypt every payload again and again.
    excerpts: Mutex<HashMap<i64, Option<String>>>,
}

impl Console {
    /// Takes a store of its own, because a gate must never wait for its connection behind a page.
    pub fn new(store: Store, address: SocketAddr, options: Options) -> Result<Arc<Self>, HistoryError> {
        let store = Arc::new(store);
        Ok(Arc::new(Self {
            address,
            index: index::Index::open(Arc::clone(&store))?,
            visits: visits::Visits::new(Some(Arc::clone(&store)).filter(|store| store.home().is_shared())),
            store,
            gate: options.gate,
            scheme: if options.is_tls { "https://" } else { "http://" },
            guard: Guard::new(address.ip().is_loopback(), options.hosts, options.origins),
            at_work: Arc::new(Semaphore::new(server::MAX_AT_WORK)),
            provider: Mutex::default(),
            failures: Mutex::default(),
            excerpts: Mutex::default(),
        }))
    }

    /// An address that signs in the person at the terminal, once and only soon.
    pub fn local_link(&self, name: String) -> Result<String, callgate_ledger::Error> {
        Ok(format!("http://{}/signin?code={}", self.address, self.visits.invite(name, jiff::Timestamp::now())?))
    }
}

/// Whether a role sees what is in a request for approval, and in its session's earlier calls.
fn reads_requests(role: Role) -> bool {
    role.approves() || role.reads_payloads()
}
