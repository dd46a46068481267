//! One module for each command.

pub mod allow;
pub mod approvals;
pub mod check;
pub mod console;
pub mod controls;
pub mod diff;
pub mod doctor;
pub mod drafts;
pub mod learn;
pub mod lines;
pub mod log;
pub mod login;
pub mod mirror;
pub mod operator;
pub mod pin;
pub mod removal;
pub mod replay;
pub mod risk;
pub mod rules;
pub mod scan;
pub mod search;
pub mod serve;
mod show;
mod status;
pub mod test;
pub mod token;
pub mod verify;
