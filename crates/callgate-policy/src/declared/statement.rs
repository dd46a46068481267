//! Checks a fixed statement at load: that it is a read, and that no row or count in it escapes the user's scope.

use callgate_sql::{Analysis, Dialect, Template, analyse};
use toml::Spanned;

use super::Entry;
use crate::Problem;
use crate::manifest::{JsonType, RowScope, Upstream};
use crate::source::File;
use crate::text::{listed, quoted, words_of};

pub(super) fn compile(
    file: File<'_>,
    text: &Spanned<String>,
    upstream: &Upstream,
    dialect: Dialect,
) -> Result<(Template, Analysis), Problem> {
    let problem = |what: String| file.problem(text.span(), format!("this statement {what}"));
    let unreadable = |fault| problem(format!("cannot be parsed: {fault}"));
    let template = Template::parse(text.get_ref(), dialect).map_err(unreadable)?;
    let analysis =
        analyse(&template.bind(|_| vec![()]).0, &upstream.sql_settings(dialect, u64::MAX)).map_err(unreadable)?;
    match (&analysis.writes, upstream.writes) {
        (_, true)
            if !matches!(
                analysis.statement.as_str(),
                "insert" | "update" | "delete" | "merge" | "replace" | "call" | "select"
            ) =>
        {
            Err(problem(format!("is {}, which changes more than rows", quoted(&analysis.statement))))
        }
        (_, true) => Ok((template, analysis)),
        (Some(construct), _) => {
            Err(problem(format!("writes or may write ({construct})")).help("a source runs only reads"))
        }
        _ if !analysis.unlisted_functions.is_empty() => {
            let functions = listed(analysis.unlisted_functions.iter().map(|function| quoted(function)));
            Err(problem(format!("calls {functions}, which is not known to only read"))
                .help("if it does, add it to `sql_functions`"))
        }
        _ => match &analysis.restricted {
            Some(column) => Err(problem(format!("uses the restricted column {}", quoted(column)))),
            None => Ok((template, analysis)),
        },
    }
}

/// The scope that holds for a statement: its own, or that of the mirrored tables which it reads.
pub(super) fn scope(entry: Entry<'_>, template: &Template, analysis: &Analysis) -> Result<Option<RowScope>, Problem> {
    check_lists(entry, template)?;
    if let Some(mirror) = &entry.upstream.mirror {
        return super::mirror::scope(entry, mirror, analysis);
    }
    let Some(scope) = &entry.tool.scope else { return Ok(None) };
    let filters = scope.setting.is_some() || template.slots().any(|slot| slot.name == scope.attribute);
    let help =
        format!("add `AND {} IN (:{})` to its WHERE", scope.column.as_deref().unwrap_or("column"), scope.attribute);
    // Rows can be dropped afterwards, but not taken out of a total or a page.
    let words = words_of(entry.tool.statement.as_ref().map_or("", |text| text.get_ref()));
    let shapers =
        words.iter().filter(|word| ["select", "limit", "offset", "fetch", "join", "distinct"].contains(&word.as_str()));
    let is_plain = shapers.count() == 1 && analysis.functions.is_empty() && analysis.tables.len() == 1;
    let only_rows = scope.column.is_some() && is_plain && !entry.upstream.writes;
    entry.unless(!filters && !only_rows, "would count, page or change rows outside the user's scope", &help)?;
    Ok(Some(scope.clone()))
}

/// Anywhere but in `IN (…)`, a scope's list would be compared whole, and match nothing or fail.
fn check_lists(entry: Entry<'_>, template: &Template) -> Result<(), Problem> {
    let takes_arrays = entry.upstream.dialect() == Some(Dialect::Postgres);
    let is_list = |name: &str| {
        entry.tool.scope.as_ref().is_some_and(|scope| scope.attribute == name && !takes_arrays)
            || entry.tool.params.get(name).is_some_and(|param| param.r#type == Some(JsonType::Object))
    };
    match template.slots().find(|slot| !slot.spreads && is_list(&slot.name)) {
        Some(slot) => {
            let help = format!("write `IN (:{})` for a list; an object cannot be bound", slot.name);
            Err(entry.problem(&format!("binds {} as one value", quoted(&slot.name)), help))
        }
        None => Ok(()),
    }
}
