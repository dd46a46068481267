//! What can be found in the log, and proved from it alone.

mod activations;
pub mod cases;
pub mod diff;
pub mod draft;
pub mod exchange;
mod explain;
pub mod history;
mod recorded;
mod replay;
mod traffic;
pub mod usage;

use activations::{Activations, Active};
pub use explain::{describe_outcome, remedy};
pub use history::{Bucket, Error as HistoryError, History, Hit, Point, Query, RuleChange, Tallies, Tally, parse_time};
pub use recorded::{Finder, Gaps, Recorded, Wanted};
pub use replay::{Difference, Replay, Report};
pub use traffic::{Coverage, Holder, Selection};
