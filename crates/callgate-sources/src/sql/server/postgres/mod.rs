//! One connection to PostgreSQL.

mod transaction;
mod values;

use std::time::Duration;

use bytes::BytesMut;
use callgate_policy::text::quoted;

use self::transaction::{End, Prepared};
use self::values::Types;
use super::session::{PATIENCE, Right, Session, State, row_too_large, statement_fault, unsent};
use crate::sql::Query;
use crate::{Fault, Sink};
use callgate_net::Address;
use callgate_net::postgres::{self, Complaint, Error, Wire};

const SESSION: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'iso_8601';
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET standard_conforming_strings = on";

/// The last value says whether the setting ends with the transaction.
const SET: &str = "SELECT pg_catalog.set_config($1, $2, $3)";

/// Advisory locks outlast a rollback.
const UNLOCK: &str = "SELECT pg_catalog.pg_advisory_unlock_all()";

/// An owner is exempt from a table's policies unless they are forced.
const BYPASSES: &str = "SELECT rolsuper OR rolbypassrls OR EXISTS (SELECT FROM pg_catalog.pg_class
        WHERE relrowsecurity AND NOT relforcerowsecurity AND pg_catalog.pg_has_role(relowner, 'USAGE'))
    FROM pg_catalog.pg_roles WHERE rolname = current_user";

pub(super) struct Connection {
    wire: Wire,
    address: Address,
    cancel_key: Vec<u8>,
    writes: bool,
    types: Types,
    /// The most recently used is last.
    prepared: Vec<Prepared>,
    named: u64,
    /// The session's time-out, which a call with the same one need not set.
    timeout: Duration,
    state: State,
    /// How many times the server has yet to say that it is ready. A read does not wait for its rollback.
    owed: usize,
}

impl Session for Connection {
    const PROBES: &[&str] = &[
        "DELETE FROM pg_catalog.pg_description WHERE false",
        "WITH gone AS (DELETE FROM pg_catalog.pg_description WHERE false RETURNING 1) SELECT * FROM gone",
        "CREATE TEMP TABLE callgate_probe () ON COMMIT DROP",
    ];

    const VISIBLE: &str =
        "SELECT count(*) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')";

    async fn open(address: Address, writes: bool) -> Result<Self, Fault> {
        let (mut wire, cancel_key) = postgres::log_in(&address).await.map_err(|error| unsent(error.into()))?;
        wire.script(SESSION);
        let begin = if writes { "BEGIN" } else { "BEGIN READ ONLY" };
        for (name, sql) in [("begin", begin), ("set", SET), ("unlock", UNLOCK), ("rollback", "ROLLBACK")] {
            wire.parse(name, sql);
        }
        wire.put(b'S', &[]);
        wire.send().await.map_err(|error| unsent(error.into()))?;
        let (types, prepared, timeout, state) = (Types::default(), Vec::new(), Duration::MAX, State::Clean);
        let mut opened = Self { wire, address, cancel_key, writes, types, prepared, named: 0, timeout, state, owed: 2 };
        opened.types = Types::new(&opened.ask(values::ARRAY_TYPES).await.map_err(unsent)?);
        Ok(opened)
    }

    async fn run(&mut self, query: &Query, sink: &mut impl Sink) -> Result<(), Fault> {
        if query.sql.contains('\0') {
            return Err(Fault::Refused("the statement holds a zero byte".to_owned()));
        }
        let ended = loop {
            self.state = State::Broken;
            self.settle().await.map_err(unsent)?;
            if !self.wire.is_quiet() {
                return Err(Fault::Unreachable("the server closed the connection".to_owned()));
            }
            self.state = State::Busy;
            let known = self.prepared.iter().rposition(|prepared| !query.free && prepared.sql == query.sql);
            match self.attempt(query, known, sink).await {
                // The schema may have changed since it was prepared.
                Ok(End::Unbound(Fault::Failed { .. })) if known.is_some() => self.forget(self.prepared.len() - 1),
                ended => break ended,
            }
        };
        match ended? {
            End::Done => Ok(()),
            End::Unbound(fault) | End::Failed(fault) => Err(fault),
        }
    }

    fn state(&self) -> State {
        self.state
    }

    async fn cancel(self) {
        // Closed first, since a server that is blocked on sending heeds no cancellation.
        drop(self.wire);
        drop(postgres::cancel(&self.address, &self.cancel_key).await);
    }

    async fn write_rights(&mut self) -> Result<Vec<Right>, Fault> {
        let right = |row| <[String; 2]>::try_from(row).map(|[remedy, what]| Right { remedy, what });
        self.ask(include_str!("rights.sql")).await?.into_iter().map(|row| right(row).map_err(|_| garbled())).collect()
    }

    async fn escapes_row_security(&mut self, query: &Query) -> Result<Option<String>, Fault> {
        if self.ask(BYPASSES).await? != [["false"]] {
            return Ok(Some("its account bypasses row-level security".to_owned()));
        }
        let values = vec![query.secured.clone().into(), query.setting.as_ref().map(|(name, _)| name.clone()).into()];
        let tables = self.ask_with(Query { values, ..Query::plain(include_str!("security.sql"), PATIENCE) }).await?;
        let first = |state: &str| tables.iter().find(|row| row.get(1).is_some_and(|own| own == state))?.first();
        // A fixed statement may join a secured table with open ones. A caller's own could read those alone.
        let open = first("open").filter(|_| query.free || first("secured").is_none());
        let bypassed = first("bypassed").map(|view| format!("the view {} lacks `security_invoker`", quoted(view)));
        Ok(bypassed.or(open.map(|table| format!("{} has no row-level security", quoted(table)))))
    }
}

impl Connection {
    fn sync(&mut self) {
        self.wire.put(b'S', &[]);
        self.owed += 1;
    }

    /// Reads what is left of earlier answers. The last must say that no transaction is open.
    async fn settle(&mut self) -> Result<(), Fault> {
        while self.owed > 0 {
            if let (b'Z', status) = self.receive().await?? {
                self.owed -= 1;
                if self.owed == 0 && *status != *b"I" {
                    return Err(Fault::Lost("a transaction stayed open".to_owned()));
                }
            }
        }
        Ok(())
    }

    /// The inner fault is a statement's, after which the connection still works.
    async fn receive(&mut self) -> Result<Result<(u8, BytesMut), Fault>, Fault> {
        match self.wire.receive().await? {
            (b'E', body) => match Complaint::read(&body) {
                Complaint { is_fatal: true, message, .. } => Err(Fault::Lost(message)),
                Complaint { state, .. } if state == "57014" => Ok(Err(Fault::TimedOut)),
                Complaint { state, message, .. } => Ok(Err(statement_fault(&state, &message))),
            },
            message => Ok(Ok(message)),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(cause) => Self::Unreachable(cause),
            Error::Lost(cause) => Self::Lost(cause),
            Error::TooLarge => row_too_large(),
        }
    }
}

fn garbled() -> Fault {
    Error::garbled().into()
}
