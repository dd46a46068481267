//! Who is signed in, and the single-use link that signs in the person at the terminal. Both live in memory only.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use blake3::{Hash, hash};
use callgate_ledger::{Error, random_id};

const IDLE: Duration = Duration::from_hours(4);
const LONGEST: Duration = Duration::from_hours(12);
const LINK_LIFE: Duration = Duration::from_mins(2);

const MOST: usize = 1024;
/// So that one operator who signs in again and again cannot push out the others.
const MOST_EACH: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub enum Credential {
    /// Kept whole, since it is looked up again on every request.
    Token(String),
    /// The name of the person at the terminal.
    Local(String),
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

#[derive(Clone)]
pub struct Visit {
    pub credential: Credential,
    pub csrf: String,
    /// What the last form did, for the next page to say.
    pub notice: Option<&'static str>,
    began: Instant,
    seen: Instant,
}

/// Secrets are compared as hashes, whose equality takes constant time.
#[derive(Default)]
pub struct Visits {
    by_key: HashMap<Hash, Visit>,
    link: Option<(Hash, Instant, String)>,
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

    fn is_open(&self, now: Instant) -> bool {
        now - self.seen < IDLE && now - self.began < LONGEST
    }
}

impl Visits {
    pub fn begin(&mut self, credential: Credential, now: Instant) -> Result<Key, Error> {
        self.by_key.retain(|_, visit| visit.is_open(now));
        let own = self.by_key.values().filter(|visit| visit.credential == credential).count();
        if own >= MOST_EACH || self.by_key.len() >= MOST {
            let candidates = self.by_key.iter().filter(|(_, visit)| own == 0 || visit.credential == credential);
            if let Some(stalest) = candidates.min_by_key(|(_, visit)| visit.seen).map(|(key, _)| *key) {
                self.by_key.remove(&stalest);
            }
        }
        let key = Key { root: format!("{ROOTS}{}", random_id()?), cookie: random_id()? };
        let visit = Visit { credential, csrf: random_id()?, notice: None, began: now, seen: now };
        self.by_key.insert(key.hash(), visit);
        Ok(key)
    }

    /// A page that refreshes itself is not `active`, or an unattended screen would never be signed out.
    pub fn find(&mut self, key: &Key, active: bool, now: Instant) -> Option<Visit> {
        let visit = self.by_key.get_mut(&key.hash()).filter(|visit| visit.is_open(now))?;
        if active {
            visit.seen = now;
        }
        Some(Visit { notice: visit.notice.take_if(|_| active), ..visit.clone() })
    }

    pub fn tell(&mut self, key: &Key, notice: &'static str) {
        self.by_key.entry(key.hash()).and_modify(|visit| visit.notice = Some(notice));
    }

    pub fn end(&mut self, key: &Key) {
        self.by_key.remove(&key.hash());
    }

    pub fn invite(&mut self, name: String, now: Instant) -> Result<String, Error> {
        let code = random_id()?;
        self.link = Some((hash(code.as_bytes()), now, name));
        Ok(code)
    }

    pub fn redeem(&mut self, code: &str, now: Instant) -> Option<Credential> {
        let (_, made, name) = self.link.take_if(|(expected, ..)| *expected == hash(code.as_bytes()))?;
        (now - made < LINK_LIFE).then_some(Credential::Local(name))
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
        let (mut visits, start) = (Visits::default(), Instant::now());
        let [idle, busy] = ["a", "b"].map(|name| visits.begin(token(name), start).unwrap());
        for hour in 1..=12 {
            let now = start + Duration::from_hours(hour);
            assert_eq!(visits.find(&idle, false, now).is_some(), hour < 4);
            assert_eq!(visits.find(&busy, true, now).is_some(), hour < 12);
        }
    }

    #[test]
    fn the_table_is_bounded_and_one_operator_cannot_fill_it() {
        let (mut visits, now) = (Visits::default(), Instant::now());
        let other = visits.begin(token("other"), now).unwrap();
        (0..2 * MOST).for_each(|_| drop(visits.begin(token("eager"), now)));
        assert!(visits.find(&other, true, now).is_some());
        (0..2 * MOST).for_each(|number| drop(visits.begin(token(number), now)));
        assert_eq!(visits.by_key.len(), MOST);
    }

    #[test]
    fn a_link_is_short_lived() {
        let (mut visits, now) = (Visits::default(), Instant::now());
        let code = visits.invite("anna".to_owned(), now).unwrap();
        assert!(visits.redeem(&code, now + LINK_LIFE).is_none());
    }
}
