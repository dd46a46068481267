//! Short-lived tokens that a trusted launcher mints for the tasks that it starts.

use std::time::Duration;

use callgate_ledger::{Operator, Role};
use callgate_policy::manifest::Span;
use callgate_policy::{Attributes, Caller};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;
use crate::exchange::Problem;

const USUAL: Duration = Duration::from_mins(15);
const LONGEST: Duration = Duration::from_hours(24);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    agent: String,
    user: Option<String>,
    task: Option<String>,
    #[serde(default)]
    attributes: Attributes,
    ttl: Option<Span>,
}

impl Console {
    pub(crate) fn mint(&self, by: &Operator, body: &[u8]) -> Result<Value, Problem> {
        may_launch(by)?;
        let body = callgate_policy::json::parse(body).map_err(Problem::malformed)?;
        let Wanted { agent, user, task, attributes, ttl } = serde_json::from_value(body).map_err(Problem::malformed)?;
        let (caller, bundle, life) =
            (Caller { agent, user, task }, self.store.active_bundle()?, ttl.map_or(USUAL, |ttl| ttl.0));
        bundle.check_credential(&caller, &attributes).map_err(Problem::malformed)?;
        let expires = Timestamp::now().checked_add(life).ok().filter(|_| life <= LONGEST);
        let expires = expires.ok_or_else(|| Problem::malformed("`ttl` may be 24h at most"))?;
        let (secret, token) = self.store.issue_token(caller, attributes, expires, &by.name)?;
        Ok(json!({ "token": secret, "id": token.id, "expires": format!("{expires:.0}") }))
    }

    pub(crate) fn revoke(&self, by: &Operator, id: &str) -> Result<Value, Problem> {
        may_launch(by)?;
        self.store.revoke_token(id, &by.name)?.ok_or_else(|| Problem::missing("token"))?;
        Ok(json!({ "id": id, "state": "revoked" }))
    }
}

fn may_launch(by: &Operator) -> Result<(), Problem> {
    let refused = || Problem::forbidden(format!("this needs the role launcher, and yours is {}", by.role));
    matches!(by.role, Role::Launcher | Role::Admin).then_some(()).ok_or_else(refused)
}
