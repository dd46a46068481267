//! Callers' state: read and written inside the decision's transaction, and kept in memory while no other process writes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callgate_policy::{Caller, Session, State};
use rusqlite::{OptionalExtension, params};

use crate::chain::Transaction;
use crate::{Error, vault};

const MAX_KEPT: usize = 100_000;

#[derive(Default)]
pub(super) struct States {
    slots: HashMap<Arc<Caller>, Slot, foldhash::fast::RandomState>,
    changed: Vec<Arc<Caller>>,
    swept: Option<Instant>,
}

pub(super) struct Slot {
    /// The pseudonyms of the caller and of its user.
    pub session: String,
    pub user: Option<String>,
    /// How often the state has changed.
    pub version: i64,
    pub state: State,
    dirty: bool,
}

impl States {
    pub fn begin(&mut self, log: &Transaction<'_>) -> Result<(), Error> {
        if log.follows_other_writes() || self.slots.len() > MAX_KEPT {
            self.slots.clear();
        }
        if self.swept.is_none_or(|swept| swept.elapsed() > Duration::from_hours(1)) {
            self.swept = Some(Instant::now());
            vault::forget_ended(log)?;
        }
        Ok(())
    }

    pub fn read(&mut self, log: &Transaction<'_>, caller: &Arc<Caller>) -> Result<&Slot, Error> {
        if !self.slots.contains_key(caller) {
            self.slots.insert(Arc::clone(caller), Slot::load(log, caller)?);
        }
        self.slots.get(caller).ok_or_else(|| Error::Damaged("a caller's state was lost".to_owned()))
    }

    pub fn update(&mut self, log: &Transaction<'_>, caller: &Arc<Caller>, state: State) -> Result<(), Error> {
        let Some(slot) = self.slots.get_mut(caller).filter(|slot| slot.state != state) else { return Ok(()) };
        if slot.state.session.is_some_and(|old| state.session.is_none_or(|new| new.since_ms != old.since_ms)) {
            vault::forget(log, &slot.session)?;
        }
        (slot.state, slot.version) = (state, slot.version + 1);
        if !std::mem::replace(&mut slot.dirty, true) {
            self.changed.push(Arc::clone(caller));
        }
        Ok(())
    }

    pub fn save(&mut self, log: &Transaction<'_>) -> Result<(), Error> {
        for caller in self.changed.drain(..) {
            let Some(slot) = self.slots.get_mut(&caller) else { continue };
            let values = params![
                slot.session,
                slot.version,
                serde_json::to_string(&slot.state)?,
                slot.state.session.map(Session::ends_ms)
            ];
            log.db().prepare_cached("INSERT OR REPLACE INTO states VALUES (?, ?, ?, ?)")?.execute(values)?;
            slot.dirty = false;
        }
        Ok(())
    }
}

impl Slot {
    fn load(log: &Transaction<'_>, caller: &Caller) -> Result<Self, Error> {
        let session = log.keys().session(caller);
        let mut query = log.db().prepare_cached("SELECT version, state FROM states WHERE key = ?")?;
        let (version, state) =
            match query.query_row([&session], |row| Ok((row.get(0)?, row.get::<_, String>(1)?))).optional()? {
                Some((version, state)) => (version, serde_json::from_str(&state)?),
                None => (0, State::default()),
            };
        Ok(Self {
            session,
            user: caller.user.as_deref().map(|user| log.keys().pseudonym(&[user])),
            version,
            state,
            dirty: false,
        })
    }
}
