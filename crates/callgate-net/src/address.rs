//! Reads a connection string. No message quotes any part of it, since a mistyped password can land anywhere.

use std::path::PathBuf;

use callgate_policy::manifest::SourceKind;
use percent_encoding::percent_decode_str;

/// Has no `Debug`, because of the password.
#[derive(Clone, Default)]
pub struct Address {
    /// A name, an IP address, or the path of a Unix socket (for PostgreSQL, of its folder).
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
    /// The connection is encrypted, and the server's certificate and name are verified.
    pub tls: bool,
    pub ca: Option<PathBuf>,
}

type Pairs = Vec<(String, String)>;

impl Address {
    pub fn parse(text: &str, kind: SourceKind, ca: Option<PathBuf>) -> Result<Self, String> {
        Self::read(text.trim(), kind, ca).map_err(|fault| format!("its address {fault}"))
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub(crate) fn postgres_socket(&self) -> String {
        format!("{}/.s.PGSQL.{}", self.host, self.port)
    }

    fn read(text: &str, kind: SourceKind, ca: Option<PathBuf>) -> Result<Self, &'static str> {
        let pairs = match (kind, text.split_once("://").filter(|(scheme, _)| !scheme.contains('='))) {
            (SourceKind::Postgres, Some(("postgres" | "postgresql", rest))) => url_pairs(rest)?,
            (SourceKind::Mysql, Some(("mysql" | "mariadb", rest))) => url_pairs(rest)?,
            (SourceKind::Postgres, None) => keyword_pairs(text).ok_or("is neither a URL nor `key=value` pairs")?,
            (SourceKind::Postgres, _) => return Err("must start with postgres://"),
            _ => return Err("must start with mysql://"),
        };
        let port = if kind == SourceKind::Mysql { 3306 } else { 5432 };
        let (mut address, mut tls) = (Self { host: "localhost".to_owned(), port, ca, ..Self::default() }, None);
        for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
            match key.as_str() {
                _ if value.contains('\0') => return Err("holds a zero byte"),
                "host" | "socket" if value.contains(',') => return Err("names several hosts"),
                "host" | "socket" => address.host = value,
                "port" => address.port = value.parse().map_err(|_| "has a port that is no number")?,
                "user" => address.user = value,
                "password" => address.password = value,
                "dbname" => address.database = value,
                "sslmode" | "ssl-mode" => tls = wants_tls(&value)?,
                "application_name" | "connect_timeout" => {}
                "sslrootcert" | "ssl-ca" => return Err("names a CA; set `ca` beside it instead"),
                _ => return Err("has an option other than host, socket, port, user, password, dbname and sslmode"),
            }
        }
        let is_loopback = callgate_policy::manifest::is_loopback_host(&address.host);
        address.tls = !address.is_socket() && tls.unwrap_or(!is_loopback || address.ca.is_some());
        match &address {
            Self { user, .. } if user.is_empty() => Err("names no user"),
            Self { database, .. } if database.is_empty() && kind == SourceKind::Mysql => Err("names no database"),
            _ => Ok(address),
        }
    }
}

/// No mode encrypts without verifying, or falls back to plain text.
fn wants_tls(mode: &str) -> Result<Option<bool>, &'static str> {
    match mode.to_ascii_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" => Ok(Some(false)),
        "allow" | "prefer" | "preferred" => Ok(None),
        "require" | "required" | "verify-ca" | "verify-full" | "verify-identity" => Ok(Some(true)),
        _ => Err("has an unknown `sslmode`"),
    }
}

/// A general URL parser would refuse `user@/database`, which is how a socket's address is written.
fn url_pairs(rest: &str) -> Result<Pairs, &'static str> {
    let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err("has a `/` before its `@`; percent-encode the password");
    }
    let (account, place) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = account.split_once(':').unwrap_or((account, ""));
    let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
    let host = host.trim_matches(['[', ']']);
    let parts = [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)];
    let options = options.split_terminator('&').map(|option| option.split_once('=').unwrap_or(("", option)));
    let decoded = parts.into_iter().chain(options).map(|(key, value)| {
        let value = percent_decode_str(value).decode_utf8().map_err(|_| "is not UTF-8 once decoded")?;
        Ok((key.to_owned(), value.into_owned()))
    });
    decoded.collect()
}

/// libpq's form: `host=db password='a b\'c'`.
fn keyword_pairs(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=')?;
        let quoted = rest.trim_start().strip_prefix('\'');
        let (mut letters, mut value) = (quoted.unwrap_or(rest.trim_start()).chars(), String::new());
        loop {
            match (letters.next(), quoted) {
                (Some('\\'), _) => value.push(letters.next()?),
                (Some('\''), Some(_)) | (None, None) => break,
                (Some(letter), None) if letter.is_whitespace() => break,
                (letter, _) => value.push(letter?),
            }
        }
        pairs.push((key.trim().to_owned(), value));
        text = letters.as_str().trim_start();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn postgres(text: &str) -> Result<Address, String> {
        Address::parse(text, SourceKind::Postgres, None)
    }

    #[test]
    fn both_forms_give_the_same_parts() {
        for text in
            ["postgres://anna:a%20b'%2F@[::1]:6432/ops", r"host=::1 port = 6432 user=anna password='a b\'/' dbname=ops"]
        {
            let Address { host, port, user, password, database, .. } = postgres(text).unwrap();
            assert_eq!((&*host, port, &*user, &*password, &*database), ("::1", 6432, "anna", "a b'/", "ops"));
        }
    }

    #[test]
    fn beyond_loopback_only_an_explicit_mode_turns_tls_off() {
        let tls = |place: &str| postgres(&format!("postgres://anna@{place}")).unwrap().tls;
        assert!(["db.example", "10.0.0.1/ops?sslmode=prefer", "localhost?sslmode=require"].into_iter().all(tls));
        assert!(!["db.example?sslmode=disable", "127.0.0.1", "[::1]", "/ops?host=/run/pg"].into_iter().any(tls));
    }

    #[test]
    fn no_fault_quotes_a_password() {
        for text in [
            "postgres://anna:hunter2/x@db/ops",
            "postgres://anna:1?hunter2@db/ops",
            "postgres://anna:hunter2",
            "mysql://anna:hunter2@db/ops",
            "user=anna password=a hunter2=b",
            "user=anna password='hunter2",
        ] {
            assert!(!postgres(text).err().unwrap().contains("hunter2"));
        }
    }
}
