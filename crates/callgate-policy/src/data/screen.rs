//! Screens a result before a caller sees it: cuts it to size, masks what the detectors find, and checks that it still
//! fits its schema.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::masker::Masker;
use super::placeholders::Masked;
use super::rows::cut_result;
use crate::{Bundle, Reason, Refusal, Tool, json};

/// A result that shows no rows in this many bytes has them in a form that is not known, and is charged by its size.
pub(crate) const BYTES_PER_ROW: u64 = 200;

/// Each must be stored before the result is released.
pub(super) const MAX_PLACEHOLDERS: usize = 100_000;

/// What screening needs besides the result.
pub struct Screening<'a> {
    /// With none, as for a notification, nothing is cut and no exception applies.
    pub tool: Option<&'a Tool>,
    /// The call named a sensitive table.
    pub sensitive: bool,
    /// Values that the caller has only ever seen masked, and that could come back without the context that gave them away.
    pub known: &'a [Masked],
    /// The columns of the query that may hold identity numbers.
    pub columns: &'a [String],
    /// A tag that is the same for the same class and value, and says nothing about them.
    pub tag: &'a dyn Fn(&str, &str) -> String,
}

/// What was found in a result. It is part of the outcome's record, so its fields are in sorted order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultFindings {
    /// The size of a capped result once it is cut.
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
    if how.tool.is_some_and(|tool| tool.runs.is_some()) {
        how.sensitive.then(|| count_own(result, &mut screened.findings)).transpose()?;
    } else if let Some(tool) = how.tool.filter(|tool| how.sensitive || tool.data.caps_rows || tool.data.caps_bytes) {
        text = cap(tool, result, &mut screened.findings)?;
    }
    let mut masker = Masker::new(bundle, how, screened);
    for step in Masker::STEPS {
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

pub fn unreadable(fault: impl std::fmt::Display) -> Refusal {
    Refusal::new(Reason::DlpUnreadable, format!("it cannot be inspected: {fault}"))
}

/// A source's result was capped as it was fetched, and says how many rows it has.
fn count_own(result: &str, findings: &mut ResultFindings) -> Result<(), Refusal> {
    #[derive(Deserialize)]
    struct Own {
        #[serde(rename = "structuredContent")]
        content: Counted,
    }
    #[derive(Deserialize)]
    struct Counted {
        row_count: Option<u64>,
    }
    let rows = serde_json::from_str::<Own>(result).map_err(unreadable)?.content.row_count;
    (findings.rows, findings.bytes) = rows.map_or((0, 0), |rows| (rows, result.len() as u64));
    Ok(())
}

/// Fewer rows are kept where the allowed number is too many bytes.
fn cap<'a>(tool: &Tool, result: &'a str, findings: &mut ResultFindings) -> Result<Cow<'a, str>, Refusal> {
    let mut value = json::parse_result(result).map_err(unreadable)?;
    let (most, max_bytes) = tool.caps_when(findings.sensitive);
    let mut most = usize::try_from(most).unwrap_or(usize::MAX);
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
    if total <= 2 && findings.bytes > 20 * BYTES_PER_ROW {
        findings.rows = findings.rows.max((findings.bytes / BYTES_PER_ROW).min(tool.data.budget.rows / 4));
    }
    Ok(text)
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
