//! One declared tool: its manifest entry joined with its pinned definition.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use toml::Spanned;

use super::data::ToolData;
use super::{Method, forgotten};
use crate::manifest::{self, Effect, Manifest, Quorum, TargetKind};
use crate::schema::Schema;
use crate::schema::adjust::Adjustment;
use crate::schema::field::{Field, Step};
use crate::schema::mirror::{Mirrored, mirrored};
use crate::schema::shape::Shape;
use crate::scope::MAX_TARGETS;
use crate::scope::relayed::file_path;
use crate::source::File;
use crate::text::{quoted, suggestion};
use crate::{Declared, Lock, Problem, Problems};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const SOURCE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Tool {
    /// `upstream.tool`.
    pub id: Arc<str>,
    pub upstream: String,
    /// The name that its upstream knows.
    pub own_name: String,
    /// The name that MCP clients are shown.
    pub name: String,
    pub method: Method,
    pub effect: Effect,
    pub category: Option<String>,
    /// Who must agree to every call.
    pub approval: Option<Quorum>,
    pub in_process: bool,
    /// What callgate itself runs, for a source's tool.
    pub runs: Option<Declared>,
    pub timeout: Duration,
    pub(crate) adjustments: Vec<Adjustment>,
    pub(crate) range: Option<manifest::Range>,
    pub(crate) index: usize,
    pub(crate) span: Range<usize>,
    pub(crate) schema: Schema,
    pub keeps_result: bool,
    pub(crate) data: ToolData,
    output: OnceLock<Option<jsonschema::Validator>>,
    pub(crate) remote_paths: bool,
    pub(crate) declared: Vec<TargetField>,
    pub(crate) plain: Vec<Field>,
    works_in: Vec<Field>,
    pub(crate) takes_in: Vec<Field>,
    /// Arguments that look like paths and are not declared: they are kept from callgate's own files all the same.
    suspected: OnceLock<Vec<TargetField>>,
    definition: Value,
    fingerprint: OnceLock<u64>,
    mirrored: OnceLock<Option<Vec<Mirrored>>>,
}

#[derive(Debug)]
pub(crate) struct TargetField {
    pub field: Field,
    pub kind: TargetKind,
    pub declared: bool,
}

pub(super) fn compile_all(file: File<'_>, manifest: &Manifest, lock: &Lock, problems: &mut Problems) -> Vec<Tool> {
    let mut tools = Vec::new();
    for (upstream_name, upstream) in &manifest.upstream {
        let relayed =
            Method::ALL.iter().filter(|method| method.relay().is_some_and(|relay| upstream.relay.contains(&relay)));
        let relayed: Vec<_> =
            relayed.map(|method| (Spanned::new(upstream_name.span(), method.to_string()), *method)).collect();
        let read = manifest::Tool::plain_read();
        let mut declared: Vec<_> = upstream.tool.iter().map(|(name, entry)| (name, entry, Method::CallTool)).collect();
        // Clients see tools in the server's own order.
        let pinned = lock.tools.get(upstream_name.get_ref()).into_iter().flat_map(serde_json::Map::keys);
        let order: foldhash::HashMap<_, _> = pinned.zip(0_usize..).collect();
        declared.sort_by_key(|(name, ..)| order.get(name.get_ref()).copied());
        for entry in declared.into_iter().chain(relayed.iter().map(|(name, method)| (name, &read, *method))) {
            match Tool::compile(file, (upstream_name.get_ref(), upstream), entry, lock, tools.len()) {
                Ok(tool) => tools.push(tool),
                Err(problem) => problems.push(problem),
            }
        }
    }
    tools
}

