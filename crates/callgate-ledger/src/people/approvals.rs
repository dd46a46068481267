//! Requests for approval in the store. They are read and spent inside the decision's own transaction, so no race uses one
//! twice.

use callgate_policy::{
    Ask, Binding, Caller, MAX_PENDING, Person, REMEMBERED_MS, Recalled, Request, RequestStatus as Status, Step, Tool,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chain::Transaction;
use crate::keys::Keys;
use crate::record::time_text;
use crate::sql::{Db, Param, values};
use crate::{CallerState, Error, Freeze, Payload, Store, Submission};

/// Takes a session's pseudonym and the time.
const LIVE: &str = "session = ?1 AND live_until > ?2 AND live_until > 0";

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
            Binding::of(&submission.bundle, tool, &submission.call, &submission.facts, &submission.findings);
        Self {
            call: keys.tag(&["approved call", session, &scope, &arguments]).to_string(),
            scope: keys.tag(&["approved scope", session, &scope]).to_string(),
        }
    }
}

impl Store {
    pub fn approval(&self, id: &str) -> Result<Option<Approval>, Error> {
        Ok(select(&self.reader.lock(), &self.keys, "id = ?", values![id.trim().to_lowercase()])?.pop())
    }

    /// Those that wait for an answer, the first to expire first; or else all, newest first.
    pub fn approvals(&self, pending_only: bool, limit: u32) -> Result<Vec<Approval>, Error> {
        let (db, now) = (self.reader.lock(), Timestamp::now().as_millisecond());
        if pending_only {
            // In the order of the index, so that a long queue is not read whole.
            let pending = "live_until > ? AND live_until > 0 AND status = 'pending' ORDER BY live_until, seq LIMIT ?";
            return select(&db, &self.keys, pending, values![now, limit]);
        }
        select(&db, &self.keys, "true ORDER BY seq DESC LIMIT ?", values![limit])
    }

    pub fn pending_approvals(&self) -> Result<i64, Error> {
        let query = "SELECT count(*) FROM approvals WHERE live_until > ? AND live_until > 0 AND status = 'pending'";
        self.reader.lock().one(query, values![Timestamp::now().as_millisecond()])
    }

    /// Nothing unless the request still waits for its answer; then a number that rises when an approval for a limited
    /// time comes to cover its tool and targets.
    pub fn waiting_mark(&self, id: &str) -> Result<Option<i64>, Error> {
        let query =
            "SELECT (SELECT count(*) FROM approvals pass WHERE pass.session = own.session AND pass.live_until > ?1
                     AND pass.live_until > 0 AND pass.is_pass = 1 AND pass.scope = own.scope)
             FROM approvals own WHERE id = ?2 AND status = 'pending' AND live_until > ?1";
        self.reader.lock().first(query, values![Timestamp::now().as_millisecond(), id])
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
            members.insert("also_sent".into(), payload.extras().into());
            members.insert("targets".into(), json!(payload.findings.targets));
            members.insert("justification".into(), json!(payload.call.claims.justification));
        }
        described
    }

    pub(super) fn find(log: &Transaction<'_>, id: &str) -> Result<Option<Self>, Error> {
        Ok(select(log.db(), log.keys(), "id = ?", values![id])?.pop())
    }

    /// Those that can still let a call run.
    pub(super) fn live(log: &Transaction<'_>) -> Result<Vec<Self>, Error> {
        select(log.db(), log.keys(), "live_until > ? AND live_until > 0", values![log.now().as_millisecond()])
    }

    /// The approvals for a limited time that cover the same caller, tool and targets as this one.
    pub(super) fn fellow_passes(&self, log: &Transaction<'_>) -> Result<Vec<Self>, Error> {
        let same =
            format!("{LIVE} AND is_pass = 1 AND scope = (SELECT scope FROM approvals WHERE id = ?3) AND id != ?3");
        select(log.db(), log.keys(), &same, values![self.session, log.now().as_millisecond(), self.request.id])
    }

    pub(super) fn save(&self, log: &mut Transaction<'_>) -> Result<(), Error> {
        let (sealed, request) = (log.seal(self)?, &self.request);
        let open_until = matches!(request.status, Status::Pending | Status::Approved | Status::Withdrawn)
            .then_some(request.expires_ms);
        let live_until = open_until.max(request.pass_until_ms).unwrap_or_default();
        let update = "UPDATE approvals SET status = ?, live_until = ?, is_pass = ?, sealed = ? WHERE id = ?";
        let values = values![request.status.as_str(), live_until, request.pass_until_ms.is_some(), sealed, request.id];
        log.db().change(update, values).map(drop)
    }
}

