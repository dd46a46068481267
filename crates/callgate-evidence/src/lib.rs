//! What can be found in the log, and proved from it alone.

pub mod history;
mod replay;

pub use history::{Bucket, Error as HistoryError, History, Hit, Point, Query, RuleChange, Tallies, Tally};
pub use replay::{Difference, Replay, Report};
