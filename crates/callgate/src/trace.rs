//! The parts from which decisions and requests are shown in a terminal.

use std::io::IsTerminal;

use callgate_policy::text::{clipped, visible};
use callgate_policy::{Gate, Trace, Verdict};

use crate::failure::say;

/// `schema pass > scope DENY > policy - > approval - > record pass`
pub fn line(trace: Trace, recorded: bool) -> String {
    let step = |gate: &Gate| {
        let verdict = if *gate == Gate::Record && recorded { Some(Verdict::Pass) } else { trace.verdict(*gate) };
        let shown = match verdict {
            Some(Verdict::Pass) => paint("32", "pass"),
            Some(Verdict::Ask) => paint("33", "ASK"),
            Some(Verdict::Deny) => paint("1;31", "DENY"),
            None => "-".to_owned(),
        };
        format!("{gate} {shown}")
    };
    Gate::ALL.iter().map(step).collect::<Vec<_>>().join(" > ")
}

/// In a colour or weight of the terminal's, if the output is one.
pub fn paint(code: &str, text: &str) -> String {
    let plain = !std::io::stdout().is_terminal() || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if plain { text.to_owned() } else { format!("\x1b[{code}m{text}\x1b[0m") }
}

/// One labelled line, unless the value is empty.
pub fn row(label: &str, value: &str) -> std::io::Result<()> {
    if value.is_empty() { Ok(()) } else { say!("  {label:14} {}", visible(&clipped(value, 4000))) }
}
