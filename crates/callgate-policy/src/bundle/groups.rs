//! Finds approvals that the groups they name could not give.

use super::Bundle;
use crate::text::quoted;
use crate::{Problem, Problems};

/// Returns warnings. A group with no members is no fault on a laptop, where one person answers for every group.
pub(super) fn check(bundle: &Bundle, problems: &mut Problems) -> Vec<Problem> {
    let (manifest, own, mut warnings) = (&bundle.manifest, bundle.site.manifest.as_str(), Vec::new());
    let of_tools = bundle.tools().iter().filter_map(|tool| Some((tool.approval.as_ref()?, own, tool.span.clone())));
    for (quorum, file, span) in of_tools.chain(bundle.rules.quorums()) {
        let Some(group) = quorum.group.as_ref().or(manifest.approvals.group.as_ref()) else { continue };
        if manifest.provider_groups().contains(group) {
            continue;
        }
        let (members, text) =
            (manifest.members(group).count(), bundle.source.rules.get(file).unwrap_or(&bundle.source.manifest));
        let problem = |message: String| {
            Problem::new(file, text, span, message).help("add it to `groups` in a [user.NAME] table, or in [oidc]")
        };
        if quorum.needs_tokens() && members < quorum.approvers.get().into() {
            problems.push(problem(format!("this needs {quorum}, and the group has {members}")));
        } else if members == 0 && !manifest.user.is_empty() {
            warnings.push(problem(format!(
                "group {} has no members, so only whoever holds the keys can approve",
                quoted(group)
            )));
        }
    }
    warnings
}
