//! What people do to the gate: answering requests for approval, and steering callers. Each act is a signed record.

pub(crate) mod approvals;
pub(crate) mod callers;
pub(crate) mod controls;
pub(crate) mod erasing;
mod operators;
mod visits;
mod votes;

pub use self::approvals::Approval;
pub use self::callers::CallerState;
pub use self::controls::{Control, Freeze};
pub use self::operators::{Operator, OperatorToken, Via};
pub use self::votes::Choice;
pub use callgate_policy::manifest::Role;
