//! Exceptions that are written in Cedar: an `unless` on a rule that stops the call, or a `permit` for it.

use callgate_policy::text::quoted;
use callgate_policy::{Reason, RuleKind, RuleOutline, Source, Tool};

use super::{Judged, condition};

impl Judged<'_> {
    /// Last first, so that an edit moves no rule that is still to be edited.
    pub fn stopping_rules(&self) -> impl Iterator<Item = RuleOutline<'_>> {
        let kind = if self.decision.reason() == Reason::PolicyForbid { RuleKind::Forbid } else { RuleKind::Approval };
        let matched = |id: &str| self.decision.rules.iter().any(|rule| **rule == *id);
        self.bundle.outline().rev().filter(move |rule| rule.kind == kind && matched(rule.id))
    }

    /// The tests of the agent and of the tool.
    fn head(&self, tool: &Tool) -> [String; 2] {
        let agent = condition::string(&self.recorded.payload.call.caller.agent);
        [format!("principal == Agent::{agent}"), format!("action == Action::{}", condition::string(&tool.id))]
    }

    pub fn except(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let mut lifted = Vec::new();
        for rule in self.stopping_rules() {
            let terms = condition::like(&self.bundle, &self.recorded.payload.call, &self.findings, &rule.reads())?;
            let terms = [vec![self.head(tool).join(" && ")], terms].concat().join(" &&\n    ");
            let end = rule.span().start + rule.text.rfind(';').unwrap_or(rule.text.len());
            let text = source.rules.get_mut(rule.file).ok_or("its rule file is missing")?;
            text.insert_str(end, &format!("\nunless {{\n    {terms}\n}}"));
            lifted.push(format!("an exception from rule {} for calls like this one", quoted(rule.id)));
        }
        Ok(lifted)
    }

    pub fn permit(&self, tool: &Tool, source: &mut Source) -> Result<Vec<String>, String> {
        let terms = condition::like(&self.bundle, &self.recorded.payload.call, &self.findings, &[])?;
        let when =
            if terms.is_empty() { String::new() } else { format!("\nwhen {{\n    {}\n}}", terms.join(" &&\n    ")) };
        let file = self.bundle.outline().rev().find(|rule| rule.kind == RuleKind::Permit).map(|rule| rule.file);
        let (_, text) = (source.rules.iter_mut().find(|(name, _)| file.is_none_or(|file| file == *name)))
            .ok_or("there is no rule file")?;
        let (id, head) = (format!("allow-{}", self.recorded.id), self.head(tool).join(", "));
        let gap = if text.ends_with('\n') { "\n" } else { "\n\n" };
        text.push_str(&format!("{gap}@id({})\npermit ({head}, resource){when};\n", condition::string(&id)));
        Ok(vec![format!("a rule {} that permits calls like this one", quoted(&id))])
    }
}
