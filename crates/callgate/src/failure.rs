//! How a command ends.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use callgate_policy::Problems;
use serde_json::json;

/// What a check that ran to its end came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Something,
}

impl Found {
    pub fn when(found: bool) -> Self {
        if found { Self::Something } else { Self::Nothing }
    }
}

/// Bad usage or input.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Bundle(#[from] Problems),
    #[error(transparent)]
    Gateway(callgate_gateway::Error),
    #[error(transparent)]
    Ledger(#[from] callgate_ledger::Error),
    #[error(transparent)]
    History(#[from] callgate_evidence::HistoryError),
    #[error(transparent)]
    Assistant(#[from] callgate_assistant::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<callgate_gateway::Error> for Failure {
    fn from(error: callgate_gateway::Error) -> Self {
        match error {
            callgate_gateway::Error::Bundle(problems) => Self::Bundle(problems),
            other => Self::Gateway(other),
        }
    }
}

impl Failure {
    pub fn report(&self, json: bool) -> ExitCode {
        // A reader such as `head` has had enough.
        let broken_pipe = matches!(self, Self::Io(error) | Self::Ledger(callgate_ledger::Error::Io(error)) if error.kind() == ErrorKind::BrokenPipe);
        let problems = if let Self::Bundle(problems) = self { problems.0.as_slice() } else { &[] };
        let mut errors = std::io::stderr();
        drop(match problems {
            _ if broken_pipe => Ok(()),
            [] => writeln!(errors, "error: {self}"),
            problems => problems.iter().try_for_each(|problem| writeln!(errors, "error: {problem}\n")),
        });
        if json && !broken_pipe {
            drop(writeln!(
                std::io::stdout(),
                "{}",
                json!({ "ok": false, "error": self.to_string(), "problems": problems })
            ));
        }
        ExitCode::from(2)
    }
}

/// `println!` that returns an error instead of panicking when the reader has gone.
macro_rules! say {
    ($($argument:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($argument)*)))
    };
}
pub(crate) use say;

/// "1 tool", "2 tools".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or_default();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
