//! Erases payloads, and what the other tables hold of them, behind signed `erasure` records.

use std::collections::{BTreeMap, BTreeSet};

use callgate_policy::text::same_name;
use callgate_policy::{Caller, Profile, Target};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::select::{Selection, at};
use super::{Keeper, sweep};
use crate::chain::{Extras, Transaction};
use crate::people::erasing;
use crate::record::{Erasure, time_text};
use crate::sql::{Db, values};
use crate::{Error, Token, vault};

#[derive(Debug, Clone)]
pub enum Erase {
    Before(Timestamp),
    /// In any case, as a freeze names one.
    User(String),
    Record(i64),
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Erased {
    pub payloads: u64,
    /// A user's tokens, and the callers whose state goes: labels, budgets and risk history.
    pub tokens: usize,
    pub callers: usize,
}

impl Keeper<'_> {
    /// What [`Keeper::erase`] would do now.
    pub fn foresee_erasure(&self, what: &Erase) -> Result<Erased, Error> {
        let (mut selection, mut erased) = (Selection::new(self, what)?, self.holdings(what)?);
        while let (_, payloads @ 1..) = selection.batch()? {
            erased.payloads += payloads;
        }
        Ok(erased)
    }

    /// [`Keeper::sweep`] must follow. `progress` is told how many payloads each step took.
    pub fn erase(&self, what: &Erase, mut progress: impl FnMut(u64)) -> Result<Erased, Error> {
        let mut erased = self.holdings(what)?;
        if let Erase::User(name) = what {
            // First, so that the user's calls stop adding to what is being erased.
            self.step(|log| self.revoke_tokens(log, name))?;
        }
        let mut selection = Selection::new(self, what)?;
        if let Some((session, issued)) = selection.placeholders() {
            let delete = "DELETE FROM placeholders WHERE session = ? AND issued = ?";
            self.step(|log| log.db().change(delete, values![session, issued]))?;
        }
        while let (batch, payloads @ 1..) = selection.batch()? {
            // By age, an agent's usual targets would turn new again with every round of retention.
            let targets = if matches!(what, Erase::Before(_)) { BTreeMap::new() } else { self.targets_in(&batch)? };
            self.step(|log| unlearn(log, &targets).and_then(|()| self.erase_batch(log, what, &batch)))?;
            erased.payloads += payloads;
            progress(payloads);
        }
        match what {
            Erase::Before(time) => self.drop_placeholders(*time)?,
            Erase::User(name) if erased != Erased::default() => self.drop_user(what, name)?,
            _ => {}
        }
        Ok(erased)
    }

    /// The user that a name in any case, or a pseudonym, stands for, as one of their callers spells it.
    pub fn user_named(&self, text: &str) -> Result<String, Error> {
        let is_meant = |user: &String| same_name(user, text) || self.store.user_pseudonym(user) == text;
        Ok(self.users()?.find(is_meant).unwrap_or_else(|| text.to_owned()))
    }

    fn users(&self) -> Result<impl Iterator<Item = String>, Error> {
        let callers = self.store.callers(None, u32::MAX)?.into_iter().map(|kept| kept.caller.user);
        Ok(callers.chain(Token::all(&self.db)?.into_iter().map(|token| token.caller.user.clone())).flatten())
    }

    /// Of the name as it is given, and as any caller has spelt it.
    pub(super) fn pseudonyms_of(&self, name: &str) -> Result<BTreeSet<String>, Error> {
        let spellings = self.users()?.filter(|user| same_name(user, name));
        Ok(spellings.chain([name.to_owned()]).map(|user| self.store.user_pseudonym(&user)).collect())
    }

    fn holdings(&self, what: &Erase) -> Result<Erased, Error> {
        let Erase::User(name) = what else { return Ok(Erased::default()) };
        let callers = self.store.callers(None, u32::MAX)?.iter().filter(|kept| acts_for(&kept.caller, name)).count();
        Ok(Erased { payloads: 0, tokens: tokens_of(&self.db, name)?.len(), callers })
    }

    fn erase_batch(&self, log: &mut Transaction<'_>, what: &Erase, batch: &[i64]) -> Result<(), Error> {
        erasing::drop_requests(log, batch, self.by)?;
        let delete = "DELETE FROM payloads WHERE seq = ?1 OR follows = ?1 RETURNING seq";
        let mut gone = BTreeSet::new();
        for seq in batch {
            gone.extend(log.db().all::<i64>(delete, values![seq])?);
        }
        let (ranges, erasure) = (ranges(log.db(), &gone)?, log.next_seq());
        for [first, last] in &ranges {
            log.db().change("INSERT INTO erased VALUES (?, ?, ?)", values![last, first, &erasure])?;
        }
        sweep::note(log.db(), gone.first().copied().unwrap_or(erasure), gone.last().copied().unwrap_or(erasure))?;
        let (operator, local) = self.signature();
        let body = Erasure { local, operator, ranges, ..Erasure::default() };
        let body = match what {
            Erase::Before(time) => Erasure { before: Some(time_text(*time)), ..body },
            Erase::User(name) => Erasure { user: Some(log.keys().pseudonym(&[name])), ..body },
            Erase::Record(seq) => Erasure { record: Some(log.id_of(*seq)?), ..body },
        };
        log.append(&body, Extras::default()).map(drop)
    }

