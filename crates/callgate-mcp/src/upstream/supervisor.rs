//! Connects, reconnects with back-off, and keeps the list of tools current.

use std::sync::Arc;
use std::time::Duration;

use callgate_policy::manifest::Relay;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::catalogue::Catalogue;
use super::{Link, Shared, State};
use crate::Connection;
use crate::wire::Object;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// A server that is replaced in place need not announce it, so its tools are read again this often.
const RECHECK: Duration = Duration::from_secs(60);

/// Gathers a burst of announcements into one reading.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

impl Shared {
    pub(super) async fn supervise(self: Arc<Self>) {
        let mut stop = self.stop.subscribe();
        let mut connection = None;
        tokio::select! {
            () = self.keep_connected(&mut connection) => {}
            _ = stop.wait_for(|stop| *stop) => {}
        }
        if let Some(connection) = connection {
            connection.close().await;
        }
        self.state.send_replace(State::Stopped);
    }

    /// `current` is the caller's, so that it can close the connection once this future is dropped.
    async fn keep_connected(&self, current: &mut Option<Arc<Connection>>) {
        let (mut delay, mut reported) = (FIRST_RETRY, None);
        for attempt in 0.. {
            let began = Instant::now();
            let cause = match Connection::open(&self.endpoint, Some(Arc::clone(&self.hub.store)), &self.audience).await
            {
                Ok(connection) => self.serve(current.insert(Arc::new(connection)), attempt > 0).await,
                Err(cause) => cause,
            };
            let cause = self.endpoint.hide_secrets(&cause);
            // Whoever asked for this attempt has had it.
            drop(timeout(Duration::ZERO, self.wanted.notified()).await);
            let was_up = matches!(*self.state.borrow(), State::Up(_));
            if was_up || reported.as_ref() != Some(&cause) {
                tracing::warn!("upstream {} is unavailable: {cause}", self.endpoint.name);
                reported = Some(cause.clone());
            }
            // After a connection that worked, callers wait for the next one instead of being told of the last.
            self.state.send_replace(if was_up { State::Connecting } else { State::Down { cause, attempt } });
            if let Some(old) = current.take() {
                // An HTTP session is not ended under the calls that still use it.
                tokio::spawn(async move {
                    old.calls.closed().await;
                    old.close().await;
                });
            }
            delay = if began.elapsed() > LAST_RETRY { FIRST_RETRY } else { (delay * 2).min(LAST_RETRY) };
            sleep_until(began + FIRST_RETRY).await;
            drop(timeout(delay, self.wanted.notified()).await);
        }
    }

    /// Returns why the connection ended.
    async fn serve(&self, connection: &Arc<Connection>, again: bool) -> String {
        for part in [Relay::Resources, Relay::Prompts].into_iter().filter(|part| again && self.endpoint.relays(*part)) {
            connection.router.announce(None, format!("notifications/{part}/list_changed"), Object::new());
        }
        tokio::select! {
            biased;
            never = self.keep_subscribed(connection) => match never {},
            cause = self.follow_tools(connection) => cause,
        }
    }

    async fn follow_tools(&self, connection: &Arc<Connection>) -> String {
        let mut signals = connection.router.signals.subscribe();
        let (mut catalogue, mut pause, mut failures) = (None::<Arc<Catalogue>>, SHORTEST_PAUSE, 0_u32);
        loop {
            let covers = signals.borrow_and_update().list_changes;
            let fresh = match connection.list("tools/list", "tools").await {
                Ok(tools) => Catalogue::new(tools),
                Err(cause) => match (connection.router.closed(), &catalogue) {
                    (Some(cause), _) => return cause,
                    // A server that is busy with a long call is not restarted under it; new calls wait.
                    (None, Some(_)) if !connection.calls.is_closed() => {
                        sleep(Duration::from_secs(1)).await;
                        continue;
                    }
                    // Nor is a session given up for one 429 or 503.
                    (None, Some(_)) if connection.has_session() && failures < 3 => {
                        sleep(Duration::from_secs(1 << failures)).await;
                        failures += 1;
                        continue;
                    }
                    (None, _) => return format!("its tools cannot be listed: {cause}"),
                },
            };
            failures = 0;
            let unchanged = catalogue.take().filter(|known| known.same_as(&fresh));
            let changed = unchanged.is_none();
            let catalogue = Arc::clone(catalogue.insert(unchanged.unwrap_or_else(|| Arc::new(fresh))));
            self.state.send_replace(State::Up(Link {
                connection: Arc::clone(connection),
                catalogue,
                covers,
                checked: Instant::now(),
            }));
            if changed {
                self.hub.changed.send_replace(());
            }
            let read = Instant::now();
            drop(
                timeout(RECHECK, signals.wait_for(|signals| signals.closed.is_some() || signals.list_changes > covers))
                    .await,
            );
            if let Some(cause) = connection.router.closed() {
                return cause;
            }
            // A server that keeps announcing changes and has none is asked ever less often, unless a call waits.
            pause = if changed || read.elapsed() > LAST_RETRY {
                SHORTEST_PAUSE
            } else {
                (pause * 2).min(Duration::from_secs(1))
            };
            drop(timeout_at(read + pause, self.wanted.notified()).await);
            sleep_until(read + SHORTEST_PAUSE).await;
        }
    }
}
