//! One connection to MySQL or MariaDB. A tool's statement is always prepared, so it cannot be two.

mod grants;
mod rights;
mod values;

use callgate_net::MAX_RESULT_BYTES;
use callgate_policy::text::words_of;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, OptsBuilder, SslOpts};
use tokio::time::timeout;

use super::session::{DRAIN, PREPARED, Right, Session, State, row_too_large, statement_fault, unsent};
use crate::sql::Query;
use crate::{Fault, Sink};
use callgate_net::Address;

/// Set for every call, since a rollback does not undo what a stored function sets. The mode has neither `ANSI_QUOTES` nor
/// `NO_BACKSLASH_ESCAPES`, so quotes mean what they meant when the statement was judged.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'";

/// A statement that commits by itself would outlive a read-only transaction, so the session is read-only too.
const READ: &str = "SET SESSION TRANSACTION READ ONLY; START TRANSACTION READ ONLY";

/// The server only warns when it cuts `GROUP_CONCAT`, reads `'3-abc'` as 3, drops a large value, or ends a recursion early.
const CUT_SHORT: [u32; 4] = [1260, 1292, 1301, 1931];

pub(super) struct Connection {
    conn: Conn,
    is_mariadb: bool,
    writes: bool,
    state: State,
}

impl Session for Connection {
    const PROBES: &[&str] = &["DROP TEMPORARY TABLE IF EXISTS callgate_probe"];

    const VISIBLE: &str = "SELECT count(DISTINCT table_schema, table_name) FROM information_schema.columns
        WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
        AND privileges LIKE '%select%'";

    async fn open(address: Address, writes: bool) -> Result<Self, Fault> {
        let mut conn = Conn::new(options(address)?).await.map_err(|error| Fault::Unreachable(error.to_string()))?;
        let version: Option<String> = conn.query_first("SELECT version()").await.map_err(fault).map_err(unsent)?;
        let is_mariadb = version.is_some_and(|version| version.contains("MariaDB"));
        Ok(Self { conn, is_mariadb, writes, state: State::Clean })
    }

    async fn run(&mut self, query: &Query, sink: &mut impl Sink) -> Result<(), Fault> {
        self.state = State::Broken;
        self.conn.query_drop(self.opening(query, sink)).await.map_err(fault).map_err(unsent)?;
        self.state = State::Busy;
        let mut fetched = self.fetch(query, sink).await;
        if self.state == State::Clean {
            self.state = State::Broken;
            if fetched.is_ok() && self.conn.get_warnings() > 0 {
                fetched = self.heed_warnings().await;
            }
            if self.writes && fetched.is_ok() {
                self.conn.query_drop("COMMIT").await.map_err(fault)?;
            }
            if self.clean(query.free).await {
                self.state = State::Clean;
            }
        }
        fetched
    }

    fn state(&self) -> State {
        self.state
    }

    async fn cancel(self) {
        if let Ok(mut other) = Conn::new(self.conn.opts().clone()).await {
            drop(other.query_drop(format!("KILL {}", self.conn.id())).await);
        }
    }

    async fn write_rights(&mut self) -> Result<Vec<Right>, Fault> {
        rights::find(&mut self.conn, self.is_mariadb).await
    }

    async fn escapes_row_security(&mut self, _: &Query) -> Result<Option<String>, Fault> {
        Ok(Some("this server has no row-level security".to_owned()))
    }
}

impl Connection {
    fn opening(&self, query: &Query, sink: &impl Sink) -> String {
        let millis = query.timeout.as_millis().max(1);
        let time = match self.is_mariadb {
            true => format!("max_statement_time = {}.{:03}", (millis / 1000).min(31_535_999), millis % 1000),
            false => format!("max_execution_time = {}", millis.min(u32::MAX.into())),
        };
        let rows = sink.enough().filter(|_| !self.writes && !sink.hides_rows()).unwrap_or(u64::MAX);
        let begin = if self.writes { "START TRANSACTION" } else { READ };
        format!("{SESSION}, {time}, sql_select_limit = {rows}; {begin}")
    }

