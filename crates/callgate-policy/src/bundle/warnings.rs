//! What loads, and is probably not what its author meant.

use super::Bundle;
use crate::Problem;
use crate::manifest::Effect;
use crate::text::quoted;

pub(super) fn find(bundle: &Bundle) -> Vec<Problem> {
    let (file, mut warnings) = (bundle.file(), Vec::new());
    for tool in bundle.tools() {
        if let Err(fault) = tool.schema.validators() {
            let message = format!("{} is switched off, because its schema cannot be used: {fault}", quoted(&tool.id));
            warnings.push(file.problem(tool.span.clone(), message));
        }
        if tool.effect == Effect::Read && tool.hints_at_writing() {
            warnings.push(file.problem(
                tool.span.clone(),
                format!("{} is declared a read, and its server says that it writes", quoted(&tool.id)),
            ));
        }
    }
    for (name, entry) in &bundle.manifest.agent {
        let exclusions: Vec<_> =
            entry.paths.iter().flatten().filter(|pattern| pattern.get_ref().trim().starts_with('!')).collect();
        let list = bundle.agent(name.get_ref()).and_then(|agent| agent.scope.paths.as_ref());
        for pattern in list.into_iter().flat_map(|list| list.idle_exclusions()).filter_map(|at| exclusions.get(at)) {
            let problem = file.problem(pattern.span(), "this excludes nothing that is granted");
            warnings
                .push(problem.help("a pattern starts in the bundle's folder; put `**/` first to match at any depth"));
        }
    }
    for (name, text) in bundle.source.rules.iter().filter(|(name, _)| !bundle.lock.rule_files.contains(*name)) {
        let problem =
            Problem::new(name, text, 0..0, "the lock does not name this file, so its loss would go unnoticed");
        warnings.push(problem.without_excerpt().help("run `callgate pin`"));
    }
    warnings
}
