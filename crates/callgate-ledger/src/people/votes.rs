//! Answers to a request for approval.

use callgate_policy::manifest::Span;
use callgate_policy::text::quoted;
use callgate_policy::{Bundle, RequestStatus as Status, Vote};
use jiff::Timestamp;

use super::{Approval, Operator, Role};
use crate::chain::{Extras, Transaction};
use crate::record::{self, Links, time_text};
use crate::{Error, Store};

/// However late the answer comes, the agent has this long to repeat its call.
const TO_REDEEM_MS: i64 = 15 * 60 * 1000;

const MAX_NOTE_CHARS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Once,
    /// Every call of this caller's to this tool with these targets, for so long.
    For(Span),
    /// Also takes back an approval that has not been used, or that is for a limited time.
    Reject,
}

impl Store {
    /// Returns the request as it then stands. `note` is the person's reason, which a rejected agent is told.
    pub fn vote(&self, id: &str, operator: &Operator, choice: Choice, note: &str) -> Result<Approval, Error> {
        operator.require(operator.role.approves(), Role::Approver)?;
        let (bundle, note) = (self.active_bundle()?, check_note(note)?);
        self.operate(|log| {
            let missing = || Error::NotFound(format!("there is no request for approval {}", quoted(id)));
            let mut approval = Approval::find(log, &id.trim().to_lowercase())?.ok_or_else(missing)?;
            match choice {
                Choice::Once => approval.approve(log, &bundle, operator, None, note),
                Choice::For(span) => approval.approve(log, &bundle, operator, Some(span), note),
                Choice::Reject => approval.reject(log, &bundle, operator, note),
            }?;
            Ok(approval)
        })
    }

    /// For a caller that has cancelled its call. A request that was answered meanwhile stays as it is.
    pub fn withdraw(&self, id: &str) -> Result<(), Error> {
        self.operate(|log| match Approval::find(log, id)? {
            Some(mut approval) if approval.request.status == Status::Pending => {
                approval.close(log, Status::Withdrawn, None, "its caller cancelled the call")
            }
            _ => Ok(()),
        })
    }
}

pub(super) fn check_note(note: &str) -> Result<&str, Error> {
    let too_long = || Error::Invalid(format!("a reason may have {MAX_NOTE_CHARS} characters"));
    (note.chars().count() <= MAX_NOTE_CHARS).then(|| note.trim()).ok_or_else(too_long)
}

impl Approval {
    /// Says why this operator's approval would not be taken.
    pub fn check_approver(&self, bundle: &Bundle, operator: &Operator) -> Result<(), Error> {
        let (request, person) = (&self.request, operator.person());
        operator.require(operator.role.approves(), Role::Approver)?;
        if request.votes.iter().any(|vote| vote.by.is(&person.name) && vote.by.local == person.local) {
            return Err(Error::Conflict("you have approved this already, and it needs another person".to_owned()));
        }
        // With none unanswered, the groups have changed since the last vote, and any approver's vote closes it.
        let unanswered = || request.asks.iter().filter(|ask| request.missing(&ask.quorum, bundle, &self.caller) > 0);
        let asks: Vec<_> =
            if unanswered().next().is_some() { unanswered().collect() } else { request.asks.iter().collect() };
        let verdicts = asks.iter().map(|ask| ask.quorum.admits(&person, bundle, &self.caller));
        let verdict = verdicts.reduce(|first, other| other.or(first)).unwrap_or(Ok(()));
        verdict.map_err(|why| Error::Forbidden(format!("you cannot approve this: {why}")))
    }

