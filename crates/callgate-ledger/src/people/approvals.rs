//! Requests for approval in the store. They are read and spent inside the decision's own transaction, so no race uses one
//! twice.

use callgate_policy::{
    Ask, Binding, Caller, MAX_PENDING, Person, REMEMBERED_MS, Recalled, Request, RequestStatus as Status, Step, Tool,
};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chain::Transaction;
use crate::keys::Keys;
use crate::record::time_text;
use crate::{Error, Payload, Store, Submission};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    /// The decision that opened it, whose payload holds the arguments.
    pub seq: i64,
    /// The pseudonym that the caller's records carry.
    pub session: String,
    pub caller: Caller,
    pub tool: String,
    pub request: Request,
    /// Who rejected it, or took its approval back.
    pub rejected_by: Option<Person>,
}

/// Keyed digests of a [`Binding`] and its caller.
pub(crate) struct Bound {
    call: String,
    scope: String,
}

impl Bound {
    pub fn of(keys: &Keys, session: &str, tool: &Tool, submission: &Submission) -> Self {
        let Binding { scope, arguments } =
            Binding::of(&submission.bundle, tool, &submission.call, &submission.findings);
        Self {
            call: keys.tag(&["approved call", session, &scope, &arguments]).to_string(),
            scope: keys.tag(&["approved scope", session, &scope]).to_string(),
        }
    }
}

impl Store {
    pub fn approval(&self, id: &str) -> Result<Option<Approval>, Error> {
        Ok(select(&self.reader.lock(), &self.keys, "id = ?", [id.trim().to_lowercase()])?.pop())
    }

    /// Those that wait for an answer, oldest first; or else all, newest first.
    pub fn approvals(&self, pending_only: bool, limit: u32) -> Result<Vec<Approval>, Error> {
        let (db, now) = (self.reader.lock(), Timestamp::now().as_millisecond());
        if pending_only {
            let pending = "live_until > ? AND live_until > 0 AND status = 'pending' ORDER BY +seq LIMIT ?";
            return select(&db, &self.keys, pending, params![now, limit]);
        }
        select(&db, &self.keys, "true ORDER BY seq DESC LIMIT ?", [limit])
    }

    /// Whether a request still waits for its answer.
    pub fn is_pending(&self, id: &str) -> Result<bool, Error> {
        let db = self.reader.lock();
        let mut query =
            db.prepare_cached("SELECT status = 'pending' AND live_until > ? FROM approvals WHERE id = ?")?;
        let pending = query.query_row(params![Timestamp::now().as_millisecond(), id], |row| row.get(0));
        Ok(pending.optional()?.unwrap_or_default())
    }
}

impl Approval {
    pub fn status(&self) -> Status {
        self.request.status_at(Timestamp::now().as_millisecond())
    }

    /// As the command line and the operator API report it, without the arguments.
    pub fn to_json(&self) -> Value {
        let time = |ms: i64| time_text(Timestamp::from_millisecond(ms).unwrap_or_default());
        let Self { caller, request, .. } = self;
        let asks = request.asks.iter().map(Ask::to_json);
        let votes = request.votes.iter().map(|vote| json!({ "operator": vote.by.name, "time": time(vote.at_ms) }));
        json!({
            "id": request.id, "status": self.status(), "agent": caller.agent, "user": caller.user, "task": caller.task,
            "session": self.session, "tool": self.tool, "seq": self.seq,
            "asks": asks.collect::<Vec<_>>(), "votes": votes.collect::<Vec<_>>(),
            "opened": time(request.opened_ms), "expires": time(request.expires_ms),
            "until": request.pass_until_ms.map(time), "used": request.used_ms.map(time),
            "already_ran": request.ran_before_ms.map(time),
            "rejected_by": self.rejected_by.as_ref().map(|person| &person.name), "reason": request.note,
        })
    }

    /// With what the payload of its decision holds, unless that was erased.
    pub fn to_json_with(&self, payload: Option<&Payload<'_>>) -> Value {
        let mut described = self.to_json();
        if let Some((members, payload)) = described.as_object_mut().zip(payload) {
            members.insert("arguments".into(), payload.arguments().clone());
            members.insert("also_sent".into(), payload.call.extras().into());
            members.insert("targets".into(), json!(payload.findings.targets));
            members.insert("justification".into(), json!(payload.call.claims.justification));
        }
        described
    }

    pub(super) fn find(log: &Transaction<'_>, id: &str) -> Result<Option<Self>, Error> {
        Ok(select(log.db(), log.keys(), "id = ?", [id])?.pop())
    }

    /// Those that can still let a call run.
    pub(super) fn live(log: &Transaction<'_>) -> Result<Vec<Self>, Error> {
        select(log.db(), log.keys(), "live_until > ? AND live_until > 0", [log.now().as_millisecond()])
    }

