//! Tells from an operation's answer where its rows are, which fields they have, and how it is paged.

use callgate_policy::manifest::names_a_secret;
use callgate_policy::text::{listed, quoted};
use serde_json::{Value, json};

use super::document::Schema;
use super::params::Offered;
use super::{Members, Operation};

const MAX_FIELDS: usize = 40;

const LISTS: [&str; 10] =
    ["results", "items", "data", "value", "values", "records", "rows", "entries", "content", "hits"];
/// What stands for a nested object.
const LABELS: [&str; 4] = ["slug", "name", "value", "id"];
/// Where an answer keeps what it says about its pages.
const HOLDERS: [&[&str]; 6] = [&[], &["meta"], &["links"], &["pagination"], &["paging"], &["response_metadata"]];
const LINKS: [&str; 5] = ["next", "next_url", "nextLink", "next_page_url", "@odata.nextLink"];
const CURSORS: [&str; 6] = ["next_cursor", "nextCursor", "next_page_token", "nextPageToken", "nextToken", "next"];

pub(super) struct Response {
    pub rows: Option<String>,
    pub fields: Value,
    pub page: Option<Value>,
    pub notes: Vec<String>,
}

impl Response {
    pub fn of(operation: Operation<'_>, offered: &[Offered<'_>]) -> Result<Self, String> {
        let Operation { document, own, path, .. } = operation;
        let mut responses = own.get("responses").and_then(Value::as_object).into_iter().flatten();
        let (_, response) = responses.find(|(status, _)| status.starts_with('2')).ok_or("it describes no success")?;
        let response = document.resolve(response)?;
        let mut kinds = response.get("content").and_then(Value::as_object).into_iter().flatten();
        let content =
            kinds.find(|(kind, _)| kind.contains("json") || *kind == "*/*").map_or(response, |(_, content)| content);
        let whole = document.schema(content.get("schema").ok_or("it describes no JSON answer")?)?;
        let (key, rows) = rows_in(&whole, path.trim_end_matches('/').ends_with('}'));
        let is_list = rows.kind() == "array";
        let row = if is_list { rows.items().ok_or("it does not describe its rows")? } else { rows };
        let (fields, mut notes) = fields(&row, is_list)?;
        let mut headers = response.get("headers").and_then(Value::as_object).into_iter().flat_map(Members::keys);
        let page = paging(&whole, offered, headers.any(|name| name.eq_ignore_ascii_case("link"))).filter(|_| is_list);
        if is_list && page.is_none() {
            notes.push("No paging could be told from the file. If this list has pages, add `request.page`.".to_owned());
        }
        Ok(Self { rows: key.map(|key| place(&[key])), fields, page, notes })
    }
}

/// A record with a list inside is one row. An envelope around a list or a record is not.
fn rows_in<'a>(whole: &Schema<'a>, is_lookup: bool) -> (Option<&'a str>, Schema<'a>) {
    let members = whole.properties();
    let is_record = members.iter().any(|(name, _)| ["id", "name"].contains(name));
    let lists: Vec<_> =
        members.iter().filter(|(_, member)| member.items().is_some_and(|item| item.kind() == "object")).collect();
    let named = lists.iter().find(|(name, _)| LISTS.contains(name));
    let list = named.or(lists.first().filter(|_| lists.len() == 1 && !is_lookup)).copied();
    let wrapped =
        members.iter().find(|(name, member)| member.kind() == "object" && (members.len() == 1 || *name == "data"));
    list.or(wrapped)
        .filter(|_| !is_record)
        .map_or((None, whole.clone()), |(name, member)| (Some(*name), member.clone()))
}

fn is_plain(schema: &Schema<'_>) -> bool {
    ["string", "integer", "number", "boolean"].contains(&schema.kind())
}

fn fields(row: &Schema<'_>, is_list: bool) -> Result<(Value, Vec<String>), String> {
    if is_list && is_plain(row) {
        return Ok((json!({ "value": "" }), Vec::new()));
    }
    let (mut fields, mut left_out) = (Members::new(), Vec::new());
    for (name, member) in
        row.properties().into_iter().filter(|(_, member)| member.get("writeOnly") != Some(&Value::Bool(true)))
    {
        let label = |schema: &Schema<'_>| {
            LABELS.into_iter().find(|key| schema.at(&[key]).is_some_and(|inner| is_plain(&inner)))
        };
        let is_open = member.kind() == "object" && member.get("properties").is_none();
        let at = match member.items() {
            _ if names_a_secret(name) || fields.len() >= MAX_FIELDS => None,
            Some(item) if !is_plain(&item) => label(&item).map(|key| format!("{}[].{key}", place(&[name]))),
            None if member.kind() == "object" && !is_open => label(&member).map(|key| place(&[name, key])),
            _ => Some(place(&[name])),
        };
        match at {
            Some(at) => drop(fields.insert(name.to_owned(), at.into())),
            None => left_out.push(quoted(name)),
        }
    }
    let note =
        (!left_out.is_empty()).then(|| format!("Fields left out, as nested, secret or too many: {}", listed(left_out)));
    match fields.iter().all(|(name, at)| at == name) {
        _ if fields.is_empty() => Err("its answer has no plain field".to_owned()),
        true => Ok((fields.keys().cloned().collect(), Vec::from_iter(note))),
        false => Ok((fields.into(), Vec::from_iter(note))),
    }
}

fn place(keys: &[&str]) -> String {
    if keys.iter().any(|key| key.is_empty() || key.contains(['.', '/'])) {
        return keys.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect();
    }
    keys.join(".")
}

fn paging(whole: &Schema<'_>, offered: &[Offered<'_>], has_link_header: bool) -> Option<Value> {
    let find = |names: &[&'static str], kind: &str| {
        let places = names.iter().flat_map(|name| HOLDERS.iter().map(move |holder| [*holder, &[*name]].concat()));
        places
            .into_iter()
            .find(|keys| whole.at(keys).is_some_and(|found| found.kind() == kind))
            .map(|keys| place(&keys))
    };
    let param = |names: &[&str]| offered.iter().find(|one| one.is_one_of(names));
    let is_address = whole.at(&["next"]).and_then(|next| next.get("format")).is_some_and(|format| format == "uri");
    let cursor =
        param(&["cursor", "after", "pagetoken", "nexttoken"]).filter(|_| !is_address).zip(find(&CURSORS, "string"));
    let mut page =
        match (cursor, find(&LINKS, "string"), param(&["offset", "skip", "startat"]), param(&["page", "pagenumber"])) {
            (Some((param, next)), ..) => json!({ "by": "cursor", "next": next, "param": param.name }),
            (_, Some(next), ..) => json!({ "by": "link", "next": next }),
            _ if has_link_header => json!({ "by": "link" }),
            (.., Some(param), _) => json!({ "by": "offset", "param": param.name }),
            (.., Some(param)) => {
                let start = param.number("default").or(param.number("minimum")).unwrap_or(1).min(1);
                json!({ "by": "number", "param": param.name, "start": start })
            }
            _ => return None,
        };
    let more = find(&["has_more", "hasMore", "more"], "boolean").map(|at| ("more", at));
    let total = find(&["total", "total_count", "totalCount", "totalElements"], "integer").map(|at| ("total", at));
    page.as_object_mut()?.extend(more.into_iter().chain(total).map(|(key, at)| (key.to_owned(), at.into())));
    Some(page)
}
