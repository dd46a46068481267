//! A bounded set of connections, each vetted before its first call and lent again only while it is clean.

use std::sync::Arc;
use std::time::Duration;

use callgate_net::read_setting;
use callgate_policy::text::visible;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::Settings;
use super::session::{PATIENCE, PREPARED, Session, State};
use crate::sql::Query;
use crate::{Fault, Sink};
use callgate_net::Address;

/// An older connection is replaced, so the secret is read and the account is vetted again.
const LIFETIME: Duration = Duration::from_mins(3);

/// Lets the server's own time-out come first, which keeps the connection.
const GRACE: Duration = Duration::from_millis(250);

const MOST_RIGHTS: usize = 40;

pub(super) struct Pool<C> {
    settings: Settings,
    places: Arc<Semaphore>,
    idle: Mutex<Vec<Open<C>>>,
}

struct Open<C> {
    session: C,
    since: Instant,
    /// The sets of tables for which row-level security is known to hold, each with whether it was for free SQL.
    confined: Vec<(Vec<String>, bool)>,
}

/// A place in the pool. If it is dropped in the middle of a statement, it stays taken until that is cancelled.
struct Lease<C: Session> {
    open: Option<Open<C>>,
    place: Option<OwnedSemaphorePermit>,
}

impl<C: Session> Pool<C> {
    pub fn new(settings: Settings) -> Self {
        let places = Arc::new(Semaphore::new(settings.connections.min(Semaphore::MAX_PERMITS)));
        Self { settings, places, idle: Mutex::default() }
    }

    pub async fn query(&self, query: &Query, sink: &mut impl Sink) -> Result<(), Fault> {
        let deadline = Instant::now() + query.timeout;
        let mut lease = self.lease(deadline).await?;
        lease.open = self.idle_one();
        let ran = loop {
            let is_reused = lease.open.is_some();
            let ready = timeout_at(deadline, self.ready(&mut lease.open, query)).await;
            let ran = match ready.unwrap_or_else(|_| Err(silent())) {
                Ok(session) => {
                    timeout_at(deadline + GRACE, session.run(query, sink)).await.unwrap_or(Err(Fault::TimedOut))
                }
                Err(fault) => Err(fault),
            };
            // What is wrong with one connection is likely wrong with the others.
            if matches!(ran, Err(Fault::Unreachable(_) | Fault::Lost(_) | Fault::CanWrite(_))) {
                self.idle.lock().clear();
            }
            match ran {
                Err(Fault::Unreachable(_)) if is_reused && Instant::now() < deadline => lease.open = None,
                ran => break ran,
            }
        };
        // A commit can keep settings, and only on a new connection is it certain whether a write was sent.
        if !self.settings.writes {
            self.idle.lock().extend(lease.open.take_if(|open| open.session.state() == State::Clean));
        }
        ran
    }

    pub async fn write_rights(&self) -> Result<Vec<String>, Fault> {
        self.unvetted(async |session| rights(session).await).await
    }

    pub async fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        self.unvetted(async |session| {
            let mut carried = Vec::new();
            for probe in C::PROBES {
                match session.ask(probe).await {
                    Err(Fault::Refused(_)) => {}
                    Ok(_) | Err(Fault::Failed { .. }) => carried.push((*probe).to_owned()),
                    Err(fault) => return Err(fault),
                }
            }
            Ok(carried)
        })
        .await
    }

    pub async fn visible(&self) -> Result<u64, Fault> {
        let count = self.unvetted(async |session| session.ask(C::VISIBLE).await).await?.concat().concat();
        count.parse().map_err(|error| Fault::failed("its tables cannot be counted", error))
    }

    /// On a connection of its own, which no call gets afterwards.
    async fn unvetted<T>(&self, work: impl AsyncFnOnce(&mut C) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut lease = self.lease(Instant::now() + PATIENCE).await?;
        let open = lease.open.insert(self.connect().await?);
        timeout(PATIENCE + GRACE, work(&mut open.session)).await.unwrap_or(Err(Fault::TimedOut))
    }

    async fn lease(&self, deadline: Instant) -> Result<Lease<C>, Fault> {
        let place = timeout_at(deadline, Arc::clone(&self.places).acquire_owned()).await.ok().and_then(Result::ok);
        let place = place.ok_or_else(|| Fault::Unreachable("every connection is busy".to_owned()))?;
        Ok(Lease { open: None, place: Some(place) })
    }

    fn idle_one(&self) -> Option<Open<C>> {
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        idle.retain(|open| now - open.since < LIFETIME);
        idle.pop()
    }

    /// A connection enters the slot only once its account has passed.
    async fn ready<'a>(&self, slot: &'a mut Option<Open<C>>, query: &Query) -> Result<&'a mut C, Fault> {
        let open = match slot {
            Some(open) => open,
            None => slot.insert(Box::pin(self.vetted()).await?),
        };
        let is_known = |(tables, free): &(Vec<String>, bool)| *tables == query.secured && *free == query.free;
        if query.setting.is_some() && !open.confined.iter().any(is_known) {
            if let Some(why) = Box::pin(open.session.escapes_row_security(query)).await.map_err(unchecked)? {
                return Err(Fault::Refused(format!("{why}, so your scope would not hold")));
            }
            open.confined.truncate(PREPARED);
            open.confined.push((query.secured.clone(), query.free));
        }
        Ok(&mut open.session)
    }

    async fn vetted(&self) -> Result<Open<C>, Fault> {
        let mut open = self.connect().await?;
        let found =
            if self.settings.writes { Vec::new() } else { rights(&mut open.session).await.map_err(unchecked)? };
        if found.is_empty() { Ok(open) } else { Err(Fault::CanWrite(found)) }
    }

    async fn connect(&self) -> Result<Open<C>, Fault> {
        let Settings { kind, url, ca, writes, .. } = &self.settings;
        let address = read_setting(url).and_then(|text| Address::parse(&text, *kind, ca.clone()));
        let opened = timeout(PATIENCE, C::open(address.map_err(Fault::Unreachable)?, *writes)).await;
        Ok(Open { session: opened.map_err(|_| silent())??, since: Instant::now(), confined: Vec::new() })
    }
}

impl<C: Session> Drop for Lease<C> {
    fn drop(&mut self) {
        let busy = self.open.take().filter(|open| open.session.state() == State::Busy);
        if let Some((open, runtime)) = busy.and_then(|open| Some((open, tokio::runtime::Handle::try_current().ok()?))) {
            let place = self.place.take();
            runtime.spawn(async move { drop((timeout(PATIENCE, open.session.cancel()).await, place)) });
        }
    }
}

/// The lines can be run as they stand.
async fn rights(session: &mut impl Session) -> Result<Vec<String>, Fault> {
    let found = session.write_rights().await?;
    let more = found.len().checked_sub(MOST_RIGHTS).filter(|more| *more > 0);
    let lines = found.iter().take(MOST_RIGHTS).map(|right| format!("{};  -- {}", right.remedy, visible(&right.what)));
    Ok(lines.chain(more.map(|more| format!("-- and {more} more"))).collect())
}

/// The call's own statement was not sent, however the check failed.
fn unchecked(fault: Fault) -> Fault {
    Fault::Unreachable(format!("its account cannot be checked: {fault}"))
}

fn silent() -> Fault {
    Fault::Unreachable("it did not let callgate in within the time allowed".to_owned())
}
