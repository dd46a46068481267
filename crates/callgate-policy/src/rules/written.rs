//! A rule as its author wrote it, for telling when it changed.

use crate::{Problems, Source};

impl Source {
    /// The text of the rule with this id, annotations included.
    pub fn rule_text(&self, id: &str) -> Option<&str> {
        let rule = super::parse::all(self, &mut Problems::default()).into_iter().find(|rule| *rule.id == *id)?;
        self.rules.get(&rule.file)?.get(rule.span)
    }
}
