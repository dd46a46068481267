//! The log on a real SQLite file.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod ending;
mod proving;
mod removing;
mod rig;
mod story;
mod tampering;
mod writing;
