//! The manifest's identity provider, and what the claims of its tokens mean.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::{Agent, Role, Setting, Table, is_secure};
use crate::source::File;
use crate::text::{quoted, suggestion};
use crate::{Attributes, Caller, Person, Problem};

/// What a verified token says.
pub type TokenClaims = Map<String, Value>;

/// `[oidc]`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    issuer: Spanned<String>,
    /// That of agents' tokens. With none, only operators sign in.
    pub audience: Option<String>,
    pub ca: Option<String>,
    /// What clients are told to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The provider's groups that rules and approvals name. No other is read or recorded.
    #[serde(default)]
    pub groups: Vec<String>,
    /// The agent for each value of the agent's claim. With none, the value is the agent's name.
    #[serde(default)]
    agents: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    claims: Names,
    pub operators: Option<Operators>,
}

/// `[oidc.claims]`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Names {
    agent: Option<String>,
    user: Option<String>,
    task: Option<String>,
    groups: Option<String>,
    attributes: BTreeMap<String, String>,
}

/// `[oidc.operators]`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operators {
    /// The console's address, as browsers see it.
    pub url: String,
    pub client_id: String,
    pub client_secret: Option<Setting>,
    /// That of tokens for the operator API.
    pub audience: Option<String>,
    pub scopes: Option<Vec<String>>,
    /// The groups that have each role.
    roles: BTreeMap<Role, Vec<String>>,
}

impl Oidc {
    pub fn issuer(&self) -> &str {
        self.issuer.get_ref()
    }

    /// Who an agent's token stands for. The agent may be one that the manifest lacks.
    pub fn caller(&self, claims: &TokenClaims) -> Result<(Caller, Attributes), String> {
        let client = text(claims, "client_id")?.or(text(claims, "azp")?);
        let named = self.claims.agent.as_ref().map_or(Ok(client.clone()), |name| text(claims, name))?;
        let lacks = |name: &str| format!("it has no claim {}", quoted(name));
        let named = named.ok_or_else(|| lacks(self.claims.agent.as_deref().unwrap_or("client_id")))?;
        let agent = match self.agents.get(&named) {
            Some(agent) => agent.get_ref().clone(),
            None if self.agents.is_empty() => named,
            None => return Err(format!("`agents` in [oidc] does not list {}", quoted(&named))),
        };
        // A client's own token has the client as its subject.
        let user = text(claims, self.user_claim())?.filter(|user| Some(user) != client.as_ref());
        let task = self.claims.task.as_ref().map(|name| text(claims, name)).transpose()?.flatten();
        // A claim that is absent gives nothing, and does not fall back on the manifest.
        let read = |(name, claim): (&String, &String)| (name.clone(), values(claims, claim));
        let mut attributes = Attributes::from_iter(self.claims.attributes.iter().map(read));
        if !self.groups.is_empty() {
            let listed = self.groups_in(claims).into_iter().filter(|group| self.groups.contains(group));
            attributes.insert("groups".to_owned(), listed.map(Value::from).collect());
        }
        attributes.retain(|_, _| user.is_some());
        Ok((Caller { agent, user, task }, attributes))
    }

    /// The person behind an operator's token, with all the groups that it names.
    pub fn person(&self, claims: &TokenClaims) -> Result<Person, String> {
        let name = text(claims, self.user_claim())?;
        let name = name.ok_or_else(|| format!("it has no claim {}", quoted(self.user_claim())))?;
        Ok(Person { name, local: false, groups: self.groups_in(claims) })
    }

    /// The widest role that a person's groups have, and the person with only the listed groups.
    pub fn operator(&self, mut person: Person) -> Result<(Person, Role), String> {
        let roles = self.operators.iter().flat_map(|operators| &operators.roles);
        let held = Vec::from_iter(roles.filter(|(_, groups)| groups.iter().any(|group| person.groups.contains(group))));
        let order = [Role::Admin, Role::Approver, Role::Auditor, Role::Viewer, Role::Launcher];
        let role = order.into_iter().find(|role| held.iter().any(|(own, _)| *own == role));
        let role =
            role.ok_or_else(|| format!("no group of {} has a role in [oidc.operators]", quoted(&person.name)))?;
        person.groups.retain(|group| self.groups.contains(group));
        Ok((person, role))
    }

    fn user_claim(&self) -> &str {
        self.claims.user.as_deref().unwrap_or("sub")
    }

    fn groups_in(&self, claims: &TokenClaims) -> Vec<String> {
        let all = values(claims, self.claims.groups.as_deref().unwrap_or("groups"));
        all.iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.operators.iter().flat_map(|operators| &operators.client_secret)
    }

    pub(super) fn check(&self, file: File<'_>, agents: &Table<Agent>) -> Result<(), Problem> {
        let problem = |message: &str| Err(file.problem(self.issuer.span(), message));
        let mut addresses = [self.issuer()].into_iter().chain(self.operators.iter().map(|operators| &*operators.url));
        if let Some(address) = addresses.find(|address| !url::Url::parse(address).is_ok_and(|url| is_secure(&url))) {
            return problem(&format!("{} must be an https address, or http on loopback", quoted(address)));
        }
        if let Some(name) = self.agents.values().find(|name| !agents.contains_key(name.get_ref().as_str())) {
            let help = suggestion(name.get_ref(), agents.keys().map(|name| name.get_ref().as_str()));
            return Err(file.problem(name.span(), format!("there is no agent {}", quoted(name.get_ref()))).help(help));
        }
        match (&self.audience, &self.operators) {
            (None, None) => problem("[oidc] needs the `audience` of agents' tokens, or [oidc.operators]"),
            (Some(own), Some(theirs)) if theirs.audience.as_ref() == Some(own) || theirs.client_id == *own => problem(
                "agents and operators need different audiences, or an agent's token could approve its own calls",
            ),
            _ => {
                self.settings().try_for_each(|secret| secret.check_secret(file, self.issuer.span(), "`client_secret`"))
            }
        }
    }
}

/// A name may hold dots, or lead into objects with them, as `realm_access.roles` does.
fn claim<'a>(claims: &'a TokenClaims, name: &str) -> Option<&'a Value> {
    let nested = |(at, _)| claim(claims.get(name.get(..at)?)?.as_object()?, name.get(at + 1..)?);
    claims.get(name).or_else(|| name.match_indices('.').find_map(nested)).filter(|value| !value.is_null())
}

fn text(claims: &TokenClaims, name: &str) -> Result<Option<String>, String> {
    // Anybody can give an address that they do not own.
    if name == "email" && claims.get("email_verified").is_some_and(|flag| flag == false || flag == "false") {
        return Err("its `email` is not verified".to_owned());
    }
    match claim(claims, name) {
        None => Ok(None),
        Some(Value::String(text)) if !text.is_empty() && !text.contains(char::is_control) => Ok(Some(text.clone())),
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        Some(_) => Err(format!("its claim {} is no name", quoted(name))),
    }
}

fn values(claims: &TokenClaims, name: &str) -> Vec<Value> {
    let all = claim(claims, name).map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    all.unwrap_or_default().iter().filter(|value| value.is_string() || value.is_number()).cloned().collect()
}

/// An audience, with and without the slash that clients put after a bare origin.
pub fn spellings(audience: &str) -> Vec<String> {
    let origin =
        url::Url::parse(audience).ok().filter(|url| url.has_host() && url.path() == "/" && url.query().is_none());
    let bare = audience.trim_end_matches('/');
    origin.map_or_else(|| vec![audience.to_owned()], |_| vec![bare.to_owned(), format!("{bare}/")])
}
