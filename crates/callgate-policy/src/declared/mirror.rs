//! Checks a mirror at load: what is copied, and that a scope survives the copy.

use callgate_sql::Analysis;

use super::{Entry, statement};
use crate::Problem;
use crate::manifest::{Mirror, RowScope, Upstream};
use crate::source::File;
use crate::text::{quoted, suggestion};

pub(crate) fn check(file: File<'_>, upstream: &Upstream) -> Result<(), Problem> {
    for (name, table) in upstream.mirror.iter().flat_map(|mirror| &mirror.table) {
        let problem =
            |what: &str| file.problem(name.span(), format!("the mirrored table {} {what}", quoted(name.get_ref())));
        let plain = name.get_ref().chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
        if !plain || name.get_ref().is_empty() || name.get_ref().starts_with("sqlite_") {
            return Err(problem("has a name that would need quotes").help("use a-z, 0-9 and `_`"));
        }
        if table.scope.as_ref().is_some_and(|scope| scope.column.is_none() || scope.setting.is_some()) {
            return Err(problem("must name its scope's `column`, and no `setting`")
                .help("row-level security does not survive a copy"));
        }
        let takes_names = match (&table.statement, &table.request, upstream.source_dialect()) {
            (Some(text), None, Some(dialect)) => {
                statement::compile(file, text, upstream, dialect)?.0.slots().count() > 0
            }
            (None, Some(request), None) => {
                let column = table.scope.as_ref().and_then(|scope| scope.column.as_deref());
                request.get_ref().check(upstream, column).map_err(|fault| file.problem(request.span(), fault))?;
                !request.get_ref().names().is_empty()
            }
            (.., Some(_)) => return Err(problem("needs a `statement`, and no `request`")),
            (.., None) => return Err(problem("needs a `request`, and no `statement`")),
        };
        if takes_names {
            return Err(problem("has a parameter, and no caller to fill it"));
        }
    }
    Ok(())
}

/// A tool takes on the scope of the tables that it reads, which show it no other rows.
pub(super) fn scope(entry: Entry<'_>, mirror: &Mirror, analysis: &Analysis) -> Result<Option<RowScope>, Problem> {
    let (mut scope, mut filtered) = (entry.tool.scope.clone(), false);
    for name in &analysis.tables {
        let Some(table) = mirror.table.get(name.to_lowercase().as_str()) else {
            let help = suggestion(name, mirror.table.keys().map(|name| name.get_ref().as_str()));
            return Err(entry.problem(&format!("reads {}, which is not mirrored", quoted(name)), help));
        };
        let Some(RowScope { attribute, .. }) = &table.scope else { continue };
        let own = scope.get_or_insert_with(|| RowScope { attribute: attribute.clone(), column: None, setting: None });
        entry.unless(own.attribute != *attribute, "is scoped by two attributes", "a tool and its tables share one")?;
        filtered = true;
    }
    let help = "give the mirrored table a `scope`, so that it is filtered before any count";
    entry.unless(scope.is_some() && !filtered, "is scoped, and reads no scoped table of the mirror", help)?;
    Ok(scope)
}
