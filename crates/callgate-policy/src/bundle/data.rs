//! The data gate's settings, compiled: the detectors, and each tool's limits and exceptions.

use std::collections::BTreeSet;

use callgate_detect::{CLASSES, Detector};
use callgate_sql::Settings;
use toml::Spanned;

use crate::Problem;
use crate::manifest::{self, Budget, Exception, Exceptions, Label, Manifest, TargetKind};
use crate::source::File;
use crate::text::{quoted, suggestion};

const DEFAULT_MAX_ROWS: u64 = 100;
const DEFAULT_MAX_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub(crate) struct ToolData {
    pub returns: BTreeSet<Label>,
    pub accepts: Vec<Exception>,
    pub reveals: Vec<Exception>,
    /// A session that holds both labels needs approval for this tool.
    pub is_outlet: bool,
    pub speaks_sql: bool,
    pub sql: Option<Settings>,
    /// Whether each cap holds for every result, and not only for those from sensitive tables.
    pub caps_rows: bool,
    pub caps_bytes: bool,
    pub max_rows: u64,
    pub max_bytes: u64,
    pub budget: Budget,
}

impl ToolData {
    pub fn compile(
        file: File<'_>,
        upstream: &manifest::Upstream,
        name: &Spanned<String>,
        entry: &manifest::Tool,
    ) -> Result<Self, Problem> {
        let max_rows = entry.max_rows.or(upstream.max_rows).map_or(DEFAULT_MAX_ROWS, Into::into);
        let takes_sql = entry.targets.values().any(|kind| *kind == TargetKind::Sql);
        if takes_sql && upstream.dialect().is_none() {
            let problem = file.problem(name.span(), "this tool takes SQL, and its upstream does not say which kind");
            return Err(problem.help("set `sql_dialect = \"postgres\"`, \"sqlite\" or \"mysql\" on the upstream"));
        }
        let settings = |dialect| upstream.sql_settings(dialect, max_rows);
        let plain = |exceptions: &Exceptions| exceptions.iter().map(|exception| exception.get_ref().clone()).collect();
        let leaves =
            entry.effect == manifest::Effect::Send || (upstream.public && entry.effect != manifest::Effect::Read);
        Ok(Self {
            returns: upstream.returns.union(&entry.returns).copied().collect(),
            accepts: plain(&entry.accepts),
            reveals: plain(&entry.reveals),
            is_outlet: leaves && entry.flow_approval != Some(false),
            speaks_sql: upstream.sql_dialect.is_some() && upstream.source_kind().is_none(),
            sql: upstream.dialect().filter(|_| takes_sql).map(settings),
            caps_rows: entry.max_rows.is_some(),
            caps_bytes: entry.max_bytes.is_some(),
            max_rows,
            max_bytes: entry.max_bytes.or(upstream.max_bytes).map_or(DEFAULT_MAX_BYTES, Into::into),
            budget: upstream.budget,
        })
    }
}

impl manifest::Upstream {
    pub(crate) fn sql_settings(&self, dialect: callgate_sql::Dialect, max_rows: u64) -> Settings {
        Settings {
            dialect,
            functions: self.sql_functions.iter().map(|function| function.get_ref().clone()).collect(),
            sensitive_tables: self.sensitive_tables.clone(),
            restricted_columns: self.restricted_columns.clone(),
            max_rows,
        }
    }
}

impl Manifest {
    /// The built-in detectors and the operator's own. `name` and `text` are the manifest's, for pointing at a fault.
    pub fn detector(&self, name: &str, text: &str) -> Result<Detector, Problem> {
        let (file, detect) = (File { name, text }, &self.detect);
        let legal = |class: &str| {
            !class.is_empty()
                && class.len() <= 32
                && class.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        };
        if let Some(class) = detect.patterns.keys().chain(detect.fields.keys()).find(|class| !legal(class.get_ref())) {
            return Err(file
                .problem(class.span(), "this is no name for a class of data")
                .help("use up to 32 of a-z, 0-9, `-` and `_`"));
        }
        let patterns: Vec<_> =
            detect.patterns.iter().map(|(class, pattern)| (class.get_ref().clone(), pattern.clone())).collect();
        let fields = detect
            .fields
            .iter()
            .flat_map(|(class, names)| names.iter().map(|name| (class.get_ref().clone(), name.clone())));
        Detector::new(&patterns, &fields.collect::<Vec<_>>()).map_err(|fault| {
            let faulty = detect
                .patterns
                .keys()
                .zip(&patterns)
                .find(|(_, one)| Detector::new(std::slice::from_ref(one), &[]).is_err());
            file.problem(faulty.map(|(class, _)| class.span()).unwrap_or_default(), fault)
        })
    }

    pub fn classes(&self) -> impl Iterator<Item = &str> + Clone {
        let own = self.detect.patterns.keys().chain(self.detect.fields.keys()).map(|class| class.get_ref().as_str());
        CLASSES.iter().map(|(class, _)| *class).chain(own)
    }

    /// Names that must exist, and settings that would protect nothing.
    pub(super) fn check_data(&self, file: File<'_>) -> Result<(), Problem> {
        for (name, upstream) in &self.upstream {
            let exceptions = upstream.tool.values().flat_map(|tool| tool.accepts.iter().chain(&tool.reveals));
            for exception in exceptions {
                let class = &exception.get_ref().class;
                if !self.classes().any(|known| known == class) {
                    return Err(file
                        .problem(exception.span(), format!("unknown class {}", quoted(class)))
                        .help(suggestion(class, self.classes())));
                }
            }
            let never = |function: &&Spanned<String>| {
                upstream.dialect().is_some_and(|dialect| callgate_sql::never_allowed(dialect, function.get_ref()))
            };
            if let Some(function) = upstream.sql_functions.iter().find(never) {
                return Err(file.problem(
                    function.span(),
                    "this function reads tables or files that no analysis can see, so it cannot be allowed",
                ));
            }
            let sees_tables = upstream
                .tool
                .values()
                .flat_map(|tool| tool.targets.values())
                .any(|kind| matches!(kind, TargetKind::Sql | TargetKind::Table));
            let guards_tables = !upstream.sensitive_tables.is_empty() || !upstream.restricted_columns.is_empty();
            crate::declared::check_mirror(file, upstream)?;
            self.check_account(file, name, upstream)?;
            if guards_tables && !sees_tables && upstream.tool.values().all(|tool| tool.statement.is_none()) {
                let problem = file.problem(
                    name.span(),
                    "this upstream has sensitive tables or restricted columns, and no tool whose SQL is checked",
                );
                return Err(problem.help("add `targets = { sql = \"sql\" }` to the tool that takes it"));
            }
        }
        Ok(())
    }
}
