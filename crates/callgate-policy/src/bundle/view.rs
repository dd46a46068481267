//! What one caller is shown of a bundle. Being listed allows nothing: every call is judged by itself.

use super::{Bundle, Method, Tool};
use crate::scope::Standing;
use crate::text::{quoted, suggestion};
use crate::{Caller, Refusal};

#[derive(Clone, Copy)]
pub struct View<'a> {
    bundle: &'a Bundle,
    standing: Standing<'a>,
    /// The one upstream that is served, if not all are.
    only: Option<&'a str>,
}

impl Bundle {
    /// Tells an operator why the bundle has no caller like this.
    pub fn check_caller(&self, caller: &Caller) -> Result<(), String> {
        let unknown = |what: &str, name: &str, help: String| format!("{what} {}; {help}", quoted(name));
        let names = self.agents().map(|agent| agent.name.as_str());
        let agent = self
            .agent(&caller.agent)
            .ok_or_else(|| unknown("the manifest has no agent", &caller.agent, suggestion(&caller.agent, names)))?;
        if let Some(task) = caller.task.as_ref().filter(|task| !agent.tasks.contains_key(*task)) {
            return Err(unknown("this agent has no task", task, suggestion(task, agent.task_names())));
        }
        if agent.require_user && caller.user.is_none() {
            return Err(unknown("`require_user` is set for agent", &caller.agent, "add --user".to_owned()));
        }
        Ok(())
    }

    pub fn view<'a>(&'a self, caller: &Caller, only: Option<&'a str>) -> Result<View<'a>, Refusal> {
        Ok(View { bundle: self, standing: Standing::of(self, caller)?, only })
    }
}

impl<'a> View<'a> {
    /// The caller's tools, or the relayed reads of one kind, one for each upstream.
    pub fn granted(self, method: Method) -> impl Iterator<Item = &'a Tool> {
        self.everything().filter(move |tool| tool.method == method)
    }

    pub fn everything(self) -> impl Iterator<Item = &'a Tool> {
        let reads_resources = self.standing.agent.scope.resources.is_some();
        let of_use =
            move |tool: &Tool| reads_resources || !matches!(tool.method, Method::ReadResource | Method::Subscribe);
        self.bundle.tools().iter().filter(move |tool| {
            self.standing.has(tool) && of_use(tool) && self.only.is_none_or(|name| name == tool.upstream)
        })
    }

    /// The relayed reads of one kind, granted or not.
    pub fn relayed_anywhere(self, method: Method) -> impl Iterator<Item = &'a Tool> {
        self.bundle
            .tools()
            .iter()
            .filter(move |tool| tool.method == method && self.only.is_none_or(|name| name == tool.upstream))
    }

    pub fn shows_resource(self, uri: &str) -> bool {
        self.standing.check_resource(uri).is_ok()
    }

    pub fn shows_template(self, template: &str) -> bool {
        self.standing.may_fill(template)
    }

    pub fn shows_prompt(self, name: &str) -> bool {
        self.standing.check_prompt(name).is_ok()
    }
}
