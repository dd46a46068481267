//! A bundle compiled for judging calls.

mod agent;
mod data;
mod forgotten;
mod groups;
mod relayed;
mod tool;
mod view;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

use callgate_detect::Detector;
use foldhash::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::agent::Agent;
pub(crate) use self::agent::split_sign;
pub use self::forgotten::likely_targets;
pub use self::relayed::Method;
pub(crate) use self::tool::TargetField;
pub use self::tool::Tool;
pub use self::view::View;
use crate::manifest::{self, Manifest};
use crate::rules::Rules;
use crate::scope;
use crate::scope::protected::Protected;
use crate::source::File;
use crate::text::quoted;
use crate::{Call, LOCK_FILE, Lock, Moment, Problem, Problems, Site, Source, ToolRef};

#[derive(Debug)]
pub struct Bundle {
    source: Source,
    site: Site,
    digest: String,
    version: Arc<str>,
    manifest: Manifest,
    lock: Lock,
    zone: TimeZone,
    tools: Vec<Tool>,
    by_id: HashMap<String, usize>,
    by_name: HashMap<String, Vec<usize>>,
    agents: BTreeMap<String, Agent>,
    pub(crate) protected: Protected,
    pub(crate) rules: Rules,
    pub(crate) detector: Detector,
}

impl Bundle {
    /// Compiles a bundle at a site that is not surveyed yet: `real` follows the links in an absolute path.
    /// [`Bundle::validate`] must pass before the result may become active.
    pub fn survey(source: Source, site: Site, real: &dyn Fn(&str) -> String) -> Result<Self, Problems> {
        let mut links = BTreeMap::new();
        let mut bundle = Self::build(source, site, false, &mut |path| {
            links.entry(path.to_owned()).or_insert_with(|| real(path)).clone()
        })?;
        bundle.site.links = links.into_iter().filter(|(written, real)| written != real).collect();
        Ok(bundle)
    }

    /// Compiles a bundle exactly as it was when it was recorded.
    pub fn restore(source: Source, site: Site) -> Result<Self, Problems> {
        Self::build(source, site.clone(), false, &mut |path| site.real(path).to_owned())
    }

    /// The same for judging only an editor's built-in tools, which is quicker: other tools' own rules are not read.
    pub fn restore_for_hooks(source: Source, site: Site) -> Result<Self, Problems> {
        Self::build(source, site.clone(), true, &mut |path| site.real(path).to_owned())
    }

    fn build(
        source: Source,
        site: Site,
        for_hooks: bool,
        real: &mut dyn FnMut(&str) -> String,
    ) -> Result<Self, Problems> {
        let file = File { name: &site.manifest, text: &source.manifest };
        let manifest = Manifest::parse(file.name, file.text)?;
        manifest.check_data(file)?;
        let detector = manifest.detector(file.name, file.text)?;
        let lock = read_lock(&source)?;
        let mut problems = Problems::default();
        let zone = zone(file, &manifest).unwrap_or_else(|problem| {
            problems.push(problem);
            TimeZone::UTC
        });
        let tools = tool::compile_all(file, &manifest, &lock, &mut problems);
        // Without its tools, every agent and rule that names one would be reported too.
        let mut problems = problems.or(Problems::default())?;
        let agents = agent::compile_all(file, &manifest, &tools, &site, real, &mut problems);
        let is_foreign = |id: &str| {
            id.split_once('.')
                .and_then(|(name, _)| manifest.upstream.get(name))
                .is_some_and(|upstream| !upstream.editor)
        };
        let narrowed = for_hooks.then(|| crate::rules::without_rules_for(&source, &is_foreign));
        let rules = Rules::parse(narrowed.as_ref().unwrap_or(&source), tools.len(), for_hooks, &mut problems);
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for tool in tools.iter().filter(|tool| tool.method == Method::CallTool && !tool.in_process) {
            by_name.entry(tool.name.clone()).or_default().push(tool.index);
        }
        let digest = source.digest();
        problems.or(Self {
            version: digest.get(..16).unwrap_or_default().into(),
            digest,
            by_id: tools.iter().map(|tool| (tool.id.to_string(), tool.index)).collect(),
            by_name,
            protected: Protected::new(&source, &manifest, &site, real),
            source,
            site,
            manifest,
            lock,
            zone,
            tools,
            agents,
            rules,
            detector,
        })
    }

