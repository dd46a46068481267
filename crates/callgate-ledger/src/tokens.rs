//! Bearer tokens. Only their hashes are stored, and each issue and revocation is a signed record.

use std::sync::Arc;

use callgate_policy::{Attributes, Caller};
use jiff::Timestamp;

use crate::chain::{Extras, Transaction};
use crate::record::{TokenChange, time_text};
use crate::sql::{Db, FromRow, Param, Row, values};
use crate::{Error, Store, random, sha256};

const COLUMNS: &str = r#"SELECT id, agent, "user", task, expires, revoked, attributes FROM tokens"#;

#[derive(Debug, Clone)]
pub struct Token {
    /// Public: it names the token in records and to `token revoke`.
    pub id: Arc<str>,
    pub caller: Arc<Caller>,
    /// For its user, in place of the manifest's of the same name.
    pub attributes: Attributes,
    pub expires: Timestamp,
    pub revoked: bool,
}

/// A new secret, its hash, and its public id.
pub(crate) fn mint(prefix: &str) -> Result<(String, [u8; 32], String), Error> {
    let secret = format!("{prefix}_{}", const_hex::encode(random::<32>()?));
    Ok((secret.clone(), sha256(secret.as_bytes()), Token::id_of(secret.as_bytes())))
}

impl Store {
    /// Returns the secret, which cannot be had again, and what is stored of it.
    pub fn issue_token(
        &self,
        caller: Caller,
        attributes: Attributes,
        expires: Timestamp,
        operator: &str,
    ) -> Result<(String, Token), Error> {
        let (secret, hash, id) = mint("cg")?;
        let token = Token { id: id.into(), caller: caller.into(), attributes, expires, revoked: false };
        self.chain.lock().transaction(|log| {
            let Caller { agent, user, task } = &*token.caller;
            let values = values![
                &*token.id,
                hash,
                agent,
                user,
                task,
                expires.as_millisecond(),
                serde_json::to_string(&token.attributes)?
            ];
            log.db().change("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, 0, ?)", values)?;
            token.record(log, "issued", operator)
        })?;
        Ok((secret, token))
    }

    /// Takes effect in every process from its next decision. Returns nothing if there is no such token.
    pub fn revoke_token(&self, id: &str, operator: &str) -> Result<Option<Token>, Error> {
        self.operate(|log| {
            let Some(token) = Token::find(log.db(), "id", &id)? else { return Ok(None) };
            token.revoke(log, operator).map(|()| Some(token))
        })
    }

    pub fn token(&self, secret: &[u8]) -> Result<Option<Token>, Error> {
        Token::find(&self.reader.lock(), "hash", &sha256(secret))
    }

    pub fn token_by_id(&self, id: &str) -> Result<Option<Token>, Error> {
        Token::find(&self.reader.lock(), "id", &id)
    }

    pub fn tokens(&self) -> Result<Vec<Token>, Error> {
        Token::all(&self.reader.lock())
    }
}

impl Token {
    pub fn id_of(secret: &[u8]) -> String {
        const_hex::encode(sha256(secret).split_at(6).0)
    }

    /// A launcher mints one for each task, so those that expired a month ago are dropped. Their records stay.
    pub(crate) fn forget_expired(log: &Transaction<'_>) -> Result<(), Error> {
        let month_ago = log.now().as_millisecond() - 30 * 86_400_000;
        log.db().change("DELETE FROM tokens WHERE expires < ?", values![month_ago]).map(drop)
    }

    pub(crate) fn all(db: &Db) -> Result<Vec<Self>, Error> {
        db.all(&format!("{COLUMNS} ORDER BY rowid"), &[])
    }

    pub(crate) fn revoke(&self, log: &mut Transaction<'_>, operator: &str) -> Result<(), Error> {
        if !self.revoked {
            log.db().change("UPDATE tokens SET revoked = 1 WHERE id = ?", values![&*self.id])?;
            self.record(log, "revoked", operator)?;
            log.advance_epoch()?;
        }
        Ok(())
    }

    fn find(db: &Db, column: &'static str, value: &dyn Param) -> Result<Option<Self>, Error> {
        db.first(&format!("{COLUMNS} WHERE {column} = ?"), &[value])
    }

    fn record(&self, log: &mut Transaction<'_>, action: &str, operator: &str) -> Result<(), Error> {
        let change = TokenChange {
            action,
            agent: self.caller.agent.as_str().into(),
            expires: time_text(self.expires),
            operator: operator.into(),
            task: self.caller.task.as_deref().map(Into::into),
            token: &self.id,
            user: self.caller.user.as_deref().map(|user| log.keys().pseudonym(&[user])),
        };
        log.append(&change, Extras::default()).map(drop)
    }
}

impl FromRow for Token {
    fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        let attributes = serde_json::from_str(row.get::<Option<String>>(6)?.as_deref().unwrap_or("{}"))?;
        Ok(Self {
            id: row.get::<String>(0)?.into(),
            caller: Arc::new(Caller { agent: row.get(1)?, user: row.get(2)?, task: row.get(3)? }),
            expires: Timestamp::from_millisecond(row.get(4)?).unwrap_or(Timestamp::UNIX_EPOCH),
            revoked: row.get(5)?,
            attributes,
        })
    }
}
