//! Decides what a user is given: the model's words if they hold, and always the application's own notices.

use callgate_evidence::exchange::{Delivered, Draft, Lookup, Notice, Question, Standing, Verdict};
use callgate_policy::text::{clipped, is_hidden};
use callgate_policy::{Bundle, Method};
use icu_normalizer::ComposingNormalizerBorrowed;

use crate::ground::{self, Clock};
use crate::intent;
use crate::language::{Mishap, Phrases};

/// The longest answer that is checked. A longer one is no answer to a question.
pub(crate) const MAX_ANSWER_BYTES: usize = 32 << 10;

/// How many tools are named when none fits.
const MOST_OFFERED: usize = 8;

/// What the model ended with.
#[derive(Debug, Clone)]
pub(crate) enum Ending {
    Text(String),
    NoTool,
    CannotChange,
    Mishap(Mishap),
}

pub(crate) struct Situation<'a> {
    pub bundle: &'a Bundle,
    pub question: &'a Question,
    pub calls: &'a [Lookup],
    pub clock: Clock,
    /// The model asked for a tool whose name says that it changes something.
    pub tried_change: bool,
}

impl Situation<'_> {
    /// Also gives the model's words, if they are withheld.
    pub async fn conclude(&self, ending: &Ending) -> (Delivered, Option<Draft>) {
        let text = if let Ending::Text(text) = ending { Some(tidy(text)) } else { None };
        let (checked, calls, clock) = (text.clone().unwrap_or_default(), self.calls.to_vec(), self.clock.clone());
        let grounding = tokio::task::spawn_blocking(move || ground::check(&checked, &calls, &clock)).await;
        let (is_checked, grounding) = (grounding.is_ok(), grounding.unwrap_or_default());
        let has_data = self.calls.iter().any(Lookup::has_data);
        let verdict = match ending {
            Ending::CannotChange => Verdict::CannotChange,
            _ if intent::asks_for_change(&self.question.question) => Verdict::CannotChange,
            _ if text.as_deref().is_some_and(intent::claims_a_change) => Verdict::CannotChange,
            Ending::Mishap(_) => Verdict::Failed,
            // What the model says of an outage cannot be checked, and may be "all is well".
            _ if (0..self.calls.len()).any(|at| self.is_missing(at)) => Verdict::NoData,
            _ if !has_data && self.tried_change => Verdict::CannotChange,
            Ending::NoTool => Verdict::NoTool,
            _ if !has_data => Verdict::NoTool,
            _ if is_checked && grounding.unsupported.is_empty() => Verdict::Grounded,
            _ => Verdict::Ungrounded,
        };
        let notices = self.notices(verdict, ending);
        if verdict == Verdict::Grounded {
            return (Delivered { verdict, notices, answer: text, figures: grounding.figures }, None);
        }
        let draft = text.map(|text| Draft { text, unsupported: grounding.unsupported });
        (Delivered { verdict, notices, answer: None, figures: Vec::new() }, draft)
    }

    /// Whether a call to one of the caller's tools gave nothing, and no later one made up for it.
    fn is_missing(&self, at: usize) -> bool {
        let Some([call, later @ ..]) = self.calls.get(at..) else { return false };
        // Wrong arguments are the model's slip. An outage is made up for only by the very same call.
        let makes_up = |other: &Lookup| match call.status {
            Standing::Denied if call.reason.starts_with("schema-") => other.tool == call.tool,
            Standing::Failed => other.tool == call.tool && same_request(call, other),
            _ => false,
        };
        call.tool.is_some() && !call.has_data() && !later.iter().any(|other| other.has_data() && makes_up(other))
    }

    fn notices(&self, verdict: Verdict, ending: &Ending) -> Vec<Notice> {
        let (language, mut notices) = (self.question.language, Vec::new());
        let phrases = Phrases(language);
        let mut say = |kind: &str, text: Option<String>| {
            let notice =
                text.map(|text| Notice { kind: kind.to_owned(), text }).filter(|notice| !notices.contains(notice));
            notices.extend(notice);
        };
        let hint = self.bundle.manifest().assistant.as_ref().and_then(|assistant| assistant.hint(language));
        let lead = match (verdict, ending) {
            (Verdict::CannotChange, _) => Some(phrases.cannot_change(hint)),
            (_, Ending::Mishap(mishap)) => Some(phrases.mishap(*mishap)),
            (Verdict::NoTool, _) => Some(phrases.no_tool(&self.offered())),
            (Verdict::NoData, _) => Some(phrases.no_data().to_owned()),
            (Verdict::Ungrounded, _) => Some(phrases.withheld().to_owned()),
            (Verdict::Grounded | Verdict::Failed, _) => None,
        };
        say(verdict.as_str(), lead);
        say(Verdict::CannotChange.as_str(), self.tried_change.then(|| phrases.cannot_change(hint)));
        for (at, call) in self.calls.iter().enumerate() {
            if call.has_data() || call.tool.is_none() || self.is_missing(at) {
                // A stale copy may be cut or empty as well.
                let also = [(!call.complete, Standing::Cut), (call.rows.is_empty(), Standing::Empty)];
                let also = also.into_iter().filter(|(holds, _)| *holds && call.status == Standing::Stale);
                for status in [call.status].into_iter().chain(also.map(|(_, status)| status)) {
                    say(status.as_str(), phrases.standing(call, status));
                }
                say("narrowed", (!call.narrowed.is_empty()).then(|| phrases.narrowed(call)));
            }
        }
        notices
    }

    fn offered(&self) -> Vec<String> {
        let view = self.bundle.view(&self.question.caller, None);
        let reads = view.iter().flat_map(|view| view.granted(Method::CallTool)).filter(|tool| tool.only_reads());
        let described = reads.take(MOST_OFFERED).map(|tool| {
            let definition = tool.definition(&tool.name);
            let description = definition.get("description").and_then(serde_json::Value::as_str).unwrap_or(&tool.name);
            let first =
                description.trim().lines().next().and_then(|line| line.split(". ").next()).unwrap_or(&tool.name);
            clipped(first.trim_end_matches('.'), 100).into_owned()
        });
        described.collect()
    }
}

/// The ends of a period that is counted from now move between two tries.
fn same_request(one: &Lookup, other: &Lookup) -> bool {
    let time = |value: &serde_json::Value| value.as_str()?.parse::<jiff::Timestamp>().ok();
    let is_close = |one, other| {
        time(one).zip(time(other)).is_some_and(|(one, other)| one.duration_since(other).abs().as_mins() < 5)
    };
    one.arguments.len() == other.arguments.len()
        && one.arguments.iter().all(|(name, value)| {
            other.arguments.get(name).is_some_and(|their| their == value || is_close(value, their))
        })
}

/// Without what could reorder or hide a part of it, so that the text which is checked is the text which is read.
fn tidy(text: &str) -> String {
    let is_shown = |c: &char| !is_hidden(*c) || matches!(c, '\n' | '\t' | '\u{200c}' | '\u{200d}' | '\u{fe0f}');
    ComposingNormalizerBorrowed::new_nfc().normalize(text.trim()).chars().filter(is_shown).collect()
}
