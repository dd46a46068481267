//! Screens a result before a caller sees it: cuts it to size, masks what the detectors find, and checks that it still
//! fits its schema.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use callgate_detect::{Group, Hit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::placeholders::{Masked, placeholder};
use super::rows::cut_result;
use crate::manifest::Exception;
use crate::{Bundle, Reason, Refusal, Tool, json};

/// Each must be stored before the result is released.
const MAX_PLACEHOLDERS: usize = 100_000;

/// What screening needs besides the result.
pub struct Screening<'a> {
    /// With none, as for a notification, nothing is cut and no exception applies.
    pub tool: Option<&'a Tool>,
    /// The call named a sensitive table.
    pub sensitive: bool,
    /// Values that the caller has only ever seen masked, and that could come back without the context that gave them away.
    pub known: &'a [Masked],
    /// A tag that is the same for the same class and value, and says nothing about them.
    pub tag: &'a dyn Fn(&str, &str) -> String,
}

/// What was found in a result. It is part of the outcome's record, so its fields are in sorted order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultFindings {
    /// The size of a capped result as it is released.
    #[serde(skip_serializing_if = "is_zero")]
    pub bytes: u64,
    /// How many rows there were, if it was cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_from: Option<u64>,
    /// A secret or an identity number was let through.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exposes: bool,
    /// How many values of each class were masked.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub masked: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub revealed: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub rows: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl ResultFindings {
    /// Whether the result may be released only once its outcome is on disk.
    pub fn changes_state(&self) -> bool {
        self.sensitive || self.exposes || !self.masked.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Screened {
    /// The JSON to release, if it differs from what came.
    pub changed: Option<String>,
    pub findings: ResultFindings,
    /// By placeholder.
    pub issued: BTreeMap<String, Masked>,
}

/// A refusal's message says why the result is withheld.
pub fn screen(bundle: &Bundle, how: &Screening<'_>, result: &str) -> Result<Screened, Refusal> {
    let mut screened = Screened::default();
    screened.findings.sensitive = how.sensitive;
    let mut text = Cow::Borrowed(result);
    if let Some(tool) = how.tool.filter(|tool| how.sensitive || tool.data.always_capped) {
        text = cap(tool, result, &mut screened.findings)?;
    }
    let mut masker = Masker { bundle, how, screened, shown: BTreeSet::new() };
    masker.find_shown(&text)?;
    for step in [Masker::mask_json, Masker::mask_known, Masker::mask_blobs] {
        text = step(&mut masker, &text)?.map_or(text, Cow::Owned);
    }
    if masker.screened.issued.len() > MAX_PLACEHOLDERS {
        return Err(Refusal::new(
            Reason::DlpOversize,
            format!("it holds more than {MAX_PLACEHOLDERS} values to mask. Ask for less"),
        ));
    }
    let Cow::Owned(text) = text else { return Ok(masker.screened) };
    if how.tool.is_some_and(|tool| !tool.fits_output(&text) && tool.fits_output(result)) {
        let classes = crate::text::listed(masker.screened.findings.masked.keys());
        let message = format!(
            "once it is cut and its protected values are masked (classes: {classes}), it no longer fits the tool's output schema. Ask for other fields"
        );
        return Err(Refusal::new(Reason::DlpSchema, message));
    }
    Ok(Screened { changed: Some(text), ..masker.screened })
}

fn unreadable(fault: impl std::fmt::Display) -> Refusal {
    Refusal::new(Reason::DlpUnreadable, format!("it cannot be inspected: {fault}"))
}

/// Fewer rows are kept where the allowed number is too many bytes.
fn cap<'a>(tool: &Tool, result: &'a str, findings: &mut ResultFindings) -> Result<Cow<'a, str>, Refusal> {
    let mut value = json::parse_result(result).map_err(unreadable)?;
    let (mut most, max_bytes) = (usize::try_from(tool.data.max_rows).unwrap_or(usize::MAX), tool.data.max_bytes);
    let total = cut_result(&mut value, most);
    let mut text = if total > most { Cow::Owned(value.to_string()) } else { Cow::Borrowed(result) };
    while text.len() as u64 > max_bytes {
        most = most.min(total) / 2;
        if most == 0 {
            return Err(Refusal::new(
                Reason::DlpOversize,
                format!("even one row is more than {max_bytes} bytes. Ask for fewer or shorter columns"),
            ));
        }
        cut_result(&mut value, most);
        text = value.to_string().into();
    }
    (findings.rows, findings.bytes, findings.cut_from) =
        (total.min(most) as u64, text.len() as u64, (total > most).then_some(total as u64));
    Ok(text)
}

struct Masker<'a> {
    bundle: &'a Bundle,
    how: &'a Screening<'a>,
    screened: Screened,
    /// Values in fields that are revealed. They are revealed in the result's other copies too.
    shown: BTreeSet<String>,
}

