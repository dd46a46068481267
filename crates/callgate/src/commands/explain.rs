//! `callgate token explain`.

use callgate_ledger::{Store, Token, Via};
use callgate_net::{Provider, Unverified};
use callgate_policy::manifest::Role;
use callgate_policy::text::{listed, visible};
use callgate_policy::{Bundle, Method};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::process;

pub fn run(cli: &Cli, given: Option<&str>) -> Result<Found, Failure> {
    let secret = given.map_or_else(|| std::io::read_to_string(std::io::stdin()), |given| Ok(given.to_owned()))?;
    let (secret, bundle) = (secret.trim().trim_start_matches("Bearer ").as_bytes(), cli.location()?.compile()?);
    let grant = match Provider::could_issue(secret) {
        true => process::run(1, of_provider(&bundle, secret))?,
        false => of_store(&bundle, &*cli.existing_store()?, secret)?,
    };
    let report = grant.clone().unwrap_or_else(|why| json!({ "accepted": false, "reason": why }));
    if cli.json {
        say!("{report}")?;
    } else {
        for (name, value) in report.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            say!("{name:11}{}", visible(&plain(value)))?;
        }
    }
    Ok(Found::when(grant.is_err()))
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(flag) => (if *flag { "yes" } else { "no" }).to_owned(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        Value::Object(members) => listed(members.iter().map(|(name, value)| format!("{name} = {}", plain(value)))),
        other => other.to_string(),
    }
}

async fn of_provider(bundle: &Bundle, secret: &[u8]) -> Result<Value, String> {
    let oidc = bundle.manifest().oidc.as_ref().ok_or("it is a JWT, and the manifest has no [oidc]")?;
    let provider = Provider::of(oidc, bundle.site(), None);
    let fault = match callgate_gateway::verify_token(bundle, &provider, secret).await {
        Ok((token, _)) => return of_agent(bundle, &token),
        Err(fault) => fault,
    };
    let audiences = oidc.operators.iter().flat_map(|operators| operators.audience.iter().chain([&operators.client_id]));
    for audience in audiences.filter(|_| matches!(fault, Unverified::Invalid(_))) {
        if let Ok(claims) = provider.verify(secret, audience).await {
            let (person, role) = oidc.operator(oidc.person(&claims)?)?;
            return Ok(of_operator(bundle, &person.name, role, person.groups));
        }
    }
    Err(fault.to_string())
}

fn of_store(bundle: &Bundle, store: &Store, secret: &[u8]) -> Result<Result<Value, String>, Failure> {
    Ok(match (store.token(secret)?, store.operator(secret, Via::Cli)?) {
        (Some(token), _) if token.revoked => Err("the token was revoked".to_owned()),
        (Some(token), _) if token.expires <= Timestamp::now() => Err("the token has expired".to_owned()),
        (Some(token), _) => of_agent(bundle, &token),
        (None, Some(operator)) => Ok(of_operator(bundle, &operator.name, operator.role, Vec::new())),
        (None, None) => Err("the token is unknown, or an operator's that is no longer valid".to_owned()),
    })
}

fn of_agent(bundle: &Bundle, token: &Token) -> Result<Value, String> {
    let caller = &*token.caller;
    let view = bundle.view(caller, None).map_err(|refusal| refusal.message)?;
    let of_manifest = caller.user.iter().flat_map(|user| bundle.attributes_of(user));
    let attributes = callgate_policy::Attributes::from_iter(of_manifest.chain(token.attributes.clone()));
    Ok(json!({
        "accepted": true, "id": token.id, "agent": caller.agent, "user": caller.user, "task": caller.task,
        "groups": caller.user.as_ref().map(|user| bundle.groups_of(user, &token.attributes)),
        "attributes": Value::from_iter(attributes.into_iter().filter(|(name, _)| name != "groups")),
        "tools": Vec::from_iter(view.granted(Method::CallTool).map(|tool| &tool.id)),
        "expires": format!("{:.0}", token.expires),
    }))
}

fn of_operator(bundle: &Bundle, name: &str, role: Role, groups: Vec<String>) -> Value {
    let attributes = [("groups".to_owned(), groups.into_iter().map(Value::from).collect())].into();
    json!({ "accepted": true, "operator": name, "role": role, "groups": bundle.groups_of(name, &attributes) })
}
