//! What each activation of a bundle did to one rule.

use callgate_ledger::record::{Activation, Body};
use foldhash::HashMap;

use super::search::{Order, Scan};
use super::{History, Hit, Query, Result};

/// A rule's text on either side of an activation. The two differ.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleChange {
    pub before: Option<String>,
    pub after: Option<String>,
}

impl RuleChange {
    pub fn word(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        }
    }
}

pub(super) struct Revisions<'a> {
    history: &'a History,
    rule: String,
    /// By the bundle's digest.
    texts: HashMap<String, Option<String>>,
}

impl<'a> Revisions<'a> {
    pub fn new(history: &'a History, rule: String) -> Self {
        Self { history, rule, texts: HashMap::default() }
    }

    pub fn change_in(&mut self, activation: &Hit) -> Result<Option<RuleChange>> {
        let earlier = Query { kind: Some(Activation::KIND.into()), before: Some(activation.seq), ..Query::default() };
        let previous = Scan::new(self.history, &earlier, 0, Order::NewestFirst)?.next().transpose()?;
        let before = previous.map(|previous| self.text_in(&previous)).transpose()?.flatten();
        let after = self.text_in(activation)?;
        Ok((before != after).then_some(RuleChange { before, after }))
    }

    fn text_in(&mut self, activation: &Hit) -> Result<Option<String>> {
        let Some(Activation { digest, .. }) = activation.body_as() else { return Ok(None) };
        if let Some(text) = self.texts.get(&digest) {
            return Ok(text.clone());
        }
        let text = self.history.store.source(&digest)?.rule_text(&self.rule).map(str::to_owned);
        Ok(self.texts.entry(digest).or_insert(text).clone())
    }
}
