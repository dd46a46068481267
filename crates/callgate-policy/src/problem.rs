//! A fault in a bundle, with the place where it is and a way to mend it.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use crate::text::{clipped, visible};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub help: Option<String>,
    #[serde(skip)]
    excerpt: String,
    #[serde(skip)]
    width: usize,
}

impl Problem {
    /// `span` is a range of bytes in `text`, the content of `file`.
    pub fn new(file: &str, text: &str, span: Range<usize>, message: impl Into<String>) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let rest = after.lines().next().unwrap_or_default();
        Self {
            file: file.to_owned(),
            line: before.matches('\n').count() + 1,
            column: start.chars().count() + 1,
            message: message.into(),
            help: None,
            excerpt: format!("{start}{rest}").replace('\t', " "),
            width: rest.char_indices().take_while(|(at, _)| *at < span.len()).count(),
        }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// For a line that may hold a secret.
    #[must_use]
    pub fn without_excerpt(self) -> Self {
        Self { excerpt: String::new(), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 200;
        write!(f, "{}:{}:{}: {}", visible(&self.file), self.line, self.column, visible(&self.message))?;
        if !self.excerpt.trim().is_empty() && self.column < SHOWN {
            let marks = "^".repeat(self.width.clamp(1, SHOWN - self.column));
            write!(f, "\n    {}\n    {}{marks}", visible(&clipped(&self.excerpt, SHOWN)), " ".repeat(self.column - 1))?;
        }
        self.help.as_ref().map_or(Ok(()), |help| write!(f, "\n  help: {}", visible(help)))
    }
}

/// Everything that keeps a bundle from loading.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Several tools or agents can run into one fault; it is reported once.
    pub(crate) fn push(&mut self, problem: Problem) {
        if self.0.len() < 100 && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    pub(crate) fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for Problems {}