    /// By agent.
    fn targets_in(&self, batch: &[i64]) -> Result<BTreeMap<String, Vec<Target>>, Error> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for seq in batch {
            let payload = self.payload(*seq)?;
            let targets = Vec::<Target>::deserialize(at(&payload, "/findings/targets"));
            if let Some((agent, targets)) = at(&payload, "/call/caller/agent").as_str().zip(targets.ok()) {
                found.entry(agent.to_owned()).or_default().extend(targets);
            }
        }
        Ok(found)
    }

    fn drop_placeholders(&self, before: Timestamp) -> Result<(), Error> {
        let old = "SELECT session, placeholder, origin FROM placeholders WHERE issued < ? LIMIT 2000";
        while self.db.exists(old, values![before.as_millisecond()])? {
            self.step(|log| {
                let delete = format!("DELETE FROM placeholders WHERE (session, placeholder, origin) IN ({old})");
                log.db().change(&delete, values![before.as_millisecond()])?;
                sweep::note(log.db(), log.next_seq(), log.next_seq())
            })?;
        }
        Ok(())
    }

    fn revoke_tokens(&self, log: &mut Transaction<'_>, name: &str) -> Result<(), Error> {
        let operator = self.signature().0.unwrap_or_default();
        tokens_of(log.db(), name)?.iter().try_for_each(|token| token.revoke(log, &operator))
    }

    /// Last, since these tables tell how the name was spelt if a run has to be repeated.
    fn drop_user(&self, what: &Erase, name: &str) -> Result<(), Error> {
        let (callers, pseudonyms) = (self.store.callers(None, u32::MAX)?, self.pseudonyms_of(name)?);
        self.step(|log| {
            for user in &pseudonyms {
                log.db().change("DELETE FROM secrets WHERE substr(name, 1, 16) = ?", values![user])?;
            }
            for kept in callers.iter().filter(|kept| acts_for(&kept.caller, name)) {
                vault::forget(log, &kept.session)?;
                log.db().change("DELETE FROM states WHERE key = ?", values![&kept.session])?;
            }
            self.revoke_tokens(log, name)?;
            for token in tokens_of(log.db(), name)? {
                log.db().change(
                    r#"UPDATE tokens SET "user" = NULL, attributes = NULL WHERE id = ?"#,
                    values![&*token.id],
                )?;
            }
            erasing::disown_freeze(log, name)?;
            self.erase_batch(log, what, &[])
        })
    }
}

fn acts_for(caller: &Caller, name: &str) -> bool {
    caller.user.as_ref().is_some_and(|user| same_name(user, name))
}

fn tokens_of(db: &Db, name: &str) -> Result<Vec<Token>, Error> {
    Ok(Token::all(db)?.into_iter().filter(|token| acts_for(&token.caller, name)).collect())
}

fn unlearn(log: &mut Transaction<'_>, targets: &BTreeMap<String, Vec<Target>>) -> Result<(), Error> {
    for (agent, targets) in targets {
        let Some(sealed) = log.db().first("SELECT sealed FROM profiles WHERE agent = ?", values![agent])? else {
            continue;
        };
        let mut profile: Profile = log.keys().unseal(sealed)?;
        profile.forget(targets);
        let sealed = log.seal(&profile)?;
        log.db().change("UPDATE profiles SET sealed = ? WHERE agent = ?", values![sealed, agent])?;
    }
    Ok(())
}

/// Joins those between which no other payload is, or was.
fn ranges(db: &Db, gone: &BTreeSet<i64>) -> Result<Vec<[i64; 2]>, Error> {
    let between = "SELECT 1 FROM payloads WHERE seq > ?1 AND seq < ?2 UNION ALL SELECT 1 FROM erased WHERE last > ?1 AND last < ?2";
    let mut ranges = Vec::<[i64; 2]>::new();
    for &seq in gone {
        match ranges.last_mut() {
            Some([_, last]) if !db.exists(between, values![*last, seq])? => *last = seq,
            _ => ranges.push([seq, seq]),
        }
    }
    Ok(ranges)
}
