//! What to do about a refusal that has no narrow exception.

use callgate_policy::Reason as R;

use super::Judged;
use crate::explain::remedy_for;

impl Judged<'_> {
    pub fn advice(&self) -> String {
        let (agent, reason) = (&self.recorded.payload.call.caller.agent, self.decision.reason());
        let is_declared = self.bundle.named_tool(&self.recorded.payload.call).is_some();
        let advice = match reason {
            R::Allowed => "it needs none",
            R::ScopeProtected => "nothing lets a tool reach callgate's own files; have it use another path",
            R::ScopeTool if !is_declared => {
                "no such tool is declared; declare it with its effect, and run `callgate pin`"
            }
            R::ScopeCommand
            | R::ScopeTool
            | R::ScopePath
            | R::ScopeHost
            | R::ScopeEmail
            | R::ScopeName
            | R::ScopeTable => {
                "a `!` entry excludes it, and an exclusion wins over every grant; narrow that entry by hand if it is too wide"
            }
            R::SchemaInvalid | R::SchemaUndeclared | R::ScopeTarget | R::ScopeSqlUnreadable | R::DlpUnreadable => {
                "the arguments are at fault; the agent should correct them, unless a limit in `params` is too tight"
            }
            R::ScopeSqlWrite => "this tool only reads; declare another, with `effect = \"write\"`, for such statements",
            R::ScopeCaller => "the manifest has no such caller; add it, or issue a token for one that it has",
            R::PolicyError => "a rule fails for this call; correct the rule",
            R::ApprovalPending
                if let Some(shell) = self
                    .recorded
                    .payload
                    .findings
                    .shell
                    .as_ref()
                    .filter(|shell| !shell.unlisted.is_empty() && shell.doubts.is_empty()) =>
            {
                return format!(
                    "to let it run unasked, with any arguments, add {:?} to `commands` in [agent.{agent}]",
                    Vec::from_iter(&shell.unlisted)
                );
            }
            R::ApprovalPending => {
                "no rule asks, and the other reasons hold for every call; `callgate approvals approve ID --for 1h` covers these targets for a while"
            }
            _ => {
                return remedy_for(reason, agent, self.recorded.tool.as_deref())
                    .unwrap_or_else(|| "the agent should do as it was told, and call again".to_owned());
            }
        };
        advice.to_owned()
    }
}
