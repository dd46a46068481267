//! What can be proved from the log alone.

mod replay;

pub use replay::{Difference, Replay, Report};
