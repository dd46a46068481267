//! `callgate import`: drafts a source from an API's description. It prints, and grants and contacts nothing.

mod document;
mod params;
mod response;
mod upstream;
mod writing;

use std::collections::BTreeSet;
use std::path::PathBuf;

use callgate_policy::text::quoted;
use callgate_policy::{Bundle, Site, Source};
use clap::Subcommand;
use serde_json::{Map, Value, json};

use self::document::{Document, text_at};
use self::params::Params;
use self::response::Response;
use self::writing::{comment, entry, identifier, sentence, unused};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};

const MAX_OPERATIONS: usize = 5000;

type Members = Map<String, Value>;

#[derive(Subcommand)]
pub enum Command {
    /// Print a manifest fragment with a tool for each GET operation, granted to no agent
    Openapi {
        /// OpenAPI 3 or Swagger 2, in JSON or YAML
        file: PathBuf,
        /// The upstream's name
        #[arg(long, default_value = "api")]
        name: String,
        /// The base address, instead of the file's
        #[arg(long)]
        url: Option<String>,
    },
}

/// One operation, and the path item that holds it.
#[derive(Clone, Copy)]
struct Operation<'a> {
    document: &'a Document,
    path: &'a str,
    item: &'a Value,
    own: &'a Value,
}

struct Draft<'a> {
    upstream: &'a str,
    head: String,
    names: BTreeSet<String>,
    tools: Vec<String>,
    left_out: Vec<(String, String)>,
}

pub fn run(cli: &Cli, Command::Openapi { file, name, url }: &Command) -> Result<Found, Failure> {
    let unusable = |why: String| Failure::Usage(format!("{}: {why}", file.display()));
    let document = Document::read(file).map_err(unusable)?;
    let head = upstream::draft(&document, name, url.as_deref());
    loads(&head).map_err(Failure::Usage)?;
    let mut draft = Draft { upstream: name, head, names: BTreeSet::new(), tools: Vec::new(), left_out: Vec::new() };
    let paths = document.root.get("paths").and_then(Value::as_object).into_iter().flatten();
    paths.filter(|(path, _)| !path.starts_with("x-")).for_each(|(path, item)| draft.add(&document, path, item));
    if cli.json {
        let left_out: Vec<_> =
            draft.left_out.iter().map(|(what, why)| json!({ "operation": what, "why": why })).collect();
        say!("{}", json!({ "tools": draft.names, "left_out": left_out, "manifest": draft.text() }))?;
    } else {
        say!("{}", draft.text().trim_end())?;
        let (tools, left_out) = (count(draft.tools.len(), "tool"), count(draft.left_out.len(), "operation"));
        eprintln!("Drafted {tools}, granted to no agent, and left out {left_out}.");
    }
    Ok(Found::when(draft.tools.is_empty()))
}

/// Whatever is printed has passed the same check as a bundle.
fn loads(manifest: &str) -> Result<(), String> {
    let site =
        Site { dir: "/bundle".into(), manifest: "callgate.toml".into(), state: "/state".into(), ..Site::default() };
    let bundle = Bundle::restore(Source { manifest: manifest.to_owned(), ..Source::default() }, site);
    let checked = bundle.and_then(|bundle| bundle.validate()).map(drop);
    checked.map_err(|problems| problems.0.into_iter().next().map(|problem| problem.message).unwrap_or_default())
}

impl Draft<'_> {
    fn add(&mut self, document: &Document, path: &str, item: &Value) {
        let item = match document.resolve(item) {
            Ok(item) => item,
            Err(why) => return self.left_out.push((path.to_owned(), why)),
        };
        for method in ["get", "head", "options", "post", "put", "patch", "delete", "trace"] {
            let Some(own) = item.get(method) else { continue };
            let drafted = match method {
                "get" if self.tools.len() + self.left_out.len() >= MAX_OPERATIONS => {
                    Err("there are too many".to_owned())
                }
                "get" => self.add_tool(Operation { document, path, item, own }),
                "post" => Err("it may write; if it only reads, name it in `post`".to_owned()),
                "head" | "options" | "trace" => Err("it returns no rows".to_owned()),
                _ => Err("it writes".to_owned()),
            };
            self.left_out.extend(drafted.err().map(|why| (format!("{} {path}", method.to_uppercase()), why)));
        }
    }

    fn add_tool(&mut self, operation: Operation<'_>) -> Result<(), String> {
        let Operation { path, item, own, .. } = operation;
        if [item, own].iter().any(|part| part.pointer("/servers/0").is_some()) {
            return Err("it has a server of its own".to_owned());
        }
        if own.get("deprecated") == Some(&Value::Bool(true)) {
            return Err("it is deprecated".to_owned());
        }
        let offered = params::offered(operation)?;
        let response = Response::of(operation, &offered)?;
        let params = Params::of(operation, &offered, response.page.as_ref())?;
        let name = unused(&identifier(text_at(own, "operationId").unwrap_or(&format!("get {path}"))), |name| {
            self.names.contains(name)
        });
        let mut text = comment(&format!("GET {path}"));
        text.extend(params.notes.iter().chain(&response.notes).map(|note| comment(note)));
        text += &format!("[upstream.{}.tool.{name}]\neffect = \"read\"\n", writing::key(self.upstream));
        let description = text_at(own, "summary").or(text_at(own, "description"));
        text.extend(description.map(|text| entry(&["description"], &sentence(text).into())));
        text.extend(params.declared.iter().map(|(name, param)| entry(&["params", name], param)));
        text += &entry(&["request", "path"], &params.path.into());
        text.extend(params.query.iter().map(|(key, value)| entry(&["request", "query", key], value)));
        let request =
            [("rows", response.rows.map(Value::from)), ("fields", Some(response.fields)), ("page", response.page)];
        text.extend(request.iter().filter_map(|(key, value)| Some(entry(&["request", key], value.as_ref()?))));
        loads(&format!("{}{text}", self.head)).map_err(|why| format!("{} would not load: {why}", quoted(&name)))?;
        self.names.insert(name);
        self.tools.push(text);
        Ok(())
    }

    fn text(&self) -> String {
        let left_out = self.left_out.iter().map(|(what, why)| comment(&format!("  {what}: {why}")));
        let end = (!self.left_out.is_empty()).then(|| comment("Left out:") + &left_out.collect::<String>());
        [&self.head].into_iter().chain(&self.tools).chain(&end).map(String::as_str).collect::<Vec<_>>().join("\n")
    }
}
