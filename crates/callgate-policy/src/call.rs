//! The inputs of a decision: who calls what, and what the gateway found out beforehand.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Kept, json};

/// Who is calling. It comes from a credential or the command line, never from a request.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub agent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.agent)?;
        self.user.iter().try_for_each(|user| write!(f, ", user {user}"))?;
        self.task.iter().try_for_each(|task| write!(f, ", task {task}"))
    }
}

/// A user's attributes, such as `sites`, each with its values.
pub type Attributes = BTreeMap<String, Vec<Value>>;

/// How a request names its tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolRef {
    /// `upstream.tool`.
    Id(String),
    /// The name that MCP clients are shown.
    Name(String),
    /// A relayed read, such as `upstream.resources/read`.
    Relay(String),
}

impl ToolRef {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Id(text) | Self::Name(text) | Self::Relay(text) => text,
        }
    }
}

/// One request to run a tool, as it arrived.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub caller: Arc<Caller>,
    pub tool: ToolRef,
    #[serde(deserialize_with = "json::exact")]
    pub arguments: Value,
    /// The request's other members, such as `_meta`. They are recorded and passed on.
    #[serde(default, skip_serializing_if = "Map::is_empty", deserialize_with = "json::exact_map")]
    pub envelope: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Claims::is_empty")]
    pub claims: Claims,
}

impl Call {
    /// Absent arguments read as `{}`.
    pub fn new(caller: Arc<Caller>, tool: ToolRef, arguments: Option<Value>) -> Self {
        let arguments = arguments.filter(|value| !value.is_null()).unwrap_or_else(|| Value::Object(Map::new()));
        Self { caller, tool, arguments, envelope: Map::new(), claims: Claims::default() }
    }
}

/// What a request says about itself. It is recorded and checked, and grants nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claims {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub elevated: bool,
    /// The question that it serves, which the gateway has found to be its caller's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    /// It gives up every tool that is no read, as the assistant does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_reads: bool,
}

impl Claims {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the gateway looked up in the outside world for one call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The upstream now defines this tool differently from the lock.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub definition_changed: bool,
    /// The caller has as many calls under way in this process as it may.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub crowded: bool,
    /// The caller will run the tool itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delegated: bool,
    /// This is a later round of a request that has been charged already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
    /// When the call came, for a tool with a time range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received_ms: Option<i64>,
    /// What the credential says of its user.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: Attributes,
    /// The request for approval that the call has been waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<String>,
    /// The placeholders in the arguments that are this caller's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub placeholders: BTreeMap<String, Kept>,
    /// What each pattern in a shell script matches.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub matches: crate::Matches,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swept: Option<crate::Swept>,
    /// Each path argument, as written, and where it leads or why that cannot be told.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, Result<ResolvedPath, String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolvedPath {
    /// Absolute, with no dot segment and no link.
    pub real: String,
    /// The other names that the same file had on the way, one for each link followed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Where the last component itself lives, if it is a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub folder: bool,
}

impl ResolvedPath {
    /// Where an absolute path leads if it is a file and holds no link.
    pub fn without_links(path: &str) -> Self {
        Self { real: crate::scope::paths::normalise(path), aliases: Vec::new(), link: None, folder: false }
    }
}

/// The time of a decision. The zone's offset is recorded with it, so a replay does not depend on a zone database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub unix_ms: i64,
    pub offset_s: i32,
}
