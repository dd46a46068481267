//! The people who run the gate, and their tokens. These are kept apart from agents' tokens, so neither opens the other's
//! door.

use callgate_policy::Person;
use callgate_policy::manifest::Role;
use jiff::Timestamp;

use crate::chain::{Extras, Transaction};
use crate::record::{Door, OperatorChange, Rejection, time_text};
use crate::sql::{Db, FromRow, Param, Row, values};
use crate::tokens::mint;
use crate::{Error, Store, sha256};

const COLUMNS: &str = "SELECT id, name, role, expires, revoked FROM operators";

callgate_policy::words! {
    /// How an operator's act arrived.
    Via { Cli = "cli", Console = "console", Api = "api" }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operator {
    pub name: String,
    pub role: Role,
    pub via: Via,
    /// They hold the state folder and showed no token.
    pub local: bool,
    /// Those that the identity provider vouched for.
    pub groups: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct OperatorToken {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub expires: Timestamp,
    pub revoked: bool,
}

impl Operator {
    pub fn local(name: String, via: Via) -> Self {
        Self { name, role: Role::Admin, via, local: true, groups: Vec::new() }
    }

    pub fn person(&self) -> Person {
        Person { name: self.name.clone(), local: self.local, groups: self.groups.clone() }
    }

    pub(crate) fn require(&self, allowed: bool, role: Role) -> Result<(), Error> {
        let refused = || Error::Forbidden(format!("this needs the role {role}, and yours is {}", self.role));
        allowed.then_some(()).ok_or_else(refused)
    }
}

impl Store {
    /// Returns the secret, which cannot be had again, and what is stored of it.
    pub fn issue_operator(
        &self,
        name: &str,
        role: Role,
        expires: Timestamp,
        by: &str,
    ) -> Result<(String, OperatorToken), Error> {
        let (secret, hash, id) = mint("cgo")?;
        let token = OperatorToken { id, name: name.to_owned(), role, expires, revoked: false };
        self.operate(|log| {
            let values = values![token.id, hash, name, role.as_str(), expires.as_millisecond()];
            log.db().change("INSERT INTO operators VALUES (?, ?, ?, ?, ?, 0)", values)?;
            token.record(log, "issued", by)
        })?;
        Ok((secret, token))
    }

    /// Takes the token's id or its secret. Returns nothing if there is no such token.
    pub fn revoke_operator(&self, id: &str, by: &str) -> Result<Option<OperatorToken>, Error> {
        self.operate(|log| {
            let by_secret = OperatorToken::find(log.db(), "hash", &sha256(id.as_bytes()))?;
            let Some(token) = by_secret.or(OperatorToken::find(log.db(), "id", &id)?) else { return Ok(None) };
            if !token.revoked {
                log.db().change("UPDATE operators SET revoked = 1 WHERE id = ?", values![&token.id])?;
                token.record(log, "revoked", by)?;
            }
            Ok(Some(token))
        })
    }

    /// Nothing for a token that is unknown, expired or revoked.
    pub fn operator(&self, secret: &[u8], via: Via) -> Result<Option<Operator>, Error> {
        let token = OperatorToken::find(&self.reader.lock(), "hash", &sha256(secret))?;
        let valid = token.filter(|token| !token.revoked && token.expires > Timestamp::now());
        Ok(valid.map(|OperatorToken { name, role, .. }| Operator { name, role, via, local: false, groups: Vec::new() }))
    }

    pub fn record_failed_sign_ins(&self, count: u64) -> Result<(), Error> {
        let rejection = Rejection {
            agent: None,
            cause: "unauthenticated".into(),
            count,
            door: Door::Console,
            token: None,
            user: None,
        };
        self.operate(|log| log.append(&rejection, Extras::default()).map(drop))
    }

    pub fn operators(&self) -> Result<Vec<OperatorToken>, Error> {
        self.reader.lock().all(&format!("{COLUMNS} ORDER BY rowid"), &[])
    }
}

impl OperatorToken {
    fn find(db: &Db, column: &'static str, value: &dyn Param) -> Result<Option<Self>, Error> {
        db.first(&format!("{COLUMNS} WHERE {column} = ?"), &[value])
    }

    fn record(&self, log: &mut Transaction<'_>, action: &str, operator: &str) -> Result<(), Error> {
        let (expires, name, token) = (time_text(self.expires), &self.name, &self.id);
        let change = OperatorChange { action, expires, name, operator, role: self.role, token };
        log.append(&change, Extras::default()).map(drop)
    }
}

impl FromRow for OperatorToken {
    fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        Ok(Self {
            id: row.get(0)?,
            name: row.get(1)?,
            role: row.get::<String>(2)?.parse().unwrap_or(Role::Viewer),
            expires: Timestamp::from_millisecond(row.get(3)?).unwrap_or(Timestamp::UNIX_EPOCH),
            revoked: row.get(4)?,
        })
    }
}
