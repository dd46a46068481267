//! Applies the manifest's `keep_payloads` and `keep_records`.

use callgate_policy::manifest::Log;
use jiff::Timestamp;

use super::{ClockDoubt, Erase, Keeper, Removed};
use crate::Error;

#[derive(Debug, Clone, Copy)]
pub enum Retained {
    /// Nothing is set, so nothing is ever removed.
    Off,
    Paused(ClockDoubt),
    Done(Removed),
}

impl Keeper<'_> {
    /// [`Keeper::sweep`] must follow. `leapt` says that this process saw the clock leave its monotonic one behind.
    pub fn retain(&self, settings: &Log, now: Timestamp, leapt: bool) -> Result<Retained, Error> {
        if settings.keep_payloads.is_none() && settings.keep_records.is_none() {
            return Ok(Retained::Off);
        }
        if let Some(doubt) = self.check_clock(now, leapt)? {
            return Ok(Retained::Paused(doubt));
        }
        let mut removed =
            settings.keep_records.map(|age| self.prune(age.before(now), drop)).transpose()?.unwrap_or_default();
        if let Some(age) = settings.keep_payloads {
            removed.payloads += self.erase(&Erase::Before(age.before(now)), drop)?.payloads;
        }
        Ok(Retained::Done(removed))
    }
}
