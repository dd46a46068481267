//! Compares what two bundles would show of one result.

use callgate_ledger::record::{Outcome, Status};
use callgate_policy::{Bundle, Reason, ResultFindings, Tool};

use super::report::Change;
use super::world::EARLIER;

/// One side's treatment of a result.
pub(super) struct Shown<'a> {
    pub bundle: &'a Bundle,
    pub tool: &'a Tool,
    pub sensitive: bool,
    /// Whether it is released, and else why not. Each is nothing where it cannot be told.
    pub verdict: Option<Result<(), Reason>>,
    pub found: Option<ResultFindings>,
}

impl Shown<'_> {
    pub fn word(&self) -> Option<String> {
        Some(match (self.verdict?, self.found.as_ref().and_then(|found| Some((found.rows, found.cut_from?)))) {
            (Err(reason), _) => format!("withheld ({reason})"),
            (Ok(()), Some((rows, total))) => format!("{rows} of {total} rows"),
            (Ok(()), None) => "released".to_owned(),
        })
    }

    /// How many rows it is cut to, with no cut as the most.
    fn rows(&self) -> Option<u64> {
        self.found.as_ref().map(|found| found.cut_from.map_or(u64::MAX, |_| found.rows))
    }
}

/// The change, its cause, and whether it is an unknown one that probably shows more.
pub(super) fn difference(before: &Shown<'_>, after: &Shown<'_>, recorded: &Outcome) -> Option<(Change, String, bool)> {
    let (old, new) = (before.tool.caps_when(before.sensitive), after.tool.caps_when(after.sensitive));
    let looser = new.0 > old.0 || new.1 > old.1;
    let more_rows = match before.rows().zip(after.rows()).filter(|_| before.tool.runs.is_none()) {
        Some((before, after)) => after.cmp(&before),
        None => (looser && recorded.status == Status::Cut).cmp(&false),
    };
    let (change, cause) = match (before.verdict, after.verdict, unmasked(before, after, &recorded.findings)) {
        (_, None | Some(Ok(())), Some(class)) => (Change::Unmasked, format!("the class {class}")),
        (Some(Ok(())), None | Some(Ok(())), _) if more_rows.is_gt() => {
            (Change::Released, "cut to more rows, or not at all".into())
        }
        (None, ..) | (_, None, _) => (Change::Unknown, format!("whether its result is withheld: {EARLIER}")),
        (Some(Ok(())), Some(Err(reason)), _) => (Change::Withheld, reason.to_string()),
        (Some(Err(reason)), Some(Ok(())), _) => (Change::Released, reason.to_string()),
        (Some(Ok(())), _, _) if more_rows.is_lt() => (Change::Withheld, "cut to fewer rows".into()),
        _ => return None,
    };
    Some((change, cause, change == Change::Unknown && looser && matches!(before.verdict, Some(Err(_)))))
}

/// By the counts where both sides screened the same rows, and else by their settings.
fn unmasked<'a>(before: &'a Shown<'_>, after: &Shown<'_>, recorded: &'a ResultFindings) -> Option<&'a String> {
    let masked = &before.found.as_ref().unwrap_or(recorded).masked;
    match after.found.as_ref().filter(|_| before.rows() == after.rows()) {
        Some(found) => {
            masked.iter().find(|(class, count)| found.masked.get(*class) < Some(count)).map(|(class, _)| class)
        }
        None => masked.keys().find(|class| after.bundle.may_unmask(after.tool, (before.bundle, before.tool), class)),
    }
}
