//! `callgate token`.

use callgate_ledger::{Store, Token};
use callgate_policy::Attributes;
use callgate_policy::manifest::Span;
use callgate_policy::text::{quoted, visible};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::{Cli, TokenCommand};
use crate::failure::{Failure, Found, say};
use crate::place;

pub fn run(cli: &Cli, command: &TokenCommand) -> Result<Found, Failure> {
    match command {
        TokenCommand::Issue { who, attribute, ttl } => {
            let location = cli.location()?;
            let bundle = location.compile()?;
            let (caller, attributes) = (who.caller(&bundle)?, attributes(attribute)?);
            bundle.check_credential(&caller, &attributes).map_err(Failure::Usage)?;
            let (secret, token) =
                Store::open(location.home()?)?.issue_token(caller, attributes, expiry(*ttl)?, &place::operator())?;
            print_secret(&secret, &token.id, token.expires, cli.json)?;
        }
        TokenCommand::Explain { token } => return super::explain::run(cli, token.as_deref()),
        TokenCommand::List => {
            let tokens = cli.existing_store()?.tokens()?;
            if cli.json {
                say!("{}", json!({ "tokens": tokens.iter().map(describe).collect::<Vec<_>>() }))?;
            } else {
                say!("{:12}  {:7}  {:20}  AGENT", "ID", "STATE", "EXPIRES")?;
                tokens.iter().try_for_each(|token| say!("{}", line(token)))?;
            }
        }
        TokenCommand::Revoke { id } => {
            let store = cli.existing_store()?;
            // The secret itself will do, for one that has leaked.
            let id = store.token(id.as_bytes())?.map_or_else(|| id.clone(), |token| token.id.to_string());
            let shown = if id.starts_with("cg_") { "like that".to_owned() } else { quoted(&id) };
            let unknown = || Failure::Usage(format!("there is no token {shown}; `callgate token list` shows the ids"));
            store.revoke_token(&id, &place::operator())?.ok_or_else(unknown)?;
            if cli.json {
                say!("{}", json!({ "id": id, "state": "revoked" }))
            } else {
                say!("Token {id} is revoked.")
            }?;
        }
    }
    Ok(Found::Nothing)
}

fn attributes(given: &[String]) -> Result<Attributes, Failure> {
    let mut attributes = Attributes::new();
    for pair in given {
        let form = || Failure::Usage(format!("--attribute takes NAME=VALUE, such as sites=waw, not {}", quoted(pair)));
        let (name, value) = pair.split_once('=').filter(|(_, value)| !value.is_empty()).ok_or_else(form)?;

        attributes.entry(name.to_owned()).or_default().push(value.into());
    }
    Ok(attributes)
}

pub fn expiry(ttl: Span) -> Result<Timestamp, Failure> {
    Timestamp::now().checked_add(ttl.0).map_err(|_| Failure::Usage("--ttl is too long".to_owned()))
}

pub fn print_secret(secret: &str, id: &str, expires: Timestamp, json: bool) -> std::io::Result<()> {
    if json {
        return say!("{}", json!({ "token": secret, "id": id, "expires": format!("{expires:.0}") }));
    }
    eprintln!("Token {id} is valid until {expires:.0}. It is shown only this once.");
    say!("{secret}")
}

pub fn state(revoked: bool, expires: Timestamp) -> &'static str {
    match revoked {
        true => "revoked",
        false if expires <= Timestamp::now() => "expired",
        false => "valid",
    }
}

fn describe(token: &Token) -> Value {
    let caller = &token.caller;
    json!({ "id": token.id, "state": state(token.revoked, token.expires), "expires": format!("{:.0}", token.expires), "agent": caller.agent, "user": caller.user, "task": caller.task, "attributes": token.attributes })
}

fn line(token: &Token) -> String {
    format!(
        "{}  {:7}  {:.0}  {}",
        token.id,
        state(token.revoked, token.expires),
        token.expires,
        visible(&token.caller.to_string())
    )
}
