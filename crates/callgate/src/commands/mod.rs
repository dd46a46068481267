//! One module for each command.

pub mod check;
pub mod lines;
pub mod log;
pub mod login;
pub mod pin;
pub mod replay;
pub mod scan;
pub mod search;
pub mod serve;
mod show;
pub mod token;
