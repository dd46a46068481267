//! The manifest's settings for HTTP sources.

mod check;
pub mod syntax;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::syntax::Piece;
use super::Setting;
use crate::words;

/// A tool's or a mirrored table's `request`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    method: Option<Verb>,
    pub path: String,
    #[serde(default)]
    pub query: BTreeMap<String, QueryValue>,
    /// A JSON-RPC method, whose `params` the body is.
    pub rpc: Option<String>,
    /// One of the address's named queries, whose `variables` the body is.
    pub graphql: Option<String>,
    pub body: Option<Value>,
    rows: Option<String>,
    #[serde(default)]
    pub fields: Fields,
    pub page: Option<Page>,
    /// The statuses by which this address says that there is no such record.
    pub missing: Option<Vec<u16>>,
}

words! {
    Verb { Get = "GET", Post = "POST", Put = "PUT", Patch = "PATCH", Delete = "DELETE" }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct QueryValue {
    pub templates: Vec<String>,
    /// Put between a list's items. Without it, the key is repeated.
    pub join: Option<String>,
}

/// Each column's name, and where in a row its value is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Fields(pub Vec<(String, String)>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    pub by: Paging,
    /// Where the answer has the next link or cursor. A link is otherwise in the `Link` header.
    pub next: Option<String>,
    /// What the cursor, number or offset is sent as.
    pub param: Option<String>,
    pub start: Option<u64>,
    /// Where the answer says whether there is another page.
    pub more: Option<String>,
    /// Where the answer has the number of rows on all pages.
    pub total: Option<String>,
    pub max: Option<NonZeroU32>,
}

words! {
    Paging { Link = "link", Cursor = "cursor", Number = "number", Offset = "offset" }
}

/// What one address may be sent by POST. With neither list, the address as a whole only reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Post {
    pub methods: Option<Vec<String>>,
    pub queries: Option<BTreeMap<String, String>>,
}

/// Credentials that travel elsewhere than in a header.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inject {
    pub query: BTreeMap<String, Setting>,
    pub body: BTreeMap<String, Setting>,
}

impl Request {
    pub fn method(&self) -> Verb {
        self.method.unwrap_or(if self.is_wrapped() { Verb::Post } else { Verb::Get })
    }

    /// Whether its body goes inside a JSON-RPC or GraphQL message.
    pub fn is_wrapped(&self) -> bool {
        self.rpc.is_some() || self.graphql.is_some()
    }

    /// Where the answer has its rows.
    pub fn rows(&self) -> &str {
        self.rows
            .as_deref()
            .or(self.rpc.as_ref().map(|_| "result"))
            .or(self.graphql.as_ref().map(|_| "data"))
            .unwrap_or("")
    }

    /// The names of the parameters that it takes.
    pub fn names(&self) -> Vec<String> {
        self.templates().into_iter().chain([self.path.as_str()]).flat_map(names_in).map(str::to_owned).collect()
    }

    pub fn path_names(&self) -> impl Iterator<Item = &str> {
        names_in(&self.path)
    }

    /// Those of the query and the body.
    fn templates(&self) -> Vec<&str> {
        let mut found: Vec<_> = self.query.values().flat_map(|value| &value.templates).map(String::as_str).collect();
        let mut left = Vec::from_iter(&self.body);
        while let Some(value) = left.pop() {
            match value {
                Value::String(text) => found.push(text),
                Value::Array(items) => left.extend(items),
                Value::Object(members) => left.extend(members.values()),
                _ => {}
            }
        }
        found
    }
}

fn names_in(template: &str) -> impl Iterator<Item = &str> {
    syntax::pieces(template)
        .into_iter()
        .filter_map(|piece| if let Piece::Name(name) = piece { Some(name) } else { None })
}

impl Post {
    /// Whether the address serves writes too, so that each body must be judged.
    pub fn is_shared(&self) -> bool {
        self.methods.is_some() || self.queries.is_some()
    }
}

impl Inject {
    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.query.values().chain(self.body.values())
    }
}

impl TryFrom<Value> for QueryValue {
    type Error = &'static str;

    fn try_from(mut value: Value) -> Result<Self, Self::Error> {
        const FORM: &str = "write \"{name}\", a fixed value, a list of those, or { value = \"{name}\", join = \",\" }";
        let mut join = None;
        if let Value::Object(members) = &mut value {
            join = Some(
                members.get("join").and_then(Value::as_str).filter(|_| members.len() == 2).ok_or(FORM)?.to_owned(),
            );
            value = members.remove("value").ok_or(FORM)?;
        }
        let items = value.as_array().filter(|_| join.is_none()).map_or(std::slice::from_ref(&value), Vec::as_slice);
        let templates = items.iter().map(syntax::scalar_text).collect::<Option<_>>().ok_or(FORM)?;
        Ok(Self { templates, join })
    }
}

impl TryFrom<Value> for Fields {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let field = |name: &str, place: &Value| Some((name.to_owned(), place.as_str()?.to_owned()));
        let fields = match &value {
            Value::Array(places) => places.iter().map(|place| field(place.as_str()?, place)).collect(),
            Value::Object(members) => members.iter().map(|(name, place)| field(name, place)).collect(),
            _ => None,
        };
        fields.map(Self).ok_or("write [\"id\", \"name\"], or { id = \"id\", site = \"site.slug\" }")
    }
}
