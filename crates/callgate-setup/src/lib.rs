//! What `init` and `hook` know of editors: where their settings are, how their hooks speak, and how a first bundle is
//! drafted from their servers' tools. Nothing here does I/O.

pub mod classify;
pub mod draft;
mod editors;
pub mod hook;
mod server;
mod settings;

use callgate_policy::text::is_among;

pub use editors::{Editor, Folders, Place};
pub use server::Server;
pub use settings::Settings;

/// The upstream of editors' built-in tools, and the agent that all editors share so that they share their session.
pub const EDITOR: &str = "editor";
