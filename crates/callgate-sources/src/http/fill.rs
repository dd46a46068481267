//! Makes a request from its template, with each value encoded for its place. No error quotes a value.

use callgate_policy::manifest::Request;
use callgate_policy::manifest::http::QueryValue;
use callgate_policy::manifest::http::syntax::{Piece, is_one_segment, is_plain_path, pieces, scalar_text};
use callgate_policy::text::quoted;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::{Map, Value, json};
use url::Url;

use super::Settings;
use super::transport::Draft;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn draft(settings: &Settings, request: &Request, values: &Map<String, Value>) -> Result<Draft, String> {
    let values = Values { values, writes: settings.writes };
    let mut url = settings.address(&values.path(&request.path)?);
    for (key, value) in &request.query {
        for template in &value.templates {
            values.query(template, value)?.iter().for_each(|text| append(&mut url, key, text));
        }
    }
    let mut body = request.body.as_ref().map(|template| values.body(template)).transpose()?.flatten();
    let mut inner = || body.take().unwrap_or_else(|| json!({}));
    if let Some(method) = &request.rpc {
        body = Some(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": inner() }));
    } else if let Some(name) = &request.graphql {
        let text = settings.post.get(&request.path).and_then(|post| post.queries.as_ref()?.get(name));
        body = Some(json!({ "query": text.ok_or("its query is not named")?, "variables": inner() }));
    }
    Ok(Draft { method: request.method().as_str().parse().map_err(|_| "its method is unknown")?, url, body })
}

/// A space is `%20`, since not every server reads `+` as one.
pub(super) fn encoded(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// Gives a query parameter this one value, and leaves the others as they are spelled.
pub(super) fn replace(url: &mut Url, key: &str, value: &str) {
    let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name != key);
    let kept = url.query().unwrap_or_default().split('&').filter(is_other).collect::<Vec<_>>().join("&");
    url.set_query(Some(&kept));
    append(url, key, value);
}

fn append(url: &mut Url, key: &str, value: &str) {
    let before = url.query().unwrap_or_default();
    let query = format!("{before}{}{}={}", if before.is_empty() { "" } else { "&" }, encoded(key), encoded(value));
    url.set_query(Some(&query));
}

struct Values<'a> {
    values: &'a Map<String, Value>,
    writes: bool,
}

impl Values<'_> {
    fn path(&self, template: &str) -> Result<String, String> {
        let path = spliced(template, |name| {
            let segment = encoded(&self.one(name, None)?).to_string();
            let fault = || {
                format!("{} must be one part of an address: not empty or dots alone, and with no slash", quoted(name))
            };
            is_one_segment(&segment).then_some(segment).ok_or_else(fault)
        })?;
        is_plain_path(&path).then_some(path).ok_or_else(|| "its address would lead elsewhere".to_owned())
    }

    fn query(&self, template: &str, value: &QueryValue) -> Result<Vec<String>, String> {
        match (pieces(template).as_slice(), value.join.as_deref()) {
            ([Piece::Name(name)], _) if self.get(name).is_none() => Ok(Vec::new()),
            ([Piece::Name(name)], None) => self.texts(name),
            (_, join) => Ok(vec![spliced(template, |name| self.one(name, join))?]),
        }
    }

    /// Nothing for a parameter that was left out. In a list that is null, which keeps the others in their places.
    fn body(&self, template: &Value) -> Result<Option<Value>, String> {
        Ok(Some(match template {
            Value::String(text) => match pieces(text).as_slice() {
                [Piece::Name(name)] if self.writes => return Ok(self.get(name).cloned()),
                [Piece::Name(name)] => return self.filter(name).map(Option::<&Value>::cloned),
                _ => spliced(text, |name| self.one(name, None))?.into(),
            },
            Value::Array(items) => {
                items.iter().map(|item| self.body(item).map(Option::unwrap_or_default)).collect::<Result<_, _>>()?
            }
            Value::Object(members) => {
                let member =
                    |(key, value): (&String, _)| Some(self.body(value).transpose()?.map(|value| (key.clone(), value)));
                members.iter().filter_map(member).collect::<Result<Map<_, _>, _>>()?.into()
            }
            fixed => fixed.clone(),
        }))
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name).filter(|value| !value.is_null())
    }

    /// A server would take an empty list for no filter at all.
    fn filter(&self, name: &str) -> Result<Option<&Value>, String> {
        match self.get(name) {
            Some(Value::Array(items)) if items.is_empty() => {
                Err(format!("{} is an empty list; name at least one item", quoted(name)))
            }
            value => Ok(value),
        }
    }

    fn texts(&self, name: &str) -> Result<Vec<String>, String> {
        let value = self.filter(name)?.ok_or_else(|| format!("{} is needed", quoted(name)))?;
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let texts: Option<_> = items.iter().map(scalar_text).collect();
        texts.ok_or_else(|| format!("{} must be text, a number or a truth value", quoted(name)))
    }

    fn one(&self, name: &str, join: Option<&str>) -> Result<String, String> {
        let texts = self.texts(name)?;
        match join {
            None if texts.len() > 1 => {
                Err(format!("{} has several values, and this request has room for one", quoted(name)))
            }
            Some(join) if texts.iter().any(|text| text.is_empty() || text.contains(join)) => {
                Err(format!("an item of {} is empty or holds the separator {}", quoted(name), quoted(join)))
            }
            _ => Ok(texts.join(join.unwrap_or_default())),
        }
    }
}

fn spliced(template: &str, value: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let text = |piece| match piece {
        Piece::Text(text) => Ok(text.to_owned()),
        Piece::Name(name) => value(name),
    };
    pieces(template).into_iter().map(text).collect()
}
