//! Each caller's state as the store keeps it: encrypted, under the caller's pseudonym.

use callgate_policy::{Caller, Session, State};

use crate::chain::Transaction;
use crate::keys::Keys;
use crate::sql::{Db, Param, Row, values};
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

const COLUMNS: &str = r#"SELECT key, "user", version, sealed FROM states"#;

impl Store {
    /// The callers that were seen last, of one agent or of all.
    pub fn callers(&self, agent: Option<&str>, limit: u32) -> Result<Vec<CallerState>, Error> {
        self.callers_from(agent, 0, limit)
    }

    /// The same without the first `skip`.
    pub fn callers_from(&self, agent: Option<&str>, skip: u32, limit: u32) -> Result<Vec<CallerState>, Error> {
        let latest = "agent = ?1 OR ?1 IS NULL ORDER BY session_ends DESC NULLS LAST, key LIMIT ?2 OFFSET ?3";
        self.callers_where(latest, values![agent, limit, skip])
    }

    /// In the order of their pseudonyms, which no call changes, so that a walk page by page misses none.
    pub fn callers_after(&self, agent: &str, session: &str, limit: u32) -> Result<Vec<CallerState>, Error> {
        self.callers_where("agent = ? AND key > ? ORDER BY key LIMIT ?", values![agent, session, limit])
    }

    fn callers_where(&self, clause: &str, values: &[&dyn Param]) -> Result<Vec<CallerState>, Error> {
        let (db, query) = (self.reader.lock(), format!("{COLUMNS} WHERE {clause}"));
        db.map(&query, values, |row| read(&self.keys, row))
    }

    /// The state of a caller that has made no call is empty.
    pub fn caller(&self, caller: &Caller) -> Result<CallerState, Error> {
        CallerState::load(&self.reader.lock(), &self.keys, caller)
    }

    pub fn caller_by_session(&self, session: &str) -> Result<Option<CallerState>, Error> {
        find(&self.reader.lock(), &self.keys, session)
    }
}

fn find(db: &Db, keys: &Keys, session: &str) -> Result<Option<CallerState>, Error> {
    Ok(db.map(&format!("{COLUMNS} WHERE key = ?"), values![session], |row| read(keys, row))?.pop())
}

fn read(keys: &Keys, row: &Row<'_>) -> Result<CallerState, Error> {
    let (caller, state) = keys.unseal(row.get(3)?)?;
    Ok(CallerState { session: row.get(0)?, user: row.get(1)?, version: row.get(2)?, caller, state })
}

impl CallerState {
    pub(crate) fn load(db: &Db, keys: &Keys, caller: &Caller) -> Result<Self, Error> {
        Ok(find(db, keys, &keys.session(caller))?.unwrap_or_else(|| Self::empty(keys, caller)))
    }

    /// In one statement, since each costs a shared store a round trip.
    pub(crate) fn load_all(db: &Db, keys: &Keys, callers: &[&Caller]) -> Result<Vec<Self>, Error> {
        let sessions = serde_json::to_string(&Vec::from_iter(callers.iter().map(|caller| keys.session(caller))))?;
        let query = format!("{COLUMNS} WHERE key IN (SELECT value FROM json_each(?))");
        let stored = db.map(&query, values![sessions], |row| read(keys, row))?;
        let mut stored = foldhash::HashMap::from_iter(stored.into_iter().map(|kept| (kept.session.clone(), kept)));
        Ok(callers
            .iter()
            .map(|caller| stored.remove(&keys.session(caller)).unwrap_or_else(|| Self::empty(keys, caller)))
            .collect())
    }

    fn empty(keys: &Keys, caller: &Caller) -> Self {
        let user = caller.user.as_deref().map(|user| keys.pseudonym(&[user]));
        Self { session: keys.session(caller), user, caller: caller.clone(), state: State::default(), version: 0 }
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
        let values = values![self.session, self.caller.agent, self.user, self.version, ends, sealed];
        let save = "INSERT INTO states VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (key)
            DO UPDATE SET version = excluded.version, session_ends = excluded.session_ends, sealed = excluded.sealed";
        log.db().change(save, values)
    }
}
