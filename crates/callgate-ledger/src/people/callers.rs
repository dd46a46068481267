//! Each caller's state as the store keeps it: encrypted, under the caller's pseudonym.

use callgate_policy::{Caller, Session, State};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::chain::Transaction;
use crate::keys::Keys;
use crate::{Error, Store, vault};

#[derive(Debug, Clone)]
pub struct CallerState {
    /// The pseudonyms that the caller's records carry.
    pub session: String,
    pub user: Option<String>,
    pub caller: Caller,
    /// As it was last written. [`State::at`] gives it for the present.
    pub state: State,
    /// How often it has changed, counts aside.
    pub version: i64,
}

const COLUMNS: &str = "SELECT key, user, version, sealed FROM states";

impl Store {
    /// The callers that were seen last, of one agent or of all.
    pub fn callers(&self, agent: Option<&str>, limit: u32) -> Result<Vec<CallerState>, Error> {
        self.callers_from(agent, 0, limit)
    }

    /// The same without the first `skip`.
    pub fn callers_from(&self, agent: Option<&str>, skip: u32, limit: u32) -> Result<Vec<CallerState>, Error> {
        let latest = "?1 IS NULL OR agent = ?1 ORDER BY session_ends DESC, key LIMIT ?2 OFFSET ?3";
        self.callers_where(latest, params![agent, limit, skip])
    }

    /// In the order of their pseudonyms, which no call changes, so that a walk page by page misses none.
    pub fn callers_after(&self, agent: &str, session: &str, limit: u32) -> Result<Vec<CallerState>, Error> {
        self.callers_where("agent = ? AND key > ? ORDER BY key LIMIT ?", params![agent, session, limit])
    }

    fn callers_where(&self, clause: &str, values: impl rusqlite::Params) -> Result<Vec<CallerState>, Error> {
        let (db, query) = (self.reader.lock(), format!("{COLUMNS} WHERE {clause}"));
        db.prepare_cached(&query)?.query_and_then(values, |row| read(&self.keys, row))?.collect()
    }

    /// The state of a caller that has made no call is empty.
    pub fn caller(&self, caller: &Caller) -> Result<CallerState, Error> {
        CallerState::load(&self.reader.lock(), &self.keys, caller)
    }

    pub fn caller_by_session(&self, session: &str) -> Result<Option<CallerState>, Error> {
        find(&self.reader.lock(), &self.keys, session)
    }
}

fn find(db: &Connection, keys: &Keys, session: &str) -> Result<Option<CallerState>, Error> {
    let mut query = db.prepare_cached(&format!("{COLUMNS} WHERE key = ?"))?;
    query.query_row([session], |row| Ok(read(keys, row))).optional()?.transpose()
}

fn read(keys: &Keys, row: &Row<'_>) -> Result<CallerState, Error> {
    let (caller, state) = keys.unseal(row.get(3)?)?;
    Ok(CallerState { session: row.get(0)?, user: row.get(1)?, version: row.get(2)?, caller, state })
}

impl CallerState {
    pub(crate) fn load(db: &Connection, keys: &Keys, caller: &Caller) -> Result<Self, Error> {
        let session = keys.session(caller);
        Ok(find(db, keys, &session)?.unwrap_or_else(|| {
            let user = caller.user.as_deref().map(|user| keys.pseudonym(&[user]));
            Self { session, user, caller: caller.clone(), state: State::default(), version: 0 }
        }))
    }

    /// A session's placeholders end with it.
    pub(crate) fn change(&mut self, log: &Transaction<'_>, next: State) -> Result<(), Error> {
        if self.state.session.is_some_and(|old| next.session.is_none_or(|new| new.since_ms != old.since_ms)) {
            vault::forget(log, &self.session)?;
        }
        (self.state, self.version) = (next, self.version + 1);
        Ok(())
    }

    pub(crate) fn save(&self, log: &mut Transaction<'_>) -> Result<(), Error> {
        let (sealed, ends) = (log.seal(&(&self.caller, &self.state))?, self.state.session.map(Session::ends_ms));
        let values = params![self.session, self.caller.agent, self.user, self.version, ends, sealed];
        log.db().prepare_cached("INSERT OR REPLACE INTO states VALUES (?, ?, ?, ?, ?, ?)")?.execute(values)?;
        Ok(())
    }
}