    /// The slower checks: the rules' types, and arguments that should have been declared as targets. Returns warnings.
    pub fn validate(&self) -> Result<Vec<Problem>, Problems> {
        let mut problems = Problems::default();
        forgotten::check(self, &mut problems);
        let mut warnings = self.rules.validate(self, &mut problems);
        warnings.extend(groups::check(self, &mut problems));
        warnings.extend(crate::declared::rights::check_attributes(self, &mut problems));
        warnings.extend(warnings::find(self));
        problems.or(warnings)
    }

    /// The policy version: the first 16 digits of [`Bundle::digest`].
    pub fn version(&self) -> &Arc<str> {
        &self.version
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn upstreams(&self) -> impl Iterator<Item = (&str, &manifest::Upstream)> {
        self.manifest.upstream.iter().map(|(name, upstream)| (name.get_ref().as_str(), upstream))
    }

    pub fn lock(&self) -> &Lock {
        &self.lock
    }

    pub fn detector(&self) -> &Detector {
        &self.detector
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    pub fn tool(&self, id: &str) -> Option<&Tool> {
        self.tools.get(*self.by_id.get(id)?)
    }

    pub(crate) fn tools_named(&self, name: &str) -> impl Iterator<Item = &Tool> {
        self.by_name.get(name).into_iter().flatten().filter_map(|index| self.tools.get(*index))
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> + Clone {
        self.agents.values()
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.get(name)
    }

    /// The stand-in for one kind of relayed read, if the upstream relays it.
    pub fn relayed(&self, upstream: &str, method: Method) -> Option<&Tool> {
        self.tool(&format!("{upstream}.{method}")).filter(|tool| tool.method == method)
    }

    /// Fails if an agent would see two tools under one name. Serving one upstream alone needs no such check.
    pub fn check_names(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for tool in self
            .tools
            .iter()
            .filter(|tool| self.by_name.get(&tool.name).is_some_and(|all| all.len() > 1 && all.contains(&tool.index)))
        {
            for agent in self.agents().filter(|agent| agent.scope.tools.contains(&tool.index)) {
                let Some(other) = self
                    .tools_named(&tool.name)
                    .find(|other| other.index < tool.index && agent.scope.tools.contains(&other.index))
                else {
                    continue;
                };
                let (agent, name) = (quoted(&agent.name), quoted(&tool.name));
                let message = format!(
                    "name collision: agent {agent} would see both {} and {} as {name}",
                    quoted(&other.id),
                    quoted(&tool.id)
                );
                let help = format!("add `prefix = \"{0}_\"` to [upstream.{0}]", tool.upstream);
                problems.push(self.file().problem(tool.span.clone(), message).help(help));
            }
        }
        problems.or(())
    }

    /// The tool that a call names, if its caller may use it.
    pub fn granted_tool(&self, call: &Call) -> Option<&Tool> {
        scope::grant(self, call).ok().map(|grant| grant.tool)
    }

    /// The tool that a call names, granted or not, for the record.
    pub fn named_tool(&self, call: &Call) -> Option<&Tool> {
        self.granted_tool(call).or_else(|| match &call.tool {
            ToolRef::Id(id) | ToolRef::Relay(id) => self.tool(id),
            ToolRef::Name(name) => self.tools_named(name).next(),
        })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn moment(&self, time: Timestamp) -> Moment {
        Moment { unix_ms: time.as_millisecond(), offset_s: self.zone.to_offset(time).seconds() }
    }

    pub(crate) fn file(&self) -> File<'_> {
        File { name: &self.site.manifest, text: &self.source.manifest }
    }
}

fn read_lock(source: &Source) -> Result<Lock, Problem> {
    let Some(text) = &source.lock else { return Ok(Lock::default()) };
    let lock = Lock::parse(text)?;
    let Some(missing) = lock.rule_files.iter().find(|name| !source.rules.contains_key(*name)) else { return Ok(lock) };
    let at = text.find(missing).unwrap_or_default();
    Err(Problem::new(LOCK_FILE, text, at..at + missing.len(), format!("the rule file {} is missing", quoted(missing)))
        .help("put it back, or run `callgate pin` if it was removed on purpose"))
}

fn zone(file: File<'_>, manifest: &Manifest) -> Result<TimeZone, Problem> {
    let Some(name) = &manifest.timezone else { return Ok(TimeZone::UTC) };
    TimeZone::get(name.get_ref()).map_err(|_| {
        file.problem(name.span(), format!("unknown time zone {}", quoted(name.get_ref())))
            .help("use a name from the IANA database, such as \"Europe/Warsaw\" or \"UTC\"")
    })
}