    /// Leaves the state `Clean` if the answer was read to its end, and `Busy` if rows are left.
    async fn fetch(&mut self, query: &Query, sink: &mut impl Sink) -> Result<(), Fault> {
        let state = &mut self.state;
        // A broken connection is not cancelled, since after a restart its id may be another's.
        let mut ended = |error| {
            *state = if matches!(error, Error::Server(_)) { State::Clean } else { State::Broken };
            fault(error)
        };
        let parameters = Vec::from_iter(query.values.iter().map(values::parameter));
        let mut result = self.conn.exec_iter(query.sql.as_str(), parameters).await.map_err(&mut ended)?;
        let columns = result.columns().unwrap_or_default();
        sink.columns(columns.iter().map(|column| column.name_str().into_owned()).collect())?;
        let (affected, mut returned, mut is_full) = (result.affected_rows(), 0, false);
        while let Some(row) = result.next().await.map_err(&mut ended)? {
            let cells =
                columns.iter().enumerate().filter_map(|(at, column)| Some(values::cell(row.as_ref(at)?, column)));
            is_full = is_full || sink.row(&Vec::from_iter(cells))?.is_break();
            returned += 1;
            if is_full && !self.writes {
                break;
            }
        }
        if self.writes {
            result.drop_result().await.map_err(&mut ended)?;
            // With `RETURNING`, the server sends the changed rows in place of their count.
            if columns.is_empty() || words_of(&query.sql).iter().any(|word| word == "returning") {
                sink.changed(if columns.is_empty() { affected } else { returned });
            }
        } else if !matches!(timeout(DRAIN, result.drop_result()).await, Ok(Ok(()))) {
            return Ok(());
        }
        *state = State::Clean;
        Ok(())
    }

    async fn heed_warnings(&mut self) -> Result<(), Fault> {
        let warnings: Vec<(String, u32, String)> = self.conn.query("SHOW WARNINGS").await.map_err(fault)?;
        let found = warnings.into_iter().find(|(_, code, _)| CUT_SHORT.contains(code));
        found.map_or(Ok(()), |(.., message)| Err(Fault::failed("the server cut a value or the result short", message)))
    }

    /// A reset also forgets variables and prepared statements.
    async fn clean(&mut self, reset: bool) -> bool {
        match reset {
            true => self.conn.reset().await.unwrap_or(false),
            false => self.conn.query_drop("ROLLBACK; DO release_all_locks()").await.is_ok(),
        }
    }
}

/// With no handler for local files, a server's request for one fails.
fn options(address: Address) -> Result<OptsBuilder, Fault> {
    let trusted = address.tls.then(|| callgate_net::tls::trusted(address.ca.as_deref(), false));
    let tls = trusted.transpose().map_err(Fault::Unreachable)?.map(|certificates| {
        let roots = certificates.iter().map(|certificate| certificate.to_vec().into()).collect();
        SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots)
    });
    Ok(OptsBuilder::default()
        .socket(address.is_socket().then_some(&address.host))
        .prefer_socket(false)
        .ip_or_hostname(address.host)
        .tcp_port(address.port)
        .user(Some(address.user))
        .pass(Some(address.password))
        .db_name(Some(address.database))
        .ssl_opts(tls)
        .stmt_cache_size(PREPARED)
        .max_allowed_packet(Some(MAX_RESULT_BYTES)))
}

fn fault(error: Error) -> Fault {
    match error {
        Error::Server(error) => match error.code {
            1969 | 3024 => Fault::TimedOut,
            1053 | 1927 => Fault::Lost(error.message),
            1044 | 1142 | 1143 | 1227 | 1370 => statement_fault("42501", &error.message),
            _ => statement_fault(&error.state, &error.message),
        },
        // The driver has no type for this.
        other if other.to_string().contains("max_allowed_packet") => row_too_large(),
        other => Fault::Lost(other.to_string()),
    }
}