impl Masker<'_> {
    fn reveals(&self) -> &[Exception] {
        self.how.tool.map_or(&[], |tool| &tool.data.reveals)
    }

    fn find_shown(&mut self, text: &str) -> Result<(), Refusal> {
        if self.reveals().iter().any(|exception| exception.field.is_some()) {
            let mut shown = BTreeSet::new();
            let note = &mut |hit: Hit<'_>| {
                shown.extend(
                    self.reveals()
                        .iter()
                        .any(|exception| exception.covers(hit.class, hit.path))
                        .then(|| hit.value.to_owned()),
                );
                None
            };
            self.bundle.detector.scan_json(text, note).map_err(unreadable)?;
            self.shown = shown;
        }
        Ok(())
    }

    fn mask_json(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        self.bundle
            .detector
            .scan_json(text, &mut |hit| if is_structure(hit.path) { None } else { self.mask(&hit) })
            .map_err(unreadable)
    }

    fn mask(&mut self, hit: &Hit<'_>) -> Option<String> {
        if self.shown.contains(hit.value)
            || self.reveals().iter().any(|exception| exception.covers(hit.class, hit.path))
        {
            self.screened.findings.revealed.insert(hit.class.to_owned());
            self.screened.findings.exposes |= matches!(hit.group, Group::Identity | Group::Secret);
            return None;
        }
        Some(self.issue(Masked {
            class: hit.class.to_owned(),
            value: hit.value.to_owned(),
            was_number: hit.was_number,
        }))
    }

    fn issue(&mut self, masked: Masked) -> String {
        let placeholder = placeholder(&masked.class, &(self.how.tag)(&masked.class, &masked.value));
        if !self.screened.issued.contains_key(&placeholder) && self.screened.issued.len() <= MAX_PLACEHOLDERS {
            *self.screened.findings.masked.entry(masked.class.clone()).or_default() += 1;
            self.screened.issued.insert(placeholder.clone(), masked);
        }
        placeholder
    }

    /// A value that needs its context to be found, such as a password, is masked wherever else it stands too.
    fn mask_known(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        if self.how.known.is_empty() && self.screened.issued.is_empty() {
            return Ok(None);
        }
        let hidden = |masked: &&Masked| {
            masked.value.len() >= 6
                && !self.shown.contains(&masked.value)
                && !self.reveals().iter().any(|exception| exception.covers(&masked.class, &[]))
        };
        let known: Vec<_> = self
            .how
            .known
            .iter()
            .chain(self.screened.issued.values().filter(|masked| masked.class != "email"))
            .filter(hidden)
            .cloned()
            .collect();
        let Some(finder) = super::echoes::Echoes::new(&known, text) else { return Ok(None) };
        let mut value = json::parse_result(text).map_err(unreadable)?;
        Ok(finder.mask(&mut value, &mut Vec::new(), &mut |masked| self.issue(masked)).then(|| value.to_string()))
    }

    /// An embedded resource may carry text in base64.
    fn mask_blobs(&mut self, text: &str) -> Result<Option<String>, Refusal> {
        if memchr::memmem::find(text.as_bytes(), b"\"blob\"").is_none() {
            return Ok(None);
        }
        let (mut value, mut changed) = (json::parse_result(text).map_err(unreadable)?, false);
        let lists =
            value.as_object_mut().into_iter().flat_map(|members| members.values_mut()).filter_map(Value::as_array_mut);
        for item in lists.flatten() {
            let pointer = ["/blob", "/resource/blob", "/content/resource/blob"]
                .into_iter()
                .find(|pointer| item.pointer(pointer).is_some());
            let Some(Value::String(blob)) = pointer.and_then(|pointer| item.pointer_mut(pointer)) else { continue };
            let Some(decoded) = STANDARD
                .decode(blob.replace(char::is_whitespace, ""))
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok())
            else {
                continue;
            };
            if let Some(masked) = self.bundle.detector.scan(&decoded, None, &mut |hit| self.mask(&hit)) {
                (*blob, changed) = (STANDARD.encode(masked), true);
            }
        }
        Ok(changed.then(|| value.to_string()))
    }
}

/// The parts of a message that are base64 or belong to the protocol, where a mask would only break it.
pub(super) fn is_structure<T: AsRef<str>>(path: &[T]) -> bool {
    let mut keys = path.iter().map(AsRef::as_ref);
    match (keys.next(), keys.next_back()) {
        (Some("content" | "contents" | "messages"), Some(last)) => {
            matches!(last, "data" | "blob" | "type" | "mimeType" | "role")
        }
        (Some("progressToken" | "progress" | "total" | "code"), None) => true,
        _ => false,
    }
}
