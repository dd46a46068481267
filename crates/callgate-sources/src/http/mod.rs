//! An HTTP source: fills in a declared request, and follows its pages.

mod answer;
mod fill;
mod guard;
mod paging;
mod place;
mod secrets;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use callgate_net::anchored;
use callgate_policy::manifest::http::{Inject, Post};
use callgate_policy::manifest::{Request, Setting, Upstream};
use callgate_policy::{Site, absolute_path};
use serde_json::{Map, Value};
use url::Url;

use self::paging::{Next, Pager};
use self::transport::Transport;
use crate::{Fault, Sink};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Settings {
    base: Url,
    headers: BTreeMap<String, Setting>,
    inject: Inject,
    post: BTreeMap<String, Post>,
    ca: Option<PathBuf>,
    connections: usize,
    exposes_credentials: bool,
    writes: bool,
}

pub(crate) struct Api {
    settings: Settings,
    transport: Transport,
}

impl Settings {
    pub fn of(entry: &Upstream, site: &Site) -> Option<Box<Self>> {
        let all = |settings: &BTreeMap<String, Setting>| {
            settings.iter().map(|(name, setting)| (name.clone(), anchored(setting, site))).collect()
        };
        Some(Box::new(Self {
            base: entry.address()?,
            headers: entry
                .headers
                .iter()
                .map(|(name, value)| (name.get_ref().clone(), anchored(value, site)))
                .collect(),
            inject: Inject { query: all(&entry.inject.query), body: all(&entry.inject.body) },
            post: entry.post.clone(),
            ca: entry.ca.as_ref().map(|path| absolute_path(path, site).unwrap_or_else(|_| path.clone()).into()),
            connections: crate::link::connections(entry),
            exposes_credentials: entry.exposes_credentials(),
            writes: entry.writes,
        }))
    }

    /// `path` is under the base, and encoded already.
    fn address(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        url
    }
}

impl Api {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), transport: Transport::new(settings.clone()) }
    }

    /// `values` has the effective arguments and the scope's attribute. One that was left out is absent. Dropping the future
    /// closes the connection.
    pub async fn fetch<S: Sink>(
        &self,
        request: &Request,
        values: &Map<String, Value>,
        timeout: Duration,
        mut sink: S,
    ) -> Result<S, Fault> {
        let first = fill::draft(&self.settings, request, values).map_err(Fault::Refused)?;
        sink.columns(request.fields.0.iter().map(|(name, _)| name.clone()).collect())?;
        let work = async {
            if self.settings.writes {
                let reply = self.transport.send(first).await?;
                return answer::emit(request, answer::written(request, &reply)?, &mut sink).map(drop);
            }
            // A record at another site leaves no row, so one that does not exist must look the same. A scope is a list.
            let is_id = |name| !values.get(name).is_some_and(Value::is_array);
            let is_scoped_lookup = sink.hides_rows() && request.path_names().any(is_id);
            let missing = request.missing.as_deref().unwrap_or(if is_scoped_lookup { &[404, 410] } else { &[] });
            self.read(request, missing, Pager::new(request, first, sink.takes_all()), &mut sink).await
        };
        tokio::time::timeout(timeout, work).await.unwrap_or(Err(Fault::TimedOut)).map(|()| sink)
    }

    async fn read(
        &self,
        request: &Request,
        missing: &[u16],
        mut pager: Pager<'_>,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        loop {
            let reply = self.transport.send(pager.draft()).await;
            let reply = reply.map_err(|fault| if pager.is_first() { fault } else { transport::led_astray(fault) })?;
            if (pager.is_first() && missing.contains(&reply.status.as_u16())) || pager.is_past_end(&reply) {
                return Ok(());
            }
            let rows = answer::rows(request, &reply)?;
            answer::check_scope_field(request, rows, sink.scope_column())?;
            if pager.repeats(rows) {
                break;
            }
            if answer::emit(request, rows, sink)?.is_break() {
                return Ok(());
            }
            match pager.advance(&reply, rows.len())? {
                Next::Page => {}
                Next::End => return Ok(()),
                Next::Unfinished => break,
            }
        }
        sink.incomplete();
        Ok(())
    }

    /// Tries writes against the transport without letting any leave the process. Names those that it would carry.
    pub async fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        Ok(guard::carried_writes(&self.settings))
    }
}
