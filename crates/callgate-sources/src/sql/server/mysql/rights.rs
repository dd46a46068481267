//! Finds what a MySQL account could change. A privilege counts unless it is known to only read.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::grants::{Grant, names};
use super::{SESSION, fault};
use crate::Fault;
use crate::sql::server::session::Right;

const READS: [&str; 14] = [
    "USAGE",
    "SELECT",
    "SHOW VIEW",
    "SHOW DATABASES",
    "SHOW CREATE ROUTINE",
    "SHOW_ROUTINE",
    "PROCESS",
    "LOCK TABLES",
    "CREATE TEMPORARY TABLES",
    "REPLICATION CLIENT",
    "REPLICATION SLAVE",
    "BINLOG MONITOR",
    "SLAVE MONITOR",
    "REPLICA MONITOR",
];

/// The routines that run with their definer's rights, and do not say that they only read.
const DEFINERS: &str = "SELECT routine_schema, routine_name FROM information_schema.routines
    WHERE security_type = 'DEFINER' AND sql_data_access NOT IN ('NO SQL', 'READS SQL DATA') AND routine_schema <> 'sys'";

/// Each role is tried on, since the server shows a role's grants only while it is active.
pub(super) async fn find(conn: &mut Conn, is_mariadb: bool) -> Result<Vec<Right>, Fault> {
    conn.query_drop(format!("{SESSION}, sql_quote_show_create = 1, sql_select_limit = {}", u64::MAX))
        .await
        .map_err(fault)?;
    let memberships = grants(conn).await?;
    let Some(Grant::Privileges { grantee: account, .. }) =
        memberships.iter().find(|grant| matches!(grant, Grant::Privileges { grantee, .. } if grantee.contains("`@`")))
    else {
        return Err(unreadable());
    };
    let roles = memberships.iter().flat_map(|grant| match grant {
        Grant::Roles { roles, grantee } if grantee == account => roles.as_slice(),
        _ => &[],
    });
    let roles = Vec::from_iter(roles);
    if roles.is_empty() {
        return active(conn).await;
    }
    let before = conn.query_first::<Option<String>, _>("SELECT current_role()").await.map_err(fault)?.flatten();
    set_role(conn, "NONE").await?;
    let own = active(conn).await?;
    let mut found = own.clone();
    for role in roles {
        set_role(conn, role).await?;
        // A role's rights may be needed by its other members, so the account leaves the role.
        found.extend(active(conn).await?.into_iter().find(|right| !own.contains(right)).map(|right| Right {
            remedy: format!("REVOKE {role} FROM {account}"),
            what: format!("through a role, {}", right.what),
        }));
    }
    let before = before.map(|name| if is_mariadb { format!("`{}`", name.replace('`', "``")) } else { name });
    set_role(conn, before.as_deref().unwrap_or("NONE")).await.map(|()| found)
}

async fn set_role(conn: &mut Conn, role: &str) -> Result<(), Fault> {
    conn.query_drop(format!("SET ROLE {role}")).await.map_err(fault)
}

async fn grants(conn: &mut Conn) -> Result<Vec<Grant>, Fault> {
    let lines: Vec<Vec<u8>> = conn.query("SHOW GRANTS").await.map_err(fault)?;
    let lines = lines.iter().map(|line| String::from_utf8_lossy(line)).filter(|line| line.starts_with("GRANT "));
    lines.map(|line| Grant::parse(&line).ok_or_else(unreadable)).collect()
}

/// Under the role that is active now.
async fn active(conn: &mut Conn) -> Result<Vec<Right>, Fault> {
    let definers: &Vec<(String, String)> = &conn.query(DEFINERS).await.map_err(fault)?;
    let grants = grants(conn).await?;
    let connected = conn.opts().db_name().unwrap_or_default();
    // `GRANT OPTION` goes last, since after it MySQL silently keeps the dynamic privileges that are revoked.
    let pass = |is_option| grants.iter().filter_map(move |grant| right(grant, is_option, connected, definers));
    let mut found = Vec::from_iter(pass(false).chain(pass(true)));
    found.dedup();
    Ok(found)
}

fn right(grant: &Grant, is_option: bool, connected: &str, definers: &[(String, String)]) -> Option<Right> {
    let Grant::Privileges { privileges, object, grantee } = grant else { return None };
    let (database, name) = names(object);
    // MariaDB is installed with these.
    let is_playground = match database.as_str() {
        "test" => connected != "test",
        r"test\_%" => !connected.starts_with("test_"),
        _ => false,
    };
    if is_playground && grantee == "PUBLIC" {
        return None;
    }
    let is_pattern = database == "*" || (name == "*" && database.contains(['%', '_']));
    let reaches = |(schema, routine): &(String, String)| {
        (is_pattern || *schema == database) && (name == "*" || routine.eq_ignore_ascii_case(&name))
    };
    let writes = privileges.iter().map(String::as_str).filter(|privilege| match privilege.split(" (").next() {
        word if is_option != (word == Some("GRANT OPTION")) => false,
        Some("EXECUTE") => definers.iter().any(reaches),
        word => !word.is_some_and(|word| READS.contains(&word)),
    });
    let writes = Some(Vec::from_iter(writes).join(", ")).filter(|writes| !writes.is_empty())?;
    let mut remedy = format!("REVOKE {writes} ON {object} FROM {grantee}");
    if writes == "ALL PRIVILEGES" {
        remedy += &format!("; GRANT SELECT ON {object} TO {grantee}");
    }
    Some(Right { remedy, what: format!("it has {writes} on {object}") })
}

fn unreadable() -> Fault {
    Fault::failed("its account's grants cannot be read", "`SHOW GRANTS` has an unknown form")
}