    fn approve(
        &mut self,
        log: &mut Transaction<'_>,
        bundle: &Bundle,
        operator: &Operator,
        span: Option<Span>,
        note: &str,
    ) -> Result<(), Error> {
        let (now, settings) = (log.now().as_millisecond(), &bundle.manifest().approvals);
        if self.request.status_at(now) != Status::Pending {
            return Err(self.closed(now));
        }
        if span.is_some_and(|span| span.0 > settings.longest().0) {
            let minutes = settings.longest().0.as_secs() / 60;
            return Err(Error::Invalid(format!(
                "an approval may last {minutes} min at most (`longest` in [approvals])"
            )));
        }
        if span.is_some() && bundle.tool(&self.tool).is_some_and(callgate_policy::Tool::asks_every_time) {
            return Err(Error::Invalid("each call to a source for writes is approved by itself".to_owned()));
        }
        self.check_approver(bundle, operator)?;
        let request = &mut self.request;
        request.votes.push(Vote { by: operator.person(), at_ms: now, for_ms: span.map(Span::millis) });
        if request.answers(&request.asks, bundle, &self.caller) {
            // Of several people's choices, the narrowest holds.
            request.pass_until_ms = request.votes.iter().map(|vote| vote.for_ms).min().flatten().map(|ms| now + ms);
            let redeem_by = request.expires_ms.max(now + TO_REDEEM_MS.min(settings.expires().millis()));
            (request.status, request.expires_ms) = (Status::Approved, request.pass_until_ms.unwrap_or(redeem_by));
        }
        self.record(log, Status::Approved, Some(operator), note)
    }

    fn reject(
        &mut self,
        log: &mut Transaction<'_>,
        bundle: &Bundle,
        operator: &Operator,
        note: &str,
    ) -> Result<(), Error> {
        let now = log.now().as_millisecond();
        if !self.request.is_live(now) {
            return Err(self.closed(now));
        }
        let members = self.request.asks.iter().map(|ask| ask.quorum.has_member(&operator.person(), bundle));
        if let Some(Err(why)) = members.reduce(Result::or).filter(|_| operator.role != Role::Admin) {
            return Err(Error::Forbidden(format!("you cannot reject this: {why}")));
        }
        for mut pass in if self.request.is_pass(now) { self.fellow_passes(log)? } else { Vec::new() } {
            pass.close(log, Status::Cancelled, Some(operator), "an approval for the same targets was taken back")?;
        }
        self.request.expires_ms = now + bundle.manifest().approvals.expires().millis();
        self.rejected_by = Some(operator.person());
        self.close(log, Status::Rejected, Some(operator), note)
    }

    fn closed(&self, now: i64) -> Error {
        Error::Conflict(format!(
            "request {} is {}, so it cannot be answered",
            self.request.id,
            self.request.status_at(now)
        ))
    }

    pub(super) fn close(
        &mut self,
        log: &mut Transaction<'_>,
        status: Status,
        operator: Option<&Operator>,
        note: &str,
    ) -> Result<(), Error> {
        let request = &mut self.request;
        (request.status, request.pass_until_ms) = (status, None);
        request.note = (!note.is_empty()).then(|| note.to_owned());
        self.record(log, status, operator, note)
    }

    fn record(
        &self,
        log: &mut Transaction<'_>,
        action: Status,
        by: Option<&Operator>,
        note: &str,
    ) -> Result<(), Error> {
        self.save(log)?;
        let body = record::Answer {
            action,
            agent: self.caller.agent.clone(),
            local: by.is_some_and(|operator| operator.local),
            operator: by.map(|operator| operator.name.clone()),
            session: self.session.clone(),
            status: self.request.status,
            tool: self.tool.clone(),
            until: self.request.pass_until_ms.and_then(|ms| Timestamp::from_millisecond(ms).ok()).map(time_text),
            user: self.caller.user.as_deref().map(|user| log.keys().pseudonym(&[user])),
            via: by.map(|operator| operator.via),
        };
        let links =
            Links { approval: Some(self.request.id.clone()), decision: Some(log.id_of(self.seq)?), exchange: None };
        let payload = serde_json::json!({ "salt": log.salt()?.as_str(), "reason": note });
        log.append_with_payload(&body, Extras::linked(links), &payload).map(drop)
    }
}