impl Tool {
    fn compile(
        file: File<'_>,
        (upstream_name, upstream): (&str, &manifest::Upstream),
        (name, entry, method): (&Spanned<String>, &manifest::Tool, Method),
        lock: &Lock,
        index: usize,
    ) -> Result<Self, Problem> {
        let id = format!("{upstream_name}.{name}", name = name.get_ref());
        let runs = Declared::compile(file, upstream, name, entry)?;
        let is_own = upstream.in_process || runs.is_some();
        let mut definition = match lock.definition(upstream_name, name.get_ref()).filter(|pinned| pinned.is_object()) {
            Some(_) if method != Method::CallTool => {
                return Err(file.problem(name.span(), format!("{} is both a tool and a relayed read", quoted(&id))));
            }
            None if method != Method::CallTool => json!({ "inputSchema": method.schema() }),
            _ if let Some(runs) = &runs => runs.definition(entry),
            _ if upstream.in_process => json!({ "inputSchema": { "type": "object", "properties": {} } }),
            Some(pinned) => pinned.clone(),
            None => {
                return Err(file
                    .problem(name.span(), format!("{} is not pinned", quoted(&id)))
                    .help("run `callgate pin`"));
            }
        };
        if let (Some(description), Some(members)) = (&entry.description, definition.as_object_mut()) {
            members.insert("description".into(), description.as_str().into());
        }
        let pinned = definition.get_mut("inputSchema").map(Value::take).filter(|schema| !schema.is_null());
        let mut schema = Schema::new(pinned.unwrap_or_else(|| json!({ "type": "object" })));
        let locate = |schema: &Schema, text: &Spanned<String>| locate(file, schema.shape(), text);
        let param = |text: &Spanned<String>| {
            if is_own { Ok(Field::parse(text.get_ref())) } else { locate(&schema, text) }
        };
        let params = entry.params.keys().map(param).collect::<Result<Vec<_>, _>>()?;
        let mut adjustments = Vec::new();
        for (field, (text, param)) in params.iter().zip(&entry.params) {
            let is_time =
                entry.range.iter().any(|range| [&range.get_ref().from, &range.get_ref().to].contains(&text.get_ref()));
            let adjustment =
                schema.tighten(field, param, runs.is_some() && !is_time).and_then(|()| Adjustment::of(field, param));
            adjustments.extend(adjustment.map_err(|fault| file.problem(text.span(), fault))?);
        }
        for (range, name) in
            entry.range.iter().flat_map(|range| [(range, &range.get_ref().from), (range, &range.get_ref().to)])
        {
            if schema.shape().member(name).is_none_or(|member| !member.shape.text) {
                let problem =
                    file.problem(range.span(), format!("this tool has no argument {} that takes text", quoted(name)));
                return Err(problem.help(suggestion(name, schema.shape().names())));
            }
        }
        let fields =
            |list: &manifest::List| list.iter().map(|text| locate(&schema, text)).collect::<Result<Vec<_>, _>>();
        let target = |(text, kind): (_, &TargetKind)| {
            Ok(TargetField { field: locate(&schema, text)?, kind: *kind, declared: true })
        };
        Ok(Self {
            id: id.into(),
            upstream: upstream_name.to_owned(),
            own_name: name.get_ref().clone(),
            name: format!("{}{}", upstream.prefix, name.get_ref()),
            effect: entry.effect,
            category: entry.category.clone(),
            approval: match &entry.approval {
                Some(consent) => consent.0.clone(),
                None => (entry.effect.is_high_impact() || upstream.writes).then(Quorum::default),
            },
            in_process: upstream.in_process,
            timeout: entry
                .timeout
                .or(upstream.timeout)
                .map_or(if runs.is_some() { SOURCE_TIMEOUT } else { DEFAULT_TIMEOUT }, |span| span.0),
            runs,
            adjustments,
            range: entry.range.as_ref().map(|range| range.get_ref().clone()),
            index,
            span: name.span(),
            keeps_result: entry.keep_result,
            data: ToolData::compile(file, upstream, name, entry)?,
            output: OnceLock::new(),
            remote_paths: upstream.paths_are_remote() || upstream.source_kind().is_some(),
            declared: entry.targets.iter().map(target).collect::<Result<_, Problem>>()?,
            plain: fields(&entry.plain)?,
            works_in: fields(&entry.works_in)?,
            takes_in: fields(&entry.takes_in)?,
            suspected: OnceLock::new(),
            schema,
            definition,
            fingerprint: OnceLock::new(),
            mirrored: OnceLock::new(),
            method,
        })
    }

    /// The pinned definition as a client is shown it: under `name`, with the tightened schema.
    pub fn definition(&self, name: &str) -> Value {
        let mut definition = self.definition.clone();
        if let Some(members) = definition.as_object_mut() {
            members.insert("name".into(), name.into());
            members.insert("inputSchema".into(), self.schema.shown().clone());
        }
        definition
    }

    /// Differs between two tools that a client would be shown differently.
    pub fn fingerprint(&self) -> u64 {
        *self.fingerprint.get_or_init(|| foldhash::quality::FixedState::default().hash_one(self.definition(&self.name)))
    }

    /// The arguments that also travel as HTTP headers. Nothing if the schema's marks are not valid.
    pub fn mirrored(&self) -> Option<&[Mirrored]> {
        self.mirrored.get_or_init(|| mirrored(self.schema.shown())).as_deref()
    }

    /// Whether a result's structured content fits the output schema, formats included, as some clients insist.
    pub(crate) fn fits_output(&self, result: &str) -> bool {
        let schema =
            self.output.get_or_init(|| crate::schema::compile_with(self.definition.get("outputSchema")?, true).ok());
        let content = || crate::json::parse_result(result).ok()?.get_mut("structuredContent").map(Value::take);
        schema.as_ref().is_none_or(|schema| content().is_none_or(|content| schema.is_valid(&content)))
    }

    /// Whether it is a read that callgate itself can run.
    pub fn only_reads(&self) -> bool {
        self.effect == Effect::Read && !self.in_process && self.runs.as_ref().is_none_or(|runs| !runs.writes)
    }

    pub fn is_usable(&self) -> bool {
        self.schema.validators().is_ok()
    }

