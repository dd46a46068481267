//! What erasure does to requests for approval and to freezes.

use callgate_policy::text::same_name;
use callgate_policy::{Frozen, RequestStatus};

use super::{Approval, Freeze, Operator};
use crate::chain::Transaction;
use crate::sql::values;
use crate::{Error, sha256};

const ERASED: &str = "erased-";

/// Deletes the requests that these decisions opened. Those that could still let a call run are cancelled first.
pub(crate) fn drop_requests(log: &mut Transaction<'_>, decisions: &[i64], by: Option<&Operator>) -> Result<(), Error> {
    for mut approval in Approval::live(log)?.into_iter().filter(|approval| decisions.contains(&approval.seq)) {
        approval.close(log, RequestStatus::Cancelled, by, "its call was erased")?;
    }
    decisions.iter().try_for_each(|seq| log.db().change("DELETE FROM approvals WHERE seq = ?", values![seq]))
}

/// A freeze of this user loses the name and the reason, and goes on holding.
pub(crate) fn disown_freeze(log: &mut Transaction<'_>, user: &str) -> Result<(), Error> {
    for (key, sealed) in log.db().all::<(String, Vec<u8>)>("SELECT key, sealed FROM freezes", &[])? {
        let freeze: Freeze = log.keys().unseal(sealed)?;
        if freeze.kind == Frozen::User && freeze.names_user(user) {
            let sealed = log.seal(&Freeze { name: freeze.alias(user), reason: String::new(), ..freeze })?;
            log.db().change("UPDATE freezes SET sealed = ? WHERE key = ?", values![sealed, key])?;
        }
    }
    Ok(())
}

impl Freeze {
    pub(super) fn names_user(&self, user: &str) -> bool {
        same_name(user, &self.name) || (self.name.starts_with(ERASED) && self.name == self.alias(user))
    }

    fn alias(&self, user: &str) -> String {
        let digest = sha256(format!("{}{}", self.time, user.to_lowercase()).as_bytes());
        format!("{ERASED}{}", const_hex::encode(digest.split_at(8).0))
    }
}
