//! The pure gates, on bundles made in memory.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod approval;
mod data;
mod declared;
mod edges;
mod json;
mod loading;
mod rig;
mod risk;
mod rules;
mod schema;
mod scope;
