//! The way of a result back to its caller: screened, settled, and only then released.

use std::sync::Arc;

use callgate_ledger::record::Status;
use callgate_ledger::{Receipt, Settlement, Store, Submission};
use callgate_mcp::wire::{Kind, Object, Reply};
use callgate_policy::{Bundle, Caller, Masked, Reason, Refusal, Screened, Screening, screen};

use super::{Gate, Ran};

/// What screening a call's result needs of the call, which dispatch consumes.
pub(super) struct Plan {
    bundle: Arc<Bundle>,
    caller: Arc<Caller>,
    tool: Arc<str>,
    sensitive: bool,
    /// The one file that the call names, into which its masked values may go back.
    file: Option<String>,
    restored: Vec<Masked>,
}

impl Plan {
    pub fn of(Submission { bundle, call, facts, findings, .. }: &Submission) -> Self {
        Self {
            tool: bundle.granted_tool(call).map(|tool| Arc::clone(&tool.id)).unwrap_or_default(),
            bundle: Arc::clone(bundle),
            caller: Arc::clone(&call.caller),
            sensitive: findings.data.sensitive,
            file: findings.only_file().map(str::to_owned),
            restored: facts.placeholders.values().map(|kept| kept.masked.clone()).collect(),
        }
    }

    pub async fn release(mut self, store: &Store, mut receipt: Receipt, reply: Reply, kind: Kind) -> Ran {
        let status = if matches!(kind, Kind::Complete { failed: false, .. }) { Status::Ok } else { Status::Error };
        receipt.answered(status, reply.bytes());
        let Screened { changed, findings, issued } = match self.screen(store, &reply, status) {
            Ok(screened) => screened,
            Err(refusal) => {
                receipt.withhold(refusal.reason);
                return Ran::withheld(refusal);
            }
        };
        let cut = findings.cut_from.map(|total| (findings.rows, total));
        let status = if cut.is_some() && status == Status::Ok { Status::Cut } else { status };
        if findings.changes_state() {
            let Self { bundle, caller, tool, file, .. } = self;
            let settlement = Box::new(Settlement { bundle, caller, tool, file, issued });
            if let Err(refusal) = Box::pin(receipt.settle(status, findings, settlement)).await {
                return Ran::withheld(refusal);
            }
        } else {
            receipt.release(status, findings);
        }
        let reply = match (changed, reply) {
            (None, reply) => reply,
            (Some(text), Reply::Result(_)) => Reply::Result(text.into()),
            (Some(text), Reply::Error(_)) => Reply::Error(text.into()),
        };
        Ran { cut, ..Ran::new(status, Ok((reply, kind))) }
    }

    fn screen(&mut self, store: &Store, reply: &Reply, status: Status) -> Result<Screened, Refusal> {
        let unreadable = |fault: &dyn std::fmt::Display| {
            Refusal::new(Reason::DlpUnreadable, format!("it cannot be inspected: {fault}"))
        };
        let mut known = std::mem::take(&mut self.restored);
        if let Some(file) = &self.file {
            known.extend(store.masked_in(&self.caller, file).map_err(|error| unreadable(&error))?);
        }
        let tag = |class: &str, value: &str| store.placeholder_tag(&self.caller, class, value);
        let how = Screening { tool: self.bundle.tool(&self.tool), sensitive: self.sensitive, known: &known, tag: &tag };
        let mut screened =
            screen(&self.bundle, &how, str::from_utf8(reply.bytes()).map_err(|error| unreadable(&error))?)?;
        // An error has no rows, though its text can hold data.
        screened.findings.rows *= u64::from(status == Status::Ok);
        Ok(screened)
    }
}

impl Gate {
    /// Masks a notification, or a request that a server makes of the client's model. Its values are not kept, so their
    /// placeholders can be restored only if a result holds them too. Gives nothing if it cannot be inspected.
    pub(crate) fn screen_message(&self, caller: &Caller, method: &str, params: Object) -> Option<Object> {
        // The others are for the person, or must match what the client knows.
        if !matches!(method, "notifications/progress" | "notifications/message" | "sampling/createMessage") {
            return Some(params);
        }
        let tag = |class: &str, value: &str| self.hub.store.placeholder_tag(caller, class, value);
        let how = Screening { tool: None, sensitive: false, known: &[], tag: &tag };
        match screen(&self.live().bundle, &how, &serde_json::to_string(&params).ok()?).ok()?.changed {
            Some(masked) => serde_json::from_str(&masked).ok(),
            None => Some(params),
        }
    }
}
