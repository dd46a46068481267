//! The bounds that keep a hostile text from exhausting the stack or the clock.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::Unreadable;

/// The longest text that is analysed.
pub const MAX_BYTES: usize = 256 * 1024;
/// The deepest nesting of expressions and queries. A chain such as `a OR b OR c` is one level.
pub const MAX_DEPTH: usize = 100;
/// The most tokens other than literals and commas. Each can add a level to a parser's own tree.
pub(crate) const MAX_JOINTS: usize = 20_000;
/// The most tables in scope at once, since each column is looked up in all of them.
pub(crate) const MAX_SOURCES: usize = 200;

/// Runs a parser that recurses without a limit of its own, on a stack of at least `bytes`. Only pages that are
/// touched cost memory.
pub(crate) fn contain<T>(bytes: usize, parse: impl FnOnce() -> Result<T, Unreadable>) -> Result<T, Unreadable> {
    // The parsers assert their invariants, and a text that breaks one must still get an answer.
    catch_unwind(AssertUnwindSafe(|| stacker::maybe_grow(bytes, bytes, parse)))
        .unwrap_or_else(|_| Err(Unreadable::unsupported("a construct")))
}

pub(crate) fn check_sources(count: usize) -> Result<(), Unreadable> {
    if count > MAX_SOURCES { Err(Unreadable::TooDeep) } else { Ok(()) }
}

/// How far down a lowering is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Depth(usize);

impl Depth {
    pub(crate) fn deeper(self) -> Result<Self, Unreadable> {
        if self.0 < MAX_DEPTH { Ok(Self(self.0 + 1)) } else { Err(Unreadable::TooDeep) }
    }
}
