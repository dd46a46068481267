//! One statement in a transaction of its own. A read is sent all at once, and costs one round trip.

use tokio::time::timeout;

use super::Connection;
use super::garbled;
use super::values::{self, Form};
use crate::sql::Query;
use crate::sql::server::session::{DRAIN, PREPARED, State};
use crate::{Fault, Sink};

const RECOVER: &str = "ROLLBACK; SELECT pg_catalog.pg_advisory_unlock_all()";

#[derive(Default)]
pub(super) struct Prepared {
    pub sql: String,
    name: String,
    parameters: Vec<Form>,
}

/// How a statement ended, on a connection that still works.
pub(super) enum End {
    Done,
    /// The server did not start it.
    Unbound(Fault),
    Failed(Fault),
}

impl Connection {
    /// `known` is where the statement is among those prepared. A fixed one is the last of them afterwards.
    pub(super) async fn attempt(
        &mut self,
        query: &Query,
        known: Option<usize>,
        sink: &mut impl Sink,
    ) -> Result<End, Fault> {
        if let Some(at) = known {
            self.prepared.get_mut(at..).unwrap_or_default().rotate_left(1);
        } else if !query.free
            && let Some(fault) = self.prepare(query).await?
        {
            self.state = State::Clean;
            return Ok(End::Failed(fault));
        }
        let forms = self.prepared.last().filter(|_| !query.free).map(|prepared| prepared.parameters.as_slice());
        if query.values.iter().zip(forms.unwrap_or_default()).any(|(value, form)| values::loses_time(value, *form)) {
            self.state = State::Clean;
            let advice = "cast the parameter in the statement, as in `:to::timestamptz`";
            return Ok(End::Failed(Fault::failed("a time would be cut to its date", advice)));
        }
        let batch = sink.enough().filter(|_| !self.writes);
        // A sink that drops rows may need a further batch, and a write commits only once its rows were read.
        let stays_open = self.writes || sink.hides_rows();
        let portals = self.start(query);
        self.wire.execute(batch);
        if stays_open {
            self.wire.put(b'H', &[])
        } else {
            self.roll_back()
        }
        self.wire.send().await?;
        let end = match self.fetch(portals, batch, sink).await? {
            Some(end) => end,
            None => match timeout(DRAIN, self.skip_rows()).await {
                Ok(Ok(())) => End::Done,
                _ => return Ok(End::Done),
            },
        };
        match end {
            End::Done if self.writes => {
                self.wire.script("COMMIT");
                self.owed += 1;
                self.wire.send().await?;
                self.settle().await?;
            }
            End::Done if stays_open => self.roll_back(),
            End::Done => {}
            // After an error, the server skips everything up to a Sync.
            _ => {
                if stays_open {
                    self.sync();
                }
                self.wire.script(RECOVER);
                self.owed += 1;
            }
        }
        self.state = if self.wire.send().await.is_ok() { State::Clean } else { State::Broken };
        Ok(end)
    }

    /// Its time-out becomes the session's. Gives the server's objection if it has one, which undoes that too.
    async fn prepare(&mut self, query: &Query) -> Result<Option<Fault>, Fault> {
        if self.prepared.len() == PREPARED {
            self.forget(0);
        }
        self.named += 1;
        let name = format!("s{}", self.named);
        self.set_timeout(query, false);
        self.wire.parse(&name, &query.sql);
        self.wire.put(b'D', &[b"S", name.as_bytes(), b"\0"]);
        self.sync();
        self.wire.send().await?;
        loop {
            match self.receive().await? {
                Ok((b't', body)) => {
                    self.prepared.push(Prepared {
                        sql: query.sql.clone(),
                        name,
                        parameters: self.types.parameters(&body),
                    });
                    self.timeout = query.timeout;
                    return self.settle().await.map(|()| None);
                }
                Ok(_) => {}
                Err(fault) => return Ok(Some(fault)),
            }
        }
    }

    pub(super) fn forget(&mut self, at: usize) {
        let name = self.prepared.remove(at).name;
        self.wire.put(b'C', &[b"S", name.as_bytes(), b"\0"]);
    }

    fn set_timeout(&mut self, query: &Query, is_local: bool) {
        let millis = query.timeout.as_millis().clamp(1, i32::MAX as u128).to_string();
        self.wire.call("set", &[Some("statement_timeout"), Some(&millis), Some(if is_local { "t" } else { "f" })]);
    }

    /// Queues the transaction's start, up to the statement's portal. Gives how many portals that makes.
    fn start(&mut self, query: &Query) -> usize {
        let mut portals = 2;
        self.wire.call("begin", &[]);
        if query.timeout != self.timeout {
            self.set_timeout(query, true);
            portals += 1;
        }
        if let Some((name, values)) = &query.setting {
            self.wire.call("set", &[Some(name), Some(&values::array_literal(values)), Some("t")]);
            portals += 1;
        }
        if query.unfiltered {
            self.wire.call("set", &[Some("row_security"), Some("off"), Some("t")]);
            portals += 1;
        }
        let unnamed = Prepared::default();
        let statement = self.prepared.last().filter(|_| !query.free).unwrap_or(&unnamed);
        if query.free {
            self.wire.parse("", &query.sql);
        }
        let parameter = |(at, value)| values::parameter(value, statement.parameters.get::<usize>(at).copied());
        self.wire.bind(&statement.name, &Vec::from_iter(query.values.iter().enumerate().map(parameter)));
        self.wire.put(b'D', &[b"P\0"]);
        portals
    }

    /// Gives nothing if the sink had enough before the batch ended.
    async fn fetch(
        &mut self,
        mut portals: usize,
        mut batch: Option<u64>,
        sink: &mut impl Sink,
    ) -> Result<Option<End>, Fault> {
        while portals > 0 {
            match self.receive().await? {
                Ok((tag, _)) => portals -= usize::from(tag == b'2'),
                Err(fault) => return Ok(Some(End::Unbound(fault))),
            }
        }
        let (mut forms, mut is_full) = (Vec::new(), false);
        loop {
            match self.receive().await? {
                Ok((b'T', body)) => {
                    let names;
                    (names, forms) = self.types.columns(&body).ok_or_else(garbled)?;
                    sink.columns(names)?;
                }
                Ok((b'n', _)) => sink.columns(Vec::new())?,
                Ok((b'D', _)) if is_full => {}
                Ok((b'D', mut body)) => {
                    is_full = sink.row(&values::cells(&mut body, &forms).ok_or_else(garbled)?)?.is_break();
                    if is_full && !self.writes {
                        return Ok(None);
                    }
                }
                Ok((b's', _)) if sink.hides_rows() => {
                    batch = batch.map(|rows| rows.saturating_mul(2));
                    self.wire.execute(batch);
                    self.wire.put(b'H', &[]);
                    self.wire.send().await?;
                }
                Ok((b'C' | b'I', tag)) => {
                    let count = String::from_utf8_lossy(&tag).trim_end_matches('\0').rsplit(' ').next().map(str::parse);
                    if let (true, Some(Ok(count))) = (self.writes && !tag.starts_with(b"SELECT"), count) {
                        sink.changed(count);
                    }
                    return Ok(Some(End::Done));
                }
                Ok(_) => return Err(garbled()),
                Err(fault) => return Ok(Some(End::Failed(fault))),
            }
        }
    }

    async fn skip_rows(&mut self) -> Result<(), Fault> {
        while self.receive().await??.0 == b'D' {}
        Ok(())
    }

    fn roll_back(&mut self) {
        self.wire.call("unlock", &[]);
        self.wire.call("rollback", &[]);
        self.sync();
    }
}
