//! What can be found in the log, and proved from it alone.

mod activations;
pub mod diff;
mod explain;
pub mod history;
mod replay;

pub use activations::{Activations, Active};
pub use explain::{describe_outcome, remedy};
pub use history::{Bucket, Error as HistoryError, History, Hit, Point, Query, RuleChange, Tallies, Tally, parse_time};
pub use replay::{Difference, Replay, Report};