fn select(db: &Db, keys: &Keys, condition: &str, values: &[&dyn Param]) -> Result<Vec<Approval>, Error> {
    db.map(&format!("SELECT sealed FROM approvals WHERE {condition}"), values, |row| keys.unseal(row.get(0)?))
}

pub(crate) fn recall(
    log: &Transaction<'_>,
    CallerState { session, state, .. }: &CallerState,
    bound: &Bound,
    Submission { call, facts, .. }: &Submission,
    recalled: &mut Recalled,
) -> Result<(), Error> {
    let (db, keys, now) = (log.db(), log.keys(), log.now().as_millisecond());
    let first = |mut found: Vec<Approval>| found.pop().map(|approval| Box::new(approval.request));
    let passes = format!("{LIVE} AND is_pass = 1 AND scope = ?3 ORDER BY +seq DESC LIMIT 16");
    recalled.passes =
        select(db, keys, &passes, values![session, now, bound.scope])?.into_iter().map(|pass| pass.request).collect();
    let latest = first(select(db, keys, "call = ? ORDER BY seq DESC LIMIT 1", values![&bound.call])?)
        .filter(|request| now - request.opened_ms < REMEMBERED_MS);
    let rejected = latest.as_ref().zip(state.session).is_some_and(|(request, own)| request.rejects(own.since_ms, now));
    let with_id = |id: &String| select(db, keys, "id = ? AND call = ?", values![id, &bound.call]).map(first);
    recalled.request = match (&call.claims.approval, &facts.awaited) {
        // No other request that the call names may hide a rejection.
        _ if rejected => latest,
        (Some(id), _) if !recalled.passes.iter().any(|pass| pass.id == *id) => with_id(id)?,
        (_, Some(id)) => with_id(id)?.or(latest),
        _ if facts.continued => {
            first(select(db, keys, "call = ? AND status = 'used' ORDER BY seq DESC LIMIT 1", values![&bound.call])?)
                .or(latest)
        }
        _ => latest,
    };
    let waiting = format!("SELECT count(*) FROM approvals WHERE {LIVE} AND status IN ('pending', 'withdrawn')");
    let waiting: i64 = db.one(&waiting, values![session, now])?;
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
        Step::Reopen(id) => Approval::find(log, id)?.map_or(Ok(()), |mut approval| {
            (approval.request.status, approval.request.note) = (Status::Pending, None);
            approval.save(log)
        }),
        Step::Redeem(id) => {
            log.db().change("UPDATE approvals SET used_by = ? WHERE id = ?", values![log.next_seq(), *id])?;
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
            let values = values![log.next_seq(), request.id, session, user, bound.call, bound.scope, Vec::<u8>::new()];
            log.db().change("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, '', 0, 0, NULL, ?)", values)?;
            let (session, caller, tool) = (session.to_owned(), (**caller).clone(), tool.id.to_string());
            Approval { seq: log.next_seq(), session, caller, tool, request: (**request).clone(), rejected_by: None }
                .save(log)
        }
    }
}

/// Gives an approval back if the decision that spent it is known not to have reached its tool.
pub(crate) fn refund(log: &mut Transaction<'_>, decision: i64) -> Result<(), Error> {
    let latest = "used_by = ? AND status = 'used' AND seq = (SELECT max(seq) FROM approvals later WHERE later.call = approvals.call)";
    let Some(mut approval) = select(log.db(), log.keys(), latest, values![decision])?.pop() else { return Ok(()) };
    let frozen =
        Freeze::all(log.db(), log.keys())?.iter().any(|freeze| freeze.stops(&approval.caller, Some(&approval.tool)));
    (approval.request.status, approval.request.used_ms) =
        (if frozen { Status::Cancelled } else { Status::Approved }, None);
    approval.save(log)
}
