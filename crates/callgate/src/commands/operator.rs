//! `callgate operator`.

use callgate_ledger::{OperatorToken, Role, Store};
use callgate_policy::manifest::Span;
use callgate_policy::text::visible;
use clap::Subcommand;
use serde_json::json;

use super::token::{expiry, print_secret, state};
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::place;

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token for the console and the operator API, alone, on standard output
    Issue {
        /// The person; their groups are those of [user.NAME] in the manifest
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
        /// viewer, approver, auditor (sees payloads), admin, or launcher (only mints agents' tokens)
        #[arg(long, default_value = "approver")]
        role: Role,
        /// How long it is valid, such as 12h or 90d
        #[arg(long, value_name = "TIME", default_value = "30d")]
        ttl: Span,
    },
    /// List the operators' tokens, without their secrets
    List,
    /// Make a token invalid, and end its sign-ins
    Revoke {
        /// The token's id, as `operator list` shows it
        id: String,
    },
}

pub fn run(cli: &Cli, command: &Command) -> Result<Found, Failure> {
    match command {
        Command::Issue { name, role, ttl } => {
            let store = Store::open(cli.home()?)?;
            let (secret, token) = store.issue_operator(name.trim(), *role, expiry(*ttl)?, &place::operator())?;
            print_secret(&secret, &token.id, token.expires, cli.json)?;
        }
        Command::List => list(&cli.existing_store()?.operators()?, cli.json)?,
        Command::Revoke { id } => {
            let unknown =
                || Failure::Usage("there is no such token; `callgate operator list` shows the ids".to_owned());
            let id = cli.existing_store()?.revoke_operator(id, &place::operator())?.ok_or_else(unknown)?.id;
            if cli.json {
                say!("{}", json!({ "id": id, "state": "revoked" }))
            } else {
                say!("Token {id} is revoked.")
            }?;
        }
    }
    Ok(Found::Nothing)
}

fn list(tokens: &[OperatorToken], json: bool) -> std::io::Result<()> {
    let rows = tokens.iter().map(|token| (token, state(token.revoked, token.expires), format!("{:.0}", token.expires)));
    if json {
        let describe = |(token, state, expires): (&OperatorToken, _, _)| json!({ "id": token.id, "state": state, "expires": expires, "name": token.name, "role": token.role });
        return say!("{}", json!({ "operators": rows.map(describe).collect::<Vec<_>>() }));
    }
    say!("{:12}  {:7}  {:20}  {:8}  NAME", "ID", "STATE", "EXPIRES", "ROLE")?;
    for (token, state, expires) in rows {
        say!("{}  {state:7}  {expires}  {:8}  {}", token.id, token.role, visible(&token.name))?;
    }
    Ok(())
}
