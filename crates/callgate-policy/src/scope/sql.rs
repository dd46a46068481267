//! SQL as a target: what a statement may do, and which tables it may name.

use callgate_sql::{Analysis, Dialect, Settings, analyse};

use super::Grant;
use super::lists::{self, Answer, List, Word};
use crate::manifest::Effect;
use crate::text::{listed, quoted};
use crate::{Reason, Refusal};

/// A refusal's message continues a sentence that starts with the field's name.
pub(super) fn read(text: &str, settings: Option<&Settings>) -> Result<Analysis, Refusal> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Refusal::new(
            Reason::ScopeSqlUnreadable,
            format!("cannot be parsed as one SQL statement: {why}. Correct it and call again."),
        )
    };
    analyse(text, settings.ok_or_else(|| unreadable(&"its dialect is not set"))?).map_err(|fault| unreadable(&fault))
}

pub(super) fn judge(grant: &Grant<'_>, analysis: &Analysis) -> Result<(), Refusal> {
    let (settings, scopes) = (grant.tool.data.sql.as_ref(), grant.standing.scopes());
    if grant.tool.effect == Effect::Read {
        if let Some(construct) = &analysis.writes {
            return Err(Refusal::new(
                Reason::ScopeSqlWrite,
                format!("writes or may write ({construct}), and this tool only reads. Send one SELECT."),
            ));
        }
        if !analysis.unlisted_functions.is_empty() {
            let functions = listed(analysis.unlisted_functions.iter().map(|function| quoted(function)));
            return Err(Refusal::new(
                Reason::ScopeSqlFunction,
                format!("calls {functions}, which is not known to only read. Do without it."),
            ));
        }
    }
    if grant.standing.agent.scope.tables.is_none() {
        return Err(Refusal::new(Reason::ScopeTarget, "is SQL, and you are granted no tables. Use another tool."));
    }
    let unlimited = scopes.clone().filter_map(|scope| scope.tables.as_ref()).all(List::is_everything)
        && settings
            .is_some_and(|settings| settings.sensitive_tables.is_empty() && settings.restricted_columns.is_empty());
    if analysis.opaque && !unlimited {
        return Err(Refusal::new(
            Reason::ScopeTable,
            "can reach tables that it does not name, so it cannot be checked. Use a plain statement.",
        ));
    }
    for table in &analysis.tables {
        let admits = |list: &List<Word>| list.admits_table(table, settings.map(|settings| settings.dialect));
        lists::admit(scopes.clone(), |scope| &scope.tables, table, admits)
            .map_err(|refusal| refusal.about("names a table that"))?;
    }
    Ok(())
}

impl List<Word> {
    fn is_everything(&self) -> bool {
        self.deny.is_empty() && self.allow.iter().any(|word| matches!(word, Word::Any))
    }

    /// A grant covers a table with or without the default schema. An exclusion covers it in any schema, and quoted.
    pub fn admits_table(&self, table: &str, dialect: Option<Dialect>) -> Answer {
        let other_name = other_name(table, dialect);
        let bare: String = table.chars().filter(|c| !c.is_whitespace() && !"\"`[]".contains(*c)).collect();
        let endings = || bare.match_indices('.').filter_map(|(at, _)| bare.get(at + 1..)).chain([&*bare, &*other_name]);
        self.answer(
            |word| word.matches(table) || word.matches(&other_name),
            |word| endings().any(|name| word.matches(name)),
        )
    }
}

/// The same table with the default schema added or taken away.
pub(super) fn other_name(table: &str, dialect: Option<Dialect>) -> String {
    let default = match dialect {
        Some(Dialect::Postgres) => "public.",
        Some(Dialect::Sqlite) => "main.",
        Some(Dialect::Mysql) | None => "",
    };
    match table.strip_prefix(default).filter(|_| table.contains('.')) {
        _ if dialect == Some(Dialect::Postgres)
            && table.starts_with("pg_")
            && !table.strip_prefix("pg_catalog.").unwrap_or(table).contains('.') =>
        {
            "pg_catalog".to_owned()
        }
        Some(bare) => bare.to_owned(),
        None if table.contains('.') => table.to_owned(),
        None => format!("{default}{table}"),
    }
}
