//! Whether retention may believe the clock. It looks for the longest stretch, since the time that it last believed, of
//! which the log's own times know nothing.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::{Keeper, notes};
use crate::sql::{Db, values};
use crate::{Error, Store};

const BELIEVED: &str = "clock-believed";
const DOUBTED: &str = "clock-doubted";

/// A night without calls or processes.
pub(super) const TOLERATED: SignedDuration = SignedDuration::from_hours(24);

/// A longer jump is not taken for an idle spell.
const LONGEST_IDLE: SignedDuration = SignedDuration::from_hours(90 * 24);

/// Retention waits an hour for each day of a jump, in which a wrong clock can be set right.
const PATIENCE: i32 = 24;

/// Why retention is paused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClockDoubt {
    pub jump: SignedDuration,
    /// When it goes on by itself, if it does.
    pub until: Option<Timestamp>,
}

impl Keeper<'_> {
    /// `leapt` says that this process saw the clock leave its monotonic one behind.
    pub(super) fn check_clock(&self, now: Timestamp, leapt: bool) -> Result<Option<ClockDoubt>, Error> {
        let doubt = self.store.doubt(&self.db, now, leapt)?;
        match (doubt, notes::time(&self.db, DOUBTED)?) {
            (None, _) => self.believe_clock(now)?,
            // Only a wait that has a chance of ending is begun.
            (Some(ClockDoubt { until: Some(_), .. }), since) if since.is_none_or(|since| since > now) => {
                self.note(&[(DOUBTED, Some(now))])?;
            }
            _ => {}
        }
        Ok(doubt)
    }

    /// The operator's word that this is the time.
    pub fn believe_clock(&self, now: Timestamp) -> Result<(), Error> {
        self.note(&[(BELIEVED, Some(now)), (DOUBTED, None)])
    }

    fn note(&self, times: &[(&str, Option<Timestamp>)]) -> Result<(), Error> {
        let _room = super::Room::to_write(&self.store.home);
        self.store.chain.lock().transaction(|log| {
            times
                .iter()
                .try_for_each(|(name, time)| notes::write(log.db(), name, time.map(|time| time.as_millisecond())))
        })
    }
}

impl Store {
    pub(super) fn doubt(&self, db: &Db, now: Timestamp, leapt: bool) -> Result<Option<ClockDoubt>, Error> {
        let (first, last) = self.extent()?;
        let believed = notes::time(db, BELIEVED)?.or(time_of(db, first)?).unwrap_or(now);
        if believed.duration_since(now) > TOLERATED {
            return Ok(Some(ClockDoubt { jump: now.duration_since(believed), until: None }));
        }
        let doubted = notes::time(db, DOUBTED)?.filter(|since| *since <= now);
        let tolerated = if leapt || doubted.is_some() { SignedDuration::from_mins(5) } else { TOLERATED };
        let jump = longest_gap(db, (first - 1, believed.min(now)), (last + 1, now), tolerated)?;
        let until = doubted.unwrap_or(now).checked_add(jump / PATIENCE).ok().filter(|_| jump <= LONGEST_IDLE);
        Ok(until.is_none_or(|until| now < until).then_some(ClockDoubt { jump, until }))
    }
}

/// Zero if none is above `tolerated`. By halves, so that it reads a few records for each such length of time.
fn longest_gap(
    db: &Db,
    from: (i64, Timestamp),
    to: (i64, Timestamp),
    tolerated: SignedDuration,
) -> Result<SignedDuration, Error> {
    let (gap, middle) = (to.1.duration_since(from.1), from.0.midpoint(to.0));
    if gap <= tolerated {
        return Ok(SignedDuration::ZERO);
    }
    if middle <= from.0 {
        return Ok(gap);
    }
    let middle = (middle, time_of(db, middle)?.unwrap_or(from.1).clamp(from.1, to.1));
    Ok(longest_gap(db, from, middle, tolerated)?.max(longest_gap(db, middle, to, tolerated)?))
}

pub(super) fn time_of(db: &Db, seq: i64) -> Result<Option<Timestamp>, Error> {
    let time: Option<String> = db.first("SELECT record ->> 'time' FROM records WHERE seq = ?", values![seq])?;
    Ok(time.and_then(|time| time.parse().ok()))
}

impl fmt::Display for ClockDoubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = if self.jump.is_negative() { "back" } else { "ahead" };
        match self.jump.abs().as_mins() {
            minutes @ ..120 => write!(f, "the clock is {minutes} minutes {way}"),
            minutes @ ..2880 => write!(f, "the clock is {} hours {way}", minutes / 60),
            minutes => write!(f, "the clock is {} days {way}", minutes / 1440),
        }?;
        f.write_str(" from what the log has seen. If it is right, run `callgate log retain --trust-clock`")?;
        self.until.iter().try_for_each(|until| write!(f, ", or wait until {until:.0}"))
    }
}