    pub(super) fn save(&self, log: &mut Transaction<'_>) -> Result<(), Error> {
        let (sealed, request) = (log.seal(self)?, &self.request);
        let open_until = matches!(request.status, Status::Pending | Status::Approved).then_some(request.expires_ms);
        let live_until = open_until.max(request.pass_until_ms).unwrap_or_default();
        let update = "UPDATE approvals SET status = ?, live_until = ?, is_pass = ?, sealed = ? WHERE id = ?";
        let values = params![request.status.as_str(), live_until, request.pass_until_ms.is_some(), sealed, request.id];
        Ok(log.db().prepare_cached(update)?.execute(values).map(drop)?)
    }
}

fn select(db: &Connection, keys: &Keys, condition: &str, values: impl Params) -> Result<Vec<Approval>, Error> {
    let mut query = db.prepare_cached(&format!("SELECT sealed FROM approvals WHERE {condition}"))?;
    query.query_map(values, |row| row.get(0))?.map(|sealed| keys.unseal(sealed?)).collect()
}

pub(crate) fn recall(
    log: &Transaction<'_>,
    session: &str,
    bound: &Bound,
    Submission { call, facts, .. }: &Submission,
    recalled: &mut Recalled,
) -> Result<(), Error> {
    let (db, keys, now) = (log.db(), log.keys(), log.now().as_millisecond());
    let first = |mut found: Vec<Approval>| found.pop().map(|approval| Box::new(approval.request));
    let live = "session = ?1 AND live_until > ?2 AND live_until > 0";
    let pass = format!("{live} AND is_pass AND scope = ?3 ORDER BY +seq DESC LIMIT 1");
    recalled.pass = first(select(db, keys, &pass, params![session, now, bound.scope])?);
    // To name a pass must not hide a rejection of this very call.
    let named = call.claims.approval.as_ref().filter(|id| recalled.pass.as_ref().is_none_or(|pass| pass.id != **id));
    recalled.request = first(match named {
        Some(id) => select(db, keys, "id = ? AND call = ?", [id, &bound.call])?,
        None if facts.continued => {
            select(db, keys, "call = ? ORDER BY status = 'used' DESC, seq DESC LIMIT 1", [&bound.call])?
        }
        None => select(db, keys, "call = ? ORDER BY seq DESC LIMIT 1", [&bound.call])?,
    })
    .filter(|request| named.is_some() || now - request.opened_ms < REMEMBERED_MS);
    let waiting = format!("SELECT count(*) FROM approvals WHERE {live} AND status = 'pending'");
    let waiting: u32 = db.prepare_cached(&waiting)?.query_row(params![session, now], |row| row.get(0))?;
    recalled.inbox_full = waiting as usize >= MAX_PENDING;
    Ok(())
}

/// Carries out a decision's step, just before the decision's own record is appended.
pub(crate) fn take_step(
    log: &mut Transaction<'_>,
    step: &mut Step,
    (session, tool): (&str, &Tool),
    submission: &Submission,
    recalled: &Recalled,
) -> Result<(), Error> {
    let now = log.now().as_millisecond();
    match step {
        Step::Cite(_) => Ok(()),
        Step::Redeem(id) => {
            let mut approval = Approval::find(log, id)?.ok_or_else(|| Error::Damaged("an approval is gone".into()))?;
            (approval.request.status, approval.request.used_ms) = (Status::Used, Some(now));
            approval.save(log)
        }
        Step::Drop { request, .. } => Approval::find(log, request)?.map_or(Ok(()), |mut approval| {
            approval.request.used_ms = Some(now);
            approval.close(log, Status::Cancelled, None, "the call ran without needing it")
        }),
        Step::Open(request) => {
            if let Some(earlier) = recalled.request.as_ref().filter(|earlier| earlier.is_live(now))
                && let Some(mut earlier) = Approval::find(log, &earlier.id)?
            {
                earlier.close(log, Status::Cancelled, None, "the reasons changed, and a new request took its place")?;
            }
            request.id = const_hex::encode(crate::random::<6>()?);
            let (bound, caller) = (Bound::of(log.keys(), session, tool, submission), &submission.call.caller);
            let user = caller.user.as_deref().map(|user| log.keys().pseudonym(&[user]));
            let values = params![log.next_seq(), request.id, session, user, bound.call, bound.scope];
            log.db()
                .prepare_cached("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, '', 0, 0, x'')")?
                .execute(values)?;
            let (session, caller, tool) = (session.to_owned(), (**caller).clone(), tool.id.to_string());
            Approval { seq: log.next_seq(), session, caller, tool, request: (**request).clone(), rejected_by: None }
                .save(log)
        }
    }
}