    /// The paths on this machine that a call names, which the gateway must resolve before [`crate::inspect`].
    pub fn local_paths(&self, arguments: &Value) -> Vec<String> {
        if matches!(self.method, Method::ReadResource | Method::Subscribe) && !self.remote_paths {
            return arguments.get("uri").and_then(Value::as_str).and_then(file_path).into_iter().collect();
        }
        let mut fields = self.target_fields().filter(|target| target.kind == TargetKind::Path).peekable();
        if self.remote_paths || fields.peek().is_none() {
            return Vec::new();
        }
        let arguments = self.with_target_defaults(arguments);
        let values =
            fields.flat_map(|target| target.field.values(&arguments, self.schema.shape().cut).unwrap_or_default());
        values.filter_map(|(_, value)| value.as_str().map(str::to_owned)).take(MAX_TARGETS).collect()
    }

    pub(crate) fn target_fields(&self) -> impl Iterator<Item = &TargetField> {
        let suspect = || {
            let paths = forgotten::undeclared(self).filter(|(_, kind)| *kind == TargetKind::Path && !self.remote_paths);
            paths.map(|(field, kind)| TargetField { field, kind, declared: false }).collect()
        };
        self.declared.iter().chain(self.suspected.get_or_init(suspect))
    }

    /// A target that is left out stands for its default, which must be judged like any other value.
    pub(crate) fn with_target_defaults<'a>(&self, arguments: &'a Value) -> Cow<'a, Value> {
        let mut arguments = Cow::Borrowed(arguments);
        for key in self.declared.iter().filter_map(|target| target.field.keys().next()) {
            let default = self.schema.shape().member(key).and_then(|member| member.shape.default.as_ref());
            if let Some(default) = default.filter(|default| !default.is_null() && *default != "")
                && arguments.get(key).is_none_or(Value::is_null)
                && let Some(members) = arguments.to_mut().as_object_mut()
            {
                members.insert(key.to_owned(), default.clone());
            }
        }
        arguments
    }

    /// Whether a link that this field names is itself what the tool acts on: it deletes it, or may move it.
    pub(crate) fn acts_on_links(&self) -> bool {
        let paths = self.declared.iter().filter(|target| target.kind == TargetKind::Path);
        self.effect == Effect::Delete || (self.effect == Effect::Write && paths.count() > 1)
    }

    /// Whether the server's own annotations say that this tool writes.
    pub(crate) fn hints_at_writing(&self) -> bool {
        self.definition.pointer("/annotations/readOnlyHint") == Some(&Value::Bool(false))
    }

    /// The folder that a call names to work in.
    pub(crate) fn working_folder<'a>(&'a self, arguments: &'a Value) -> Option<&'a str> {
        let is_one = |field: &&Field| {
            forgotten::is_working_folder(field) || self.works_in.iter().any(|own| own.keys().eq(field.keys()))
        };
        let mut fields = self
            .declared
            .iter()
            .filter(|target| target.kind == TargetKind::Path)
            .map(|target| &target.field)
            .filter(is_one);
        fields
            .find_map(|field| field.values(arguments, false).ok()?.first()?.1.as_str())
            .filter(|folder| !folder.is_empty())
    }

    /// Whether a call could move, replace, delete or give away a folder that this field names.
    pub(crate) fn displaces(&self, target: &TargetField) -> bool {
        let listed = || self.works_in.iter().any(|field| field.keys().eq(target.field.keys()));
        match self.effect {
            // A guessed `path` of a tool that has nothing to do with files is more likely a route or a key.
            _ if !target.declared && !forgotten::is_about_files(self) => false,
            Effect::Read => false,
            Effect::Write | Effect::Execute => !(listed() || forgotten::is_working_folder(&target.field)),
            Effect::Delete | Effect::Send => !listed(),
        }
    }
}

/// Finds a field that the manifest names in a tool's schema.
fn locate(file: File<'_>, root: &Shape, text: &Spanned<String>) -> Result<Field, Problem> {
    if root.member(text.get_ref()).is_some() {
        return Ok(Field(vec![Step::Key(text.get_ref().clone())]));
    }
    let field = Field::parse(text.get_ref());
    let mut shape = root;
    for step in &field.0 {
        let (next, help) = match step {
            Step::Key(key) if shape.items.is_some() => (None, format!("this is a list: write `[].{key}`")),
            Step::Key(key) => (shape.member(key).map(|member| &member.shape), suggestion(key, shape.names())),
            Step::Each => (shape.items.as_deref(), "`[]` follows only an argument that is a list".to_owned()),
        };
        let free_form = |record: &crate::schema::shape::Record| {
            record.open || !record.patterns.is_empty() || (record.fields.is_empty() && !std::ptr::eq(shape, root))
        };
        match next {
            Some(next) => shape = next,
            None if shape.is_unknown() || shape.record.as_ref().is_some_and(free_form) => break,
            None => {
                return Err(file
                    .problem(text.span(), format!("this tool has no argument {}", quoted(text.get_ref())))
                    .help(help));
            }
        }
    }
    Ok(field)
}
