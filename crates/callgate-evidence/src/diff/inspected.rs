//! A recorded call inspected under another bundle, with a guess in place of each fact that was never gathered.

use std::sync::Arc;

use callgate_ledger::Payload;
use callgate_policy::manifest::List;
use callgate_policy::{
    Bundle, Call, Facts, Findings, Reason, ResolvedPath, Tool, absolute_path, inspect, placeholders_in,
};

const NO_PATHS: &str = "its paths were never resolved";
const NO_PLACEHOLDERS: &str = "its placeholders were never looked up";
const NO_LINKS: &str = "a link lies in what is newly granted, and whether the grant is that link was never looked up";
const NO_SWEEP: &str = "the folder that it takes in was looked through only for what was excluded then";
const NO_CROWD: &str = "how many calls were under way was not recorded";

pub(super) struct Inspected {
    pub bundle: Arc<Bundle>,
    /// This is the bundle that made the recorded decision, so nothing was inspected again.
    pub is_recorded: bool,
    /// Where they differ from the recorded ones.
    facts: Option<Facts>,
    findings: Option<Findings>,
    /// What is guessed, and the refusal that the truth might bring.
    pub gap: Option<(&'static str, Reason)>,
}

impl Inspected {
    pub fn new(bundle: &Arc<Bundle>, recorded: &Bundle, payload: &Payload<'_>, same_evaluator: bool) -> Self {
        let is_recorded = same_evaluator && bundle.digest() == recorded.digest();
        let mut inspected = Self { bundle: Arc::clone(bundle), is_recorded, facts: None, findings: None, gap: None };
        if !is_recorded {
            bundle.granted_tool(&payload.call).into_iter().for_each(|tool| inspected.guess(tool, recorded, payload));
            inspected.findings = Some(inspect(bundle, &payload.call, inspected.facts(payload)));
            inspected.doubt_links(recorded, payload);
        }
        inspected
    }

    pub fn facts<'a>(&'a self, payload: &'a Payload<'_>) -> &'a Facts {
        self.facts.as_ref().unwrap_or(&payload.facts)
    }

    pub fn findings<'a>(&'a self, payload: &'a Payload<'_>) -> &'a Findings {
        self.findings.as_ref().unwrap_or(&payload.findings)
    }

    /// A new entry in `paths` may itself be a link, which the recorded site never followed.
    fn doubt_links(&mut self, recorded: &Bundle, payload: &Payload<'_>) {
        let is_outside =
            |findings: &Findings| findings.scope.as_ref().is_some_and(|refusal| refusal.reason == Reason::ScopePath);
        let is_linked = |path: &Result<ResolvedPath, String>| path.as_ref().is_ok_and(|path| !path.aliases.is_empty());
        if !is_outside(self.findings(payload)) || !payload.facts.paths.values().any(is_linked) {
            return;
        }
        let mut facts = self.facts(payload).clone();
        facts.paths.iter_mut().for_each(|(written, path)| *path = by_text(written, &self.bundle));
        let findings = inspect(&self.bundle, &payload.call, &facts);
        if findings.scope.is_none() && inspect(recorded, &payload.call, &facts).scope.is_some() {
            (self.facts, self.findings, self.gap) = (Some(facts), Some(findings), Some((NO_LINKS, Reason::ScopePath)));
        }
    }

    fn guess(&mut self, tool: &Tool, recorded: &Bundle, Payload { call, facts, now, .. }: &Payload<'_>) {
        let Self { bundle, facts: guessed, gap, .. } = self;
        let mut change = |change: &dyn Fn(&mut Facts)| change(guessed.get_or_insert_with(|| facts.as_ref().clone()));
        // A definition is pinned anew from its server, so the server is taken to agree with it.
        let pinned = |bundle: &Bundle| bundle.lock().definition(&tool.upstream, &tool.own_name).cloned();
        if facts.definition_changed && pinned(bundle) != pinned(recorded) {
            change(&|facts| facts.definition_changed = false);
        }
        let concurrency = |bundle: &Bundle| bundle.agent(&call.caller.agent).map(|agent| agent.concurrency);
        if facts.crowded && concurrency(bundle) > concurrency(recorded) {
            change(&|facts| facts.crowded = false);
            *gap = Some((NO_CROWD, Reason::ScopeConcurrency));
        }
        if recorded.granted_tool(call).is_none() && !placeholders_in(&call.arguments).is_empty() {
            *gap = Some((NO_PLACEHOLDERS, Reason::DlpPlaceholder));
        }
        if tool.reads_clock() && facts.received_ms.is_none() {
            change(&|facts| facts.received_ms = Some(now.unix_ms));
        }
        let prepared = tool.prepared(
            bundle,
            &call.arguments,
            &Facts {
                received_ms: Some(now.unix_ms),
                placeholders: facts.placeholders.clone(),
                delegated: facts.delegated,
                ..Facts::default()
            },
        );
        let scripts = prepared.iter().flat_map(|(arguments, _)| tool.scripts(arguments));
        let touched = Vec::from_iter(scripts.flat_map(|script| callgate_policy::touches(&script, &facts.matches)));
        let is_folder = |path| facts.paths.get(path).is_some_and(|path| path.as_ref().is_ok_and(|path| path.folder));
        if touched.iter().any(|touch| touch.sweep.is_some() && is_folder(&touch.path))
            && paths(bundle, call) != paths(recorded, call)
        {
            change(&|facts| facts.swept = None);
            *gap = Some((NO_SWEEP, Reason::ScopePath));
        }
        let touched = touched.into_iter().filter(|touch| touch.is_sure).map(|touch| touch.path);
        for path in prepared.iter().flat_map(|(arguments, _)| tool.local_paths(arguments)).chain(touched) {
            if !facts.paths.contains_key(&path) {
                change(&|facts| drop(facts.paths.insert(path.clone(), by_text(&path, bundle))));
                *gap = Some((NO_PATHS, Reason::ScopePath));
            }
        }
    }
}

/// The lists of the call's agent and of its task, as they are written.
fn paths<'a>(bundle: &'a Bundle, call: &Call) -> Option<[Option<&'a List>; 2]> {
    let agent = bundle.manifest().agent.get(call.caller.agent.as_str())?;
    let task = call.caller.task.as_ref().and_then(|task| agent.task.get(task.as_str()));
    Some([agent.paths.as_ref(), task.and_then(|task| task.paths.as_ref())])
}

fn by_text(path: &str, bundle: &Bundle) -> Result<ResolvedPath, String> {
    absolute_path(path, bundle.site()).map(|real| ResolvedPath::without_links(&real))
}
