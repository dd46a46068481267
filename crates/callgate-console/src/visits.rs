//! Who is signed in, and the single-use link that signs in the person at the terminal. Visits live in memory, or in a
//! store that nodes share.

use std::collections::HashMap;
use std::sync::Arc;

use blake3::{Hash, hash};
use callgate_ledger::{Error, Store, random_id};
use callgate_policy::Person;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const IDLE: SignedDuration = SignedDuration::from_hours(4);
const LONGEST: SignedDuration = SignedDuration::from_hours(12);
const LINK_LIFE: SignedDuration = SignedDuration::from_mins(2);

/// After this the provider is asked again, so that someone whom it has removed is out.
const VOUCHED_FOR: SignedDuration = SignedDuration::from_hours(1);

const MOST: usize = 1024;
/// So that one operator who signs in again and again cannot push out the others.
const MOST_EACH: usize = 16;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Credential {
    /// Kept whole, since it is looked up again on every request.
    Token(String),
    /// The name of the person at the terminal.
    Local(String),
    /// An issuer, and whom it vouched for.
    Provider(String, Person),
}

/// Every root starts so.
pub const ROOTS: &str = "/in/";

/// Browsers send a host's cookies to all its ports, but only under a cookie's own path. So each visit lives under a
/// path that no other server can guess, and its cookie opens nothing outside it.
#[derive(Clone)]
pub struct Key {
    pub root: String,
    pub cookie: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Visit {
    pub credential: Credential,
    pub csrf: String,
    /// What the last form did, for the next page to say.
    pub notice: Option<String>,
    ends_ms: i64,
    seen_ms: i64,
}

/// Secrets are compared as hashes, whose equality takes constant time.
pub struct Visits {
    shared: Option<Arc<Store>>,
    by_key: Mutex<HashMap<Hash, Visit>>,
    link: Mutex<Option<(Hash, Timestamp, String)>>,
}

impl Key {
    fn hash(&self) -> Hash {
        hash(format!("{}/{}", self.root, self.cookie).as_bytes())
    }
}

impl Visit {
    pub fn has_csrf(&self, sent: &str) -> bool {
        hash(self.csrf.as_bytes()) == hash(sent.as_bytes())
    }

    fn is_open(&self, now: Timestamp) -> bool {
        i128::from(now.as_millisecond() - self.seen_ms) < IDLE.as_millis() && now.as_millisecond() < self.ends_ms
    }
}

impl Visits {
    pub fn new(shared: Option<Arc<Store>>) -> Self {
        Self { shared, by_key: Mutex::default(), link: Mutex::default() }
    }

    pub fn begin(&self, credential: Credential, now: Timestamp) -> Result<Key, Error> {
        let ends = now + if matches!(credential, Credential::Provider(..)) { VOUCHED_FOR } else { LONGEST };
        let key = Key { root: format!("{ROOTS}{}", random_id()?), cookie: random_id()? };
        let visit = Visit {
            credential,
            csrf: random_id()?,
            notice: None,
            ends_ms: ends.as_millisecond(),
            seen_ms: now.as_millisecond(),
        };
        if let Some(store) = &self.shared {
            return store.begin_visit(&key.hash().to_hex(), &visit, ends).map(|()| key);
        }
        let mut all = self.by_key.lock();
        all.retain(|_, other| other.is_open(now));
        let own = all.values().filter(|other| other.credential == visit.credential).count();
        if own >= MOST_EACH || all.len() >= MOST {
            let candidates = all.iter().filter(|(_, other)| own == 0 || other.credential == visit.credential);
            if let Some(stalest) = candidates.min_by_key(|(_, other)| other.seen_ms).map(|(key, _)| *key) {
                all.remove(&stalest);
            }
        }
        all.insert(key.hash(), visit);
        Ok(key)
    }

    /// A page that refreshes itself is not `active`, or an unattended screen would never be signed out.
    pub fn find(&self, key: &Key, active: bool, now: Timestamp) -> Result<Option<Visit>, Error> {
        let found = self.read(key)?.filter(|visit| visit.is_open(now));
        if let Some(visit) = found.as_ref().filter(|_| active) {
            self.write(key, Visit { seen_ms: now.as_millisecond(), notice: None, ..visit.clone() })?;
        }
        Ok(found.map(|visit| Visit { notice: visit.notice.filter(|_| active), ..visit }))
    }

    pub fn tell(&self, key: &Key, notice: &str) -> Result<(), Error> {
        self.read(key)?.map_or(Ok(()), |visit| self.write(key, Visit { notice: Some(notice.to_owned()), ..visit }))
    }

    pub fn end(&self, key: &Key) -> Result<(), Error> {
        self.by_key.lock().remove(&key.hash());
        self.shared.iter().try_for_each(|store| store.end_visit(&key.hash().to_hex()))
    }

    fn read(&self, key: &Key) -> Result<Option<Visit>, Error> {
        let own = || Ok(self.by_key.lock().get(&key.hash()).cloned());
        self.shared.as_ref().map_or_else(own, |store| store.visit(&key.hash().to_hex()))
    }

    fn write(&self, key: &Key, visit: Visit) -> Result<(), Error> {
        self.shared.iter().try_for_each(|store| store.change_visit(&key.hash().to_hex(), &visit))?;
        self.by_key.lock().entry(key.hash()).and_modify(|kept| *kept = visit);
        Ok(())
    }

    pub fn invite(&self, name: String, now: Timestamp) -> Result<String, Error> {
        let code = random_id()?;
        *self.link.lock() = Some((hash(code.as_bytes()), now, name));
        Ok(code)
    }

    pub fn redeem(&self, code: &str, now: Timestamp) -> Option<Credential> {
        let (_, made, name) = self.link.lock().take_if(|(expected, ..)| *expected == hash(code.as_bytes()))?;
        (now.duration_since(made) < LINK_LIFE).then_some(Credential::Local(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(name: impl ToString) -> Credential {
        Credential::Token(name.to_string())
    }

    #[test]
    fn polling_does_not_keep_a_visit_open_and_activity_only_for_so_long() {
        let (visits, start) = (Visits::new(None), Timestamp::now());
        let [idle, busy] = ["a", "b"].map(|name| visits.begin(token(name), start).unwrap());
        for hour in 1..=12 {
            let now = start + SignedDuration::from_hours(hour);
            assert_eq!(visits.find(&idle, false, now).unwrap().is_some(), hour < 4);
            assert_eq!(visits.find(&busy, true, now).unwrap().is_some(), hour < 12);
        }
    }

    #[test]
    fn the_table_is_bounded_and_one_operator_cannot_fill_it() {
        let (visits, now) = (Visits::new(None), Timestamp::now());
        let other = visits.begin(token("other"), now).unwrap();
        (0..2 * MOST).for_each(|_| drop(visits.begin(token("eager"), now)));
        assert!(visits.find(&other, true, now).unwrap().is_some());
        (0..2 * MOST).for_each(|number| drop(visits.begin(token(number), now)));
        assert_eq!(visits.by_key.lock().len(), MOST);
    }

    #[test]
    fn a_link_is_short_lived() {
        let (visits, now) = (Visits::new(None), Timestamp::now());
        let code = visits.invite("anna".to_owned(), now).unwrap();
        assert!(visits.redeem(&code, now + LINK_LIFE).is_none());
    }
}
