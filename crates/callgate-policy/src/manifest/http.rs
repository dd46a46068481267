//! The manifest's settings for HTTP sources.

use serde::{Deserialize, Serialize};

use super::Upstream;

/// A tool's or a mirrored table's `request`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub path: String,
}

impl Request {
    /// The names of the parameters that it takes.
    pub fn names(&self) -> Vec<String> {
        self.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned())).collect()
    }

    /// Says why this request could not be sent to its source. `column` is the one that rows are scoped by.
    pub(crate) fn check(&self, _upstream: &Upstream, _column: Option<&str>) -> Result<(), String> {
        self.path.starts_with('/').then_some(()).ok_or_else(|| "a `path` starts with `/`".to_owned())
    }
}
