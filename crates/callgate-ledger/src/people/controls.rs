//! Elevations, resets and freezes. Each holds from the next decision in every process.

use std::time::Duration;

use callgate_policy::manifest::Span;
use callgate_policy::text::{quoted, suggestion};
use callgate_policy::{Bundle, Caller, Frozen, RequestStatus, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::votes::check_note;
use super::{Approval, CallerState, Operator, Role};
use crate::chain::{Extras, Transaction};
use crate::keys::Keys;
use crate::record::{self, Action, time_text};
use crate::sql::{Db, values};
use crate::{Error, Store};

/// No longer than the idle time that ends a session.
const LONGEST_ELEVATION: Duration = Duration::from_hours(8);

#[derive(Debug, Clone)]
pub enum Control {
    Elevate(Caller, Span),
    /// Ends an elevation early.
    Lower(Caller),
    /// Ends the session: its labels, placeholders, elevation and requests.
    ResetSession(Caller),
    /// Clears what the risk score holds against the caller.
    ResetHistory(Caller),
    /// A tool is named by its id, or as `upstream.*`.
    Freeze(Frozen, String),
    Unfreeze(Frozen, String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Freeze {
    pub kind: Frozen,
    pub name: String,
    pub operator: String,
    pub time: String,
    pub reason: String,
}

impl Store {
    pub fn freezes(&self) -> Result<Vec<Freeze>, Error> {
        Freeze::all(&self.reader.lock(), &self.keys)
    }

    /// Returns how many requests for approval it cancelled.
    pub fn control(&self, control: &Control, operator: &Operator, reason: &str) -> Result<usize, Error> {
        operator.require(operator.role == Role::Admin, Role::Admin)?;
        let (bundle, reason) = (self.active_bundle()?, check_note(reason)?);
        control.check(&bundle)?;
        self.operate(|log| {
            let (now, mut act) = (bundle.moment(log.now()), Act { log, operator, reason });
            match control {
                Control::Elevate(caller, span) => act.steer(Action::Elevate, caller, |state| {
                    state.elevate(now.unix_ms + span.millis(), now);
                }),
                Control::Lower(caller) => act.steer(Action::Lower, caller, |state| state.elevated_until_ms = None),
                Control::ResetHistory(caller) => act.steer(Action::ResetHistory, caller, State::forgive),
                Control::ResetSession(caller) => {
                    act.steer(Action::ResetSession, caller, State::end_session)?;
                    return act.cancel(|approval| approval.caller == *caller, "an operator reset its session");
                }
                Control::Freeze(kind, name) => {
                    let freeze = act.freeze(*kind, name)?;
                    let why = format!("an operator froze its {kind}");
                    return act.cancel(|approval| freeze.stops(&approval.caller, Some(&approval.tool)), &why);
                }
                Control::Unfreeze(kind, name) => act.unfreeze(*kind, name),
            }
            .map(|()| 0)
        })
    }
}

impl Control {
    /// A misspelt name would otherwise freeze nothing, and say that it had.
    fn check(&self, bundle: &Bundle) -> Result<(), Error> {
        let among = |what: &str, name: &str, known: Vec<&str>| match known.contains(&name) {
            true => Ok(()),
            false => {
                let help = suggestion(name, known);
                Err(Error::Invalid(format!("the active bundle has no {what} {}; {help}", quoted(name))))
            }
        };
        let agent = |name: &str| among("agent", name, bundle.agents().map(|agent| agent.name.as_str()).collect());
        match self {
            Self::Elevate(_, span) if span.0 > LONGEST_ELEVATION => {
                Err(Error::Invalid("an elevation may last 8 hours at most".to_owned()))
            }
            Self::Elevate(caller, _) => bundle.check_caller(caller).map_err(Error::Invalid),
            Self::Freeze(Frozen::Agent, name) => agent(name),
            Self::Freeze(Frozen::Tool, name) => match name.strip_suffix(".*") {
                Some(upstream) => among("upstream", upstream, bundle.upstreams().map(|(name, _)| name).collect()),
                None => among("tool", name, bundle.tools().iter().map(|tool| &*tool.id).collect()),
            },
            Self::Freeze(Frozen::User, name) if name.is_empty() => Err(Error::Invalid("name the user".to_owned())),
            _ => Ok(()),
        }
    }
}

impl Freeze {
    pub(crate) fn all(db: &Db, keys: &Keys) -> Result<Vec<Self>, Error> {
        db.map("SELECT sealed FROM freezes ORDER BY key", &[], |row| keys.unseal(row.get(0)?))
    }

    pub fn stops(&self, caller: &Caller, tool: Option<&str>) -> bool {
        match self.kind {
            Frozen::Agent => caller.agent == self.name,
            Frozen::User => caller.user.as_ref().is_some_and(|user| self.names_user(user)),
            Frozen::Tool => tool.is_some_and(|tool| Self::names_tool(&self.name, tool)),
        }
    }

    pub fn names_tool(name: &str, tool: &str) -> bool {
        tool == name || name.strip_suffix(".*").is_some_and(|upstream| tool.split('.').next() == Some(upstream))
    }
}

struct Act<'a, 'b> {
    log: &'a mut Transaction<'b>,
    operator: &'a Operator,
    reason: &'a str,
}

impl Act<'_, '_> {
    fn steer(&mut self, action: Action, caller: &Caller, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let mut kept = CallerState::load(self.log.db(), self.log.keys(), caller)?;
        if kept.version == 0 && action != Action::Elevate {
            return Err(Error::NotFound(format!("{} has made no call", quoted(&caller.to_string()))));
        }
        let mut next = kept.state.clone();
        change(&mut next);
        kept.change(self.log, next)?;
        kept.save(self.log)?;
        let until = kept.state.elevated_until_ms.filter(|_| action == Action::Elevate);
        let body = record::Control {
            agent: Some(caller.agent.clone()),
            session: Some(kept.session),
            task: caller.task.clone(),
            until: until.and_then(|ms| Timestamp::from_millisecond(ms).ok()).map(time_text),
            user: kept.user,
            ..self.body(action)
        };
        self.append(&body, caller.user.as_deref())
    }

    fn freeze(&mut self, kind: Frozen, name: &str) -> Result<Freeze, Error> {
        let (operator, time) = (self.operator.name.clone(), time_text(self.log.now()));
        let freeze = Freeze { kind, name: name.to_owned(), operator, time, reason: self.reason.to_owned() };
        let values = values![self.key(kind, name), self.log.seal(&freeze)?];
        self.log.db().change(
            "INSERT INTO freezes VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET sealed = excluded.sealed",
            values,
        )?;
        self.record_freeze(Action::Freeze, kind, name).map(|()| freeze)
    }

    fn unfreeze(&mut self, kind: Frozen, name: &str) -> Result<(), Error> {
        if self.log.db().count_changes("DELETE FROM freezes WHERE key = ?", values![self.key(kind, name)])? == 0 {
            return Err(Error::NotFound(format!("{kind} {} is not frozen", quoted(name))));
        }
        self.record_freeze(Action::Unfreeze, kind, name)
    }

    fn key(&self, kind: Frozen, name: &str) -> String {
        let name = if kind == Frozen::User { self.log.keys().pseudonym(&[&name.to_lowercase()]) } else { name.into() };
        format!("{kind} {name}")
    }

    fn record_freeze(&mut self, action: Action, kind: Frozen, name: &str) -> Result<(), Error> {
        let of = |wanted| (kind == wanted).then_some(name);
        let body = record::Control {
            agent: of(Frozen::Agent).map(str::to_owned),
            tool: of(Frozen::Tool).map(str::to_owned),
            user: of(Frozen::User).map(|user| self.log.keys().pseudonym(&[user])),
            ..self.body(action)
        };
        self.append(&body, of(Frozen::User))
    }

    fn cancel(&mut self, applies: impl Fn(&Approval) -> bool, why: &str) -> Result<usize, Error> {
        let mut live = Approval::live(self.log)?;
        live.retain(applies);
        for approval in &mut live {
            approval.close(self.log, RequestStatus::Cancelled, Some(self.operator), why)?;
        }
        Ok(live.len())
    }

    fn body(&self, action: Action) -> record::Control {
        let (Operator { name, via, local, .. }, [agent, session, task, tool, until, user]) =
            (self.operator, [const { None }; 6]);
        record::Control {
            action,
            agent,
            local: *local,
            operator: name.clone(),
            session,
            task,
            tool,
            until,
            user,
            via: *via,
        }
    }

    fn append(&mut self, body: &record::Control, user: Option<&str>) -> Result<(), Error> {
        let payload = serde_json::json!({ "salt": self.log.salt()?.as_str(), "user": user, "reason": self.reason });
        self.log.append_with_payload(body, Extras::default(), &payload).map(drop)
    }
}
