//! The binary from outside, in front of a server that notes everything that reaches it.
#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod approvals;
mod bad_input;
mod calls;
mod commands;
mod controls;
mod data;
mod diff;
mod durability;
mod example;
mod forecasts;
mod keeping;
mod mirror;
mod paths;
mod rig;
mod search;
mod sources;
mod tokens;
mod tuning;
mod upstream;
mod web;
