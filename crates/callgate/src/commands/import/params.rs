//! Drafts an operation's parameters, each with bounds.

use callgate_policy::manifest::http::syntax::overrides;
use callgate_policy::manifest::names_a_secret;
use callgate_policy::text::{listed, quoted, words_of};
use serde_json::{Value, json};

use super::document::{Schema, list_at, text_at};
use super::writing::{identifier, sentence, unused};
use super::{Members, Operation};

const MAX_OFFERED: usize = 1000;
/// A small model does badly with more.
const MAX_OPTIONAL: usize = 20;
const MAX_CHOICES: usize = 300;
const DEFAULT_LENGTH: u64 = 200;
const DEFAULT_ITEMS: u64 = 20;
const PAGE_SIZE: u64 = 100;

/// Kept first, where an operation has too many.
const USUAL: [&str; 12] =
    ["q", "query", "search", "id", "name", "status", "state", "site", "type", "role", "tag", "tenant"];
const SIZES: [&str; 6] = ["limit", "perpage", "pagesize", "maxresults", "size", "top"];
const POSITIONS: [&str; 4] = ["offset", "page", "cursor", "pagetoken"];

/// A parameter as the file has it.
pub(super) struct Offered<'a> {
    pub name: &'a str,
    pub place: &'a str,
    own: &'a Value,
    pub schema: Result<Schema<'a>, String>,
}

#[derive(Default)]
pub(super) struct Params {
    pub declared: Members,
    pub path: String,
    pub query: Members,
    pub notes: Vec<String>,
}

/// The operation's own take the place of its path's.
pub(super) fn offered(operation: Operation<'_>) -> Result<Vec<Offered<'_>>, String> {
    let mut found: Vec<Offered<'_>> = Vec::new();
    for own in [operation.item, operation.own]
        .into_iter()
        .flat_map(|part| list_at(part, "parameters").iter().take(MAX_OFFERED))
    {
        let own = operation.document.resolve(own)?;
        let (name, place) = text_at(own, "name").zip(text_at(own, "in")).ok_or("a parameter has no name or place")?;
        found.retain(|other| (other.name, other.place) != (name, place));
        found.push(Offered { name, place, own, schema: operation.document.schema(own.get("schema").unwrap_or(own)) });
    }
    Ok(found)
}

impl Offered<'_> {
    /// Whether it is in the query, under any spelling of one of these names.
    pub fn is_one_of(&self, names: &[&str]) -> bool {
        self.place == "query" && names.contains(&words_of(self.name).concat().as_str())
    }

    pub fn number(&self, keyword: &str) -> Option<u64> {
        self.schema.as_ref().ok()?.get(keyword)?.as_u64()
    }

    fn is_required(&self) -> bool {
        self.place == "path" || self.own.get("required") == Some(&Value::Bool(true))
    }

    fn draft(&self) -> Result<Members, String> {
        let is_address = words_of(self.name).last().is_some_and(|word| ["url", "uri", "urls"].contains(&word.as_str()));
        match self.place {
            "path" | "query" if is_address => Err("a free URL".to_owned()),
            "query" if names_a_secret(self.name) => Err("a credential".to_owned()),
            "query" if overrides(self.name) => Err("it changes the method".to_owned()),
            "path" | "query" if self.own.get("content").is_none() => {
                bounded(self.schema.as_ref()?, self.place == "query")
            }
            "path" | "query" => Err("not a plain value".to_owned()),
            place => Err(format!("in the {place}")),
        }
    }

    fn separator(&self) -> Option<&'static str> {
        let is_swagger = self.own.get("schema").is_none();
        let style = text_at(self.own, "collectionFormat").or(text_at(self.own, "style"));
        let explodes = self.own.get("explode").and_then(Value::as_bool);
        match style.unwrap_or(if is_swagger { "csv" } else { "form" }) {
            _ if explodes == Some(true) => None,
            "ssv" | "spaceDelimited" => Some(" "),
            "pipes" | "pipeDelimited" => Some("|"),
            "tsv" => Some("\t"),
            style => (style == "csv" || explodes == Some(false)).then_some(","),
        }
    }
}

