//! Turns the fields of a form or of a JSON body into an operator's act. The store checks who may, and signs it.

use callgate_ledger::{Approval, Choice, Control, Operator};
use callgate_policy::Frozen;

use crate::Console;
use crate::exchange::{Fields, Problem};

impl Console {
    /// `verb` is `approve` or `reject`.
    pub(crate) fn vote(&self, by: &Operator, id: &str, verb: &str, fields: Fields) -> Result<Approval, Problem> {
        let choice = match verb {
            "approve" => fields.parsed("for")?.map_or(Choice::Once, Choice::For),
            "reject" => Choice::Reject,
            _ => return Err(Problem::missing("answer")),
        };
        Ok(self.store.vote(id, by, choice, fields.only(&["for", "reason"])?.text("reason"))?)
    }

    /// Like [`Self::freeze`], returns how many requests for approval were cancelled.
    pub(crate) fn steer(&self, by: &Operator, session: &str, verb: &str, fields: Fields) -> Result<usize, Problem> {
        let caller = self.store.caller_by_session(session)?.ok_or_else(|| Problem::missing("session"))?.caller;
        let control = match verb {
            "elevate" => Control::Elevate(caller, fields.required("for")?),
            "lower" => Control::Lower(caller),
            "reset" => Control::ResetSession(caller),
            "reset-history" => Control::ResetHistory(caller),
            _ => return Err(Problem::missing("control")),
        };
        Ok(self.store.control(&control, by, fields.only(&["for", "reason"])?.text("reason"))?)
    }

    pub(crate) fn freeze(&self, by: &Operator, frozen: bool, fields: Fields) -> Result<usize, Problem> {
        let fields = fields.only(&["kind", "name", "reason"])?;
        let (kind, name): (Frozen, String) = (fields.required("kind")?, fields.required("name")?);
        let control = if frozen { Control::Freeze(kind, name) } else { Control::Unfreeze(kind, name) };
        Ok(self.store.control(&control, by, fields.text("reason"))?)
    }
}
