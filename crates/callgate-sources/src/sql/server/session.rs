//! What the pool needs of a connection, whichever server it leads to.

use std::ops::ControlFlow;
use std::time::Duration;

use callgate_net::MAX_RESULT_BYTES;

use crate::sql::Query;
use crate::{Cell, Fault, Sink};
use callgate_net::Address;

/// For logging in, and for each of callgate's own statements.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// How long unwanted rows are read and dropped in order to keep their connection.
pub(super) const DRAIN: Duration = Duration::from_millis(50);

/// How many statements a connection keeps prepared.
pub(super) const PREPARED: usize = 64;

pub(super) trait Session: Sized + Send + 'static {
    /// Writes that would change nothing even if they ran, and that a read-only transaction refuses before the account's
    /// rights are looked at.
    const PROBES: &[&str];

    /// Counts the tables that the account can read.
    const VISIBLE: &str;

    fn open(address: Address, writes: bool) -> impl Future<Output = Result<Self, Fault>> + Send;

    /// One statement in a transaction of its own. `Unreachable` means that the statement was not sent.
    fn run(&mut self, query: &Query, sink: &mut impl Sink) -> impl Future<Output = Result<(), Fault>> + Send;

    fn state(&self) -> State;

    /// Stops the statement at the server, and closes.
    fn cancel(self) -> impl Future<Output = ()> + Send;

    fn write_rights(&mut self) -> impl Future<Output = Result<Vec<Right>, Fault>> + Send;

    /// Why row-level security would not keep this statement to its scope, if it would not.
    fn escapes_row_security(&mut self, query: &Query) -> impl Future<Output = Result<Option<String>, Fault>> + Send;

    /// Runs one of callgate's own statements, and gives its cells as text.
    fn ask(&mut self, sql: &str) -> impl Future<Output = Result<Vec<Vec<String>>, Fault>> + Send {
        self.ask_with(Query::plain(sql, PATIENCE))
    }

    fn ask_with(&mut self, query: Query) -> impl Future<Output = Result<Vec<Vec<String>>, Fault>> + Send {
        async move {
            let mut texts = Texts(Vec::new());
            self.run(&query, &mut texts).await.map(|()| texts.0)
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Its last transaction was ended.
    Clean,
    /// The server may still be working for it.
    Busy,
    Broken,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Right {
    /// The SQL that takes it away.
    pub remedy: String,
    pub what: String,
}

struct Texts(Vec<Vec<String>>);

impl Sink for Texts {
    fn columns(&mut self, _: Vec<String>) -> Result<(), Fault> {
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> Result<ControlFlow<()>, Fault> {
        let text = |cell: &Cell<'_>| match cell {
            Cell::Text(text) => text.to_string(),
            Cell::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            other => serde_json::to_string(other).unwrap_or_default(),
        };
        self.0.push(cells.iter().map(text).collect());
        Ok(ControlFlow::Continue(()))
    }

    fn incomplete(&mut self) {}
}

/// Words an error by its SQLSTATE. Only the summary reaches every caller, so it quotes nothing.
pub(super) fn statement_fault(state: &str, message: &str) -> Fault {
    let summary = match state {
        "25006" => return Fault::Refused("the statement writes, and this source only reads".to_owned()),
        "42501" => "its account lacks a right that the statement needs",
        "42P08" | "42P18" => "the type of a parameter is not known; cast it in the statement, as in `:name::text`",
        _ if state.starts_with("22") => "a value does not fit its type",
        _ if state.starts_with("23") => "the change breaks a constraint",
        _ => "the statement failed",
    };
    Fault::failed(summary, format!("{message} ({state})"))
}

pub(super) fn row_too_large() -> Fault {
    Fault::failed("a row is too large", format!("the most is {} MiB", MAX_RESULT_BYTES >> 20))
}

/// For a failure before the call's own statement was sent.
pub(super) fn unsent(fault: Fault) -> Fault {
    match fault {
        Fault::Lost(cause) | Fault::Unreachable(cause) => Fault::Unreachable(cause),
        other => Fault::Unreachable(other.to_string()),
    }
}