impl Params {
    pub fn of(operation: Operation<'_>, offered: &[Offered<'_>], page: Option<&Value>) -> Result<Self, String> {
        let (mut params, mut left_out) = (Self { path: operation.path.to_owned(), ..Self::default() }, Vec::new());
        // Variants such as `name__icontains` come last.
        let mut offered: Vec<_> = offered.iter().collect();
        offered.sort_by_key(|one| (!one.is_required(), one.name.contains("__"), !one.is_one_of(&USUAL)));
        let most = MAX_OPTIONAL + offered.iter().filter(|one| one.is_required()).count();
        for one in offered {
            let is_position =
                page.is_some_and(|page| one.is_one_of(&POSITIONS) || text_at(page, "param") == Some(one.name));
            let is_sent_anyway = one.place == "header"
                && ["accept", "content-type", "authorization"].contains(&one.name.to_lowercase().as_str());
            match one.draft() {
                _ if is_position || is_sent_anyway => {}
                _ if page.is_some() && one.is_one_of(&SIZES) => {
                    params
                        .query
                        .insert(one.name.to_owned(), one.number("maximum").unwrap_or(PAGE_SIZE).min(PAGE_SIZE).into());
                }
                Err(why) if one.is_required() => return Err(format!("it needs {} ({why})", quoted(one.name))),
                Err(why) => left_out.push(format!("{} ({why})", quoted(one.name))),
                Ok(_) if params.declared.len() >= most => left_out.push(quoted(one.name)),
                Ok(param) => params.declare(one, param),
            }
        }
        if !left_out.is_empty() {
            params.notes.push(format!(
                "Parameters left out, with at most {MAX_OPTIONAL} optional ones kept: {}",
                listed(left_out)
            ));
        }
        Ok(params)
    }

    fn declare(&mut self, one: &Offered<'_>, mut param: Members) {
        let name = unused(&identifier(one.name), |name| self.declared.contains_key(name));
        let template = format!("{{{name}}}");
        match (one.place, one.separator().filter(|_| param.contains_key("items"))) {
            ("path", _) => self.path = self.path.replace(&format!("{{{}}}", one.name), &template),
            (_, Some(join)) => drop(self.query.insert(one.name.to_owned(), json!({ "value": template, "join": join }))),
            (_, None) => drop(self.query.insert(one.name.to_owned(), template.into())),
        }
        param.extend((!one.is_required()).then(|| ("required".to_owned(), false.into())));
        param.extend(text_at(one.own, "description").map(|text| ("description".to_owned(), sentence(text).into())));
        self.declared.insert(name, param.into());
    }
}

fn bounded(schema: &Schema<'_>, may_be_list: bool) -> Result<Members, String> {
    let kind = Some(schema.kind()).filter(|kind| !kind.is_empty()).unwrap_or("string");
    let mut param = Members::from_iter([("type".to_owned(), kind.into())]);
    let mut set = |keyword: &str, value: Option<Value>| param.extend(value.map(|value| (keyword.to_owned(), value)));
    let at_most =
        |keyword, default| Some(schema.get(keyword).and_then(Value::as_i64).map_or(json!(default), Value::from));
    let fits =
        |choice: &&Value| if kind == "string" { choice.is_string() } else { kind == "integer" && choice.is_i64() };
    let choices: Vec<_> =
        schema.get("enum").and_then(Value::as_array).into_iter().flatten().filter(fits).take(MAX_CHOICES + 1).collect();
    match kind {
        _ if (1..=MAX_CHOICES).contains(&choices.len()) => set("enum", Some(json!(choices))),
        "string" if schema.get("format").is_some_and(|format| format == "uri" || format == "url") => {
            return Err("a free URL".to_owned());
        }
        "string" => set("maxLength", at_most("maxLength", DEFAULT_LENGTH)),
        "integer" | "number" => {
            // TOML has no room for an integer beyond 64 bits.
            let is_writable = |bound: &&Value| bound.is_i64() || bound.is_f64();
            for keyword in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"] {
                set(keyword, schema.get(keyword).filter(is_writable).cloned());
            }
        }
        "boolean" => {}
        "array" if may_be_list => {
            set("items", Some(bounded(&schema.items().ok_or("a list of unknown items")?, false)?.into()));
            set("minItems", Some(1.into()));
            set("maxItems", at_most("maxItems", DEFAULT_ITEMS));
        }
        _ => return Err("not a plain value".to_owned()),
    }
    Ok(param)
}
