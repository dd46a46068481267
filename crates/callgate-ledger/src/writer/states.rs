//! What decisions read and change: callers' state, agents' profiles and freezes. It is read and written inside the
//! decision's transaction, and kept in memory while nothing else writes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callgate_policy::{Caller, Profile, Recalled, State, Tool};
use foldhash::HashMap;

use super::Submission;
use crate::chain::Transaction;
use crate::people::approvals::{self, Bound};
use crate::sql::values;
use crate::{CallerState, Error, Freeze, vault};

const MAX_KEPT: usize = 100_000;

/// How long a busy caller's count of calls may stay unwritten. Losing it can only make the risk score miss a jump.
const COUNT_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct States {
    slots: HashMap<Arc<Caller>, Slot>,
    changed: Vec<Arc<Caller>>,
    counted: Vec<Arc<Caller>>,
    counts_written: Option<Instant>,
    /// With whether each has changed.
    profiles: HashMap<String, (Profile, bool)>,
    learnt: bool,
    freezes: Option<Vec<Freeze>>,
    swept: Option<Instant>,
}

struct Slot {
    kept: CallerState,
    unwritten: Unwritten,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unwritten {
    Nothing,
    Count,
    Change,
}

impl States {
    /// Reads the state of those `callers` that are not in memory.
    pub fn begin<'a>(
        &mut self,
        log: &Transaction<'_>,
        callers: impl Iterator<Item = &'a Arc<Caller>>,
    ) -> Result<(), Error> {
        if log.follows_other_writes() || self.slots.len() > MAX_KEPT {
            *self = Self { swept: self.swept, ..Self::default() };
        }
        if self.swept.is_none_or(|swept| swept.elapsed() > Duration::from_hours(1)) {
            self.swept = Some(Instant::now());
            vault::forget_ended(log)?;
            crate::Token::forget_expired(log)?;
        }
        let missing = foldhash::HashSet::from_iter(callers.filter(|caller| !self.slots.contains_key(*caller)));
        if !missing.is_empty() {
            let loaded =
                CallerState::load_all(log.db(), log.keys(), &Vec::from_iter(missing.iter().map(|caller| &***caller)))?;
            let slots = loaded.into_iter().map(|kept| Slot { kept, unwritten: Unwritten::Nothing });
            self.slots.extend(missing.into_iter().cloned().zip(slots));
        }
        Ok(())
    }

    pub fn read(&self, caller: &Arc<Caller>) -> Result<&CallerState, Error> {
        self.slots.get(caller).map(|slot| &slot.kept).ok_or_else(|| Error::Damaged("a caller's state was lost".into()))
    }

    /// `granted` is the call's tool, if its caller has it.
    pub fn recall(
        &mut self,
        log: &Transaction<'_>,
        submission: &Submission,
        granted: Option<&Tool>,
    ) -> Result<(Recalled, &CallerState), Error> {
        let (Submission { bundle, call, findings, .. }, mut recalled) = (submission, Recalled::default());
        let freezes = match &mut self.freezes {
            Some(freezes) => freezes,
            unread => unread.insert(Freeze::all(log.db(), log.keys())?),
        };
        let stopping = freezes.iter().filter(|freeze| freeze.stops(&call.caller, granted.map(|tool| &*tool.id)));
        recalled.frozen = stopping.map(|freeze| freeze.kind).min();
        if let Some(tool) = granted {
            self.profile(log, &call.caller.agent)?.0.recall(bundle, tool, findings, &mut recalled);
        }
        let kept = self.read(&call.caller)?;
        if let Some(tool) =
            granted.filter(|_| kept.state.has_asked(log.now().as_millisecond()) || call.claims.approval.is_some())
        {
            let bound = Bound::of(log.keys(), &kept.session, tool, submission);
            approvals::recall(log, kept, &bound, submission, &mut recalled)?;
        }
        Ok((recalled, kept))
    }

    pub fn update(&mut self, log: &Transaction<'_>, caller: &Arc<Caller>, next: State) -> Result<(), Error> {
        let Some(slot) = self.slots.get_mut(caller).filter(|slot| slot.kept.state != next) else { return Ok(()) };
        let (unwritten, list) = if slot.kept.state.only_counts_on_to(&next) {
            slot.kept.state = next;
            (Unwritten::Count, &mut self.counted)
        } else {
            slot.kept.change(log, next)?;
            (Unwritten::Change, &mut self.changed)
        };
        if slot.unwritten < unwritten {
            slot.unwritten = unwritten;
            list.push(Arc::clone(caller));
        }
        Ok(())
    }

    /// Adds an allowed call to its agent's profile.
    pub fn learn(&mut self, log: &Transaction<'_>, submission: &Submission, tool: &Tool) -> Result<(), Error> {
        let (profile, changed) = self.profile(log, &submission.call.caller.agent)?;
        if profile.learn(&submission.bundle, tool, &submission.findings) {
            *changed = true;
            self.learnt = true;
        }
        Ok(())
    }

    /// `quiet` says that no call is waiting, and that this commit may be the last for a while.
    pub fn save(&mut self, log: &mut Transaction<'_>, quiet: bool) -> Result<(), Error> {
        // Where others write too, what is kept here may be dropped before the next commit.
        let quiet = quiet || log.follows_other_writes();
        if !self.counted.is_empty() && (quiet || self.counts_written.is_none_or(|at| at.elapsed() > COUNT_DELAY)) {
            self.counts_written = Some(Instant::now());
            self.changed.append(&mut self.counted);
        }
        for caller in self.changed.drain(..) {
            if let Some(slot) = self.slots.get_mut(&caller).filter(|slot| slot.unwritten != Unwritten::Nothing) {
                slot.kept.save(log)?;
                slot.unwritten = Unwritten::Nothing;
            }
        }
        if !std::mem::take(&mut self.learnt) {
            return Ok(());
        }
        for (agent, (profile, changed)) in self.profiles.iter_mut().filter(|(_, (_, changed))| *changed) {
            let values = values![agent, log.seal(profile)?];
            log.db().change(
                "INSERT INTO profiles VALUES (?, ?) ON CONFLICT (agent) DO UPDATE SET sealed = excluded.sealed",
                values,
            )?;
            *changed = false;
        }
        Ok(())
    }

    fn profile(&mut self, log: &Transaction<'_>, agent: &str) -> Result<&mut (Profile, bool), Error> {
        if !self.profiles.contains_key(agent) {
            let sealed = log.db().first("SELECT sealed FROM profiles WHERE agent = ?", values![agent])?;
            let profile = sealed.map(|sealed| log.keys().unseal(sealed)).transpose()?;
            self.profiles.insert(agent.to_owned(), (profile.unwrap_or_default(), false));
        }
        self.profiles.get_mut(agent).ok_or_else(|| Error::Damaged("an agent's profile was lost".to_owned()))
    }
}
