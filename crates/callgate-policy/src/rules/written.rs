//! A rule as its author wrote it, for telling when it changed.

use std::sync::Arc;

use crate::{Problems, Source};

impl Source {
    /// The text of the rule with this id, annotations included.
    pub fn rule_text(&self, id: &str) -> Option<&str> {
        self.rule_texts().into_iter().find(|(other, _)| **other == *id).map(|(_, text)| text)
    }

    /// Each rule's id and text, in the order of the rule files.
    pub fn rule_texts(&self) -> Vec<(Arc<str>, &str)> {
        let rules = super::parse::all(self, &mut Problems::default()).into_iter();
        rules.filter_map(|rule| Some((rule.id, self.rules.get(&rule.file)?.get(rule.span)?))).collect()
    }
}
