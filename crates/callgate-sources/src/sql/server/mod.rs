//! A database server: PostgreSQL, MySQL or MariaDB.

mod mysql;
mod pool;
mod postgres;
mod session;

use std::path::PathBuf;

use callgate_policy::manifest::{Setting, SourceKind};

use self::pool::Pool;
use super::Query;
use crate::{Fault, Sink};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Settings {
    pub kind: SourceKind,
    pub url: Setting,
    pub ca: Option<PathBuf>,
    pub connections: usize,
    /// Transactions are committed, and the account is expected to write.
    pub writes: bool,
}

pub(crate) struct Server(Kind);

enum Kind {
    Postgres(Pool<postgres::Connection>),
    Mysql(Pool<mysql::Connection>),
}

impl Server {
    /// Connects when it is first used.
    pub fn new(settings: &Settings) -> Self {
        Self(match settings.kind {
            SourceKind::Mysql => Kind::Mysql(Pool::new(settings.clone())),
            _ => Kind::Postgres(Pool::new(settings.clone())),
        })
    }

    /// Dropping the future cancels the statement at the server.
    pub async fn query<S: Sink>(&self, query: Query, mut sink: S) -> Result<S, Fault> {
        // Boxed, or every call through the gate would carry room for a login.
        match &self.0 {
            Kind::Postgres(pool) => Box::pin(pool.query(&query, &mut sink)).await,
            Kind::Mysql(pool) => Box::pin(pool.query(&query, &mut sink)).await,
        }
        .map(|()| sink)
    }

    /// What the account could change. Each item is the SQL that takes a right away, and a comment that names it.
    pub async fn write_rights(&self) -> Result<Vec<String>, Fault> {
        match &self.0 {
            Kind::Postgres(pool) => pool.write_rights().await,
            Kind::Mysql(pool) => pool.write_rights().await,
        }
    }

    /// Tries writes that would change nothing even if they ran. Names those that the transaction did not refuse.
    pub async fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        match &self.0 {
            Kind::Postgres(pool) => pool.carried_writes().await,
            Kind::Mysql(pool) => pool.carried_writes().await,
        }
    }

    /// How many tables and views the account can read, the server's own aside.
    pub async fn visible(&self) -> Result<u64, Fault> {
        match &self.0 {
            Kind::Postgres(pool) => pool.visible().await,
            Kind::Mysql(pool) => pool.visible().await,
        }
    }
}
